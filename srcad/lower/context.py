"""The state of one lowering: what each IR value has become, and how values cross boundaries."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from srcad import ops
from srcad.analysis.storage import is_memory, root
from srcad.ir import types as ir
from srcad.ir.nodes import Block, Const, Function, Op, Value, operands
from srcad.ir.primitive import Effect, Fresh, Primitive
from srcad.lower import arrays
from srcad.lower.arrays import Array, Formula
from srcad.lower.plan import MANY, Plan
from srcad.lower.sites import TOO_LARGE, Guess, Site, refusal
from srcad.lower.tapes import Saved, Stretch, Tape, Tapes
from srcad.lower.writer import Writer
from srcad_codegen.ir.commands import Callback, ListGet, Move, Shadow
from srcad_codegen.ir.expressions import (
    INT,
    ONE,
    Affine,
    AliasSet,
    Buffer,
    Expr,
    Index,
    Var,
    View,
    constant,
)
from srcad_codegen.ir.operations import C_TYPES
from srcad_codegen.ir.statements import (
    Alloc,
    ArrayType,
    Command,
    Handle,
    ListType,
    ObjectType,
    Operand,
    Result,
    ScalarType,
    Type,
)

_CHEAP = 6  # the cost of a formula that several readers may each evaluate
_LARGEST_FORMULA = 120
_DEEPEST_FORMULA = 30


@dataclasses.dataclass(frozen=True)
class Target:
    """Where back ends differ in what they want."""

    delegates: Callable[[Op], bool] = lambda op: False  # would rather leave it to a callback
    loops_over_batches: bool = False  # so that each product can fuse with the work around it
    inlines_small_products: bool = False
    # With this guess, that copying pays, loops hold no references to arrays of any size.
    copies_in_loops: Guess | None = None


@dataclasses.dataclass(frozen=True)
class Total:
    """A scalar that is being accumulated in a cell, and that nothing reads meanwhile."""

    cell: Buffer


Representation = Expr | Array | Saved | Total
Rule = Callable[["Lowering", Op], None]
RULES: dict[type[Primitive], Rule] = {}


def rule(*kinds: type[Primitive]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


@dataclasses.dataclass(frozen=True)
class Constant(Fresh):
    """Hands native code a constant that it cannot spell."""

    label = "constant"

    def python(self, op: Op, *args: str) -> str:
        return args[0]


def is_native(type_: ir.Type) -> bool:
    """Anything else is held as a Python object, and only callbacks work on it."""
    if isinstance(type_, ir.ListOf):
        return True
    return isinstance(type_, ir.Opaque) or type_.dtype.name in C_TYPES


class Lowering(Writer):
    def __init__(self, function: Function, careful: frozenset[Hashable], target: Target) -> None:
        super().__init__(careful)
        self.plan = Plan(function)
        self.classes = self.plan.storage
        self.target, self.careful = target, careful
        self.callees: dict[Hashable, Lowering] = {}
        self.values: dict[Value, Representation] = {}
        self.callbacks: list[Op] = []
        self.tapes = Tapes()
        self.inputs: set[Buffer] = set()
        self.reassigned: set[Buffer] = set()  # the homes of small arrays that loops carry
        self.item_shapes: dict[Handle, list[Affine | None]] = {}  # what all items have in common
        self._external = {self.classes.find(p) for p in function.body.params if is_memory(p)}
        self.is_pure = not any(map(self.has_effect, function.body.ops))
        self._storages: dict[Hashable, AliasSet] = {}
        self._class_of: dict[AliasSet | None, Hashable] = {None: None}
        self._unstored: list[tuple[Value, Formula]] = []  # those that read memory that may change

    # Operations

    def lower(self, block: Block) -> None:
        for op in block.ops:
            self.position = op.position or self.position
            self.repeats_checks = op.derived and self.is_pure
            self._store_formulas(op)
            self.may_rerun = self.may_rerun and not (self.has_effect(op) and op.is_a(ops.Loop))
            structural = op.regions or op.is_a(ops.ListOperation, ops.Shadow, ops.Call)
            native = structural or all(is_native(value.type) for value in (*op.args, *op.results))
            kind = ops.Elementwise if op.is_a(ops.Elementwise) else type(op.primitive)
            if native and kind in RULES and not self.target.delegates(op):
                RULES[kind](self, op)
            else:
                self.delegate(op)
            self.may_rerun = self.may_rerun and not self.has_effect(op)

    def has_effect(self, op: Op) -> bool:
        return not self._external.isdisjoint(self.classes.writes(op)) or any(
            inner.effect.is_observable for inner in op.walk()
        )

    def delegate(self, op: Op) -> None:
        """Leaves an operation to NumPy."""
        given = [arg for arg in op.args if not isinstance(arg, Const)]
        written = op.primitive.written(op)
        aliases = bool(written) or op.is_view
        sent = [self.operand(arg, as_it_is=aliases) for arg in given]
        types = [self.type_of(arg) for arg in given]
        for value in op.results:
            fresh = not op.is_view and self.classes.by_value(value)
            types.append(self.type_of(value, contiguous=fresh))
        hidden = any(not arg.is_array and not isinstance(arg.type, ir.Scalar) for arg in given)
        hidden = hidden or not all(is_native(arg.type) for arg in given)
        command = Callback(
            operands=tuple(sent),
            callback=len(self.callbacks),
            site=self.site(Site(self.position)),
            types=tuple(types),
            touches=self.all_storage() if hidden or written else (),
            writes=bool(written) or op.effect is Effect.OPAQUE,
            is_observable=op.primitive.has_effect(op) or self.has_effect(op),
        )
        self.callbacks.append(op)
        self.receive(command, op.results, types[len(given) :])
        if op.is_view and isinstance(view := self.values[op.result], View):
            self.note_alias(view, sent[0])

    def all_storage(self) -> tuple[AliasSet, ...]:
        return tuple(self._storages.values())

    def note_alias(self, view: View, source: Operand) -> None:
        if not isinstance(source, View):
            return
        if source.buffer in self.reassigned:
            self.reassigned.add(view.buffer)
            if source.buffer.storage is None:  # the next turn's value is written over it
                source.buffer.storage = AliasSet()
                self._class_of[source.buffer.storage] = None
        view.buffer.storage = source.buffer.storage

    # Reading values

    def get(self, value: Value) -> Representation:
        if not isinstance(value, Const):
            found = self.values[value]
            if isinstance(found, Affine):
                return self.facts.canonical(found)
            return arrays.settled(found) if isinstance(found, Formula) else found
        if isinstance(value.type, ir.Scalar) and is_native(value.type):
            return self.scalar(value)
        op = Op(Constant(), [value], [], self.position, False)
        result = op.add_result(value.type)
        self.delegate(op)
        return self.values[result]

    def scalar(self, value: Value, dtype: str | None = None) -> Expr:
        """A number or a 0-d array."""
        if isinstance(value, Const):
            return self._literal(value, dtype or value.dtype.name)
        found = self.get(value)
        if isinstance(found, View | Formula):
            found = arrays.read(self, found, ())
        assert isinstance(found, Expr), found
        return self.cast(found, dtype or found.dtype)

    def _literal(self, value: Const, dtype: str) -> Expr:
        number, own = value.value if value.is_weak else value.value.item(), value.dtype.name
        if value.type == ir.INT and not -(2**63) <= number < 2**63:
            if dtype.startswith("int") or (dtype == "uint64" and not 0 <= number < 2**64):
                raise refusal(TOO_LARGE, self.position)
            own = "uint64" if dtype == "uint64" else "float64"
        return self.cast(constant(number, own), dtype)

    def index(self, value: Value) -> Affine:
        return Affine.of(self.scalar(value, INT))

    def shape(self, values: Sequence[Value]) -> Index:
        return tuple(map(self.index, values))

    def array(self, value: Value, dtype: str | None = None) -> Array:
        """A number is an array with no axes. Only then is `dtype` applied."""
        if not value.ndim and (dtype or not value.is_array):
            return arrays.filled(self.scalar(value, dtype))
        found = self.get(value)
        assert isinstance(found, View | Formula)
        return found

    def handle(self, value: Value) -> Handle:
        found = self.get(value)
        assert isinstance(found, Handle)
        return found

    def memory(self, array: Array, contiguous: bool = False) -> View:
        array = arrays.settled(array)
        if isinstance(array, View) and (not contiguous or arrays.is_contiguous(self, array)):
            return array
        return self.copy(array)

    def copies_in_loops(self) -> bool:
        """Whether a loop should copy an array of run-time size. Asking makes the guess."""
        if self.target.copies_in_loops is None or not self.may_rerun:
            return False
        self.site(Site(None, miss=self.target.copies_in_loops))
        return True

    def copy(self, array: Array) -> View:
        copy = self.allocate(array.dtype, array.shape)
        arrays.assign(self, copy, array)
        return copy

    def operand(self, value: Value, type_: Type | None = None, as_it_is: bool = False) -> Operand:
        """`value` as a command takes it, laid out as `type_` says, and safe to keep."""
        found = self.get(value)
        if isinstance(found, View) and found.buffer in self.reassigned and not as_it_is:
            return self.copy(found)
        if isinstance(found, View | Formula):
            return self.memory(found, isinstance(type_, ArrayType) and type_.contiguous)
        assert not isinstance(found, Tape | Stretch | Total)
        return found

    # Defining values

    def storage_of(self, value: Value) -> AliasSet | None:
        """Arrays that are handed over whole overlap only their own views, even within a class."""
        if not self.classes.is_written(value):
            return None
        group = self.classes.find(value)
        key = (group, root(value)) if self.classes.by_value(value) else group
        storage = self._storages.setdefault(key, AliasSet(group in self._external))
        self._class_of[storage] = group
        return storage

    def new(self, value: Value, shape: Index) -> View:
        """Defines an array as uninitialised memory."""
        dtype, storage = value.dtype.name, self.storage_of(value)
        view = None if storage else self.tapes.reserve(value, dtype, self.canonical(shape))
        view = self.values[value] = view or self.allocate(dtype, shape, value.name or "a", storage)
        return view

    def define(self, value: Value, array: Array) -> None:
        """Defines a fresh array, or a scalar, that holds what `array` does now."""
        if not value.is_array:
            self.values[value] = arrays.read(self, array, ())
            return
        formula = array
        if isinstance(formula, View):
            formula = Formula(
                array.dtype, array.shape, lambda at: arrays.read(self, array, at), [array]
            )
        if not self._is_worth_inlining(value, formula):
            arrays.assign(self, self.new(value, formula.shape), formula)
            return
        self.values[value] = formula
        if any(view.buffer.storage for view in arrays.sources(formula)):
            self._unstored.append((value, formula))

    def _is_worth_inlining(self, value: Value, formula: Formula) -> bool:
        if value in self.plan.in_memory:
            return False
        if formula.cost > _LARGEST_FORMULA or formula.depth > _DEEPEST_FORMULA:
            return False
        reads = self.plan.reads[value]
        if reads <= 1 or not formula.cost:
            return True
        if reads >= MANY or formula.cost > _CHEAP:
            return False
        # Evaluating it again must not read much more memory than storing it would.
        rank = sum(bool(extent.terms) for extent in formula.shape)
        large = {
            view.buffer
            for view in arrays.sources(formula)
            if sum(bool(extent.terms) for extent in view.buffer.shape) >= rank
        }
        return len(large) <= 1 or (len(large) == 2 and large <= self.inputs)

    def _store_formulas(self, op: Op) -> None:
        """Evaluates the formulas that are still needed, before `op` changes what they read."""
        if not self._unstored:
            return
        changed = set(self.classes.writes(op))
        for inner in op.walk():
            if inner.regions or inner.is_a(ops.ListOperation):  # it may be written under a new name
                changed.update(self.classes.find(v) for v in operands(inner) if is_memory(v))
        if not changed:
            return
        pending, self._unstored = self._unstored, []
        for value, formula in pending:
            if self.plan.last_use[value] < self.classes.start[op]:
                continue
            read = {self._class_of[view.buffer.storage] for view in arrays.sources(formula)}
            if changed.isdisjoint(read):
                self._unstored.append((value, formula))
            else:
                formula.stored = self.copy(formula)

    # Crossing boundaries

    def type_of(self, value: Value, contiguous: bool = False) -> Type:
        return self._type(value.type, value, contiguous)

    def _type(self, type_: ir.Type, group: Any, contiguous: bool) -> Type:
        if isinstance(type_, ir.ListOf):
            contents: Any = self.classes.contents(group)
            by_value = self.classes.by_value(contents)
            return ListType(self._type(type_.element, contents, by_value))
        if isinstance(type_, ir.Opaque) or not is_native(type_):
            return ObjectType()
        if isinstance(type_, ir.Scalar):
            return ScalarType(type_.dtype.name, type_.weak)
        return ArrayType(type_.dtype.name, len(type_.dims), contiguous)

    def crossing_type(self, value: Value) -> Type:
        """The type in which `value` enters or leaves a region or a list."""
        return self.type_of(value, contiguous=value.is_array and self.classes.by_value(value))

    def new_handle(self, type_: Type, hint: str = "") -> Handle:
        self.emit(Alloc(handle := Handle(type_, hint or "h")))
        return handle

    def receive(
        self,
        command: Command,
        values: Sequence[Value],
        types: Sequence[Type],
        known: Sequence[Affine | None] = (),
    ) -> None:
        """Emits a command whose results are `values`. `known` are extents of the only one."""
        self.receive_each(command, values, types, [known] * len(values))

    def receive_each(
        self,
        command: Command,
        values: Sequence[Value],
        types: Sequence[Type],
        extents: Sequence[Sequence[Affine | None]],
    ) -> None:
        results: list[Result] = []
        binds: list[Var | None] = []
        for value, type_, known in zip(values, types, extents):
            if isinstance(type_, ScalarType):
                results.append(var := Var(type_.dtype, value.name or "t"))
                self.values[value] = Affine.of(var) if var.dtype == INT else var
            elif isinstance(type_, ArrayType):
                results.append(buffer := self._received_buffer(value, type_, known, binds))
                self.values[value] = View.whole(buffer)
            else:
                results.append(handle := self.new_handle(type_, value.name))
                self.values[value] = handle
        self.emit(dataclasses.replace(command, results=tuple(results), binds=tuple(binds)))
        for value, result in zip(values, results):
            is_own = isinstance(command, ListGet | Move | Shadow)
            if is_own and isinstance(result, Buffer) and result.strides:
                self._guess_close_entries(value, result)

    def _guess_close_entries(self, value: Value, buffer: Buffer) -> None:
        """An array from a list or a loop is contiguous along its rows, unless some view is not."""
        assert buffer.strides
        *others, last = buffer.strides
        may_be_close = buffer.shape[-1] != ONE and not self.plan.may_be_spaced(value)
        if may_be_close and self.guess("stride", last - 1, equal=True):
            buffer.strides = (*others, ONE)

    def _received_buffer(
        self,
        value: Value,
        type_: ArrayType,
        known: Sequence[Affine | None],
        binds: list[Var | None],
    ) -> Buffer:
        shape: list[Affine] = []
        element = value.type
        while isinstance(element, ir.ListOf):  # a tape that is held as an array
            element = element.element
        dims = element.dims if isinstance(element, ir.Array) else ()
        dims = (None,) * (type_.rank - len(dims)) + dims
        for static, extent in zip(dims, known or [None] * type_.rank):
            binds.append(var := None if static is not None or extent else self.extent())
            shape.append(Affine.of(static if static is not None else extent or var or 0))
        strides = [None if type_.contiguous else Var(INT, "stride") for _ in shape]
        binds += strides
        layout = None if type_.contiguous else tuple(Affine.of(var or 0) for var in strides)
        return Buffer(type_.dtype, tuple(shape), layout, value.name or "a", self.storage_of(value))
