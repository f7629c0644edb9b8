"""Recipes that rebuild the interpreter's values as real Python objects while the program runs."""

from __future__ import annotations

import ast
import collections
import dataclasses
import functools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from srcad.frontend.model import (
    lifting,
    merging,
    payloads,
    promotion,
    real_objects,
    registry,
    set_orders,
)
from srcad.frontend.model.recipes import Build
from srcad.frontend.model.signature import Step
from srcad.frontend.model.trace import Restart, refuse, trace
from srcad.frontend.model.values import (
    UNBOUND,
    UNUSED,
    Bound,
    Choice,
    ChoiceLayout,
    Closure,
    Datum,
    DynamicList,
    Host,
    Intrinsic,
    Items,
    Layout,
    ListLayout,
    Local,
    Method,
    NumberLayout,
    Range,
    RecordLayout,
    Ref,
    Thrown,
    View,
    Wrapper,
    is_dict,
    is_fixed_list,
    is_instance,
    is_static,
    items_in,
)
from srcad.frontend.model.values import Iterator as AbstractIterator
from srcad.frontend.numpy import array_objects
from srcad.frontend.python import attributes, calls, expressions, iteration, namespaces, read_ahead
from srcad.frontend.syntax.scopes import mentioned, scope_of
from srcad.frontend.syntax.source import compile_nested
from srcad.ir.nodes import Value
from srcad.runtime import portable

_UNPASSED = (
    "cannot pass this value out of the compiled function",
    "Pass numbers, arrays or containers.",
)
Instead = Callable[[Datum, Callable[[Datum], Any]], Any]
Made = dict[Ref | Value, Value]  # real objects, by `identity_of` what they stand for


def identity_of(mutable: Ref | DynamicList) -> Ref | Value:
    return mutable if isinstance(mutable, Ref) else mutable.columns[0]


def recipe(
    value: Datum,
    rebuilt: list[Ref] | None = None,
    made: Made | None = None,
    instead: Instead | None = None,
) -> Any:
    """`rebuilt` gathers the mutable objects of which the recipe makes only a copy. Those in `made`
    exist already. `instead(part, usual)` may choose another recipe than the usual one."""
    plans: dict[Ref | Value, Any] = dict(made or {})  # what is reached twice is built once
    functions: dict[Closure, Any] = {}
    begun: set[Ref] = set()

    def each(items: Iterable[Datum]) -> tuple[Any, ...]:
        return tuple(map(visit, items))

    def visit(part: Datum) -> Any:
        part = lifting.resolved(part)
        return usual(part) if instead is None else instead(part, usual)

    def usual(part: Datum) -> Any:
        if isinstance(part, Closure):
            if part not in functions:
                functions[part] = _function(part, each)
            return functions[part]
        if isinstance(part, DynamicList):
            return plans.setdefault(identity_of(part), _plan(part, each))
        if not isinstance(part, Ref):
            return _plan(part, each)
        if part not in plans:
            if part.origin is not None and not _is_changed(part):
                return lifting.as_object(part.origin)
            if rebuilt is not None:
                if (real := _real_variables(part)) is not None:
                    return lifting.as_object(real)
                rebuilt.extend([part, *_own_holder(part)])
            if part in begun:
                refuse("cannot pass out a container that holds itself", "Pass a plain tree.")
            begun.add(part)
            plans[part] = _mutable(part, each)
        return plans[part]

    return visit(value)


def keeping_outside_objects(instead: Instead) -> Instead:
    """For what is kept past the end of the call, by when those objects have their changes."""

    def plan(part: Datum, usual: Callable[[Datum], Any]) -> Any:
        if isinstance(part, Ref) and part.origin is not None:
            return lifting.as_object(part.origin)
        return instead(part, usual)

    return plan


def _real_variables(value: Ref) -> Step | None:
    """The dict that `vars` of an unchanged object from outside is."""
    holder = namespaces.payload(value) if value.cls is namespaces.Variables else None
    if holder is None or holder in trace.heap or trace.hints.is_final:
        return None
    step = lifting.namespace_of(holder)
    return step if step is not None and type(step.example) is dict else None


def _own_holder(value: Ref) -> list[Ref]:
    """The object of the function's own that `value` is `vars` of, if there is one."""
    is_own = value.cls is namespaces.Variables and namespaces.payload(value).origin is None
    return [namespaces.payload(value)] if is_own else []


