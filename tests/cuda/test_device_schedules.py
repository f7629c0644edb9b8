"""Cooperative loops, patches, bins, tapes, and the arithmetic that kernels may rearrange."""

import ensembles
import gpu_emulator
import numpy as np
import pytest
from costs import recorded
from device_conformance import download, launcher_with, upload

import srcad

RNG = np.random.default_rng(0)


def used_share(record):
    """How much of the memory sectors that warps move their threads asked for."""
    asked = sum(launch.global_bytes for launch in record.launches)
    return asked / (32 * sum(launch.sectors for launch in record.launches))


def rebound(u, steps):
    for _ in range(steps):
        u = u + 0.1 * np.tanh(np.roll(u, 1) - u)
    return np.sum(u**2)


def normalised(u, steps):
    u, total = u.copy(), 0.0
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - u[:-2]) ** 2
        u[0] = u[-2]
        u /= np.sqrt(np.sum(u * u))
        total += np.max(u)
    return total


@pytest.mark.parametrize("function", [rebound, normalised])
@launcher_with(SMALL_WORK=64, LARGE_LAUNCH=400)
def test_a_loop_over_large_arrays_is_one_cooperative_launch(emulated, function):
    short, long = recorded(function, RNG.random(700), 2), recorded(function, RNG.random(900), 4)
    assert len(short.launches) == len(long.launches)
    assert long.synchronisations <= 1
    assert any("sr_grid team" in source for source in long.sources)


@launcher_with(SMALL_WORK=64)
def test_blocks_that_cooperate_fail_together(emulated):
    def walked(u, index):
        u = u.copy()
        for step in range(len(index)):
            u[:] = np.sin(u[index[step]])
        return np.sum(u)

    u, index = RNG.random(500), RNG.integers(0, 500, (3, 500))
    recorded(walked, u, index)
    index[1, 499] = 500
    with pytest.raises(IndexError):
        srcad.grad(walked)(*upload((u, index)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_transpose_moves_whole_sectors(emulated, dtype):
    def loss(a, b):
        return np.sum(np.sin(a.T + b))

    for rows, columns in (3, 5), (37, 21), (64, 96):
        a, b = RNG.random((rows, columns), dtype), RNG.random((columns, rows), dtype)
        record = recorded(loss, a, b, argnums=(0, 1), counts_sectors=True)
    assert used_share(record) > 0.9


@pytest.mark.parametrize("spelling", ["nested_loops", "while_loops"])
def test_the_tapes_of_an_ensemble_are_interleaved(emulated, spelling):
    ensemble = getattr(ensembles, spelling)

    def loss(angles, steps):  # the root keeps the two sweeps in kernels of their own
        return np.sqrt(1.0 + ensemble(angles, 0.3, steps))

    angles = np.repeat(2 * RNG.random(10), 8)  # idle lanes would count as waste
    assert used_share(recorded(loss, angles, 40, counts_sectors=True)) > 0.9
    recorded(loss, 2 * RNG.random(75), 5)


def driven(angles, forces):
    total = 0.0
    for member in range(len(angles)):
        state = np.array([angles[member], 0.0])
        for step in range(1, len(forces)):
            state = state + 0.1 * np.array([state[1], forces[step] - np.sin(state[0])])
            total += state[1] ** 2
    return total


@launcher_with(SCRATCH_BYTES=1)
def test_tapes_that_do_not_fit_are_cut_at_checkpoints(emulated, monkeypatch):
    monkeypatch.setattr(gpu_emulator.machine, "MEMORY_BYTES", 200_000)  # whole tapes take 254,400
    for function in ensembles.nested_loops, ensembles.stepped_arrays:
        (launch,) = recorded(function, RNG.random(300), 0.3, 53, argnums=(0, 1)).launches
        assert launch.blocks == 3
    monkeypatch.setattr(gpu_emulator.machine, "MEMORY_BYTES", 1)
    assert "saved_" in recorded(driven, RNG.random(40), RNG.random(12)).sources[-1]


def test_rows_of_pairs_share_their_loads(emulated):
    def loss(x, y):
        return np.sum(np.sqrt(np.sum(np.cos(x[:, None] * y), axis=1) ** 2 + 1.0))

    record = recorded(loss, RNG.random(600), RNG.random(64), counts_sectors=True)
    assert used_share(record) > 3


def test_a_small_scatter_adds_in_shared_memory(emulated):
    def loss(table, index):
        return np.sum(np.sin(table[index]))

    small = recorded(loss, RNG.random(10), RNG.integers(0, 10, 3000))
    assert all(launch.atomics <= 11 * launch.blocks for launch in small.launches)
    large = recorded(loss, RNG.random(513), RNG.integers(0, 513, 3000))
    assert max(launch.atomics for launch in large.launches) >= 3000


def test_long_sums_in_single_precision_stay_accurate(emulated):
    def loss(x, gain):
        return np.sum(np.sum(x * gain, axis=1) ** 2)

    def by_batches(x, gain):
        return np.sum(np.sum(x * gain, axis=(1, 2)) ** 2)

    for function, shape in (loss, (3000, 20)), (by_batches, (4, 1000, 20)):
        x, gain = np.full(shape, 0.1, np.float32), np.ones(20, np.float32)
        results = download(srcad.value_and_grad(function, 1)(*upload((x, gain))))
        exact = srcad.value_and_grad(function, 1, backend="numpy")(x.astype(float), np.ones(20))
        for ours, theirs in zip(results, exact):
            np.testing.assert_allclose(ours, theirs, rtol=5e-7)


def test_a_sum_that_asks_for_double_precision_gets_it(emulated):
    x = np.tile(np.array([1e8, 1, -1e8, 1], np.float32), 50)
    value, _ = srcad.value_and_grad(lambda x: np.sum(x, dtype=np.float64))(upload(x))
    assert float(value) == 100


def test_only_products_that_lead_to_no_decision_are_fused(emulated):
    def polynomial(x, y):
        return np.sum((x * y - 1.0) * x)

    def rectified(x, y):
        return np.sum(np.where(x * y - 1.0 < 0, x, 0.0))

    x, y = upload((np.full(40, 1 + 2.0**-30), np.full(40, 1 - 2.0**-30)))  # x * y rounds up to 1
    with gpu_emulator.recording() as record:
        srcad.value_and_grad(polynomial)(x, y)
    assert " = fma(" in record.sources[0]
    value, gradient = srcad.value_and_grad(rectified)(x, y)
    assert float(value) == 0 and not gradient.get().any()
