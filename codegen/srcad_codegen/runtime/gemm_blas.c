/* Hands long matrix products to the BLAS that NumPy has loaded. It follows `gemm_tiles.c`. */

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
