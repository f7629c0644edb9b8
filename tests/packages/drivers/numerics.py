"""Signals, images, geometry and numerical methods."""

import numpy as np

from drivers.common import SIGNAL, TIMES, driver


@driver
def circle_fit():
    from circle_fit import taubinSVD

    def radius(r):
        return taubinSVD(np.column_stack([r * np.cos(5 * TIMES), r * np.sin(5 * TIMES)]))[2]

    return radius, SIGNAL


@driver
def findiff():
    from findiff import Diff

    second = Diff(0, TIMES[1]) ** 2
    return lambda u: np.sum(second(u) ** 2), SIGNAL


@driver
def geomdl():
    from geomdl import BSpline

    def height(p):
        curve = BSpline.Curve()
        curve.degree = 2
        curve.ctrlpts = [[0.0, p[0]], [1.0, p[1]], [2.0, p[2]], [3.0, p[3]]]
        curve.knotvector = [0, 0, 0, 0.5, 1, 1, 1]
        return curve.evaluate_single(0.3)[1] ** 2

    return height, [0.5, 2, -1, 1]


@driver
def neurodsp():
    from neurodsp.filt import filter_signal
    from neurodsp.spectral import compute_spectrum

    times, noise = np.arange(200) / 100, np.random.default_rng(0).normal(size=200)

    def alpha_power(p):
        trace = p[0] * np.sin(2 * np.pi * p[1] * times) + noise
        alpha = filter_signal(trace, 100, "bandpass", (8, 12), remove_edges=False)
        return np.sum(compute_spectrum(alpha, 100)[1][8:13])

    return alpha_power, [1.5, 10.3]


@driver
def padasip():
    import padasip

    inputs = np.column_stack([SIGNAL, TIMES, np.cos(7 * TIMES)])

    def error(p):
        learner = padasip.filters.FilterRLS(3, mu=p[0], eps=p[1], w="zeros")
        return np.sum(learner.run(np.sin(3 * TIMES), inputs)[1] ** 2)

    return error, [0.95, 0.1]


@driver
def pybaselines():
    from pybaselines import Baseline

    return lambda y: np.sum(Baseline(TIMES).modpoly(y, poly_order=2)[0] ** 2), SIGNAL


@driver
def pydmd():
    from pydmd import DMD

    space = np.linspace(-1, 1, 5)[:, None]

    def growth(p):
        snapshots = np.cos(space) * np.exp(-p[0] * TIMES) + space * np.exp(-p[1] * TIMES)
        return np.sum(np.abs(DMD(svd_rank=2).fit(snapshots).eigs) ** 2)

    return growth, [0.5, 3.0]


@driver
def pylops():
    import pylops

    def misfit(model):
        blur = pylops.signalprocessing.Convolve1D(12, h=np.array([0.25, 0.5, 0.25]), offset=1)
        operator = pylops.Restriction(12, np.arange(0, 12, 2)) @ blur
        roughness = pylops.FirstDerivative(12) @ model
        return np.sum((operator @ model - 2) ** 2) + np.sum(roughness**2)

    return misfit, SIGNAL


@driver
def pyloudnorm():
    import pyloudnorm

    meter, phases = pyloudnorm.Meter(8000), np.arange(4000) / 8000 * 2 * np.pi

    def loudness(p):
        return meter.integrated_loudness(p[0] * np.sin(440 * phases) + p[1] * np.sin(90 * phases))

    return loudness, [0.3, 0.2]


@driver
def pystoi():
    from pystoi import stoi

    speech, noise = np.random.default_rng(0).normal(size=(2, 6000))
    return lambda p: stoi(speech, speech + p[0] * noise + p[1] * speech**2, 10000), [0.8, 0.2]


@driver
def scikit_fuzzy():
    import skfuzzy

    tips = np.linspace(0, 25, 26)

    def tip(p):
        low, high = skfuzzy.trimf(tips, [0, p[0], 13.5]), skfuzzy.gaussmf(tips, p[1], 3.0)
        level = skfuzzy.interp_membership(tips, low, p[2])
        return skfuzzy.defuzz(tips, np.fmax(np.fmin(level, high), 0.6 * low), "centroid")

    return tip, [4.3, 18.0, 6.4]


@driver
def scikit_image():
    from skimage import color, filters, metrics

    picture = 0.5 + 0.4 * np.sin(np.arange(192.0)).reshape(8, 8, 3)

    def similarity(gains):
        grey = filters.gaussian(color.rgb2gray(picture * gains), sigma=1.0)
        return metrics.structural_similarity(grey, picture[..., 0], data_range=1.0)

    return similarity, [0.9, 0.7, 1.05]


@driver
def sdeint():
    import sdeint

    noise = 0.2 * np.sin(np.arange(22.0)).reshape(11, 2)

    def spread(p):
        drift = np.array([[-p[0], -2.0], [2.0, -1.0]])
        path = sdeint.stratHeun(
            lambda y, t: drift @ y, lambda y, t: p[1] * np.diag(y), p[2:], TIMES, dW=noise
        )
        return np.sum(path**2)

    return spread, [0.5, 0.3, 3.0, 1.0]


@driver
def similaritymeasures():
    import similaritymeasures

    measured = np.column_stack([TIMES, SIGNAL])

    def distance(y):
        curve = np.column_stack([TIMES, y])
        warped, _ = similaritymeasures.dtw(measured, curve)
        return warped + similaritymeasures.curve_length_measure(measured, curve)

    return distance, 1.1 * SIGNAL + TIMES


@driver
def splines():
    import splines

    return lambda p: np.sum(splines.CatmullRom(p.reshape(4, 3), alpha=0.5).evaluate(1.3)), SIGNAL


@driver
def tensorly():
    import tensorly
    from tensorly.decomposition import parafac

    def residual(entries):
        tensor = tensorly.tensor(entries.reshape(2, 3, 2))
        factors = parafac(tensor, rank=1, n_iter_max=5, tol=0)
        return tensorly.norm(tensor - tensorly.cp_to_tensor(factors))

    return residual, SIGNAL


@driver
def trimesh():
    import trimesh

    faces = [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]

    def compactness(corners):
        mesh = trimesh.Trimesh(corners.reshape(4, 3), faces, process=False)
        return mesh.volume / mesh.area

    return compactness, [0.1, 0.1, 0.1, 1.2, 0.2, 0.1, 0.3, 1.1, 0.2, 0.2, 0.3, 1.4]
