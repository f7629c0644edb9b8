"""Finds, or compiles, the program that fits a call, and runs it."""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import operator
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from srcad import ops, passes, trees
from srcad.backends import progress
from srcad.backends.c import CExecutable
from srcad.backends.cuda import CudaExecutable
from srcad.backends.executable import Executable, Run
from srcad.backends.numpy import NumpyExecutable
from srcad.backends.remembered import RememberedProgram
from srcad.calling import journal, nans
from srcad.calling.changes import Change, first_change
from srcad.calling.late_calls import CalledTooLate, FollowedTooLate
from srcad.calling.tracebacks import with_users_frames
from srcad.calling.variants import Variant
from srcad.calling.watching import SettingsChanged, Watch
from srcad.devices import is_device_array
from srcad.errors import BackendError, SrcadError, UnsupportedError
from srcad.frontend import driver
from srcad.frontend.driver import Traced
from srcad.frontend.foreign import reach
from srcad.frontend.model import outer_changes, registry, short_axes
from srcad.frontend.model.signature import Path, Step, same_value
from srcad.frontend.model.trace import CAREFUL, Effort, Hints, Purpose
from srcad.frontend.model.values import Place
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Function
from srcad.runtime import cleanups
from srcad.runtime.support import Surprise
from srcad_codegen.toolchain import loader

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
EXECUTABLES: dict[str, Callable[[Function], Executable]] = {
    "numpy": NumpyExecutable,
    "c": CExecutable,
    "cuda": CudaExecutable,
}
BACKENDS = ("auto", *EXECUTABLES)
ENTRY_POINTS: dict[str, Callable[..., Any]] = {}  # the library's transformations, by kind
MAX_VARIANTS = 64  # signatures kept for one function; the least recently used goes first
_RECENT_VARIANTS = 4  # searched for captured things that change; all would make compiling quadratic
MAX_SURPRISES = 200  # recompilations within one call
SECOND_TRIES = 3
WARNING_AFTER = 10  # compilations for one and the same reason
_reported: set[str] = set()  # why "auto" has used NumPy since it last loaded native code


class _NaNsFound(Surprise):
    """The results hold NaNs, for which a more careful program may find slopes of zero."""