def _is_changed(outside: Ref) -> bool:
    has_payload = is_instance(outside) and payloads.builtin_base(outside.cls)
    return outside in trace.heap or (has_payload and namespaces.payload(outside) in trace.heap)


def _mutable(value: Ref, each: Callable[[Any], tuple[Any, ...]]) -> Any:
    if is_fixed_list(value):
        return list(each(lifting.contents(value)))
    if value.cls is namespaces.Variables or is_dict(value):
        entries = attributes.dict_entries(value)
        keys, items = each(entries), each(entries.values())
        is_plain = all(a is b or is_static(a) for a, b in zip(entries, keys))
        plan = dict(zip(entries, items)) if is_plain else Build(dict, (tuple(zip(keys, items)),))
        if value.cls is collections.defaultdict:
            return Build(value.cls, (*each([namespaces.default_factory(value)]), plan))
        return Build(value.cls, (plan,)) if value.cls is collections.OrderedDict else plan
    if any(isinstance(one, Local) for base in value.cls.__mro__ for one in vars(base).values()):
        refuse("cannot pass out an object whose class the function defines", "Define it outside.")
    if value.cls in registry.STAND_INS:
        maker, args = calls.method(value, "__reduce__")
        return Build(calls.real_function(maker), each(args))
    merging.settle_order_if_possible(value)
    fields = namespaces.fields_of(value)
    if fields.get("__dict__") is value:
        refuse("cannot pass out an object that is its own `__dict__`", "Pass `dict(...)` of it.")
    inner = fields.pop(payloads.PAYLOAD, None)
    plans: Any = dict(zip(fields, each(fields.values())))
    absences: Any = {
        name: (field.tag, tuple(option is UNBOUND for option in field.options))
        for name, field in fields.items()
        if isinstance(field, Choice) and any(option is UNBOUND for option in field.options)
    }
    parts = (value.cls, Build(present_fields, (plans, absences)) if absences else plans)
    if array_objects.is_array_object(value):
        return Build(array_objects.rebuilt, (*parts, *each([array_objects.entries_of(value)])))
    if issubclass(value.cls, float):
        return Build(instance_of, (*parts, *each([inner])))
    if inner is None:
        return Build(instance_of, parts)
    if value.cls is set and not trace.hints.is_final:
        members = tuple(namespaces.keys(inner))
        if is_static(members) and not any(id(member) in trace.key_owners for member in members):
            history = set_orders.of_payload(inner, members, is_only_read=False)
            return Build(functools.partial(set_orders.remade, history, members), ())
    return Build(container_of, (*parts, payloads.builtin_base(value.cls), *each([inner])))


def _plan(value: Datum, each: Callable[[Any], tuple[Any, ...]]) -> Any:
    if isinstance(value, Value | Host) and value in trace.sparse_entries:
        trace.sparse_entries[value].check_use()
    for matrix, notes in trace.sparse_entries.items() if isinstance(value, Host) else ():
        notes.check_use_of(value, matrix)
    if isinstance(value, Value):
        return trace.remade_views.get(value, value)
    if is_static(value):
        return None if value is UNUSED or value is UNBOUND else value
    if isinstance(value, tuple):
        items = each(items_in(value))
        return items if type(value) is tuple else Build(tuple_of, (type(value), items))
    if isinstance(value, Range) and value.state is not None:
        return Build(iter, each([dataclasses.replace(value, state=None)]))
    if isinstance(value, slice | Range):
        return Build(
            slice if isinstance(value, slice) else range,
            each((value.start, value.stop, value.step)),
        )
    if isinstance(value, Choice):
        return Build(pick, (value.tag, *each(value.options)))
    if isinstance(value, DynamicList):
        return Build(list_of_columns, (_shape(value.layout), *value.columns))
    if isinstance(value, Host | Wrapper):
        return lifting.as_object(value.origin)
    if isinstance(value, Bound) and isinstance(value.function, Method):
        return Build(getattr, (*each(value.args), value.function.name))
    if isinstance(value, Bound) and len(value.args) == 1 and isinstance(value.function, Closure):
        return Build(types.MethodType, each((value.function, *value.args)))
    if isinstance(value, Thrown):
        return _error(value, each)
    if isinstance(value, View):
        family, _, kind = value.cls.__name__.partition("_")
        cls = collections.OrderedDict if family == "odict" else dict
        return Build(dict_view, (cls, kind, *each([iteration.to_list(value)])))
    if isinstance(value, AbstractIterator):
        return Build(iter, each([read_ahead.handed_over(value)]))
    if isinstance(value, Items):
        return each([iteration.to_list(value)])[0]
    if isinstance(value, Intrinsic) and callable(value.real):
        return value.real
    if type(value) is Bound and isinstance(value.function, Intrinsic) and len(value.args) == 1:
        real_objects.leave(value.args, *_UNPASSED)  # so that the method can change it
        return Build(types.MethodType, each((value.function, *value.args)))
    if isinstance(value, Intrinsic) and value.other_way is not None:
        trace.offer(value.other_way, anywhere=True)
    refuse(*_UNPASSED)


