"""Lets other code take part in a forward sweep."""

from __future__ import annotations

from srcad.analysis.storage import Storage
from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import ForwardSweep


class Observer:
    def __init__(self, storage: Storage, sweep: ForwardSweep) -> None:
        self.storage, self.sweep = storage, sweep

    def before(self, op: Op) -> None:
        """Emits whatever is to come just ahead of `op`."""

    def revised(self, op: Op, tangent: Value) -> Value:
        """The tangent to use for a result of `op`, given the one that its rule has made."""
        return tangent
