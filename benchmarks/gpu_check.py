"""Check the CUDA back end on a real GPU, in under ten minutes and with no network.

Runs the conformance cases, a few of them under compute-sanitizer, and then the benchmark at GPU
sizes beside `jax.jit`, `torch.compile` and srcad's own NumPy adjoint run unfused on CuPy.
A peer that cannot use the GPU is skipped. Each measurement has a process of its own.

`--emulate` runs the same steps on tiny inputs through the CPU emulator in tests/cuda. It checks
this script and the results; it reports no times.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import dataclasses
import os
import pickle
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from run import TOLERANCE, Args, adapt_jax, difference, load, median_seconds

HERE = Path(__file__).resolve().parent
CUDA_TESTS = HERE.parent / "tests" / "cuda"
CONFORMANCE = [sys.executable, str(CUDA_TESTS / "device_conformance.py")]
SANITISED = ["foundations.cross_entropy", "foundations.broadcast_outer", "foundations.heat_rod"]
# Multiples of each workload's CPU size. The memory-bound ones must be far larger than the L2 cache.
SCALES = {
    "rosenbrock": 64,
    "cross_entropy": 16,
    "black_scholes": 32,
    "gelu_layernorm": 32,
    "nbody": 32,
    "gmm": 32,
    "mlp": 32,
    "lennard_jones": 32,
    "attention": 8,
    "heat2d": 64,
    "hmm": 1,
    "kalman": 1,
    "pendulums": 200,
}
MEMORY_BOUND = ("rosenbrock", "cross_entropy", "gelu_layernorm")
ENSEMBLES = ("pendulums",)
SCALAR_LOOPS = ("lennard_jones", *ENSEMBLES)
EMULATED_SCALE = 1e-4
OURS, PEERS = "srcad", ("jax", "torch.compile", "cupy")
LEAST_BANDWIDTH, LEAST_SPEEDUP, LEAST_ENSEMBLE_SPEEDUP = 0.7, 1.2, 5
CONFORMANCE_SECONDS, AS_LARGE_SECONDS, SANITISER_SECONDS, TOTAL_SECONDS = 210, 40, 30, 570


class Skipped(Exception):
    pass


@dataclasses.dataclass
class Measurement:
    status: str = "ok"  # or "skipped", "FAILED", "MISMATCH"
    detail: str = ""
    seconds: float = 0.0
    bandwidth: float = 0.0  # arguments and gradients moved once, as a share of a copy's rate
    samples: list[np.ndarray] = dataclasses.field(default_factory=list)

    def shown(self, timed: bool) -> str:
        return f"{self.seconds * 1e3:.3f}" if timed and self.status == "ok" else self.status


Prepared = tuple[Callable[..., Any], Args, Callable[[Any], Any]]  # call, arguments, to NumPy


def workload(name: str) -> ModuleType:
    return load(HERE / ("everyday" if name in ENSEMBLES else "workloads") / f"{name}.py")


def on_cupy(function: Callable[..., Any], args: Args) -> Prepared:
    import cupy

    def call(*args: Any) -> Any:
        results = function(*args)
        cupy.cuda.Device().synchronize()
        return results

    return call, [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in args], cupy.asnumpy


def unfused(work: ModuleType, args: Args) -> Callable[..., Any]:
    """The readable NumPy adjoint, with CuPy in NumPy's place."""
    import cupy

    import srcad

    if work.__name__.endswith(SCALAR_LOOPS):
        raise Skipped("a launch for every scalar operation")
    text = srcad.value_and_grad(work.fn, work.ARGNUMS).source(*args)
    namespace: dict[str, Any] = {"__name__": "adjoint"}
    exec(text, namespace)
    either = ModuleType("cupy_then_numpy")
    vars(either).update(vars(np) | vars(cupy))
    namespace["np"] = either
    entry = namespace[re.findall(r"^def (\w+)", text, re.MULTILINE)[-1]]

    def call(*args: Any) -> Any:
        value, *gradients = entry(*args)
        return value, gradients[0] if isinstance(gradients[0], tuple) else gradients

    return call


def on_jax(work: ModuleType, args: Args) -> Prepared:
    import jax

    if jax.default_backend() != "gpu":
        raise Skipped("this JAX has no GPU support")
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as in the others
    convert, call = adapt_jax(work, args)
    return call, convert(args), np.asarray


def on_torch(work: ModuleType, args: Args) -> Prepared:
    import torch

    if not torch.cuda.is_available():
        raise Skipped("this PyTorch has no GPU support")
    if not hasattr(work, "torch_twin"):
        raise Skipped("has no PyTorch twin")
    if not getattr(work, "TORCH_COMPILE", True):
        raise Skipped("takes minutes to compile")
    torch.set_default_device("cuda")
    twin = torch.compile(work.torch_twin(), dynamic=False)
    moved = list(args)
    for position, arg in enumerate(args):
        if isinstance(arg, np.ndarray) or position in work.ARGNUMS:
            tensor = torch.from_numpy(np.asarray(arg)).cuda()
            moved[position] = tensor.requires_grad_(position in work.ARGNUMS)

    def call(*args: Any) -> Any:
        value = twin(*args)
        gradients = torch.autograd.grad(value, [args[i] for i in work.ARGNUMS])
        torch.cuda.synchronize()
        return value.detach(), gradients

    return call, moved, lambda tensor: tensor.cpu().numpy()


