"""Compiles a gradient for declared types, fixing no more sizes and values than it must."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad import emit, ops, passes
from srcad.aot import CommandError
from srcad.aot.declarations import Array, Constant, Container, ListOf, Number
from srcad.aot.parameters import NO_VALUE, Parameters, Part
from srcad.backends.numpy import NumpyExecutable
from srcad.errors import UnsupportedError
from srcad.frontend import driver
from srcad.frontend.model import lifting, registry
from srcad.frontend.model.recipes import Build, Slot
from srcad.frontend.model.signature import ArrayCheck, Step
from srcad.frontend.model.trace import Hints, Purpose, trace
from srcad.frontend.model.values import Place
from srcad.ir import types
from srcad.ir.compilation import compiling
from srcad.ir.nodes import Const, Function, Op, Value, as_value
from srcad.library import transformations
from srcad.passes.targeting import resolve_target
from srcad.runtime import support

TUNED = "tuned"  # an extra C function, for the tiny extents of the given arrays


class Fixing(enum.IntEnum):
    """What may be taken from the given values, where the function needs it to be constant."""

    NOTHING = 0
    OPTIONS = 1  # integers, and tiny trailing extents
    FLAGS = 2  # every bool, since the front end cannot tell which one is in its way
    LAST_AXES = 3
    SHAPES = 4


@dataclasses.dataclass
class Captured:
    """An array that the function reads from a global or a closure."""

    name: str
    value: Any


@dataclasses.dataclass
class Compiled:
    """A function for each target, from `inputs` to the value and then `gradients`."""

    functions: dict[str, Function]
    inputs: list[Part | Captured]
    gradients: list[Part]
    fixed: list[Part]  # those whose declarations had to be narrowed
    uses_key_order: bool
    uses_layout: bool


@dataclasses.dataclass
class _Placeholder:
    """Stands for an argument's leaf, so that the front end sees its declared type alone."""

    part: Part
    fixing: Fixing
    declared: Any = None  # as it was compiled
    was_wanted: bool = False  # as a constant
    is_tuned: bool = False
    order: str = "C"

    @property
    def flags(self) -> Any:
        """The front end asks whether an argument is writable. A module writes only to copies."""
        return np.empty(0).flags


@registry.lifter(_Placeholder)
def _lift(step: Step) -> Any:
    leaf = step.example
    declared, given = leaf.part.declared, leaf.part.given
    is_asked_for, is_flag = step.path in trace.hints.static, declared == Number(bool)
    leaf.was_wanted = is_asked_for or is_flag
    is_fixed = given is not NO_VALUE and (is_asked_for or (is_flag and leaf.fixing >= Fixing.FLAGS))
    fixing = leaf.fixing if is_fixed else Fixing.NOTHING
    if isinstance(declared, Number):
        leaf.declared = Constant(leaf.part.sample()) if fixing else declared
        scalar = types.scalar_type(leaf.part.sample())
        assert scalar is not None
        return leaf.part.sample() if fixing else lifting.new_input(step, scalar)
    if fixing:
        shape = given.shape if fixing == Fixing.SHAPES else types.specialised_dims(given.shape)
        if fixing == Fixing.LAST_AXES:
            shape = (*shape[:-1], *given.shape[-1:])
        declared = _narrowed(declared, shape)
    leaf.declared = declared
    dims = (_tuned(declared, given) if leaf.is_tuned else declared).dims
    type_ = types.Array(declared.dtype, dims)
    step.checks[:] = [("array", ArrayCheck(np.ndarray, type_, False, leaf.order))]
    value = lifting.new_input(step, type_)
    value.order = leaf.order
    return value


def _narrowed(declared: Array, dims: types.Dims) -> Array:
    return Array(declared.dtype, tuple(m or n for m, n in zip(declared.dims, dims)))


def _tuned(declared: Any, given: Any) -> Any:
    """The type that the decorator would compile for."""
    if not isinstance(declared, Array) or given is NO_VALUE:
        return declared
    return _narrowed(declared, types.specialised_dims(given.shape))


def compile_gradient(
    function: Callable[..., Any], parameters: Parameters, targets: Sequence[str]
) -> Compiled:
    for fixing in Fixing:
        attempt = _Attempt(function, parameters, fixing)
        try:
            return attempt.compile(targets)
        except UnsupportedError as error:
            wanted = [leaf.part for leaf in attempt.placeholders() if leaf.was_wanted]
            if fixing == Fixing.SHAPES or all(part.given is NO_VALUE for part in wanted):
                raise CommandError(f"{error}{_advice(wanted)}") from None
    raise AssertionError("the last attempt returns or raises")


def _advice(wanted: Sequence[Part]) -> str:
    lines = []
    for part in (part for part in wanted if part.given is NO_VALUE):
        if isinstance(part.declared, Array):
            lines.append(f"Declare the extents of `{part.expression}`, as in `float64[5, 3]`.")
        else:
            lines.append(f"Fix `{part.expression}` with `--arg '{part.expression} = VALUE'`.")
    return "".join(f"\n{line}" for line in lines)


