"""Summing gradients over MPI ranks.

A reduction whose sizes differ between ranks hangs or corrupts memory, so the ranks first compare
a digest of their layouts. Both steps run on a background thread, over a private communicator,
or on the caller's thread if MPI does not allow several.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import importlib
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.devices import is_device_array, on_host
from srcad.errors import BackendError, SrcadError
from srcad.trees import flatten, map_leaves, named_leaves

__all__ = ["allreduce", "data_parallel"]

_POLL_SECONDS = 5e-5
_PIECE = 2**26  # elements in one reduction: MPI counts them, and often their bytes, in a C int


def allreduce(tree: Any, comm: Any = None, op: str = "sum") -> Pending:
    """Start summing or averaging the numbers in `tree` over the ranks, and return at once.

    Every rank of `comm` must make the same calls in the same order. The leaves are copied, so the
    caller may change them straight away.
    """
    _require_known(op)
    return _start(lambda: tree, comm, op)


def data_parallel(f: Callable[..., Any], comm: Any = None, op: str = "sum") -> Callable[..., Any]:
    """A function that calls `f` on this rank's shard, and sums or averages over the ranks.

    The `aux` of a function made with `has_aux` stays each rank's own. If `f` raises on one rank,
    the other ranks raise `SrcadError`.
    """
    _require_known(op)

    @functools.wraps(f, updated=())
    def step(*args: Any, **kwargs: Any) -> Any:
        local: list[Any] = []

        def compute() -> Any:
            result, aux = _swap_aux(f, f(*args, **kwargs), None)
            local.append(aux)
            return result

        total = _start(compute, comm, op).wait()
        return _swap_aux(f, total, local[0])[0]

    return step


def _swap_aux(f: Any, result: Any, replacement: Any) -> tuple[Any, Any]:
    """The result of `f` with `replacement` as its auxiliary output, and the one that it had."""
    if not getattr(f, "has_aux", False):
        return result, None
    if f.returns_value:
        (value, aux), gradient = result
        return ((value, replacement), gradient), aux
    return (result[0], replacement), result[1]


def _require_known(op: str) -> None:
    if op not in ("sum", "mean"):
        raise ValueError(f'`op` is "sum" or "mean", not {op!r}')


@dataclasses.dataclass
class _Shared:
    finish: Callable[[], Any] | None
    tree: Any = None
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class Pending:
    """A reduction in progress. Its copies and projections all refer to the same result."""

    def __init__(self, shared: _Shared, project: Callable[[Any], Any] = lambda tree: tree) -> None:
        self._shared, self._project = shared, project

    def wait(self) -> Any:
        """The result, once it is there. Raises if any rank failed."""
        shared = self._shared
        with shared.lock:
            if shared.finish is not None:
                shared.tree, shared.finish = shared.finish(), None
            tree = shared.tree
        return self._project(tree)

    def map(self, function: Callable[[Any], Any]) -> Pending:
        """A handle whose `wait` gives `function` of this one's result."""
        return Pending(self._shared, lambda tree: function(self._project(tree)))

    def replace(self, tree: Any) -> None:
        """Put a copy of `tree` in place of the whole result. Waits for neither ranks nor device."""
        tree = map_leaves(lambda leaf: leaf.copy() if _is_array(leaf) else leaf, tree)
        with self._shared.lock:
            self._shared.tree, self._shared.finish = tree, None

    def __deepcopy__(self, memo: Any) -> Pending:
        return Pending(self._shared, self._project)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) or is_device_array(leaf)


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where a leaf is in the buffer for its dtype, and what it was."""

    dtype: np.dtype[Any]
    start: int
    shape: tuple[int, ...]
    kind: type
    device: Any


class _Packed:
    """A tree's numbers, copied into one buffer for each dtype."""

    def __init__(self, tree: Any, op: str) -> None:
        leaves, self._rebuild = flatten(tree)
        names = [name for name, _ in named_leaves("", tree)]
        self._entries = list(leaves)
        self.layout = {"the operation": op}
        groups: dict[np.dtype[Any], list[Any]] = {}
        sizes: dict[np.dtype[Any], int] = {}
        # Sorted, because the ranks may have filled a dict in different orders.
        for position in sorted(range(len(leaves)), key=names.__getitem__):
            leaf = leaves[position]
            if leaf is None or isinstance(leaf, str):
                continue
            array = leaf if is_device_array(leaf) else np.asarray(leaf)
            if array.dtype.kind not in "iufc":
                raise TypeError(f"cannot add up `tree{names[position]}`, of dtype {array.dtype}")
            dtype = np.dtype(array.dtype.name)
            self.layout[f"`tree{names[position]}`"] = f"{dtype}{list(array.shape)}"
            device = array.device if is_device_array(array) else None
            start = sizes.get(dtype, 0)
            self._entries[position] = _Place(dtype, start, array.shape, type(leaf), device)
            sizes[dtype] = start + array.size
            groups.setdefault(dtype, []).append(array)
        self.buffers = {dtype: _concatenate(arrays, dtype) for dtype, arrays in groups.items()}

    def unpack(self, divisor: int | None) -> Any:
        def restore(place: Any) -> Any:
            if not isinstance(place, _Place):
                return place
            part = self.buffers[place.dtype][place.start : place.start + math.prod(place.shape)]
            with place.device or contextlib.nullcontext():
                part = part if divisor is None else part / divisor
                if divisor is None or place.dtype.kind in "fc":
                    part = part.astype(place.dtype, copy=False)
                if place.device is not None:
                    return sys.modules["cupy"].asarray(part).reshape(place.shape)
            if place.kind in (int, float, complex):
                return part.item()
            return part[0] if issubclass(place.kind, np.generic) else part.reshape(place.shape)

        return self._rebuild(map(restore, self._entries))


