"""Notices when opaque code changes what a running program was given, if only for a while."""

from __future__ import annotations

import copy
import dataclasses
import enum
import weakref
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from srcad import ops
from srcad.calling import journal, lending
from srcad.calling.changes import HOLDS
from srcad.errors import Position, UnsupportedError
from srcad.frontend.driver import Traced
from srcad.frontend.foreign import reach
from srcad.frontend.model import outer_changes
from srcad.frontend.model.signature import Gather, Path, Signature, Step, same_value
from srcad.frontend.python import float_errors
from srcad.runtime.support import Surprise

_CHANGED = (
    "opaque code has changed a variable or an attribute that the compiled function also reads"
)
_WAY_OUT = "Have that code return the new value instead."
_gatherers = weakref.WeakKeyDictionary[Signature, Gather]()


class SettingsChanged(Surprise):
    """The program has to be compiled again, to read these where the function does."""

    paths: Collection[Path]


@dataclasses.dataclass
class _Detour:
    """Opaque code has changed something that only a guard reads, and may yet change it back."""

    signature: Signature
    inputs: dict[Step, Any]  # as they were before
    changed: list[Step]
    turn: int | None  # of the latest opaque call

    def is_unseen_until(self, signature: Signature, turn: int | None) -> bool:
        if signature is not self.signature or self.turn is None or turn is None:
            return False
        reads = (read for step in self.changed for read in step.reads)
        return self.turn < turn and not any(self.turn < read <= turn for read in reads)

    def is_unseen_from_now_on(self, traced: Traced) -> bool:
        """Only outside loops do the turns tell all that follows. A store could undo the change."""
        body = traced.function.body
        looped = (op for top in body.walk() if top.is_a(ops.Loop) for op in top.walk())
        if any(map(reach.is_watched, looped)) or any(map(outer_changes.is_store, body.walk())):
            return False
        return self.is_unseen_until(traced.signature, traced.signature.opaque_calls)


@dataclasses.dataclass
class Watch:
    traced: Traced
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_stale: bool = False
    detour: _Detour | None = None

    def __call__(self, call: Callable[[], Any], turn: int | None, entries: journal.Entries) -> Any:
        """Make an opaque call, which adds itself to `entries`."""
        signature, detour = self.traced.signature, self.detour
        if signature not in _gatherers:
            _gatherers[signature] = _gatherer(signature)
        gather = _gatherers[signature]
        if detour is not None:
            self.is_stale |= not detour.is_unseen_until(signature, turn)
            inputs = detour.inputs
        elif (before := gather(self.args, self.kwargs)) is not None:
            inputs = dict(zip(signature.inputs, before))
        else:  # the program's own stores, such as a counter's, come between the opaque calls
            return call()
        result, self.detour = call(), None
        after = None if self.is_stale else gather(self.args, self.kwargs)
        if self.is_stale or (after is not None and all(map(_still_gives, inputs.items(), after))):
            return result
        changed = self._changed(inputs)
        settings = _settings_among(changed, inputs, signature)
        if detour is not None or not changed or len(settings) < len(changed):
            self.detour, self.is_stale = _Detour(signature, inputs, changed, turn), not changed
            return result
        for step, old in settings.items():
            entries.note_earlier_setting(step.path, old)
        stop = SettingsChanged(_CHANGED, _WAY_OUT)
        stop.paths = [step.path for step in settings]
        raise stop

    def _changed(self, inputs: dict[Step, Any]) -> list[Step]:
        found: dict[Step, Any] = {}
        changed = []
        for step in _watched(self.traced.signature):
            try:
                found[step] = now = step.fetched(self.args, self.kwargs)
                holds = all(
                    HOLDS[kind](now, found[wanted] if type(wanted) is Step else wanted)
                    for kind, wanted in step.checks
                )
            except Exception:  # what it led to is gone
                holds = False
            if not holds or (step in inputs and not _still_gives((step, inputs[step]), now)):
                changed.append(step)
        return changed

    def refuse_if_stale(self, entries: journal.Entries) -> None:
        """Only after the run, so that what opaque code has set for a while has been set back."""
        if self.is_stale or (self.detour and not self.detour.is_unseen_from_now_on(self.traced)):
            raise UnsupportedError(_CHANGED, _WAY_OUT, self._first_opaque_call())
        if entries.parts.have_changed():
            raise lending.changed_meanwhile(self._first_opaque_call())

    def _first_opaque_call(self) -> Position | None:
        opaque = filter(reach.is_watched, self.traced.function.body.walk())
        return next((op.position for op in opaque), None)


def _settings_among(
    changed: list[Step], inputs: dict[Step, Any], signature: Signature
) -> dict[Step, Any]:
    """The numbers, strings, flags and classes, with what they were."""
    parents = {step.parent for step in signature.steps}
    settings = {}
    for step in changed:
        if step in parents or step.fetch not in ("item", "attribute"):
            continue
        held = [old for kind, old in step.checks if kind in ("is", "equal")]
        for old in [inputs[step]] if step in inputs else held:
            if old is None or np.isscalar(old) or isinstance(old, type | np.dtype | enum.Enum):
                settings[step] = old
    return settings


def _still_gives(earlier: tuple[Step, Any], new: Any) -> bool:
    step, old = earlier
    if step.fetch == "apply" or old is new:
        return True
    return type(old) is type(new) and np.isscalar(old) and same_value(old, new)


def _watched(signature: Signature) -> list[Step]:
    """All but NumPy's handling of errors, since a running program has its own."""
    skipped: set[Step | None] = set()
    for step in signature.steps:
        if step.key is float_errors.SETTINGS or step.parent in skipped:
            skipped.add(step)
    return [step for step in signature.steps if step not in skipped]


def _gatherer(signature: Signature) -> Gather:
    watched = copy.copy(signature)
    watched.steps = _watched(signature)
    return watched.gatherer()
