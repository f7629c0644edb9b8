/* Matrix products, built once for each precision: SR_GEMM_BITS is 32 or 64.

   One register tile does nearly all the work. It broadcasts from A, which may therefore have any
   strides, and loads vectors from rows of B, which is packed unless that would not pay. */

#if SR_GEMM_BITS == 64
typedef double real;
#define sr_gemm sr_gemm_f64
#define sr_use_blas sr_use_blas_f64
#define MASKED(operation) __builtin_ia32_##operation##upd512_mask
#define MASKED_256(operation) __builtin_ia32_mask##operation##pd256
#define UNORDERED __builtin_ia32_cmppd512_mask
typedef long long lane_mask;
#else
typedef float real;
#define sr_gemm sr_gemm_f32
#define sr_use_blas sr_use_blas_f32
#define MASKED(operation) __builtin_ia32_##operation##ups512_mask
#define MASKED_256(operation) __builtin_ia32_mask##operation##ps256
#define UNORDERED __builtin_ia32_cmpps512_mask
typedef int lane_mask;
#endif

/* NumPy's BLAS picks its kernels at run time, so it wins early against a portable build. */
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
enum { TILE_VECTORS = 4, BLAS_WORK = 1 << 30 };
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
enum { TILE_VECTORS = 2, BLAS_WORK = 1 << 23 };
#else
#define VECTOR_BYTES 16
enum { TILE_VECTORS = 2, BLAS_WORK = 1 << 12 };
#endif

#define LANES (8 * VECTOR_BYTES / SR_GEMM_BITS)
enum { TILE_ROWS = 6, SHORT_ROWS = 4, TILE_COLUMNS = TILE_VECTORS * LANES };
enum { DEPTH = 256, BLOCK_COLUMNS = 1024 / sizeof(real), TINY = 16, AHEAD = 6 };
/* Up to this stride, reading in place is as good as packing. */
enum { NEAR = VECTOR_BYTES == 64 ? TILE_COLUMNS : 128 / sizeof(real) };

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
typedef struct { real *data; sr_int row, column; } matrix;

#define UNROLLED _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

SR_INLINE matrix from(matrix x, sr_int row, sr_int column) {
    return (matrix){x.data + row * x.row + column * x.column, x.row, x.column};
}

SR_INLINE matrix transposed(matrix x) { return (matrix){x.data, x.column, x.row}; }

/* The first `count` lanes; the others hold anything. */
SR_INLINE vector gather(const real *source, sr_int stride, sr_int count) {
#define LANE(n) source[MIN(n, count - 1) * stride]
#define FOUR_LANES(n) LANE(n), LANE(n + 1), LANE(n + 2), LANE(n + 3)
#if LANES == 2
    return (vector){LANE(0), LANE(1)};
#elif LANES == 4
    return (vector){FOUR_LANES(0)};
#elif LANES == 8
    return (vector){FOUR_LANES(0), FOUR_LANES(4)};
#else
    return (vector){FOUR_LANES(0), FOUR_LANES(4), FOUR_LANES(8), FOUR_LANES(12)};
#endif
}

#ifdef __AVX2__
typedef lane_mask mask __attribute__((vector_size(32), aligned(sizeof(real))));
static const lane_mask masks[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
#define FIRST(count) *(const mask *)(masks + 8 - (count))
#define IS_WHOLE(count) (__builtin_constant_p(count) && (count) == LANES)
#endif

SR_INLINE vector load(const real *source, sr_int count) {
#ifdef __AVX512F__
    return MASKED(load)((void *)source, (vector){0}, (1 << count) - 1);
#elif defined(__AVX2__)
    return IS_WHOLE(count) ? *(vector *)source : MASKED_256(load)((void *)source, FIRST(count));
#else
    return count == LANES ? *(vector *)source : gather(source, 1, count);
#endif
}

SR_INLINE void store(real *target, vector lanes, sr_int count, int accumulate) {
#ifdef __AVX512F__
    if (accumulate) lanes += load(target, count);
    MASKED(store)((void *)target, lanes, (1 << count) - 1);
#elif defined(__AVX2__)
    if (accumulate) lanes += load(target, count);
    if (count == LANES) *(vector *)target = lanes;
    else MASKED_256(store)((void *)target, FIRST(count), lanes);
#else
    if (count == LANES)
        *(vector *)target = accumulate ? lanes + *(vector *)target : lanes;
    else
        for (int lane = 0; lane < count; lane++)
            target[lane] = accumulate ? lanes[lane] + target[lane] : lanes[lane];
#endif
}

/* The rows of B and of C are contiguous here. */
typedef struct {
    sr_int rows, columns, depth;
    matrix a, b, c;
    int accumulate, masks;
} panel;

enum { MASKS_A = 1, MASKS_B = 2 };

SR_INLINE int has_nan(vector x) {
#ifdef __AVX512F__
    return UNORDERED(x, x, 3, -1, 4) != 0;
#else
    int found = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) found |= x[lane] != x[lane];
    return found;
#endif
}

