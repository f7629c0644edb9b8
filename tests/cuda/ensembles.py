"""Pendulums that swing independently, in each of the ways that one would write them."""

import numpy as np

import srcad


def swing(angle, damping, steps):
    speed = 0.0
    for _ in range(steps):
        speed -= 0.05 * (np.sin(angle) + damping * speed)
        angle += 0.05 * speed
    return angle**2


def nested_loops(angles, damping, steps):
    total = 0.0
    for angle in angles:
        total += swing(angle, damping, steps)
    return total


def stepped_arrays(angles, damping, steps):
    speeds = np.zeros_like(angles)
    for _ in range(steps):
        speeds = speeds - 0.05 * (np.sin(angles) + damping * speeds)
        angles = angles + 0.05 * speeds
    return np.sum(angles**2)


def mapped(angles, damping, steps):
    return np.sum(srcad.vmap(lambda angle: swing(angle, damping, steps))(angles))


def while_loops(angles, damping, steps):
    total = 0.0
    for angle in angles:
        speed, time = 0.0, 0.0
        while time < 0.05 * steps:
            dt = 0.05 / (1.0 + angle**2)
            speed -= dt * (np.sin(angle) + damping * speed)
            angle += dt * speed
            time += dt
        total += angle**2
    return total
