"""The loop passes on small programs that are written out directly."""

import pytest

from srcad_codegen.ir.dependence import verdict
from srcad_codegen.ir.expressions import INT, ZERO, Affine, Apply, Buffer, Const, Load, Var, cell
from srcad_codegen.ir.statements import Alloc, For, If, Let, Store, walk
from srcad_codegen.passes.fusion import fuse
from srcad_codegen.passes.simplify import simplify

N = Affine.of(Var(INT, "n"))
TWO = Const(2.0, "float64")


def vector():
    return Buffer("float64", (N,))


def doubling(target, source, write_at=0, read_at=0, combine=None, stop=N):
    """for i: target[i + write_at] (+)= 2 * source[i + read_at]"""
    i, loaded, doubled = Var(INT), Var("float64"), Var("float64")
    index = (Affine.of(i) + write_at,) if target.shape else ()
    body = [
        Let(loaded, Load(source, (Affine.of(i) + read_at,))),
        Let(doubled, Apply("multiply", (TWO, loaded), "float64")),
        Store(target, index, doubled, combine),
    ]
    return For(i, ZERO, stop, body)


def count(kind, block):
    return sum(isinstance(statement, kind) for statement in walk(block))


def test_a_loop_over_separate_elements_is_parallel():
    x = vector()
    assert verdict(doubling(x, x)).reductions == {}


@pytest.mark.parametrize("combine", [None, "add"])
def test_a_recurrence_is_not_parallel(combine):
    x = vector()
    assert verdict(doubling(x, x, write_at=1, combine=combine)) is None


def test_a_sum_is_a_reduction_but_an_overwritten_scalar_is_not():
    total = cell("float64")
    assert verdict(doubling(total, vector(), combine="add")).reductions == {total: "add"}
    assert verdict(doubling(total, vector())) is None


def test_a_temporary_between_fused_loops_becomes_a_scalar():
    temporary = vector()
    block = fuse([Alloc(temporary), doubling(temporary, vector()), doubling(vector(), temporary)])
    assert count(For, block) == 1
    assert [s.target.shape for s in walk(block) if isinstance(s, Alloc)] == [()]


def test_a_shift_in_place_keeps_its_copy():
    x, copy = vector(), vector()
    block = [Alloc(copy), doubling(copy, x, stop=N - 1), doubling(x, copy, write_at=1, stop=N - 1)]
    assert count(For, fuse(block)) == 2


def test_shifted_sums_become_one_guarded_gather():
    x, total = vector(), vector()
    sums = [doubling(total, x, write_at=k, combine="add", stop=N - 2) for k in range(3)]
    (loop,) = fuse(sums)
    assert (loop.start, loop.stop) == (ZERO, N)
    assert count(If, loop.body) == 3
    assert verdict(loop).reductions == {}


def test_a_loop_that_needs_a_finished_sum_stays_apart():
    total, x, value, i = cell("float64"), vector(), Var("float64"), Var(INT)
    reader = For(i, ZERO, N, [Let(value, Load(total)), Store(vector(), (Affine.of(i),), value)])
    assert count(For, fuse([doubling(total, x, combine="add"), reader])) == 2


@pytest.mark.parametrize(("other", "loads"), [(ZERO + 1, 0), (N, 1)])
def test_a_store_is_forwarded_only_past_stores_to_other_elements(other, loads):
    x, out, value = vector(), cell("float64"), Var("float64")
    block = [
        Store(x, (ZERO,), TWO),
        Store(x, (other,), Const(3.0, "float64")),
        Let(value, Load(x, (ZERO,))),
        Store(out, (), value),
    ]
    assert count(Let, simplify(block, closed=False)) == loads
