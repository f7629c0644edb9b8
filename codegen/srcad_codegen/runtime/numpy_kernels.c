/* LAPACK, by the code that NumPy has loaded. All is in double precision. */

#include <string.h>

/* In the order of `numpy_kernels.py`. Each routine of LAPACK is real, and then complex. */
enum { GETRF, GETRS, POTRF, EVD, TRSM, TRSV, LAPACK_ROUTINES };

SR_EXPORT void *sr_lapack[LAPACK_ROUTINES][2];
SR_EXPORT struct { int (*get)(void); void (*set)(int); } sr_blas_threads;

/* ---- Matrices. `parts` is 1 for real entries and 2 for complex ones. */

enum { BLOCK = 16 };

static double *entry(sr_plane x, sr_int i, sr_int j, int parts) {
    return (double *)x.at.data + (i * x.at.row + j * x.at.column) * parts;
}

static sr_plane transposed(sr_plane x) {
    return (sr_plane){{x.at.data, x.at.column, x.at.row}, x.columns, x.rows};
}

static void copy(sr_plane to, sr_plane from, int parts) {
    for (sr_int top = 0; top < to.rows; top += BLOCK)
        for (sr_int j = 0; j < to.columns; j++)
            for (sr_int i = top; i < top + BLOCK && i < to.rows; i++) {
                if (parts == 1) *entry(to, i, j, 1) = *entry(from, i, j, 1);
                else memcpy(entry(to, i, j, 2), entry(from, i, j, 2), 2 * sizeof(double));
            }
}

/* What one kernel has allocated. */
typedef struct {
    sr_context *cx;
    int parts, count;
    sr_buffer *buffers[4];
} workspace;

static void *reserve(workspace *w, sr_int words) {
    return (w->buffers[w->count++] = sr_allocate(w->cx, words, sizeof(double)))->data;
}

static int is_by_columns(sr_plane x) {
    return x.at.row == 1 && (x.columns == 1 || x.at.column == x.rows);
}

/* Room in Fortran's order for a matrix like `x`. */
static sr_plane scratch(workspace *w, sr_plane x) {
    return (sr_plane){{reserve(w, x.rows * x.columns * w->parts), 1, x.rows}, x.rows, x.columns};
}

static sr_plane packed(workspace *w, sr_plane x) {
    sr_plane result = scratch(w, x);
    copy(result, x, w->parts);
    return result;
}

/* ---- LAPACK, with 64-bit integers. Each string is followed, at the end, by its length. */

#define P void *
#define LAPACK(w, routine, ...) ((void (*)(__VA_ARGS__))sr_lapack[routine][(w)->parts - 1])

static char blas_lock;
static int narrow_callers, usual_threads;

/* BLAS keeps to one thread while ours are busy, or the two pools would fight for the cores. */
static void narrow_blas(int change) {
    while (__atomic_test_and_set(&blas_lock, __ATOMIC_ACQUIRE)) {}
    if (!narrow_callers) {
        usual_threads = sr_blas_threads.get();
        sr_blas_threads.set(1);
    }
    narrow_callers += change;
    if (!narrow_callers) sr_blas_threads.set(usual_threads);
    __atomic_clear(&blas_lock, __ATOMIC_RELEASE);
}

static int is_narrow(workspace *w, sr_int work) {
    int has_no_threads = sr_chunks(w->cx, 2, work) == 1 && sr_thread_count() > 1;
    if (!has_no_threads) sr_rest_workers();
    return has_no_threads && sr_blas_threads.set;
}

/* Nothing in `call` may abandon the program. */
#define SHARING_CORES(w, work, call)     \
    do {                                 \
        int narrow = is_narrow(w, work); \
        if (narrow) narrow_blas(1);      \
        call;                            \
        if (narrow) narrow_blas(-1);     \
    } while (0)

static sr_int factor_in_place(workspace *w, sr_plane a, sr_int *pivots) {
    sr_int n = a.rows, info;
    SHARING_CORES(w, n * n * n, LAPACK(w, GETRF, P, P, P, P, P, P)(&n, &n, a.at.data, &n, pivots, &info));
    return info;
}

