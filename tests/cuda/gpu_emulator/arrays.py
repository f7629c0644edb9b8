"""The stand-in's `ndarray`. Where CuPy differs from NumPy, so does this."""

import operator
import sys
import warnings

import numpy as np

from . import machine
from .machine import DeviceFault, MemoryPointer

ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
OTHER_OPERATORS = "neg pos abs invert lt le gt ge eq ne matmul rmatmul"


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        dtype = np.dtype(dtype)
        if dtype.kind not in "biufc" or not dtype.isnative:
            raise ValueError(f"Unsupported dtype {dtype}")
        shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        if min(shape, default=0) < 0:
            raise ValueError("Negative dimensions are not allowed")
        if memptr is None:
            memptr = machine.alloc(int(np.prod(shape)) * dtype.itemsize)
        self.data, self.base = memptr, None
        offset = 0 if 0 in shape else memptr.ptr - memptr.mem.ptr
        try:
            self._host = np.ndarray(shape, dtype, memptr.mem.bytes, offset, strides, order)
        except (TypeError, ValueError) as error:
            raise DeviceFault(f"out of bounds: a view leaves its allocation ({error})") from None

    @property
    def device(self):
        return machine.Device(self.data.device_id)

    @property
    def __cuda_array_interface__(self):
        strides = None if self.flags.c_contiguous else self.strides
        layout = {"shape": self.shape, "typestr": self.dtype.str, "strides": strides}
        return layout | {"data": (self.data.ptr, False), "version": 3, "stream": 1}

    @property
    def flags(self):
        return _Flags(self)

    def get(self, stream=None, order="C"):
        machine.note_synchronisation()
        return np.array(self._host, order=order)

    def set(self, array):
        if not isinstance(array, np.ndarray):
            raise TypeError("Only numpy.ndarray can be set to cupy.ndarray")
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise ValueError("Shape or dtype mismatch")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._host[...] = array

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return repr(self.get())

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        function = getattr(sys.modules["cupy"], ufunc.__name__, None)
        function = function if method == "__call__" else getattr(function, method, None)
        return NotImplemented if function is None else function(*inputs, **keywords)

    def __array_function__(self, function, types, args, keywords):
        module = sys.modules.get(function.__module__.replace("numpy", "cupy", 1))
        found = getattr(module, function.__name__, None)
        if found is function:
            return function._implementation(*args, **keywords)
        return NotImplemented if found is None else found(*args, **keywords)

    def _key(self, key):
        """The NumPy index for `key`. Integer arrays wrap round and are never out of range."""
        key = list(key) if isinstance(key, tuple) else [key]
        key = [k._host if isinstance(k, ndarray) else k for k in key]
        key = [np.asarray(k) if isinstance(k, list) else k for k in key]
        masks = [isinstance(k, np.ndarray) and k.dtype == bool for k in key]
        widths = [k.ndim if m else k is not None and k is not ... for k, m in zip(key, masks)]
        axis = 0
        for position, (k, mask, width) in enumerate(zip(key, masks, widths)):
            if mask:
                machine.note_synchronisation()
            elif isinstance(k, np.ndarray) and axis < self.ndim and self.shape[axis]:
                key[position] = np.asarray(k.astype(np.int64) % self.shape[axis])
            axis += self.ndim - sum(widths) if k is ... else width
        return (*key, *([] if any(k is ... for k in key) else [...]))

    def __getitem__(self, key):
        return to_device(self._host[self._key(key)], [self])

    def __setitem__(self, key, value):
        key = self._key(key)
        machine.note_library_call("setitem")
        if isinstance(value, ndarray):
            target = self._host[key]
            if np.may_share_memory(target, value._host) and not _same(target, value._host):
                raise DeviceFault("overlap: CuPy assigns with no check that the sides overlap")
        value = operand(value)
        if any(isinstance(k, np.ndarray) for k in key):
            # Any of several writers may win; the first is the one that NumPy never picks.
            places = np.arange(self.size).reshape(self.shape)[key]
            values = np.broadcast_to(value, places.shape)
            self._host.flat[places.ravel()[::-1]] = values.ravel()[::-1]
        else:
            self._host[key] = value


class _Flags:
    def __init__(self, array):
        self.c_contiguous = array._host.flags.c_contiguous
        self.f_contiguous = array._host.flags.f_contiguous
        self.owndata = array.base is None


def _same(a, b):
    return (a.ctypes.data, a.shape, a.strides) == (b.ctypes.data, b.shape, b.strides)


def upload(host, order="K"):
    host = np.asarray(host)
    fortran = order == "F" or (order == "K" and host.flags.fnc)
    array = ndarray(host.shape, host.dtype.newbyteorder("="), order="F" if fortran else "C")
    array._host[...] = host
    return array


def to_device(result, sources=()):
    """NumPy's result as CuPy gives it: views stay views, and scalars become 0-d arrays."""
    if isinstance(result, (tuple, list)):
        items = [to_device(item, sources) for item in result]
        return items if isinstance(result, list) else tuple(items)
    if not isinstance(result, (np.ndarray, np.generic)):
        return result
    for source in sources if isinstance(result, np.ndarray) else ():
        if result is source._host:
            return source
        memory = source.data.mem
        offset = result.ctypes.data - memory.ptr
        if 0 <= offset < memory.size:
            pointer = MemoryPointer(memory, offset)
            view = ndarray(result.shape, result.dtype, pointer, result.strides)
            view.base = source if source.base is None else source.base
            return view
    return upload(result)


def operand(value, sources=None):
    """The NumPy value behind an argument. Host arrays are refused, as CuPy refuses them."""
    if isinstance(value, ndarray):
        if sources is not None:
            sources.append(value)
        return value._host
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (tuple, list):
        return type(value)(operand(item, sources) for item in value)
    return value


def on_device(function, name, *, launches=True):
    """`function` of NumPy as a function of device arrays."""

    def call(*args, **keywords):
        sources = []
        args = operand(args, sources)
        keywords = {key: operand(value, sources) for key, value in keywords.items()}
        if launches:
            if any(source.device != machine.Device() for source in sources):
                raise DeviceFault(f"{name} of an array on another device than the current one")
            machine.note_library_call(name)
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return to_device(function(*args, **keywords), sources)

    call.__name__ = call.__qualname__ = name
    call.__module__ = "cupy"
    return call


def _synchronising(convert):
    return lambda self: convert(self.get())


def _define_members():
    for name in "shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes":
        setattr(ndarray, name, property(operator.attrgetter(f"_host.{name}")))
    for name in "T", "mT", "real", "imag":
        getter = on_device(operator.attrgetter(name), name, launches=False)
        setattr(ndarray, name, property(getter))
    for name in "reshape", "ravel", "transpose", "swapaxes", "squeeze", "view", "diagonal":
        setattr(ndarray, name, on_device(getattr(np.ndarray, name), name, launches=False))
    methods = """all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum dot
        fill flatten max mean min nonzero prod repeat round std sum take trace var"""
    arithmetic = ARITHMETIC.split()
    operators = OTHER_OPERATORS.split()
    operators += [prefix + name for name in arithmetic for prefix in ("", "r", "i")]
    for name in methods.split() + [f"__{name}__" for name in operators]:
        setattr(ndarray, name, on_device(getattr(np.ndarray, name), name))
    conversions = {"__bool__": bool, "__int__": int, "__float__": float, "__complex__": complex}
    conversions |= {name: operator.methodcaller(name) for name in ("item", "tolist", "tobytes")}
    for name, convert in conversions.items():
        setattr(ndarray, name, _synchronising(convert))


_define_members()
ndarray.__module__ = "cupy"
