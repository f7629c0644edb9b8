"""Images, signals, scattered points and samples: resampled, filtered and summarised."""

import numpy as np
from sampling import Sample, normal, positive
from scipy import interpolate, ndimage, signal, spatial, stats

DOUBLE = ("f8",)
POINTS = np.array([[0, 0], [1, 0], [0, 1], [1, 1.1], [0.4, 0.6], [0.7, 0.2]])
SURFACE, TREE = interpolate.LinearNDInterpolator(POINTS, np.arange(6.0)), spatial.KDTree(POINTS)
SECTIONS, CLOUD = signal.butter(3, 0.3, output="sos"), stats.gaussian_kde(POINTS.T)


def extremes(x):
    lines = ndimage.maximum_filter1d(x, 2, 0), ndimage.minimum_filter1d(x, 3, mode="wrap")
    padded = ndimage.minimum_filter(x, 2, mode="constant", cval=x[0, 0] / 2)
    return lines, padded, ndimage.maximum_filter(x, footprint=np.eye(2), origin=-1)


def ranks(x):
    medians = ndimage.median_filter(x, 3), signal.medfilt(x[0]), signal.medfilt2d(x)
    return medians, ndimage.rank_filter(x, 1, 2), ndimage.percentile_filter(x, 30, size=3)


def motions(x):
    turned = ndimage.rotate(x, 20, order=1), ndimage.affine_transform(x, [0.7, 0.9], offset=0.2)
    return turned, ndimage.zoom(x, 1.5)


def scattered(values, at):
    linear = interpolate.griddata(POINTS + 0.01 * values[:, None], values, at, fill_value=2.0)
    made = interpolate.LinearNDInterpolator(POINTS, np.outer(values, [1, 2]))
    nearest = interpolate.griddata(tuple(POINTS.T), values, (at[0], at[1]), "nearest")
    return linear, made(at[0], 0.5), nearest, SURFACE(at)


def neighbours(x):
    made = spatial.KDTree(x).query(POINTS, k=2)[0], spatial.cKDTree(x).query(POINTS[0])[0]
    return made, TREE.query(x)[0]


def spectra(x):
    cross = signal.csd(x[:6], x[6:], 2.0, nperseg=3, nfft=4, detrend="linear", scaling="spectrum")
    return cross, signal.welch(x, nperseg=5), signal.sosfilt(SECTIONS, x, zi=x[:4].reshape(2, 2))


def summaries(x):
    robust = stats.iqr(x, scale="normal"), stats.median_abs_deviation(x), stats.trim_mean(x, 0.3)
    circular = stats.circmean(x, 2.0, -1.0), stats.circstd(x, 9.0, axis=1)
    return robust, circular, stats.moment(x, 3), stats.variation(2 + x, ddof=1)


def densities(x):
    made = stats.gaussian_kde(x, "silverman")(POINTS.T), stats.gaussian_kde(x[0], 0.5).logpdf(0.2)
    return made, CLOUD(x), CLOUD.evaluate(x[:, 0]), CLOUD.pdf(x), CLOUD.logpdf(x)


SAMPLES = [
    Sample(spectra, normal(12), dtypes=DOUBLE),
    Sample(summaries, normal(4, 3), dtypes=DOUBLE),
    Sample(densities, normal(2, 4), dtypes=DOUBLE),
    Sample(extremes, normal(3, 4)),
    Sample(ranks, normal(3, 4)),
    Sample(motions, normal(3, 4), dtypes=DOUBLE),
    Sample(lambda x, step: ndimage.shift(x, step), normal(3, 4), normal(2), dtypes=DOUBLE),
    Sample(
        lambda x, at: ndimage.map_coordinates(x, 2 * at),
        normal(3, 4),
        positive(2, 3),
        dtypes=DOUBLE,
    ),
    Sample(lambda h, x: signal.upfirdn(h, x, 3, 2, axis=0), normal(5), normal(4, 2)),
    Sample(scattered, normal(6), positive(2, 2), dtypes=DOUBLE),
    Sample(neighbours, normal(4, 2), dtypes=DOUBLE),
]
