"""Whole programs from the physical sciences and engineering, written as their authors would."""

import cmath
import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from _inputs import normal, positive, unit
from case import Case
from scipy import ndimage, signal, special
from scipy.integrate import simpson
from scipy.interpolate import CubicSpline
from scipy.sparse.linalg import spsolve
from scipy.spatial.distance import pdist, squareform


def boys(t):
    if t < 1e-12:
        return 1.0 - t / 3.0
    return 0.5 * math.sqrt(math.pi / t) * math.erf(math.sqrt(t))


def hydrogen_ion_energy(exponents, bond):
    """Quantum chemistry: H2+ in a basis of s-type Gaussians."""
    nuclei = [0.0, bond]
    basis = [(a * 3.0**k, centre) for centre in nuclei for k, a in enumerate(exponents)]
    n = len(basis)
    S, H = np.zeros((n, n)), np.zeros((n, n))
    for i, (a, A) in enumerate(basis):
        for j, (b, B) in enumerate(basis):
            p, mu = a + b, a * b / (a + b)
            K = np.exp(-mu * (A - B) ** 2)
            S[i, j] = (np.pi / p) ** 1.5 * K
            H[i, j] = mu * (3 - 2 * mu * (A - B) ** 2) * S[i, j]
            P = (a * A + b * B) / p
            H[i, j] -= sum(2 * np.pi / p * K * boys(p * (P - C) ** 2) for C in nuclei)
    return scipy.linalg.eigh(H, S, eigvals_only=True)[0] + 1 / bond


def coating_reflectance(thickness, index):
    """Optics: the transfer matrix of a thin-film stack, averaged over wavelengths."""
    total = 0.0
    for wavelength in np.linspace(4.0, 7.0, 4):
        M = np.eye(2, dtype=complex)
        for d, n in zip(thickness, index):
            delta = 2 * math.pi * n * d / wavelength
            cos, sin = cmath.cos(delta), cmath.sin(delta)
            M = M @ np.array([[cos, 1j * sin / n], [1j * n * sin, cos]])
        B, C = M @ np.array([1.0, 1.52])
        total += abs((B - C) / (B + C)) ** 2
    return total / 4


def radial_velocity_misfit(theta, times, observed):
    """Astronomy: a Keplerian orbit, with Newton's method for the eccentric anomaly."""
    period, e, omega, amplitude = 5 * theta[0], 0.7 * theta[1], theta[2], theta[3]
    M = np.mod(2 * np.pi * times / period, 2 * np.pi)
    E = M + e * np.sin(M)
    for _ in range(50):
        step = (E - e * np.sin(E) - M) / (1 - e * np.cos(E))
        E -= step
        if np.abs(step).max() < 1e-14:
            break
    nu = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(E / 2), np.sqrt(1 - e) * np.cos(E / 2))
    return np.sum((amplitude * (np.cos(nu + omega) + e * np.cos(omega)) - observed) ** 2)


def supernova_chi_squared(cosmology, redshifts):
    """Cosmology: distance moduli by quadrature, read off a spline."""
    omega_m, w = cosmology
    grid = np.linspace(0, 2, 9)
    inverse_hubble = 1 / np.sqrt(
        omega_m * (1 + grid) ** 3 + (1 - omega_m) * (1 + grid) ** (3 - 3 * w)
    )
    comoving = [0.0] + [simpson(inverse_hubble[: k + 1], x=grid[: k + 1]) for k in range(1, 9)]
    distance = (1 + redshifts) * CubicSpline(grid, comoving)(redshifts)
    return np.sum((5 * np.log10(distance) - redshifts) ** 2)


