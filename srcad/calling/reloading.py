"""Lets IPython's autoreload update srcad's wrappers in place, as it does plain functions."""

from __future__ import annotations

import sys
from typing import Any


def follow_autoreload() -> None:
    """Reloading makes each wrapper anew, so it is soon enough to call this whenever one is made."""
    autoreload = sys.modules.get("IPython.extensions.autoreload")
    if autoreload is not None and _RULE not in autoreload.UPDATE_RULES:
        autoreload.UPDATE_RULES.append(_RULE)


def _applies(old: Any, new: Any) -> bool:
    return type(old) is type(new) and hasattr(type(old), "_srcad_become")


def _update(old: Any, new: Any) -> None:
    old._srcad_become(new)


_RULE = _applies, _update
