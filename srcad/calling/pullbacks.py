"""`vjp` called from Python. The pullback keeps the residuals, and runs only the reverse sweep."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from srcad import trees
from srcad.backends.executable import Run
from srcad.backends.remembered import RememberedProgram
from srcad.calling import dispatch, halves, journal
from srcad.calling.dispatch import Args, Dispatcher, Kwargs
from srcad.calling.tracebacks import with_users_frames
from srcad.devices import is_device_array
from srcad.errors import UnsupportedError
from srcad.frontend.driver import Traced
from srcad.frontend.foreign import purity
from srcad.frontend.model.recipes import Slot, map_recipe
from srcad.frontend.model.trace import Hints
from srcad.frontend.transforms import NO_SEED
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Const, Function, Value
from srcad.ir.types import OBJECT
from srcad.ops.calls import Callback
from srcad.ops.pause import Pause
from srcad.runtime.support import Surprise


@dataclasses.dataclass(eq=False)
class _Reverse:
    """The second half of a program. If it `repeats` the first, its residuals are the inputs."""

    function: Function
    plan: Any  # the recipe of the gradients
    target: str
    repeats: bool
    objects: list[Any]  # its first inputs, which the caller may change before it pulls back

    @functools.cached_property
    def run(self) -> Run:
        with compiling():
            if self.repeats:
                journal.route_effects(self.function)
            if self.target == "c":
                return RememberedProgram(self.function, lambda: None, "reverse").load()
            return dispatch.EXECUTABLES[self.target](self.function).load()

    def gradients(self, inputs: Sequence[Any]) -> Any:
        flat = self.run(*inputs)

        def leaf(part: Any) -> Any:
            return flat[part.index] if isinstance(part, Slot) else part

        return map_recipe(self.plan, leaf, lambda function, parts: function(*parts))


class _ForwardSweeps(Dispatcher):
    """Each program gives what its pause plans, then the residuals, and then its `_Reverse`."""

    defers_passes = mends_nans = False
    _has_learnt = False  # in a reverse half, whose successor has only the inputs to start from

    def trace(self, args: Args, kwargs: Kwargs, target: str, hints: Hints | None = None) -> Traced:
        traced = super().trace(args, kwargs, target, hints)
        pause = next((op for op in traced.function.body.ops if op.is_a(Pause)), None)
        if pause is None:  # it never gets so far
            return traced
        # A reverse sweep that may have to be compiled again would then want other residuals.
        may_learn = bool(traced.surprises) and halves.may_be_surprised(pause)
        may_learn |= self._has_learnt
        repeats = may_learn or target == "cuda" or halves.finds_memory_by_address(pause)
        with compiling():
            parts = (halves.repeated if repeats else halves.cut)(traced.function, pause)
        residuals = tuple(map(Slot, range(len(pause.args), len(parts.forward.body.results))))
        reverse = _Reverse(
            parts.reverse, traced.result, target, repeats, _take_objects(parts.reverse)
        )
        result = pause.as_a(Pause).plan, residuals, reverse
        return dataclasses.replace(traced, function=parts.forward, result=result)

    def after_learning(
        self, surprise: Surprise, reverse: _Reverse, inputs: Sequence[Any], args: Args
    ) -> tuple[_Reverse, list[Any]]:
        """The reverse half that expects what this one has met, and the same inputs for it."""
        old = next((v for v in self.variants if _reverse_of(v.traced) is reverse), None)
        if old is None or old.gather(args, {}) is None:
            raise UnsupportedError(
                "this pullback has to be compiled again, but what its function reads has changed",
                "Call the pullback before you change that.",
            )
        self._has_learnt = True
        new, current = self._after(surprise, old, args, {})
        kept = {step.path: value for step, value in zip(old.traced.signature.inputs, inputs)}
        steps = new.traced.signature.inputs
        learnt = _reverse_of(new.traced)
        assert learnt is not None and learnt.repeats
        return learnt, [kept.get(step.path, now) for step, now in zip(steps, current)]


def _take_objects(function: Function) -> list[Any]:
    """Make parameters of the sparse matrices, splines and the like that it holds as constants."""
    found: dict[int, tuple[Any, Value]] = {}
    for op in (op for op in function.body.walk() if op.is_a(Callback)):
        for k, arg in enumerate(op.args):
            if isinstance(arg, Const) and _is_data(type(arg.value)):
                op.args[k] = found.setdefault(id(arg.value), (arg.value, Value(OBJECT)))[1]
    function.body.params[:0] = [parameter for _, parameter in found.values()]
    return [thing for thing, _ in found.values()]


_is_data: Callable[[type], bool] = functools.lru_cache(purity.is_data)


def _reverse_of(traced: Traced) -> _Reverse | None:
    return traced.result[-1] if traced.result else None


@functools.lru_cache(maxsize=1024)
def _sweeps(twin: Dispatcher, allow_complex: bool) -> _ForwardSweeps:
    return _ForwardSweeps(twin.kind, (allow_complex,), twin.backend, replayable=True)


def linearize(
    f: Callable[..., Any], primals: tuple[Any, ...], allow_complex: bool, backend: str
) -> tuple[Any, Callable[[Any], Any]]:
    sweeps = _sweeps(dispatch.dispatcher_for(f, "sweeps", (), backend), allow_complex)
    args, effects = (f, primals), journal.Entries()
    try:
        result = sweeps.run(*sweeps.find(args, {}), args, {}, effects)
    except UnsupportedError as refusal:
        with_users_frames(refusal)
        raise
    (out, positions, outputs), kept, first = result
    again = _Again(sweeps, args, effects) if first.repeats else None
    return out, Pullback(first, kept, positions, list(map(_Model.of, outputs)), again)


class _Again(NamedTuple):
    """What it takes to repeat a forward sweep."""

    sweeps: _ForwardSweeps
    args: Args
    effects: journal.Entries


class Pullback:
    """A function from a cotangent of the result to one gradient for each primal."""

    def __init__(
        self,
        reverse: _Reverse,
        residuals: Sequence[Any],
        positions: Any,
        models: list[_Model],
        again: _Again | None,
    ) -> None:
        self._state = reverse, list(map(_preserved, residuals))
        self._objects = {id(thing): _preserved(thing) for thing in reverse.objects}
        self._positions, self._models, self._again = positions, models, again

    def __call__(self, cotangent: Any) -> Any:
        reverse, residuals = self._state
        if self._again is None:
            return self._gradients(reverse, residuals, cotangent)
        sweeps, args, entries = self._again.sweeps, self._again.args, self._again.effects.copy()
        while True:
            try:
                with journal.replaying(entries):
                    return self._gradients(reverse, residuals, cotangent)
            except Surprise as surprise:
                reverse, inputs = sweeps.after_learning(surprise, reverse, residuals, args)
                residuals = list(map(_preserved, inputs))
                self._state = reverse, residuals

    def _gradients(self, reverse: _Reverse, residuals: list[Any], cotangent: Any) -> Any:
        objects = [self._objects.get(id(thing), thing) for thing in reverse.objects]
        return reverse.gradients([*objects, *residuals, *self._seeds(cotangent)])

    def _seeds(self, cotangent: Any) -> list[Any]:
        given: list[Any] = [None] * len(self._models)
        _collect(self._positions, cotangent, given)
        return [model.seed(seed) for model, seed in zip(self._models, given)]


def _preserved(value: Any) -> Any:
    """A residual as the reverse half takes it. An array is the pullback's own already."""
    if isinstance(value, np.ndarray):
        return np.asarray(value, order="C")
    if not _is_data(type(value)):
        return value
    try:
        return copy.deepcopy(value)
    except TypeError:  # a factorisation cannot be copied, nor changed
        return value


