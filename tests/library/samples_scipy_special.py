"""`scipy.special` and `scipy.stats`."""

import numpy as np
from sampling import Sample, normal, positive
from scipy import special, stats

DOUBLE = ("f8",)
COUNTS, POINTS = np.array([0.0, 2.0, 1.0, -1.0, 0.5]), np.array([-3.0, 0.6, 1.3, 2.5])
PRIOR, CLOUD = stats.norm(2.0, scale=3.0), stats.multivariate_normal([0.0, 1.0], np.eye(2) + 0.5)
RATE, LOG_DENSITY = stats.poisson(2.0), stats.norm.logpdf


def each(names, *args):
    return [getattr(special, name)(*args) for name in names.split()]


def each_method(family, names, *args, **kwargs):
    return [getattr(family, name)(*args, **kwargs) for name in names.split()]


def finite(values):
    return [np.where(np.isfinite(value), value, 7.0) for value in values]


def log_density(name, p):
    family = getattr(stats, name)
    return family.logpdf(POINTS, *[1.0 + p[0]] * family.numargs, scale=1.0 + p[1])


def distribution(family, names, fixed="", summaries=""):
    """`names` have slopes in every parameter, and `fixed` in all but the shapes."""
    count = family.numargs

    def continuous(p):
        shapes, constants = [1.0 + p[k] for k in range(count)], (1.5, 2.5)[:count]
        placed = {"loc": p[2] - 0.5, "scale": 1.0 + p[3]}
        values = []
        for chosen, given in ((names, shapes), (fixed, constants)):
            for name in chosen.split():
                points = p[:2] if name in ("ppf", "isf") else POINTS
                values.append(getattr(family, name)(points, *given, **placed))
        return finite(values), each_method(family, summaries, *shapes, **placed)

    return Sample(continuous, positive(4), dtypes=DOUBLE)


ALL, MOMENTS = "logpdf pdf cdf sf logcdf logsf ppf isf", "mean var std entropy"
TAILS = "cdf sf logcdf logsf"

CONTINUOUS = "t cauchy laplace uniform beta expon weibull_min gamma lognorm halfnorm".split()

# Every formula of every family. The default tests take the first, and the densities of some others.
DISTRIBUTIONS = [
    distribution(stats.norm, ALL, summaries=MOMENTS),
    distribution(stats.t, "logpdf pdf", f"{TAILS} ppf isf"),
    distribution(stats.logistic, ALL),
    distribution(stats.cauchy, ALL),
    distribution(stats.laplace, ALL),
    distribution(stats.gumbel_r, f"logpdf {TAILS} ppf"),
    distribution(stats.gumbel_l, "logpdf cdf logsf ppf isf"),
    distribution(stats.skewnorm, "logpdf"),
    distribution(stats.gennorm, "logpdf"),
    distribution(stats.vonmises, "logpdf"),
    distribution(stats.uniform, "logpdf pdf cdf sf ppf", summaries=MOMENTS),
    distribution(stats.beta, "logpdf", "cdf sf ppf", "mean var"),
    distribution(stats.expon, ALL, summaries=MOMENTS),
    distribution(stats.weibull_min, ALL, summaries="mean"),
    distribution(stats.rayleigh, ALL),
    distribution(stats.pareto, ALL),
    distribution(stats.lomax, ALL),
    distribution(stats.gamma, "logpdf pdf", f"{TAILS} ppf", MOMENTS),
    distribution(stats.chi2, "logpdf", "cdf sf ppf"),
    distribution(stats.invgamma, "logpdf", "cdf sf"),
    distribution(stats.invgauss, "logpdf"),
    distribution(stats.lognorm, f"logpdf {TAILS} ppf", summaries="mean var"),
    distribution(stats.f, "logpdf"),
    distribution(stats.genpareto, ALL),
    distribution(stats.genextreme, "logpdf cdf logcdf"),
    distribution(stats.halfnorm, "logpdf cdf sf"),
    distribution(stats.halfcauchy, "logpdf cdf"),
    Sample(
        lambda p: finite(each_method(stats.truncnorm, "logpdf cdf", POINTS, p[0] - 1, p[1] + 1.5)),
        positive(2),
        dtypes=DOUBLE,
    ),
    Sample(lambda p: stats.truncnorm.logpdf(2.0, p[0], np.inf, p[1]), positive(2), dtypes=DOUBLE),
    Sample(
        lambda p: finite(each_method(stats.poisson, "logpmf pmf cdf sf", COUNTS, p)),
        positive(5),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda p: finite(each_method(stats.bernoulli, "logpmf pmf", COUNTS, p)),
        positive(5),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda p: finite(each_method(stats.binom, "logpmf cdf sf", COUNTS, 2, p)),
        positive(5),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda p: finite(each_method(stats.geom, "logpmf cdf sf", COUNTS, p)),
        positive(5),
        dtypes=DOUBLE,
    ),
    Sample(lambda p: stats.betabinom.pmf(COUNTS, 3, p[0], p[1]), positive(2), dtypes=DOUBLE),
    Sample(lambda p: stats.nbinom.pmf(COUNTS, n=3 * p[0], p=p[1]), positive(2), dtypes=DOUBLE),
]