def _concatenate(arrays: list[Any], dtype: np.dtype[Any]) -> Any:
    dtype = np.dtype(np.float32) if dtype == np.float16 else dtype  # MPI has no half precision
    if _is_cuda_aware() and all(
        is_device_array(a) and a.device == arrays[0].device for a in arrays
    ):
        cupy = sys.modules["cupy"]
        with arrays[0].device:
            buffer = cupy.concatenate([array.ravel() for array in arrays]).astype(dtype, copy=False)
            cupy.cuda.get_current_stream().synchronize()  # MPI knows nothing of streams
        return buffer
    parts = [np.ravel(on_host(array)) for array in arrays]
    return np.concatenate(parts, dtype=dtype)


def _mpi() -> Any:
    try:
        return importlib.import_module("mpi4py.MPI")
    except ImportError as error:
        raise BackendError("srcad.distributed needs mpi4py: `pip install mpi4py`") from error


@functools.cache
def _is_cuda_aware() -> bool:
    query = getattr(ctypes.CDLL(_mpi().__file__), "MPIX_Query_cuda_support", None)
    return query is not None and bool(query())


class _Channel:
    """Runs one communicator's reductions in order, apart from the user's own messages."""

    def __init__(self, comm: Any) -> None:
        self.comm, self._duplication = comm.Idup()
        self.size = comm.Get_size()
        self._worker = concurrent.futures.ThreadPoolExecutor(1, "srcad-allreduce")

    def submit(self, packed: _Packed | None, failure: str) -> concurrent.futures.Future[None]:
        if _mpi().Query_thread() == _mpi().THREAD_MULTIPLE:
            return self._worker.submit(self._reduce, packed, failure)
        future: concurrent.futures.Future[None] = concurrent.futures.Future()
        try:
            self._reduce(packed, failure)
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        self._worker.shutdown()
        self.comm.Free()

    def _reduce(self, packed: _Packed | None, failure: str) -> None:
        mpi, layout = _mpi(), packed.layout if packed else {}
        _await(self._duplication)
        digest = int.from_bytes(hashlib.sha256(repr(layout).encode()).digest()[:7])
        extremes = np.array([digest, -digest, packed is None], dtype=np.int64)
        _await(self.comm.Iallreduce(mpi.IN_PLACE, extremes, mpi.MAX))
        if packed is None or extremes[2] or extremes[0] != -extremes[1]:
            raise SrcadError(_describe_conflict(self.comm.allgather((failure, layout))))
        for buffer in packed.buffers.values():
            with buffer.device if is_device_array(buffer) else contextlib.nullcontext():
                for start in range(0, buffer.size, _PIECE):
                    piece = buffer[start : start + _PIECE]
                    self.comm.Iallreduce(mpi.IN_PLACE, piece, mpi.SUM).Wait()


def _await(request: Any) -> None:
    """Wait for ranks that may be far behind, without taking a core from the computation."""
    while not request.Test():
        time.sleep(_POLL_SECONDS)


def _describe_conflict(reports: list[tuple[str, dict[str, str]]]) -> str:
    for rank, (failure, _) in enumerate(reports):
        if failure:
            return f"rank {rank} failed with {failure}"
    first = reports[0][1]
    rank, other = next((r, layout) for r, (_, layout) in enumerate(reports) if layout != first)
    name = next(name for name in [*first, *other] if first.get(name) != other.get(name))
    return (
        f"the ranks differ in shape, dtype or operation: {name} is {first.get(name, 'absent')} "
        f"on rank 0, but {other.get(name, 'absent')} on rank {rank}"
    )


@functools.cache
def _channel_key() -> int:
    return int(_mpi().Comm.Create_keyval(delete_fn=lambda comm, key, channel: channel.close()))


_channels_lock = threading.Lock()


def _start(compute: Callable[[], Any], comm: Any, op: str) -> Pending:
    if _mpi().Query_thread() < _mpi().THREAD_SERIALIZED and not _mpi().Is_thread_main():
        raise SrcadError(
            "MPI was started for its main thread only: reduce from that thread, or start MPI "
            "with MPI_THREAD_MULTIPLE"
        )
    comm = _mpi().COMM_WORLD if comm is None else comm
    with _channels_lock:
        if comm.Get_attr(_channel_key()) is None:
            comm.Set_attr(_channel_key(), _Channel(comm))
        channel = comm.Get_attr(_channel_key())
    try:
        packed = _Packed(compute(), op)
    except BaseException as error:
        # The other ranks are waiting to hear from this one.
        channel.submit(None, f"{type(error).__name__}: {error}").exception()
        raise
    future = channel.submit(packed, "")

    def finish() -> Any:
        future.result()
        return packed.unpack(channel.size if op == "mean" else None)

    return Pending(_Shared(finish))
