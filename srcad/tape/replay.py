"""One call of the user's function, which can be repeated plainly or on the tape."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import random
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad.tape import kinks
from srcad.tape.recording import GradientTape, TapeError
from srcad.tape.standins import LIBRARIES, Scope, TracingScope, is_plain_class, package_of
from srcad.tape.variable import Function, Variable, allocation_of, moved
from srcad.trees import flatten, map_leaves, named_leaves

# Past these the tape would need gigabytes or minutes, and differences are the better check.
MAX_SLOTS = 60_000_000
MAX_NODES = 300_000


def is_float(leaf: Any) -> bool:
    return isinstance(leaf, (float, np.ndarray, np.generic)) and np.asarray(leaf).dtype.kind == "f"


class _TracingTape(GradientTape):
    is_tracing = True
    kinks: list[str] | None = None  # if they are looked for

    def watch(self, name: str, operands: Sequence[Any]) -> None:
        if self.kinks is not None and (kink := kinks.describe(name, operands)):
            self.kinks.append(kink)

    def _new_slots(self, count: int) -> int:
        if self._slot_count + count > MAX_SLOTS or self.node_count > MAX_NODES:
            raise TapeError("the computation is too long for the tape")
        return super()._new_slots(count)


@dataclasses.dataclass(frozen=True)
class Trace:
    value: float
    gradient: list[Any]  # in float64, for each leaf of the point
    epsilon: float  # of the least precise type that the gradient passed through


class Replay:
    """Each run gets fresh copies of the arguments, and draws the same random numbers.

    `point` lists the float leaves of the chosen arguments, and `names` says what they are called.
    """

    def __init__(self, function: Function, args: Any, kwargs: Any, argnums: Any = 0) -> None:
        self.function = function
        self.arguments: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}
        chosen = argnums if isinstance(argnums, tuple) else (argnums,)
        names = dict(self._locate(which, len(args)) for which in chosen)
        self.chosen = list(names)
        leaves = [leaf for key in names for leaf in named_leaves(names[key], self.arguments[key])]
        self.names = [name for name, leaf in leaves if is_float(leaf)]
        self.point = [leaf for _, leaf in leaves if is_float(leaf)]
        reachable = _reachable([function, self.arguments])
        self._rewinds = [rewind for value in reachable if (rewind := _rewinder(value))]
        self._stops_gradients = any(map(_is_stop_gradient, reachable))
        self._stopped: list[Any] | None = None

    def _locate(self, which: int | str, count: int) -> tuple[int | str, str]:
        """Where a chosen argument is among the arguments, and its name."""
        parameters = inspect.signature(self.function).parameters
        positional = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        if isinstance(which, str):
            name = which
        elif (which := which + count if which < 0 else which) < len(positional):
            name = positional[which]
        else:
            return which, f"args[{which - len(positional)}]"
        if name in positional[:count]:
            return positional.index(name), name
        if name not in self.arguments:
            self.arguments[name] = parameters[name].default
        return name, name

    def rewind(self) -> None:
        for rewind in self._rewinds:
            rewind()

    def _call(self, point: Sequence[Any], adapt: Function) -> Any:
        """Call the function at `point`, with `adapt` applied to it and its arguments."""
        self.rewind()
        function, arguments = _private_copy((self.function, self.arguments))
        arguments = map_leaves(adapt, arguments)
        replacements = iter(point)
        for key in self.chosen:
            originals, rebuild = flatten(self.arguments[key])
            leaves = zip(originals, flatten(arguments[key])[0])
            arguments[key] = rebuild([next(replacements) if is_float(a) else b for a, b in leaves])
        arguments = adapt(arguments)  # for the classes of dataclasses, which are not leaves
        args = [value for key, value in arguments.items() if isinstance(key, int)]
        kwargs = {key: value for key, value in arguments.items() if isinstance(key, str)}
        return adapt(function)(*args, **kwargs)

    def value(self, point: Sequence[Any]) -> float:
        """The plain result. `stop_gradient` repeats what it returned on the first run."""
        scope = _StoppedScope(self._stopped)
        self._stopped = scope.values
        adapt = scope.twin if self._stops_gradients else lambda value: value
        with np.errstate(all="ignore"):
            return float(np.asarray(self._call(list(map(copy.copy, point)), adapt)).item())

    def trace(self, point: Sequence[Any], kinks: list[str] | None = None) -> Trace:
        """Run on the tape. The branches and kinks that the point sits on are added to `kinks`."""
        scope = TracingScope()
        parameters = [Variable(np.array(leaf, subok=True), requires_grad=True) for leaf in point]
        if any(isinstance(leaf, np.ndarray) and type(leaf) is not np.ndarray for leaf in point):
            raise TapeError("the tape cannot follow subclasses of ndarray")
        tape = _TracingTape()
        tape.kinks = kinks
        with tape, np.errstate(all="ignore"):
            leaves = [
                parameter if isinstance(leaf, np.ndarray) else moved(leaf, parameter._slots(tape))
                for leaf, parameter in zip(point, parameters)
            ]
            result = self._call(leaves, scope.twin)
        loss = result if isinstance(result, Variable) else Variable(result)
        for parameter in parameters:
            parameter._grad = np.zeros(parameter.shape)
        tape.backward(loss)
        epsilon = max(float(np.finfo(dtype).eps) for dtype in (*tape._dtypes, np.dtype(float)))
        return Trace(float(loss.item()), [parameter.grad for parameter in parameters], epsilon)


def _is_stop_gradient(value: Any) -> bool:
    return value is getattr(sys.modules["srcad"], "stop_gradient", ...)


class _StoppedScope(Scope):
    def __init__(self, recorded: list[Any] | None) -> None:
        super().__init__()
        self.values = [] if recorded is None else recorded
        self._pending = iter(list(self.values))

    def stand_in(self, value: Any) -> Any:
        return self._stop_gradient if _is_stop_gradient(value) else None

    def _stop_gradient(self, x: Any) -> Any:
        for recorded in self._pending:
            return _private_copy(recorded)
        self.values.append(_private_copy(x))
        return x


def _private_copy(tree: Any) -> Any:
    """`tree` with copies of the user's objects and of its arrays, which overlap as they did."""
    copies: dict[int, Any] = {}

    def copy_leaf(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return copy_array(leaf)
        if isinstance(leaf, types.MethodType):
            return types.MethodType(leaf.__func__, map_leaves(copy_leaf, leaf.__self__))
        if not is_plain_class(type(leaf)):
            return leaf
        if id(leaf) not in copies:
            copies[id(leaf)] = object.__new__(type(leaf))
            vars(copies[id(leaf)]).update(map_leaves(copy_leaf, vars(leaf)))
        return copies[id(leaf)]

    def copy_array(leaf: Any) -> Any:
        whole = allocation_of(leaf)
        is_plain = type(leaf) is type(whole) is np.ndarray and not whole.dtype.hasobject
        if not (is_plain and whole.flags.forc and leaf.size):
            return leaf.copy("K")
        if id(whole) not in copies:
            copies[id(whole)] = whole.flatten("K")
        offset = leaf.ctypes.data - whole.ctypes.data
        return np.ndarray(leaf.shape, leaf.dtype, copies[id(whole)], offset, leaf.strides)

    return map_leaves(copy_leaf, tree)


def _rewinder(value: Any) -> Callable[[], None] | None:
    """For a random generator, a function that puts it back in its present state."""
    if isinstance(value, np.random.Generator):
        value = value.bit_generator
    if isinstance(value, np.random.BitGenerator):
        return functools.partial(setattr, value, "state", value.state)
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state(legacy=False))
    if type(value) is random.Random:
        return functools.partial(value.setstate, value.getstate())
    return None


