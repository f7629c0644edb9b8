/* More kernels over LAPACK, with the tools of numpy_kernels.c, which comes before this. */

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

/* ---- Singular values, QR and eigenvalues */

static sr_int svd(workspace *w, const sr_plane *p, int is_full) {
    sr_int m = p[3].rows, n = p[3].columns, k = MIN(m, n), info;
    if (!k) {
        set_identity(w, p[0]), set_identity(w, p[2]);
        return 0;
    }
    sr_plane a = packed(w, p[3]), u = scratch(w, p[0]), vh = scratch(w, p[2]);
    for (sr_int at = 0; at < m * n * w->parts; at++)
        if (__builtin_isnan(((double *)a.at.data)[at])) return 1;
    double *values = reserve(w, k);
    sr_int *integers = reserve(w, 8 * k);
    char *job = is_full ? "A" : "S";
#define OPERANDS job, &m, &n, a.at.data, &m, values, u.at.data, &m, vh.at.data, &vh.rows, work, &size
    if (w->parts == 1) {
        WITH_WORK(w, 8 * m * n * k, LAPACK(w, GESDD, P5, P5, P, P, P, P, size_t)(OPERANDS, integers, &info, 1));
    } else {
        double *reals = reserve(w, k * MAX(5 * k + 7, 2 * (m + n) + 1));
        WITH_WORK(w, 8 * m * n * k, LAPACK(w, GESDD, P5, P5, P5, size_t)(OPERANDS, reals, integers, &info, 1));
    }
#undef OPERANDS
    copy(p[0], u, w->parts);
    copy(p[1], (sr_plane){{values, 0, 1}, 1, k}, 1);
    copy(p[2], vh, w->parts);
    return info != 0;
}

static sr_int qr(workspace *w, const sr_plane *p, int unused) {
    sr_int m = p[2].rows, n = p[2].columns, k = MIN(m, n), width = p[0].columns, info;
    if (!k) {
        set_identity(w, p[0]);
        return 0;
    }
    sr_plane room = scratch(w, (sr_plane){{0}, m, MAX(n, width)}), a = part(room, 0, 0, m, n, w->parts);
    double *scales = reserve(w, k * w->parts);
    copy(a, p[2], w->parts);
    WITH_WORK(w, m * n * k, LAPACK(w, GEQRF, P5, P, P, P)(&m, &n, a.at.data, &m, scales, work, &size, &info));
    for (sr_int i = 0; i < p[1].rows; i++)
        for (sr_int j = 0; j < n; j++) set(w, p[1], i, j, j < i ? 0 : get(w, a, i, j));
    WITH_WORK(w, m * width * k,
              LAPACK(w, ORGQR, P5, P, P, P, P)(&m, &width, &k, a.at.data, &m, scales, work, &size, &info));
    copy(p[0], room, w->parts);
    return info != 0;
}

/* The results are complex, whatever the matrix is. */
static sr_int eig(workspace *w, const sr_plane *p, int unused) {
    sr_plane a = packed(w, p[2]), vectors = scratch(w, a);
    sr_int n = a.rows, one = 1, info;
    if (!is_finite(w, a)) return REJECTED;
    double *values = reserve(w, 4 * n), *other = values + 2 * n, *v = vectors.at.data;
    if (w->parts == 2) {
        WITH_WORK(w, 16 * n * n * n, LAPACK(w, GEEV, P5, P5, P, P, P, P, size_t, size_t)(
            "N", "V", &n, a.at.data, &n, values, v, &one, v, &n, work, &size, other, &info, 1, 1));
        copy(p[0], (sr_plane){{values, 0, 1}, 1, n}, 2);
        copy(p[1], vectors, 2);
        return info != 0;
    }
    WITH_WORK(w, 16 * n * n * n, LAPACK(w, GEEV, P5, P5, P, P, P, P, size_t, size_t)(
        "N", "V", &n, a.at.data, &n, values, other, v, &one, v, &n, work, &size, &info, 1, 1));
    /* A conjugate pair of vectors is stored as the real and the imaginary part of the first. */
    for (sr_int j = 0; j < n && !info; j++) {
        double *value = entry(p[0], 0, j, 2), *column = v + (j - (other[j] < 0)) * n;
        value[0] = values[j], value[1] = other[j];
        for (sr_int i = 0; i < n; i++) {
            double *to = entry(p[1], i, j, 2);
            to[0] = column[i];
            to[1] = other[j] == 0 ? 0 : other[j] > 0 ? column[n + i] : -column[n + i];
        }
    }
    return info != 0;
}