/* The same rows as a tile, where a zero in one factor wins over whatever it multiplies. */
__attribute__((noinline)) static void multiply_masked(const panel *p, sr_int top, sr_int rows) {
    typedef lane_mask bits __attribute__((vector_size(VECTOR_BYTES)));
    for (sr_int i = top; i < top + rows; i++)
        for (sr_int j = 0; j < p->columns; j += LANES) {
            sr_int count = MIN(p->columns - j, LANES);
            vector sum = {0};
            for (sr_int k = 0; k < p->depth; k++) {
                real a = *from(p->a, i, k).data;
                vector b = load(from(p->b, k, 0).data + j, count);
                if (p->masks == MASKS_B) sum += (vector)((bits)(a * b) & (bits)(b != 0));
                else if (a != 0) sum += a * b;
            }
            store(from(p->c, i, 0).data + j, sum, count, p->accumulate);
        }
}

/* `rows` rows from `top`, in a tile of `height` rows whose final vector has `last` lanes. */
SR_INLINE void multiply_tile(const panel *p, sr_int top, sr_int rows, const int height,
                             const int vectors, sr_int last) {
    sr_int offsets[TILE_ROWS], a_step = p->a.column, b_step = p->b.row, c_step = p->c.row;
    vector sums[TILE_ROWS][TILE_VECTORS], b_row[TILE_VECTORS];
    real *c = p->c.data + top * c_step;
    UNROLLED for (int i = 0; i < height; i++) {
        offsets[i] = MIN(i, rows - 1) * p->a.row;
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (vector){0};
        if (p->depth > TINY) __builtin_prefetch(c + i * c_step + LANES, 1);
    }
    const real *a = p->a.data + top * p->a.row, *b = p->b.data;
    for (sr_int left = p->depth; left; left--, a += a_step, b += b_step) {
        UNROLLED for (int v = 0; v < vectors; v++)
            b_row[v] = load(b + v * LANES, v == vectors - 1 ? last : LANES);
        UNROLLED for (int i = 0; i < height; i++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] += a[offsets[i]] * b_row[v];
    }
    if (p->masks) {
        vector all[TILE_VECTORS] = {{0}};
        UNROLLED for (int i = 0; i < height; i++)
            UNROLLED for (int v = 0; v < vectors; v++) all[v] += sums[i][v];
        UNROLLED for (int v = 1; v < vectors; v++) all[0] += all[v];
        if (SR_UNLIKELY(has_nan(all[0]))) return multiply_masked(p, top, rows);
    }
    int accumulate = p->accumulate;
    UNROLLED for (int i = 0; i < height; i++, c += c_step) {
        if (i == rows) break;
        UNROLLED for (int v = 0; v < vectors; v++)
            store(c + v * LANES, sums[i][v], v == vectors - 1 ? last : LANES, accumulate);
    }
}

SR_INLINE void multiply_tiles(const panel *p, const int vectors, const int is_whole) {
    sr_int last = is_whole ? LANES : p->columns - (vectors - 1) * LANES;
    for (sr_int top = 0, left = p->rows, rows; left > 0; top += rows, left -= rows) {
        int is_short = is_whole && (left <= SHORT_ROWS || (left > TILE_ROWS && left <= 2 * SHORT_ROWS));
        rows = MIN(left, is_short ? SHORT_ROWS : TILE_ROWS);
        if (is_short) multiply_tile(p, top, rows, SHORT_ROWS, vectors, last);
        else multiply_tile(p, top, rows, TILE_ROWS, vectors, last);
    }
}

__attribute__((noinline)) static void multiply_panel(const panel *p) {
    if (TILE_VECTORS == 2 && p->columns == 2 * LANES) multiply_tiles(p, 2, 1);
    else if (p->columns == LANES) multiply_tiles(p, 1, 1);
    else if (p->columns < LANES) multiply_tiles(p, 1, 0);
    else if (TILE_VECTORS == 2 || p->columns <= 2 * LANES) multiply_tiles(p, 2, 0);
    else if (p->columns <= 3 * LANES) multiply_tiles(p, MIN(3, TILE_VECTORS), 0);
    else multiply_tiles(p, TILE_VECTORS, 0);
}

