"""Values, operations, blocks and functions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from srcad.errors import Position
from srcad.ir.primitive import ARITHMETIC, Aliasing, Effect, Primitive
from srcad.ir.types import OBJECT, Array, Dims, DType, Scalar, Type, scalar_type

Kind = TypeVar("Kind", bound=Primitive)


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    if reflected:
        return lambda self, other: ARITHMETIC[name](other, self)
    return lambda self, other: ARITHMETIC[name](self, other)


class Value:
    """One SSA value: an operation's result, or a block's parameter (`op` is None).

    Arithmetic operators emit operations, so that derivative rules read as formulas. `==` is not
    among them: values are compared and hashed by identity.
    """

    __slots__ = ("type", "name", "op", "order", "is_specialised")
    __array_ufunc__ = None

    def __init__(self, type_: Type, name: str = "", op: Op | None = None) -> None:
        self.type = type_
        self.name = name  # a hint for readable output, never code
        self.op = op
        self.order = ""  # for a function's array parameter: "C", "F", or "" for any strides
        self.is_specialised = False  # a parameter whose free extents `specialised_dims` leaves free

    @property
    def dtype(self) -> DType:
        assert isinstance(self.type, Scalar | Array), self.type
        return self.type.dtype

    @property
    def dims(self) -> Dims:
        return self.type.dims if isinstance(self.type, Array) else ()

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def is_array(self) -> bool:
        return isinstance(self.type, Array)

    @property
    def is_weak(self) -> bool:
        return isinstance(self.type, Scalar) and self.type.weak

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"

    def __neg__(self) -> Value:
        return ARITHMETIC["negative"](self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


class Const(Value):
    """A number, or a Python object that only callbacks receive. It is in scope everywhere."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        super().__init__(scalar_type(value) or OBJECT)
        self.value = value

    def __repr__(self) -> str:
        return f"<constant {self.value!r}>"


Axis = tuple[Value, int]


def aligned_axes(values: Sequence[Value], from_end: int) -> list[Axis | Value]:
    """The axes that broadcasting lines up this far from the end, less those of length 1."""
    return [(v, v.ndim - from_end) for v in values if v.ndim >= from_end and v.dims[-from_end] != 1]


def as_value(operand: Any) -> Value:
    return operand if isinstance(operand, Value) else Const(operand)


def is_const(value: object, number: object) -> bool:
    """Whether `value` is a numeric constant equal to `number`."""
    return isinstance(value, Const) and value.type != OBJECT and bool(value.value == number)


@dataclasses.dataclass(eq=False, repr=False)
class Op:
    """One application of a primitive. `srcad.ops` documents the operands of each."""

    primitive: Primitive
    args: list[Value]
    regions: list[Block]
    position: Position | None
    derived: bool  # made by differentiation, so it raises nothing that the user's code would not
    results: list[Value] = dataclasses.field(default_factory=list)
    block: Block | None = None

    @property
    def name(self) -> str:
        return self.primitive.name

    def is_a(self, *kinds: type[Primitive]) -> bool:
        return isinstance(self.primitive, kinds)

    def as_a(self, kind: type[Kind]) -> Kind:
        """Its primitive, with the parameters of the kind that it is known to be."""
        assert isinstance(self.primitive, kind), self
        return self.primitive

    @property
    def effect(self) -> Effect:
        return self.primitive.outside_effect()

    @property
    def aliasing(self) -> Aliasing:
        return self.primitive.aliasing(self)

    @property
    def is_view(self) -> bool:
        """Whether the result may share memory with the first operand."""
        return self.aliasing in (Aliasing.VIEW, Aliasing.VIEW_OR_COPY)

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def add_result(self, type_: Type, name: str = "") -> Value:
        self.results.append(Value(type_, name, self))
        return self.results[-1]

    def walk(self) -> Iterator[Op]:
        """This operation and all that is nested in it, in program order."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def __repr__(self) -> str:
        return f"<op {self.name}>"


@dataclasses.dataclass(eq=False, repr=False)
class Block:
    """Straight-line operations. They may use any value of the blocks around them."""

    params: list[Value] = dataclasses.field(default_factory=list)
    ops: list[Op] = dataclasses.field(default_factory=list)
    results: list[Value] = dataclasses.field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        return walk(self.ops)

    def insert(self, at: int, ops: Sequence[Op]) -> None:
        self.ops[at:at] = ops
        for op in ops:
            op.block = self


@dataclasses.dataclass(eq=False, repr=False)
class Function:
    """A whole program for one signature: flat inputs (`body.params`) to flat results."""

    name: str
    body: Block


def walk(ops: Sequence[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        for region in op.regions:
            yield from walk(region.ops)


def operands(op: Op) -> list[Value]:
    """What `op` itself consumes: its arguments and what its regions yield."""
    return [*op.args, *(value for region in op.regions for value in region.results)]


def definitions(op: Op) -> list[Value]:
    """What `op` itself defines: its results and its regions' parameters."""
    return [*op.results, *(value for region in op.regions for value in region.params)]


def free_values(ops: Sequence[Op], results: Sequence[Value] = ()) -> list[Value]:
    """The values that `ops` and `results` take from outside, in order of first use."""
    used: dict[Value, None] = {}
    defined: set[Value] = set()
    for op in walk(ops):
        used.update(dict.fromkeys(operands(op)))
        defined.update(definitions(op))
    used.update(dict.fromkeys(results))
    return [value for value in used if value not in defined and not isinstance(value, Const)]


def substitute(ops: Sequence[Op], replacements: dict[Value, Value]) -> None:
    """Rewrite every use within `ops`."""
    for op in walk(ops):
        op.args = [replacements.get(value, value) for value in op.args]
        for region in op.regions:
            region.results = [replacements.get(value, value) for value in region.results]
