/* LAPACK, by the code that NumPy has loaded. All is in double precision. */

#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* In the order of `numpy_kernels.py`. Each routine of LAPACK is real, and then complex. */
enum { GETRF, GETRS, POTRF, EVD, TRSM, TRSV, GEMM, GESDD, GEQRF, ORGQR, GEEV, GBSV, GTSV, PBTRF,
       LAPACK_ROUTINES };

SR_EXPORT void *sr_lapack[LAPACK_ROUTINES][2];
SR_EXPORT struct { int (*get)(void); void (*set)(int); } sr_blas_threads;

/* ---- Matrices. `parts` is 1 for real entries and 2 for complex ones. */

enum { BLOCK = 16 };

SR_INLINE double *entry(sr_plane x, sr_int i, sr_int j, int parts) {
    return (double *)x.at.data + (i * x.at.row + j * x.at.column) * parts;
}

static sr_plane transposed(sr_plane x) {
    return (sr_plane){{x.at.data, x.at.column, x.at.row}, x.columns, x.rows};
}

static sr_plane part(sr_plane x, sr_int top, sr_int left, sr_int rows, sr_int columns, int parts) {
    return (sr_plane){{entry(x, top, left, parts), x.at.row, x.at.column}, rows, columns};
}

/* It writes in order, and reads a few rows of the other order at a time. `to` gives the shape. */
static void copy(sr_plane to, sr_plane from, int parts) {
    if (to.rows == 1 || (to.at.column == 1 && to.columns > 1)) to = transposed(to), from = transposed(from);
    int is_straight = to.at.row == 1 && from.at.row == 1;
    sr_int height = is_straight ? to.rows : BLOCK, write = to.at.row * parts, read = from.at.row * parts;
    for (sr_int top = 0; top < to.rows; top += height)
        for (sr_int j = 0; j < to.columns; j++) {
            double *target = entry(to, top, j, parts), *source = entry(from, top, j, parts);
            sr_int count = MIN(height, to.rows - top);
            if (is_straight) memcpy(target, source, count * parts * sizeof(double));
            else if (parts == 1) for (; count; count--, target += write, source += read) *target = *source;
            else for (; count; count--, target += write, source += read) memcpy(target, source, 16);
        }
}

