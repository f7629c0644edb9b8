/* Fourier transforms of rows, in double precision.

   Lengths made of 2, 3 and 5 take Stockham's passes, with twiddles that are computed once. NumPy's
   own loops do the other lengths, and the rows that are not finite. */

#include <stdlib.h>
#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define UNROLLED _Pragma("GCC unroll 8")

typedef double pair __attribute__((vector_size(16), aligned(8))); /* a complex number */

/* ---- NumPy's loops */

typedef struct {
    int (*run)(void *context, char **data, sr_int *extents, sr_int *strides, void *auxiliary);
    void *context, *auxiliary;
} ufunc_loop;

enum { FFT, IFFT, RFFT_EVEN, RFFT_ODD, IRFFT, FOURIER_LOOPS }; /* as in `numpy_kernels.py` */

SR_EXPORT ufunc_loop *sr_fourier_loops[FOURIER_LOOPS];

typedef struct plan plan;

typedef struct {
    sr_plane to, from;
    int loop, to_parts, from_parts; /* 1 for real entries and 2 for complex ones */
    double scale;
    const plan *plan;
    sr_int failed;
} transform;

SR_INLINE double *entry(sr_plane x, sr_int i, sr_int j, int parts) {
    return (double *)x.at.data + (i * x.at.row + j * x.at.column) * parts;
}

static void transform_by_numpy(sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk) {
    transform *t = shared;
    sr_int to = t->to_parts * sizeof(double), from = t->from_parts * sizeof(double);
    char *data[] = {(char *)entry(t->from, begin, 0, t->from_parts), (char *)&t->scale,
                    (char *)entry(t->to, begin, 0, t->to_parts)};
    sr_int extents[] = {end - begin, t->from.columns, t->to.columns};
    sr_int strides[] = {t->from.at.row * from, 0, t->to.at.row * to, t->from.at.column * from,
                        t->to.at.column * to};
    /* A loop that runs out of memory tells only Python, but it leaves this signalling NaN. */
    const sr_int unwritten = 0x7ff4a5a5a5a5a5a5;
    double *last = entry(t->to, end - 1, t->to.columns - 1, t->to_parts);
    memcpy(last, &unwritten, 8);
    ufunc_loop *loop = sr_fourier_loops[t->loop];
    if (loop->run(loop->context, data, extents, strides, loop->auxiliary) || !memcmp(last, &unwritten, 8))
        __atomic_store_n(&t->failed, 1, __ATOMIC_RELAXED);
}

/* ---- Vectors of complex numbers */

#if defined(__AVX512F__)
#define LANES 4
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#elif defined(__AVX__)
#define LANES 2
#define EACH_LANE(f) f(0), f(1)
#else
#define LANES 1
#define EACH_LANE(f) f(0)
#endif

typedef double vector __attribute__((vector_size(16 * LANES), aligned(8)));
typedef sr_int positions __attribute__((vector_size(16 * LANES)));

#ifdef __clang__
#define SHUFFLED(x, f) __builtin_shufflevector(x, x, EACH_LANE(f))
#else
#define SHUFFLED(x, f) __builtin_shuffle(x, (positions){EACH_LANE(f)})
#endif
#define SWAP(n) 2 * n + 1, 2 * n
#define REAL(n) 2 * n, 2 * n
#define IMAGINARY(n) 2 * n + 1, 2 * n + 1
#define REVERSE(n) 2 * (LANES - 1 - n), 2 * (LANES - 1 - n) + 1

SR_INLINE vector repeated(double real, double imaginary) {
#define BOTH(n) real, imaginary
    return (vector){EACH_LANE(BOTH)};
}

/* Times `sign * i`. */
SR_INLINE vector turned(vector x, double sign) { return SHUFFLED(x, SWAP) * repeated(-sign, sign); }

SR_INLINE vector times(vector x, vector y) {
    return x * SHUFFLED(y, REAL) + SHUFFLED(x, SWAP) * (SHUFFLED(y, IMAGINARY) * repeated(-1, 1));
}

/* Lanes past `count` repeat the last. */
SR_INLINE vector gathered(const pair *source, sr_int step, sr_int count) {
#define AT(n) source[MIN(n, count - 1) * step][0], source[MIN(n, count - 1) * step][1]
    return step == 1 && count == LANES ? *(vector *)source : (vector){EACH_LANE(AT)};
}

SR_INLINE void scatter(pair *target, sr_int step, sr_int count, vector x) {
    union { vector whole; pair lanes[LANES]; } parts = {x};
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        if (lane < count) target[lane * step] = parts.lanes[lane];
}

