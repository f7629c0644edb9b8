"""For each package, a function that uses its main computation, and a point to differentiate at."""

import numpy as np

DRIVERS = {}
REFUSED = {"anastruct", "empyrical", "raytracing"}
TOO_SLOW = {"chemicals"}  # to compile, so these run only if they are named
INTEGRATES = {"nashpy"}
TIMES = np.linspace(0.0, 1.0, 12)
SIGNAL = 2 + np.sin(5 * TIMES) + 0.1 * np.cos(40 * TIMES)


def driver(make):
    DRIVERS[make.__name__] = make
    return make


@driver
def tmm():
    from tmm import coh_tmm

    def reflectance(p):
        indices, depths = [1, p[0], p[1] + 0.1j, 1.5], [np.inf, p[2], p[3], np.inf]
        return coh_tmm("s", indices, depths, 0.3, 550.0)["R"]

    return reflectance, [1.4, 2.1, 100, 60]


@driver
def fluids():
    import fluids

    def pressure_drop(p):
        reynolds = fluids.Reynolds(V=p[0], D=p[1], rho=998.0, mu=1e-3)
        friction = fluids.friction_factor(Re=reynolds, eD=p[2] / p[1])
        loss = fluids.K_from_f(friction, L=30.0, D=p[1]) + fluids.entrance_sharp()
        return fluids.dP_from_K(loss, rho=998.0, V=p[0])

    return pressure_drop, [2.0, 0.05, 1e-4]


@driver
def ht():
    import ht

    def duty(p):
        nusselt = ht.Nu_conv_internal(Re=p[0], Pr=p[1])
        return ht.effectiveness_NTU_method(
            mh=p[2], mc=1.45, Cph=1860.0, Cpc=1900.0, Tci=15, Thi=130, UA=10 * nusselt
        )["Q"]

    return duty, [5e4, 3.0, 5.2]


@driver
def chemicals():
    import chemicals

    def vapour_fraction(p):
        critical = [(369.8, 4.25e6, 0.152), (425.1, 3.8e6, 0.2), (469.7, 3.37e6, 0.251)]
        ratios = [chemicals.Lee_Kesler(p[0], *constants) / p[1] for constants in critical]
        return chemicals.flash_inner_loop([0.3, 0.3, 0.4], ratios)[0]

    return vapour_fraction, [320.0, 5e5]


@driver
def iapws():
    from iapws import IAPWS97

    return lambda p: IAPWS97(T=p[0], P=p[1]).h, [400.0, 3.0]


@driver
def psychrolib():
    import psychrolib

    psychrolib.SetUnitSystem(psychrolib.SI)

    def enthalpy(p):
        ratio = psychrolib.GetHumRatioFromRelHum(p[0], p[1], p[2])
        dew_point = psychrolib.GetTDewPointFromRelHum(p[0], p[1])
        return psychrolib.GetMoistAirEnthalpy(p[0], ratio) / 1000 + dew_point

    return enthalpy, [25.0, 0.6, 101325.0]


@driver
def ambiance():
    from ambiance import Atmosphere

    def drag(heights):
        air = Atmosphere(heights)
        return np.sum(air.density * air.speed_of_sound**2)

    return drag, [1000.0, 12000.0, 25000.0]


@driver
def seawater():
    import seawater

    depths = np.array([10.0, 500.0, 2000.0])
    return lambda p: np.sum(seawater.pden(p[:3], p[3:], depths)), [35, 34.8, 34.6, 18, 9, 3]


@driver
def thermofeel():
    import thermofeel

    def comfort(p):
        return np.sum(thermofeel.calculate_utci(t2_k=p[:2], va=p[2:4], mrt=p[4:], ehPa=12.0))

    return comfort, [295, 303, 3, 1.5, 300, 315]


@driver
def hydroeval():
    import hydroeval

    def skill(flows):
        kge = hydroeval.evaluator(hydroeval.kge, flows, SIGNAL)[0, 0]
        return kge + hydroeval.evaluator(hydroeval.nse, flows, SIGNAL, transform="log")[0]

    return skill, 1.1 * SIGNAL + TIMES


@driver
def hydroerr():
    import HydroErr

    def skill(flows):
        return HydroErr.kge_2012(flows, SIGNAL) + HydroErr.nse(flows, SIGNAL)

    return skill, 1.1 * SIGNAL + TIMES


