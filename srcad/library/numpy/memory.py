"""An array as an object over memory: its views, flags and strides, and assignment to them."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.library.numpy.axes import as_tuple, on_axis, upto, volume
from srcad.library.numpy.core import iota, reshape
from srcad.library.numpy.results import complex_of
from srcad.library.numpy.subclasses import is_array_class, viewed_as
from srcad.library.tools import (
    UnsupportedError,
    detach_view,
    getter,
    host,
    implements,
    intrinsic,
    method,
    portable,
    refuse,
    static,
)
from srcad.library.tools.interpreter import (
    Restart,
    dynamic_lists,
    flow,
    lifting,
    refuse_for_good,
    specialising,
    trace,
)
from srcad.library.tools.interpreter import refuse as give_up
from srcad.library.tools.ir import Effect, Value, builder, ops
from srcad.library.tools.semantics import arrays, calls, identity, overlaps, result_types, sameness
from srcad.library.tools.values import Frame, Ref, is_array

_SETS_FLAGS = ("read-only arrays",)


@implements(np.ndarray)
def new_array(shape: Any, dtype: Any = float, *, order: Any = None) -> Any:
    return np.empty(shape, dtype, order)


@intrinsic()
def whole_view(a: Any) -> Value:
    """Another array object over the same entries, even in library code."""
    return identity.another_object(a)


@method(np.ndarray)
def view(a: Any, dtype: Any = None, type: Any = None) -> Any:
    if is_array_class(dtype) and type is None:
        dtype, type = None, dtype
    if type is not None and type is not np.ndarray:
        return viewed_as(type, view(a, dtype), a)
    if not isinstance(a, np.ndarray):  # an array's own call is opaque, so no derivative gets lost
        return np.asarray(a).view(dtype)[()]
    if dtype is None or np.dtype(dtype) == a.dtype:
        return whole_view(a)
    wanted = np.dtype(dtype)
    if not a.ndim or not _is_contiguous(a, "C"):
        refuse("cannot view this array as another dtype", "Use `astype`, `real` and `imag`.")
    if a.dtype.kind == "c" and wanted == a.real.dtype:
        pairs = np.stack([a.real, a.imag], -1).reshape(*a.shape[:-1], 2 * a.shape[-1])
        return detach_view(pairs, a, "`view`")
    if a.dtype.kind != "f" or wanted.kind != "c" or wanted.itemsize != 2 * a.itemsize:
        refuse("cannot differentiate the bits of a number", "Use `astype`, `real` and `imag`.")
    if a.shape[-1] % 2:
        raise ValueError("the last axis must hold a whole number of complex numbers")
    return detach_view(complex_of(a[..., ::2], a[..., 1::2]), a, "`view`")


@intrinsic()
def _is_contiguous(a: Any, order: str) -> bool:
    result_types.show_order()
    answer = identity.is_contiguous(a, order)
    if answer is None:
        give_up("cannot tell the order of this array in memory", "Use `np.ascontiguousarray`.")
    return answer


@intrinsic()
def is_known_out_of_order(a: Any) -> bool:
    """Whether it is an array that is sure not to be C-contiguous."""
    return is_array(a) and identity.is_contiguous(a, "C") is False


@intrinsic()
def _is_writeable(a: Value) -> bool:
    flag = None if _SETS_FLAGS in trace.hints.observed else _flag_of(a)
    if flag is None:
        give_up("cannot tell whether this array is writeable", "Work on a copy.")
    return flag


def _flag_of(a: Value) -> bool | None:
    """That of an array from outside or a newly computed one, or of a view of either."""
    a = identity.as_passed(a)
    if a in trace.inputs:
        flags = lifting.attribute(trace.inputs[a], "flags")
        return bool(lifting.lift(lifting.attribute(flags, "writeable")))
    if a.op is None or identity.stands_for_view(a):
        return None
    if a.op.is_a(ops.Index, ops.Transpose, ops.Reshape):
        sources = a.op.args[:1]
    else:
        sources = identity.merged_from(a)
    if not sources:
        return identity.is_new(a) or None
    found = set(map(_flag_of, sources))
    may_copy = a.op.is_a(ops.Reshape) and found != {True}
    return None if may_copy or len(found) > 1 else found.pop()


@intrinsic()
def _forbid_writes(a: Value) -> None:
    """NumPy would raise at a later write. It is refused instead."""
    if a in trace.inputs:
        give_up("cannot change the flags of an array from outside", "Set them beforehand.")
    if _SETS_FLAGS not in trace.hints.observed:  # a loop may have read the flag further up
        trace.hints.observed[_SETS_FLAGS] = True
        raise Restart
    ops.detached(ops.index(a, [None], True), a, "a read-only array")


@method(np.ndarray)
def setflags(a: Any, write: Any = None) -> None:
    if write and not _is_writeable(a):
        refuse("cannot tell whether this array can be made writeable", "Copy it instead.")
    if write is not None and not write:
        _forbid_writes(a)


@getter(np.ndarray, "base")
@intrinsic()
def _base(a: Any) -> Any:
    if not is_array(a):
        return None
    if a in trace.bases and (viewed := trace.bases[a]) is not None:
        further = _base(viewed)
        return viewed if further is None else further
    step = trace.inputs.get(identity.as_passed(a))
    if step is not None and step.fetch != "apply" and step.example.base is None:
        lifting.attribute(step, "base").check("is", None)
    elif a not in trace.bases:
        give_up("cannot tell whose memory this array uses", "Work on a copy.")
    return None


@method(np.ndarray, native=True)
def resize(a: Any, *shape: Any, refcheck: bool = True) -> None:
    wanted = shape[0] if len(shape) == 1 else shape
    if not flow.attempt(lambda: calls.call(_reshapes, [a, wanted]), UnsupportedError)[0]:
        _reallocate(a, wanted, specialising.static(refcheck, "`refcheck`"))


def _reshapes(a: Any, shape: Any) -> bool:
    is_as_large = a.size == volume(as_tuple(shape))
    if not (_is_contiguous(a, "C") and static(is_as_large, "whether `resize` changes the size")):
        return False
    _assign_shape(a, shape)
    return True


def _reallocate(a: Value, shape: Any, refcheck: bool) -> None:
    """Every name for `a` gets a new array. Where NumPy would raise, it is left to do so."""
    if not trace.hints.keeps_variables:  # a dead one counts as a reference
        trace.hints.keeps_variables = True
        raise Restart
    own = [held for ref, held in trace.heap.items() if not _is_of_library(ref)]
    held = list(filter(is_array, identity.leaves(tuple(own))))
    sharers = [array for array in held if a in identity.views_behind(array)]
    if any(op.is_a(ops.ListOperation) for op in _keepers(a)):
        dynamic_lists.take_arrays_out()
    is_owner = identity.views_behind(a) == [a] and identity.as_passed(a) not in trace.inputs
    if not is_owner or _keepers(a) or (refcheck and len(sharers) > 1):
        give_up("cannot follow a `resize` of memory that is shared", "Use `np.resize` or `np.pad`.")
    result_types.show_order()
    resized = calls.call(_resized, [a, tuple(arrays.extents(shape))])
    for other in dict.fromkeys(held):
        if other is not a and (is_same := sameness.may_be_one_array(other, a)) is not False:
            identity.rebind(other, _either(is_same, resized, other))
    identity.rebind(a, resized)


def _keepers(a: Value) -> list[Any]:
    """The operations by which a list or opaque code may hold it, and so miss a new array."""
    names = {a, *identity.merged_from(a)}
    so_far = (op for block in builder.cursor.open_blocks for op in block.walk())
    keepers = (op for op in so_far if op.is_a(ops.ListOperation) or _is_opaque_call(op))
    return [op for op in keepers if not names.isdisjoint((*op.args, *op.results))]


def _is_opaque_call(op: Any) -> bool:
    return bool(op.is_a(ops.Callback) and op.effect is Effect.OPAQUE)


def _is_of_library(ref: Ref) -> bool:
    return isinstance(ref, Frame) and ref.closure is not None and ref.closure.origin is None


def _either(condition: Any, first: Any, second: Any) -> Any:
    return flow.branch(condition, lambda: first, lambda: second)


def _resized(a: Any, shape: Any) -> Any:
    places = host(_places_after_resize, (a, shape), like=((None,) * len(shape), np.intp))
    return np.concatenate([np.zeros(1, a.dtype), a.ravel()])[places]


@portable
def _places_after_resize(a: Any, shape: Any) -> Any:
    """Counted from 1, with 0 for new entries. They depend on the order of `a` in memory."""
    places = np.empty_like(a, np.intp)
    places[...] = np.arange(1, a.size + 1).reshape(a.shape)
    places.resize(shape, refcheck=False)
    return places


class Flags:
    """What `array.flags` gives."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    @property
    def writeable(self) -> Any:
        return _is_writeable(self.array)

    @writeable.setter
    def writeable(self, value: Any) -> None:
        setflags(self.array, value)

    def __getattr__(self, name: str) -> Any:
        if name == "w":
            return self.writeable
        if name == "owndata":
            return _base(self.array) is None
        if name in ("c_contiguous", "contiguous", "c"):
            return _is_contiguous(self.array, "C")
        if name in ("f_contiguous", "fortran", "f"):
            return _is_contiguous(self.array, "F")
        refuse(f"cannot tell the flag `{name}` of an array", "Work on the values instead.")

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key.lower())

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in ("WRITEABLE", "W"):
            refuse(f"cannot set the flag `{key}` of an array", "Work on the values instead.")
        setflags(self.array, value)


