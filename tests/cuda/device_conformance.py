"""Run the conformance cases with CuPy arguments.

    device_conformance.py [--emulate] [--nvrtc] [--no-pool] [--as-large] [--shard I/N]
                          [-k TEXT ...] [PATH ...]

Prints one line for each case that does not pass, then the counts. The exit status is 0 if no case
is wrong or crashes, and at least nine in ten pass.
"""

import argparse
import collections
import contextlib
import copy
import dataclasses
import importlib.util
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np

CONFORMANCE = Path(__file__).parents[1] / "conformance"
LIBRARIES = ("builtins", "numpy", "scipy", "pandas", "cupy", "gpu_emulator")
AS_LARGE = {"SMALL_WORK": 2, "LARGE_LAUNCH": 0}


def _import_runner():
    sys.path.insert(0, str(CONFORMANCE))
    spec = importlib.util.spec_from_file_location("conformance_runner", CONFORMANCE / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


runner = _import_runner()


def map_tree(convert, tree):
    if type(tree) is dict:
        return {key: map_tree(convert, item) for key, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        items = [map_tree(convert, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        tree = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(tree, field.name, map_tree(convert, getattr(tree, field.name)))
        return tree
    if _is_users_holder(tree):
        tree = copy.copy(tree)
        vars(tree).update(map_tree(convert, vars(tree)))
        return tree
    return convert(tree)


def _is_users_holder(value):
    """Whether it is an object of a case's own class, with an array among its attributes."""
    is_own = type(value).__module__.partition(".")[0] not in LIBRARIES
    return is_own and any(
        type(item) is np.ndarray for item in getattr(value, "__dict__", {}).values()
    )


def upload(tree):
    """`tree` with its arrays on the device, laid out and overlapping as they do on the host."""
    import cupy

    uploaded = {}

    def convert(array):
        if type(array) is not np.ndarray or array.dtype.kind not in "biufc":
            return array
        base = array.base if isinstance(array.base, np.ndarray) else array
        if not (base.flags.forc and array.size and array.dtype.isnative and array.flags.aligned):
            return cupy.asarray(array)
        if id(base) not in uploaded:
            uploaded[id(base)] = cupy.asarray(base, order="F" if base.flags.fnc else "C")
        if id(array) not in uploaded:
            pointer = uploaded[id(base)].data + (array.ctypes.data - base.ctypes.data)
            uploaded[id(array)] = cupy.ndarray(array.shape, array.dtype, pointer, array.strides)
        return uploaded[id(array)]

    return map_tree(convert, tree)


def download(tree):
    import cupy

    return map_tree(lambda leaf: leaf.get() if isinstance(leaf, cupy.ndarray) else leaf, tree)


@contextlib.contextmanager
def launcher_with(**constants):
    """Programs generated inside have other thresholds, so that small inputs count as large."""
    import srcad_codegen.cuda

    text = srcad_codegen.cuda._runtime_text()
    for name, value in constants.items():
        text, count = re.subn(f"^{name} = .*", f"{name} = {value}", text, flags=re.MULTILINE)
        assert count == 1
    with mock.patch.object(srcad_codegen.cuda, "_runtime_text", lambda: text):
        yield


def judge(case):
    """Like the runner's `judge`: ("pass" | "refused" | "WRONG" | "crashed", detail)."""
    import srcad

    args, kwargs = upload((case.fresh_args(), case.kwargs))
    untouched = [array.tobytes() for array in runner.arrays_in(download(args))]
    try:
        transformed = srcad.value_and_grad(case.fn, argnums=case.argnums, backend="cuda")
        transformed(*args, **kwargs)
        value, gradient = download(transformed(*args, **kwargs))
    except Exception as error:
        expected = runner.native_error(case) if case.verdict == "raise" else None
        if expected and isinstance(error, expected):
            return "pass", ""
        if not isinstance(error, srcad.SrcadError):
            return "crashed", f"{type(error).__name__}: {error}"
        return ("pass", "") if "refuse" in case.verdict else ("refused", str(error))
    if case.verdict in ("refuse", "raise"):
        return "WRONG", "gave a gradient where an error is due"
    if [array.tobytes() for array in runner.arrays_in(download(args))] != untouched:
        return "WRONG", "changed the caller's arguments"
    return runner.compare(case, value, gradient)


def judge_emulated(case, architectures=()):
    """`judge` in the emulator. The kernels must also compile for each of `architectures`."""
    import gpu_emulator
    from gpu_emulator import nvrtc

    try:
        with gpu_emulator.installed(), gpu_emulator.recording() as record:
            outcome = judge(case)
        for source in record.sources:
            for architecture in architectures:
                nvrtc.compile_kernels(source, architecture)
    except (gpu_emulator.DeviceFault, nvrtc.NvrtcError) as fault:
        return "crashed", f"{type(fault).__name__}: {fault}"
    return outcome


def load_cases(paths=()):
    return runner.load(list(paths) or [CONFORMANCE / "cases"])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--emulate", action="store_true", help="on the CPU, not on a GPU")
    parser.add_argument("--nvrtc", action="store_true", help="with --emulate: also compile")
    parser.add_argument("--no-pool", action="store_true", help="so a sanitiser sees overruns")
    parser.add_argument("--as-large", action="store_true", help="take the paths for large arrays")
    parser.add_argument("--shard", default="0/1", help="every Nth case, from the Ith")
    parser.add_argument("-k", action="append", help="only cases whose name holds this text")
    options = parser.parse_args()
    if options.no_pool and not options.emulate:
        import cupy

        cupy.cuda.set_allocator(None)

    first, step = map(int, options.shard.split("/"))
    wanted = options.k or [""]
    cases = [case for case in load_cases(options.paths) if any(k in case.name for k in wanted)]
    architectures = ("sm_80", "sm_90") if options.nvrtc else ()
    counts = collections.Counter()
    for case in cases[first::step]:
        with launcher_with(**AS_LARGE if options.as_large else {}):
            status, detail = judge_emulated(case, architectures) if options.emulate else judge(case)
        counts[status] += 1
        if status != "pass":
            print(f"{status:8}{case.name}: {' '.join(detail.split())[:300]}", flush=True)
    print(
        f"{counts['pass']}/{counts.total()} pass, {counts['refused']} refused, "
        f"{counts['WRONG']} wrong, {counts['crashed']} crashed"
    )
    sound = not counts["WRONG"] and not counts["crashed"]
    return 0 if sound and counts["pass"] >= 0.9 * counts.total() > 0 else 1


if __name__ == "__main__":
    sys.exit(main())
