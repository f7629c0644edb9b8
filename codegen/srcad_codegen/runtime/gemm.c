/* Matrix products in batches and across threads. It follows `gemm_tiles.c` and `gemm_blas.c`. */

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
