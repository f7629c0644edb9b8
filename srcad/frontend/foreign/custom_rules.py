"""Calls of functions that have a derivative rule of their own, the user's or the library's."""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import itertools
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from srcad import ops
from srcad.ad.rules import Rule
from srcad.ad.seams import join_seams_of_rule
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks, raising, rule_bodies
from srcad.frontend.model import flow, lifting, registry, structures
from srcad.frontend.model.registry import CustomRule
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Exit, Raised, readable, refuse, trace
from srcad.frontend.model.values import (
    Bound,
    Closure,
    Datum,
    Intrinsic,
    Place,
    Wrapper,
    is_list,
    is_numeric,
    is_object,
    plain,
)
from srcad.frontend.numpy import arrays, result_types
from srcad.frontend.python import attributes, calls, iteration
from srcad.ir import builder
from srcad.ir.nodes import Op, Value, as_value, free_values, substitute
from srcad.ir.types import is_inexact
from srcad.ops.control import Seeds

_METHODS: dict[int, dict[int, types.MethodType]] = {}  # with rules, by function and by receiver
# A rule may call its own function, so the trial of one starts no other.
_is_trying = contextvars.ContextVar("is_trying", default=False)


def add_local_rule(function: Closure, **direction: Any) -> None:
    """A rule for a nested function is a hidden variable of the frame that has defined it."""
    assert function.parent is not None
    variables = trace.heap[function.parent]
    hidden = {_variable(function, name): rule for name, rule in direction.items()}
    trace.write(function.parent, {**variables, **hidden})


def _variable(function: Closure, direction: str) -> str:
    return f".{direction} {id(function.node)}"


def rule_for(function: Datum) -> CustomRule | None:
    if isinstance(function, Closure) and function.parent is not None:
        variables = readable(trace.heap.get(function.parent, {}))
        vjp, jvp = (variables.get(_variable(function, name)) for name in ("vjp", "jvp"))
        return CustomRule(lambda: function, vjp, jvp) if vjp or jvp else None
    real = calls.real_function(function)
    origin = getattr(function, "origin", None)
    if isinstance(real, types.MethodType) and _rules_of_methods(real.__func__):
        if origin is not None:
            lifting.attribute(origin, "__self__").check("is", real.__self__)
            lifting.attribute(origin, "__func__").check("is", real.__func__)
        return _rules_of_methods(real.__func__).get(id(real.__self__))
    if origin is not None and (_is_akin_to_ruled(real) or _rules_of_methods(real)):
        origin.check("is", real)  # another closure of the same code may have another rule
    if _rules_of_methods(real):
        return registry.rule_of(real) or CustomRule(lambda: real)  # the receiver decides
    return registry.rule_of(real)


def lasting(function: Callable[..., Any]) -> Callable[..., Any]:
    """What to attach a rule to. Python makes a bound method afresh at each use, so one is kept."""
    if not isinstance(function, types.MethodType):
        return function
    return _METHODS.setdefault(id(function.__func__), {}).setdefault(
        id(function.__self__), function
    )


def _rules_of_methods(function: object) -> dict[int, CustomRule]:
    """The rules for `function` as a method of particular objects, by the id of each."""
    rules = {key: registry.rule_of(bound) for key, bound in _METHODS.get(id(function), {}).items()}
    return {key: rule for key, rule in rules.items() if rule is not None}


def with_rule(step: Step, lifted: Wrapper) -> Wrapper:
    """A partial or the like, lifted into its parts, with the rule that it may have as a whole."""
    if _has_rule_for_class(type(step.example)):
        step.check("is", step.example)
    rule = registry.rule_of(step.example)
    if rule is None:
        return lifted
    whole = Intrinsic(lambda *args, **kwargs: _call_as_whole(lifted, rule, args, kwargs))
    return Wrapper(whole, (), step)


def _is_akin_to_ruled(real: object) -> bool:
    code = getattr(real, "__code__", None)
    return registry.has_rule_for_code(code) if code else _has_rule_for_class(type(real))


