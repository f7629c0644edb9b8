"""What each rank runs under mpiexec. A failed assertion aborts them all."""

import copy
import threading
from unittest import mock

import gpu_emulator
import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

import srcad
from srcad import distributed
from srcad.distributed import allreduce, data_parallel

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
TOTAL = SIZE * (SIZE + 1) // 2


def loss(params, x, y):
    return np.sum((np.tanh(x @ params["w"]) + params["b"] - y) ** 2)


def loss_and_residuals(params, x, y):
    return loss(params, x, y), x @ params["w"] - y


def problem():
    rng = np.random.default_rng(0)
    return {"w": rng.normal(size=5), "b": 0.3}, rng.normal(size=(25, 5)), rng.normal(size=25)


def shards_match_one_process():
    params, x, y = problem()
    local = srcad.value_and_grad(loss, backend="numpy")
    value, gradient = local(params, x, y)
    for op, divisor in [("sum", 1), ("mean", SIZE)]:
        got_value, got = data_parallel(local, op=op)(params, x[RANK::SIZE], y=y[RANK::SIZE])
        assert_allclose(got_value, value / divisor, rtol=1e-12)
        for name in params:
            assert_allclose(got[name], gradient[name] / divisor, rtol=1e-12)


def aux_stays_local():
    params, x, y = problem()
    shard = x[RANK::SIZE], y[RANK::SIZE]
    expected = shard[0] @ params["w"] - shard[1]
    options = {"has_aux": True, "backend": "numpy"}
    (value, aux), _ = data_parallel(srcad.value_and_grad(loss_and_residuals, **options))(
        params, *shard
    )
    assert_allclose(value, loss(params, x, y))
    assert_allclose(aux, expected)
    _, aux = data_parallel(srcad.grad(loss_and_residuals, **options))(params, *shard)
    assert_allclose(aux, expected)


def trees_keep_their_structure_and_types():
    mine = RANK + 1
    entries = [
        ("strided", np.full((4, 6), float(mine))[::2].T),
        ("nested", [np.full(2, mine, np.float32), (None, float(mine), np.float32(mine))]),
        ("half", np.full((), mine, np.float16)),
        ("empty", np.zeros((0, 3))),
        ("count", mine),
    ]
    total = allreduce(dict(entries[:: -1 if RANK else 1])).wait()
    assert_array_equal(total["strided"], np.full((6, 2), float(TOTAL)), strict=True)
    assert_array_equal(total["nested"][0], np.full(2, TOTAL, np.float32), strict=True)
    assert_array_equal(total["half"], np.full((), TOTAL, np.float16), strict=True)
    assert [type(leaf) for leaf in total["nested"][1]] == [type(None), float, np.float32]
    assert total["empty"].shape == (0, 3)
    assert total["count"] == TOTAL
    assert allreduce(mine, op="mean").wait() == TOTAL / SIZE


def allreduce_returns_before_the_other_ranks_call_it():
    if RANK > 0:
        WORLD.recv(source=RANK - 1)
    mine = np.full(100_000, RANK + 1.0)
    first, second = allreduce(mine), allreduce(2 * mine)
    mine[:] = np.nan
    if RANK < SIZE - 1:
        WORLD.send(None, dest=RANK + 1)
    for handle, factor in [(first, 1), (second, 2)][:: -1 if RANK else 1]:
        assert_array_equal(handle.wait(), factor * TOTAL)


def copies_and_projections_share_one_result():
    pending = allreduce({"w": np.ones(2)})
    twin, part = copy.deepcopy(pending), pending.map(lambda tree: tree["w"])
    seen = []
    threads = [threading.Thread(target=lambda: seen.append(part.wait())) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [w is twin.wait()["w"] for w in seen] == [True] * 3
    assert part.map(np.sum).wait() == 2 * SIZE
    copy.copy(pending).replace({"w": np.zeros(2)})
    assert part.map(np.sum).wait() == twin.wait()["w"][0] == 0


def a_dropped_or_replaced_handle_holds_nobody_up():
    pending = allreduce(np.ones(100_000))
    if RANK == 0:
        pending.replace(7.0)
    assert np.all(pending.wait() == (SIZE if RANK else 7.0))
    allreduce(np.ones(3))
    assert allreduce(1.0).wait() == SIZE


def a_failure_on_one_rank_reaches_all():
    def fragile(x, is_broken):
        if is_broken:
            raise ValueError("bad shard")
        return x

    step = data_parallel(fragile)
    with pytest.raises(ValueError if RANK == 1 else srcad.SrcadError, match="bad shard"):
        step(np.ones(3), RANK == 1)
    assert_array_equal(step(np.ones(3), False), SIZE)


def layouts_that_differ_are_an_error_on_all():
    for odd in [np.ones((3, 2)), np.ones(100_000), np.ones((2, 3), np.float32), None]:
        with pytest.raises(srcad.SrcadError, match=r"\['w'\].* on rank 1"):
            allreduce({"w": odd if RANK == 1 else np.ones((2, 3))}).wait()
    with pytest.raises(ValueError, match="max"):
        allreduce(1.0, op="max")


def large_buffers_go_in_pieces():
    channel = WORLD.Get_attr(distributed._channel_key())
    with (
        mock.patch.object(distributed, "_PIECE", 4),
        mock.patch.object(channel, "comm", mock.Mock(wraps=channel.comm)) as comm,
    ):
        total = allreduce([np.arange(7.0) * (RANK + 1), np.ones(3)]).wait()
    assert [call.args[1].size for call in comm.Iallreduce.call_args_list[1:]] == [4, 4, 2]
    assert_array_equal(total[0], np.arange(7.0) * TOTAL)
    assert_array_equal(total[1], SIZE)


def other_communicators():
    half = WORLD.Split(RANK % 2)
    assert allreduce(1.0, half).wait() == half.size
    half.Free()


def device_arrays_are_staged_through_the_host():
    if not gpu_emulator.available():
        return
    assert not distributed._is_cuda_aware()
    with gpu_emulator.installed() as cupy:
        pending = allreduce([cupy.asarray(np.full((2, 2), RANK + 1.0)), 1.0])
        on_device, on_host = pending.wait()
        assert_array_equal(on_device.get(), np.full((2, 2), float(TOTAL)), strict=True)
        assert on_host == SIZE
        with gpu_emulator.recording() as record:
            pending.replace([on_device, 0.0])
        assert not record.synchronisations


SCENARIOS = [
    allreduce_returns_before_the_other_ranks_call_it,
    trees_keep_their_structure_and_types,
    copies_and_projections_share_one_result,
    a_dropped_or_replaced_handle_holds_nobody_up,
    a_failure_on_one_rank_reaches_all,
    layouts_that_differ_are_an_error_on_all,
    large_buffers_go_in_pieces,
    other_communicators,
    device_arrays_are_staged_through_the_host,
    shards_match_one_process,
    aux_stays_local,
]

if __name__ == "__main__":
    for scenario in SCENARIOS:
        scenario()
    finished = WORLD.gather(RANK)
    if RANK == 0:
        print(f"{len(finished)} ranks finished")
