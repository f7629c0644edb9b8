"""Whole programs, written as their fields write them. Each comes with a point to check it at."""

import numpy as np
from numpy.polynomial import legendre
from sampling import Sample, normal, positive


def lattice_boltzmann(force, tau):
    """Fluids: D2Q9 flow in a periodic channel."""
    cx, cy = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1]), np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
    weights = np.r_[4 / 9, [1 / 9] * 4, [1 / 36] * 4]
    f = np.tile(weights, (*force.shape, 1))
    for _ in range(4):
        rho = f.sum(axis=2)
        ux, uy = np.sum(f * cx, 2) / rho + 0.05 * force, np.sum(f * cy, 2) / rho
        for i, (dx, dy, w) in enumerate(zip(cx, cy, weights)):
            cu = dx * ux + dy * uy
            equilibrium = rho * w * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
            relaxed = f[:, :, i] - (f[:, :, i] - equilibrium) / (0.6 + tau)
            f[:, :, i] = np.roll(np.roll(relaxed, dx, axis=1), dy, axis=0)
    return np.mean(np.hypot(ux, uy + 0.1))


def cox_partial_likelihood(beta, covariates, times):
    """Survival analysis."""
    order = np.argsort(-times)
    risk = covariates[order] @ beta
    observed = (times < np.percentile(times, 80))[order]
    return -np.sum((risk - np.logaddexp.accumulate(risk))[observed])


def portfolio_tail_risk(scores, returns):
    """Finance: expected shortfall, drawdown and volatility."""
    weights = np.exp(scores) / np.exp(scores).sum()
    daily = 0.1 * returns.dot(weights)
    wealth = np.cumprod(1 + daily)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    cutoff = np.quantile(daily, 0.3)
    volatility = np.sqrt(weights @ np.cov(returns, rowvar=False) @ weights)
    return -daily[daily <= cutoff].mean() + drawdown.max() + volatility


def bond_ladder(zero_rates):
    """Fixed income: par yields from an interpolated curve."""
    tenors = np.array([0.5, 1, 2, 5, 10])
    yields = []
    for maturity in (1, 3, 7):
        dates = np.arange(0.5, maturity + 0.25, 0.5)
        discount = np.exp(-0.1 * np.interp(dates, tenors, zero_rates) * dates)
        yields.append(2 * (1 - discount[-1]) / discount.sum())
    return np.std(yields, ddof=1) + np.average(yields, weights=[1, 2, 3])


def unit_hydrograph(rain, shape, capacity):
    """Hydrology: a bucket model routed through a gamma-like response."""
    store, runoff = 0.0, np.empty_like(rain)
    for day, p in enumerate(rain):
        store += p
        runoff[day] = max(store - capacity, 0.0)
        store = 0.8 * min(store, capacity)
    lags = np.arange(1, 6)
    response = lags**shape * np.exp(-lags)
    flow = np.convolve(runoff, response / response.sum())[: len(rain)]
    return 1 - np.sum((flow - rain) ** 2) / np.sum((rain - rain.mean()) ** 2)


def seismic_traveltime(slowness):
    """Geophysics: straight rays through a grid, by bilinear sampling."""
    rows, columns = slowness.shape
    total = 0.0
    for depth in np.linspace(0.2, rows - 1.3, 4):
        z, x = np.linspace(0.1, depth, 9), np.linspace(0, columns - 1.01, 9)
        (dz, i), (dx, j) = np.modf(z), np.modf(x)
        i, j = i.astype(int), j.astype(int)
        corners = slowness[i[:, None, None] + [[0], [1]], j[:, None, None] + [[0, 1]]]
        along = np.einsum("na,nab,nb->n", np.c_[1 - dz, dz], corners, np.c_[1 - dx, dx])
        total += np.trapezoid(along, np.hypot(z - z[0], x)) ** 2
    return total + sum(np.sum(g**2) for g in np.gradient(slowness))


