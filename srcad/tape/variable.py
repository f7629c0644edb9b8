"""`Variable`, and how a NumPy call on one finds its rule."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from srcad.devices import on_host
from srcad.tape.recording import Edge, GradientTape, Kind, Node, Parameter, TapeError, current_tape

Function = Callable[..., Any]

# What to call in place of a function when one of its arguments depends on a parameter.
RULES: dict[Any, Function] = {}
OPERATORS: dict[str, Function] = {}  # the rules of Python's operators, by their names in `operator`
# Asked in turn for a rule that is not there.
RULE_FINDERS: list[Callable[[Function], Function | None]] = []

_METADATA = frozenset(["ndim", "itemsize", "nbytes", "strides", "flags", "device"])
_SLOT_BYTES = np.dtype(np.intp).itemsize


def allocation_of(array: Any) -> Any:
    """The outermost array that `array` is a view of."""
    owner = array
    while (array := getattr(array, "base", None)) is not None:
        owner = array if isinstance(array, np.ndarray) else owner
    return owner


class Storage:
    """An allocation. A tape gives it a shadow of slot numbers, which every view views alike."""

    def __init__(self, array: Any, parameter: Variable | None = None) -> None:
        self.allocation = allocation_of(array)
        self.itemsize = array.itemsize
        self.parameter = parameter
        self.recorded = False

    def new_shadow(self) -> Any:
        self.low, high = byte_bounds(self.allocation)
        return np.zeros((high - self.low) // self.itemsize + 1, dtype=np.intp)

    def view(self, shadow: Any, array: Any) -> Any:
        steps = [array.ctypes.data - self.low if array.size else 0, *array.strides]
        if array.itemsize != self.itemsize or any(step % self.itemsize for step in steps):
            raise TapeError("the tape cannot follow a view of part of an element")
        offset, *strides = (step // self.itemsize * _SLOT_BYTES for step in steps)
        return np.ndarray(array.shape, np.intp, shadow, offset, strides)


def _operator(name: str) -> Function:
    return lambda *operands: OPERATORS[name](*operands)


def _binary(name: str) -> tuple[Function, Function, Function]:
    """An operator's plain, reflected and in-place methods."""
    return _operator(name), lambda self, other: OPERATORS[name](other, self), _operator(f"i{name}")


def _on_data(function: Function) -> Function:
    """A method whose result has no derivative."""

    def method(*operands: Any) -> Any:
        watch(function.__name__, operands)
        return function(*map(unwrap, operands))

    return method


