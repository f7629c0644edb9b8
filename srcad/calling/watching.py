"""Notices when opaque code changes what a running program was given, if only for a while."""

from __future__ import annotations

import copy
import dataclasses
import weakref
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from srcad.calling import journal
from srcad.errors import UnsupportedError
from srcad.frontend.driver import Traced
from srcad.frontend.model.signature import Gather, Path, Signature, Step, same_value
from srcad.frontend.python import float_errors
from srcad.ir.primitive import Effect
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
class Watch:
    traced: Traced
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_stale: bool = False

    def __call__(self, call: Callable[[], Any], entries: journal.Entries) -> Any:
        """Make an opaque call, which adds itself to `entries`."""
        signature = self.traced.signature
        if signature not in _gatherers:
            _gatherers[signature] = _gatherer_without(signature, ())
        gather = _gatherers[signature]
        # The program's own stores, such as a counter's, come between the opaque calls.
        before = gather(self.args, self.kwargs)
        result = call()
        if before is None or self.is_stale:
            return result
        inputs = dict(zip(signature.inputs, before))
        if self._still_gives(gather, inputs):
            return result
        changed = self._changed_settings(inputs)
        others = {step: old for step, old in inputs.items() if step not in changed}
        if not changed or not self._still_gives(_gatherer_without(signature, changed), others):
            self.is_stale = True
            return result
        for step, old in changed.items():
            entries.note_earlier_setting(step.path, old)
        stop = SettingsChanged(_CHANGED, _WAY_OUT)
        stop.paths = [step.path for step in changed]
        raise stop

    def _still_gives(self, gather: Gather, inputs: dict[Step, Any]) -> bool:
        after = gather(self.args, self.kwargs)
        return after is not None and all(
            step.fetch == "apply" or _is_same(old, new)
            for (step, old), new in zip(inputs.items(), after)
        )

    def _changed_settings(self, inputs: dict[Step, Any]) -> dict[Step, Any]:
        """The numbers, strings, flags and classes that have changed, with what they were."""
        steps = self.traced.signature.steps
        parents = {step.parent for step in steps}
        held = {step: old for step, old in inputs.items() if np.isscalar(old)}
        for step in steps:
            held.update((step, old) for kind, old in step.checks if kind in ("is", "equal"))
        changed = {}
        for step, old in held.items():
            if step in parents or step.fetch not in ("item", "attribute") or isinstance(old, set):
                continue
            try:
                if not _is_same(old, step.fetched(self.args, self.kwargs)):
                    changed[step] = old
            except Exception:  # it is gone, which is no change of a value
                continue
        return changed

    def refuse_if_stale(self) -> None:
        """Only after the run, so that what opaque code has set for a while has been set back."""
        if self.is_stale:
            opaque = (op for op in self.traced.function.body.walk() if op.effect is Effect.OPAQUE)
            raise UnsupportedError(_CHANGED, _WAY_OUT, next((op.position for op in opaque), None))


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and np.isscalar(old) and same_value(old, new))


def _gatherer_without(signature: Signature, left_out: Collection[Step]) -> Gather:
    """NumPy's handling of errors is left out too, since a running program has its own."""
    skipped = {*left_out, *(step for step in signature.steps if step.key is float_errors.SETTINGS)}
    for step in signature.steps:
        if step.parent in skipped:
            skipped.add(step)
    rest = copy.copy(signature)
    rest.steps = [step for step in signature.steps if step not in skipped]
    return rest.gatherer()
