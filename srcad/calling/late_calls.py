"""The refusals of a function that has had effects, and proves to need the other kind of call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from srcad.errors import Position, UnsupportedError
from srcad.ir.nodes import Function
from srcad.ops.calls import Callback


class FollowedTooLate(UnsupportedError):
    """Following `callee` would repeat what its call as a whole has done."""

    def __init__(self, callee: str, trail: str) -> None:
        super().__init__(
            f"`{callee}` has to be followed, which came to light after it had run as plain Python",
            "Make this call outside the function, or call what it wraps directly.",
        )
        self.trail = trail

    def explained(self, programs: Sequence[Function]) -> UnsupportedError:
        """At the line of that call."""
        lines = (op.position for program in programs for op in program.body.walk())
        call = next((line for line in lines if line and line.trail() == self.trail), self.position)
        return UnsupportedError(self.reason, self.way_out, call)


class CalledTooLate(UnsupportedError):
    """Calling `callee` as a whole would repeat its call of `helper`."""

    def __init__(self, callee: str, helper: str) -> None:
        super().__init__(
            f"`{callee}` can only run as plain Python, which came to light after its call of "
            f"`{helper}` had taken effect",
            f"Call `{callee}` outside the function, and pass its result in.",
        )
        self.callee, self.helper = callee, helper

    def explained(self, programs: Sequence[Function]) -> UnsupportedError:
        """Led by what these programs could not follow in the two functions."""
        cause, deeper = (next(_causes(name, programs), None) for name in (self.callee, self.helper))
        if cause is None:
            return UnsupportedError(self.reason, self.way_out, self.position)
        way_out = f"{cause.way_out}\nSo {self.reason}.\n{self.way_out}".strip()
        refusal = UnsupportedError(cause.reason, way_out, cause.position)
        if deeper is not None and deeper.position != cause.position:
            refusal.others = (UnsupportedError(deeper.reason, deeper.way_out, deeper.position),)
        return refusal


def _causes(qualified_name: str, programs: Sequence[Function]) -> Iterator[UnsupportedError]:
    """Why that function is called as a whole, starting with the latest program."""
    for op in (op for program in reversed(programs) for op in program.body.walk()):
        refusal = op.as_a(Callback).refusal if op.is_a(Callback) else None
        if refusal and qualified_name.rpartition(".")[2] in _entered(op.position, refusal.position):
            yield refusal


def _entered(call: Position | None, inner: Position | None) -> Iterator[str]:
    """The functions on the way from a call to a line inside it."""
    while inner is not None and inner != call:
        yield inner.function
        inner = inner.caller