/* What one kernel has allocated. */
typedef struct {
    sr_context *cx;
    int parts, count;
    sr_buffer *buffers[12];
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

static void set_identity(workspace *w, sr_plane x) {
    for (sr_int j = 0; j < x.columns; j++)
        for (sr_int i = 0; i < x.rows; i++) {
            double *at = entry(x, i, j, w->parts);
            at[w->parts - 1] = 0, at[0] = i == j;
        }
}

/* ---- LAPACK, with 64-bit integers. Each string is followed, at the end, by its length. */

#define P void *
#define P5 P, P, P, P, P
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

/* Its threads also spin long after their work, which only a long routine makes up for. */
enum { LEAST_THREADED = 1 << 12, LEAST_SHARED = 1 << 29 };

static int is_narrow(workspace *w, sr_int work) {
    if (work < LEAST_THREADED && w->parts == 1) return 0; /* complex routines lack thresholds */
    int keeps_cores = work < LEAST_SHARED || (sr_thread_count() > 1 && sr_chunks(w->cx, 2, work) == 1);
    if (!keeps_cores) sr_rest_workers();
    return keeps_cores && sr_blas_threads.set;
}

/* Nothing in the call may abandon the program. */
#define SHARING_CORES(w, work, ...)      \
    do {                                 \
        int narrow = is_narrow(w, work); \
        if (narrow) narrow_blas(1);      \
        __VA_ARGS__;                     \
        if (narrow) narrow_blas(-1);     \
    } while (0)

static sr_int factor_in_place(workspace *w, sr_plane a, sr_int *pivots) {
    sr_int n = a.rows, info;
    SHARING_CORES(w, n * n * n, LAPACK(w, GETRF, P, P, P, P, P, P)(&n, &n, a.at.data, &n, pivots, &info));
    return info;
}

/* The right-hand sides of a system, which our own threads share out. */
typedef struct {
    workspace *w;
    sr_plane a, x;
    char *how, *side;
    sr_int *pivots;
} equations;

static void solve_in_parts(sr_body *body, equations *all) {
    workspace *w = all->w;
    sr_int count = all->x.columns, work = all->a.rows * all->a.rows * w->parts / 8;
    sr_int chunks = count < 32 ? 1 : sr_chunks(w->cx, count / 16, 16 * work);
    chunks = sr_blas_threads.set ? MIN(chunks, sr_thread_count()) : 1;
    if (chunks > 1) sr_parallel(w->cx, body, all, count, chunks);
    else body(w->cx, all, 0, count, 0);
}

static void substitute_part(sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk) {
    equations *all = shared;
    workspace *w = &(workspace){cx, all->w->parts};
    sr_int n = all->a.rows, count = end - begin, info;
    sr_int work = n * n * count + (count > 1) * LEAST_THREADED; /* it shares out even two columns */
    SHARING_CORES(w, work, LAPACK(w, GETRS, P5, P, P, P, P, size_t)(
        all->how, &n, &count, all->a.at.data, &n, all->pivots, entry(all->x, 0, begin, w->parts), &n, &info, 1));
}

static void substitute(workspace *w, char *how, sr_plane lu, sr_int *pivots, sr_plane x) {
    solve_in_parts(substitute_part, &(equations){w, lu, x, how, 0, pivots});
}

/* By rows, `x` is the transpose of what BLAS sees, so the matrix goes on its right. */
static void solve_triangle_part(sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk) {
    equations *all = shared;
    workspace *w = &(workspace){cx, all->w->parts};
    sr_int n = all->a.rows, count = end - begin;
    SHARING_CORES(w, n * n * count, LAPACK(w, TRSM, P5, P5, P, size_t, size_t, size_t, size_t)(
        "R", all->side, all->how, "N", &count, &n, (double[]){1, 0}, all->a.at.data, &n,
        entry(all->x, 0, begin, w->parts), &all->x.columns, 1, 1, 1, 1));
}

/* `c = scale * a @ b + kept * c`, in Fortran's order. `how` is "T" to transpose `b`. */
static void multiply(workspace *w, sr_plane c, double scale, sr_plane a, sr_plane b, char *how, double kept) {
    LAPACK(w, GEMM, P5, P5, P, P, P, size_t, size_t)(
        "N", how, &c.rows, &c.columns, &a.columns, (double[]){scale, 0}, a.at.data, &a.at.column,
        b.at.data, &b.at.column, (double[]){kept, 0}, c.at.data, &c.at.column, 1, 1);
}

/* `b` is in Fortran's order, and is spoilt. */
static sr_int solve_into(workspace *w, sr_plane x, sr_plane a, sr_plane b) {
    sr_plane lu = packed(w, a);
    sr_int *pivots = reserve(w, a.rows);
    if (factor_in_place(w, lu, pivots)) return 1;
    substitute(w, "N", lu, pivots, b);
    copy(x, b, w->parts);
    return 0;
}

/* ---- The kernels take their results and then their operands, and give zero unless they fail. */

enum { REJECTED = -1 }; /* the operands are of the wrong kind, which is another error */

static sr_int solve(workspace *w, const sr_plane *p, int unused) {
    return solve_into(w, p[0], p[1], packed(w, p[2]));
}

static sr_int inverse(workspace *w, const sr_plane *p, int unused) {
    sr_plane identity = scratch(w, p[1]);
    set_identity(w, identity);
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
    substitute(w, flipped ? "T" : "N", is_by_columns(lu) ? lu : packed(w, lu), pivots, x);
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
    int is_direct = is_by_columns(x.columns == 1 ? x : transposed(x));
    if (!is_direct) x = transposed(scratch(w, transposed(x)));
    copy(transposed(x), transposed(p[2]), parts);
    if (x.columns == 1)
        LAPACK(w, TRSV, P, P, P, P, P, P, P, P, size_t, size_t, size_t)(
            side, is_flipped ? "T" : "N", "N", &n, a.at.data, &n, x.at.data, &step, 1, 1, 1);
    else
        solve_in_parts(solve_triangle_part, &(equations){w, a, x, is_flipped ? "N" : "T", side});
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

#define KERNEL_IF(name, condition)                                                         \
    sr_int sr_numpy_##name(sr_context *cx, const sr_plane *planes, int parts, int option) { \
        workspace w = {cx, parts};                                                         \
        sr_int failed = condition ? name(&w, planes, option) : 0;                          \
        while (w.count) sr_release(cx, w.buffers[--w.count]);                              \
        return failed;                                                                     \
    }
#define KERNEL(name) KERNEL_IF(name, planes->rows && planes->columns)
#define KERNEL_OF_ANY_SIZE(name) KERNEL_IF(name, 1)

KERNEL(solve)
KERNEL(inverse)
KERNEL(factorise)
KERNEL(solve_factorised)
KERNEL(determinant)
KERNEL(cholesky)
KERNEL(solve_triangle)
KERNEL(eigh)