/* The transform of 2 to 5 entries, in place. */
SR_INLINE void butterfly(vector *x, const int radix, double sign) {
    if (radix == 2) {
        vector difference = x[0] - x[1];
        x[0] += x[1], x[1] = difference;
    } else if (radix == 3) {
        vector sum = x[1] + x[2], even = x[0] - 0.5 * sum;
        vector odd = turned(x[1] - x[2], sign * 0.86602540378443864676);
        x[0] += sum, x[1] = even + odd, x[2] = even - odd;
    } else if (radix == 4) {
        vector a = x[0] + x[2], b = x[1] + x[3], c = x[0] - x[2], d = turned(x[1] - x[3], sign);
        x[0] = a + b, x[1] = c + d, x[2] = a - b, x[3] = c - d;
    } else {
        const double cos1 = 0.30901699437494742410, cos2 = -0.80901699437494742410;
        const double sin1 = 0.95105651629515357212, sin2 = 0.58778525229247312917;
        vector a = x[1] + x[4], b = x[2] + x[3];
        vector c = turned(x[1] - x[4], sign), d = turned(x[2] - x[3], sign);
        vector even1 = x[0] + cos1 * a + cos2 * b, odd1 = sin1 * c + sin2 * d;
        vector even2 = x[0] + cos2 * a + cos1 * b, odd2 = sin2 * c - sin1 * d;
        x[0] += a + b;
        x[1] = even1 + odd1, x[2] = even2 + odd2, x[3] = even2 - odd2, x[4] = even1 - odd1;
    }
}

/* ---- Passes. Each splits `width` interleaved sequences of `radix * length` entries into
   `radix * width` of `length`. */

typedef struct {
    int radix;
    sr_int length, width;
    const pair *twiddles; /* `length` for each output of a butterfly but the first */
} pass;

typedef struct { pair *data; sr_int step; } rows;

/* The lanes take neighbouring sequences. The last vector may overlap the one before it. */
SR_INLINE void pass_across(pass p, const int radix, double sign, pair *to, const pair *from) {
    for (sr_int j = 0; j < p.length; j++) {
        vector twiddles[5], x[5];
        UNROLLED for (int k = 1; k < radix; k++) {
            pair twiddle = p.twiddles[(k - 1) * p.length + j];
            twiddles[k] = repeated(twiddle[0], twiddle[1]);
        }
        for (sr_int next = 0; next < p.width; next += LANES) {
            sr_int q = MIN(next, p.width - LANES);
            UNROLLED for (int k = 0; k < radix; k++)
                x[k] = *(vector *)(from + (j + k * p.length) * p.width + q);
            butterfly(x, radix, sign);
            UNROLLED for (int k = 0; k < radix; k++)
                *(vector *)(to + (radix * j + k) * p.width + q) = k && j ? times(x[k], twiddles[k]) : x[k];
        }
    }
}

/* The lanes take neighbouring entries of one sequence, while there are too few sequences. */
SR_INLINE void pass_along(pass p, const int radix, double sign, pair *to, const pair *from,
                          sr_int count) {
    for (sr_int q = 0; q < p.width; q++)
        for (sr_int next = 0; next < p.length; next += LANES) {
            sr_int j = MIN(next, p.length - count);
            vector x[5];
            UNROLLED for (int k = 0; k < radix; k++)
                x[k] = gathered(from + (j + k * p.length) * p.width + q, p.width, count);
            butterfly(x, radix, sign);
            UNROLLED for (int k = 0; k < radix; k++) {
                if (k) x[k] = times(x[k], *(vector *)(p.twiddles + (k - 1) * p.length + j));
                scatter(to + (radix * j + k) * p.width + q, radix * p.width, count, x[k]);
            }
        }
}

SR_INLINE void pass_of_radix(pass p, const int radix, double sign, rows to, rows from, sr_int count) {
    for (; count; count--, to.data += to.step, from.data += from.step) {
        if (p.width >= LANES)
            pass_across(p, radix, sign, to.data, from.data);
        else if (radix == 4 && p.length >= LANES) /* the usual first pass */
            pass_along((pass){4, p.length, 1, p.twiddles}, 4, sign, to.data, from.data, LANES);
        else
            pass_along(p, radix, sign, to.data, from.data, MIN(p.length, LANES));
    }
}

static void run_pass(const pass *p, double sign, rows to, rows from, sr_int count) {
    if (p->radix == 4) pass_of_radix(*p, 4, sign, to, from, count);
    else if (p->radix == 2) pass_of_radix(*p, 2, sign, to, from, count);
    else if (p->radix == 3) pass_of_radix(*p, 3, sign, to, from, count);
    else pass_of_radix(*p, 5, sign, to, from, count);
}

/* ---- Plans. They last as long as the process, so there is a limit on them. */

enum { MOST_PASSES = 20, MOST_PLANNED = 1 << 22, LEAST_CHARGE = 1 << 14 }; /* twiddles */