def transit_light_curve(radius, impact, limb):
    """Astronomy: a planet crosses a limb-darkened star."""
    y, x = np.mgrid[-1:1:9j, -1:1:9j]
    r2 = x**2 + y**2
    mu = np.sqrt(np.clip(1 - r2, 1e-3, None))
    star = np.where(r2 < 1, np.polyval(np.append(limb, 1.0), 1 - mu), 0)
    centres = np.linspace(-1, 1, 5)[:, np.newaxis, np.newaxis]
    clear = 0.5 + 0.5 * np.tanh(6 * (np.hypot(x - centres, y - impact) - radius))
    flux = np.tensordot(clear, star) / star.sum()
    return np.ptp(flux) + np.sum(np.diff(flux, 2) ** 2)


def spectral_line_fit(spectrum, centres):
    """Spectroscopy: remove a baseline, smooth, and compare with Lorentzians."""
    grid = np.linspace(-1, 1, spectrum.size)
    baseline = np.poly1d(np.polyfit(grid, spectrum, 2))
    smooth = np.convolve(np.pad(spectrum - baseline(grid), 1, "reflect"), np.ones(3) / 3, "valid")
    lines = 1 / (1 + np.subtract.outer(grid, centres) ** 2 / 0.04)
    return np.median(np.abs(smooth - lines.sum(-1)))


def protein_dihedrals(atoms):
    """Structural biology: torsion energy and contacts of a backbone."""
    bonds = np.diff(atoms, axis=0)
    normals = np.cross(bonds[:-1], bonds[1:])
    axis = bonds[1:-1] / np.sqrt(np.vecdot(bonds[1:-1], bonds[1:-1]))[:, None]
    sine = np.einsum("ij,ij->i", np.cross(normals[:-1], normals[1:]), axis)
    angles = np.arctan2(sine, (normals[:-1] * normals[1:]).sum(1))
    i, j = np.triu_indices(len(atoms), k=3)
    return np.sum(1 + np.cos(3 * angles)) + np.exp(-((atoms[i] - atoms[j]) ** 2).sum(1)).sum()


def phylogenetic_likelihood(branches):
    """Evolution: Felsenstein's pruning on a fixed tree, under the Jukes-Cantor model."""
    tips = np.eye(4)[[[0, 1, 2, 2], [0, 1, 3, 2], [1, 1, 2, 0]]]

    def partials(node):
        if isinstance(node, int):
            return tips[node]
        messages = []
        for child, edge in node:
            decay = np.exp(-4 * branches[edge] / 3)
            transition = np.full((4, 4), 0.25 * (1 - decay))
            np.fill_diagonal(transition, 0.25 + 0.75 * decay)
            messages.append(partials(child) @ transition)
        return np.prod(messages, axis=0)

    return np.log(partials(((((0, 0), (1, 1)), 2), (2, 3))).mean(axis=1)).sum()


def leslie_harvest(fertility, survival):
    """Ecology: an age-structured population under density dependence."""
    leslie = np.diag(survival, -1)
    leslie[0] = 3 * fertility
    population = np.ones(len(fertility))
    history = np.empty((0, len(fertility)))
    for _ in range(6):
        population = leslie @ population / (1 + 0.1 * population.sum())
        history = np.vstack([history, population])
    return np.log(history[:, 1:].sum(axis=1)).var()


def consumption_savings(income, patience):
    """Economics: the endogenous grid method, and the Gini index of consumption."""
    assets = np.geomspace(0.05, 3, 6)
    consumption = np.add.outer(income, 0.3 * assets)
    for _ in range(3):
        implied = 1 / ((0.9 + 0.1 * patience) * np.mean(1 / consumption, axis=0))
        consumption = np.stack([np.interp(assets + y, assets + implied, implied) for y in income])
    ranked = np.sort(consumption, axis=None)
    return np.dot(2 * np.arange(1, ranked.size + 1) - ranked.size - 1, ranked) / ranked.sum()


def power_flow_mismatch(angles, magnitudes):
    """Power systems: the injections of a small grid."""
    start, end = np.array([[0, 0, 1, 2, 3], [1, 2, 3, 3, 4]])
    line = 1 / (0.02 + 0.1j * np.arange(1, 6))
    admittance = np.zeros((5, 5), dtype=complex)
    admittance[start, end] = admittance[end, start] = -line
    admittance.flat[::6] = -admittance.sum(axis=1)
    voltage = (1 + 0.1 * magnitudes) * np.exp(1j * np.insert(angles, 0, 0.0))
    power = voltage * (admittance @ voltage).conj()
    return np.sum(np.delete(power.real, 0) ** 2) + np.abs(power.imag).max()


