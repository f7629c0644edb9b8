"""What the reverse sweep keeps: the least tape, one old value for each write, and dense lists."""

import numpy as np
import pytest

import srcad

RNG = np.random.default_rng(0)


def saved_bytes(function, *args):
    srcad.check(function, *args, argnums=(0, 1), backend="numpy")
    report = srcad.grad(function, argnums=(0, 1), backend="numpy").explain(*args)
    return sum(entry.size for entry in report.saved)


def front(h, rate, steps):
    h = h.copy()
    for _ in range(steps):
        across, down = h[1:-1, 2:] - h[1:-1, :-2], h[2:, 1:-1] - h[:-2, 1:-1]
        twist = h[2:, 2:] - h[:-2, :-2]
        h[1:-1, 1:-1] += rate * (across * down + twist * across**2)
    return np.sum(h**2)


def two_stages(h, rate, steps):
    h = h.copy()
    for _ in range(steps):
        before = h[1:, 1:] - h[:-1, :-1]
        h *= 0.9
        across, down, twist = (
            h[1:, 1:] - h[1:, :-1],
            h[1:, 1:] - h[:-1, 1:],
            h[:-1, 1:] + h[1:, :-1],
        )
        h[1:, 1:] += rate * (across * down + twist * before)
    return np.sum(h**2)


def corners(h, rate, steps):
    h = h.copy()
    for _ in range(steps):
        h[:5, :5] += rate * (h[1:6, :5] + 1) * (h[:5, 1:6] + 2) * (h[1:6, 1:6] + 3)
    return np.sum(h**2)


@pytest.mark.parametrize(("function", "grids"), [(front, 1), (two_stages, 2), (corners, 0.6)])
def test_a_loop_saves_the_least_that_is_enough(function, grids):
    h = RNG.random((16, 16))
    assert saved_bytes(function, h, 0.01, 10) <= (grids * 10 + 1) * h.nbytes


def test_a_later_write_to_the_whole_array_does_not_make_reads_copies():
    def mixed(x, weights):
        x = x.copy()
        for i in range(1, len(x)):
            for p in range(x.shape[1]):
                x[i, p] += np.dot(weights[:i], x[:i, p])
        x *= 0.5
        return np.sum(x**2)

    text = srcad.grad(mixed, argnums=(0, 1)).source(x := RNG.random((9, 7)), RNG.random(9))
    assert "old_x" in text
    srcad.check(mixed, x, RNG.random(9), argnums=(0, 1), backend="numpy")


def trajectory(y, steps):
    track = [y]
    for _ in range(steps):
        track.append(np.sin(track[-1]) * len(track))
        track.append(track[-1] + track[-3 if len(track) > 2 else 0])
    track.append(2 * y)
    return np.sum(np.array(track) ** 2)


def changed_later(y, steps):
    track = []
    for _ in range(steps):
        y = np.sin(y)
        track.append(y)
    y *= 3.0
    return np.sum(np.array(track) ** 2)


def sometimes(y, steps):
    track = []
    for i in range(steps):
        y = np.sin(y)
        if i % 2:
            track.append(y)
    return np.sum(np.array(track) ** 2)


@pytest.mark.parametrize(
    ("function", "is_dense"), [(trajectory, True), (changed_later, False), (sometimes, False)]
)
def test_a_list_of_small_arrays_is_one_array(function, is_dense):
    y = RNG.random(3)
    srcad.check(function, y, 4, backend="numpy")
    assert ("Shadows" not in srcad.grad(function).source(y, 4)) == is_dense


def test_the_items_of_a_dense_list_keep_their_own_shapes():
    def stretching(x, rates, steps):
        y = 2.0 * x[len(x) - 1 :]
        states = [y]
        for _ in range(steps):
            y = np.sin(y) * rates
            states.append(y)
        return np.sum(states[0]) * len(states[0]) + np.sum(states[-1] ** 2)

    args = RNG.random(6), RNG.random(7), 3
    srcad.check(stretching, *args, argnums=(0, 1), backend="c")
    assert "Shadows" not in srcad.grad(stretching, argnums=(0, 1)).source(*args)


def test_a_dense_list_still_checks_its_indices():
    def early(y, steps):
        track = []
        for i in range(steps):
            track.append(y * i)
            y = y + track[1]
        return y.sum()

    with pytest.raises(IndexError, match="out of range"):
        srcad.grad(early, backend="numpy")(RNG.random(3), 4)


def test_short_axes_of_a_large_call_are_fixed_until_they_change():
    def misfit(w, x):
        return np.sum(np.tanh(x * w))

    g = srcad.grad(misfit, backend="c")
    for rows, columns in ((300, 6), (400, 6), (300, 7), (500, 9), (300, 6)):
        w, x = RNG.random(columns), RNG.random((rows, columns))
        np.testing.assert_allclose(g(w, x), np.sum(x / np.cosh(x * w) ** 2, axis=0))
    assert len(g._dispatcher.variants) == 2


def test_one_of_two_copies_around_a_reshape_stays():
    def mixed(a):
        v = a[1]
        for _ in range(3):
            v = a @ v
            a[:, 1:].T[...] += np.sin(a[:, :-1].T.reshape(-1)[::-1].reshape(5, -1))
        return np.sum(a)

    srcad.check(mixed, np.asfortranarray(RNG.random((6, 6))), backend="numpy")


@pytest.mark.parametrize(("rows", "is_fixed"), [(300, True), (40, False)])
def test_captured_data_makes_a_call_large(rows, is_fixed):
    data = RNG.random((rows, 7))
    g = srcad.grad(lambda w: np.sum(np.tanh(data * w)))
    assert (", 0, 7, " in g.source(RNG.random(7), target="c")) == is_fixed


def test_short_axes_stay_free_where_they_would_unroll_loops():
    def pairs(points, data):
        return np.sum(np.array([[np.cos(a - b) for a in points] for b in points])) * data.sum()

    text = srcad.grad(pairs).source(RNG.random(12), RNG.random(2000), target="c")
    assert text.count("cos(") < 12


def intervals(weight, scale):
    n = len(weight)
    z = np.ones((n + 1, n + 1))
    for span in range(2, n + 1):
        for i in range(n - span + 1):
            total = z[i, i + span - 1]
            for k in range(i, i + span - 1):
                total += z[i, k] * weight[k, i + span - 1] * z[k + 1, i + span - 1]
            z[i, i + span] = scale * total
            z[i, i] *= 0.9  # which later turns read
    return np.log(z[0, n])


def test_a_table_is_restored_where_its_reads_outnumber_its_writes():
    args = RNG.random((6, 6)), 0.7
    srcad.check(intervals, *args, argnums=(0, 1), backend="numpy")
    assert "old_z" in srcad.grad(intervals, (0, 1), backend="numpy").source(*args)
