"""The atmosphere, water, the ground and the sky."""

import numpy as np

from drivers.common import SIGNAL, TIMES, driver


@driver
def ambiance():
    from ambiance import Atmosphere

    def drag(heights):
        air = Atmosphere(heights)
        return np.sum(air.density * air.speed_of_sound**2)

    return drag, [1000.0, 12000.0, 25000.0]


@driver
def anaflow():
    import anaflow

    def drawdown(p):
        heads = anaflow.theis([10.0, 100.0], [1.0, 2.0, 5.0], p[0], p[1], rate=-1e-4)
        return np.sum(heads**2)

    return drawdown, [1e-4, 2e-4]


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
def colossus():
    from colossus.cosmology import cosmology
    from colossus.halo import profile_nfw

    cosmology.setCosmology("planck18", persistence="")

    def lensing(p):
        halo = profile_nfw.NFWProfile(M=p[0] * 1e14, c=p[1], z=0.3, mdef="vir")
        return np.sum(np.log(halo.surfaceDensity(300 * SIGNAL))) + halo.circularVelocity(200.0)

    return lensing, [2.0, 5.0]


@driver
def empymod():
    import empymod

    def field(resistivity):
        receivers = [[500.0, 1000.0], [0.0, 0.0], 200.0]
        response = empymod.dipole([0, 0, 100], receivers, [0, 300], resistivity, 1.0, verb=0)
        return 1e10 * np.sum(np.abs(response))

    return field, [1e3, 0.3, 2.0]


@driver
def eqsig():
    import eqsig

    def response(accelerations):
        record = eqsig.AccSignal(accelerations, 0.02)
        record.generate_response_spectrum(response_times=np.array([0.2, 0.5, 1.0]))
        return np.sum(record.s_a) + eqsig.im.calc_arias_intensity(record)[-1]

    return response, SIGNAL


@driver
def geographiclib():
    from geographiclib.geodesic import Geodesic

    return lambda p: Geodesic.WGS84.Direct(p[0], p[1], p[2], p[3])["lat2"], [40.6, -73.8, 45, 1e6]


@driver
def gstools():
    import gstools

    def misfit(p):
        model = gstools.Exponential(dim=2, var=p[0], len_scale=p[1], nugget=p[2])
        return np.sum((model.variogram(1 + 10 * TIMES) - SIGNAL) ** 2)

    return misfit, [2.0, 4.0, 0.3]


@driver
def haversine():
    from haversine import haversine

    return lambda p: haversine((p[0], p[1]), (p[2], p[3])), [45.76, 4.84, 48.86, 2.35]


@driver
def hydroerr():
    import HydroErr

    def skill(flows):
        return HydroErr.kge_2012(flows, SIGNAL) + HydroErr.nse(flows, SIGNAL)

    return skill, 1.1 * SIGNAL + TIMES


@driver
def hydroeval():
    import hydroeval

    def skill(flows):
        kge = hydroeval.evaluator(hydroeval.kge, flows, SIGNAL)[0, 0]
        return kge + hydroeval.evaluator(hydroeval.nse, flows, SIGNAL, transform="log")[0]

    return skill, 1.1 * SIGNAL + TIMES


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
def navpy():
    import navpy

    def offset(p):
        north_east_down = navpy.lla2ned(p[0], p[1], p[2], 45.0, -93.0, 250.0)
        return np.sum(navpy.angle2dcm(p[3], 0.1, 0.2) @ north_east_down)

    return offset, [45.1, -93.2, 900, 0.5]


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
def pedon():
    import pedon

    heads = np.logspace(0, 3, 6)

    def retention(p):
        soil = pedon.Genuchten(k_s=p[0], theta_r=0.05, theta_s=p[1], alpha=p[2], n=p[3])
        return np.sum(soil.theta(heads) + soil.k(heads))

    return retention, [10.0, 0.43, 0.036, 1.56]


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
def pykrige():
    from pykrige import OrdinaryKriging

    def estimate(p):
        model = OrdinaryKriging(TIMES, np.cos(9 * TIMES), SIGNAL * p[0], "exponential", list(p[1:]))
        values, variances = model.execute("points", [0.3, 0.6], [0.1, -0.4])
        return np.sum(values) + np.sum(variances)

    return estimate, [1.1, 0.8, 0.5, 0.05]


@driver
def pymap3d():
    import pymap3d

    return lambda p: pymap3d.geodetic2aer(p[0], p[1], p[2], 42.0, -82.0, 200.0)[1], [
        42.1,
        -81.9,
        3e3,
    ]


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
def pysolar():
    import datetime

    from pysolar import radiation, solar

    time = datetime.datetime(2020, 6, 1, 15, 30, tzinfo=datetime.UTC)

    def irradiance(p):
        return radiation.get_radiation_direct(time, solar.get_altitude(p[0], p[1], time))

    return irradiance, [42.2, -71.4]


@driver
def rockphypy():
    from rockphypy import GM, Fluid

    def velocity(p):
        bulk, shear = GM.softsand(37.0, 44.0, p[0], 0.4, 8.6, p[1], 0.5)
        return Fluid.vels(bulk, shear, 37.0, 2.65, p[2], 1.0, p[0])[0]

    return velocity, [0.25, 20.0, 2.2]


@driver
def seawater():
    import seawater

    depths = np.array([10.0, 500.0, 2000.0])
    return lambda p: np.sum(seawater.pden(p[:3], p[3:], depths)), [35, 34.8, 34.6, 18, 9, 3]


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
def skyfield():
    from skyfield.api import load, wgs84

    time = load.timescale().utc(2024, 3, 1, 12)

    def height(p):
        site = wgs84.latlon(p[0], p[1], elevation_m=p[2]).at(time)
        return site.radec()[1].degrees + site.position.km[0] / 100

    return height, [48.0, 11.0, 500.0]


@driver
def thermofeel():
    import thermofeel

    def comfort(p):
        return np.sum(thermofeel.calculate_utci(t2_k=p[:2], va=p[2:4], mrt=p[4:], ehPa=12.0))

    return comfort, [295, 303, 3, 1.5, 300, 315]


@driver
def utm():
    import utm

    def grid(p):
        easting, northing, _, _ = utm.from_latlon(p[0], p[1])
        return easting + northing

    return grid, [51.2, 7.5]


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
