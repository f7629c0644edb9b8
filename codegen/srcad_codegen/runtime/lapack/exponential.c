/* The exponential of a matrix: Pade's approximant of degree 13, scaled and squared. The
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

KERNEL(exponential)
