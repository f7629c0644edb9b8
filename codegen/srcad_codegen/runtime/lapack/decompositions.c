/* Singular values, QR, general eigenvalues, LU and bands. */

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

KERNEL_OF_ANY_SIZE(svd)
KERNEL_OF_ANY_SIZE(qr)
KERNEL(eig)
KERNEL(lu)
KERNEL(solve_bands)
KERNEL(cholesky_bands)
