/* Dense linear systems, determinants and Cholesky factors. */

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

KERNEL(solve)
KERNEL(inverse)
KERNEL(factorise)
KERNEL(solve_factorised)
KERNEL(determinant)
KERNEL(cholesky)
KERNEL(solve_triangle)
KERNEL(cholesky_cotangent)