@driver
def pymap3d():
    import pymap3d

    return lambda p: pymap3d.geodetic2aer(p[0], p[1], p[2], 42.0, -82.0, 200.0)[1], [
        42.1,
        -81.9,
        3e3,
    ]


@driver
def geographiclib():
    from geographiclib.geodesic import Geodesic

    return lambda p: Geodesic.WGS84.Direct(p[0], p[1], p[2], p[3])["lat2"], [40.6, -73.8, 45, 1e6]


@driver
def utm():
    import utm

    def grid(p):
        easting, northing, _, _ = utm.from_latlon(p[0], p[1])
        return easting + northing

    return grid, [51.2, 7.5]


@driver
def haversine():
    from haversine import haversine

    return lambda p: haversine((p[0], p[1]), (p[2], p[3])), [45.76, 4.84, 48.86, 2.35]


@driver
def navpy():
    import navpy

    def offset(p):
        north_east_down = navpy.lla2ned(p[0], p[1], p[2], 45.0, -93.0, 250.0)
        return np.sum(navpy.angle2dcm(p[3], 0.1, 0.2) @ north_east_down)

    return offset, [45.1, -93.2, 900, 0.5]


@driver
def sgp4():
    from sgp4.model import WGS72, Satrec

    def position(p):
        satellite = Satrec()
        satellite.sgp4init(
            WGS72, "i", 5, 18441.8, 2.8e-5, 0.0, 0.0, p[0], 5.79, p[1], 0.34, p[2], 6.1
        )
        return satellite.sgp4_tsince(90.0)[1][0]

    return position, [0.186, 0.598, 0.0472]


