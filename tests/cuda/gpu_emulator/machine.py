"""The emulated machine: two devices, their streams and memory, and a record of what they do."""

import contextlib
import dataclasses
import threading
import weakref

import numpy as np

DEVICE_COUNT = 2
# Few, so that small inputs already take several trips round a grid-stride loop.
ATTRIBUTES = {"MultiProcessorCount": 1}
RESIDENT_BLOCKS = 3  # on a processor at once
ALIGNMENT = 512
MEMORY_BYTES = 1 << 30


class DeviceFault(BaseException):
    """Something that is undefined on a GPU. No `except Exception` may swallow it."""


@dataclasses.dataclass
class Launch:
    name: str
    blocks: int
    threads: int
    device: int
    stream: object
    atomics: int  # on global memory
    wide_accesses: int  # of 16 bytes
    global_bytes: int  # that threads read and write, if sectors are counted
    sectors: int  # of 32 bytes, which their warps move for that


@dataclasses.dataclass
class Record:
    counts_sectors: bool = False
    launches: list = dataclasses.field(default_factory=list)
    library_calls: list = dataclasses.field(default_factory=list)  # CuPy's own device work
    sources: list = dataclasses.field(default_factory=list)  # of the kernels launched
    synchronisations: int = 0


records = []


@contextlib.contextmanager
def recording(counts_sectors=False):
    """Collect the launches, library calls and synchronisations of a block of code."""
    records.append(Record(counts_sectors))
    try:
        yield records[-1]
    finally:
        records.pop()


def note_synchronisation():
    for record in records:
        record.synchronisations += 1


def note_library_call(name):
    for record in records:
        record.library_calls.append(name)


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]
        self.streams = {device: [Stream.null] for device in range(DEVICE_COUNT)}


class Device:
    def __init__(self, device=None):
        self.id = current.devices[-1] if device is None else int(device)
        self.attributes = ATTRIBUTES
        self.mem_info = MEMORY_BYTES, MEMORY_BYTES  # free, and in all

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        current.devices.append(self.id)
        return self

    def __exit__(self, *exception):
        current.devices.pop()

    def synchronize(self):
        note_synchronisation()


class Stream:
    null = None

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        current.streams[current.devices[-1]].append(self)
        return self

    def __exit__(self, *exception):
        current.streams[current.devices[-1]].pop()

    def synchronize(self):
        note_synchronisation()


Stream.null = Stream(null=True)
current = _Current()


def occupancyMaxActiveBlocksPerMultiprocessor(func, blockSize, dynamicSMemSize):
    return RESIDENT_BLOCKS


def get_current_stream():
    return current.streams[current.devices[-1]][-1]


live_memory = weakref.WeakSet()


class Memory:
    """One allocation. It starts dirty, with unowned padding on both sides."""

    def __init__(self, size):
        self.size = size
        self.device_id = current.devices[-1]
        padded = np.full(size + 3 * ALIGNMENT, 0xFF, np.uint8)  # NaN, or -1
        start = ALIGNMENT + -padded.ctypes.data % ALIGNMENT
        self.bytes = padded[start : start + size]
        self.ptr = padded.ctypes.data + start if size else 0
        live_memory.add(self)


class UnownedMemory:
    """A second name for part of the allocation that the array `owner` lives in."""

    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = owner.data.device_id
        start = ptr - owner.data.mem.ptr
        self.bytes = owner.data.mem.bytes[max(start, 0) : start + size]
        if self.bytes.size != size:
            raise DeviceFault("out of bounds: unowned memory leaves its owner's allocation")


class MemoryPointer:
    def __init__(self, mem, offset):
        assert mem.ptr or not offset
        self.mem = mem
        self.ptr = mem.ptr + offset
        self.device_id = mem.device_id

    def __add__(self, offset):
        if type(offset) is not int:
            raise TypeError(f"a pointer's offset must be an int, not {type(offset).__name__}")
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def memset_async(self, value, nbytes, stream=None):
        start = self.ptr - self.mem.ptr
        if start < 0 or start + nbytes > self.mem.size:
            raise DeviceFault("out of bounds: a memset leaves its allocation")
        note_library_call("memset")
        self.mem.bytes[start : start + nbytes] = value


def alloc(size):
    if size < 0:
        raise OverflowError("can't convert negative value to size_t")
    return MemoryPointer(Memory(size), 0)
