"""For each pass, a program that it changes and one that it must leave alone."""

import copy

import numpy as np
import pytest
from handmade import MATRIX, VECTOR, applications, build, choose, find, iterate, run, total

from srcad import UnsupportedError, grad, ops
from srcad.ir import builder
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL, FLOAT, INT
from srcad.passes.aliasing import protect_outer_arrays, settle_views
from srcad.passes.copies import elide_copies
from srcad.passes.dead_code import remove_dead_code
from srcad.passes.hoisting import hoist_invariants
from srcad.passes.shifts import stop_cancelling_shifts
from srcad.passes.simplify import drop_markers, simplify
from srcad.passes.targeting import resolve_target

X = np.array([0.5, -1.5, 2.0])


def after(step, emit, *types):
    """The program once the pass has run, which must give what it gave before."""
    samples = {VECTOR: X, INT: 2, FLOAT: 1.5, BOOL: False}
    function = build(emit, *types)
    before = run(function, *copy.deepcopy([samples[type_] for type_ in types]))
    step(function.body)
    remove_dead_code(function.body)
    np.testing.assert_equal(run(function, *copy.deepcopy([samples[t] for t in types])), before)
    return function


def test_dead_code_loses_unread_values_writes_and_loops():
    def emit(x):
        with builder.stamped(None, derived=True):  # the user's own write might have to raise
            ops.store(-x, [0], 0.0)
        iterate(3, lambda i, y: -y, x)
        return x

    assert after(remove_dead_code, emit, VECTOR).body.ops == []


def test_dead_code_keeps_effects_errors_and_writes_to_arguments():
    def emit(x, n):
        ops.callback(id, [n], effect=Effect.ORDERED)
        ops.index(x, [n])
        ops.store(x, [slice(None)], 0.0)
        return n

    function = after(remove_dead_code, emit, VECTOR, INT)
    assert [len(find(function, kind)) for kind in (ops.Callback, ops.Index, ops.Store)] == [1, 1, 1]


@pytest.mark.parametrize("writes, sums", [(False, 1), (True, 2)])
def test_a_repeated_read_is_shared_unless_a_write_comes_between(writes, sums):
    def emit(x):
        first = total(x)
        if writes:
            ops.store(x, [0], 9.0)
        return first + total(x)

    assert len(find(after(simplify, emit, VECTOR), ops.Reduce)) == sums


def test_equal_results_stay_separate_arrays():
    first, second = run(after(simplify, lambda x: (-x, -x), VECTOR), X)
    assert not np.shares_memory(first, second)


def test_a_value_made_in_one_branch_is_not_used_outside_it():
    def emit(x, flag):
        return choose(flag, lambda: total(x), lambda: total(-x)) + total(x)

    assert len(find(after(simplify, emit, VECTOR, BOOL), ops.Reduce)) == 3


def test_an_extent_does_not_keep_an_array_alive():
    assert not applications(after(simplify, lambda x: ops.dim(-x, 0), VECTOR), np.negative)


@pytest.mark.parametrize("written, copies", [(None, 0), ("source", 1), ("copy", 1)])
def test_a_copy_goes_unless_a_write_could_tell(written, copies):
    def emit(x):
        arrays = {"source": x, "copy": ops.copy(x)}
        if written:
            ops.store(arrays[written], [0], 9.0)
        return total(arrays["copy"] - x)

    assert len(find(after(elide_copies, emit, VECTOR), ops.Copy)) == copies


def test_a_copy_takes_over_a_temporary_but_not_an_argument():
    assert not find(after(elide_copies, lambda x: ops.copy(-x), VECTOR), ops.Copy)
    assert find(after(elide_copies, ops.copy, VECTOR), ops.Copy)


@pytest.mark.parametrize(
    "term, is_hoisted",
    [
        (lambda x, c, i: -c, True),
        (lambda x, c, i: c * i, False),
        (lambda x, c, i: ops.index(x, [0]), False),  # it reads memory, and may be out of range
    ],
)
def test_only_harmless_invariants_leave_a_loop(term, is_hoisted):
    terms = []

    def emit(x, c):
        def step(i, y):
            terms.append(term(x, c, i))
            return y * terms[0]

        with builder.stamped(None, derived=True):
            return iterate(3, step, x)

    function = after(hoist_invariants, emit, VECTOR, FLOAT)
    assert (terms[0].op in function.body.ops) is is_hoisted