def prepare(tool: str, work: ModuleType, args: Args) -> Prepared:
    import srcad

    if tool == OURS:
        return on_cupy(srcad.value_and_grad(work.fn, work.ARGNUMS, backend="cuda"), args)
    if tool == "cupy":
        return on_cupy(unfused(work, args), args)
    try:
        return on_jax(work, args) if tool == "jax" else on_torch(work, args)
    except ModuleNotFoundError as error:
        raise Skipped(f"{error.name} is not installed") from None


def copy_rate(size: int) -> float:
    """Bytes read and written per second by a device-to-device copy."""
    import cupy

    source, target = cupy.zeros(size, np.uint8), cupy.empty(size, np.uint8)
    copy, _, _ = on_cupy(lambda: cupy.copyto(target, source), ())
    return 2 * size / median_seconds(copy, (), 0.1)[0]


def measure(name: str, tool: str, emulate: bool) -> Measurement:
    work = workload(name)
    scale = EMULATED_SCALE if emulate else SCALES[name]
    host_args = work.make_args(np.random.default_rng(0), scale)
    try:
        call, args, to_numpy = prepare(tool, work, host_args)
    except Skipped as reason:
        return Measurement("skipped", str(reason))
    call(*args)
    seconds, (value, gradients) = median_seconds(call, args, *((0, 1) if emulate else (0.3, 3)))
    outputs = [np.asarray(to_numpy(output)) for output in (value, *gradients)]
    result = Measurement(seconds=seconds)
    # A spread of elements is enough to compare, and keeps gigabytes out of the pipe.
    result.samples = [output.ravel()[:: (output.size >> 16) | 1] for output in outputs]
    if tool == OURS and name in MEMORY_BOUND:
        moved = sum(np.asarray(array).nbytes for array in (*host_args, *outputs))
        result.bandwidth = moved / seconds / copy_rate(1 << (10 if emulate else 29))
    return result


def run_command(command: list[str], limit: float) -> tuple[bool, str]:
    """Whether it succeeded within `limit` seconds, and what it printed."""
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with tempfile.TemporaryFile("w+") as log:
        try:
            subprocess.run(
                command, stdout=log, stderr=log, timeout=limit, env=environment, check=True
            )
            succeeded, ending = True, ""
        except subprocess.CalledProcessError:
            succeeded, ending = False, ""
        except subprocess.TimeoutExpired:
            succeeded, ending = False, f"\nno result in {limit:.0f} s"
        log.seek(0)
        return succeeded, (log.read() + ending).strip()


def measure_in_child(name: str, tool: str, flags: list[str], deadline: float) -> Measurement:
    limit = min(60.0, deadline - time.monotonic())
    if limit < 5:
        return Measurement("FAILED" if tool == OURS else "skipped", "out of time")
    with tempfile.TemporaryDirectory(prefix="srcad-gpu-") as folder:
        out = Path(folder, "result.pickle")
        command = [sys.executable, __file__, *flags, "--child", name, tool, str(out)]
        succeeded, log = run_command(command, limit)
        if not succeeded:
            print(log[-1500:], flush=True)
            return Measurement("FAILED", log.rpartition("\n")[2])
        return Measurement(**pickle.loads(out.read_bytes()))


def check_conformance(flags: list[str], jobs: int, seconds: float) -> tuple[bool, str]:
    commands = [[*CONFORMANCE, *flags, "--shard", f"{job}/{jobs}"] for job in range(jobs)]
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        logs = [log for _, log in pool.map(run_command, commands, [seconds] * jobs)]
    summary = re.compile(r"(\d+)/(\d+) pass, (\d+) refused, (\d+) wrong, (\d+) crashed")
    for log in logs:
        if problems := summary.sub("", log).strip():
            print(problems, flush=True)
    counts = summary.findall("\n".join(logs))
    if len(counts) < jobs:
        return False, f"{jobs - len(counts)} of {jobs} processes did not finish"
    passed, total, refused, wrong, crashed = np.array(counts, int).sum(axis=0)
    text = f"{passed}/{total} pass, {refused} refused, {wrong} wrong, {crashed} crashed"
    return passed >= 0.9 * total > 0 and not wrong and not crashed, text


def check_sanitiser(tool: str, flags: list[str]) -> tuple[bool, str]:
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if program is None:
        return True, "skipped: compute-sanitizer is not installed"
    cases = ["--no-pool", "--as-large", *(f"-k{name}" for name in SANITISED)]
    command = [program, "--tool", tool, "--error-exitcode", "1", *CONFORMANCE, *flags, *cases]
    succeeded, log = run_command(command, SANITISER_SECONDS)
    return succeeded, "no errors" if succeeded else log[-1500:]