class Dispatcher:
    """Compiles the library's transformation `kind`. Each call's first argument is the function."""

    defers_passes = True  # a subclass whose `trace` needs their result cannot leave them out
    mends_nans = True

    def __init__(
        self, kind: str, options: Args, backend: str, replayable: bool, debugs_nans: bool = False
    ) -> None:
        self.kind, self._options, self.backend = kind, options, backend
        self.variants: list[Variant] = []
        self._replayable = replayable
        self._volatile: set[Path] = set()
        self._short_axes = short_axes.Guess()
        self._debugs_nans = debugs_nans
        self._causes = collections.Counter[str]()
        self._stops: set[Hashable] = set()
        self._has_warned = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.run(*self.find(args, kwargs), args, kwargs)
        except UnsupportedError as refusal:
            with_users_frames(refusal)
            raise

    def find(self, args: Args, kwargs: Kwargs) -> tuple[Variant, list[Any]]:
        found = self._lookup(args, kwargs)
        if found is None:
            with compiling():
                found = self._lookup(args, kwargs) or self._compile(
                    args, kwargs, self._fresh_hints(args, kwargs), self._change(args, kwargs)
                )
        return found

    def run(
        self,
        variant: Variant,
        inputs: list[Any],
        args: Args,
        kwargs: Kwargs,
        entries: journal.Entries | None = None,
    ) -> Any:
        if entries is None and not variant.needs_no_watching:
            entries = journal.Entries()
        variant, flat = self._finish(variant, inputs, args, kwargs, entries)
        if variant.second_tries and (lost := nans.count(flat)):
            entries = journal.Entries() if entries is None else entries
            return self._with_care(variant, inputs, args, kwargs, entries, lost)
        return variant.result(flat)

    def _with_care(
        self,
        plain: Variant,
        inputs: list[Any],
        args: Args,
        kwargs: Kwargs,
        entries: journal.Entries,
        lost: int,
    ) -> Any:
        """Run a call again by the program that takes care. If that has fewer NaNs, it stays."""
        entries.start_over()
        try:
            careful = self._after(_NaNsFound("a NaN"), plain, args, kwargs, entries)
            variant, flat = self._finish(*careful, args, kwargs, entries)
        except Exception:  # its nudges may have left the domain of a solver, and the NaNs stand
            entries.start_over()
            variant, flat = self._finish(plain, inputs, args, kwargs, entries)
        if nans.count(flat) >= lost:
            plain.second_tries -= 1
            self._prefer(plain)
        return variant.result(flat)

    def _finish(
        self,
        variant: Variant,
        inputs: list[Any],
        args: Args,
        kwargs: Kwargs,
        entries: journal.Entries | None,
    ) -> tuple[Variant, Sequence[Any]]:
        """The program that got to the end, and its flat results."""
        if entries is None or variant.needs_no_watching:
            return variant, variant.run(*inputs)
        watch = Watch(variant.traced, args, kwargs)
        abandoned: list[Function] = []
        for _ in range(MAX_SURPRISES):
            if variant.calls_opaque_code and not entries.is_complete:
                entries.inputs.start(inputs)
            to_undo = variant.traced.written if variant.may_be_repeated else []
            originals = [(inputs[k], inputs[k].copy()) for k in to_undo]
            watch.traced = variant.traced
            changes = variant.traced.changes_outside or variant.traced.writes_outside
            try:
                with journal.replaying(entries, watch, not variant.has_finished, changes):
                    flat = variant.run(*inputs)
            except Surprise as surprise:
                last, abandoned = surprise, [variant.traced.function]
                entries.forget_trapped_error()
                entries.take_back_stores()
                _restore(originals)
                variant, inputs = self._after(surprise, variant, args, kwargs, entries)
                continue
            except (CalledTooLate, FollowedTooLate) as refusal:
                raise refusal.explained([*abandoned, variant.traced.function]) from None
            except cleanups.FAILURES as error:
                is_lost = variant.stores_changes and not entries.ends_with_store
                if is_lost and not isinstance(error, SrcadError):
                    entries.take_back_stores()
                    _restore(originals)
                    is_lost = not self._stores_before(error, variant, args, kwargs, entries)
                cleanups.finish(error)
                if isinstance(error, AttributeError):  # opaque code may have added it
                    watch.refuse_if_stale(entries)
                if is_lost and not isinstance(error, SrcadError):
                    reason = f"cannot keep the changes made before this error: {error}"
                    way_out = "Test for the condition with `if`, and raise the error yourself."
                    raise UnsupportedError(reason, way_out) from error
                raise
            variant.has_finished = entries.is_complete = True
            watch.refuse_if_stale(entries)
            return variant, flat
        raise UnsupportedError(last.reason, last.way_out, last.position)

    def _stores_before(
        self,
        error: BaseException,
        variant: Variant,
        args: Args,
        kwargs: Kwargs,
        made: journal.Entries,
    ) -> bool:
        """An operation has failed before the program stored its changes to outside objects. Repeat
        the run with a program that stores them as it goes, and say whether that has worked."""
        cleanups.note_stores(True)
        try:
            inputs = variant.storing.gather(args, kwargs) if variant.storing else None
            if (
                not variant.storing
                or inputs is None
                or variant.storing.hints.failure is not type(error)
            ):
                hints = variant.hints.copy()
                hints.stores_early, hints.failure = True, type(error)
                with compiling():
                    variant.storing, inputs = self._add(args, kwargs, hints, variant.target)
                    self.variants.remove(variant.storing)
            with journal.replaying(made):
                variant.storing.run(*inputs)
        except cleanups.FAILURES as again:
            return type(again) is type(error) and cleanups.has_stored()
        return False

    def _lookup(
        self, args: Args, kwargs: Kwargs, hints: Hints | None = None
    ) -> tuple[Variant, list[Any]] | None:
        for variant in self.variants:
            if hints is not None and variant.hints.lessons != hints.lessons:
                continue
            inputs = variant.gather(args, kwargs)
            if inputs is not None:
                self._prefer(variant)
                return variant, inputs
        return None

    def _prefer(self, variant: Variant) -> None:
        if variant is not self.variants[0]:
            self.variants = [variant, *(other for other in self.variants if other is not variant)]

    def _after(
        self,
        surprise: Surprise,
        variant: Variant,
        args: Args,
        kwargs: Kwargs,
        made: Sequence[journal.Entry] = (),
    ) -> tuple[Variant, list[Any]]:
        """The program that expects what a run has just met."""
        hints = variant.hints.copy()
        hints.called |= {entry.trail for entry in made}
        if variant.has_finished:
            hints.effort = Effort()
        if isinstance(surprise, SettingsChanged):
            hints.live.update(surprise.paths)
            stop: Place = ("live", *surprise.paths)
            purpose: Purpose = "value"
            seen = True
        elif isinstance(surprise, _NaNsFound):
            stop, purpose, seen = CAREFUL, "value", True
        else:
            (stop, purpose), seen = variant.traced.surprises[surprise.site], surprise.value
        hints.learn(stop, purpose, seen)
        place = f" at {surprise.position.label()}" if surprise.position else ""
        change = Change(f"a type or a value that the program meets{place}")
        # The first visit to each place is expected, and a line may hold many places. So are
        # the steps by which one call finds how deep its recursion goes.
        is_repeat = self._visit(stop) and purpose != "depth"
        with compiling():
            if found := self._lookup(args, kwargs, hints):
                return found
            # The program that has stopped may not have got as far as reading what has changed.
            hints.volatile |= self._fresh_hints(args, kwargs).volatile
            return self._compile(args, kwargs, hints, change, is_repeat)

    def _visit(self, place: Hashable) -> bool:
        """Whether a run has stopped at `place` before."""
        is_repeat = place in self._stops
        self._stops.add(place)
        return is_repeat

    def _change(self, args: Args, kwargs: Kwargs) -> Change | None:
        if not self.variants:
            return None
        return first_change(self.variants[0].traced.signature, args, kwargs)

    def _compile(
        self, args: Args, kwargs: Kwargs, hints: Hints, change: Change | None, counts: bool = True
    ) -> tuple[Variant, list[Any]]:
        name = f"{self.kind}({getattr(args[0], '__name__', 'function')})"
        if change and counts and not change.is_other_code and not self._has_warned:
            self._causes[change.subject] += 1
            if self._causes[change.subject] == WARNING_AFTER:
                self._has_warned = True
                _warn(
                    f"srcad keeps compiling {name} again, because {change.subject} keeps "
                    "changing. Keep it the same, or pass what changes as a number or an array."
                )
        with progress.reported(name, str(change or "the first call")):
            return self._add(args, kwargs, hints)

    def _fresh_hints(self, args: Args, kwargs: Kwargs) -> Hints:
        """A captured number or object that has changed once becomes an input from then on."""
        for variant in self.variants[:_RECENT_VARIANTS]:
            for step in variant.traced.signature.steps:
                if not step.is_argument and _has_changed(step, args, kwargs):
                    self._volatile.add(step.path)
        return Hints(volatile=self._volatile, observed={CAREFUL: True} if self._debugs_nans else {})

    def trace(self, args: Args, kwargs: Kwargs, target: str, hints: Hints | None = None) -> Traced:
        traced = self._read(args, kwargs, target, hints or self._known_hints(args, kwargs))
        self._optimise(traced.function, target)
        return traced

    def _read(self, args: Args, kwargs: Kwargs, target: str, hints: Hints) -> Traced:
        stem = getattr(args[0], "__name__", "function").strip("<>")
        name = stem if self.kind == "jit" else f"{stem}_{self.kind}"
        self._short_axes.apply(hints.static, args[0], (args[1:], kwargs), target)
        leading = driver.FIRST_ARGUMENT, *self._options
        with compiling(), progress.stage("reading and differentiating"):
            entry, is_native = ENTRY_POINTS[self.kind], target in ops.NATIVE
            return driver.trace_call(entry, leading, args, kwargs, name, hints, is_native)

    def _optimise(self, function: Function, target: str) -> None:
        with compiling(), progress.stage("optimising"):
            passes.finish(function, target, keeps_functions=not self._debugs_nans)

    def _known_hints(self, args: Args, kwargs: Kwargs) -> Hints:
        found = self._lookup(args, kwargs)
        return found[0].hints.copy() if found else Hints(volatile=self._volatile)

    def target_for(self, args: Args, kwargs: Kwargs) -> str:
        if self.backend != "auto":
            return self.backend
        if found := self._lookup(args, kwargs):
            return found[0].target
        leaves, _ = trees.flatten((args[1:], kwargs))
        if any(map(is_device_array, leaves)):
            return "cuda"
        return "numpy" if loader.obstacle() else "c"

    def _add(
        self, args: Args, kwargs: Kwargs, hints: Hints, target: str = ""
    ) -> tuple[Variant, list[Any]]:
        target = target or self.target_for(args, kwargs)
        if target == "c" and self._debugs_nans:
            target = "numpy"
        if target == "c":
            loader.prepare()
        rules_version = registry.RULES_VERSION["version"]
        modules = len(sys.modules)
        is_deferred = target == "c" and self.defers_passes
        traced = (self._read if is_deferred else self.trace)(args, kwargs, target, hints)
        if _uses_device(traced) and target != "cuda":
            if self.backend != "auto":
                raise BackendError(
                    f'backend="{target}" cannot run on CuPy arrays: use "cuda" or "auto"'
                )
            return self._add(args, kwargs, hints, "cuda")
        if self.backend == "auto" and target == "numpy" and (obstacle := loader.obstacle()):
            _report_fallback(obstacle)
        stores = any(map(outer_changes.is_store, traced.function.body.walk()))
        # A change that is undone again needs no store, but an error in between keeps it.
        stores |= traced.changes_outside and (bool(traced.surprises) or self.kind == "jit")
        stores |= traced.cleans_up_outside
        has_effects = any(op.effect.is_observable for op in traced.function.body.walk())
        is_mendable = self.mends_nans and target != "cuda" and not traced.written
        is_mendable &= hints.is_singular and CAREFUL not in hints.observed
        try:
            # Only a NaN that is likely to be false is worth the cost of a journal.
            repeats = stores or (is_mendable and hints.has_roots and has_effects)
            repeats |= bool(hints.called)  # it takes over from a run that has had effects
            run, (is_journaled, is_opaque) = self._load(traced, target, is_deferred, repeats)
        except BackendError as error:
            if self.backend != "auto" or target != "c":
                raise
            _report_fallback(str(error))
            return self._add(args, kwargs, hints, "numpy")
        if target == "c":
            _reported.clear()
        if traced.has_cleanups:
            run = cleanups.with_cleanups(run, postpones=stores)
        tries = SECOND_TRIES if is_mendable and (is_journaled or not has_effects) else 0
        variant = Variant(
            traced, target, hints, run, is_journaled, is_opaque, rules_version, stores, tries
        )
        inputs = variant.gather(args, kwargs)
        if inputs is None and len(sys.modules) != modules:
            # Compiling has imported something, and libraries look at what has been imported.
            return self._add(args, kwargs, hints, target)
        if inputs is None:
            raise UnsupportedError(
                "something that the function reads changes each time it is read",
                "Read it once, outside the function.",
            )
        # Those from before the latest rule fit no call, and would keep their functions alive.
        usable = [other for other in self.variants if other.rules_version == rules_version]
        self.variants = [variant, *usable[: MAX_VARIANTS - 1]]
        return variant, inputs

    def _load(
        self, traced: Traced, target: str, is_deferred: bool, repeats: bool
    ) -> tuple[Run, tuple[bool, bool]]:
        """Also says whether the program keeps a journal, and whether it calls opaque code."""
        function = traced.function
        may_be_rerun = bool(traced.surprises) or self._replayable or repeats

        def finish() -> tuple[bool, bool]:
            try:
                if is_deferred:
                    self._optimise(function, target)
                is_opaque = any(map(reach.is_watched, function.body.walk()))
                return (may_be_rerun or is_opaque) and journal.route_effects(function), is_opaque
            except BaseException:  # a cached program gets here late, and is now half rewritten
                self.variants = [v for v in self.variants if v.traced.function is not function]
                raise

        if target == "c":
            program = RememberedProgram(function, finish, (is_deferred, may_be_rerun))
            facts, load = program.facts, program.load
        elif self._debugs_nans and target == "numpy":
            derivatives = nans.derivatives_in(traced.result, self.kind, self._options)
            facts, load = finish(), functools.partial(nans.load, function, derivatives)
        else:
            facts, load = finish(), EXECUTABLES[target](function).load
        with progress.stage("generating and building"):
            return load(), facts