def _error(error: Thrown, each: Callable[[Any], tuple[Any, ...]]) -> Any:
    """An `__init__` that has been followed must not run again."""
    if isinstance(error.state, Choice):
        options = (
            _error(dataclasses.replace(error, state=one), each) for one in error.state.options
        )
        return Build(pick, (error.state.tag, *options))
    owners = [base for base in error.cls.__mro__ if "__init__" in vars(base)]
    base = next(filter(lifting.is_platform, owners))
    is_followed = base is not owners[0] and base.__module__ == "builtins"
    is_known = is_followed or error.cls in trace.changed_errors
    fields = namespaces.fields_of(error.state) if error.state and is_known else {}
    initialiser = base if fields and is_followed else None
    if error.cause is not None:
        fields["__cause__"] = error.cause
    if not (error.kwargs or fields):
        return Build(error.cls, each(error.args))
    named, changed = (dict(zip(held, each(held.values()))) for held in (error.kwargs, fields))
    return Build(error_of, (error.cls, each(error.args), named, changed, initialiser))


def _function(closure: Closure, each: Callable[[Any], tuple[Any, ...]]) -> Any:
    if closure.is_real:
        return closure.function if closure.origin is None else lifting.as_object(closure.origin)
    assert closure.node is not None and closure.parent is not None
    scope, around = scope_of(closure.node), expressions.Evaluator(closure.parent)
    names = sorted(
        name for name in mentioned(*closure.node.body) - scope.locals if around.is_enclosed(name)
    )
    own = closure.node.name
    is_self_contained = own not in names or (around.load(own) is closure and _only_read(closure))
    if scope.nonlocals or scope.globals or not is_self_contained:
        refuse(
            "cannot hand out a nested function that recurses or rebinds outer variables",
            "Define it at the top level.",
        )
    code = compile_nested(closure.node, names, closure.home.file)
    cells = each(None if name == own else around.load(name) for name in code.co_freevars)
    defaults = dict(zip(closure.defaults or (), each((closure.defaults or {}).values())))
    blanks = tuple(types.CellType() for _ in cells)
    template = types.FunctionType(code, closure.function.__globals__, None, None, blanks)
    held = namespaces.entries(closure.attributes) if closure.attributes else {}
    members: dict[str, Any] = {
        "__name__": closure.node.name,
        "__qualname__": closure.qualified_name,
    }
    members |= dict(zip(held, each(held.values())))
    return Build(functools.partial(_made_function, template, own), (cells, defaults, members))


def _only_read(closure: Closure) -> bool:
    """Whether it names itself only to read attributes, which its copy then cannot change."""
    assert closure.node is not None
    nodes = list(ast.walk(closure.node))
    reads = (n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Load))
    owners = {read.value for read in reads if not read.attr.startswith("__")}
    return all(n in owners for n in nodes if isinstance(n, ast.Name) and n.id == closure.node.name)


def _made_function(
    template: types.FunctionType,
    own_name: str,
    cells: Sequence[object],
    defaults: dict[str, object],
    members: dict[str, object],
) -> Any:
    """As a function, `template` leads only to the globals that it names."""
    code, namespace = template.__code__, template.__globals__
    positional = code.co_varnames[: code.co_argcount]
    by_position = tuple(defaults[name] for name in positional if name in defaults)
    made = types.FunctionType(code, namespace, None, by_position, tuple(map(types.CellType, cells)))
    made.__kwdefaults__ = defaults
    for name, cell in zip(code.co_freevars, made.__closure__ or ()):
        if name == own_name:
            cell.cell_contents = made
    if "__wrapped__" in members:
        functools.update_wrapper(made, members["__wrapped__"], updated=())  # type: ignore[arg-type]
    for name, member in members.items():
        setattr(made, name, member)
    return made


