"""`RawModule` and `RawKernel`: build CUDA text with g++, check the arguments, run it."""

import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import types
from pathlib import Path

import numpy as np
import platformdirs

from . import machine, nvrtc
from .arrays import ndarray
from .machine import DeviceFault

HERE = Path(__file__).parent
KERNEL = re.compile(r'extern "C" __global__ void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(')
DYNAMIC_SHARED = re.compile(r"extern __shared__ [^;]* (\w+) (\w+)\[\];")
KERNEL_FLAGS = [
    "-O0",
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
    "-fno-builtin",
    "-fwrapv",
    "-nodefaultlibs",  # runtime.cpp takes the place of the sanitiser's library
    "-lm",
]
PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_one_launch_at_a_time = threading.Lock()


class CompileException(Exception):
    pass


def available():
    return sys.platform == "linux" and shutil.which("g++") is not None


def _build(text, flags):
    """The path of the shared library for `text`, which is kept between runs."""
    digest = hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:32]
    folder = platformdirs.user_cache_path("srcad-emulator", ensure_exists=True)
    library = folder / f"{digest}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            built = Path(scratch, "built.so")
            command = ["g++", "-std=c++17", "-shared", "-fPIC", "-fno-exceptions", "-pipe", "-w"]
            command += ["-xc++", "-", "-o", str(built), *flags]
            done = subprocess.run(command, input=text, text=True, capture_output=True)
            if done.returncode:
                raise CompileException(done.stderr[:4000])
            os.replace(built, library)
    return str(library)


@functools.cache
def _runtime():
    path = _build((HERE / "runtime.cpp").read_text(), ["-O2"])
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    library.emulator_launch.restype = ctypes.c_char_p
    return library


@functools.cache
def _load(code):
    _runtime()
    entries = [f"EMULATE({name})" for name in KERNEL.findall(code)]
    code = DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)emulator_dynamic_shared();", code)
    text = "\n".join([(HERE / "device.h").read_text(), '#line 1 "kernels.cu"', code, *entries])
    return ctypes.CDLL(_build(text, KERNEL_FLAGS))


def _suits(dtype, parameter):
    return dtype.str[1:] == parameter or (dtype.kind == "b" and parameter == "u1")


def _slot(value, parameter, where):
    """The bytes that CuPy would pass, if they mean what the kernel takes them to mean."""
    if parameter.startswith("*"):
        if isinstance(value, ndarray):
            if not _suits(value.dtype, parameter[1:]):
                raise DeviceFault(f"{where} is {parameter}, but got an array of {value.dtype}")
            if value.device != machine.Device():
                raise DeviceFault(f"{where} lives on another device than the current one")
            return np.intp(value.data.ptr).tobytes()
        if value is not None:
            raise DeviceFault(f"{where} is {parameter}, but got {type(value).__name__}")
        return b""
    if type(value) is int and value >= 2**63:
        value = np.uint64(value)
    elif type(value) in PYTHON_SCALARS:
        value = PYTHON_SCALARS[type(value)](value)
    if not isinstance(value, np.generic) or not _suits(value.dtype, parameter):
        raise DeviceFault(f"{where} is {parameter}, but got {type(value).__name__}")
    return value.tobytes()


def _extent(dimensions, most, what):
    if type(dimensions) is not tuple or [type(size) for size in dimensions] != [int]:
        raise DeviceFault(f"the {what} must be a tuple of one int, not {dimensions!r}")
    if not 0 < dimensions[0] <= most:
        raise DeviceFault(f"a {what} of {dimensions[0]}: CuPy would fail, or run it as 1")
    return dimensions[0]


class RawKernel:
    def __init__(self, code, name, options=(), *, enable_cooperative_groups=False):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self.code, self.name, self.cooperative = code, name, enable_cooperative_groups
        self.kernel = types.SimpleNamespace(ptr=id(self))

    @property
    def local_size_bytes(self):
        return nvrtc.compile_kernels(self.code)[self.name].stack_bytes if nvrtc.available() else 0

    @functools.cached_property
    def _parameters(self):
        text = ctypes.create_string_buffer(1 << 16)
        _load(self.code)[f"describe_{self.name}"](text)
        parameters = text.value.decode().split()
        if 8 * len(parameters) > 4096:
            raise DeviceFault(f"{self.name} has more than 4 KiB of parameters")
        return parameters

    def __call__(self, grid, block, args, *, shared_mem=0):
        blocks, threads = _extent(grid, 2**31 - 1, "grid"), _extent(block, 1024, "block")
        if len(args) != len(self._parameters):
            raise DeviceFault(f"{self.name} takes {len(self._parameters)} arguments: {len(args)}")
        resident = machine.ATTRIBUTES["MultiProcessorCount"] * machine.RESIDENT_BLOCKS
        if self.cooperative and (blocks > resident or shared_mem):
            raise DeviceFault(f"{blocks} blocks with {shared_mem} bytes each cannot run at once")
        slots = b"".join(
            _slot(value, parameter, f"parameter {position} of {self.name}").ljust(16, b"\0")
            for position, (value, parameter) in enumerate(zip(args, self._parameters))
        )
        device = machine.Device().id
        memory = [block for block in machine.live_memory if block.device_id == device]
        spans = np.array(sorted((block.ptr, block.size) for block in memory), np.uintp)
        counts = (ctypes.c_longlong * 4)()
        modes = self.cooperative, any(record.counts_sectors for record in machine.records)
        library = _load(self.code)
        with _one_launch_at_a_time:
            library.emulator_shared_address()  # makes this thread's copy of the shared memory
            call = library[f"call_{self.name}"]
            launch = call, slots, blocks, threads, shared_mem
            fault = _runtime().emulator_launch(*launch, spans.tobytes(), len(spans), *modes, counts)
        if fault:
            raise DeviceFault(f"{self.name}: {fault.decode()}")
        stream = machine.get_current_stream()
        for record in machine.records:
            record.launches.append(
                machine.Launch(self.name, blocks, threads, device, stream, *counts)
            )
            if self.code not in record.sources:
                record.sources.append(self.code)


class RawModule:
    def __init__(self, code=None, *, options=()):
        self.code, self.options = code, options

    def get_function(self, name):
        if name not in KERNEL.findall(self.code):
            raise CompileException(f"named symbol not found: {name}")
        _load(self.code)
        return RawKernel(self.code, name, self.options)
