"""Interprets expressions, and finds the variables that they name."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from srcad import ops
from srcad.errors import Position
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import dynamic_lists, faults, flow, lifting, outer_changes, promotion
from srcad.frontend.model.trace import fail, readable, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    Choice,
    Closure,
    Datum,
    Frame,
    Ref,
    Super,
    is_static,
    plain,
)
from srcad.frontend.python import (
    attributes,
    calls,
    copies,
    exceptions,
    failures,
    iteration,
    namespaces,
    operators,
    reflection,
    short_cuts,
    subscripts,
    user_calls,
)
from srcad.frontend.syntax.scopes import Comprehension, function_of, generator_of, scope_of
from srcad.ir import builder
from srcad.ir.nodes import Const, Value
from srcad.ir.types import Scalar

_BUILTINS = frozenset(vars(builtins))  # a program may add others
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


@functools.lru_cache(maxsize=2048)
def _gets_attributes(function: ast.FunctionDef, enclosing: ast.FunctionDef) -> bool:
    """Whether the code around a nested function assigns to an attribute of a name for it."""
    nodes, names = list(ast.walk(enclosing)), {function.name}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda() as made):
                if function_of(made) is function:
                    names.add(name)
    return any(
        isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and getattr(node.value, "id", None) in names
        for node in nodes
    )


def _variables_in(owner: Ref) -> Any:
    """Of a module or a cell, only those that have been assigned."""
    if isinstance(owner, Frame):
        return lifting.contents(owner)
    return readable(trace.heap.get(owner, {}))


class Evaluator:
    def __init__(self, frame: Frame) -> None:
        assert frame.closure is not None and frame.closure.node is not None
        self.frame, self.function, self.node = frame, frame.closure, frame.closure.node
        self.scope = scope_of(self.node)
        self.enclosing = frame  # the one whose variables the functions defined here can see
        here = builder.cursor.position
        is_call = here is not None and here.end > 0  # not the `def` line that compiling began at
        self._caller, self._name = here if is_call else None, self.node.name
        self._turn: Position | None = None
        if here is not None and self.node.name == "<comprehension>":
            self._caller, self._name, self._turn = here.caller, here.function, here.turn
        # Errors in the library's code, or in NumPy's, are reported at the user's call.
        self._is_cited = not lifting.is_platform(self.function.function)
        self._may_take_short_cuts = lifting.package_of(self.function.function) in ("numpy", "scipy")

    @contextlib.contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        cursor = builder.cursor
        outer, trace.node = (cursor.position, trace.node), id(node)
        if self._is_cited:
            cursor.position = self.function.home.position(
                node, self._name, self._caller, trace.handled, self._turn
            )
            if trace.handled:
                cursor.position = failures.reporting(cursor.position)
        try:
            yield
            if trace.hints.stores_early and self._is_cited:
                outer_changes.store_if_changed()
        except faults.SIGNALS:
            raise
        except Exception as error:
            raise faults.translated(error)  # noqa: B904
        finally:
            cursor.position, trace.node = outer

    def evaluate(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        handler = _HANDLERS.get(type(node))
        with self.at(node):
            if handler is None:
                refuse("this kind of expression is not supported", "Rewrite it with plain calls.")
            return plain(handler(self, node))

    def optional(self, node: ast.expr | None) -> Any:
        return None if node is None else self.evaluate(node)

    def test(self, node: ast.expr) -> Any:
        """The truth of an expression, without ever merging the operands of `and` and `or`."""
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                return self._chain(node.values, isinstance(node.op, ast.And), as_truth=True)
            truth = operators.truth(self.evaluate(node))
            if self._may_take_short_cuts:
                short_cuts.guard(truth)
            return truth

    def _owner(self, name: str) -> tuple[Ref, str]:
        """Where a variable lives: a frame, a closure cell or the module."""
        frame: Frame | None = self.frame
        while frame is not None and frame.closure is not None:
            scope = scope_of(frame.closure.node)
            if name in scope.locals:
                return frame, name
            if name in scope.globals:
                break
            frame = frame.closure.parent
        function, origin = self.function.function, self.function.origin
        if frame is None and name in function.__code__.co_freevars:
            cells = lifting.attribute(origin or trace.signature.constant(function), "__closure__")
            cell = lifting.item(cells, function.__code__.co_freevars.index(name))
            return lifting.variables_of(cell), "cell_contents"
        return lifting.variables_of(trace.signature.constant(function.__globals__)), name

    def is_enclosed(self, name: str) -> bool:
        """Whether `name` is a variable of this function or of one around it."""
        return self._owner(name)[1] != name or isinstance(self._owner(name)[0], Frame)

    def load(self, name: str) -> Any:
        owner, key = self._owner(name)
        variables = _variables_in(owner)
        if key in variables or isinstance(owner, Frame):
            value = lifting.resolved(variables.get(key, UNBOUND))
        elif owner.cls is dict and not self._is_cited:
            namespace = self.function.function.__globals__
            value = lifting.lift_constant(namespace.get(name, getattr(builtins, name, UNBOUND)))
        elif (step := lifting.original(owner, key)) is not None:
            value = lifting.lift(step)
        elif name in _BUILTINS:
            value = lifting.lift_constant(getattr(builtins, name, UNBOUND))
        else:
            value = attributes.stored(builtins, name)

        def bound(option: Datum) -> Any:
            if option is UNBOUND and isinstance(owner, Frame):
                fail(
                    UnboundLocalError, f"cannot access local variable '{name}', which has no value"
                )
            if option is UNBOUND:
                fail(NameError, f"name '{name}' is not defined")
            return option

        if isinstance(value, Choice) and any(option is UNBOUND for option in value.options):
            value = flow.each_option(bound, value)
            self.store(name, value)
        return bound(value)

    def store(self, name: str, value: Datum) -> None:
        if (
            isinstance(value, Value)
            and not value.name
            and self._is_cited
            and not isinstance(value, Const)
        ):
            value.name = name
        owner, key = self._owner(name)
        trace.write(owner, {**_variables_in(owner), key: value})

    def unbind(self, name: str) -> None:
        owner, key = self._owner(name)
        held = _variables_in(owner).get(key)
        if any(one is UNBOUND for one in (held.options if isinstance(held, Choice) else [held])):
            self.load(name)  # raises
        if not isinstance(owner, Frame):
            return namespaces.remove(owner, key)
        self.store(name, UNBOUND)

    def closure(self, node: ast.FunctionDef) -> Closure:
        positional = [*node.args.posonlyargs, *node.args.args]
        pairs = [*zip(positional[len(positional) - len(node.args.defaults) :], node.args.defaults)]
        pairs += [(a, d) for a, d in zip(node.args.kwonlyargs, node.args.kw_defaults) if d]
        defaults = {parameter.arg: self.evaluate(default) for parameter, default in pairs}
        self.enclosing.captured = True
        own = self.function
        # Made now if it will be needed, so that it exists on every path and in every turn.
        held = trace.new(types.SimpleNamespace, {}) if _gets_attributes(node, self.node) else None
        return Closure(node, own.home, own.function, own.origin, self.enclosing, defaults, held)

    def _name_value(self, node: ast.Name) -> Any:
        return self.load(node.id)

    def _namedexpr_value(self, node: ast.NamedExpr) -> Any:
        self.store(node.target.id, value := self.evaluate(node.value))
        return value

    def _lambda_value(self, node: ast.Lambda) -> Any:
        return self.closure(function_of(node))

    def _attribute_value(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        if self._is_cited:
            promotion.read_attribute(owner, node.attr)
        return attributes.get(owner, node.attr)

    def _subscript_value(self, node: ast.Subscript) -> Any:
        owner, key = self.evaluate(node.value), self.evaluate(node.slice)
        exceptions.check_index(owner, key)
        failures.before(operator.getitem, [owner, key], {})
        return subscripts.get(owner, key)

    def _slice_value(self, node: ast.Slice) -> Any:
        return slice(*map(self.optional, (node.lower, node.upper, node.step)))

    def _binop_value(self, node: ast.BinOp) -> Any:
        name = operators.BINARY[type(node.op)]
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        if isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod):
            exceptions.check_divisor(left, right)
        failures.before(operators.FUNCTIONS[name], [left, right], {})
        return operators.binary(name, left, right)

    def _unaryop_value(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return operators.negation(self.test(node.operand))
        return operators.unary(operators.UNARY[type(node.op)], self.evaluate(node.operand))

    def _boolop_value(self, node: ast.BoolOp) -> Any:
        return self._chain(node.values, isinstance(node.op, ast.And), as_truth=False)

    def _chain(self, operands: Sequence[ast.expr], conjunction: bool, as_truth: bool) -> Any:
        first = self.test(operands[0]) if as_truth else self.evaluate(operands[0])
        if len(operands) == 1:
            return first

        def decide(value: Datum) -> Any:
            stop = (not conjunction) if as_truth else value
            paths = lambda: self._chain(operands[1:], conjunction, as_truth), lambda: stop
            return flow.branch(operators.truth(value), *(paths if conjunction else paths[::-1]))

        return flow.each_option(decide, first)

    def _compare_value(self, node: ast.Compare) -> Any:
        def link(left: Datum, k: int) -> Any:
            right = self.evaluate(node.comparators[k])
            result = operators.compare(node.ops[k], left, right)
            if k + 1 == len(node.ops):
                return result
            failed = result
            if isinstance(result, Value) and isinstance(result.type, Scalar):
                failed = ops.cast(False, result.dtype, result.is_weak)
            return flow.branch(
                operators.truth(result), lambda: link(right, k + 1), lambda: plain(failed)
            )

        return link(self.evaluate(node.left), 0)

    def _ifexp_value(self, node: ast.IfExp) -> Any:
        then, otherwise = (lambda: self.evaluate(node.body)), (lambda: self.evaluate(node.orelse))
        return flow.branch(self.test(node.test), then, otherwise)

    def _sequence(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                with self.at(node):
                    items += iteration.unpack(callbacks.typed(self.evaluate(node.value)))
            else:
                items.append(self.evaluate(node))
        return items

    def _tuple_value(self, node: ast.Tuple) -> Any:
        return tuple(self._sequence(node.elts))

    def _list_value(self, node: ast.List) -> Any:
        return dynamic_lists.new_list(self._sequence(node.elts))

    def _set_value(self, node: ast.Set) -> Any:
        items = tuple(self._sequence(node.elts))
        return calls.call(set, [reflection.folded_set(self, node, items) or items])

    def _dict_value(self, node: ast.Dict) -> Any:
        entries: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values):
            if key is None:
                entries.update(attributes.dict_entries(callbacks.typed(self.evaluate(value))))
            else:
                name = subscripts.dict_key(self.evaluate(key))
                entries[name] = self.evaluate(value)
        return trace.new(dict, entries)

    def _generatorexp_value(self, node: Comprehension) -> Any:
        first = self.evaluate(node.generators[0].iter)
        if isinstance(node, ast.GeneratorExp):
            with trace.within("opened"):
                first = iteration.opened(first)
        return calls.call(self.closure(generator_of(node)), [first])

    def _comprehended(self, node: Comprehension) -> Any:
        generator = self._generatorexp_value(node)
        trace.eager_generators.add(generator.source)
        return generator

    def _listcomp_value(self, node: ast.ListComp) -> Any:
        return iteration.to_list(self._comprehended(node))

    def _setcomp_value(self, node: ast.SetComp) -> Any:
        return calls.call(set, [self._comprehended(node)])

    def _dictcomp_value(self, node: ast.DictComp) -> Any:
        return calls.call(dict, [self._comprehended(node)])

    def _joinedstr_value(self, node: ast.JoinedStr) -> Any:
        parts = tuple(self.evaluate(part) for part in node.values)
        return "".join(parts) if is_static(parts) else callbacks.text("".join, [parts])

    def _formattedvalue_value(self, node: ast.FormattedValue) -> Any:
        value = self.evaluate(node.value)
        if node.conversion in _CONVERSIONS:
            value = copies.text(_CONVERSIONS[node.conversion], value)
        specification = self.evaluate(node.format_spec) if node.format_spec else ""
        return copies.text(format, value, specification)

    def _call_value(self, node: ast.Call) -> Any:
        return self.call(self.evaluate(node.func), node)

    def call(self, function: Datum, node: ast.Call) -> Any:
        """Call `function` with the arguments of `node`."""
        # Python unpacks a lone `*args` only once it has the keywords.
        lone = node.args[0] if len(node.args) == 1 and node.keywords else None
        packed = self.evaluate(lone.value) if isinstance(lone, ast.Starred) else None
        args = [] if isinstance(lone, ast.Starred) else self._sequence(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            more = (
                {keyword.arg: value}
                if keyword.arg
                else attributes.dict_entries(callbacks.typed(value))
            )
            more = {namespaces.shown(key): item for key, item in more.items()}
            if not all(isinstance(key, str) for key in more):
                fail(TypeError, "keywords must be strings")
            if repeated := kwargs.keys() & more.keys():
                fail(TypeError, f"got multiple values for keyword argument '{min(repeated)}'")
            kwargs.update(more)
        if isinstance(lone, ast.Starred):
            with self.at(lone):
                args = iteration.unpack(callbacks.typed(packed))
        if function is globals and not (args or kwargs):
            return reflection.globals_of(self)
        if (function is locals or function is vars) and not (args or kwargs):
            return reflection.locals_of(self)
        if function is super:
            return Super(*(args or (self.load("__class__"), self.load(self.scope.parameters[0]))))
        if function is print:
            args = copies.as_printed(args)
        failures.before_call(function, args, kwargs)
        # A builtin such as `map` calls what it has been given on the user's behalf.
        is_given = isinstance(node.func, ast.Name) and node.func.id in self.scope.locals
        if self._is_cited or (is_given and promotion.is_users_arithmetic()):
            return user_calls.call(function, args, kwargs)
        return calls.call(function, args, kwargs)


_HANDLERS: dict[type[ast.AST], Callable[[Evaluator, Any], Any]] = {
    ast.Name: Evaluator._name_value,
    ast.NamedExpr: Evaluator._namedexpr_value,
    ast.Lambda: Evaluator._lambda_value,
    ast.Attribute: Evaluator._attribute_value,
    ast.Subscript: Evaluator._subscript_value,
    ast.Slice: Evaluator._slice_value,
    ast.BinOp: Evaluator._binop_value,
    ast.UnaryOp: Evaluator._unaryop_value,
    ast.BoolOp: Evaluator._boolop_value,
    ast.Compare: Evaluator._compare_value,
    ast.IfExp: Evaluator._ifexp_value,
    ast.Tuple: Evaluator._tuple_value,
    ast.List: Evaluator._list_value,
    ast.Set: Evaluator._set_value,
    ast.Dict: Evaluator._dict_value,
    ast.GeneratorExp: Evaluator._generatorexp_value,
    ast.ListComp: Evaluator._listcomp_value,
    ast.SetComp: Evaluator._setcomp_value,
    ast.DictComp: Evaluator._dictcomp_value,
    ast.JoinedStr: Evaluator._joinedstr_value,
    ast.FormattedValue: Evaluator._formattedvalue_value,
    ast.Call: Evaluator._call_value,
}
