"""Fluids, heat, structures, robots and control."""

import numpy as np

from drivers.common import SIGNAL, TIMES, driver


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
def control():
    import control

    def tracking_error(p):
        plant = control.ss([[0, 1], [-p[0], -p[1]]], [[0], [1]], [[1, 0]], 0)
        response = control.forced_response(control.feedback(plant, p[2]), 5 * TIMES, SIGNAL)
        return np.sum((response.outputs - 1) ** 2)

    return tracking_error, [2.0, 0.7, 1.5]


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
def modern_robotics():
    import modern_robotics

    home = np.array([[-1.0, 0, 0, 0], [0, 1, 0, 6], [0, 0, -1, 2], [0, 0, 0, 1]])
    screws = np.array([[0.0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T

    def reach(angles):
        pose = modern_robotics.FKinSpace(home, screws, angles)
        return np.sum(pose[:3, 3] ** 2) + np.sum(modern_robotics.JacobianSpace(screws, angles))

    return reach, [1.2, 3.0, 2.5]


@driver
def openap():
    from openap import FuelFlow

    aircraft = FuelFlow("A320")
    return lambda p: aircraft.enroute(mass=p[0], tas=p[1], alt=p[2], vs=p[3]), [6e4, 400, 3e4, 200]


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
def pycba():
    import pycba

    def reaction(p):
        loads = [[1, 1, p[2], 0, 0], [2, 1, 20, 0, 0]]
        beam = pycba.BeamAnalysis([p[0], 7.0], [p[1], 3e4], [-1, 0, -1, 0, -1, 0], loads)
        beam.analyze(npts=10)
        return beam.beam_results.R[1]

    return reaction, [7.5, 2e4, 15.0]


@driver
def pymoo():
    from pymoo.problems import get_problem

    problem = get_problem("welded_beam")

    def penalised(design):
        objectives, constraints = problem.evaluate(design)
        return objectives[0] + np.sum(constraints**2)

    return penalised, [0.5, 3.0, 8.0, 0.6]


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
def pyquaternion():
    from pyquaternion import Quaternion

    def turned(p):
        halfway = Quaternion.slerp(Quaternion(axis=p[:3], angle=p[3]), Quaternion(), 0.4)
        return halfway.rotate(np.array([1.0, 2.0, 3.0]))[0]

    return turned, [0.3, -0.5, 0.9, 1.1]


@driver
def pyrr():
    from pyrr import matrix44

    def projected(p):
        view = matrix44.create_look_at(p[:3], np.zeros(3), np.array([0.0, 1.0, 0.0]))
        lens = matrix44.create_perspective_projection(p[3], 1.5, 0.1, 100.0)
        return matrix44.apply_to_vector(matrix44.multiply(view, lens), np.array([0.3, 0.2, 0.1]))[0]

    return projected, [1, 2, 3, 50]


@driver
def pythermalcomfort():
    from pythermalcomfort.models import pmv_ppd_iso

    def vote(p):
        return pmv_ppd_iso(p[0], p[1], p[2], p[3], met=1.2, clo=0.6, round_output=False).ppd

    return vote, [26, 25, 0.15, 50]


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
def rowan():
    import rowan

    def height(p):
        start, end = rowan.from_euler(*p[:3]), rowan.from_axis_angle([0.0, 0.6, 0.8], p[3])
        return rowan.rotate(rowan.interpolate.slerp(start, end, 0.3), [1.0, 2.0, 3.0])[0, 2]

    return height, [0.3, -0.4, 0.8, 1.1]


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
def spatialmath():
    from spatialmath import SE3

    def reach(p):
        pose = SE3.Rz(p[0]) * SE3.Tx(p[1]) * SE3.RPY(p[2:5]) * SE3(0.1, 0.2, 0.3)
        return np.sum((pose.inv() * [1.0, 2.0, 3.0]) ** 3) + pose.rpy()[1]

    return reach, [0.3, 1.2, 0.1, 0.2, 0.4]


@driver
def transforms3d():
    from transforms3d import euler, quaternions

    def turned(p):
        quaternion = quaternions.mat2quat(euler.euler2mat(p[0], p[1], p[2], "rzyx"))
        return quaternions.rotate_vector([1.0, 2.0, 3.0], quaternion)[0]

    return turned, [0.3, -0.5, 0.9]
