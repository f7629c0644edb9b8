"""Estimation, statistics and economics."""

import numpy as np

from drivers.common import SIGNAL, TIMES, driver


@driver
def empyrical():
    import empyrical

    def merit(returns):
        return empyrical.sharpe_ratio(returns) + empyrical.max_drawdown(returns)

    return merit, (SIGNAL - 2) / 50


@driver
def filterpy():
    from filterpy.common import Q_discrete_white_noise
    from filterpy.kalman import KalmanFilter

    def likelihood(p):
        tracker = KalmanFilter(dim_x=2, dim_z=1)
        tracker.F, tracker.H = np.array([[1.0, 0.1], [0.0, 1.0]]), np.array([[1.0, 0.0]])
        tracker.R *= p[0]
        tracker.Q = Q_discrete_white_noise(dim=2, dt=0.1, var=p[1])
        total = 0.0
        for measured in SIGNAL:
            tracker.predict()
            tracker.update(measured)
            total += tracker.log_likelihood
        return total

    return likelihood, [0.5, 2.0]


@driver
def lmfit():
    from lmfit.models import LinearModel, VoigtModel

    model = VoigtModel() + LinearModel()

    def misfit(p):
        named = dict(zip(("amplitude", "center", "sigma", "gamma", "slope", "intercept"), p))
        return np.sum((model.eval(x=TIMES, **named) - SIGNAL) ** 2)

    return misfit, [1.0, 0.3, 0.2, 0.1, -0.5, 1.5]


@driver
def lmoments3():
    from lmoments3 import distr

    return lambda floods: distr.gev.lmom_fit(floods)["scale"], SIGNAL


@driver
def nashpy():
    import nashpy

    def share(p):
        game = nashpy.Game(p.reshape(2, 2))
        return game.replicator_dynamics(y0=np.array([0.3, 0.7]), timepoints=TIMES)[-1, 0]

    return share, [3, 2, 4, 1]


@driver
def nelson_siegel_svensson():
    from nelson_siegel_svensson import NelsonSiegelSvenssonCurve
    from nelson_siegel_svensson.calibrate import errorfn_ns_ols

    def misfit(p):
        curve = NelsonSiegelSvenssonCurve(*p)
        return np.sum(curve(10 * TIMES) ** 2) + errorfn_ns_ols(p[4], 1 + 10 * TIMES, SIGNAL)

    return misfit, [2.8, -3, -4, -1.5, 1.1, 4.0]


@driver
def numpy_financial():
    import numpy_financial as npf

    return lambda p: npf.pmt(p[0], 120, p[1]) + npf.fv(p[0], 120, -p[2], 0), [0.004, 2e4, 10]


@driver
def properscoring():
    from properscoring import crps_ensemble, crps_gaussian

    def score(p):
        ensemble = p[0] + p[1] * np.outer(1 + TIMES, [-1.0, -0.2, 0.4, 1.3])
        return np.mean(crps_ensemble(SIGNAL, ensemble) + crps_gaussian(SIGNAL, p[0], p[1]))

    return score, [2.1, 0.6]


@driver
def pwlf():
    import pwlf

    def residual(knots):
        model = pwlf.PiecewiseLinFit(TIMES, SIGNAL)
        return model.fit_with_breaks([0.0, knots[0], knots[1], 1.0])

    return residual, [0.31, 0.77]


@driver
def pyhf():
    import pyhf

    model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
    data = [51, 48, *model.config.auxdata]
    return lambda p: model.logpdf(p, data)[0], [0.8, 1.02, 0.95]


@driver
def pykalman():
    from pykalman import KalmanFilter

    def likelihood(p):
        model = KalmanFilter(
            transition_matrices=[[p[0]]],
            transition_covariance=[[p[1]]],
            observation_covariance=[[p[2]]],
        )
        return model.loglikelihood(SIGNAL)

    return likelihood, [0.9, 0.3, 0.2]


@driver
def quantecon():
    from quantecon import LQ

    def cost(p):
        problem = LQ(p[0], np.eye(2), [[1.0, p[1]], [0.0, p[2]]], [[0.0], [1.0]], beta=0.95)
        value, policy, _ = problem.stationary_values()
        return np.trace(value) + np.sum(policy)

    return cost, [0.5, 0.2, 0.9]


@driver
def salib():
    from SALib.analyze import rbd_fast
    from SALib.sample import latin
    from SALib.test_functions import Ishigami

    problem = {"num_vars": 3, "names": ["a", "b", "c"], "bounds": [[-np.pi, np.pi]] * 3}
    samples = latin.sample(problem, 64, seed=1)

    def first_order(p):
        outputs = Ishigami.evaluate(samples, p[0], p[1])
        return rbd_fast.analyze(problem, samples, outputs, M=4, num_resamples=2, seed=1)["S1"][0]

    return first_order, [7.0, 0.1]


@driver
def scikit_learn():
    from sklearn.preprocessing import StandardScaler

    def skew(x):
        return np.sum(StandardScaler().fit_transform(x.reshape(6, 2)) ** 3)

    return skew, SIGNAL


@driver
def simdkalman():
    import simdkalman

    def misfit(p):
        model = simdkalman.KalmanFilter(
            np.array([[1.0, 1.0], [0.0, 1.0]]), np.diag(p[:2]), np.array([[1.0, 0.0]]), p[2]
        )
        return np.sum((model.smooth(SIGNAL).observations.mean - SIGNAL) ** 2)

    return misfit, [0.1, 0.01, 1.0]


@driver
def statsmodels():
    import statsmodels.api as sm

    design = sm.add_constant(np.column_stack([TIMES, SIGNAL]))
    counts = np.array([1, 3, 2, 5, 4, 4, 2, 3, 1, 0, 2, 1])
    logit, poisson = sm.Logit(counts > 2, design), sm.GLM(counts, design, sm.families.Poisson())
    return lambda p: logit.loglike(p) + poisson.loglike(p), [0.2, -0.5, 0.4]


@driver
def vollib():
    from vollib.black_scholes import black_scholes
    from vollib.black_scholes.greeks.analytical import vega

    def hedge(p):
        terms = ("c", p[0], 90.0, p[1], p[2], p[3])
        return black_scholes(*terms) + vega(*terms)

    return hedge, [100, 0.5, 0.01, 0.2]