def compare(row: dict[str, Measurement]) -> None:
    """Mark our result unless it agrees with the first peer that gave one."""
    ours = row[OURS]
    peer = next((tool for tool in PEERS if tool in row and row[tool].status == "ok"), None)
    if ours.status == "ok" and peer is None:
        ours.detail = "no peer gave a result to compare with"
    elif ours.status == "ok" and peer is not None:
        ours.detail = ""
        single = any(sample.dtype == np.float32 for sample in ours.samples)
        tolerance = TOLERANCE["float32" if single else "float64"]
        if why := difference(ours.samples, row[peer].samples, tolerance):
            ours.status, ours.detail = "MISMATCH", f"against {peer}: {why}"


def report(rows: dict[str, dict[str, Measurement]], timed: bool) -> list[str]:
    """Print the table, and return what falls short."""
    print(f"{'ms per gradient':<18}" + "".join(f"{h:>15}" for h in (OURS, *PEERS)), end="")
    print(f"{'speed-up':>10}{'of copy':>10}")
    problems, notes, speedups = [], [], []
    for name, row in rows.items():
        ours, line = row[OURS], f"{name:<18}"
        for tool, result in row.items():
            line += f"{result.shown(timed):>15}"
            if result.detail:
                notes.append(f"{name}, {tool}: {result.detail}")
        peers = [row[tool].seconds for tool in PEERS if row[tool].status == "ok"]
        if ours.status != "ok":
            problems.append(f"{name} {ours.status}")
        elif timed:
            line += f"{min(peers) / ours.seconds:>9.2f}x" if peers else " " * 10
            if peers and workload(name).GROUP == "array":
                speedups.append(min(peers) / ours.seconds)
            has_rival = name in ENSEMBLES and row["jax"].status == "ok"
            if has_rival and row["jax"].seconds < LEAST_ENSEMBLE_SPEEDUP * ours.seconds:
                problems.append(f"{name} under {LEAST_ENSEMBLE_SPEEDUP}x jax.jit")
            if name in MEMORY_BOUND:
                line += f"{ours.bandwidth:>10.0%}"
                if ours.bandwidth < LEAST_BANDWIDTH:
                    problems.append(f"{name} under {LEAST_BANDWIDTH:.0%} of the copy bandwidth")
        print(line)
    if speedups:
        mean = statistics.geometric_mean(speedups)
        print(f"array group over the fastest peer, geometric mean: {mean:.2f}x")
        if mean < LEAST_SPEEDUP:
            problems.append(f"geometric mean under {LEAST_SPEEDUP}x")
    print(*notes, sep="\n")
    return problems


def device_name() -> str:
    try:
        import cupy

        return str(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    except (ImportError, RuntimeError) as error:
        sys.exit(f"gpu-check needs CuPy and a GPU: {error}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--emulate", action="store_true", help="try this script with no GPU")
    parser.add_argument("-k", default="", help="only cases and workloads whose name holds this")
    parser.add_argument("--jobs", type=int, default=min(8, os.cpu_count() or 1))
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        if options.emulate:
            sys.path.insert(0, str(CUDA_TESTS))
            import gpu_emulator

            gpu_emulator.install()
        name, tool, out = options.child
        Path(out).write_bytes(pickle.dumps(vars(measure(name, tool, options.emulate))))
        return 0

    deadline = time.monotonic() + TOTAL_SECONDS
    device = "the CPU emulator, NOT a GPU" if options.emulate else device_name()
    flags = ["--emulate"] if options.emulate else []
    print(f"checking on {device}", flush=True)
    checks = {}
    # The cases are small, so some run again through the kernels that large arrays get.
    for name, chosen, seconds in (
        ("conformance", ["-k", options.k], CONFORMANCE_SECONDS),
        ("as large arrays", ["--as-large", "-k", options.k or "foundations"], AS_LARGE_SECONDS),
    ):
        checks[name] = check_conformance([*flags, *chosen], options.jobs, seconds)
        print(f"{name:<18}{checks[name][1]}", flush=True)
    for tool in "memcheck", "racecheck":
        checks[tool] = check_sanitiser(tool, flags)
        print(f"{tool:<18}{checks[tool][1]}", flush=True)
    rows: dict[str, dict[str, Measurement]] = {name: {} for name in SCALES if options.k in name}
    # Each result is checked against a peer's before any time goes to the other peers.
    for tools in (OURS, "cupy"), ("jax",), ("torch.compile",):
        for name, row in rows.items():
            for tool in tools:
                row[tool] = measure_in_child(name, tool, flags, deadline)
            compare(row)
            shown = [f"{tool} {row[tool].shown(not options.emulate)}" for tool in row]
            print(f"{name:<18}{', '.join(shown)}", flush=True)

    print(f"\n{'device':<18}{device}")
    for name, (_, text) in checks.items():
        print(f"{name:<18}{text}")
    problems = [name for name, (passed, _) in checks.items() if not passed]
    ordered = {name: {tool: row[tool] for tool in (OURS, *PEERS)} for name, row in rows.items()}
    problems += report(ordered, timed=not options.emulate)
    print(f"FAILED: {'; '.join(problems)}" if problems else "passed")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