struct plan {
    plan *next;
    int loop, passes;
    sr_int n; /* complex entries: a real row is transformed as one of half its length */
    double sign;
    pass each[MOST_PASSES];
    const pair *halving; /* the twiddles that join the halves of a real row */
    pair twiddles[];
};

static plan *plans;
static sr_int planned;

/* exp(sign * 2 pi i * k / n), from an angle of at most an eighth of a turn. */
static pair root_of_unity(sr_int k, sr_int n, double sign) {
    sr_int quarters = (8 * k + n) / (2 * n), rest = 4 * k - quarters * n;
    double angle = 1.57079632679489661923 * rest / n, c = cos(angle), s = sin(angle);
    if (2 * rest == -n) c = 0.70710678118654752440, s = -c;
    pair roots[] = {{c, s}, {-s, c}, {-c, -s}, {s, -c}};
    return roots[quarters % 4] * (pair){1, sign};
}

static int first_radix(sr_int n) { return n % 4 == 0 ? 4 : n % 5 == 0 ? 5 : n % 3 == 0 ? 3 : 2; }

static void fill_plan(plan *new) {
    pair *twiddle = new->twiddles;
    for (sr_int n = new->n, width = 1; n > 1;) {
        pass p = {first_radix(n), n / first_radix(n), width, twiddle};
        for (int k = 1; k < p.radix; k++)
            for (sr_int j = 0; j < p.length; j++) *twiddle++ = root_of_unity(k * j, n, new->sign);
        new->each[new->passes++] = p;
        n = p.length, width *= p.radix;
    }
    new->halving = twiddle;
    if (new->loop >= RFFT_EVEN)
        for (sr_int k = 0; k < new->n; k++) twiddle[k] = root_of_unity(k, 2 * new->n, new->sign);
}