SAMPLES = [
    Sample(
        lambda x, a: (stats.dirichlet.pdf(x / x.sum(), a), stats.multivariate_t.pdf(x, a)),
        positive(2),
        positive(2),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: each("airy fresnel sici", x), positive(3)),
    Sample(lambda x: each("spherical_in spherical_kn", 1, 1 + x, True), positive(3), dtypes=DOUBLE),
    Sample(
        lambda x: each("spherical_jn spherical_yn", np.arange(3), 1 + x), positive(3), dtypes=DOUBLE
    ),
    Sample(lambda x: (special.binom(5 + x, x), special.expn(2, x)), positive(3), dtypes=DOUBLE),
    Sample(
        lambda m, s: stats.t.rvs(3, m, s, random_state=np.random.default_rng(0)),
        normal(3),
        positive(2, 1),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: LOG_DENSITY(x, 1.0), normal(3), dtypes=DOUBLE),
    Sample(lambda x: each("erf erfc ndtr", x), normal(2, 3)),
    Sample(lambda x: each("erfi erfcx wofz dawsn log_ndtr erfinv", x), normal(5)),
    Sample(lambda p: (each("erfcinv ndtri", p), special.ndtri_exp(-p)), positive(3)),
    Sample(lambda x: each("expit log_expit", 4 * x), normal(5)),
    Sample(lambda p: each("logit entr", p), positive(5)),
    Sample(lambda p: each("gamma gammaln", 3 * p) + each("gamma gammaln", -p), positive(3)),
    Sample(lambda p: each("loggamma psi rgamma gammasgn", 2 * p), positive(5)),
    Sample(lambda a, b: each("beta betaln poch", a, b), positive(3), positive(2, 1)),
    Sample(lambda x: (special.zeta(3.0, x), special.polygamma(2, x)), positive(3), dtypes=DOUBLE),
    Sample(lambda x: special.multigammaln(x + 2, 3), positive(3), dtypes=DOUBLE),
    Sample(lambda x: each("gammainc gammaincc gammaincinv gammainccinv", 1.5, x), positive(3)),
    Sample(lambda x: each("betainc betaincc betaincinv betainccinv", 1.5, 2.0, x), positive(3)),
    Sample(lambda x: each("stdtr stdtrit chdtr chdtrc", 3.0, x), positive(3), dtypes=DOUBLE),
    Sample(lambda a: special.hyp1f1(a, 2.0, 0.5), positive(3), refused=True),
    Sample(lambda x: each("jv yv iv kv ive kve hankel1 hankel2", 0.5, 1 + x), positive(3)),
    Sample(lambda x: each("yn kn", 2, 1 + x), positive(3), dtypes=DOUBLE),
    Sample(lambda x: each("j0 j1 i0 i1 i0e i1e", x), normal(3)),
    Sample(lambda x: each("y0 y1 k0 k1 k0e k1e", x), positive(3)),
    Sample(lambda x: each("exp1 expi spence wrightomega ellipk ellipe exprel", x), positive(3)),
    Sample(lambda x: (special.hyp1f1(0.5, 2.0, x), special.hyp2f1(0.5, 1.0, 2.0, x)), positive(3)),
    Sample(lambda x, m: each("ellipkinc ellipeinc", 5 * x, m), normal(3), positive(3)),
    Sample(lambda x: (special.ellipkm1(x), special.elliprf(x, 2 * x, 1 + x)), positive(3)),
    Sample(lambda x: special.elliprd(x, 1.0, 2.0), positive(3), refused=True),
    Sample(lambda x: each("ber bei ker kei berp beip kerp keip", x), positive(3)),
    Sample(lambda x: each("struve modstruve hankel1e hankel2e hyp0f1", 1.5, x), positive(3)),
    Sample(lambda x: (special.hyperu(1.5, 2.5, x), special.owens_t(x, 1 - x)), positive(3)),
    Sample(lambda x: special.lpmv(np.arange(-1, 3), 2, x), positive(4), dtypes=DOUBLE),
    Sample(
        lambda x: each("eval_genlaguerre eval_gegenbauer", np.arange(3), 1.5, x),
        normal(3),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: special.eval_jacobi(3, 0.5, 2.0, x), normal(3), dtypes=DOUBLE),
    Sample(lambda x: special.lambertw(x), positive(3), dtypes=DOUBLE),
    Sample(lambda x, y: each("xlogy xlog1py rel_entr kl_div", x, y), positive(3), positive(3)),
    Sample(lambda d, r: each("huber pseudo_huber", d, r), positive(5), normal(5)),
    Sample(
        lambda x, p: each("boxcox boxcox1p inv_boxcox inv_boxcox1p", x, p), positive(3), normal(3)
    ),
    Sample(lambda x: each("log1p expm1 exp2 exp10 cbrt cosm1", x), positive(3)),
    Sample(lambda x: each("sindg cosdg", x), positive(3)),
    Sample(
        lambda x, w: special.voigt_profile(x, w[0], w[1]), normal(3), positive(2), dtypes=DOUBLE
    ),
    Sample(lambda a: (special.logsumexp(a), special.logsumexp(a, 0, keepdims=True)), normal(2, 3)),
    Sample(lambda a, b: special.logsumexp(a, 1, b, return_sign=True), normal(2, 3), normal(3)),
    Sample(lambda a: (special.softmax(a), special.log_softmax(a, 1)), normal(2, 3)),
    Sample(
        lambda x: each("eval_legendre eval_laguerre eval_chebyt", 4, x), normal(3), dtypes=DOUBLE
    ),
    Sample(
        lambda x: each("eval_chebyu eval_hermite eval_hermitenorm", 3, x), normal(3), dtypes=DOUBLE
    ),
    Sample(
        lambda x: each("eval_legendre eval_hermite", np.array([[2], [0], [3]]), x),
        normal(3),
        dtypes=DOUBLE,
    ),
    Sample(lambda x, p: stats.yeojohnson(x, p), normal(5), normal(), dtypes=DOUBLE),
    *DISTRIBUTIONS[:1],
    Sample(
        lambda p: finite([log_density(name, p) for name in CONTINUOUS]), positive(2), dtypes=DOUBLE
    ),
    Sample(
        lambda p: finite(each_method(stats.poisson(p), f"logpmf pmf {TAILS}", COUNTS)),
        positive(5),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda p: finite(each_method(RATE, "logpmf pmf", COUNTS)) + [p], positive(1), dtypes=DOUBLE
    ),
    Sample(
        lambda p: [p * value for value in each_method(PRIOR, MOMENTS)], normal(1), dtypes=DOUBLE
    ),
    Sample(
        lambda p: each_method(stats.norm(p[0], scale=p[1]), "logpdf cdf", p),
        positive(2),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: each_method(PRIOR, ALL, x), positive(2), dtypes=DOUBLE),
    Sample(
        lambda x: x * stats.norm(1.0, 2.0).median() + stats.t(4).std(), normal(2), dtypes=DOUBLE
    ),
    Sample(
        lambda x, m, c: stats.multivariate_normal(m, c + 2 * np.eye(2)).pdf(x),
        normal(3, 2),
        normal(2),
        positive(2, 2),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x, v: stats.multivariate_normal.pdf(x, np.zeros(3), v),
        normal(3),
        positive(3),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x, v: stats.multivariate_normal.logpdf(x, v[0], v[1]),
        normal(3),
        positive(2),
        dtypes=DOUBLE,
    ),
    Sample(lambda x: (CLOUD.logpdf(x), CLOUD.pdf(x[0])), normal(3, 2), dtypes=DOUBLE),
    Sample(
        lambda x, p: stats.multivariate_t(p, np.diag(p), 4 * p[0]).logpdf(x),
        normal(3, 2),
        positive(2),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x, a: stats.dirichlet(a).logpdf(x / x.sum(0)),
        positive(3, 2),
        positive(3),
        dtypes=DOUBLE,
    ),
    Sample(lambda p, q: (stats.entropy(p), stats.entropy(p, q, 2, 1)), positive(2, 3), positive(3)),
    Sample(lambda x: [f(x) for f in (stats.gmean, stats.hmean, stats.sem)], positive(4, 2)),
    Sample(lambda x: [f(x) for f in (stats.zscore, stats.skew, stats.kurtosis)], normal(5, 2)),
    Sample(
        lambda x, y: [*stats.pearsonr(x, y), stats.pearsonr(x, y, alternative="less").pvalue],
        normal(6),
        normal(6),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda x, y: [*stats.linregress(x, y), stats.linregress(x, y).intercept_stderr],
        normal(6),
        normal(6),
        dtypes=DOUBLE,
    ),
    Sample(
        lambda p: stats.t.cdf(POINTS, 1 + p[0]) + stats.f.sf(2.0, *p), positive(2), dtypes=DOUBLE
    ),
    Sample(lambda p: special.gammaincinv(p[0], 0.3) * special.kv(*p), positive(2), dtypes=DOUBLE),
    Sample(lambda x: np.i0(15 * x), normal(5)),
]
if hasattr(special, "softplus"):
    SAMPLES.append(Sample(lambda x: special.softplus(4 * x), normal(5)))