static sr_int substitute(workspace *w, char *how, sr_plane lu, sr_int *pivots, sr_plane x) {
    sr_int n = lu.rows, info;
    SHARING_CORES(w, n * n * x.columns,
                  LAPACK(w, GETRS, P, P, P, P, P, P, P, P, P, size_t)(
                      how, &n, &x.columns, lu.at.data, &n, pivots, x.at.data, &n, &info, 1));
    return info;
}

/* `b` is in Fortran's order, and is spoilt. */
static sr_int solve_into(workspace *w, sr_plane x, sr_plane a, sr_plane b) {
    sr_plane lu = packed(w, a);
    sr_int *pivots = reserve(w, a.rows);
    if (factor_in_place(w, lu, pivots) || substitute(w, "N", lu, pivots, b)) return 1;
    copy(x, b, w->parts);
    return 0;
}

/* ---- The kernels take their results and then their operands, and give zero unless they fail. */

static sr_int solve(workspace *w, const sr_plane *p, int unused) {
    return solve_into(w, p[0], p[1], packed(w, p[2]));
}

static sr_int inverse(workspace *w, const sr_plane *p, int unused) {
    sr_plane identity = scratch(w, p[1]);
    memset(identity.at.data, 0, identity.rows * identity.rows * w->parts * sizeof(double));
    for (sr_int k = 0; k < identity.rows; k++) *entry(identity, k, k, w->parts) = 1;
    return solve_into(w, p[0], p[1], identity);
}

/* The factors are stored transposed, which is Fortran's order. */
static sr_int factorise(workspace *w, const sr_plane *p, int unused) {
    sr_plane wanted = transposed(p[0]), lu = is_by_columns(wanted) ? wanted : scratch(w, wanted);
    sr_plane pivots = {{reserve(w, lu.rows), 0, 1}, 1, lu.rows};
    copy(lu, p[2], w->parts);
    sr_int info = factor_in_place(w, lu, pivots.at.data);
    if (!is_by_columns(wanted)) copy(wanted, lu, w->parts);
    for (sr_int k = 0; k < lu.rows; k++) memcpy(entry(p[1], 0, k, 1), entry(pivots, 0, k, 1), 8);
    return info;
}

static sr_int solve_factorised(workspace *w, const sr_plane *p, int flipped) {
    sr_plane lu = transposed(p[1]), x = packed(w, p[3]);
    sr_int *pivots = reserve(w, lu.rows);
    for (sr_int k = 0; k < lu.rows; k++) {
        memcpy(&pivots[k], entry(p[2], 0, k, 1), 8);
        if (pivots[k] < 1 || pivots[k] > lu.rows) return 1;
    }
    if (substitute(w, flipped ? "T" : "N", is_by_columns(lu) ? lu : packed(w, lu), pivots, x)) return 1;
    copy(p[0], x, w->parts);
    return 0;
}

/* The sign and the logarithm, of which NumPy makes the determinant too. */
static double sign_and_logarithm(workspace *w, sr_plane a, double _Complex *sign) {
    sr_plane lu = packed(w, a);
    sr_int *pivots = reserve(w, a.rows);
    double total = 0;
    *sign = a.rows && factor_in_place(w, lu, pivots) ? 0 : 1;
    if (*sign == 0) return -__builtin_inf();
    for (sr_int k = 0; k < a.rows; k++) {
        double *pivot = entry(lu, k, k, w->parts);
        double size = w->parts == 1 ? __builtin_fabs(*pivot) : hypot(pivot[0], pivot[1]);
        if (w->parts == 2) *sign *= *(double _Complex *)pivot / size;
        else if (*pivot < 0) *sign = -*sign;
        if (pivots[k] != k + 1) *sign = -*sign;
        total += log(size);
    }
    return total;
}

static sr_int determinant(workspace *w, const sr_plane *p, int is_split) {
    double _Complex result;
    double logarithm = sign_and_logarithm(w, p[1 + is_split], &result);
    if (is_split) *entry(p[1], 0, 0, 1) = logarithm;
    else result *= exp(logarithm);
    memcpy(p[0].at.data, &result, w->parts * sizeof(double));
    return 0;
}

static sr_int cholesky(workspace *w, const sr_plane *p, int unused) {
    sr_plane a = packed(w, p[1]);
    sr_int n = a.rows, info;
    SHARING_CORES(w, n * n * n, LAPACK(w, POTRF, P, P, P, P, P, size_t)("L", &n, a.at.data, &n, &info, 1));
    for (sr_int j = 0; j < n; j++) memset(entry(a, 0, j, w->parts), 0, j * w->parts * sizeof(double));
    copy(p[0], a, w->parts);
    return info;
}

