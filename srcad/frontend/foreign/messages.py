"""A message to a logger that is muted does nothing, and never formats what it is given."""

from __future__ import annotations

import logging
from typing import Any

from srcad import ops
from srcad.frontend.foreign.trial_calls import object_example
from srcad.frontend.model.values import plain
from srcad.ir.nodes import Op, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import BOOL
from srcad.runtime import portable

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO}  # those that are muted by default


def method_called(call: Op) -> tuple[Any, Any]:
    """The object and the name, or None for both."""
    lookup = call.args[0].op if call.is_a(ops.Callback) else None
    if lookup is None or ops.callee(lookup) is not getattr:
        return None, None
    return plain(lookup.args[1]), plain(lookup.args[2])


def is_muted(call: Op) -> Value | None:
    """Asks as the program runs. None unless the call is a message to a known logger."""
    function = ops.callee(call)
    logger, name = method_called(call)
    if function is logging.debug or function is logging.info:
        logger, name = logging.root, function.__name__
    example = object_example(logger) if isinstance(logger, Value) else logger
    if not (isinstance(example, logging.Logger) and name in _LEVELS):
        return None
    given = [logger, _LEVELS[name]]
    return ops.callback(_mutes, given, {}, [BOOL], Effect.ORDERED, only_checks=True).result


@portable
def _mutes(logger: Any, level: int) -> bool:
    return not logger.isEnabledFor(level)
