"""The modules `cupy` and `cupyx`: only names that CuPy has, no more lenient than CuPy is."""

import contextlib
import importlib
import inspect
import types

import numpy as np

from . import kernels, machine
from .arrays import ndarray, on_device, operand, upload

SHARED_WITH_NUMPY = """bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32
    float64 complex64 complex128 dtype finfo iinfo result_type pi e inf nan newaxis"""
VIEWS = """broadcast_to expand_dims flip moveaxis ravel real imag reshape squeeze swapaxes
    transpose diagonal"""
FUNCTIONS = """all any arange argmax argmin argsort ascontiguousarray clip concatenate copy copyto
    cumprod cumsum diag diff dot einsum eye full full_like linspace max mean min nonzero ones
    ones_like outer prod roll searchsorted sort stack std sum take take_along_axis tensordot
    trace tril triu var where zeros zeros_like"""
# Each function with the parameters that CuPy gives it.
LINALG = {
    "cholesky": "a",
    "det": "a",
    "eigh": "a UPLO",
    "eigvalsh": "a UPLO",
    "inv": "a",
    "norm": "x ord axis keepdims",
    "pinv": "a rcond",
    "qr": "a mode",
    "slogdet": "a",
    "solve": "a b",
    "svd": "a full_matrices compute_uv",
}
FFT = dict.fromkeys(["fft", "ifft", "rfft", "irfft"], "a n axis norm")
FFT |= dict.fromkeys(["fft2", "ifft2", "fftn", "ifftn", "rfftn", "irfftn"], "a s axes norm")
SPECIAL = """beta betainc betaln digamma erfcinv erfcx erfinv exp1 expi gamma gammainc gammaincc
    gammaln i0 i0e i1 i1e j0 j1 k0 k1 log_ndtr ndtr ndtri y0 y1 expit logsumexp softmax"""
ABSENT_UFUNCS = {"isnat", "matvec", "spacing", "vecdot", "vecmat"}

_linalg_errors = ["ignore"]


class ufunc:
    def __init__(self, original):
        self.__name__ = self.name = f"cupy_{original.__name__}"
        self._call = on_device(original, original.__name__)
        self.at = on_device(original.at, f"{original.__name__}.at")

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if any(isinstance(arg, (list, tuple)) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        keywords = {} if out is None else {"out": out}
        return self._call(*args, dtype=dtype, casting=casting, **keywords)


def _library_function(original, parameters):
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(name, kind, default=None) for name in parameters.split()]
    )

    def forgiving(*args, **keywords):
        """A singular matrix gives NaN unless errors are asked for, and asking synchronises."""
        checks = original.__module__ == "numpy.linalg" and _linalg_errors[-1] == "raise"
        if checks:
            machine.note_synchronisation()
        try:
            return original(*args, **keywords)
        except np.linalg.LinAlgError:
            matrix = args[0]
            if checks or matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
                raise
            identity = np.broadcast_to(np.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)
            return np.nan * original(identity, *args[1:], **keywords)

    call = on_device(forgiving, original.__name__)

    def checked(*args, **keywords):
        signature.bind(*args, **keywords)
        if not isinstance(args[0], ndarray):
            raise TypeError(f"{original.__name__} only supports cupy.ndarray")
        return call(*args, **keywords)

    checked.__name__ = original.__name__
    checked.__signature__ = signature
    return checked


@contextlib.contextmanager
def errstate(*, linalg="ignore"):
    _linalg_errors.append(linalg)
    try:
        yield
    finally:
        _linalg_errors.pop()


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def empty_like(prototype, dtype=None):
    return ndarray(prototype.shape, dtype or prototype.dtype)


def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, ndarray):
        return on_device(np.array, "array")(obj, dtype, copy=copy or None, order=order)
    machine.note_library_call("upload")
    host = obj if isinstance(obj, np.ndarray) else operand(obj)
    return upload(np.asarray(host, dtype), order)


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray) and order is None and dtype in (None, a.dtype):
        return a if a.device == machine.Device() else upload(a._host)
    return array(a, dtype, False, order or "K")


def asnumpy(a, stream=None, order="C"):
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def get_array_module(*args):
    return MODULES["cupy"] if any(isinstance(arg, ndarray) for arg in args) else np


def get_default_memory_pool():
    return types.SimpleNamespace(free_bytes=lambda: 0)


def may_share_memory(a, b, max_work=None):
    return np.may_share_memory(a._host, b._host)


def solve_triangular(a, b, trans=0, lower=False):
    triangle = np.tril if lower else np.triu
    return MODULES["cupy.linalg"].solve(on_device(triangle, "triangle")(a), b)


def _special(name):
    return on_device(
        lambda *args: getattr(importlib.import_module("scipy.special"), name)(*args), name
    )


MODULES = {}


def _module(name, members):
    MODULES[name] = types.ModuleType(name)
    vars(MODULES[name]).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(MODULES[parent], child, MODULES[name])


def _define_modules():
    ufuncs = {name: value for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    wrapped = {original: ufunc(original) for original in ufuncs.values()}
    top = {name: wrapped[ufuncs[name]] for name in ufuncs.keys() - ABSENT_UFUNCS}
    top |= {name: getattr(np, name) for name in SHARED_WITH_NUMPY.split()}
    top |= {name: on_device(getattr(np, name), name, launches=False) for name in VIEWS.split()}
    top |= {name: on_device(getattr(np, name), name) for name in FUNCTIONS.split()}
    own = [ndarray, ufunc, empty, empty_like, array, asarray, asnumpy, get_array_module]
    own += [get_default_memory_pool, may_share_memory, kernels.RawKernel, kernels.RawModule]
    top |= {member.__name__: member for member in own}
    _module("cupy", top | {"is_available": lambda: True, "__version__": "0+standin"})
    for name, table in ("linalg", LINALG), ("fft", FFT):
        originals = vars(getattr(np, name))
        members = {key: _library_function(originals[key], table[key]) for key in table}
        _module(f"cupy.{name}", members)
    MODULES["cupy.linalg"].LinAlgError = np.linalg.LinAlgError
    names = "Device", "Stream", "MemoryPointer", "UnownedMemory", "alloc", "get_current_stream"
    _module("cupy.cuda", {name: getattr(machine, name) for name in names})
    occupancy = machine.occupancyMaxActiveBlocksPerMultiprocessor
    _module("cupy.cuda.driver", {occupancy.__name__: occupancy})
    _module("cupy.cuda.runtime", {"getDeviceCount": lambda: machine.DEVICE_COUNT})
    _module("cupyx", {"errstate": errstate})
    _module("cupyx.scipy", {})
    _module("cupyx.scipy.linalg", {"solve_triangular": solve_triangular})
    _module("cupyx.scipy.special", {name: _special(name) for name in SPECIAL.split()})


_define_modules()