/* Null if NumPy must do the work. */
static const plan *plan_for(int loop, sr_int length) {
    int is_real = loop >= RFFT_EVEN;
    sr_int n = is_real ? length / 2 : length, rest = n;
    if ((is_real && length % 2) || n <= LANES || length > MOST_PLANNED / 4) return 0;
    for (plan *old = __atomic_load_n(&plans, __ATOMIC_ACQUIRE); old; old = old->next)
        if (old->loop == loop && old->n == n) return old;
    while (rest % first_radix(rest) == 0) rest /= first_radix(rest);
    if (rest > 1 || __atomic_load_n(&planned, __ATOMIC_RELAXED) > MOST_PLANNED) return 0;
    plan *new = calloc(1, sizeof(plan) + (length + LANES) * sizeof(pair));
    if (!new) return 0;
    __atomic_add_fetch(&planned, length > LEAST_CHARGE ? length : LEAST_CHARGE, __ATOMIC_RELAXED);
    new->loop = loop, new->n = n, new->sign = loop == IFFT || loop == IRFFT ? 1 : -1;
    fill_plan(new);
    while (!__atomic_compare_exchange_n(&plans, &new->next, new, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    return new;
}

/* ---- Rows */

enum { BLOCK_ENTRIES = 512 }; /* short rows go through the passes together */
enum { NEIGHBOURS = 4, AHEAD = 8 }; /* so many rows of a transposed matrix share a line of the cache */

/* Between the spectrum of a real row and that of its pairs, for all entries but the first.
   Gives zero, or NaN if an entry is so huge that NumPy, which scales last, might overflow. */
static double join_halves(const plan *p, pair *to, const pair *from, double scale) {
    vector squares = {0};
    for (sr_int next = 1; next < p->n; next += LANES) {
        sr_int k = MIN(next, p->n - LANES);
        vector own = *(vector *)(from + k), other = *(vector *)(from + p->n - k - (LANES - 1));
        other = SHUFFLED(other, REVERSE) * repeated(1, -1);
        vector odd = times(turned(own - other, p->sign), *(vector *)(p->halving + k));
        *(vector *)(to + k) = (own + other + odd) * scale;
        squares += own * own;
    }
    double total = 0;
    UNROLLED for (int k = 0; k < 2 * LANES; k++) total += squares[k];
    return total * 0;
}

/* The rows from `top`, each contiguous and cut or padded to `length`. `room` is used if need be. */
static rows packed(const transform *t, sr_int top, sr_int count, sr_int length, rows room) {
    sr_plane x = t->from;
    int parts = t->from_parts;
    if (x.at.column == 1 && x.columns >= length && x.at.row * parts % 2 == 0)
        return (rows){(pair *)entry(x, top, 0, parts), x.at.row * parts / 2};
    sr_int kept = MIN(x.columns, length);
    sr_int done = parts == 2 && x.at.row == 1 ? count / NEIGHBOURS * NEIGHBOURS : 0;
    for (sr_int i = 0; i < done; i += NEIGHBOURS) {
        pair *to = room.data + i * room.step, *from = (pair *)entry(x, top + i, 0, 2);
        for (sr_int j = 0; j < kept; j++, from += x.at.column) {
            __builtin_prefetch(from + AHEAD * x.at.column + NEIGHBOURS - 1);
            UNROLLED for (int k = 0; k < NEIGHBOURS; k++) to[k * room.step + j] = from[k];
        }
    }
    for (sr_int i = 0; i < count; i++) {
        double *to = (double *)(room.data + i * room.step), *from = entry(x, top + i, 0, parts);
        if (i < done) {}
        else if (x.at.column == 1) memcpy(to, from, kept * parts * sizeof(double));
        else if (parts == 1) for (sr_int j = 0; j < kept; j++) to[j] = from[j * x.at.column];
        else UNROLLED for (sr_int j = 0; j < kept; j++) ((pair *)to)[j] = ((pair *)from)[j * x.at.column];
        if (kept < length) memset(to + kept * parts, 0, (length - kept) * parts * sizeof(double));
    }
    return room;
}

static void rescale(pair *row, sr_int n, double scale) {
    sr_int k = 0;
    for (; k + LANES <= n; k += LANES) *(vector *)(row + k) *= scale;
    for (; k < n; k++) row[k] *= scale;
}

static void transform_block(transform *t, sr_int top, sr_int count, rows room[2]) {
    const plan *p = t->plan;
    sr_int n = p->n, length = t->loop == IRFFT ? n + 1 : t->loop == RFFT_EVEN ? 2 * n : n;
    rows x = packed(t, top, count, length, room[0]);
    rows result = {(pair *)entry(t->to, top, 0, t->to_parts), t->to.at.row * t->to_parts / 2};
    if (t->loop == IRFFT) {
        for (sr_int i = 0; i < count; i++) {
            pair *from = x.data + i * x.step, *to = room[1].data + i * room[1].step;
            double first = from[0][0], last = from[n][0];
            double doubt = join_halves(p, to, from, t->scale) + (first * first + last * last) * 0;
            to[0] = (pair){first + last - doubt, first - last} * t->scale;
        }
        x = room[1];
    }
    for (int k = 0; k < p->passes; k++) {
        int is_final = k == p->passes - 1 && t->loop != RFFT_EVEN;
        rows next = is_final ? result : room[x.data == room[0].data];
        run_pass(&p->each[k], p->sign, next, x, count);
        x = next;
    }
    for (sr_int i = 0; i < count; i++) {
        pair *from = x.data + i * x.step, *to = result.data + i * result.step, total = from[0];
        if (!__builtin_isfinite(total[0] + total[1])) {
            transform_by_numpy(0, t, top + i, top + i + 1, 0);
        } else if (t->loop == RFFT_EVEN) {
            to[0] = (pair){(total[0] + total[1]) * t->scale, 0};
            to[n] = (pair){(total[0] - total[1]) * t->scale, 0};
            join_halves(p, to, from, 0.5 * t->scale);
        } else if (t->loop != IRFFT && t->scale != 1) {
            rescale(to, n, t->scale);
        }
    }
}

static void transform_by_plan(sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk) {
    transform *t = shared;
    sr_int step = (t->plan->n + 4) & ~3, block = 1 + BLOCK_ENTRIES / step;
    if (t->from.at.column != 1) block = (block + NEIGHBOURS - 1) / NEIGHBOURS * NEIGHBOURS;
    block = MIN(block, end - begin);
    sr_buffer *memory = sr_allocate(cx, 2 * block * step, sizeof(pair));
    rows room[] = {{(pair *)memory->data, step}, {(pair *)memory->data + block * step, step}};
    for (sr_int top = begin; top < end; top += block)
        transform_block(t, top, MIN(block, end - top), room);
    sr_release(cx, memory);
}

/* `option` is three times the loop, plus twice the power of the length to divide by. */
sr_int sr_numpy_fourier(sr_context *cx, const sr_plane *p, int parts, int option) {
    int loop = option / 3, is_rfft = loop == RFFT_EVEN || loop == RFFT_ODD;
    transform t = {p[0], p[1], loop, loop == IRFFT ? 1 : 2, is_rfft ? 1 : 2, 1};
    if (!t.to.rows || !t.to.columns) return 0;
    sr_int n = is_rfft ? 2 * (t.to.columns - 1) + (loop == RFFT_ODD) : t.to.columns;
    if (option % 3) t.scale = 1 / (option % 3 == 1 ? __builtin_sqrt(n) : n);
    if (t.to.at.column == 1 && t.to.at.row * t.to_parts % 2 == 0) t.plan = plan_for(loop, n);
    sr_int chunks = sr_chunks(cx, t.to.rows, 16 * n);
    sr_parallel(cx, t.plan ? transform_by_plan : transform_by_numpy, &t, t.to.rows, chunks);
    return t.failed;
}
