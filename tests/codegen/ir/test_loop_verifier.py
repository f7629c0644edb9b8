"""The verifier accepts a sound loop program, and names each planted fault."""

import pytest

from srcad_codegen.ir.commands import Output
from srcad_codegen.ir.expressions import INT, ONE, TRUE, ZERO, Affine, Buffer, Const, Load, Var
from srcad_codegen.ir.statements import Alloc, For, If, Let, Release, Store
from srcad_codegen.ir.verifier import MalformedLoops, run_passes, verify

END = Output(types=())
TWO = Const(2.0, "float64")
X, ROW = Var(INT, "i"), Buffer("float64", (ONE + 3,))
VALUE = Var("float64")
FILL = Store(ROW, (Affine.of(X),), TWO)
LOOP = For(X, ZERO, ONE + 3, [FILL])


def test_a_sound_program_passes():
    verify([Alloc(ROW), LOOP, Let(VALUE, Load(ROW, (ZERO,))), Release(ROW), END])


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ([LOOP], "not defined"),
        ([Alloc(ROW), LOOP, FILL], "not defined"),
        ([If(TRUE, [Alloc(ROW)]), LOOP], "not defined"),
        ([Alloc(ROW), Release(ROW), LOOP], "not defined"),
        ([Alloc(ROW), If(TRUE, [Release(ROW)])], "outside its own block"),
        ([Let(VALUE, TWO), Let(VALUE, TWO)], "defined twice"),
        ([Alloc(ROW), Store(ROW, (), TWO)], "another rank"),
        ([Let(X, TWO)], "given a float64"),
        ([If(TWO, [])], "a condition"),
    ],
)
def test_a_fault_is_found(body, fault):
    with pytest.raises(MalformedLoops, match=fault):
        verify([*body, END])


def test_the_pass_at_fault_is_named():
    def drop_first(body):
        return body[1:]

    with pytest.raises(MalformedLoops, match="after drop_first"):
        run_passes([Alloc(ROW), LOOP, END], list, drop_first)
