"""Calls that the running program makes back into Python, and the types of what they return.

Pure numerical functions are tried on made-up arguments while compiling. Any other result stays an
opaque object until something needs its type; a run then stops there and reports what it saw.
"""

from __future__ import annotations

import builtins
import collections
import itertools
import operator
import re
import types
from array import ArrayType
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from srcad import ops
from srcad.analysis.storage import root
from srcad.errors import Position, UnsupportedError
from srcad.frontend.foreign import (
    borrowing,
    drawn_items,
    effects,
    folding,
    handover,
    kept_functions,
    kinds,
    purity,
    showing,
    untouched,
)
from srcad.frontend.foreign.kinds import Kind
from srcad.frontend.foreign.trial_calls import are_fixed, try_call
from srcad.frontend.model import (
    dynamic_lists,
    flow,
    lifting,
    logged,
    outer_changes,
    promotion,
    registry,
    specialising,
)
from srcad.frontend.model.recipes import Build, Recipe, map_recipe, values_in
from srcad.frontend.model.reifying import recipe
from srcad.frontend.model.trace import fail, refuse, trace
from srcad.frontend.model.values import (
    Bound,
    Changes,
    Choice,
    Closure,
    Datum,
    Host,
    Items,
    Method,
    Place,
    Ref,
    is_object,
    is_static,
    same_tuple,
    with_items,
)
from srcad.frontend.numpy import overrides
from srcad.frontend.python import attributes, calls, copies, iteration
from srcad.ir import builder
from srcad.ir.nodes import Block, Const, Value
from srcad.ir.primitive import Effect
from srcad.ir.types import INT, Array, is_inexact
from srcad.runtime import support

_FOLLOWED = ("numpy", "scipy", "statistics", "colorsys")  # through their pure-Python source
_READ_AS_THEY_CHANGE = (list, bytearray, collections.deque, ArrayType, np.ndarray)
_RULE_HINT = "Give it a rule with `@srcad.defvjp({})`."
_WRAPPER_HINT = (
    "Move this step into a function of its own, and give that a rule with `srcad.defvjp`."
)


def name_of(function: Datum) -> str:
    if isinstance(function, Bound) and isinstance(function.function, Method):
        return f"{attributes.class_of(function.args[0]).__name__}.{function.function.name}"
    real = attributes.class_of(function) if is_object(function) else calls.real_function(function)
    name = (
        getattr(real, "__qualname__", None)
        or getattr(real, "__name__", None)
        or type(real).__name__
    )
    module = str(getattr(real, "__module__", None) or "").replace("numpy", "np", 1)
    public = ".".join(
        part for part in module.split(".") if not part.startswith("_") and part != "builtins"
    )
    return f"{public}.{name}".lstrip(".")


def offering_rule(refusal: UnsupportedError, name: str) -> UnsupportedError:
    """`refusal`, with a custom rule for the function `name` among its ways out."""
    if not refusal.offers_rule:
        hint = _rule_hint(name, refusal.position)
        refusal.way_out, refusal.offers_rule = f"{refusal.way_out}\n{hint}".strip(), True
    return refusal


def _rule_hint(name: str, position: Position | None) -> str:
    owner, last = name.partition(".")[0], name.rpartition(".")[2]
    if hasattr(operator, name) or hasattr(builtins, owner) or owner == "ndarray" or "<" in name:
        return _WRAPPER_HINT  # an operator or a built-in method is no function to the user
    quoted = position.text[position.start : position.end] if position else ""
    written = re.match(rf"((\w+\.)*{re.escape(last)})\(", quoted)
    return _RULE_HINT.format(written[1] if written else name)


def holds_code(args: Sequence[Datum]) -> bool:
    return any(isinstance(arg, Closure) for arg in args)


