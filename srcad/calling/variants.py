"""A program that has been compiled for one signature."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from srcad.backends.executable import Run
from srcad.frontend.driver import Traced
from srcad.frontend.model.recipes import Slot, map_recipe
from srcad.frontend.model.trace import Hints


@dataclasses.dataclass(eq=False)
class Variant:
    """One compiled program, and the calls that it fits."""

    traced: Traced
    target: str
    hints: Hints
    run: Run
    is_journaled: bool
    calls_opaque_code: bool
    rules_version: int
    stores_changes: bool  # to outside objects
    second_tries: int  # how often a more careful program may yet fail to mend its NaNs
    has_finished: bool = False  # some run has reached its end
    storing: Variant | None = None  # the same program, but it stores each change at once

    def __post_init__(self) -> None:
        self.gather = self.traced.signature.gatherer()
        self.traced.signature.forget_examples()

    @property
    def needs_no_watching(self) -> bool:
        return not (self.is_journaled or self.may_be_repeated)

    @property
    def may_be_repeated(self) -> bool:
        return bool(self.traced.surprises) or self.calls_opaque_code or self.stores_changes

    def result(self, flat: Sequence[Any], *_: Any) -> Any:
        def leaf(part: Any) -> Any:
            return flat[part.index] if isinstance(part, Slot) else part

        return map_recipe(self.traced.result, leaf, lambda function, parts: function(*parts))
