"""A function's parameters, with their declared types and with values to compile for."""

from __future__ import annotations

import collections
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.aot import CommandError
from srcad.aot.declarations import (
    Array,
    Constant,
    Container,
    Declaration,
    ListOf,
    Number,
    from_annotation,
    from_value,
    parse_option,
)
from srcad.frontend.model.values import LONG_LIST

MADE_UP_EXTENT = 6
NO_VALUE: Any = inspect.Parameter.empty
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclasses.dataclass(eq=False)
class Part:
    """An argument, or something within one."""

    expression: str  # such as `params['w']`
    declared: Declaration
    given: Any = NO_VALUE  # from the inputs or a default
    parts: dict[Any, Part] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.declared, Container):
            return
        has_fields = self.declared.has_fields
        for key, item in self.declared.items.items():
            given = self.given
            if given is not NO_VALUE:
                given = getattr(given, key) if has_fields else given[key]
            suffix = f".{key}" if has_fields else f"[{key!r}]"
            self.parts[key] = Part(self.expression + suffix, item, given)

    def walk(self) -> Iterator[Part]:
        yield self
        for part in self.parts.values():
            yield from part.walk()

    def build(self, leaf: Callable[[Part], Any], shift: int = 0) -> Any:
        """The argument, with `leaf(part)` for each number, array and list of numbers.

        The first `shift` keys of each dict move to its end.
        """
        if isinstance(self.declared, Constant):
            return self.declared.value
        if not isinstance(self.declared, Container):
            return leaf(self)
        kind, items = (
            self.declared.kind,
            {k: part.build(leaf, shift) for k, part in self.parts.items()},
        )
        if kind is dict:
            keys = list(items)
            return {key: items[key] for key in keys[shift:] + keys[:shift]}
        if issubclass(kind, tuple):
            return tuple.__new__(kind, items.values())
        if kind is list:
            return list(items.values())
        instance = object.__new__(kind)
        for name, item in items.items():
            object.__setattr__(instance, name, item)
        return instance

    def sample(self) -> Any:
        """The given value of a leaf, or else a made-up one."""
        match self.declared:
            case ListOf(item):
                return [Part("", item).sample()] * (LONG_LIST + 1)
            case Number(kind):
                made_up = 0.5 if np.dtype(kind).kind in "fc" else 2
                return kind(made_up if self.given is NO_VALUE else self.given)
            case Array(dtype, dims) if self.given is NO_VALUE:
                shape = [MADE_UP_EXTENT if extent is None else extent for extent in dims]
                values = np.random.default_rng(0).uniform(0.5, 1.5, shape)
                return np.array(values, dtype)
        return np.array(self.given, order="C")


@dataclasses.dataclass
class Parameters:
    """Those that the compiled function takes. The original's others keep their defaults."""

    signature: inspect.Signature
    arguments: dict[str, Part]
    wrt: list[str]

    def parts(self) -> Iterator[Part]:
        for argument in self.arguments.values():
            yield from argument.walk()

    def call(
        self, leaf: Callable[[Part], Any], shift: int = 0
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        values = {name: argument.build(leaf, shift) for name, argument in self.arguments.items()}
        bound = inspect.BoundArguments(self.signature, collections.OrderedDict(values))
        return bound.args, bound.kwargs

    @property
    def argnums(self) -> tuple[int | str, ...]:
        parameters, names = self.signature.parameters, list(self.arguments)
        by_name = inspect.Parameter.KEYWORD_ONLY
        return tuple(n if parameters[n].kind == by_name else names.index(n) for n in self.wrt)


def resolve(
    function: Callable[..., Any],
    options: Sequence[str],
    inputs: Mapping[str, Any],
    wrt: Sequence[str],
) -> Parameters:
    """Take each type from `--arg`, the inputs, an annotation or a default, in that order."""
    try:
        everything = inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise CommandError(f"cannot find the parameters of {function!r}") from None
    original = {name: p for name, p in everything.items() if p.kind not in _VARIADIC}
    pairs = [parse_option(option) for option in options]
    _check_names("--arg", [name for name, _ in pairs], original)
    _check_names("--inputs", list(inputs), original)
    _check_names("--wrt", wrt, original)
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    kept: list[inspect.Parameter] = []
    arguments: dict[str, Part] = {}
    for position, (name, parameter) in enumerate(original.items()):
        declared = dict(pairs).get(name)
        if name in inputs:
            declared = declared or from_value(inputs[name])
            if declared is None or not _fits(inputs[name], declared):
                raise CommandError(f"the input `{name}` is not of a supported or declared type")
        annotated = from_annotation(parameter.annotation, namespace)
        declared = declared or annotated or from_value(parameter.default)
        if declared is None and parameter.default is NO_VALUE:
            raise CommandError(
                f"the type of `{name}` is not known. Give it with `--arg '{name}: float64[:]'` "
                "or the like, with `--inputs`, or with an annotation."
            )
        if declared is None:
            continue
        default = parameter.default if _fits(parameter.default, declared) else NO_VALUE
        arguments[name] = Part(name, declared, inputs.get(name, default))
        if isinstance(declared, Constant):
            default = declared.value
        # Once a parameter is left out, those after it cannot keep their positions.
        kind = parameter.kind if len(kept) == position else inspect.Parameter.KEYWORD_ONLY
        kept.append(inspect.Parameter(name, kind, default=default))
    chosen = list(wrt) or list(original)[:1]
    if not chosen:
        raise CommandError("the function has no named parameter to differentiate")
    if missing := [name for name in chosen if name not in arguments]:
        raise CommandError(f"the type of `{missing[0]}` is not known. Give it with `--arg`.")
    return Parameters(inspect.Signature(_with_trailing_defaults(kept)), arguments, chosen)


def _check_names(option: str, names: Sequence[str], known: Mapping[str, Any]) -> None:
    for name in names:
        if name not in known:
            listed = ", ".join(known) or "none"
            raise CommandError(f"{option} names `{name}`, but the parameters are: {listed}")
        if names.count(name) > 1:
            raise CommandError(f"{option} names `{name}` twice")


def _with_trailing_defaults(parameters: list[inspect.Parameter]) -> list[inspect.Parameter]:
    """Python allows no positional default before a parameter that has none."""
    required = [p for p in parameters if p.default is NO_VALUE and p.kind != p.KEYWORD_ONLY]
    end = parameters.index(required[-1]) if required else 0
    return [p.replace(default=NO_VALUE) for p in parameters[:end]] + parameters[end:]


def _fits(value: Any, declared: Declaration) -> bool:
    match from_value(value), declared:
        case Number(), Number(kind):
            return bool(np.result_type(value, kind) == np.dtype(kind))
        case Array(dtype, dims), Array(wanted, extents):
            same = dtype == wanted and len(dims) == len(extents)
            return same and all(n in (None, m) for n, m in zip(extents, value.shape))
        case Container(kind, items) as found, Container(wanted_kind, wanted_items):
            if kind is not wanted_kind or items.keys() != wanted_items.keys():
                return False
            parts = Part("", found, value).parts
            return all(_fits(parts[key].given, item) for key, item in wanted_items.items())
        case _, Constant(constant):
            return type(value) is type(constant) and bool(value == constant)
    return False
