"""Chooses the arguments that a transformation differentiates, by position or by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from srcad.frontend.foreign import callbacks
from srcad.frontend.model import structures
from srcad.frontend.model.registry import TRANSFORMATIONS, intrinsic
from srcad.frontend.model.trace import refuse
from srcad.frontend.model.values import Bound, Closure, Datum, Intrinsic, is_instance, is_numeric
from srcad.frontend.python import attributes, calls, iteration
from srcad.frontend.transforms import as_entry, is_inexact, marks_of
from srcad.ir.nodes import Value, as_value


@intrinsic()
def select(
    function: Datum, argnums: Datum, args: Datum, kwargs: Any, may_be_complex: bool = False
) -> tuple[Any, tuple[Any, ...]]:
    """The chosen arguments, and `function` as a function of those alone."""
    positional, named = iteration.unpack(args), attributes.dict_entries(kwargs)
    names = parameter_names(function)
    chosen = iteration.unpack(argnums) if isinstance(argnums, tuple) else [argnums]
    if (
        0 in chosen
        and names[:1] == ["self"]
        and is_instance(positional[0])
        and structures.children(positional[0]) is None
    ):
        chosen = [which + 1 if isinstance(which, int) else which for which in chosen]
    places = [_place(which, names, len(positional), named) for which in chosen]
    if len(set(places)) < len(places):
        raise ValueError("`argnums` names the same argument twice")
    primals = tuple(
        structures.as_parameter(callbacks.typed(named[p] if isinstance(p, str) else positional[p]))
        for p in places
    )
    for name, leaf in zip(names, positional):
        if isinstance(leaf, Value) and not leaf.name:
            leaf.name = name
    for place, primal in zip(places, primals):
        if not any(marks_of(primal, is_inexact if may_be_complex else structures.is_float)):
            label = place if isinstance(place, str) or place >= len(names) else names[place]
            kind = (
                as_value(primal).type
                if is_numeric(primal)
                else attributes.class_of(primal).__name__
            )
            refuse(
                f"cannot differentiate with respect to argument `{label}`: a `{kind}` holds no "
                "floats",
                "Pass floats (such as 3.0 for 3), alone or in dicts, lists, tuples or "
                "dataclasses, or change `argnums`.",
            )

    def restricted(*values: Datum) -> Any:
        replaced = dict(zip(places, values))
        given = [replaced.get(k, value) for k, value in enumerate(positional)]
        keywords = {key: replaced.get(key, value) for key, value in named.items()}
        with structures.hiding_originals(primals):
            return calls.call(as_entry(function), given, keywords)

    return Intrinsic(restricted), primals


def _place(which: Datum, names: Sequence[str], count: int, named: dict[str, Datum]) -> int | str:
    """A position among the positional arguments, or a keyword."""
    position = names.index(which) if which in names else which
    position = position + count if isinstance(position, int) and position < 0 else position
    if isinstance(position, int) and 0 <= position < count:
        return position
    name = names[position] if isinstance(position, int) and 0 <= position < len(names) else which
    if name not in named:
        raise TypeError(f"`argnums` selects {which!r}, but the call passes no such argument")
    return str(name)


def parameter_names(function: Datum) -> list[str]:
    if isinstance(function, Bound):
        inner = function.function
        if isinstance(inner, Closure) and inner.function in TRANSFORMATIONS:
            return parameter_names(function.args[0])
        return parameter_names(function.function)[len(function.args) :]
    if is_instance(function):
        return parameter_names(attributes.get(function, "__call__", None))
    if isinstance(function, Closure) and function.node is not None and not function.is_real:
        return [
            parameter.arg
            for parameter in (*function.node.args.posonlyargs, *function.node.args.args)
        ]
    real = calls.real_function(function)
    while hasattr(real, "__wrapped__") and not getattr(
        getattr(real, "__code__", None), "co_argcount", 0
    ):
        real = real.__wrapped__
    code = getattr(real, "__code__", None)
    return list(code.co_varnames[: code.co_argcount]) if code else []
