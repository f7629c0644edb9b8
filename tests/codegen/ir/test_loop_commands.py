"""Passes and printers know a command only by what it declares."""

import pytest

from srcad_codegen.cpu.program_printer import translate
from srcad_codegen.ir.commands import Callback, Output, Routine
from srcad_codegen.ir.dependence import summarise, verdict
from srcad_codegen.ir.expressions import INT, ONE, ZERO, Affine, Buffer, Var, View
from srcad_codegen.ir.statements import Access, Alloc, For, LoopProgram

N = ONE * 100


class Reverse(Routine):
    """A routine that no pass has heard of."""

    library = "reversal"

    def access(self, position):
        return Access.READ if position else Access.WRITE

    def work(self):
        return self.views[0].shape

    def in_c(self, integer, strided):
        return f"reverse({', '.join(map(strided, self.views))});"


def row(matrix, index):
    return View(matrix, (N,), (index, ZERO), ((0, 1),))


def over_rows(own_row):
    target, source, i = Buffer("float64", (N, N)), Buffer("float64", (N, N)), Var(INT)
    written = row(target, Affine.of(i) if own_row else ZERO)
    routine = Reverse(operands=(written, row(source, Affine.of(i))))
    return target, source, For(i, ZERO, N, [routine])


@pytest.mark.parametrize("own_row", [True, False])
def test_a_loop_of_routines_is_parallel_if_each_writes_its_own_row(own_row):
    target, _, loop = over_rows(own_row)
    assert summarise([loop]).written() == [target]
    assert (verdict(loop) is not None) == own_row


def test_a_program_says_what_it_must_link():
    target, source, loop = over_rows(True)
    translation = translate(
        LoopProgram((), (), [Alloc(target), Alloc(source), loop, Output(types=())])
    )
    assert translation.links == {"reversal"}
    assert "reverse({" in translation.source


@pytest.mark.parametrize("writes", [True, False])
def test_a_callback_may_fail_and_writes_only_if_it_says_so(writes):
    array = Buffer("float64", (N,))
    callback = Callback(operands=(View.whole(array),), callback=0, site=0, types=(), writes=writes)
    summary = summarise([callback])
    assert summary.fails
    assert (array in summary.written()) == writes
