"""Iterations that keep to their own tiles of an array are independent."""

import pytest

from srcad_codegen.ir.dependence import verdict
from srcad_codegen.ir.expressions import INT, ZERO, Affine, Apply, Buffer, Load, Var, constant
from srcad_codegen.ir.statements import For, Let, Store


@pytest.mark.parametrize(
    ("size", "cap", "read_shift", "is_parallel"),
    [(16, 16, 0, True), (16, 17, 0, False), (8, 16, 0, False), (16, 16, 1, False)],
)
def test_only_tiles_that_cannot_meet(size, cap, read_shift, is_parallel):
    n, i, j, count, old = *(Var(INT, name) for name in "nijc"), Var("float64")
    array = Buffer("float64", (Affine.of(n),))
    at = Affine.of(i) * size + j
    inner = [
        Let(old, Load(array, (at + read_shift,))),
        Store(array, (at,), Apply("add", (old, constant(1, "float64")), "float64")),
    ]
    body = [
        Let(count, Apply("minimum", (Affine.of(cap), Affine.of(n) - Affine.of(i) * size), INT)),
        For(j, ZERO, Affine.of(count), inner),
    ]
    assert bool(verdict(For(i, ZERO, Affine.of(n), body))) == is_parallel