@getter(np.ndarray, "flags")
def flags(a: Any) -> Flags:
    return Flags(a)


@getter(np.ndarray, "strides")
def strides(a: Any) -> Any:
    if _is_contiguous(a, "C"):
        return tuple([a.itemsize * volume(a.shape[k + 1 :]) for k in upto(a.ndim)])
    if not _is_contiguous(a, "F"):
        refuse("cannot tell the strides of an array with gaps", "Use `np.ascontiguousarray`.")
    return tuple([a.itemsize * volume(a.shape[:k]) for k in upto(a.ndim)])


@implements(np.lib.stride_tricks.as_strided)
def as_strided(x: Any, shape: Any = None, strides: Any = None, *, writeable: bool = True) -> Any:
    """Every write through it is refused, so `writeable` changes nothing."""
    x = np.asarray(x)
    shape = x.shape if shape is None else as_tuple(shape)
    steps = x.strides if strides is None else as_tuple(strides)
    if len(shape) != len(steps):
        raise ValueError("mismatch in length of strides and shape")
    owner: Any = _owner(x)
    if not (_is_contiguous(owner, "C") or _is_contiguous(owner, "F")):
        refuse("cannot follow strides over an array with gaps", "Use `np.ascontiguousarray`.")
    offsets = np.intp(0) if owner is x else np.sum(_places_in(owner, x).ravel()[:1])
    for k in upto(len(shape)):
        if steps[k] % x.itemsize:
            raise UnsupportedError("a stride must be a whole number of entries")
        offsets = offsets + on_axis(iota(shape[k]), k, len(shape)) * (steps[k] // x.itemsize)
    if np.max(offsets, initial=-1) >= owner.size or np.min(offsets, initial=0) < 0:
        raise UnsupportedError("the strides reach beyond this array: pass the one that it shows")
    return detach_view(owner.ravel("K")[offsets], owner, "`as_strided`")


@intrinsic()
def _owner(x: Value) -> Value:
    """The C-contiguous array from which it has been sliced, or else itself."""
    result_types.show_order()
    owner = view = x
    while view.op and view.op.is_a(ops.Index, ops.Transpose) and view.op.is_view:
        view = view.op.args[0]
        if identity.is_contiguous(view, "C"):
            owner = view
    return owner


_places_in: Any = intrinsic()(overlaps.places_in)


@intrinsic(np.shares_memory, np.may_share_memory)
def _share_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    """The running program may have dropped a copy, or have one where NumPy has a view."""
    if is_array(a) and is_array(b):
        first, second = identity.views_behind(a), identity.views_behind(b)
        owners = first[-1], second[-1]
        is_settled = not any(map(identity.may_be_another, owners))
        if owners[0] is not owners[1] and is_settled and any(map(identity.is_new, owners)):
            return False
        if owners[0] is owners[1] and any(map(identity.stands_for_view, first + second)):
            refuse_for_good("cannot tell whether these views overlap", "Work on a copy.")
    give_up("only the running program knows whether these arrays overlap")


@implements(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    wanted = "".join(tuple([name[0].upper() for name in static(requirements) or ()]))
    if "O" in wanted or "W" in wanted:
        refuse("cannot tell whether this array owns its data, or is writeable", "Use `np.array`.")
    if "C" in wanted and "F" in wanted:
        raise ValueError('Cannot specify both "C" and "F" order')
    order: Any = "C" if "C" in wanted else None
    return np.array(
        a, dtype, copy=None, order="F" if "F" in wanted else order, subok="E" not in wanted
    )


@intrinsic()
def _assign_shape(a: Any, shape: Any) -> None:
    identity.replace(a, identity.another_object(reshape(a, shape)))


@intrinsic()
def _is_own_part(value: Any, a: Any, name: str) -> bool:
    """As in `z.real += 1`, whose write has been made by the time that it assigns."""
    shown = trace.shown.get(value) if is_array(value) else None
    return shown is not None and shown.base is a and shown.what == f"`{name}`"


@method(np.ndarray, "__setattr__")
def set_attribute(a: Any, name: str, value: Any) -> None:
    if not hasattr(type(a), name):
        raise AttributeError(f"'{type(a).__name__}' object has no attribute '{name}'")
    if not isinstance(a, np.ndarray) or name in ("ndim", "size", "T", "itemsize", "nbytes"):
        raise AttributeError(f"attribute '{name}' of '{type(a).__name__}' objects is not writable")
    if name == "shape":
        _assign_shape(a, value)
    elif name == "flat":
        a.flat[:] = value
    elif name not in ("real", "imag"):
        refuse(f"cannot assign to `{name}` of an array", "Make a new array instead.")
    elif a.dtype.kind != "c":
        if name == "imag":
            raise TypeError("array does not have imaginary part to set")
        a[...] = np.asarray(value)
    elif not _is_own_part(value, a, name):
        real, imag = (value, a.imag) if name == "real" else (a.real, value)
        a[...] = complex_of(np.real(real), np.real(imag))


@method(np.ndarray, "__array__")
def plain_array(a: Any, dtype: Any = None, *, copy: Any = None) -> Any:
    return np.asarray(a, dtype, copy=copy)


@method(np.ndarray, "__array_namespace__")
def namespace(a: Any, *, api_version: Any = None) -> Any:
    if api_version is not None:
        refuse("cannot tell whether this version of the array API is supported")
    return np
