"""Tuning an inertial navigation filter: a rotation matrix corrected by gravity and a compass."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1, 2)

DT = 0.01


def rotation(vector):
    angle = np.linalg.norm(vector)
    x, y, z = vector / angle
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * skew @ skew


def fn(gains, calibration, initial_bias, gyro, accel, compass, tracked):
    attitude, bias, loss = np.eye(3), initial_bias.copy(), 0.0
    for t in range(len(gyro)):
        error = np.cross(compass[t], attitude[0])
        force = np.linalg.norm(accel[t])
        if abs(force - 9.81) < 1.0:
            error += np.cross(accel[t] / force, attitude[2])
        bias -= gains[1] * DT * error
        attitude = attitude @ rotation(DT * (calibration @ gyro[t] - bias + gains[0] * error))
        loss += 3 - np.trace(tracked[t].T @ attitude)
    return loss / len(gyro)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    n = max(3, round(6000 * scale))
    tracked = np.array([rotation(v) for v in rng.normal(0, 0.1, (n, 3))])
    accel = 9.81 * tracked[:, 2] + rng.normal(0, 0.7, (n, 3))
    sensors = rng.normal(0, 0.5, (n, 3)), accel, tracked[:, 0] + rng.normal(0, 0.05, (n, 3))
    calibration = np.eye(3) + rng.normal(0, 0.02, (3, 3))
    return np.array([2.0, 0.3]), calibration, rng.normal(0, 0.05, 3), *sensors, tracked


def jax_twin():
    import jax
    import jax.numpy as jnp

    def twin(gains, calibration, initial_bias, gyro, accel, compass, tracked):
        force = jnp.linalg.norm(accel, axis=1, keepdims=True)
        up = jnp.where(jnp.abs(force - 9.81) < 1.0, accel / force, 0.0)

        def step(state, sensors):
            (attitude, bias), (rate, north, up) = state, sensors
            error = jnp.cross(north, attitude[0]) + jnp.cross(up, attitude[2])
            bias -= gains[1] * DT * error
            vector = DT * (rate - bias + gains[0] * error)
            angle = jnp.sqrt(jnp.sum(vector**2))
            x, y, z = vector / angle
            skew = jnp.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
            attitude @= jnp.eye(3) + jnp.sin(angle) * skew + (1 - jnp.cos(angle)) * skew @ skew
            return (attitude, bias), attitude

        sensors = gyro @ calibration.T, compass, up
        step = jax.checkpoint(step, prevent_cse=False)
        _, attitudes = jax.lax.scan(step, (jnp.eye(3), initial_bias), sensors)
        return 3 - jnp.sum(tracked * attitudes) / len(gyro)

    return twin