class _Attempt:
    def __init__(
        self, function: Callable[..., Any], parameters: Parameters, fixing: Fixing
    ) -> None:
        self.function, self.parameters, self.fixing = function, parameters, fixing
        self.hints = Hints(is_final=True)
        self.leaves: dict[Part, Any] = {}
        self.args, self.kwargs = parameters.call(self._leaf)
        self.captured: dict[int, Captured] = {}

    def _leaf(self, part: Part) -> Any:
        is_list = isinstance(part.declared, ListOf)
        self.leaves[part] = part.sample() if is_list else _Placeholder(part, self.fixing)
        return self.leaves[part]

    def placeholders(self) -> list[_Placeholder]:
        return [leaf for leaf in self.leaves.values() if isinstance(leaf, _Placeholder)]

    def compile(self, targets: Sequence[str]) -> Compiled:
        traces = {target: self._settled(target) for target in targets}
        if "c" in targets and any(_tuned(p.declared, p.given) != p.declared for p in self.leaves):
            with contextlib.suppress(UnsupportedError), self._placeholders_with(is_tuned=True):
                traces[TUNED] = self._settled("c")
        sources = {t: list(map(self._source, traces[t].signature.inputs)) for t in traces}
        read = {id(source) for found in sources.values() for source in found}
        inputs: list[Part | Captured] = [part for part in self.leaves if id(part) in read]
        inputs += self.captured.values()
        wrt = [self.parameters.arguments[name] for name in self.parameters.wrt]
        for target, traced in traces.items():
            body = traced.function.body
            params = {id(source): param for source, param in zip(sources[target], body.params)}
            body.params = [params.get(id(source)) or _unread(source) for source in inputs]
            value, plans = traced.result
            pairs = [pair for part, plan in zip(wrt, plans) for pair in _gradients(part, plan)]
            results = [value, *(plan for _, plan in pairs)]
            body.results = [_result(body.results, plan) for plan in results]
        self._refuse_overlapping_captures(traces[targets[0]].function)
        uses = self._uses_key_order(), self._uses_layout()
        narrowed = [x for x in self.placeholders() if x.declared not in (None, x.part.declared)]
        for leaf in narrowed:
            leaf.part.declared = leaf.declared
        functions = {target: traced.function for target, traced in traces.items()}
        return Compiled(functions, inputs, [p for p, _ in pairs], [x.part for x in narrowed], *uses)

    @contextlib.contextmanager
    def _placeholders_with(self, **settings: Any) -> Iterator[None]:
        before = [{name: getattr(leaf, name) for name in settings} for leaf in self.placeholders()]
        for leaf in self.placeholders():
            vars(leaf).update(settings)
        try:
            yield
        finally:
            for leaf, values in zip(self.placeholders(), before):
                vars(leaf).update(values)

    def _trace(self, target: str, args: Any, kwargs: Any) -> driver.Traced:
        leading = self.function, self.parameters.argnums, False, False
        transformation = transformations.value_and_grad
        with compiling():
            traced = driver.trace_call(
                transformation, leading, args, kwargs, "f", self.hints, target in ops.NATIVE
            )
            resolve_target(traced.function.body, target, is_shipped=True)
            passes.finish(traced.function, target)
        return traced

    def _value_program(self, shift: int = 0) -> str:
        """The text that computes the value alone, with `shift` keys of each dict moved last."""
        args, kwargs = self.parameters.call(self.leaves.__getitem__, shift)
        traced = self._trace("numpy", args, kwargs)
        body = traced.function.body
        body.results = [_result(body.results, traced.result[0])]
        passes.finish(traced.function, "numpy")
        places = [str(step.path) for step in traced.signature.inputs]
        body.params = [param for _, param in sorted(zip(places, body.params), key=lambda x: x[0])]
        return emit.module(traced.function).text

    def _uses_key_order(self) -> bool:
        dicts = [p for p in self.parameters.parts() if getattr(p.declared, "kind", None) is dict]
        if all(len(part.parts) < 2 for part in dicts):
            return False
        try:
            return self._value_program() != self._value_program(shift=1)
        except UnsupportedError:
            return True

    def _uses_layout(self) -> bool:
        """Whether an argument's strides decide if some reshape is a view, which a write shows."""
        try:
            with self._placeholders_with(order=""):
                self._trace("numpy", self.args, self.kwargs)
        except UnsupportedError:
            return True
        return False

    def _settled(self, target: str) -> driver.Traced:
        """The types of some opaque results are learnt only by running up to them."""
        while True:
            traced = self._trace(target, self.args, self.kwargs)
            self._refuse_unrolled_lists(traced)
            stops = list(self._unlearnt(traced))
            # A stop that reports a constant marks a rare case, such as a negative exponent.
            needed = [op for op in stops if not isinstance(op.args[2], Const)]
            if traced.result is not None and not (stops if self._is_all_given() else needed):
                return traced
            try:
                self._run(traced)
            except support.Surprise as surprise:
                if self._learn(*traced.surprises[surprise.site], surprise.value, not needed):
                    continue
            except Exception as error:
                if traced.result is None and not needed:
                    raise UnsupportedError(f"the function always raises {_named(error)}") from None
            if traced.result is not None and not needed:
                return traced
            raise UnsupportedError(
                "cannot tell ahead of time what this gives",
                "Pass `--inputs` for which it runs, or compute it outside the function.",
                stops[0].position if stops else None,
            )

    def _is_all_given(self) -> bool:
        return all(part.given is not NO_VALUE for part in self.leaves)

    def _unlearnt(self, traced: driver.Traced) -> Iterator[Op]:
        for op in traced.function.body.walk():
            if op.is_a(ops.Callback) and getattr(op.args[0], "value", None) is support.surprise:
                number = op.args[1]
                assert isinstance(number, Const)
                site, purpose = traced.surprises[number.value]
                if purpose == "depth":
                    raise UnsupportedError(
                        "cannot compile ahead of time a recursion whose depth depends on the data",
                        "Write it as a loop.",
                        op.position,
                    )
                if site not in self.hints.observed:
                    yield op

    def _learn(self, site: Place, purpose: Purpose, value: Any, is_certain: bool) -> bool:
        if site in self.hints.observed:
            return False
        is_fixed = is_certain or (self.fixing == Fixing.SHAPES and self._is_all_given())
        if purpose == "type" or is_fixed:
            self.hints.learn(site, purpose, value)
        return site in self.hints.observed

    def _run(self, traced: driver.Traced) -> None:
        sources = map(self._source, traced.signature.inputs)
        values = [s.value if isinstance(s, Captured) else s.sample() for s in sources]
        run = NumpyExecutable(traced.function).load()
        with contextlib.redirect_stdout(None):
            run(*(np.array(value) if isinstance(value, list) else value for value in values))

    def _refuse_unrolled_lists(self, traced: driver.Traced) -> None:
        lists = {id(leaf): part for part, leaf in self.leaves.items() if isinstance(leaf, list)}
        for step in traced.signature.steps:
            if id(step.example) in lists and any(kind == "length" for kind, _ in step.checks):
                raise UnsupportedError(
                    f"the length of the list `{lists[id(step.example)].expression}` must be known",
                    "Declare it as an array, such as `float64[:]`, or as `[float, float, float]`.",
                )

    def _refuse_overlapping_captures(self, function: Function) -> None:
        """The module's copies of two views would no longer see each other's writes."""
        write = next((op for op in function.body.walk() if op.is_a(ops.Distinct)), None)
        if write is None:
            return
        for a, b in itertools.combinations(self.captured.values(), 2):
            if np.shares_memory(a.value, b.value):
                reason = (
                    f"`{a.name}` and `{b.name}` share memory, in a function that writes in place"
                )
                raise UnsupportedError(reason, "Make one of them a copy.", write.position)

    def _source(self, step: Step) -> Part | Captured:
        """Where one of the program's inputs comes from."""
        if isinstance(step.example, _Placeholder):
            return step.example.part
        holder = step.parent.example if step.parent else None
        for part, leaf in self.leaves.items():
            if isinstance(step.example, np.ndarray) and leaf is holder:
                return part
        if not isinstance(step.example, np.ndarray):
            raise UnsupportedError(
                f"cannot hand a whole `{type(step.example).__name__}` argument to opaque code",
                "Pass that code the numbers and arrays that it needs.",
            )
        names = [key for key in step.path if isinstance(key, str) and key not in _FETCHES]
        name = names[-1] if names else "constant"
        return self.captured.setdefault(id(step.example), Captured(name, step.example))


_FETCHES = ("constant", "item", "attribute", "apply", "cell_contents", "__closure__")


def _named(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _unread(source: Part | Captured) -> Value:
    """A parameter for an input that only another target's function reads."""
    sample = source.value if isinstance(source, Captured) else source.sample()
    array = np.asarray(sample)
    return Value(types.scalar_type(sample) or types.Array(array.dtype, (None,) * array.ndim))


def _result(results: Sequence[Value], plan: Any) -> Value:
    return results[plan.index] if isinstance(plan, Slot) else as_value(plan)


def _gradients(part: Part, plan: Any) -> Iterator[tuple[Part, Any]]:
    """Pairs each float leaf of an argument with its place in the recipe for the gradient."""
    if isinstance(part.declared, Container):
        if isinstance(plan, Build):
            is_tuple = issubclass(part.declared.kind, tuple)
            contents: Any = plan.parts[1]
            plan = dict(zip(part.parts, contents)) if is_tuple else contents
        for key, inner in part.parts.items():
            yield from _gradients(inner, plan[key])
    elif plan is not None:
        yield part, plan