static sr_int solve_triangle(workspace *w, const sr_plane *p, int lower) {
    sr_plane a = p[1], x = p[0];
    int parts = w->parts;
    sr_int n = a.rows, step = 1;
    for (sr_int k = 0; k < n; k++)
        if (entry(a, k, k, parts)[0] == 0 && entry(a, k, k, parts)[parts - 1] == 0) return 1;
    int is_flipped = is_by_columns(transposed(a));
    if (!is_flipped && !is_by_columns(a)) a = packed(w, a);
    char *side = lower != is_flipped ? "L" : "U";
    /* By rows, `x` is the transpose of what BLAS sees, so the matrix goes on its right. */
    int is_direct = is_by_columns(x.columns == 1 ? x : transposed(x));
    if (!is_direct) x = transposed(scratch(w, transposed(x)));
    copy(transposed(x), transposed(p[2]), parts);
    double one[2] = {1, 0};
    if (x.columns == 1)
        LAPACK(w, TRSV, P, P, P, P, P, P, P, P, size_t, size_t, size_t)(
            side, is_flipped ? "T" : "N", "N", &n, a.at.data, &n, x.at.data, &step, 1, 1, 1);
    else
        SHARING_CORES(w, n * n * x.columns,
                      LAPACK(w, TRSM, P, P, P, P, P, P, P, P, P, P, P, size_t, size_t, size_t, size_t)(
                          "R", side, is_flipped ? "N" : "T", "N", &x.columns, &n, one, a.at.data, &n,
                          x.at.data, &x.columns, 1, 1, 1, 1));
    if (!is_direct) copy(p[0], x, parts);
    return 0;
}

/* `sizes` are those of the three work arrays. Sizes of -1 ask what they should be. */
static sr_int diagonalise(workspace *w, char *side, sr_plane a, double *values, void *work[3],
                          sr_int sizes[3]) {
    sr_int n = a.rows, info;
    if (w->parts == 1)
        LAPACK(w, EVD, P, P, P, P, P, P, P, P, P, P, P, size_t, size_t)(
            "V", side, &n, a.at.data, &n, values, work[0], sizes, work[2], sizes + 2, &info, 1, 1);
    else
        LAPACK(w, EVD, P, P, P, P, P, P, P, P, P, P, P, P, P, size_t, size_t)(
            "V", side, &n, a.at.data, &n, values, work[0], sizes, work[1], sizes + 1, work[2],
            sizes + 2, &info, 1, 1);
    return info;
}

static sr_int eigh(workspace *w, const sr_plane *p, int lower) {
    sr_plane a = packed(w, p[2]);
    sr_int n = a.rows, integers, info;
    char *side = lower ? "L" : "U";
    double *values = reserve(w, n), entries[2], reals = 0;
    if (diagonalise(w, side, a, values, (void *[]){entries, &reals, &integers}, (sr_int[]){-1, -1, -1}))
        return 1;
    sr_int sizes[3] = {entries[0], reals, integers}, first = sizes[0] * w->parts;
    double *room = reserve(w, first + sizes[1] + sizes[2]);
    void *work[3] = {room, room + first, room + first + sizes[1]};
    SHARING_CORES(w, 8 * n * n * n, info = diagonalise(w, side, a, values, work, sizes));
    copy(p[0], (sr_plane){{values, 0, 1}, 1, n}, 1);
    copy(p[1], a, w->parts);
    return info;
}

#define KERNEL(name)                                                                     \
    sr_int sr_numpy_##name(sr_context *cx, const sr_plane *planes, int parts, int option) { \
        workspace w = {cx, parts};                                                       \
        sr_int failed = planes->rows && planes->columns && name(&w, planes, option);     \
        while (w.count) sr_release(cx, w.buffers[--w.count]);                            \
        return failed;                                                                   \
    }

KERNEL(solve)
KERNEL(inverse)
KERNEL(factorise)
KERNEL(solve_factorised)
KERNEL(determinant)
KERNEL(cholesky)
KERNEL(solve_triangle)
KERNEL(eigh)