def _shape(layout: Layout) -> Any:
    """None for a leaf, or else what holds the parts and then the parts.

    A holder is "list", "number", a tuple's class (None if plain), or a record's class and keys.
    """
    if isinstance(layout, ChoiceLayout):
        return ("number", None, *(None for _ in layout.options))
    if isinstance(layout, NumberLayout):
        if any(type_.dtype != layout.wide.dtype for type_ in layout.narrow):
            promotion.doubt_lists()
        if promotion.lists_keep_types():
            return ("number", None, None, *(None for _ in layout.narrow))
    if isinstance(layout, tuple):
        return (None if type(layout) is tuple else type(layout), *map(_shape, layout))
    if isinstance(layout, RecordLayout):
        has_more = payloads.PAYLOAD in layout.keys or layout.cls is collections.defaultdict
        if has_more or layout.cls in registry.STAND_INS:
            if not layout.sites <= trace.hints.changing:  # the loop may be one that can be unrolled
                trace.hints.changing |= layout.sites
                trace.hints.lists.clear()
                raise Restart
            refuse(
                "cannot pass out a growing list of these containers", "Use plain dicts or lists."
            )
        is_plain = issubclass(layout.cls, dict) and layout.cls is not collections.OrderedDict
        cls = None if is_plain else layout.cls
        return ((cls, layout.keys), *map(_shape, layout.fields))
    return ("list", _shape(layout.item)) if isinstance(layout, ListLayout) else None


@portable
def pick(tag: int, *options: Any) -> Any:
    return options[tag]


@portable
def present_fields(fields: dict[str, Any], absences: dict[str, Any]) -> dict[str, Any]:
    absent = {name for name, (tag, is_absent) in absences.items() if is_absent[tag]}
    return {name: value for name, value in fields.items() if name not in absent}


@portable
def dict_view(cls: Any, kind: str, entries: list[Any]) -> Any:
    if kind == "values":
        return cls(enumerate(entries)).values()
    return cls(entries).items() if kind == "items" else cls.fromkeys(entries).keys()


@portable
def instance_of(cls: Any, fields: dict[str, Any], *number: Any) -> Any:
    native = next(
        base
        for base in cls.__mro__
        if "__new__" in vars(base) and not isinstance(vars(base)["__new__"], staticmethod)
    )
    instance = native.__new__(cls, *number)
    for name, value in fields.items():
        if hasattr(type(getattr(cls, name, None)), "__objclass__") or name == "__dict__":  # a slot
            object.__setattr__(instance, name, value)
        else:  # past any descriptor, which has seen the value already
            object.__getattribute__(instance, "__dict__")[name] = value
    return instance


@portable
def container_of(cls: Any, fields: dict[str, Any], base: Any, items: Any) -> Any:
    container = instance_of(cls, fields)
    if issubclass(base, dict):
        for key, item in items.items():
            base.__setitem__(container, key, item)
    else:
        base.__init__(container, items)
    return container


@portable
def error_of(cls: Any, args: Any, kwargs: dict[str, Any], fields: dict[str, Any], base: Any) -> Any:
    """With a `base`, only that class's `__init__` runs."""
    if base is None:
        error = cls(*args, **kwargs)
    else:
        error = cls.__new__(cls, *args, **kwargs)
        base.__init__(error, *fields["args"])
        fields = {name: value for name, value in fields.items() if name != "args"}
    for name, value in fields.items():
        object.__setattr__(error, name, value)
    return error


@portable
def tuple_of(cls: Any, items: Any) -> Any:
    return tuple.__new__(cls, items)


@portable
def list_of_columns(shape: Any, *columns: Any) -> list[Any]:
    def width(part: Any) -> int:
        return 1 if part is None else max(1, sum(map(width, part[1:])))

    def item(part: Any, cells: Any) -> Any:
        if part is None:
            return next(cells)
        if part[0] == "list":
            return list_of_columns(part[1], *[next(cells) for _ in range(width(part))])
        parts = [item(inner, cells) for inner in part[1:]]
        if part[0] == "number":
            tag = parts.pop(1)
            return parts[tag]
        if not isinstance(part[0], tuple):
            return tuple.__new__(part[0] or tuple, parts)
        cls, fields = part[0][0], dict(zip(part[0][1], parts))
        if cls is collections.OrderedDict:
            return cls(fields)
        return instance_of(cls, fields) if cls else fields

    return [item(shape, iter(row)) for row in zip(*columns)]