def evaluate(
    function: Callable[..., Any], args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> Any:
    """Call a pure function on constants, now."""
    folding.guard(function, args, kwargs)
    try:
        with np.errstate(all="ignore"):
            return lift_result(function(*args, **kwargs))
    except Exception as error:
        fail(type(error), *error.args)


def lift_result(value: object) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return ops.literal(np.array(value))
    if isinstance(value, tuple):
        return with_items(value, map(lift_result, value))
    if type(value) is list:
        return dynamic_lists.new_list([lift_result(item) for item in value])
    if type(value) is dict:
        return trace.new(dict, {key: lift_result(item) for key, item in value.items()})
    if isinstance(value, types.FunctionType | types.MethodType):
        return lifting.lift_constant(value)
    return frozenset(value) if isinstance(value, set) else value


def passed(value: Datum, rebuilt: list[Ref] | None = None) -> Any:
    """`value` as an argument of `ops.callback`."""
    plan = recipe(value, rebuilt)
    promotion.hand_to_python(values_in(plan))
    return realised(plan)


def real_object(value: Datum) -> Any:
    """A constant, or an outside object that is from now on guarded to stay the same one."""
    if isinstance(value, tuple):
        return tuple(map(real_object, value))
    if isinstance(value, Host):
        value.origin.check("is", value.origin.example)
    return calls.real_function(value)


def realised(plan: Recipe) -> Any:
    return map_recipe(
        plan, lambda leaf: leaf, lambda function, parts: ops.callback(function, parts).result
    )


def text(function: Callable[..., Any], args: Sequence[Datum]) -> Any:
    """A pure function that gives a string."""
    if is_static(tuple(args)):
        return evaluate(function, args, {})
    copies.recall_caches(args)
    copies.mind_classes(function, args)
    rebuilt: list[Ref] = []
    given, effect = [passed(arg, rebuilt) for arg in args], effects.of_reading(*args)
    call = ops.callback(function, given, effect=effect, refusal=refusal_for(function))
    copies.mind_methods(call, function, args, rebuilt)
    if rebuilt:  # their methods may read variables, though a text is not worth a refusal
        flow.attempt(lambda: showing.show_changes(call, Block()), UnsupportedError)
    trace.examples[call.result] = ""
    return call.result


def refusal_for(function: Datum) -> UnsupportedError:
    if function is operator.setitem or function is setattr:
        return UnsupportedError(
            "cannot follow a number that is stored in this kind of object",
            "Store it in an array of floats, a list, a dict or an instance of your own class.",
            builder.cursor.position,
        )
    name = name_of(function)
    reason = f"cannot differentiate through `{name}`: it has no rule, and no source to follow"
    return offering_rule(UnsupportedError(reason, "", builder.cursor.position), name)


def call_unknown(function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Any:
    """A callable that is neither the user's Python nor in the library."""
    real = calls.real_function(function)
    if any(real is hider for hider in (eval, exec, locals, globals, breakpoint)):
        refuse(f"cannot see what `{real.__name__}` reads and writes", "Write the code out.")
    if not kwargs and copies.asks_for_text(real, args):
        return copies.text(real, *args)
    if isinstance(function, Bound) and (fetch := borrowing.fetch_for(function)):
        effect = _effect(function, args, kwargs)
        given = [*function.args, *args]
        return call_back(fetch, given, kwargs, refusal_for(function), effect)
    if lifting.package_of(real) not in _FOLLOWED or isinstance(function, Bound):
        return call_back(function, args, kwargs)
    args = [typed(arg) for arg in args]

    if (answer := _answer_from_types(real, args, kwargs)) is not None:
        return answer
    is_helper = effects.is_pure_part(real) and not purity.is_pure_function(real)
    # One opaque helper would stop its caller from being followed.
    if (is_helper and trace.offer("helpers")) or _is_worth_following(function, args, kwargs):
        with effects.following(real):
            result, followed = calls.follow_foreign(real, args, kwargs)
        if followed:
            return result
    gets_arrays = any(v.is_array for v in values_in(recipe((tuple(args), tuple(kwargs.values())))))
    may_fill = gets_arrays and is_helper and not isinstance(real, type)
    return call_back(function, args, kwargs, effect=Effect.OPAQUE if may_fill else None)


def _answer_from_types(
    real: Any, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> bool | None:
    """What a predicate such as `issparse` says, if its source needs no values to tell."""
    if not isinstance(real, types.FunctionType) or _effect(real, args, kwargs) is not Effect.PURE:
        return None
    trial = try_call(real, recipe((tuple(args), tuple(kwargs.values()))), kwargs)
    if trial is None or type(trial.result) is not bool:
        return None

    def run() -> bool:
        with effects.following(real):
            result, _ = calls.follow_foreign(real, args, kwargs)
        if type(result) is not bool:
            refuse("the answer depends on the data")
        return result

    answer: bool | None = flow.attempt(run, UnsupportedError)[0]
    return answer


def _is_worth_following(
    function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum]
) -> bool:
    """Whether a function of NumPy's or SciPy's may need a derivative that its source can give."""
    real = calls.real_function(function)
    if holds_code(args) and str(real.__module__).startswith("numpy.polynomial"):
        return True  # a helper that all the families share
    plan = recipe((tuple(args), tuple(kwargs.values())))
    if not any(is_inexact(value.type) for value in values_in(plan)):
        return False
    if args and effects.is_class_method(real, args[0]):
        return True  # its floats are inside the object that it makes
    effect = _effect(function, args, kwargs)
    if effect is not Effect.PURE:
        is_unlisted = effect is Effect.OPAQUE and not effects.is_pure_part(real)
        return is_unlisted and not holds_code(args)
    trial = try_call(real, plan, kwargs)
    return trial is None or trial.has_floats


def _effect(function: Datum, args: Sequence[Datum], kwargs: Mapping[str, Datum]) -> Effect:
    if isinstance(function, Bound) and isinstance(function.function, Method):
        receiver = function.args[0]
        owner = receiver if isinstance(receiver, np.ufunc) else attributes.class_of(receiver)
        return effects.of_method(owner, function.function.name, args, kwargs)
    if is_object(function):
        return effects.of_method(attributes.class_of(function), "__call__", args, kwargs)
    is_assignment = function is setattr or function is operator.setitem
    if is_assignment and effects.is_store(attributes.class_of(args[0])):
        return Effect.ORDERED
    return effects.of_function(calls.real_function(function), args, kwargs)


def call_back(
    function: Datum,
    args: Sequence[Datum],
    kwargs: Mapping[str, Datum],
    refusal: UnsupportedError | None = None,
    effect: Effect | None = None,
) -> Any:
    if refusal is not None and isinstance(function, type) and function in registry.STAND_INS:
        raise refusal  # it is the library's function around it that has to give way
    if effect is None:
        converts = function is np.asarray and refusal is None
        if converts and (array := overrides.by_library(function, args, {})) is not NotImplemented:
            return array
        _guard_callee(function)
        effect = _effect(function, args, kwargs)
    if effect is not Effect.OPAQUE and function is not list.append:
        copies.recall_caches([*args, *kwargs.values()])
    rebuilt: list[Ref] = []
    watch = untouched.Watch([function, *args, *kwargs.values()] if effect is Effect.OPAQUE else [])
    stand_ins, arguments = handover.Handover(), (tuple(args), tuple(kwargs.values()))
    instead = (
        logged.noting(stand_ins.plan, _for_a_log) if function is list.append else stand_ins.plan
    )
    callee, plan = recipe(function, rebuilt), recipe(arguments, rebuilt, instead=instead)
    operands = list(values_in((callee, plan)))
    promotion.hand_to_python(operands)
    copies.mind_classes(function, args)
    if effect is Effect.PURE and effects.may_run_methods(rebuilt, operands):
        effect = Effect.ORDERED
    given = [value for value in operands if value.is_array]
    trial = try_call(callee, plan, kwargs) if effects.can_probe(function, effect) else None
    if effect is Effect.PURE and trial is not None and are_fixed((callee, plan)) and trial.is_small:
        folding.guard_recipe(callee, plan, kwargs)
        return lift_result(trial.result)
    if effect is Effect.PURE and trial is not None and hasattr(trial.result, "__next__"):
        effect = Effect.ORDERED  # so that a repeated run goes on with the same iterator
    if effect is Effect.ORDERED:  # it may keep what it is given
        plan = map_recipe(plan, _for_a_log if function is list.append else _snapshot, Build)
    positional, named = realised(watch.begin(plan, rebuilt, stand_ins.assumption))
    site = specialising.new_site("type")
    op = ops.callback(
        realised(callee),
        positional,
        dict(zip(kwargs, named)),
        effect=effect,
        refusal=refusal or refusal_for(function),
        channel=effects.channel(function, args, kwargs),
        place=site,
    )
    if function is list.append and isinstance(log := args[0], Ref) and log.origin is not None:
        for ref in rebuilt:
            ref.keepers += (log.origin.path,)
    elif effect is not Effect.OPAQUE:
        showing.before_reading(op, function, args)
    if function is not list.append:
        copies.mind_methods(op, function, args, rebuilt)
    drawn_items.check(op, function, args, rebuilt, trial and trial.result)
    if effect is Effect.OPAQUE:
        showing.count_turn(op)
        kept_functions.check_before(op, [function, *args, *kwargs.values()])
        copies.lose_originals(watch.end(rebuilt), untouched.loss(name_of(function), refusal))
        # It gets at these through a bound method or an object that was built for it.
        op.args += [array for array in dict.fromkeys(given) if array not in op.args]
    stand_ins.check(op)
    if function is print:
        return None
    if trial is not None:
        bases = given if trial.gave_view else []
        return _expected(op.result, trial.result, bases, name_of(function))
    stand_in = effects.stand_in_for_result(calls.real_function(function))
    if stand_in is not None:
        trace.examples[op.result] = stand_in
    elif site in trace.hints.observed:
        return _expected(op.result, None, given if effect is Effect.PURE else [], name_of(function))
    return op.result


def _guard_callee(function: Datum) -> None:
    """What is known of a function from outside must not be believed of the next one passed."""
    if not isinstance(function, Host):
        return
    step = function.origin
    if isinstance(step.example, types.MethodType | types.BuiltinMethodType):
        lifting.attribute(step, "__name__").check("equal", step.example.__name__)
        lifting.attribute(step, "__self__").check("type", type(step.example.__self__))


def _snapshot(leaf: Recipe) -> Any:
    return ops.copy(leaf) if isinstance(leaf, Value) and leaf.is_array else leaf


def _for_a_log(leaf: Recipe) -> Any:
    """Under `jit`, the caller's own array is the one to keep."""
    is_callers = (
        isinstance(leaf, Value) and root(leaf) in trace.inputs and outer_changes.is_in_place()
    )
    return leaf if is_callers else _snapshot(leaf)


def _expected(result: Value, example: object, bases: Sequence[Value], name: str) -> Any:
    """A call's result, as a run or else a trial has seen it. It may be a view of `bases`."""
    assert result.op is not None
    site = result.op.as_a(ops.Callback).place
    assert site is not None
    kind, like = trace.hints.observed.get(site) or (support.describe(example), example)
    fresh = result.op.effect is not Effect.OPAQUE and not borrowing.is_shared(site)
    made, arrays = _converted(result, kind, like, site, fresh)
    for array, base in itertools.product(arrays, bases):
        ops.detached(array, base, f"`{name}`")
    return made


def _converted(value: Value, kind: Kind, like: Any, site: Place, fresh: bool) -> tuple[Any, Any]:
    """`value` as what it is expected to be, and the arrays in that."""
    has_lists = kinds.has_lists(kind)
    if has_lists and borrowing.is_kept_opaque(value, site):
        trace.examples[value] = like
        return value, []
    leaves = _checked(value, kind, site, fresh)
    arrays = [leaf for leaf in leaves if leaf.is_array]
    borrowing.note(value, site, arrays, has_lists)
    return _assembled(kind, like, iter(leaves)), arrays


def typed(value: Datum) -> Any:
    """An opaque result as the numbers, arrays and tuples that it turns out to be."""
    if isinstance(value, Choice) and any(map(_is_untyped, value.options)):
        return flow.each_option(typed, value)
    if not _is_untyped(value):
        return value
    recipe(value)  # which refuses a matrix that has been replaced
    maker = _maker_of(value)
    site = (maker.place if maker else None) or specialising.new_site("type")
    kind, like = specialising.expectation(site, "type", value)
    return _converted(value, kind, like, site, fresh=False)[0]


def _is_untyped(value: Datum) -> TypeGuard[Value]:
    if not is_object(value) or isinstance(value, Const):
        return False
    return value not in trace.examples and value not in trace.inputs


def _maker_of(value: Value) -> ops.Callback | None:
    primitive = value.op.primitive if value.op else None
    return primitive if isinstance(primitive, ops.Callback) else None


def _checked(value: Value, kind: Kind, site: Place, fresh: bool) -> list[Value]:
    kind = kinds.representable(kind)
    args = [value, Const(kind), specialising.number_of(site, "type"), fresh]
    maker, types_ = _maker_of(value), list(kinds.leaf_types(kind))
    # The arrays may be ones that opaque code still holds.
    is_shared = not fresh and any(isinstance(type_, Array) for type_ in types_)
    return ops.callback(
        support.expect,
        args,
        types=types_,
        effect=Effect.OPAQUE if is_shared else Effect.PURE,
        unpacks=True,
        only_checks=True,
        refusal=maker.refusal if maker else None,
    ).results


def _assembled(kind: Kind, like: Any, leaves: Iterator[Value]) -> Any:
    match kind:
        case "sequence", _, *parts:
            items = [_assembled(part, item, leaves) for part, item in zip(parts, like)]
            if isinstance(like, list):
                return dynamic_lists.new_list(items)
            return same_tuple(like, items) if hasattr(like, "_fields") else tuple(items)
        case "matrix", _, _:
            return calls.call(np.asmatrix, [next(leaves)])
    leaf = next(leaves)
    if kind == ("object",):
        trace.examples[leaf] = like
    return None if kind == ("none",) else leaf


def attribute_of_object(owner: Value, name: str) -> Any:
    cls = attributes.class_of(owner)
    if (read := registry.method_of(cls, "any attribute")) is not None:
        return calls.call(read, [owner, name])
    pure = purity.is_data(cls) or (lifting.package_of(cls) in ("numpy", "scipy", "builtins"))
    return call_back(getattr, [owner, name], {}, effect=Effect.PURE if pure else Effect.ORDERED)


def attribute_of_class(cls: type, name: str) -> Any:
    """What a compiled descriptor gives, such as `pd.Timestamp.min`."""
    return typed(call_back(getattr, [cls, name], {}, effect=Effect.PURE))


def items_of_object(iterable: Datum) -> Items:
    if effects.is_progress_bar(attributes.class_of(iterable)):
        refuse(
            "cannot loop over a progress bar that was made elsewhere", "Make it in the function."
        )
    known = registry.method_of(attributes.class_of(iterable), "its items")
    if known is not None and (entries := calls.call(known, [iterable])) is not None:
        return iteration.indexable(entries)
    items = ops.callback(list, [passed(iterable)], effect=Effect.ORDERED).result
    showing.before_iterating(items)
    length = ops.callback(len, [items], types=[INT]).result
    if attributes.class_of(iterable) not in _READ_AS_THEY_CHANGE:
        return Items(length, lambda k: typed(ops.callback(operator.getitem, [items, k]).result))

    def at(k: Any) -> Any:
        item = ops.callback(operator.getitem, [passed(iterable), k], effect=Effect.ORDERED)
        showing.before_iterating(item.result)
        return typed(item.result)

    return Items(length, at, lists=(Changes(iterable, lambda: calls.call(len, [iterable])),))