def antenna_sidelobes(positions, taper):
    """Antennas: the pattern of a symmetric line array."""
    x = np.concatenate([-np.cumsum(positions)[::-1], [0], np.cumsum(positions)])
    weights = np.hstack([np.flip(taper), 1, taper]) * np.hamming(len(x))
    u = np.sin(np.deg2rad(np.arange(-80, 81, 20)))
    pattern = np.abs(np.exp(2j * np.pi * np.outer(u, x)) @ weights) * np.sinc(0.4 * u)
    level = 20 * np.log10(pattern / pattern.max())
    return level[np.abs(u) > 0.3].mean()


def convolutional_classifier(kernels, image):
    """Vision: convolution by windows, pooling, and a margin loss."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 3))
    maps = np.tanh(np.einsum("hwij,cij->chw", windows, kernels))
    channels, height, width = maps.shape
    pooled = maps.reshape(channels, height // 2, 2, width // 2, 2).max(axis=(2, 4))
    scores = np.kron(pooled, np.ones((1, 2, 2))).mean(axis=(1, 2))
    return np.partition(scores, -2)[-2] - scores.take(0)


def graph_attention(features, weights):
    """Graph learning: a softmax over the edges that enter each node."""
    source, target = np.nonzero(np.tri(5, k=1) - np.tri(5, k=-2))
    query, key = np.split(features @ weights, 2, axis=-1)
    logits = np.sum(query[target] * key[source], axis=1)
    top = np.full(5, -np.inf)
    np.maximum.at(top, target, logits)
    share = np.exp(logits - top[target])
    share /= np.bincount(target, weights=share)[target]
    updated = np.zeros_like(features)
    np.add.at(updated, target, share[:, None] * features[source])
    return np.square(updated).sum()


def climate_energy_balance(albedo, diffusion):
    """Climate: a zonal model in Legendre modes, with ice where it is cold."""
    x, quadrature = legendre.leggauss(6)
    basis, degrees = legendre.legvander(x, 3), np.arange(4)
    modes = np.zeros(4)
    for _ in range(4):
        t = legendre.legval(x, modes)
        reflected = np.select([t < -0.2, t < 0.1], [0.6, albedo - t], default=albedo / 2)
        heating = (1 - 0.48 * (1.5 * x**2 - 0.5)) * (1 - reflected) - 0.5
        projected = (degrees + 0.5) * (basis.T @ (quadrature * heating))
        modes = projected / (1 + diffusion * degrees * (degrees + 1))
    return modes @ modes


def item_response(ability, difficulty):
    """Psychometrics: a Rasch model with unanswered items."""
    answers = np.array([[1, 0, np.nan, 1], [0, np.nan, 0, 1], [1, 1, 1, np.nan]])
    p = 1 / (1 + np.exp(difficulty - ability.reshape(-1, 1)))
    fit = np.nanmean((answers - p) ** 2 / (p * (1 - p)), axis=0)
    return np.nansum(np.log(np.abs(1 - answers - p))) + np.corrcoef(fit, difficulty)[0, 1]


PROGRAMS = [
    Sample(function, *inputs, name=function.__name__)
    for function, *inputs in [
        (lattice_boltzmann, normal(5, 6), positive()),
        (cox_partial_likelihood, normal(3), normal(9, 3), positive(9)),
        (portfolio_tail_risk, normal(3), normal(12, 3)),
        (bond_ladder, positive(5)),
        (unit_hydrograph, positive(12), positive(), positive()),
        (seismic_traveltime, positive(5, 6)),
        (transit_light_curve, positive(), normal(), normal(2)),
        (spectral_line_fit, positive(12), normal(2)),
        (protein_dihedrals, normal(7, 3)),
        (phylogenetic_likelihood, positive(4)),
        (leslie_harvest, positive(5), positive(4)),
        (consumption_savings, positive(2), positive()),
        (power_flow_mismatch, normal(4), normal(5)),
        (antenna_sidelobes, positive(3), positive(3)),
        (convolutional_classifier, normal(3, 3, 3), normal(6, 6)),
        (graph_attention, normal(5, 3), normal(3, 4)),
        (climate_energy_balance, positive(), positive()),
        (item_response, normal(3), normal(4)),
    ]
]