/* As SciPy gives them: the pivots count from zero in 32 bits, and a singular matrix is no error. */
static sr_int lu(workspace *w, const sr_plane *p, int unused) {
    sr_plane a = packed(w, p[2]);
    sr_int *pivots = reserve(w, a.rows);
    factor_in_place(w, a, pivots);
    copy(p[0], a, w->parts);
    for (sr_int k = 0; k < a.rows; k++) ((int *)p[1].at.data)[k * p[1].at.column] = pivots[k] - 1;
    return 0;
}

/* ---- Bands */

static sr_int solve_bands(workspace *w, const sr_plane *p, int unused) {
    sr_int below = *(sr_int *)entry(p[2], 0, 0, 1), above = *(sr_int *)entry(p[2], 0, 1, 1);
    sr_int n = p[1].columns, height = p[1].rows + below, info;
    if (below < 0 || above < 0 || below + above + 1 != p[1].rows) return REJECTED;
    sr_plane x = packed(w, p[3]);
    if (n == 1) {
        for (sr_int j = 0; j < x.columns; j++) {
            number top = get(w, x, 0, j), bottom = get(w, p[1], above, 0);
            set(w, x, 0, j, w->parts == 2 ? top / bottom : __real__ top / __real__ bottom);
        }
        info = 0;
    } else if (below == 1 && above == 1) {
        sr_plane bands = packed(w, transposed(p[1]));
        LAPACK(w, GTSV, P5, P, P, P)(&n, &x.columns, entry(bands, 0, 2, w->parts), entry(bands, 0, 1, w->parts),
                                     entry(bands, 1, 0, w->parts), x.at.data, &n, &info);
    } else {
        sr_plane bands = scratch(w, (sr_plane){{0}, height, n});
        sr_int *pivots = reserve(w, n);
        memset(bands.at.data, 0, height * n * w->parts * sizeof(double));
        copy(part(bands, below, 0, p[1].rows, n, w->parts), p[1], w->parts);
        SHARING_CORES(w, n * height * height, LAPACK(w, GBSV, P5, P5)(
            &n, &below, &above, &x.columns, bands.at.data, &height, pivots, x.at.data, &n, &info));
    }
    copy(p[0], x, w->parts);
    return info != 0;
}

static sr_int cholesky_bands(workspace *w, const sr_plane *p, int lower) {
    sr_plane a = packed(w, p[1]);
    sr_int width = a.rows - 1, info;
    SHARING_CORES(w, a.columns * a.rows * a.rows, LAPACK(w, PBTRF, P5, P, size_t)(
        lower ? "L" : "U", &a.columns, &width, a.at.data, &a.rows, &info, 1));
    copy(p[0], a, w->parts);
    return info != 0;
}

/* ---- The cotangent of a real Cholesky factorisation, by halves. It takes a fifth of the
   arithmetic of the closed formula. Matrices are in Fortran's order, so they hold transposes. */

/* `g` has the cotangent of the upper factor `u`. It becomes that of the matrix plus its transpose. */
static void reverse_cholesky(workspace *w, sr_plane g, sr_plane u) {
    sr_int n = g.rows, h = n / 2, rest = n - h;
    if (n == 1) {
        *(double *)g.at.data /= *(double *)u.at.data;
        return;
    }
    sr_plane first = part(g, 0, 0, h, h, 1), last = part(g, h, h, rest, rest, 1);
    sr_plane corner = part(g, 0, h, h, rest, 1), factor = part(u, 0, h, h, rest, 1);
    reverse_cholesky(w, last, part(u, h, h, rest, rest, 1));
    multiply(w, corner, -1, factor, last, "N", 1);
    LAPACK(w, TRSM, P5, P5, P, size_t, size_t, size_t, size_t)(
        "L", "U", "N", "N", &h, &rest, (double[]){1}, u.at.data, &u.at.column, corner.at.data,
        &g.at.column, 1, 1, 1, 1);
    multiply(w, first, -1, factor, corner, "T", 1); /* what falls below the diagonal is not read */
    reverse_cholesky(w, first, part(u, 0, 0, h, h, 1));
    copy(part(g, h, 0, rest, h, 1), transposed(corner), 1);
}

