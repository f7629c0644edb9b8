"""What is known about integers at a point in the program."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable

from srcad_codegen.ir.expressions import Affine, Var
from srcad_codegen.passes.simplify import solve

_FACTS_TRIED = 6  # for each variable, the newest
_PROOF_STEPS = 200
EXTENT_BITS = 48  # no array is longer, and no loop runs longer


@dataclasses.dataclass(eq=False)
class Span:
    depth: int
    is_open: bool = True


class Facts:
    """Linear equalities and inequalities. Each holds until its span closes."""

    def __init__(self) -> None:
        self._at_least_zero: dict[Var, list[tuple[Span, Affine]]] = collections.defaultdict(list)
        self._equal: dict[Var, list[tuple[Span, Affine]]] = collections.defaultdict(list)
        self._named: dict[Hashable, tuple[Span, Affine]] = {}
        self.bits: dict[Var, int] = {}  # an upper bound on the magnitude
        self._steps = 0

    def canonical(self, value: Affine) -> Affine:
        """The same number, in terms of the oldest variables that are known to do."""
        for var, _ in reversed(value.terms):
            for span, equal in self._equal.get(var, ()):
                if span.is_open:
                    return self.canonical(value.substitute({var: equal}))
        return value

    def assume(self, value: Affine, span: Span) -> None:
        """Learns that `value >= 0`."""
        value = self.canonical(value)
        if value.terms:
            self._at_least_zero[value.terms[-1][0]].append((span, value))

    def unify(self, difference: Affine, span: Span) -> None:
        """Learns that `difference == 0`."""
        difference = self.canonical(difference)
        if not difference.terms:
            return
        if not (solution := solve(difference)):
            self.assume(difference, span)
            self.assume(-difference, span)
            return
        var, equal = solution
        self._equal[var].append((span, equal))
        for origin, fact in self._at_least_zero.get(var, ()):
            if origin.is_open:
                self.assume(fact, max(origin, span, key=lambda inner: inner.depth))

    def proves(self, value: Affine) -> bool:
        """Whether `value >= 0` follows, by eliminating one variable after another."""
        self._steps = _PROOF_STEPS
        return self._proves(value)

    def _proves(self, value: Affine) -> bool:
        value = self.canonical(value)
        if not value.terms:
            return value.offset >= 0
        self._steps -= 1
        var, factor = value.terms[-1]
        facts = self._at_least_zero[var] = [f for f in self._at_least_zero[var] if f[0].is_open]
        usable = [fact for _, fact in facts if fact.coefficient(var) * factor > 0]
        for fact in usable[::-1][:_FACTS_TRIED] + usable[:-_FACTS_TRIED][:1]:
            rest = value * abs(fact.coefficient(var)) - fact * abs(factor)
            # Integers are whole, so `k * value > -k` is enough.
            if self._steps > 0 and self._proves(rest + (abs(fact.coefficient(var)) - 1)):
                return True
        return False

    def magnitude(self, value: Affine) -> int:
        terms = (abs(factor) << self.bits.get(var, 63) for var, factor in value.terms)
        return abs(value.offset) + sum(terms)

    def recall(self, key: Hashable) -> Affine | None:
        span, value = self._named.get(key, (None, None))
        return value if span and span.is_open else None

    def remember(self, key: Hashable, value: Affine, span: Span) -> None:
        self._named[key] = span, value
