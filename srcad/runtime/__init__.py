"""What generated Python calls while it runs. A module holds the source of the helpers it uses."""

from typing import Any, TypeVar

from srcad.errors import UnsupportedError
from srcad.runtime import support

Portable = TypeVar("Portable")
PORTABLE: dict[str, Any] = {
    name: helper
    for name, helper in vars(support).items()
    if getattr(helper, "__module__", "") == support.__name__ or helper is UnsupportedError
}


def portable(helper: Portable) -> Portable:
    """Mark a callback whose source may be copied into a module.

    Its body may use `np`, `math`, dotted `scipy` names and other portable helpers, and no more.
    """
    PORTABLE[helper.__name__] = helper  # type: ignore[attr-defined]
    return helper