def lqr_cost(masses, weights):
    """Control: discretise a spring chain, design a regulator, and price its noise."""
    stiffness = np.array([[2.0, -1.0], [-1.0, 1.0]])
    inverse_mass = np.diag(1 / masses)
    A = np.block([[np.zeros((2, 2)), np.eye(2)], [-inverse_mass @ stiffness, -0.1 * inverse_mass]])
    B = np.vstack([np.zeros((2, 1)), inverse_mass[:, [1]]])
    both = scipy.linalg.expm(0.3 * np.block([[A, B], [np.zeros((1, 5))]]))
    Ad, Bd = both[:4, :4], both[:4, 4:]
    P = scipy.linalg.solve_discrete_are(Ad, Bd, np.diag(weights), np.eye(1))
    K = np.linalg.solve(1 + Bd.T @ P @ Bd, Bd.T @ P @ Ad)
    return np.trace(scipy.linalg.solve_discrete_lyapunov(Ad - Bd @ K, 0.01 * np.eye(4)))


def denavit_hartenberg(theta, d, a, alpha):
    ct, st, ca, sa = np.cos(theta), np.sin(theta), np.cos(alpha), np.sin(alpha)
    return np.array(
        [
            [ct, -st * ca, st * sa, a * ct],
            [st, ct * ca, -ct * sa, a * st],
            [0, sa, ca, d],
            [0, 0, 0, 1],
        ]
    )


def arm_manipulability(joints):
    """Robotics: Yoshikawa's measure from the geometric Jacobian of a serial arm."""
    links = [(0.3, 0.0, np.pi / 2), (0.0, 0.5, 0.0), (0.1, 0.4, -np.pi / 2), (0.0, 0.2, 0.0)]
    frames = [np.eye(4)]
    for q, link in zip(joints, links):
        frames.append(frames[-1] @ denavit_hartenberg(q, *link))
    tip = frames[-1][:3, 3]
    J = np.column_stack([np.cross(T[:3, 2], tip - T[:3, 3]) for T in frames[:-1]])
    return np.sqrt(np.linalg.det(J @ J.T))


def aligned_rmsd(mobile, target):
    """Structural biology: Kabsch superposition, plus a soft contact map."""
    P, Q = mobile - mobile.mean(axis=0), target - target.mean(axis=0)
    U, _, Vt = np.linalg.svd(P.T @ Q)
    if np.linalg.det(U @ Vt) < 0:
        Vt[-1, :] *= -1
    rmsd = np.sqrt(((P @ U @ Vt - Q) ** 2).sum(axis=1).mean())
    return rmsd + special.expit(2.0 - squareform(pdist(mobile))).mean()


def vorticity_enstrophy(omega, viscosity):
    """Fluid dynamics: a pseudo-spectral solver for two-dimensional turbulence."""
    n = omega.shape[0]
    kx, ky = np.meshgrid(np.fft.fftfreq(n, 1 / n), np.fft.rfftfreq(n, 1 / n), indexing="ij")
    k2 = kx**2 + ky**2
    k2[0, 0] = 1.0
    w_hat = np.fft.rfft2(omega)
    for _ in range(3):
        psi = w_hat / k2
        u, v = np.fft.irfft2(1j * ky * psi), np.fft.irfft2(-1j * kx * psi)
        advection = u * np.fft.irfft2(1j * kx * w_hat) + v * np.fft.irfft2(1j * ky * w_hat)
        w_hat = (w_hat - 0.1 * np.fft.rfft2(advection)) * np.exp(-0.01 * viscosity * k2)
    return 0.5 * np.mean(np.fft.irfft2(w_hat) ** 2)


@dataclass
class Branch:
    start: int
    end: int
    admittance: complex


def filter_gain(resistors, capacitors):
    """Electronics: nodal analysis of an RC ladder, in decibels."""
    gains = []
    for omega in (0.5, 2.0):
        branches = [Branch(k, k + 1, 1 / r) for k, r in enumerate(resistors)]
        Y = np.zeros((4, 4), dtype=np.complex128)
        for b in branches:
            Y[np.ix_([b.start, b.end], [b.start, b.end])] += b.admittance * np.array(
                [[1, -1], [-1, 1]]
            )
        Y[1:, 1:] += np.diag(1j * omega * capacitors)
        voltages = np.linalg.solve(Y[1:, 1:], -Y[1:, 0])
        gains.append(20 * np.log10(np.abs(voltages[-1])))
    return gains[0] - 0.5 * gains[1]