/* Copies into rows that are padded to whole vectors, and describes the copy. */
__attribute__((noinline)) static matrix pack(real *target, matrix x, sr_int rows, sr_int columns) {
    sr_int width = (columns + LANES - 1) / LANES * LANES;
    for (sr_int j = 0; j < columns; j += LANES) {
        sr_int count = MIN(columns - j, LANES);
        for (sr_int i = 0; i < rows; i++) {
            real *source = from(x, i, j).data;
            *(vector *)(target + i * width + j) =
                x.column == 1 ? load(source, count) : gather(source, x.column, count);
        }
    }
    return (matrix){target, width, 1};
}

/* Cuts contiguous rows, which it reads in order, into strips of `width` that lie `gap` apart. A
   strip may overrun its end by a vector. */
SR_INLINE void pack_strips(real *target, sr_int gap, matrix x, sr_int rows, sr_int columns, const int width) {
    for (sr_int i = 0; i < rows; i++, target += width, x.data += x.row) {
        real *strip = target;
        for (sr_int j = 0; j < columns; j += 64 / sizeof(real)) __builtin_prefetch(x.data + AHEAD * x.row + j);
        for (sr_int j = 0; j < columns; j += width, strip += gap)
            UNROLLED for (int k = 0; k < width; k += LANES)
                if (j + k < columns) *(vector *)(strip + k) = load(x.data + j + k, MIN(columns - j - k, LANES));
    }
}

/* `scratch` holds a block of B, then some strips of A. The gaps keep them apart in the cache. */
enum { PANEL_GAP = DEPTH * TILE_COLUMNS + LANES, STRIP_GAP = DEPTH * TILE_ROWS + LANES, STRIPS = 16 };
enum { PANELS = BLOCK_COLUMNS / TILE_COLUMNS, SCRATCH = PANELS * PANEL_GAP + STRIPS * STRIP_GAP };

