"""A `Fraction` that meets a float counts as a float. All other arithmetic is left to Python."""

from __future__ import annotations

import operator
from fractions import Fraction
from typing import Any

from srcad.library.tools import method


def _declare(function: Any) -> None:
    @method(Fraction, f"__{function.__name__}__")
    def forward(self: Any, other: Any) -> Any:
        return function(float(self), other) if isinstance(other, float) else NotImplemented

    @method(Fraction, f"__r{function.__name__}__")
    def reflected(self: Any, other: Any) -> Any:
        return function(float(other), float(self)) if isinstance(other, float) else NotImplemented


for _name in "add sub mul truediv floordiv mod pow".split():
    _declare(getattr(operator, _name))