@pytest.mark.parametrize("restored, stops", [(1.0, 1), (2.0, 0), (None, 0)])
def test_a_maximum_is_constant_only_if_it_cancels(restored, stops):
    def emit(x):
        top = ops.reduce("max", x, [0])
        logarithm = ops.apply("log", total(ops.apply("exp", x - top)))
        if restored is None:
            return logarithm
        return logarithm + (top if restored == 1.0 else top * restored)

    function = build(emit, VECTOR)
    stop_cancelling_shifts(function.body)
    assert len(find(function, ops.StopGradient)) == stops


@pytest.mark.parametrize("first_row", [0, 2])
def test_a_maximum_does_not_cancel_through_a_range_that_was_written(first_row):
    def loss(z):
        rows = np.arange(3)
        rows[0] = first_row
        z = z - z.max(axis=1, keepdims=True)
        return np.sum(z[rows, [0, 1, 2]] - np.log(np.exp(z).sum(axis=1)))

    z = np.sin(np.arange(12.0)).reshape(3, 4)
    expected = -np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
    expected[[first_row, 1, 2], [0, 1, 2]] += 1
    expected[0, z[0].argmax()] += 1
    expected[first_row, z[first_row].argmax()] -= 1
    np.testing.assert_allclose(grad(loss, backend="numpy")(z), expected)


def test_markers_go_and_a_stopped_array_is_still_a_copy():
    def emit(x):
        ops.checkpoint(True)
        stopped = ops.stop_gradient(x)
        ops.checkpoint(False)
        return stopped

    function = build(emit, VECTOR)
    drop_markers(function.body)
    assert not find(function, ops.Checkpoint) and not find(function, ops.StopGradient)
    result = run(function, X)
    assert np.array_equal(result, X) and not np.shares_memory(result, X)


def flattened(order, writes):
    def emit(x):
        flat = ops.reshape(x, [ops.dim(x, 0) * ops.dim(x, 1)], view=None)
        if writes:
            ops.store(x, [0, 0], 9.0)
        return total(flat)

    function = build(emit, MATRIX)
    function.body.params[0].order = order
    settle_views(function.body)
    return function


@pytest.mark.parametrize("order, expected", [("C", 9.0), ("F", 0.0)])
def test_a_reshape_sees_a_write_where_numpys_would(order, expected):
    assert run(flattened(order, writes=True), np.zeros((5, 6), order=order)) == expected


def test_a_reshape_of_unknown_strides_is_refused_only_if_a_write_could_tell():
    assert run(flattened("", writes=False), np.ones((5, 6))) == 30.0
    with pytest.raises(UnsupportedError, match="view or a copy"):
        flattened("", writes=True)


def test_only_outer_arrays_that_are_written_are_copied():
    def emit(written, read):
        with builder.building() as inner:
            ops.store(written, [0], total(read))
            inner.results = [total(written)]
        protect_outer_arrays(inner, [])
        builder.append(inner.ops)
        return inner.results[0]

    function, x = build(emit, VECTOR, VECTOR), np.zeros(3)
    assert len(find(function, ops.Copy)) == 1
    assert run(function, x, X) == X.sum() and not x.any()


@pytest.mark.parametrize("target, expected", [("c", 2.0), ("numpy", 3.0)])
def test_only_branches_on_the_target_are_resolved(target, expected):
    def emit(x, flag):
        is_c = builder.emit(ops.TargetIn(("c",)), [], [BOOL]).result
        return choose(flag, lambda: -x, lambda: choose(is_c, lambda: x * 2.0, lambda: x * 3.0))

    function = build(emit, FLOAT, BOOL)
    resolve_target(function.body, target)
    assert len(find(function, ops.Branch)) == 1
    assert [run(function, 1.0, flag) for flag in (True, False)] == [-1.0, expected]