class Variable:
    """An array whose operations the innermost `GradientTape` records."""

    _data: Any
    _storage: Storage | None = None  # arrays have one
    _slot: tuple[GradientTape, int] | None = None  # recorded scalars have one
    _view: tuple[Any, Any] = (None, None)  # the shadow last seen, and this array's part of it
    _grad: Any = None
    _generation = 0

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        self._adopt(_host_array(data), requires_grad)

    @classmethod
    def _of(cls, data: Any, storage: Storage | None = None) -> Variable:
        variable = cls.__new__(cls)
        variable._data = data
        if isinstance(data, np.ndarray):
            variable._storage = storage or Storage(data)
        return variable

    def _adopt(self, array: Any, requires_grad: bool) -> None:
        if requires_grad and array.dtype.kind != "f":
            raise TapeError(f"data of dtype {array.dtype} cannot require a gradient")
        self._data, self._storage = array, Storage(array, self if requires_grad else None)

    @property
    def data(self) -> Any:
        return self._data

    @data.setter
    def data(self, array: Any) -> None:
        if array is not self._data:  # `w.data -= step` assigns the same array back
            self.set_data(array)

    def set_data(self, array: Any) -> None:
        """Replace the data. Tapes that recorded the old data refuse to run backward."""
        self._require_leaf("replace the data of")
        self._adopt(_host_array(array), self.requires_grad)
        self._generation += 1
        gradient = self._grad
        if gradient is not None and (gradient.shape, gradient.dtype) != (self.shape, self.dtype):
            self._grad = None

    @property
    def data_generation(self) -> int:
        """How many times `set_data` has been called."""
        return self._generation

    @property
    def requires_grad(self) -> bool:
        if self._storage is None:
            return self._slot is not None
        return self._storage.recorded or self._storage.parameter is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if required != self.requires_grad:
            self._require_leaf("change `requires_grad` of")
            self._adopt(np.asarray(self._data), required)

    @property
    def is_leaf(self) -> bool:
        """False for the result of a recorded operation."""
        is_parameter = self._storage is not None and self._storage.parameter is self
        return is_parameter or not self.requires_grad

    def _require_leaf(self, action: str) -> None:
        if not self.is_leaf:
            raise TapeError(f"cannot {action} a computed Variable: `detach()` it first")

    @property
    def grad(self) -> Any:
        """The sum of the gradients so far, or None before the first."""
        return self._grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is not None:
            gradient = _host_array(gradient).astype(self.dtype, copy=gradient is not self._grad)
            if gradient.shape != self.shape:
                raise TapeError(f"a gradient of shape {gradient.shape} for shape {self.shape}")
        self._grad = gradient

    def zero_grad(self, set_to_none: bool = False) -> None:
        if set_to_none:
            self._grad = None
        elif self._grad is not None:
            self._grad[...] = 0

    def _accumulate(self, flat_gradient: Any) -> None:
        if not self.requires_grad:
            return
        if self._grad is None:
            self._grad = np.zeros(self.shape, self.dtype)
        self._grad += flat_gradient.reshape(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self._data, "shape", ())

    @property
    def dtype(self) -> np.dtype[Any]:
        return getattr(self._data, "dtype", np.dtype(float))

    @property
    def size(self) -> int:
        return getattr(self._data, "size", 1)

    def item(self, *index: Any) -> Any:
        """One element as a Python number."""
        number = np.asarray(self._data).item(*index)
        return moved(number, slots_of(self).item(*index)) if is_tracing() else number

    def detach(self) -> Variable:
        """A constant that shares this Variable's data."""
        return Variable._of(self._data)

    def __srcad_stop_gradient__(self) -> Any:
        return wrap(self._data)

    def _slots(self, tape: GradientTape | None, create: bool = False) -> Any:
        """The slot of each element on `tape`; None if that tape has given them none."""
        storage = self._storage
        if storage is None or tape is None:
            return self._slot[1] if self._slot and self._slot[0] is tape else None
        shadow = tape._shadows.get(storage)
        if shadow is None:
            parameter = storage.parameter if tape is current_tape() else None
            if not create and parameter is None:
                return None
            shadow = tape._shadows[storage] = storage.new_shadow()
            tape._dtypes.add(self.dtype)
            if parameter is None:
                storage.recorded = True
            else:
                start = tape._new_slots(parameter.size)
                storage.view(shadow, parameter.data)[...] = _numbered(start, parameter.shape)
                tape._parameters.append(Parameter(parameter, parameter.data_generation, start))
        seen, view = self._view
        if seen is not shadow:
            view = storage.view(shadow, self._data)
            self._view = shadow, view
        return view

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *operands: Any, **options: Any) -> Any:
        return apply(ufunc if how == "__call__" else getattr(ufunc, how), *operands, **options)

    def __array_function__(self, function: Function, _: Any, args: Any, kwargs: Any) -> Any:
        return apply(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._data, name):
            raise AttributeError(f"Variable has no attribute {name!r}")
        if name in _METADATA:
            return getattr(self._data, name)
        if callable(getattr(self._data, name)):
            return functools.partial(apply, member(name), self)
        return apply(member(name), self)

    def __getitem__(self, index: Any) -> Any:
        index = unwrap(index)
        part, tape = self._data[index], current_tape()
        if tape is not None and (view := _view_of(part, [self])) is not None:
            return view
        slots = self._slots(tape)
        return wrap(part) if slots is None else moved(part, np.asarray(slots)[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        index, tape = unwrap(index), current_tape()
        is_followed = self.dtype.kind == "f" and is_active(value)
        slots = self._slots(tape, create=is_followed)
        self._data[index] = unwrap(value)
        if slots is not None:
            slots[index] = slots_of(value) if is_followed else 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if is_active(self) and np.dtype(dtype).kind not in "biu":
            raise TapeError("a Variable went into a plain array, where its gradient would be lost")
        return np.array(self._data, dtype=dtype, copy=copy)

    def __float__(self) -> float:
        if is_active(self):
            raise TapeError("a Variable became a plain float, so its gradient would be lost")
        return float(self._data)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self._data)

    def __format__(self, specification: str) -> str:
        return format(self._data, specification)

    def __repr__(self) -> str:
        return f"Variable({self._data!r}, requires_grad={self.requires_grad})"

    def __copy__(self, memo: Any = None) -> Variable:
        if current_tape() is not None:
            return convert(np.copy, self) if self._storage else self
        twin = Variable(np.copy(self._data), self.requires_grad and self.is_leaf)
        twin.grad = self._grad
        return twin

    __deepcopy__ = __copy__

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("sub")
    __mul__, __rmul__, __imul__ = _binary("mul")
    __truediv__, __rtruediv__, __itruediv__ = _binary("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floordiv")
    __mod__, __rmod__, __imod__ = _binary("mod")
    __pow__, __rpow__, __ipow__ = _binary("pow")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul")
    __neg__, __pos__, __abs__ = _operator("neg"), _operator("pos"), _operator("abs")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    __lt__, __le__ = _on_data(operator.lt), _on_data(operator.le)
    __gt__, __ge__ = _on_data(operator.gt), _on_data(operator.ge)
    __eq__, __ne__ = _on_data(operator.eq), _on_data(operator.ne)
    __hash__ = object.__hash__  # which defining `==` would take away
    __contains__, __bool__, __int__ = _on_data(operator.contains), _on_data(bool), _on_data(int)
    __round__, __trunc__ = _on_data(round), _on_data(math.trunc)
    __floor__, __ceil__ = _on_data(math.floor), _on_data(math.ceil)


def _host_array(data: Any) -> Any:
    array = np.asarray(on_host(unwrap(data)))
    # The elements of a broadcast array share memory, so they could not have a slot each.
    return array.copy() if 0 in array.strides and array.size > 1 else array


def _numbered(start: int, shape: tuple[int, ...]) -> Any:
    return np.arange(start, start + math.prod(shape)).reshape(shape)


@functools.cache
def member(name: str) -> Function:
    """An array's method or attribute, as a function that can have a rule."""

    def access(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(array, name)
        return found(*args, **kwargs) if callable(found) else found

    access.__name__ = f"ndarray.{name}"
    return access


def rule(*functions: Any) -> Callable[[Function], Function]:
    """Make the decorated function the rule of `functions`. A string names an array method."""

    def register(body: Function) -> Function:
        RULES.update({member(f) if isinstance(f, str) else f: body for f in functions})
        return body

    return register


def apply(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library function on arguments that may hold Variables."""
    inputs = list(variables_in([args, list(kwargs.values())]))
    if not any(map(is_active, inputs)):
        return call_on_data(function, *args, **kwargs)
    if function in RULES:
        return RULES[function](*args, **kwargs)
    for find in RULE_FINDERS:
        if (found := find(function)) is not None:
            return found(*args, **kwargs)
    raise TapeError(f"the tape has no rule for `{getattr(function, '__name__', function)}`")


def call_on_data(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` unrecorded."""
    watch(getattr(function, "__name__", ""), args)
    result = function(*unwrap(args), **{name: unwrap(value) for name, value in kwargs.items()})
    return wrap(result, list(variables_in([args, list(kwargs.values())])))


def watch(name: str, operands: Any) -> None:
    """Show an operation that may not be smooth to a tape that looks out for those."""
    if (watcher := getattr(current_tape(), "watch", None)) is not None:
        watcher(name, operands)


def is_tracing() -> bool:
    """Whether Variables are standing in for the arrays and floats of an unsuspecting function."""
    return getattr(current_tape(), "is_tracing", False)


def variables_in(value: Any) -> Iterator[Variable]:
    if isinstance(value, Variable):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from variables_in(item)


def is_active(value: Any) -> bool:
    """Whether any part of `value` depends on a parameter of the current tape."""
    if isinstance(value, Variable):
        slots = value._slots(current_tape())
        return slots is not None and (isinstance(slots, int) or bool(slots.any()))
    return isinstance(value, (list, tuple)) and any(map(is_active, value))


def map_nested(function: Function, value: Any, *twins: Any) -> Any:
    if not isinstance(value, (list, tuple)):
        return function(value, *twins)
    items = [map_nested(function, *parts) for parts in zip(value, *twins)]
    if not twins and all(map(operator.is_, items, value)):
        return value
    return getattr(value, "_make", type(value))(items)


def unwrap(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return map_nested(unwrap, value)
    return value._data if isinstance(value, Variable) else value


def slots_of(value: Any) -> Any:
    """`value` with slot numbers in place of its elements."""
    if isinstance(value, (list, tuple)):
        return map_nested(slots_of, value)
    slots = value._slots(current_tape()) if isinstance(value, Variable) else None
    if slots is None:
        return np.zeros_like(unwrap(value), dtype=np.intp, subok=False)
    return np.asarray(slots)


def _view_of(array: Any, inputs: Sequence[Variable]) -> Variable | None:
    if isinstance(array, np.ndarray) and array.dtype.kind == "f":
        allocation = allocation_of(array)
        for variable in inputs:
            if variable._storage and variable._storage.allocation is allocation:
                same = array is variable._data
                return variable if same else Variable._of(array, variable._storage)
    return None


def wrap(result: Any, inputs: Sequence[Variable] = ()) -> Any:
    """An unrecorded result. Its float arrays become Variables, which can be written to."""
    if isinstance(result, (list, tuple)):
        return map_nested(lambda item: wrap(item, inputs), result)
    if type(result) is np.ndarray and result.dtype.kind == "f":
        view = _view_of(result, inputs)
        # Unrecorded views are constants, but `w -= step` must leave `w` the same Variable.
        if view is not None and (current_tape() is not None or any(view is v for v in inputs)):
            return view
        return Variable._of(result)
    return Variable._of(result) if isinstance(result, np.floating) and not is_tracing() else result


def moved(data: Any, slots: Any, inputs: Sequence[Variable] = ()) -> Any:
    """A result whose elements are existing ones, those with these `slots`."""
    kind = np.asarray(data).dtype.kind
    if kind in "biu":
        return data
    if kind != "f" or (isinstance(data, np.ndarray) and type(data) is not np.ndarray):
        raise TapeError("the tape follows plain arrays of real numbers only")
    tape = current_tape()
    if not isinstance(data, np.ndarray):
        if tape is None or not slots:
            return wrap(data)
        result = Variable._of(data)
        result._slot = tape, int(slots)
        tape._dtypes.add(result.dtype)
    elif (view := _view_of(data, inputs)) is not None:
        result = view
    else:
        result = Variable._of(data)
        result._slots(tape, create=True)[...] = slots
    return result


def convert(function: Function, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that changes the type or layout of `value`, but not its elements' order."""
    data = function(unwrap(value), *args, **kwargs)
    if not is_active(value):
        return wrap(data, list(variables_in(value)))
    return moved(data, np.reshape(slots_of(value), np.shape(data)), list(variables_in(value)))


def as_operand(value: Any) -> Any:
    """`value` as a Variable, an array or a number."""
    if isinstance(value, (list, tuple, range)):
        return convert(np.array, value)
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        raise TapeError(f"the tape cannot follow a {type(value).__name__}")
    return value


def record(
    kind: Kind,
    out: Any,
    inputs: Sequence[tuple[Any, Function]],
    aligned: tuple[int, ...] | None = None,
    **values: Any,
) -> Any:
    """Record that `out` was computed from `inputs`, each paired with its rule.

    A rule declares what it needs by its parameter names: `out`, or keys of `values`. Nothing else
    is saved. `aligned` is the shape in which `out` broadcasts against the inputs of a reduction.
    """
    tape, edges = current_tape(), []
    values["out"] = out
    for operand, derivative in inputs:
        if tape is not None and is_active(operand):
            code, slots = derivative.__code__, operand._slots(tape)
            names = code.co_varnames[kind is Kind.PULLBACK : code.co_argcount]
            saved = [tape._save(unwrap(values[name])) for name in names]
            edges.append(Edge(slots if isinstance(slots, int) else slots.copy(), derivative, saved))
    if tape is None or not edges:
        return wrap(out)
    array = np.asarray(out)
    start = tape._new_slots(array.size)
    if array.dtype.kind == "f":
        shape = array.shape if aligned is None else aligned
        tape._nodes.append(Node(start, shape, array.dtype, kind, edges))
    return moved(out, _numbered(start, array.shape) if array.ndim else start)