def _reachable(roots: list[Any]) -> list[Any]:
    """The objects that code could get to from `roots`, without entering libraries."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) in found or isinstance(value, (int, float, str, np.ndarray, types.ModuleType)):
            continue
        found[id(value)] = value
        if isinstance(value, (list, tuple, dict)):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, (functools.partial, property, staticmethod, classmethod)):
            pending += [getattr(value, n, None) for n in ("func", "args", "keywords", "fget")]
        pending += [getattr(value, name, None) for name in _links(value)]
        package = package_of(value)
        if package == "scipy" and inspect.ismethod(value) and value.__name__ == "rvs":
            pending.append(value.__self__.random_state)  # type: ignore[attr-defined]
        if package in LIBRARIES or package in sys.stdlib_module_names - {"types"}:
            continue
        if isinstance(value, types.FunctionType):
            pending += _named_by(value) if package != "srcad" else []
        elif package != "srcad":
            pending += getattr(value, "__dict__", {}).values()
            pending += value.__bases__ if isinstance(value, type) else [type(value)]
    return list(found.values())


def _links(value: Any) -> list[str]:
    return ["__self__", "__func__", "__wrapped__", "primal"] if callable(value) else []


def _named_by(function: types.FunctionType) -> list[Any]:
    """A function's cells and defaults, and the globals and module attributes that it names."""
    names: set[str] = set()
    codes = [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    values = [function.__defaults__, function.__kwdefaults__]
    values += [c.cell_contents for c in function.__closure__ or () if c != types.CellType()]
    values += [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    searched: set[types.ModuleType] = set()
    for value in values:
        if isinstance(value, types.ModuleType) and value not in searched:
            searched.add(value)
            values += [vars(value)[name] for name in names if name in vars(value)]
    return values
