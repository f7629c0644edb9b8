/* Tools for kernels over the LAPACK that NumPy has loaded. All is in double precision.

   Each family of kernels is built apart, after this file. They share its weak symbols. */

#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* In the order of `numpy_kernels.py`. Each routine of LAPACK is real, and then complex. */
enum { GETRF, GETRS, POTRF, EVD, TRSM, TRSV, GEMM, GESDD, GEQRF, ORGQR, GEEV, GBSV, GTSV, PBTRF,
       LAPACK_ROUTINES };

#define SHARED SR_EXPORT __attribute__((weak))

SHARED void *sr_lapack[LAPACK_ROUTINES][2];
SHARED struct { int (*get)(void); void (*set)(int); } sr_blas_threads;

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

SHARED char sr_blas_lock;
SHARED int sr_narrow_callers, sr_usual_threads;

/* BLAS keeps to one thread while ours are busy, or the two pools would fight for the cores. */
static void narrow_blas(int change) {
    while (__atomic_test_and_set(&sr_blas_lock, __ATOMIC_ACQUIRE)) {}
    if (!sr_narrow_callers) {
        sr_usual_threads = sr_blas_threads.get();
        sr_blas_threads.set(1);
    }
    sr_narrow_callers += change;
    if (!sr_narrow_callers) sr_blas_threads.set(sr_usual_threads);
    __atomic_clear(&sr_blas_lock, __ATOMIC_RELEASE);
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

/* Meshes and grids give dense arrays whose entries all lie near the diagonal. */
typedef struct { sr_int below, above; } band;
enum { LEAST_BANDED = 64, ROWS_PER_DIAGONAL = 10 };

/* Whether the band is narrow, and finite: a dense elimination would spread a NaN beyond it. */
static int has_narrow_band(sr_plane a, band *found) {
    sr_int n = a.rows, below = 0, above = 0;
    for (sr_int j = 0; j < n; j++) {
        double *column = entry(a, 0, j, 1);
        sr_int first = 0, last = n - 1;
        while (first < j && column[first] == 0) first++;
        while (last > j && column[last] == 0) last--;
        above = MAX(above, j - first), below = MAX(below, last - j);
        if ((above + below) * ROWS_PER_DIAGONAL > n) return 0;
        for (sr_int i = first; i <= last; i++)
            if (!__builtin_isfinite(column[i])) return 0;
    }
    *found = (band){below, above};
    return 1;
}

/* The factors and pivots that GETRF gives, without its work on zeros. */
static sr_int factor_band(sr_plane a, band width, sr_int *pivots) {
    sr_int n = a.rows, info = 0, reach = 0;
    for (sr_int k = 0; k < n; k++) {
        double *column = entry(a, 0, k, 1);
        sr_int last = MIN(k + width.below, n - 1), best = k;
        for (sr_int i = k + 1; i <= last; i++)
            if (__builtin_fabs(column[i]) > __builtin_fabs(column[best])) best = i;
        pivots[k] = best + 1;
        if (column[best] == 0) {
            if (!info) info = k + 1;
            continue;
        }
        reach = MAX(reach, MIN(best + width.above, n - 1));
        for (sr_int j = 0; best != k && j <= reach; j++) {
            double *other = entry(a, 0, j, 1), held = other[k];
            other[k] = other[best], other[best] = held;
        }
        for (sr_int i = k + 1; i <= last; i++) column[i] /= column[k];
        for (sr_int j = k + 1; j <= reach; j++) {
            double *other = entry(a, 0, j, 1), factor = other[k];
            for (sr_int i = k + 1; i <= last; i++) other[i] -= column[i] * factor;
        }
    }
    return info;
}

static sr_int factor_in_place(workspace *w, sr_plane a, sr_int *pivots) {
    sr_int n = a.rows, info;
    band width;
    if (w->parts == 1 && n >= LEAST_BANDED && has_narrow_band(a, &width)) return factor_band(a, width, pivots);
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

typedef double _Complex number;

SR_INLINE number get(workspace *w, sr_plane x, sr_int i, sr_int j) {
    double *at = entry(x, i, j, w->parts);
    return w->parts == 2 ? *(number *)at : *at;
}

static void set(workspace *w, sr_plane x, sr_int i, sr_int j, number value) {
    memcpy(entry(x, i, j, w->parts), &value, w->parts * sizeof(double));
}

/* Times zero, the entries of a packed matrix add up to NaN unless all are finite. */
static int is_finite(workspace *w, sr_plane x) {
    double *data = x.at.data, total = 0;
    for (sr_int k = 0; k < x.rows * x.columns * w->parts; k++) total += 0 * data[k];
    return total == 0;
}

/* Makes a call, which uses `work`, `size` and `info`, to ask for the size and then in earnest. */
#define WITH_WORK(w, cost, ...)                     \
    do {                                            \
        double wanted[2] = {1}, *work = wanted;     \
        sr_int size = -1;                           \
        __VA_ARGS__;                                \
        if (info) return 1;                         \
        size = MAX((sr_int)wanted[0], 1);           \
        work = reserve(w, size * (w)->parts);       \
        SHARING_CORES(w, cost, __VA_ARGS__);        \
    } while (0)

/* ---- The kernels take their results and then their operands, and give zero unless they fail. */

enum { REJECTED = -1 }; /* the operands are of the wrong kind, which is another error */

#define KERNEL_IF(name, condition)                                                         \
    sr_int sr_numpy_##name(sr_context *cx, const sr_plane *planes, int parts, int option) { \
        workspace w = {cx, parts};                                                         \
        sr_int failed = condition ? name(&w, planes, option) : 0;                          \
        while (w.count) sr_release(cx, w.buffers[--w.count]);                              \
        return failed;                                                                     \
    }
#define KERNEL(name) KERNEL_IF(name, planes->rows && planes->columns)
#define KERNEL_OF_ANY_SIZE(name) KERNEL_IF(name, 1)