static sr_int cholesky_cotangent(workspace *w, const sr_plane *p, int unused) {
    sr_plane g = is_by_columns(transposed(p[0])) ? transposed(p[0]) : scratch(w, p[0]), u = transposed(p[1]);
    if (!is_by_columns(u)) u = packed(w, u);
    copy(g, transposed(p[2]), 1);
    SHARING_CORES(w, g.rows * g.rows * g.rows, reverse_cholesky(w, g, u));
    if (g.at.data != p[0].at.data) copy(p[0], g, 1);
    return 0;
}

/* ---- The exponential of a matrix: Pade's approximant of degree 13, scaled and squared. The
   scale comes from norms of powers, as Al-Mohy and Higham advise. */

number cexp(number), csinh(number);
double ldexp(double, int);

SR_INLINE double size_of(number x) { return __imag__ x ? hypot(__real__ x, __imag__ x) : __builtin_fabs(__real__ x); }

/* Of a matrix in Fortran's order. For complex entries it is a close bound. */
static double norm(workspace *w, sr_plane a) {
    double largest = 0;
    for (sr_int j = 0; j < a.columns; j++) {
        double total = 0;
        const double *column = entry(a, 0, j, w->parts);
        for (sr_int i = 0; i < a.rows * w->parts; i++) total += __builtin_fabs(column[i]);
        if (!(total <= largest)) largest = total == total ? total : __builtin_inf();
    }
    return largest;
}

/* The binary logarithm of the norm of the 27th power of the entries' sizes. */
static double log_norm_of_power(workspace *w, sr_plane a, double size) {
    sr_int n = a.rows;
    double *sizes = reserve(w, n * n + 2 * n), *row = sizes + n * n, *next = row + n, largest = 0;
    for (sr_int j = 0; j < n; j++) {
        row[j] = 1;
        for (sr_int i = 0; i < n; i++) sizes[j * n + i] = size_of(get(w, a, i, j)) / size;
    }
    for (int power = 0; power < 27; power++) {
        for (sr_int j = 0; j < n; j++) {
            double total = 0;
            for (sr_int i = 0; i < n; i++) total += row[i] * sizes[j * n + i];
            next[j] = total;
        }
        memcpy(row, next, n * sizeof(double));
    }
    for (sr_int j = 0; j < n; j++) largest = MAX(largest, row[j]);
    return log2(largest) + 27 * log2(size);
}

static int halvings(workspace *w, sr_plane a, sr_plane fourth, sr_plane sixth) {
    double size = norm(w, a), growth = MAX(pow(norm(w, fourth), 1.0 / 4), pow(norm(w, sixth), 1.0 / 6));
    double count = log2(MIN(growth, size) / 4.25);
    /* The first term of the backward error is 2^-116.45 times a 27th power, and must be a rounding. */
    if (size > 4.25) count = MAX(count, (log_norm_of_power(w, a, size) - log2(size) - 116.45 + 53) / 26);
    return count > 0 ? (int)__builtin_ceil(MIN(count, 1100)) : 0;
}

/* `to` gets `c[0] + c[2] a^2 + c[4] a^4 + c[6] a^6`, where `c[0]` counts only if it `has_constant`. */
static void combine(workspace *w, sr_plane to, const sr_plane powers[3], const double *c, int has_constant) {
    double *x = to.at.data, *second = powers[0].at.data, *fourth = powers[1].at.data, *sixth = powers[2].at.data;
    for (sr_int k = 0; k < to.rows * to.rows * w->parts; k++)
        x[k] = c[6] * sixth[k] + c[4] * fourth[k] + c[2] * second[k];
    for (sr_int k = 0; k < to.rows && has_constant; k++) *entry(to, k, k, w->parts) += c[0];
}

