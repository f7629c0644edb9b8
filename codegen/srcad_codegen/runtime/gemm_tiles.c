/* Matrix products on one thread, built once for each precision: SR_GEMM_BITS is 32 or 64.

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
