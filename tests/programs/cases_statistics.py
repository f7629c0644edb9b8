"""Whole programs from statistics and the life and social sciences, as their authors would write."""

import math

import numpy as np
from _inputs import normal, positive, unit
from case import Case
from scipy import linalg, stats
from scipy.special import expit, gammaln, logsumexp, softmax

TREE = ((("human", 0), ("chimp", 1), 2), ("mouse", 3))
ALIGNMENT = {"human": "ACGT", "chimp": "ACGA", "mouse": "TCGA"}
DIED = np.array([True, False, True, True, False, True])


def phylogeny_log_likelihood(lengths, exchange):
    """Phylogenetics: Felsenstein's pruning under a reversible substitution model."""
    Q = np.zeros((4, 4))
    Q[np.triu_indices(4, 1)] = exchange
    Q = Q + Q.T
    np.fill_diagonal(Q, -Q.sum(axis=1))

    def message(node):
        if isinstance(node[0], str):
            below = np.eye(4)[["ACGT".index(base) for base in ALIGNMENT[node[0]]]]
        else:
            below = message(node[0]) * message(node[1])
        return below @ linalg.expm(Q * lengths[node[-1]]).T

    return np.log((message(TREE[0]) * message(TREE[1])).mean(axis=1)).sum()


def cox_and_weibull(beta, covariates, times):
    """Survival analysis: a partial likelihood beside a parametric one with censoring."""
    risk = covariates @ beta
    partial = sum(risk[i] - logsumexp(risk[times >= times[i]]) for i in np.flatnonzero(DIED))
    lifetime = stats.weibull_min(1 + beta[0], scale=np.exp(-risk))
    return -partial - np.where(DIED, lifetime.logpdf(times), lifetime.logsf(times)).sum()


def item_response(difficulty, discrimination, answers):
    """Psychometrics: a two-parameter model, with ability integrated out by quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    p = expit(discrimination * (nodes[:, None] - difficulty))
    log_likelihood = stats.bernoulli.logpmf((answers > 0.5)[:, None, :], p).sum(axis=2)
    return -logsumexp(log_likelihood, b=weights / weights.sum(), axis=1).sum()


def mixed_logit(params, attributes, choices):
    """Econometrics: simulated likelihood with seeded random coefficients."""
    rng = np.random.RandomState(42)
    tastes = rng.normal(params["mean"], np.exp(params["log_sd"]), size=(20, 2))
    shares = softmax(np.einsum("njk,rk->nrj", attributes, tastes), axis=-1).mean(axis=1)
    return -np.log(shares[np.arange(len(choices)), choices]).sum()


def abundance_model(theta, counts):
    """Ecology: an N-mixture model, summing over the unseen population."""
    rate, detection = np.exp(theta[0]), expit(theta[1])
    N = np.arange(25)
    total = 0.0
    for site in counts:
        seen = stats.binom.pmf(site[:, None], N, detection).prod(axis=0)
        total += np.log(np.dot(stats.poisson.pmf(N, rate), seen))
    return -total


def restricted_likelihood(log_variances, X, y):
    """Quantitative genetics: REML for a linear mixed model."""
    Z = np.kron(np.eye(3), np.ones((2, 1)))
    genetic, residual = np.exp(log_variances)
    V = genetic * Z @ Z.T + residual * np.eye(len(y))
    factor = linalg.cho_factor(V)
    information = X.T @ linalg.cho_solve(factor, X)
    beta = linalg.solve(information, X.T @ linalg.cho_solve(factor, y), assume_a="pos")
    r = y - X @ beta
    log_det = 2 * np.log(np.diag(factor[0])).sum() + np.linalg.slogdet(information)[1]
    return 0.5 * (log_det + r @ linalg.cho_solve(factor, r))


def copula_log_likelihood(theta, losses):
    """Insurance: log-normal margins joined by a Gaussian copula."""
    margins = [stats.lognorm(s=theta[k], scale=math.exp(theta[2])) for k in range(2)]
    z = np.column_stack([stats.norm.ppf(m.cdf(losses[:, k])) for k, m in enumerate(margins)])
    joint = stats.multivariate_normal(mean=[0, 0], cov=[[1, theta[3]], [theta[3], 1]])
    density = joint.logpdf(z) - stats.norm.logpdf(z).sum(axis=1)
    return density.sum() + sum(m.logpdf(losses[:, k]).sum() for k, m in enumerate(margins))


def topic_evidence(alpha, documents):
    """Text: the Dirichlet-multinomial evidence, under a gamma prior."""
    lengths = documents.sum(axis=1)
    evidence = math.lgamma(alpha.sum()) * len(documents) - gammaln(lengths + alpha.sum()).sum()
    evidence += np.sum(gammaln(documents + alpha) - gammaln(alpha))
    return evidence + stats.gamma.logpdf(alpha, a=2, scale=0.5).sum()


def population_growth(fecundity, survival):
    """Demography: the dominant eigenpair of a Leslie matrix."""
    leslie = np.diag(survival, k=-1)
    leslie[0] = fecundity
    values, vectors = np.linalg.eig(leslie)
    dominant = np.argmax(values.real)
    ages = np.abs(vectors[:, dominant].real)
    return np.log(values[dominant].real) + ages[0] / ages.sum()


def network_connectivity(weights):
    """Networks: the Fiedler value and the effective resistance of a weighted graph."""
    edges = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2), (3, 4)]
    adjacency = np.zeros((5, 5))
    for (i, j), w in zip(edges, weights):
        adjacency[i, j] = adjacency[j, i] = w
    laplacian = np.diag(adjacency.sum(1)) - adjacency
    return np.linalg.eigvalsh(laplacian)[1] - 0.1 * np.trace(linalg.pinv(laplacian, rtol=1e-10))


def counts(*shape):
    return np.random.default_rng(1).integers(0, 4, shape)


def tastes_and_choices(r):
    params = {"mean": r.normal(size=2), "log_sd": r.normal(size=2)}
    return params, r.normal(size=(5, 3, 2)), np.array([0, 2, 1, 1, 0])


CASES = [
    Case(phylogeny_log_likelihood, unit(4, 6), argnums=(0, 1)),
    Case(cox_and_weibull, unit(2, (6, 2), 6)),
    Case(item_response, unit(3, 3, (5, 3)), argnums=(0, 1)),
    Case(mixed_logit, tastes_and_choices),
    Case(abundance_model, normal(2, then=(counts(3, 2),))),
    Case(restricted_likelihood, normal(2, (6, 2), 6), argnums=(0, 1)),
    Case(copula_log_likelihood, lambda r: (r.uniform(0.4, 0.7, 4), r.uniform(1, 3, (5, 2)))),
    Case(topic_evidence, positive(3, then=(counts(4, 3),))),
    Case(population_growth, unit(4, 3), argnums=(0, 1)),
    Case(network_connectivity, positive(6)),
]