static void multiply_block(panel block, real *scratch) {
    matrix packed[PANELS];
    real *strips = scratch + PANELS * PANEL_GAP;
    int panels = (block.columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    int packs_b = block.b.column == 1 && block.rows > 4 * TILE_ROWS && block.b.row > NEAR;
    int packs_a = panels > 1 && block.a.row == 1 && block.a.column > NEAR;
    if (packs_b) pack_strips(scratch, PANEL_GAP, block.b, block.depth, block.columns, TILE_COLUMNS);
    for (int index = 0, j = 0; index < panels; index++, j += TILE_COLUMNS) {
        real *own = scratch + index * PANEL_GAP;
        packed[index] = packs_b ? (matrix){own, TILE_COLUMNS, 1} : from(block.b, 0, j);
        if (block.b.column != 1)
            packed[index] = pack(own, packed[index], block.depth, MIN(block.columns - j, TILE_COLUMNS));
    }
    /* A strip of A stays in the first cache while the panels of B stream past it. */
    sr_int step = panels > 1 ? TILE_ROWS : block.rows;
    for (sr_int i = 0, strip = 0; i < block.rows; i += step, strip = (strip + 1) % STRIPS) {
        panel part = block;
        part.rows = MIN(block.rows - i, step);
        part.a = from(block.a, i, 0);
        if (packs_a && !strip)
            pack_strips(strips, STRIP_GAP, transposed(part.a), part.depth,
                        MIN(block.rows - i, STRIPS * TILE_ROWS), TILE_ROWS);
        if (packs_a) part.a = (matrix){strips + strip * STRIP_GAP, 1, TILE_ROWS};
        for (int index = 0, j = 0; index < panels; index++, j += TILE_COLUMNS) {
            part.columns = MIN(block.columns - j, TILE_COLUMNS);
            part.b = packed[index];
            part.c = from(block.c, i, j);
            multiply_panel(&part);
        }
    }
}

/* One column of C from contiguous rows of A: a tile would leave all lanes but one idle. */
static void multiply_dots(const panel *p, real *scratch) {
    const real *b = p->b.row == 1 ? p->b.data : pack(scratch, transposed(p->b), 1, p->depth).data;
    for (sr_int top = 0; top < p->rows; top += 4) {
        const real *a[4];
        real sums[4];
        vector lanes[4] = {{0}};
        sr_int rows = MIN(p->rows - top, 4), whole = p->depth / LANES * LANES;
        UNROLLED for (int i = 0; i < 4; i++) a[i] = from(p->a, top + MIN(i, rows - 1), 0).data;
        for (sr_int k = 0; k < whole; k += LANES)
            UNROLLED for (int i = 0; i < 4; i++) lanes[i] += *(vector *)(a[i] + k) * *(vector *)(b + k);
        UNROLLED for (int i = 0; i < 4; i++) {
            sums[i] = 0;
            UNROLLED for (int lane = 0; lane < LANES; lane++) sums[i] += lanes[i][lane];
        }
        for (sr_int k = whole; k < p->depth; k++)
            UNROLLED for (int i = 0; i < 4; i++) sums[i] += a[i][k] * b[k];
        for (int i = 0; i < rows; i++) {
            real *c = from(p->c, top + i, 0).data;
            *c = p->accumulate ? *c + sums[i] : sums[i];
        }
    }
}

/* One row of C from contiguous rows of B, which it reads in order. */
static void multiply_row(const panel *p, real *sums) {
    sr_int k = 0, step = p->b.row;
    __builtin_memset(sums, 0, (p->columns + LANES) * sizeof(real));
    for (; k + 4 <= p->depth; k += 4) {
        real a[4];
        UNROLLED for (int i = 0; i < 4; i++) a[i] = *from(p->a, 0, k + i).data;
        for (sr_int j = 0; j < p->columns; j += LANES) {
            const real *b = p->b.data + k * step + j;
            sr_int count = MIN(p->columns - j, LANES);
            *(vector *)(sums + j) += a[0] * load(b, count) + a[1] * load(b + step, count) +
                                     (a[2] * load(b + 2 * step, count) + a[3] * load(b + 3 * step, count));
        }
    }
    for (; k < p->depth; k++)
        for (sr_int j = 0; j < p->columns; j++) sums[j] += *from(p->a, 0, k).data * p->b.data[k * step + j];
    for (sr_int j = 0; j < p->columns; j += LANES)
        store(p->c.data + j, *(vector *)(sums + j), MIN(p->columns - j, LANES), p->accumulate);
}

/* Blocks of depth also keep the rounding error of a long sum small. */
static void multiply_serially(sr_context *cx, const panel *whole, real *scratch) {
    int is_plain = !whole->masks; /* only tiles can mask */
    int as_dots = is_plain && whole->columns == 1 && whole->a.column == 1 && whole->depth >= 2 * LANES;
    int as_row = is_plain && whole->rows == 1 && whole->b.column == 1 && !as_dots;
    sr_int depth = as_dots ? 16 * DEPTH : DEPTH, width = as_row ? 8 * BLOCK_COLUMNS : BLOCK_COLUMNS;
    for (sr_int j = 0; j < whole->columns; j += width) {
        for (sr_int k = 0; k < whole->depth; k += depth) {
            panel block = {whole->rows, MIN(whole->columns - j, width), MIN(whole->depth - k, depth),
                           from(whole->a, 0, k), from(whole->b, k, j), from(whole->c, 0, j),
                           whole->accumulate || k, whole->masks};
            if (as_dots) multiply_dots(&block, scratch);
            else if (as_row) multiply_row(&block, scratch);
            else multiply_block(block, scratch);
            sr_poll(cx, block.rows * block.columns * block.depth / LANES);
        }
    }
}

/* ---- NumPy's BLAS */

enum { ROW_MAJOR = 101, AS_IT_IS = 111, TRANSPOSE = 112, INT_LIMIT = 0x7fffffff };

#define CBLAS_GEMM(index) \
    ((void (*)(int, int, int, index, index, index, real, real *, index, real *, index, real, real *, index))blas)

static void *blas;
static int blas_has_wide_indices;

SR_EXPORT void sr_use_blas(void *cblas_gemm, int wide_indices) {
    blas_has_wide_indices = wide_indices;
    blas = cblas_gemm;
}

/* The leading dimension that BLAS needs, or 0 if it cannot address `x`. */
static sr_int leading(matrix x, sr_int rows, sr_int columns) {
    sr_int stride = x.column == 1 ? x.row : x.row == 1 ? x.column : 0;
    sr_int least = x.column == 1 ? columns : rows;
    return stride >= least && (stride | rows | columns) <= INT_LIMIT ? stride : 0;
}

static int suits_blas(const panel *p) {
    return blas && MIN(p->rows, p->columns) >= 8 && p->rows * p->columns * p->depth >= BLAS_WORK &&
           leading(p->a, p->rows, p->depth) && leading(p->b, p->depth, p->columns) &&
           leading(p->c, p->rows, p->columns);
}

static void multiply_with_blas(const panel *p) {
#define ARGUMENTS \
    ROW_MAJOR, p->a.column == 1 ? AS_IT_IS : TRANSPOSE, p->b.column == 1 ? AS_IT_IS : TRANSPOSE, \
    p->rows, p->columns, p->depth, 1, p->a.data, leading(p->a, p->rows, p->depth), p->b.data, \
    leading(p->b, p->depth, p->columns), p->accumulate != 0, p->c.data, p->c.row
    if (blas_has_wide_indices) CBLAS_GEMM(sr_int)(ARGUMENTS);
    else CBLAS_GEMM(int)(ARGUMENTS);
}

static int gave_nan(const panel *p) {
    vector all = {0};
    for (sr_int i = 0; i < p->rows; i++)
        for (sr_int j = 0; j < p->columns; j += LANES)
            all += load(from(p->c, i, j).data, MIN(p->columns - j, LANES));
    return has_nan(all);
}

/* ---- Batches and threads */

enum { BY_BATCH, BY_ROW, BY_COLUMN, BY_DEPTH };

typedef struct {
    panel first;
    sr_int batches, a_batch, b_batch, c_batch;
    int split, with_blas;
    real *partial_sums; /* one C for each chunk, where chunks would otherwise share it */
} batch;

static void multiply_batch(sr_context *cx, const batch *all) {
    sr_buffer *scratch = sr_allocate(cx, SCRATCH, sizeof(real));
    for (sr_int index = 0; index < all->batches; index++) {
        panel p = all->first;
        p.a.data += index * all->a_batch;
        p.b.data += index * all->b_batch;
        p.c.data += index * all->c_batch;
        p.accumulate |= index && !all->c_batch;
        if (all->with_blas && !(p.masks && p.accumulate)) {
            sr_poll(cx, p.rows * p.columns * p.depth / LANES);
            multiply_with_blas(&p);
            if (!p.masks || !gave_nan(&p)) continue;
        }
        multiply_serially(cx, &p, (real *)scratch->data);
    }
    sr_release(cx, scratch);
}

static void multiply_chunk(sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk) {
    batch part = *(batch *)shared;
    panel *p = &part.first;
    if (part.split == BY_BATCH) {
        part.batches = end - begin;
        p->a.data += begin * part.a_batch;
        p->b.data += begin * part.b_batch;
        p->c.data += begin * part.c_batch;
    } else if (part.split == BY_ROW) {
        p->rows = MIN(end * TILE_ROWS, p->rows) - begin * TILE_ROWS;
        p->a = from(p->a, begin * TILE_ROWS, 0);
        p->c = from(p->c, begin * TILE_ROWS, 0);
    } else if (part.split == BY_COLUMN) {
        p->columns = MIN(end * TILE_COLUMNS, p->columns) - begin * TILE_COLUMNS;
        p->b = from(p->b, 0, begin * TILE_COLUMNS);
        p->c = from(p->c, 0, begin * TILE_COLUMNS);
    } else {
        p->depth = end - begin;
        p->a = from(p->a, 0, begin);
        p->b = from(p->b, begin, 0);
    }
    if (part.partial_sums) {
        p->c = (matrix){part.partial_sums + chunk * p->rows * p->columns, p->columns, 1};
        p->accumulate = 0;
    }
    multiply_batch(cx, &part);
}

static void write_matrix(matrix target, const real *source, sr_int rows, sr_int columns, int accumulate) {
    for (sr_int i = 0; i < rows; i++)
        for (sr_int j = 0; j < columns; j++) {
            real *element = from(target, i, j).data, value = source ? source[i * columns + j] : 0;
            *element = accumulate ? *element + value : value;
        }
}

static void multiply_in_parallel(sr_context *cx, batch *all) {
    const panel *p = &all->first;
    sr_int size = p->rows * p->columns, threads = sr_thread_count();
    sr_int longest = p->rows > p->columns ? p->rows : p->columns;
    int one_c = all->batches == 1 || !all->c_batch;
    sr_int count;
    if (all->batches >= 2 * threads && (!one_c || size <= DEPTH * DEPTH)) {
        all->split = BY_BATCH, count = all->batches;
    } else if (one_c && (p->depth > 4 * longest || (p->rows == 1 && p->depth > longest / 4))) {
        all->split = BY_DEPTH, count = p->depth;
    } else if (p->rows > 2 * p->columns || p->columns < threads * TILE_COLUMNS) {
        all->split = BY_ROW, count = (p->rows + TILE_ROWS - 1) / TILE_ROWS;
    } else {
        all->split = BY_COLUMN, count = (p->columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    }
    sr_int traffic = (p->rows + p->columns) * p->depth + size;
    sr_int work = all->batches * (size * p->depth / LANES + traffic / 2 + 32);
    sr_int chunks = sr_chunks(cx, count, work / count);
    if (all->split == BY_COLUMN) chunks = MIN(chunks, threads * (1 + p->columns / (threads * 4 * BLOCK_COLUMNS)));
    if (chunks == 1) {
        multiply_batch(cx, all);
    } else if (one_c && (all->split == BY_BATCH || all->split == BY_DEPTH)) {
        sr_buffer *partial_sums = sr_allocate(cx, chunks * size, sizeof(real));
        all->partial_sums = (real *)partial_sums->data;
        sr_parallel(cx, multiply_chunk, all, count, chunks);
        for (sr_int chunk = 0; chunk < chunks; chunk++)
            write_matrix(p->c, all->partial_sums + chunk * size, p->rows, p->columns, p->accumulate || chunk);
        sr_release(cx, partial_sums);
    } else {
        sr_parallel(cx, multiply_chunk, all, count, chunks);
    }
}

/* C' = B'A' is the same product, and may have the better layout. */
SR_INLINE int is_better_transposed(const panel *p) {
    if (p->columns == 1) return p->rows > 1 && p->a.row == 1 && p->c.row == 1;
    if (p->rows == 1) return p->b.column != 1 && p->b.row == 1;
    return p->c.column != 1 && p->c.row == 1;
}

SR_INLINE panel first_panel(const sr_product *product) {
    const sr_matrix *a = &product->a, *b = &product->b, *c = &product->c;
    panel p = {product->m, product->n, product->k, {a->data, a->row, a->column},
               {b->data, b->row, b->column}, {c->data, c->row, c->column}, product->accumulate,
               product->masks};
    if (is_better_transposed(&p))
        p = (panel){p.columns, p.rows, p.depth, transposed(p.b), transposed(p.a), transposed(p.c),
                    p.accumulate, p.masks ? MASKS_A + MASKS_B - p.masks : 0};
    if (p.columns == 1) p.b.column = p.c.column = 1;
    return p;
}

__attribute__((noinline)) static void multiply_any(sr_context *cx, const sr_product *product) {
    int swapped = is_better_transposed(&(panel){
        product->m, product->n, 0, {0, product->a.row, product->a.column},
        {0, product->b.row, product->b.column}, {0, product->c.row, product->c.column}, 0});
    batch all = {first_panel(product), product->batches, swapped ? product->b.batch : product->a.batch,
                 swapped ? product->a.batch : product->b.batch, product->c.batch, 0, 0, 0};
    panel *p = &all.first;
    sr_int size = p->rows * p->columns, outputs = all.c_batch ? all.batches : 1;
    if (!size || !all.batches) return;
    if (p->depth && p->c.column == 1) {
        all.with_blas = suits_blas(p);
        if (all.with_blas) sr_rest_workers();
        if (all.with_blas) multiply_batch(cx, &all);
        else multiply_in_parallel(cx, &all);
        return;
    }
    /* A strided C goes through a contiguous one. */
    panel original = *p;
    sr_buffer *sums = p->depth ? sr_allocate(cx, outputs * size, sizeof(real)) : 0;
    if (sums) {
        p->c = (matrix){(real *)sums->data, p->columns, 1};
        p->accumulate = 0;
        all.c_batch = all.c_batch ? size : 0;
        multiply_in_parallel(cx, &all);
    }
    for (sr_int index = 0; index < outputs; index++, original.c.data += product->c.batch)
        write_matrix(original.c, sums ? (real *)sums->data + index * size : 0, p->rows, p->columns,
                     original.accumulate);
    sr_release(cx, sums);
}

void sr_gemm(sr_context *cx, const sr_product *product) {
    panel p = first_panel(product);
    int is_tiny = product->batches == 1 && p.rows <= TINY && p.depth <= TINY && p.columns > 0 &&
                  p.columns <= TINY && p.columns <= TILE_COLUMNS && p.c.column == 1;
    if (!is_tiny) {
        multiply_any(cx, product);
        return;
    }
    real packed[TINY * TINY];
    if (p.b.column != 1) p.b = pack(packed, p.b, p.depth, p.columns);
    multiply_panel(&p);
}
