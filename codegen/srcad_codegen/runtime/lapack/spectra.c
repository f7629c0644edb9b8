/* Eigenvalues of Hermitian matrices. */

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

/* ---- Small matrices, on which LAPACK spends most of its time in calls. The vectors serve only
   derivatives, so their signs need not be LAPACK's. */

enum { SMALL_ORDER = 24, MOST_SWEEPS = 60 };

/* Real and imaginary parts lie apart, so that a real matrix can skip the second. */
typedef struct { double re[SMALL_ORDER], im[SMALL_ORDER]; } line;

/* `y -= (re + i im) x`, for the entries from `first`. */
SR_INLINE void take_away(line *y, double re, double im, const line *x, int first, int n, const int is_complex) {
    for (int i = first; i < n; i++) {
        y->re[i] -= is_complex ? re * x->re[i] - im * x->im[i] : re * x->re[i];
        if (is_complex) y->im[i] -= re * x->im[i] + im * x->re[i];
    }
}

/* The sum of `conj(x) y`, times a real number. */
SR_INLINE number overlap(const line *x, const line *y, double scale, int first, int n, const int is_complex) {
    double re = 0, im = 0;
    for (int i = first; i < n; i++) {
        re += is_complex ? x->re[i] * y->re[i] + x->im[i] * y->im[i] : x->re[i] * y->re[i];
        if (is_complex) im += x->re[i] * y->im[i] - x->im[i] * y->re[i];
    }
    return __builtin_complex(scale * re, scale * im);
}

/* Reflects the columns `a` to a tridiagonal matrix, which `phases` then make real. Column k is
   left with its mirror `u`, for the reflection `1 - weights[k] u u*`. */
SR_INLINE void reduce(line *a, double *weights, double *diagonal, double *beside, line *phases, int n,
                      const int is_complex) {
    phases->re[0] = 1, phases->im[0] = 0;
    for (int k = 0, first = 1; first < n; k++, first++) {
        line *u = a + k, p;
        double re = u->re[first], im = is_complex ? u->im[first] : 0, square = re * re + im * im;
        double rest = __real__ overlap(u, u, 1, first + 1, n, is_complex);
        double size = __builtin_sqrt(square), length = __builtin_sqrt(square + rest);
        if (square > 1e-290) re /= size, im /= size;
        else re = 1, im = 0;
        weights[k] = rest > 1e-290 ? 1 / (length * (length + size)) : 0;
        if (weights[k]) {
            u->re[first] += re * length, u->im[first] += im * length;
            re = -re, im = -im;
            for (int i = first; i < n; i++) p.re[i] = p.im[i] = 0;
            for (int j = first; j < n; j++)
                take_away(&p, -weights[k] * u->re[j], -weights[k] * u->im[j], a + j, first, n, is_complex);
            take_away(&p, __real__ overlap(u, &p, weights[k] / 2, first, n, is_complex), 0, u, first, n, is_complex);
            for (int j = first; j < n; j++) {
                take_away(a + j, p.re[j], -p.im[j], u, first, n, is_complex);
                take_away(a + j, u->re[j], -u->im[j], &p, first, n, is_complex);
            }
        }
        diagonal[k] = u->re[k], beside[k] = length;
        phases->re[first] = phases->re[k] * re - phases->im[k] * im;
        phases->im[first] = phases->re[k] * im + phases->im[k] * re;
    }
    diagonal[n - 1] = a[n - 1].re[n - 1], beside[n - 1] = 0;
}