def _has_rule_for_class(cls: type) -> bool:
    """Whether some instance of it has a rule."""
    rules = (reference() for reference in registry.RULES.copy().values())
    return any(type(rule.function()) is cls for rule in rules if rule)


def _is_differentiable(leaf: Datum) -> bool:
    return is_numeric(leaf) and is_inexact(as_value(leaf).type)


def _with_values(tree: Datum, values: Sequence[Datum], others: bool = True) -> Any:
    remaining = iter(values)
    return structures.map_leaves(
        lambda leaf: plain(next(remaining)) if is_numeric(leaf) else leaf if others else None, tree
    )


def call_with_rule(
    function: Datum, rule: CustomRule, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    if isinstance(function, Closure) and not function.is_real:
        if kwargs:
            refuse(
                "cannot pass keywords to a nested function with a rule", "Pass them by position."
            )
    elif isinstance(function, Closure) and (kwargs or function.function.__defaults__):
        args, kwargs = _by_position(function, args, kwargs)
    if args and (by_receiver := _rules_of_methods(calls.real_function(function))):
        receiver = calls.real_function(args[0])
        if (origin := getattr(args[0], "origin", None)) is not None:
            origin.check("is", origin.example)
        if id(receiver) in by_receiver:
            body = Intrinsic(lambda *a, **k: calls.call_without_rule(function, [args[0], *a], k))
            return _call_as_whole(body, by_receiver[id(receiver)], args[1:], kwargs)
    if rule.vjp is None and rule.jvp is None:
        return calls.call_without_rule(function, args, kwargs)
    return _call_as_whole(function, rule, args, kwargs)


def _call_as_whole(
    function: Datum, rule: CustomRule, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    arguments = structures.map_leaves(callbacks.typed, tuple(args))
    inputs = [as_value(leaf) for leaf in structures.leaves(arguments) if is_numeric(leaf)]
    failure, outputs, before = None, [], dict(trace.heap)
    is_users = _is_users(rule.vjp or rule.jvp)
    aliases = rule_bodies.second_names(function, arguments, kwargs) if is_users else {}
    with builder.building() as primal:
        try:
            result = _primal(function, rule_bodies.renamed(arguments, aliases), kwargs)
            outputs = [as_value(leaf) for leaf in structures.leaves(result) if is_numeric(leaf)]
            primal.results = [ops.copy(value, "K") for value in outputs]
        except Raised as raised:
            failure = raised
    name = callbacks.name_of(rule.function())
    left = rule_bodies.Leftovers(primal, before, result if failure is None else None, name)
    swaps = rule_bodies.tell_uses_apart(primal, aliases)
    outputs = [swaps.get(output, output) for output in outputs]
    storage = rule_bodies.make_pure(primal, name)
    if failure is not None:
        builder.emit(ops.Custom(None), inputs, [], [primal])
        raise failure
    direction = _Directions(rule, arguments, kwargs, result, trace.site(), left)
    derivative = Rule(rule.vjp and direction.pull_back, rule.jvp and direction.push_forward)
    op = builder.emit(ops.Custom(derivative), inputs, [v.type for v in primal.results], [primal])
    if is_users:
        direction.capture(op)
    direction.hold(op, [leaf for leaf in structures.leaves(arguments) if is_object(leaf)])
    left.take_from(op)
    # The library passes only arrays of its own through a rule, so no write can tell the copy.
    if is_users:
        outer = dict.fromkeys([*inputs, *free_values(primal.ops)])
        for (copy, output), given in itertools.product(zip(op.results, outputs), outer):
            if output.is_array and given.is_array and storage.find(given) == storage.find(output):
                ops.detached(copy, given, f"`{name}`, which has a custom rule,")
        for (first, one), (second, other) in itertools.combinations(zip(op.results, outputs), 2):
            if one is other and one.is_array:
                ops.detached(second, first, f"`{name}`, which has a custom rule,")
        result = structures.map_leaves(lambda leaf: _uncovered(leaf, op, name), result)
    return _with_values(result, op.results)


def _uncovered(leaf: Datum, op: Op, name: str) -> Any:
    """A table or a sparse matrix gets no seed, so no derivative may be asked of it."""
    if not (is_object(leaf) and leaf in trace.examples):
        return leaf
    if not hasattr(attributes.class_of(leaf), "__array_priority__"):
        return leaf
    kind = attributes.class_of(leaf).__name__
    refusal = UnsupportedError(
        f"`{name}` has a custom rule, which does not cover a `{kind}`",
        "Pass and return arrays.",
        builder.cursor.position,
    )
    result = ops.callback(operator.getitem, [(leaf, *op.args), 0], refusal=refusal).result
    trace.examples[result] = trace.examples[leaf]
    return result


def _is_users(rule: object) -> bool:
    return not lifting.is_platform(rule.function if isinstance(rule, Closure) else rule)


def _primal(function: Datum, arguments: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    call = calls.call if isinstance(function, Bound | Intrinsic) else calls.call_without_rule
    result = callbacks.typed(call(function, arguments, kwargs))
    return structures.map_leaves(callbacks.typed, result)


def _by_position(
    function: Closure, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> tuple[Any, Any]:
    """A rule sees every positional parameter, however the call spelled it."""
    code = function.function.__code__
    names, rest, ordered = code.co_varnames[: code.co_argcount], dict(kwargs), list(args)
    for name in names[len(args) :]:
        ordered.append(rest.pop(name) if name in rest else calls.default_of(function, name, names))
    return ordered, rest


class _Directions:
    """Interprets a rule when differentiation reaches its call, which may be much later."""

    def __init__(
        self,
        rule: CustomRule,
        arguments: tuple[Datum, ...],
        kwargs: Mapping[str, Datum],
        result: Datum,
        site: Place,
        left: rule_bodies.Leftovers,
    ) -> None:
        self._rule, self._arguments, self._kwargs, self._result = rule, arguments, kwargs, result
        self._site, self._heap, self._left = site, dict(trace.heap), left
        self._captured: list[Value] = []

    def capture(self, op: Op) -> None:
        """Make operands of the rule's free variables, so that it gets them as they are now."""
        if result_types.DIFFERENTIATED not in trace.path or _is_trying.get():
            return
        directions = {self.pull_back: self._rule.vjp, self.push_forward: self._rule.jvp}
        learnt, token = len(trace.learning_sites), _is_trying.set(True)
        try:
            with builder.building() as block:
                for direction in filter(directions.get, directions):
                    seeds: Seeds = [None] * max(len(op.args), len(op.results))
                    terms, _ = flow.attempt(
                        functools.partial(direction, op, seeds), UnsupportedError
                    )
                    block.results += filter(None, terms or ())
        finally:
            _is_trying.reset(token)
            del trace.learning_sites[learnt:]
        read = filter(is_numeric, free_values(block.ops, block.results))
        self.hold(op, list(read))

    def hold(self, op: Op, values: Sequence[Value]) -> None:
        """As operands they follow the call, if a reverse sweep takes them from a tape."""
        own = {*op.args, *op.results}
        further = [value for value in dict.fromkeys(values) if value not in own]
        self._captured += further
        op.args += further
        op.primitive = dataclasses.replace(op.as_a(ops.Custom), captured=len(self._captured))

    def pull_back(self, op: Op, seeds: Seeds) -> Seeds:
        def run(arguments: tuple[Datum, ...], result: Datum) -> Any:
            terms = self._call(
                self._rule.vjp, self._seeds(result, op.results, seeds), result, arguments
            )
            if len(arguments) == 1 and not (isinstance(terms, tuple) and len(terms) == 1):
                terms = (terms,)
            count = (
                len(iteration.unpack(terms)) if isinstance(terms, tuple) or is_list(terms) else 1
            )
            if count != len(arguments):
                self._complain(
                    self._rule.vjp,
                    f"must return {len(arguments)} gradients, one for each argument, not {count}",
                )
            return self._matched(self._rule.vjp, arguments, terms)

        return self._interpret(op, run, len(op.args))

    def push_forward(self, op: Op, seeds: Seeds) -> Seeds:
        def run(arguments: tuple[Datum, ...], result: Datum) -> Any:
            tangent = self._call(
                self._rule.jvp, self._seeds(arguments, op.args, seeds), result, arguments
            )
            return self._matched(self._rule.jvp, result, tangent)

        return self._interpret(op, run, len(op.results))

    def _interpret(self, op: Op, run: Callable[[Any, Any], Seeds], count: int) -> Seeds:
        outer = trace.heap, trace.path, trace.exit
        trace.heap, trace.path, trace.exit = {**self._heap}, [*self._site, "rule"], Exit()
        try:
            with builder.building() as block:
                terms = self._terms(op, run)
        finally:
            trace.heap, trace.path, trace.exit = outer
        captured = dict(zip(reversed(self._captured), reversed(op.args)))
        if result_types.DIFFERENTIATED in trace.path:
            join_seams_of_rule(block)
        substitute(block.ops, captured)
        builder.append(block.ops)
        terms = [None if term is None else captured.get(term, term) for term in terms]
        return terms + [None] * (count - len(terms))

    def _terms(self, op: Op, run: Callable[[Any, Any], Seeds]) -> Seeds:
        self._left.take_from(op)
        try:
            return run(
                _with_values(self._arguments, op.args), _with_values(self._result, op.results)
            )
        except Raised as raised:  # it can only be raised if the program gets this far
            raising.emit_raise(raised)
            return []

    def _call(
        self,
        rule: Callable[..., Any] | None,
        seeds: Datum,
        result: Datum,
        arguments: tuple[Datum, ...],
    ) -> Any:
        function = rule if isinstance(rule, Closure) else lifting.lift_constant(rule)
        return callbacks.typed(calls.call(function, [seeds, result, *arguments], self._kwargs))

    def _seeds(self, tree: Datum, values: Sequence[Value], seeds: Seeds) -> Any:
        filled = [
            seed or (ops.zeros_like(v) if is_inexact(v.type) else None)
            for v, seed in zip(values, seeds)
        ]
        trace.unused_seeds.update({v: None for v, seed in zip(filled, seeds) if seed is None})
        return _with_values(tree, filled, others=False)

    def _matched(self, rule: Callable[..., Any] | None, tree: Datum, terms: Datum) -> Seeds:
        found: list[Value | None] = []

        def match(leaf: Datum, term: Datum) -> None:
            if is_numeric(leaf):
                wanted = _is_differentiable(leaf) and term is not None
                found.append(
                    self._checked(rule, as_value(leaf), arrays.operand(term)) if wanted else None
                )

        try:
            structures.map_leaves(match, tree, terms)
        except ValueError:
            self._complain(
                rule, "returns containers unlike those of the values that they belong to"
            )
        return found

    def _checked(self, rule: Callable[..., Any] | None, like: Value, term: Value) -> Value:
        if term.ndim != like.ndim:
            self._complain(
                rule,
                f"returns a derivative with {term.ndim} axes for a value whose shape has "
                f"{like.ndim}",
            )
        if not isinstance(rule, Closure) and lifting.is_platform(rule):
            return term
        message = f"{self._title(rule)} returns a derivative whose shape differs from its value's"
        with builder.stamped(builder.cursor.position, False):
            for ours, theirs in zip(ops.shape(like), ops.shape(term)):
                ops.require(ops.apply("equal", ours, theirs), UnsupportedError, message)
        return term

    def _title(self, rule: Callable[..., Any] | None) -> str:
        if isinstance(rule, Closure) and rule.node is not None:
            return f"the rule `{rule.node.name}`"
        function = callbacks.name_of(self._rule.function())
        return f"the rule `{getattr(rule, '__name__', rule)}` for `{function}`"

    def _complain(self, rule: Callable[..., Any] | None, problem: str) -> None:
        refuse(
            f"{self._title(rule)} {problem}",
            "Return one derivative of the same shape for each value.",
        )