def _restore(originals: list[tuple[Any, Any]]) -> None:
    for array, original in originals:
        if getattr(array.flags, "writeable", True):  # a branch may only have chosen it
            array[...] = original


def _has_changed(step: Step, args: Args, kwargs: Kwargs) -> bool:
    """Whether a captured thing has become another of the same type."""
    try:
        for kind, expected in step.checks:
            if kind in ("is", "equal"):
                now = step.fetched(args, kwargs)
                is_same = operator.is_ if kind == "is" else same_value
                if type(now) is type(expected) and not is_same(now, expected):
                    return True
    except Exception:  # what it led to is gone, which is no change of a value
        pass
    return False


def _report_fallback(reason: str) -> None:
    if reason not in _reported:
        _reported.add(reason)
        _warn(f"srcad is using NumPy, which is slower, because {reason}")


def _warn(message: str) -> None:
    """Points at the nearest line outside srcad."""
    here = inspect.currentframe()
    packages = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(here))
    own = itertools.takewhile(lambda name: str(name).partition(".")[0] == "srcad", packages)
    warnings.warn(message, RuntimeWarning, stacklevel=1 + len(list(own)))


def _uses_device(traced: Traced) -> bool:
    arrays = [
        step
        for step in traced.signature.inputs
        if hasattr(step.example, "flags") and not np.isscalar(step.example)
    ]
    on_device = [step for step in arrays if is_device_array(step.example)]
    if on_device and any(step.is_argument and step not in on_device for step in arrays):
        raise BackendError(
            "the arguments mix NumPy and CuPy arrays: move them all with `cupy.asarray` or "
            "`cupy.asnumpy`"
        )
    return bool(on_device)


def dispatcher_for(
    function: Any, kind: str, options: Args, backend: str, replayable: bool = False
) -> Dispatcher:
    """Closures of one definition share their programs, so `grad(lambda ...)` in a loop is cheap."""
    return _shared(_family(function), kind, options, backend, replayable, nans.is_wanted())


def _family(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = getattr(function, "primal", None) or function.func
    code = getattr(function, "__code__", None)
    return (code.co_filename, code) if code else (type(function), getattr(function, "__name__", ""))


@functools.lru_cache(maxsize=1024)
def _shared(family: Any, *settings: Any) -> Dispatcher:
    return Dispatcher(*settings)
