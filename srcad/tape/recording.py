"""The recording scope and its reverse pass.

Every element that depends on a parameter has a *slot*: its position in one flat vector of
adjoints. Slot 0 is shared by all constants. Views, copies and writes only move slot numbers, so
nodes are needed for arithmetic alone.
"""

from __future__ import annotations

import contextlib
import enum
import math
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from srcad.errors import SrcadError

if TYPE_CHECKING:
    from srcad.tape.variable import Storage, Variable


class TapeError(SrcadError):
    """The tape is misused, or cannot follow an operation."""


class Kind(enum.Enum):
    """What the rules on a node's edges compute."""

    PARTIAL = enum.auto()  # d output / d input, element by element
    SELECTION = enum.auto()  # the same, and an input with partial 0 is discarded
    PULLBACK = enum.auto()  # the input's adjoint, given the output's as the first argument


class Edge(NamedTuple):
    slots: Any
    rule: Callable[..., Any]
    saved: list[Any]


class Node(NamedTuple):
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    kind: Kind
    edges: list[Edge]


class Parameter(NamedTuple):
    variable: Variable
    generation: int
    start: int


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[GradientTape | None] = []


_scopes = _Scopes()


def current_tape() -> GradientTape | None:
    """The tape that records this thread's operations, if any."""
    stack = _scopes.stack
    return stack[-1] if stack else None


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    """Pause recording on this thread."""
    _scopes.stack.append(None)
    try:
        yield
    finally:
        _scopes.stack.reverse()
        _scopes.stack.remove(None)
        _scopes.stack.reverse()


class GradientTape:
    """Records what is computed from `Variable`s inside its `with` block, on that thread."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._parameters: list[Parameter] = []
        self._shadows: weakref.WeakKeyDictionary[Storage, Any] = weakref.WeakKeyDictionary()
        self._snapshots: dict[Any, Any] = {}
        self._saved_bytes = 0
        self._slot_count = 1
        self._dtypes: set[np.dtype[Any]] = set()
        self._thread: int | None = None
        self._finished = False

    @property
    def node_count(self) -> int:
        """How many operations are recorded. Views, copies and writes need no node."""
        return len(self._nodes)

    @property
    def saved_bytes(self) -> int:
        """The size of the values that are kept for the reverse pass."""
        return self._saved_bytes

    def __enter__(self) -> GradientTape:
        self._require_unfinished()
        if self._thread is not None:
            raise TapeError("this tape is already recording")
        self._thread = threading.get_ident()
        _scopes.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_recording()

    def close(self) -> None:
        """End the scope and free the graph, without a reverse pass."""
        self._stop_recording()
        self._finished = True
        self._nodes, self._parameters, self._snapshots, self._saved_bytes = [], [], {}, 0
        self._shadows.clear()

    def backward(self, loss: Variable) -> None:
        """Add the gradient of `loss` to each recorded parameter's `grad`, and consume the tape."""
        self._require_unfinished()
        if not hasattr(loss, "_slots") or loss.size != 1:
            raise TapeError("`backward` needs a Variable with one element")
        if any(p.variable.data_generation != p.generation for p in self._parameters):
            raise TapeError("`set_data` replaced a parameter after this tape recorded it")
        seed = loss._slots(self)
        if seed is None and loss.requires_grad:
            raise TapeError("this loss was recorded by another tape")
        adjoints = np.zeros(self._slot_count)
        reached = np.zeros(self._slot_count, dtype=bool)
        adjoints[0 if seed is None else seed] = reached[0 if seed is None else seed] = 1
        nodes, parameters = self._nodes, self._parameters
        self.close()
        with np.errstate(all="ignore"):
            while nodes:
                _propagate(nodes.pop(), adjoints, reached)
            for variable, _, start in parameters:
                variable._accumulate(adjoints[start : start + variable.size])

    def _require_unfinished(self) -> None:
        if self._finished:
            raise TapeError("this tape is consumed or closed: record a new one")

    def _stop_recording(self) -> None:
        if self._thread is None:
            return
        if self._thread != threading.get_ident():
            raise TapeError("this tape is recording on another thread")
        _scopes.stack.remove(self)
        self._thread = None

    def _new_slots(self, count: int) -> int:
        self._slot_count += count
        return self._slot_count - count

    def _save(self, value: Any) -> Any:
        """`value` as it is at this moment. Operations that read the same value share one copy."""
        if not isinstance(value, np.ndarray):
            if isinstance(value, np.generic) and id(value) not in self._snapshots:
                self._snapshots[id(value)] = value
                self._saved_bytes += value.nbytes
            return value
        place = value.ctypes.data, value.shape, value.strides, value.dtype
        snapshot = self._snapshots.get(place)
        if snapshot is None or snapshot.tobytes() != value.tobytes():
            snapshot = self._snapshots[place] = value.copy()
            self._saved_bytes += value.nbytes
        return snapshot


def _propagate(node: Node, adjoints: np.ndarray[Any, Any], reached: np.ndarray[Any, Any]) -> None:
    """Pass a node's adjoint to its inputs.

    Only elements that the loss was computed from are `reached`. The others pass nothing on, even
    where their slope is NaN or infinite.
    """
    if node.shape:
        span = slice(node.start, node.start + math.prod(node.shape))
        adjoint, used = adjoints[span].reshape(node.shape), reached[span].reshape(node.shape)
    else:
        adjoint, used = adjoints[node.start], reached[node.start]
    if not (used.any() if node.shape else used):
        return
    live: Any
    for slots, rule, saved in node.edges:
        values = map(node.dtype.type, saved)
        if node.kind is Kind.PULLBACK:
            share, live = rule(adjoint, *values), np.True_
        else:
            partial = rule(*values)
            share = adjoint * partial
            live = used & (partial != 0) if node.kind is Kind.SELECTION else used
        if isinstance(slots, int) and not node.shape:
            if live:
                adjoints[slots] += share
                reached[slots] = True
            continue
        slots, share, live = np.broadcast_arrays(slots, share, live)
        slots = slots[live]
        np.add.at(adjoints, slots, share[live])
        reached[slots] = True