def _collect(positions: Any, cotangent: Any, given: list[Any]) -> None:
    """Put each leaf of the cotangent where `positions` says. None stands for zeros."""
    if positions is None or cotangent is None:
        return
    ours = trees.children(positions)
    if ours is None and positions == NO_SEED:
        raise UnsupportedError(
            "cannot use a cotangent for a result that is an object",
            "Return its arrays instead, or give None.",
        )
    if ours is None:
        given[positions] = cotangent
        return
    theirs = trees.children(cotangent)
    if theirs is None or theirs.keys() != ours.keys():
        raise ValueError("a cotangent must have the same nesting of containers as the result")
    for key in ours:
        _collect(ours[key], theirs[key], given)


@dataclasses.dataclass(frozen=True)
class _Model:
    """The exact type of one result, which its cotangent is given."""

    shape: tuple[int, ...]
    is_complex: bool
    scalar_class: type | None
    allocate: Callable[[], Any] | None

    @classmethod
    def of(cls, output: Any) -> _Model:
        shape, is_complex = _shape_and_kind(output)
        if is_device_array(output):
            return cls(shape, is_complex, None, output.copy().copy)
        if isinstance(output, np.ndarray):
            return cls(shape, is_complex, None, functools.partial(np.empty, shape, output.dtype))
        return cls(shape, is_complex, type(output), None)

    def seed(self, cotangent: Any) -> Any:
        shape, is_complex = (self.shape, False) if cotangent is None else _shape_and_kind(cotangent)
        if shape != self.shape:
            raise ValueError(
                f"a cotangent of shape {shape} does not fit a result of shape {self.shape}"
            )
        if is_complex and not self.is_complex:
            raise ValueError("a complex cotangent does not fit a real value")
        cotangent = 0 if cotangent is None else cotangent
        if self.allocate is None:
            assert self.scalar_class is not None
            return self.scalar_class(cotangent)
        filled = self.allocate()
        filled[...] = cotangent
        return filled


def _shape_and_kind(value: Any) -> tuple[tuple[int, ...], bool]:
    """Its shape, and whether it is complex."""
    array = value if is_device_array(value) else np.asarray(value)
    return array.shape, array.dtype.kind == "c"