/* The implicit QL method, which turns the real vectors `v` along. Gives zero if it settles. */
static int settle(double *d, double *e, line *v, int n) {
    for (int low = 0, sweeps = 0; low < n;) {
        int high = low;
        while (high < n - 1 && e[high] * e[high] > 1.2e-32 * __builtin_fabs(d[high] * d[high + 1]) + 1e-200) high++;
        if (high == low) {
            low++, sweeps = 0;
            continue;
        }
        if (++sweeps > MOST_SWEEPS) return 1;
        double g = (d[low + 1] - d[low]) / (2 * e[low]), sine = 1, cosine = 1, shift = 0;
        g = d[high] - d[low] + e[low] / (g + __builtin_copysign(__builtin_sqrt(g * g + 1), g));
        for (int i = high - 1; i >= low; i--) {
            double f = sine * e[i], b = cosine * e[i], r = __builtin_sqrt(f * f + g * g);
            if (!(r > 1e-145)) return 1;
            e[i + 1] = r, sine = f / r, cosine = g / r;
            g = d[i + 1] - shift;
            r = (d[i] - g) * sine + 2 * cosine * b;
            shift = sine * r, d[i + 1] = g + shift, g = cosine * r - b;
            for (int k = 0; k < n; k++) {
                double x = v[i].re[k], y = v[i + 1].re[k];
                v[i].re[k] = cosine * x - sine * y, v[i + 1].re[k] = sine * x + cosine * y;
            }
        }
        d[low] -= shift, e[low] = g, e[high] = 0;
    }
    return 0;
}

/* As with LAPACK, the first entry of each vector is real. Gives zero unless it leaves all to LAPACK. */
SR_INLINE int small_spectrum(sr_plane values, sr_plane vectors, sr_plane given, const int is_complex) {
    const int n = given.rows, parts = 1 + is_complex;
    line a[SMALL_ORDER], v[SMALL_ORDER], phases;
    double weights[SMALL_ORDER], d[SMALL_ORDER], e[SMALL_ORDER], total = 0;
    for (int j = 0; j < n; j++)
        for (int i = j; i < n; i++) {
            double *at = entry(given, i, j, parts), im = is_complex && i > j ? at[1] : 0;
            a[i].re[j] = a[j].re[i] = at[0], a[i].im[j] = -im, a[j].im[i] = im;
            v[i].re[j] = v[j].re[i] = i == j;
            total += at[0] * at[0] + im * im;
        }
    if (!(total > 1e-80 && total < 1e80)) return 1; /* so no square that matters leaves the range */
    reduce(a, weights, d, e, &phases, n, is_complex);
    if (settle(d, e, v, n)) return 1;
    for (int j = 0; j < n; j++) {
        int rank = 0;
        for (int i = 0; i < n; i++) {
            rank += d[i] < d[j] || (d[i] == d[j] && i < j);
            v[j].im[i] = v[j].re[i] * phases.im[i], v[j].re[i] *= phases.re[i];
        }
        for (int k = n - 3; k >= 0; k--) {
            number along = overlap(a + k, v + j, weights[k], k + 1, n, is_complex);
            take_away(v + j, __real__ along, __imag__ along, a + k, k + 1, n, is_complex);
        }
        *entry(values, 0, rank, 1) = d[j];
        for (int i = 0; i < n; i++) {
            double *at = entry(vectors, i, rank, parts);
            at[parts - 1] = v[j].im[i], at[0] = v[j].re[i];
        }
    }
    return 0;
}

static sr_int spectrum(workspace *w, const sr_plane *p, int lower) {
    sr_plane a = p[2], vectors = p[1];
    sr_int n = a.rows;
    if (!lower) { /* reversed, the upper triangle is the lower */
        a.at = (sr_place){entry(a, n - 1, n - 1, w->parts), -a.at.row, -a.at.column};
        vectors.at = (sr_place){entry(vectors, n - 1, 0, w->parts), -vectors.at.row, vectors.at.column};
    }
    int is_left = n > SMALL_ORDER || (w->parts == 2 ? small_spectrum(p[0], vectors, a, 1)
                                                     : small_spectrum(p[0], vectors, a, 0));
    return is_left ? eigh(w, p, lower) : 0;
}

KERNEL(eigh)
KERNEL(spectrum)
