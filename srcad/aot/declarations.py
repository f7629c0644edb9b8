"""The declared type of an argument, read from text, from an annotation or from a value."""

from __future__ import annotations

import ast
import dataclasses
import typing
from typing import Any

import numpy as np

from srcad import trees
from srcad.aot import CommandError
from srcad.ir.types import Dims, DType

EXAMPLES = (
    "`float`, `int`, `float32`, `float64[:, 3]`, `list[float]`, `(float, float64[:])`, "
    "`{'w': float64[:]}`, or a constant such as `'tanh'` or `None`"
)
_PYTHON_NUMBERS = {kind.__name__: kind for kind in (bool, int, float, complex)}
_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIlLefdFD"}
_DTYPES["bool_"] = _DTYPES["bool"]


@dataclasses.dataclass(frozen=True)
class Number:
    kind: type  # a Python or NumPy scalar type


@dataclasses.dataclass(frozen=True)
class Array:
    dtype: DType
    dims: Dims  # None is any extent


@dataclasses.dataclass(frozen=True)
class Constant:
    """An option whose value is fixed when compiling."""

    value: Any


@dataclasses.dataclass(frozen=True)
class ListOf:
    """A list of any length."""

    item: Number | Array


@dataclasses.dataclass(frozen=True)
class Container:
    """A tuple, list, dict, NamedTuple or dataclass with fixed positions, keys or fields."""

    kind: type
    items: dict[Any, Declaration]

    @property
    def has_fields(self) -> bool:
        return self.kind not in (tuple, list, dict)


Declaration = Number | Array | Constant | ListOf | Container


def parse_option(option: str) -> tuple[str, Declaration]:
    """`NAME: TYPE`, or `NAME = CONSTANT`, as `--arg` takes them."""
    try:
        match ast.parse(option.strip()).body:
            case [ast.AnnAssign(ast.Name(name), annotation, None)]:
                return name, _from_syntax(annotation)
            case [ast.AnnAssign(ast.Name(name), _, value) | ast.Assign([ast.Name(name)], value)]:
                assert value is not None
                return name, _constant(value)
        reason = "write `NAME: TYPE` or `NAME = CONSTANT`"
    except (SyntaxError, RecursionError, MemoryError):
        reason = "write `NAME: TYPE` or `NAME = CONSTANT`"
    except ValueError as error:
        reason = str(error)
    raise CommandError(f"cannot read --arg {option!r}: {reason}.\nA type is like {EXAMPLES}.")


def from_value(value: Any) -> Declaration | None:
    """The type of a default or of an input, with its sizes left free."""
    if type(value) is np.ndarray and value.dtype.name in _DTYPES:
        return Array(_DTYPES[value.dtype.name], (None,) * value.ndim)
    if isinstance(value, np.number | np.bool_) or type(value) in _PYTHON_NUMBERS.values():
        return Number(type(value))
    if value is None or type(value) in (str, bytes):
        return Constant(value)
    items = trees.children(value)
    if items is None:
        return None
    if trees.is_named_tuple(value):
        items = dict(zip(value._fields, value))
    elif type(value) not in (tuple, list, dict) and not dataclasses.is_dataclass(value):
        return None  # a subclass may behave in ways that a compiled module cannot copy
    return _container(type(value), {key: from_value(item) for key, item in items.items()})