static void take_powers(workspace *w, sr_plane powers[3], sr_plane a) {
    multiply(w, powers[0], 1, a, a, "N", 0);
    multiply(w, powers[1], 1, powers[0], powers[0], "N", 0);
    multiply(w, powers[2], 1, powers[1], powers[0], "N", 0);
}

/* Squaring loses digits that these closed forms for an upper triangular `a` keep. */
static void mend_diagonals(workspace *w, sr_plane x, sr_plane a, double scale) {
    for (sr_int k = 0; k < a.rows; k++) {
        number own = scale * get(w, a, k, k);
        set(w, x, k, k, cexp(own));
        if (!k || get(w, a, k - 1, k) == 0) continue;
        number before = scale * get(w, a, k - 1, k - 1), half = 0.5 * (own - before);
        number slope = half == 0 ? cexp(own)
                       : size_of(half) < 1 ? cexp(before + half) * csinh(half) / half
                                           : (cexp(own) - cexp(before)) / (own - before);
        set(w, x, k - 1, k, scale * get(w, a, k - 1, k) * slope);
    }
}

static int is_upper(workspace *w, sr_plane a) {
    for (sr_int i = 0; i < a.rows; i++)
        for (sr_int j = 0; j < i; j++)
            if (get(w, a, i, j) != 0) return 0;
    return 1;
}

static sr_int exponential(workspace *w, const sr_plane *p, int unused) {
    static const double pade[] = {64764752532480000., 32382376266240000., 7771770303897600.,
                                  1187353796428800., 129060195264000., 10559470521600., 670442572800.,
                                  33522128640., 1323241920., 40840800., 960960., 16380., 182., 1.};
    int is_lower = is_upper(w, transposed(p[1]));
    sr_plane given = is_lower ? transposed(p[1]) : p[1], result = is_lower ? transposed(p[0]) : p[0];
    int is_triangular = is_upper(w, given);
    sr_int n = given.rows, count = n * n * w->parts;
    if (is_upper(w, p[1]) && is_lower) {
        set_identity(w, result);
        mend_diagonals(w, result, given, 1);
        return 0;
    }
    sr_plane a = packed(w, given), powers[] = {scratch(w, a), scratch(w, a), scratch(w, a)};
    sr_plane odd = scratch(w, a), even = scratch(w, a), spare = scratch(w, a);
    if (!is_finite(w, a)) {
        for (sr_int k = 0; k < count; k++) ((double *)a.at.data)[k] = __builtin_nan("");
        copy(result, a, w->parts);
        return 0;
    }
    SHARING_CORES(w, n * n * n, take_powers(w, powers, a));
    int squarings = halvings(w, a, powers[1], powers[2]);
    if (squarings) {
        double scale = ldexp(1, -squarings);
        for (sr_int k = 0; k < count; k++) ((double *)a.at.data)[k] *= scale;
        SHARING_CORES(w, n * n * n, take_powers(w, powers, a));
    }
    for (int is_odd = 1; is_odd >= 0; is_odd--) {
        combine(w, spare, powers, pade + 6 + is_odd, 0);
        combine(w, even, powers, pade + is_odd, 1);
        SHARING_CORES(w, n * n * n, multiply(w, even, 1, powers[2], spare, "N", 1);
                      if (is_odd) multiply(w, odd, 1, a, even, "N", 0));
    }
    double *u = odd.at.data, *v = even.at.data;
    for (sr_int k = 0; k < count; k++) v[k] -= u[k], u[k] *= 2;
    if (solve_into(w, spare, even, odd)) return 1;
    for (sr_int k = 0; k < n; k++) *entry(spare, k, k, w->parts) += 1;
    for (;; squarings--) {
        if (is_triangular) mend_diagonals(w, spare, given, ldexp(1, -squarings));
        if (!squarings) break;
        sr_plane root = spare;
        spare = odd, odd = root;
        SHARING_CORES(w, n * n * n, multiply(w, spare, 1, root, root, "N", 0));
    }
    copy(result, spare, w->parts);
    return 0;
}

KERNEL_OF_ANY_SIZE(svd)
KERNEL_OF_ANY_SIZE(qr)
KERNEL(eig)
KERNEL(lu)
KERNEL(solve_bands)
KERNEL(cholesky_bands)
KERNEL(cholesky_cotangent)
KERNEL(exponential)