def biquad_matching(design, dry):
    """Audio: a resonant low-pass filter judged by a windowed log spectrum."""
    w0, quality = design[0], 1 + design[1]
    alpha = math.sin(w0) / (2 * quality)
    b = (1 - math.cos(w0)) * np.array([0.5, 1.0, 0.5])
    a = [1 + alpha, -2 * math.cos(w0), 1 - alpha]
    wet = signal.lfilter(b, a, dry)
    frames = np.stack([wet[start : start + 8] for start in range(0, len(wet) - 7, 4)])
    spectrum = np.abs(np.fft.rfft(frames * signal.windows.hann(8), axis=1))
    return np.mean(np.log(spectrum + 1e-2) ** 2)


def deblurring_objective(image, blurred):
    """Imaging: a Gaussian point-spread function with total variation."""
    residual = ndimage.gaussian_filter(image, sigma=0.8, mode="nearest") - blurred
    gx, gy = np.gradient(image)
    return 0.5 * np.linalg.norm(residual) ** 2 + 0.1 * np.sqrt(gx**2 + gy**2 + 1e-3).sum()


def aquifer_head(recharge, wells):
    """Groundwater: implicit steps on a sparse five-point Laplacian."""
    n = recharge.shape[0]
    line = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n))
    laplacian = sp.kron(sp.eye(n), line) + sp.kron(line, sp.eye(n))
    system = (sp.identity(n * n) + 0.5 * laplacian).tocsc()
    head = np.zeros(n * n)
    for _ in range(3):
        head = spsolve(system, head + np.tanh(recharge).ravel())
    return np.sum(head[wells] ** 2) + head @ (laplacian @ head)


def conduction_compliance(density):
    """Topology optimisation: a sparse stiffness matrix assembled from the design."""
    n = len(density)
    k = 1e-3 + density**3
    nodes = np.column_stack([np.arange(n), np.arange(1, n + 1)])
    rows, columns = np.repeat(nodes, 2, axis=1).ravel(), np.tile(nodes, 2).ravel()
    entries = np.outer(k, [1, -1, -1, 1]).ravel()
    K = sp.coo_matrix((entries, (rows, columns)), shape=(n + 1, n + 1)).tocsc()
    free, load = np.arange(1, n + 1), np.ones(n + 1)
    temperature = np.zeros(n + 1)
    temperature[free] = spsolve(K[free, :][:, free], load[free])
    return temperature @ (K @ temperature)


def band_energy(hopping, onsite):
    """Solid state: the filled band of a tight-binding chain, over the Brillouin zone."""
    k = np.linspace(-np.pi, np.pi, 6, endpoint=False)
    H = np.zeros((len(k), 2, 2), complex)
    H[:, 0, 1] = hopping[0] + hopping[1] * np.exp(-1j * k)
    H[:, 1, 0] = H[:, 0, 1].conj()
    H += np.diag([onsite, -onsite])
    energies, states = np.linalg.eigh(H)
    return energies[:, 0].mean() + np.mean(np.abs(states[:, 0, 0]) ** 2)


CASES = [
    Case(hydrogen_ion_energy, lambda r: (np.array([0.3, 0.5]), 2.0), argnums=(0, 1)),
    Case(coating_reflectance, positive(3, 3), argnums=(0, 1)),
    Case(radial_velocity_misfit, unit(4, 6, 6)),
    Case(supernova_chi_squared, unit(2, 5), argnums=(0, 1)),
    Case(lqr_cost, positive(2, 4), argnums=(0, 1)),
    Case(arm_manipulability, normal(4)),
    Case(aligned_rmsd, normal((5, 3), (5, 3)), argnums=(0, 1)),
    Case(vorticity_enstrophy, positive((6, 6), ()), argnums=(0, 1)),
    Case(filter_gain, positive(3, 3), argnums=(0, 1)),
    Case(biquad_matching, unit(2, 16), argnums=(0, 1)),
    Case(deblurring_objective, normal((5, 6), (5, 6))),
    Case(aquifer_head, normal((3, 3), then=([1, 5],))),
    Case(conduction_compliance, unit(5)),
    Case(band_energy, positive(2, ()), argnums=(0, 1)),
]