def from_annotation(annotation: Any, namespace: dict[str, Any]) -> Declaration | None:
    """None if the annotation leaves the type open, as a bare `np.ndarray` does."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        return _from_text(annotation, namespace)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        texts = [_from_text(note, namespace) for note in arguments[1:] if isinstance(note, str)]
        return next(filter(None, texts), None) or from_annotation(arguments[0], namespace)
    if origin is typing.Literal:
        return Constant(arguments[0]) if len(arguments) == 1 else None
    if origin is np.ndarray:
        return _from_generic_array(*arguments) if len(arguments) == 2 else None
    if origin in (tuple, list):
        items = [from_annotation(argument, namespace) for argument in arguments]
        if origin is list:
            return ListOf(items[0]) if isinstance(items[0], Number | Array) else None
        return _container(tuple, dict(enumerate(items)))
    if annotation is None or annotation is type(None):
        return Constant(None)
    return _from_class(annotation, namespace) if isinstance(annotation, type) else None


def _container(kind: type, items: dict[Any, Declaration | None]) -> Container | None:
    known = {key: item for key, item in items.items() if item is not None}
    return Container(kind, known) if len(known) == len(items) else None


def _from_class(kind: type, namespace: dict[str, Any]) -> Declaration | None:
    if kind in _PYTHON_NUMBERS.values() or kind in (dtype.type for dtype in _DTYPES.values()):
        return Number(kind)
    if dataclasses.is_dataclass(kind):
        fields = {field.name: field.type for field in dataclasses.fields(kind)}
    elif typing.is_typeddict(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        fields = getattr(kind, "__annotations__", {})
    else:
        return None
    items = {name: from_annotation(field, namespace) for name, field in fields.items()}
    return _container(dict if typing.is_typeddict(kind) else kind, items) if items else None


def _from_generic_array(shape: Any, dtype: Any) -> Array | None:
    """`np.ndarray[tuple[int, Literal[3]], np.dtype[np.float64]]`."""
    extents, elements = typing.get_args(shape), typing.get_args(dtype)
    known = [dtype for dtype in _DTYPES.values() if (dtype.type,) == elements]
    if typing.get_origin(shape) is not tuple or ... in extents or not known:
        return None
    return Array(known[0], tuple(next(iter(typing.get_args(n)), None) for n in extents))


def _from_text(text: str, namespace: dict[str, Any]) -> Declaration | None:
    """A type in the command line's notation, or else an annotation that was left as a string."""
    try:
        node = ast.parse(text.strip(), mode="eval").body
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return _from_text(node.value, namespace)
        return _from_syntax(node)
    except (SyntaxError, ValueError):
        pass
    try:
        annotation = eval(text, namespace)
    except Exception:
        return None
    return None if annotation == text else from_annotation(annotation, namespace)


def _from_syntax(node: ast.expr) -> Declaration:
    match node:
        case ast.Name(name) if name in _PYTHON_NUMBERS:
            return Number(_PYTHON_NUMBERS[name])
        case ast.Name() | ast.Attribute():
            return Number(_dtype(node).type)
        case ast.Subscript(ast.Name("tuple"), index):
            return _from_syntax(ast.Tuple(_elements(index)))
        case ast.Subscript(ast.Name("list"), index):
            item = _from_syntax(index)
            if not isinstance(item, Number | Array):
                raise ValueError("a list of any length holds only numbers or arrays")
            return ListOf(item)
        case ast.Subscript(ast.Name("Literal"), index):
            return _constant(index)
        case ast.Subscript(element, index):
            return Array(_dtype(element), tuple(map(_extent, _elements(index))))
        case ast.Tuple(items) | ast.List(items):
            kind = tuple if isinstance(node, ast.Tuple) else list
            return Container(kind, dict(enumerate(map(_from_syntax, items))))
        case ast.Dict(keys, items) if None not in keys:
            names = [key.id if isinstance(key, ast.Name) else _constant(key).value for key in keys]
            if not all(isinstance(name, str | int) for name in names):
                raise ValueError("the keys of a dict are strings or integers")
            return Container(dict, dict(zip(names, map(_from_syntax, items))))
    return _constant(node)


def _elements(index: ast.expr) -> list[ast.expr]:
    return index.elts if isinstance(index, ast.Tuple) else [index]


def _dtype(node: ast.expr) -> DType:
    name = ast.unparse(node).removeprefix("np.").removeprefix("numpy.")
    if name in _PYTHON_NUMBERS:
        return np.dtype(name)
    if name not in _DTYPES:
        raise ValueError(f"`{ast.unparse(node)}` is not a type")
    return _DTYPES[name]


def _extent(node: ast.expr) -> int | None:
    match node:
        case ast.Slice(None, None, None):
            return None
        case ast.Constant(int(extent)) if extent > 0 and extent is not True:
            return extent
    raise ValueError(f"an extent is `:` or a positive integer, not `{ast.unparse(node)}`")


def _constant(node: Any) -> Constant:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        value = ...
    if value is ... or isinstance(value, list | dict | set):
        raise ValueError(f"`{ast.unparse(node)}` is neither a type nor an immutable constant")
    return Constant(value)