@driver
def modern_robotics():
    import modern_robotics

    home = np.array([[-1.0, 0, 0, 0], [0, 1, 0, 6], [0, 0, -1, 2], [0, 0, 0, 1]])
    screws = np.array([[0.0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T

    def reach(angles):
        pose = modern_robotics.FKinSpace(home, screws, angles)
        return np.sum(pose[:3, 3] ** 2) + np.sum(modern_robotics.JacobianSpace(screws, angles))

    return reach, [1.2, 3.0, 2.5]


@driver
def transforms3d():
    from transforms3d import euler, quaternions

    def turned(p):
        quaternion = quaternions.mat2quat(euler.euler2mat(p[0], p[1], p[2], "rzyx"))
        return quaternions.rotate_vector([1.0, 2.0, 3.0], quaternion)[0]

    return turned, [0.3, -0.5, 0.9]


@driver
def pytransform3d():
    from pytransform3d import rotations, transformations

    def moved(p):
        pose = transformations.transform_from(
            rotations.matrix_from_compact_axis_angle(p[:3]), p[3:]
        )
        return np.sum(transformations.exponential_coordinates_from_transform(pose) ** 2)

    return moved, [0.3, -0.5, 0.9, 1, 2, 3]


@driver
def pyquaternion():
    from pyquaternion import Quaternion

    def turned(p):
        halfway = Quaternion.slerp(Quaternion(axis=p[:3], angle=p[3]), Quaternion(), 0.4)
        return halfway.rotate(np.array([1.0, 2.0, 3.0]))[0]

    return turned, [0.3, -0.5, 0.9, 1.1]


@driver
def ahrs():
    from ahrs.filters import Madgwick

    rates = np.column_stack([SIGNAL, TIMES, -SIGNAL]) / 10
    forces = np.column_stack([TIMES + 0.2, SIGNAL, 9 + TIMES])

    def attitude(bias):
        estimator, quaternion = Madgwick(), np.array([1.0, 0.0, 0.0, 0.0])
        for rate, force in zip(rates, forces):
            quaternion = estimator.updateIMU(quaternion, rate - bias, force)
        return quaternion[1] + quaternion[3]

    return attitude, [0.01, 0.02, -0.03]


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
def simdkalman():
    import simdkalman

    def misfit(p):
        model = simdkalman.KalmanFilter(
            np.array([[1.0, 1.0], [0.0, 1.0]]), np.diag(p[:2]), np.array([[1.0, 0.0]]), p[2]
        )
        return np.sum((model.smooth(SIGNAL).observations.mean - SIGNAL) ** 2)

    return misfit, [0.1, 0.01, 1.0]


@driver
def scikit_learn():
    from sklearn.preprocessing import StandardScaler

    def skew(x):
        return np.sum(StandardScaler().fit_transform(x.reshape(6, 2)) ** 3)

    return skew, SIGNAL


@driver
def pwlf():
    import pwlf

    def residual(knots):
        model = pwlf.PiecewiseLinFit(TIMES, SIGNAL)
        return model.fit_with_breaks([0.0, knots[0], knots[1], 1.0])

    return residual, [0.31, 0.77]


@driver
def pybaselines():
    from pybaselines import Baseline

    return lambda y: np.sum(Baseline(TIMES).modpoly(y, poly_order=2)[0] ** 2), SIGNAL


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
def numpy_financial():
    import numpy_financial as npf

    return lambda p: npf.pmt(p[0], 120, p[1]) + npf.fv(p[0], 120, -p[2], 0), [0.004, 2e4, 10]


@driver
def colorspacious():
    from colorspacious import deltaE

    return lambda rgb: deltaE(rgb, [0.2, 0.5, 0.7]), [0.6, 0.4, 0.3]


@driver
def pyloudnorm():
    import pyloudnorm

    meter, phases = pyloudnorm.Meter(8000), np.arange(4000) / 8000 * 2 * np.pi

    def loudness(p):
        return meter.integrated_loudness(p[0] * np.sin(440 * phases) + p[1] * np.sin(90 * phases))

    return loudness, [0.3, 0.2]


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
def findiff():
    from findiff import Diff

    second = Diff(0, TIMES[1]) ** 2
    return lambda u: np.sum(second(u) ** 2), SIGNAL


@driver
def scikit_fem():
    import skfem
    from skfem.helpers import dot, grad

    basis = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())
    load = skfem.LinearForm(lambda v, w: 1.0 * v).assemble(basis)
    boundary = basis.get_dofs()

    @skfem.BilinearForm
    def conduction(u, v, w):
        return w.k * dot(grad(u), grad(v))

    def compliance(k):
        stiffness = conduction.assemble(basis, k=basis.interpolate(k))
        return load @ skfem.solve(*skfem.condense(stiffness, load, D=boundary))

    return compliance, np.linspace(1, 2, basis.N)


@driver
def miepython():
    import miepython

    return lambda p: miepython.efficiencies(p[0] - 1j * p[1], p[2], 0.55)[0], [1.5, 0.1, 0.8]


@driver
def aotools():
    from aotools import opticalpropagation

    grid = np.add.outer(*[np.linspace(-1, 1, 8) ** 2] * 2)

    def peak(p):
        field = np.exp(-grid / p[0] + 1j * p[1] * grid)
        return np.abs(opticalpropagation.angularSpectrum(field, 5e-7, 1e-3, 1e-3, p[2])[4, 4]) ** 2

    return peak, [0.5, 0.8, 3.0]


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
def splines():
    import splines

    return lambda p: np.sum(splines.CatmullRom(p.reshape(4, 3), alpha=0.5).evaluate(1.3)), SIGNAL


@driver
def pyrr():
    from pyrr import matrix44

    def projected(p):
        view = matrix44.create_look_at(p[:3], np.zeros(3), np.array([0.0, 1.0, 0.0]))
        lens = matrix44.create_perspective_projection(p[3], 1.5, 0.1, 100.0)
        return matrix44.apply_to_vector(matrix44.multiply(view, lens), np.array([0.3, 0.2, 0.1]))[0]

    return projected, [1, 2, 3, 50]


@driver
def circle_fit():
    from circle_fit import taubinSVD

    def radius(r):
        return taubinSVD(np.column_stack([r * np.cos(5 * TIMES), r * np.sin(5 * TIMES)]))[2]

    return radius, SIGNAL


@driver
def anastruct():
    from anastruct import SystemElements

    def deflection(p):
        frame = SystemElements(EA=15000, EI=p[0])
        frame.add_element(location=[[0, 0], [3, 0]])
        frame.add_support_fixed(node_id=1)
        frame.point_load(node_id=2, Fy=p[1])
        return frame.solve()[4]

    return deflection, [5000, -10]


@driver
def raytracing():
    from raytracing import Lens, MatrixGroup, Ray, Space

    def height(p):
        path = MatrixGroup([Space(d=p[0]), Lens(f=p[1]), Space(d=p[2])])
        return path.traceThrough(Ray(y=1.0, theta=0.05)).y

    return height, [10, 5, 12]


@driver
def empyrical():
    import empyrical

    def merit(returns):
        return empyrical.sharpe_ratio(returns) + empyrical.max_drawdown(returns)

    return merit, (SIGNAL - 2) / 50


@driver
def pvlib():
    from pvlib import irradiance, pvsystem, temperature

    zenith, azimuth = 20 + 50 * TIMES, 100 + 150 * TIMES

    def energy(p):
        light = irradiance.get_total_irradiance(
            p[0], p[1], zenith, azimuth, 300 * SIGNAL, 280 * SIGNAL, 50 * SIGNAL, albedo=p[2]
        )["poa_global"]
        cell = temperature.sapm_cell(light, 20.0, 2.0, -3.47, -0.0594, 3)
        diode = pvsystem.calcparams_desoto(light, cell, 0.003, p[3], 5.1, 8e-10, 380.0, 1.06)
        return np.sum(pvsystem.i_from_v(40.0, *diode))

    return energy, [30, 170, 0.2, 2.6]


@driver
def pyet():
    import pandas as pd
    import pyet

    days = pd.date_range("2020-06-01", periods=12)
    mean, wind, sun = (pd.Series(k * SIGNAL, days) for k in (8, 1, 9))
    humidity = pd.Series(60 + 10 * TIMES, days)

    def evaporation(p):
        daily = pyet.pm_fao56(
            mean + p[0], wind * p[1], rs=sun, rh=humidity, elevation=20, lat=0.9, albedo=p[2]
        )
        return daily.sum()

    return evaporation, [1.0, 1.1, 0.23]


@driver
def spatialmath():
    from spatialmath import SE3

    def reach(p):
        pose = SE3.Rz(p[0]) * SE3.Tx(p[1]) * SE3.RPY(p[2:5]) * SE3(0.1, 0.2, 0.3)
        return np.sum((pose.inv() * [1.0, 2.0, 3.0]) ** 3) + pose.rpy()[1]

    return reach, [0.3, 1.2, 0.1, 0.2, 0.4]


@driver
def control():
    import control

    def tracking_error(p):
        plant = control.ss([[0, 1], [-p[0], -p[1]]], [[0], [1]], [[1, 0]], 0)
        response = control.forced_response(control.feedback(plant, p[2]), 5 * TIMES, SIGNAL)
        return np.sum((response.outputs - 1) ** 2)

    return tracking_error, [2.0, 0.7, 1.5]


@driver
def colour():
    import colour

    def difference(rgb):
        lab = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(rgb))
        return colour.delta_E(lab, np.array([50.0, 20.0, -10.0]))

    return difference, [0.7, 0.3, 0.2]


@driver
def vollib():
    from vollib.black_scholes import black_scholes
    from vollib.black_scholes.greeks.analytical import vega

    def hedge(p):
        terms = ("c", p[0], 90.0, p[1], p[2], p[3])
        return black_scholes(*terms) + vega(*terms)

    return hedge, [100, 0.5, 0.01, 0.2]


@driver
def skyfield():
    from skyfield.api import load, wgs84

    time = load.timescale().utc(2024, 3, 1, 12)

    def height(p):
        site = wgs84.latlon(p[0], p[1], elevation_m=p[2]).at(time)
        return site.radec()[1].degrees + site.position.km[0] / 100

    return height, [48.0, 11.0, 500.0]


@driver
def scikit_rf():
    import skrf

    medium = skrf.media.DefinedGammaZ0(skrf.Frequency(1, 3, 5, "GHz"))

    def mismatch(p):
        network = medium.inductor(p[0] * 1e-9) ** medium.shunt_capacitor(p[1] * 1e-12)
        return np.sum((network ** medium.load(0.3)).s_mag ** 2)

    return mismatch, [3.0, 1.2]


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
def bruges():
    from bruges import filters, reflection

    def amplitude(p):
        angles = np.arange(0.0, 30.0, 5.0)
        reflected = reflection.zoeppritz_rpp(p[0], 1200, 2300, p[1], p[2], 2400, angles)
        wavelet, _ = filters.ricker(0.064, 0.004, p[3])
        return np.sum(np.convolve(reflected.real, wavelet) ** 2)

    return amplitude, [2500, 2900, 1600, 25]


@driver
def lightpipes():
    from LightPipes import Begin, Forvard, GaussAperture, Intensity, Lens

    def brightness(p):
        field = GaussAperture(Begin(5e-3, 1e-6, 16), p[0] * 1e-3)
        return Intensity(Forvard(Lens(field, p[1]), p[2]))[8, 8]

    return brightness, [1.0, 2.0, 0.5]


@driver
def pykrige():
    from pykrige import OrdinaryKriging

    def estimate(p):
        model = OrdinaryKriging(TIMES, np.cos(9 * TIMES), SIGNAL * p[0], "exponential", list(p[1:]))
        values, variances = model.execute("points", [0.3, 0.6], [0.1, -0.4])
        return np.sum(values) + np.sum(variances)

    return estimate, [1.1, 0.8, 0.5, 0.05]


@driver
def pygam():
    from pygam import LinearGAM, s

    model = LinearGAM(s(0, n_splines=6)).fit(TIMES[:, None], SIGNAL)
    return lambda x: np.sum(model.predict(x[:, None]) ** 2), [0.21, 0.52, 0.83]


@driver
def windpowerlib():
    import pandas as pd
    from windpowerlib import density, power_output, wind_speed

    measured, speeds = pd.Series(3 * SIGNAL), pd.Series(np.arange(0.0, 26.0, 2.0))
    curve = pd.Series(0.45 * np.exp(-(((speeds - 9) / 8) ** 2)))

    def energy(p):
        wind = wind_speed.logarithmic_profile(measured, 10, p[0], p[1])
        air = density.barometric(pd.Series(1e5 + 100 * TIMES), 0, p[0], 280 + measured)
        return power_output.power_coefficient_curve(wind, speeds, curve, p[2], air).sum()

    return energy, [100, 0.15, 80]


@driver
def colossus():
    from colossus.cosmology import cosmology
    from colossus.halo import profile_nfw

    cosmology.setCosmology("planck18", persistence="")

    def lensing(p):
        halo = profile_nfw.NFWProfile(M=p[0] * 1e14, c=p[1], z=0.3, mdef="vir")
        return np.sum(np.log(halo.surfaceDensity(300 * SIGNAL))) + halo.circularVelocity(200.0)

    return lensing, [2.0, 5.0]


@driver
def pythermalcomfort():
    from pythermalcomfort.models import pmv_ppd_iso

    def vote(p):
        return pmv_ppd_iso(p[0], p[1], p[2], p[3], met=1.2, clo=0.6, round_output=False).ppd

    return vote, [26, 25, 0.15, 50]


@driver
def ikpy():
    from ikpy.chain import Chain
    from ikpy.link import OriginLink, URDFLink

    joints = [
        URDFLink(f"joint{k}", [0, 0.1, 0.5], [0, 0.2, 0], axis, use_symbolic_matrix=False)
        for k, axis in enumerate(np.eye(3))
    ]
    arm = Chain([OriginLink(), *joints])
    return lambda q: np.sum(arm.forward_kinematics([0, *q])[:3, 3] ** 3), [0.3, -0.5, 0.8]


@driver
def quantecon():
    from quantecon import LQ

    def cost(p):
        problem = LQ(p[0], np.eye(2), [[1.0, p[1]], [0.0, p[2]]], [[0.0], [1.0]], beta=0.95)
        value, policy, _ = problem.stationary_values()
        return np.trace(value) + np.sum(policy)

    return cost, [0.5, 0.2, 0.9]


@driver
def pynite():
    from Pynite import FEModel3D

    def deflection(p):
        model = FEModel3D()
        model.add_node("A", 0, 0, 0)
        model.add_node("B", 3, 0, 0)
        model.add_material("steel", p[0], 80.0, 0.3, 1.0)
        model.add_section("beam", 1.0, 0.2, p[1], 0.1)
        model.add_member("M", "A", "B", "steel", "beam")
        model.def_support("A", *[True] * 6)
        model.add_node_load("B", "FY", p[2])
        model.analyze_linear(sparse=False)
        return model.nodes["B"].DY["Combo 1"]

    return deflection, [200, 0.3, -5]


@driver
def padasip():
    import padasip

    inputs = np.column_stack([SIGNAL, TIMES, np.cos(7 * TIMES)])

    def error(p):
        learner = padasip.filters.FilterRLS(3, mu=p[0], eps=p[1], w="zeros")
        return np.sum(learner.run(np.sin(3 * TIMES), inputs)[1] ** 2)

    return error, [0.95, 0.1]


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
def pastas():
    import pandas as pd
    import pastas

    days = pd.date_range("2020-01-01", periods=60)
    rain = pd.Series(1 + np.sin(np.arange(60.0)), days, name="rain")
    model = pastas.Model(pd.Series(SIGNAL, days[36::2], name="head"))
    model.add_stressmodel(pastas.StressModel(rain, pastas.Exponential(), "rain", settings="prec"))
    return lambda p: (model.residuals(p) ** 2).sum(), [1.5, 4.1, 0.7]


@driver
def nelson_siegel_svensson():
    from nelson_siegel_svensson import NelsonSiegelSvenssonCurve
    from nelson_siegel_svensson.calibrate import errorfn_ns_ols

    def misfit(p):
        curve = NelsonSiegelSvenssonCurve(*p)
        return np.sum(curve(10 * TIMES) ** 2) + errorfn_ns_ols(p[4], 1 + 10 * TIMES, SIGNAL)

    return misfit, [2.8, -3, -4, -1.5, 1.1, 4.0]


@driver
def pyromat():
    import pyromat

    gas = pyromat.get("ig.N2")
    return lambda p: np.sum(gas.h(T=p[:2]) + gas.s(T=p[:2], p=p[2])), [450, 1300, 2.5]


@driver
def fatpack():
    import fatpack

    def damage(stresses):
        reversals, _ = fatpack.rainflow.find_reversals_strict(stresses)
        cycles, _ = fatpack.find_rainflow_cycles(reversals)
        curve = fatpack.TriLinearEnduranceCurve(90.0)
        return 1e6 * curve.find_miner_sum(np.abs(cycles[:, 1] - cycles[:, 0]))

    return damage, [10, 150, 20, 95, 40, 130, -30, 70, 5, 160, -50]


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
def pylops():
    import pylops

    def misfit(model):
        blur = pylops.signalprocessing.Convolve1D(12, h=np.array([0.25, 0.5, 0.25]), offset=1)
        operator = pylops.Restriction(12, np.arange(0, 12, 2)) @ blur
        roughness = pylops.FirstDerivative(12) @ model
        return np.sum((operator @ model - 2) ** 2) + np.sum(roughness**2)

    return misfit, SIGNAL


@driver
def trimesh():
    import trimesh

    faces = [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]

    def compactness(corners):
        mesh = trimesh.Trimesh(corners.reshape(4, 3), faces, process=False)
        return mesh.volume / mesh.area

    return compactness, [0.1, 0.1, 0.1, 1.2, 0.2, 0.1, 0.3, 1.1, 0.2, 0.2, 0.3, 1.4]


@driver
def pydmd():
    from pydmd import DMD

    space = np.linspace(-1, 1, 5)[:, None]

    def growth(p):
        snapshots = np.cos(space) * np.exp(-p[0] * TIMES) + space * np.exp(-p[1] * TIMES)
        return np.sum(np.abs(DMD(svd_rank=2).fit(snapshots).eigs) ** 2)

    return growth, [0.5, 3.0]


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
def statsmodels():
    import statsmodels.api as sm

    design = sm.add_constant(np.column_stack([TIMES, SIGNAL]))
    counts = np.array([1, 3, 2, 5, 4, 4, 2, 3, 1, 0, 2, 1])
    logit, poisson = sm.Logit(counts > 2, design), sm.GLM(counts, design, sm.families.Poisson())
    return lambda p: logit.loglike(p) + poisson.loglike(p), [0.2, -0.5, 0.4]


@driver
def thermo():
    from thermo.eos import PR

    def fugacity(p):
        return PR(Tc=507.6, Pc=3025000.0, omega=p[2], T=p[0], P=p[1]).fugacity_l

    return fugacity, [400.0, 1e6, 0.2975]


@driver
def magpylib():
    import magpylib

    def field(p):
        magnet = magpylib.magnet.Cuboid(polarization=(0.1, 0.2, p[0]), dimension=p[1:4])
        return np.sum(magnet.getB([(0.02, 0.01, 0.03), (-0.01, 0.02, 0.04)]) ** 2)

    return field, [1.0, 0.01, 0.02, 0.015]


@driver
def gstools():
    import gstools

    def misfit(p):
        model = gstools.Exponential(dim=2, var=p[0], len_scale=p[1], nugget=p[2])
        return np.sum((model.variogram(1 + 10 * TIMES) - SIGNAL) ** 2)

    return misfit, [2.0, 4.0, 0.3]


@driver
def calfem():
    import calfem.core as fem

    bars = [([0, 1.6], [0, 0], [1, 2, 5, 6]), ([0, 1.6], [1.2, 0], [3, 4, 5, 6])]
    loads = np.array([[0, 0, 0, 0, 10, -80.0]]).T

    def deflection(areas):
        stiffness = np.zeros((6, 6))
        for (x, y, freedoms), area in zip(bars, areas):
            fem.assem(np.array(freedoms), stiffness, fem.bar2e(x, y, [200.0, area]))
        return fem.solveq(stiffness, loads, np.array([1, 2, 3, 4]))[0][5, 0]

    return deflection, [6.0, 10.0]


@driver
def pyhf():
    import pyhf

    model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
    data = [51, 48, *model.config.auxdata]
    return lambda p: model.logpdf(p, data)[0], [0.8, 1.02, 0.95]


@driver
def impedance():
    from impedance.models.circuits import CustomCircuit

    frequencies = np.logspace(-1, 3, 6)

    def magnitude(p):
        circuit = CustomCircuit("R0-p(R1,C1)-Wo1", initial_guess=list(p))
        return np.sum(np.abs(circuit.predict(frequencies, use_initial=True)))

    return magnitude, [0.01, 0.02, 5.0, 0.05, 10.0]


@driver
def eqsig():
    import eqsig

    def response(accelerations):
        record = eqsig.AccSignal(accelerations, 0.02)
        record.generate_response_spectrum(response_times=np.array([0.2, 0.5, 1.0]))
        return np.sum(record.s_a) + eqsig.im.calc_arias_intensity(record)[-1]

    return response, SIGNAL


@driver
def pyorbital():
    import datetime

    from pyorbital import astronomy, orbital

    time = datetime.datetime(2020, 6, 1, 10, 30)

    def angles(p):
        _, elevation = orbital.get_observer_look(p[:1], p[1:2], p[2:3], time, p[3:4], p[4:], 0.1)
        return elevation[0] + astronomy.sun_zenith_angle(time, p[3], p[4])

    return angles, [12.0, 55.0, 800.0, 16.0, 58.0]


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
def lmfit():
    from lmfit.models import LinearModel, VoigtModel

    model = VoigtModel() + LinearModel()

    def misfit(p):
        named = dict(zip(("amplitude", "center", "sigma", "gamma", "slope", "intercept"), p))
        return np.sum((model.eval(x=TIMES, **named) - SIGNAL) ** 2)

    return misfit, [1.0, 0.3, 0.2, 0.1, -0.5, 1.5]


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
def anaflow():
    import anaflow

    def drawdown(p):
        heads = anaflow.theis([10.0, 100.0], [1.0, 2.0, 5.0], p[0], p[1], rate=-1e-4)
        return np.sum(heads**2)

    return drawdown, [1e-4, 2e-4]


@driver
def scikit_image():
    from skimage import color, filters, metrics

    picture = 0.5 + 0.4 * np.sin(np.arange(192.0)).reshape(8, 8, 3)

    def similarity(gains):
        grey = filters.gaussian(color.rgb2gray(picture * gains), sigma=1.0)
        return metrics.structural_similarity(grey, picture[..., 0], data_range=1.0)

    return similarity, [0.9, 0.7, 1.05]


@driver
def rowan():
    import rowan

    def height(p):
        start, end = rowan.from_euler(*p[:3]), rowan.from_axis_angle([0.0, 0.6, 0.8], p[3])
        return rowan.rotate(rowan.interpolate.slerp(start, end, 0.3), [1.0, 2.0, 3.0])[0, 2]

    return height, [0.3, -0.4, 0.8, 1.1]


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
def pysolar():
    import datetime

    from pysolar import radiation, solar

    time = datetime.datetime(2020, 6, 1, 15, 30, tzinfo=datetime.UTC)

    def irradiance(p):
        return radiation.get_radiation_direct(time, solar.get_altitude(p[0], p[1], time))

    return irradiance, [42.2, -71.4]


@driver
def pystoi():
    from pystoi import stoi

    speech, noise = np.random.default_rng(0).normal(size=(2, 6000))
    return lambda p: stoi(speech, speech + p[0] * noise + p[1] * speech**2, 10000), [0.8, 0.2]


@driver
def pedon():
    import pedon

    heads = np.logspace(0, 3, 6)

    def retention(p):
        soil = pedon.Genuchten(k_s=p[0], theta_r=0.05, theta_s=p[1], alpha=p[2], n=p[3])
        return np.sum(soil.theta(heads) + soil.k(heads))

    return retention, [10.0, 0.43, 0.036, 1.56]


@driver
def rockphypy():
    from rockphypy import GM, Fluid

    def velocity(p):
        bulk, shear = GM.softsand(37.0, 44.0, p[0], 0.4, 8.6, p[1], 0.5)
        return Fluid.vels(bulk, shear, 37.0, 2.65, p[2], 1.0, p[0])[0]

    return velocity, [0.25, 20.0, 2.2]


@driver
def metpy():
    from metpy import calc
    from metpy.units import units

    def theta(p):
        pressure, temperature = units.Quantity(p[0], "hPa"), units.Quantity(p[1], "K")
        dew_point = units.Quantity(p[2], "K")
        return calc.equivalent_potential_temperature(pressure, temperature, dew_point).magnitude

    return theta, [850.0, 293.0, 288.0]


@driver
def pymoo():
    from pymoo.problems import get_problem

    problem = get_problem("welded_beam")

    def penalised(design):
        objectives, constraints = problem.evaluate(design)
        return objectives[0] + np.sum(constraints**2)

    return penalised, [0.5, 3.0, 8.0, 0.6]


@driver
def openap():
    from openap import FuelFlow

    aircraft = FuelFlow("A320")
    return lambda p: aircraft.enroute(mass=p[0], tas=p[1], alt=p[2], vs=p[3]), [6e4, 400, 3e4, 200]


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
def chempy():
    from chempy import ReactionSystem
    from chempy.kinetics.arrhenius import arrhenius_equation

    system = ReactionSystem.from_string("2 NO + O2 -> 2 NO2; 'k1'\n2 NO2 -> N2O4; 'k2'")

    def rate(p):
        amounts = {"NO": p[0], "O2": p[1], "NO2": p[2], "N2O4": 0.1}
        return system.rates({**amounts, "k1": arrhenius_equation(1e3, 2e4, p[3]), "k2": 0.5})["NO2"]

    return rate, [1.0, 2.0, 0.5, 300.0]


@driver
def kinpy():
    import kinpy

    joints = "".join(
        f'<link name="{k + 1}"/><joint name="j{k}" type="revolute"><parent link="{k}"/>'
        f'<child link="{k + 1}"/><origin xyz="0.5 0 0.1"/><axis xyz="{axis}"/></joint>'
        for k, axis in enumerate(("0 0 1", "0 1 0", "1 0 0"))
    )
    arm = kinpy.build_serial_chain_from_urdf(
        f'<robot name="a"><link name="0"/>{joints}</robot>', "3"
    )
    return lambda angles: np.sum(arm.forward_kinematics(angles).pos), [0.3, -0.5, 0.8]


@driver
def empymod():
    import empymod

    def field(resistivity):
        receivers = [[500.0, 1000.0], [0.0, 0.0], 200.0]
        response = empymod.dipole([0, 0, 100], receivers, [0, 300], resistivity, 1.0, verb=0)
        return 1e10 * np.sum(np.abs(response))

    return field, [1e3, 0.3, 2.0]


@driver
def properscoring():
    from properscoring import crps_ensemble, crps_gaussian

    def score(p):
        ensemble = p[0] + p[1] * np.outer(1 + TIMES, [-1.0, -0.2, 0.4, 1.3])
        return np.mean(crps_ensemble(SIGNAL, ensemble) + crps_gaussian(SIGNAL, p[0], p[1]))

    return score, [2.1, 0.6]


@driver
def pycba():
    import pycba

    def reaction(p):
        loads = [[1, 1, p[2], 0, 0], [2, 1, 20, 0, 0]]
        beam = pycba.BeamAnalysis([p[0], 7.0], [p[1], 3e4], [-1, 0, -1, 0, -1, 0], loads)
        beam.analyze(npts=10)
        return beam.beam_results.R[1]

    return reaction, [7.5, 2e4, 15.0]


@driver
def pyelli():
    import elli

    def psi(p):
        film = elli.Layer(elli.Cauchy(p[0], p[1]).get_mat(), p[2])
        sample = elli.Structure(elli.AIR, [film], elli.ConstantRefractiveIndex(3.9).get_mat())
        return np.sum(sample.evaluate(np.linspace(400, 800, 5), 70).psi)

    return psi, [1.45, 36.0, 120.0]
