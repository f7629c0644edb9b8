"""Optics, electricity, matter and chemistry."""

import numpy as np

from drivers.common import driver


@driver
def aotools():
    from aotools import opticalpropagation

    grid = np.add.outer(*[np.linspace(-1, 1, 8) ** 2] * 2)

    def peak(p):
        field = np.exp(-grid / p[0] + 1j * p[1] * grid)
        return np.abs(opticalpropagation.angularSpectrum(field, 5e-7, 1e-3, 1e-3, p[2])[4, 4]) ** 2

    return peak, [0.5, 0.8, 3.0]


@driver
def ase():
    from ase import Atoms
    from ase.calculators.lj import LennardJones

    def energy(p):
        cluster = Atoms("Ar3", positions=p.reshape(3, 3))
        cluster.calc = LennardJones()
        return cluster.get_potential_energy()

    return energy, [0.1, 0.1, 0.1, 1.2, 0.2, 0.1, 0.5, 1.1, 0.3]


@driver
def chemicals():
    import chemicals

    def vapour_fraction(p):
        critical = [(369.8, 4.25e6, 0.152), (425.1, 3.8e6, 0.2), (469.7, 3.37e6, 0.251)]
        ratios = [chemicals.Lee_Kesler(p[0], *constants) / p[1] for constants in critical]
        return chemicals.flash_inner_loop([0.3, 0.3, 0.4], ratios)[0]

    return vapour_fraction, [320.0, 5e5]


@driver
def chempy():
    from chempy import ReactionSystem
    from chempy.kinetics.arrhenius import arrhenius_equation

    system = ReactionSystem.from_string("2 NO + O2 -> 2 NO2; 'k1'\n2 NO2 -> N2O4; 'k2'")

    def rate(p):
        amounts = {"NO": p[0], "O2": p[1], "NO2": p[2], "N2O4": 0.1}
        return system.rates({**amounts, "k1": arrhenius_equation(1e3, 2e4, p[3]), "k2": 0.5})["NO2"]

    return rate, [1.0, 2.0, 0.5, 300.0]


@driver
def colorspacious():
    from colorspacious import deltaE

    return lambda rgb: deltaE(rgb, [0.2, 0.5, 0.7]), [0.6, 0.4, 0.3]


@driver
def colour():
    import colour

    def difference(rgb):
        lab = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(rgb))
        return colour.delta_E(lab, np.array([50.0, 20.0, -10.0]))

    return difference, [0.7, 0.3, 0.2]


@driver
def hcipy():
    import hcipy

    grid = hcipy.make_pupil_grid(16)
    aperture = hcipy.make_circular_aperture(1)(grid)
    modes = hcipy.make_zernike_basis(3, 1, grid, starting_mode=4)
    propagate = hcipy.FraunhoferPropagator(grid, hcipy.make_focal_grid(2, 3))

    def peak(p):
        wave = hcipy.Wavefront(aperture * np.exp(1j * modes.linear_combination(p)))
        return propagate(wave).intensity.max()

    return peak, [0.3, -0.2, 0.1]


@driver
def iapws():
    from iapws import IAPWS97

    return lambda p: IAPWS97(T=p[0], P=p[1]).h, [400.0, 3.0]


@driver
def impedance():
    from impedance.models.circuits import CustomCircuit

    frequencies = np.logspace(-1, 3, 6)

    def magnitude(p):
        circuit = CustomCircuit("R0-p(R1,C1)-Wo1", initial_guess=list(p))
        return np.sum(np.abs(circuit.predict(frequencies, use_initial=True)))

    return magnitude, [0.01, 0.02, 5.0, 0.05, 10.0]


@driver
def lightpipes():
    from LightPipes import Begin, Forvard, GaussAperture, Intensity, Lens

    def brightness(p):
        field = GaussAperture(Begin(5e-3, 1e-6, 16), p[0] * 1e-3)
        return Intensity(Forvard(Lens(field, p[1]), p[2]))[8, 8]

    return brightness, [1.0, 2.0, 0.5]


@driver
def magpylib():
    import magpylib

    def field(p):
        magnet = magpylib.magnet.Cuboid(polarization=(0.1, 0.2, p[0]), dimension=p[1:4])
        return np.sum(magnet.getB([(0.02, 0.01, 0.03), (-0.01, 0.02, 0.04)]) ** 2)

    return field, [1.0, 0.01, 0.02, 0.015]


@driver
def miepython():
    import miepython

    return lambda p: miepython.efficiencies(p[0] - 1j * p[1], p[2], 0.55)[0], [1.5, 0.1, 0.8]


@driver
def prysm():
    from prysm import coordinates, geometry, polynomials, propagation

    x, y = coordinates.make_xy_grid(16, diameter=2.2)
    r, t = coordinates.cart_to_polar(x, y)
    aperture = geometry.circle(1, r)

    def peak(p):
        error = p[0] * polynomials.zernike_nm(2, 0, r, t) + p[1] * polynomials.zernike_nm(
            3, 1, r, t
        )
        wave = propagation.Wavefront.from_amp_and_phase(aperture, error, p[2], 0.14)
        return wave.focus(100, Q=2).intensity.data.max()

    return peak, [40, 25, 0.63]


@driver
def pyelli():
    import elli

    def psi(p):
        film = elli.Layer(elli.Cauchy(p[0], p[1]).get_mat(), p[2])
        sample = elli.Structure(elli.AIR, [film], elli.ConstantRefractiveIndex(3.9).get_mat())
        return np.sum(sample.evaluate(np.linspace(400, 800, 5), 70).psi)

    return psi, [1.45, 36.0, 120.0]


@driver
def pyromat():
    import pyromat

    gas = pyromat.get("ig.N2")
    return lambda p: np.sum(gas.h(T=p[:2]) + gas.s(T=p[:2], p=p[2])), [450, 1300, 2.5]


@driver
def raytracing():
    from raytracing import Lens, MatrixGroup, Ray, Space

    def height(p):
        path = MatrixGroup([Space(d=p[0]), Lens(f=p[1]), Space(d=p[2])])
        return path.traceThrough(Ray(y=1.0, theta=0.05)).y

    return height, [10, 5, 12]


@driver
def scikit_rf():
    import skrf

    medium = skrf.media.DefinedGammaZ0(skrf.Frequency(1, 3, 5, "GHz"))

    def mismatch(p):
        network = medium.inductor(p[0] * 1e-9) ** medium.shunt_capacitor(p[1] * 1e-12)
        return np.sum((network ** medium.load(0.3)).s_mag ** 2)

    return mismatch, [3.0, 1.2]


@driver
def thermo():
    from thermo.eos import PR

    def fugacity(p):
        return PR(Tc=507.6, Pc=3025000.0, omega=p[2], T=p[0], P=p[1]).fugacity_l

    return fugacity, [400.0, 1e6, 0.2975]


@driver
def tmm():
    from tmm import coh_tmm

    def reflectance(p):
        indices, depths = [1, p[0], p[1] + 0.1j, 1.5], [np.inf, p[2], p[3], np.inf]
        return coh_tmm("s", indices, depths, 0.3, 550.0)["R"]

    return reflectance, [1.4, 2.1, 100, 60]
