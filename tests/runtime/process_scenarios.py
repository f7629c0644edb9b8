"""Scenarios that need a process of their own: `python process_scenarios.py NAME`."""

import gc
import multiprocessing
import os
import pickle
import resource
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import srcad
from srcad.backends import c as c_backend
from srcad_codegen.toolchain import compilers, loader

LARGE = np.linspace(0, 1, 400_000)


def waves(x):
    return np.sum(np.sin(x) * x)


@srcad.grad
def decorated(x):
    return np.sum(x**3)


def iterate(x, steps):
    for _ in range(steps):
        x = np.sin(x) * x + 0.5
    return np.sum(x)


def spin(x, steps):
    y = np.sin(x)
    total = 0.0
    for i in range(steps):
        total = 0.5 * total + y[i % 8]
    return total


def pairs(x):
    return np.sum(np.sin(x[:, None] * x[None, :]))


def fragile(x, index, limit):
    tape = [np.exp(x * k) for k in range(index % 3 + 1)]
    if limit < 0:
        raise ValueError("negative limit")
    return tape[-1][index] * np.linalg.eigvalsh(np.diag(x[:2]))[0]


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def bytes_in_use():
    return loader.runtime().sr_mapped_bytes() - loader.runtime().sr_pooled_bytes()


def expect(error_type, function, *args):
    try:
        function(*args)
    except error_type as error:
        return error
    raise AssertionError(f"no {error_type.__name__}")


def apply(function, x):
    return function(x)


def threads():
    shared = srcad.grad(waves, backend="c")
    start = threading.Barrier(6)

    def work(number):
        start.wait()
        x = LARGE[: 1000 * 3**number].astype(["float32", "float64"][number % 2])
        for g in (shared, srcad.grad(waves, backend="c")) * 10:
            np.testing.assert_allclose(g(x), np.cos(x) * x + np.sin(x), rtol=1e-5)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def other_processes():
    g = srcad.grad(waves, backend="c")
    expected = g(LARGE)
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            first, second = pool.starmap(apply, [(g, LARGE), (decorated, LARGE)])
        np.testing.assert_array_equal(first, expected)
        np.testing.assert_allclose(second, 3 * LARGE**2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(g))(LARGE), expected)


def fork_while_busy():
    g = srcad.grad(waves, backend="c")
    expected, done = g(LARGE), threading.Event()

    def keep_busy():
        while not done.is_set():
            g(LARGE)

    threading.Thread(target=keep_busy).start()
    try:
        for _ in range(20):
            if not (child := os.fork()):
                os._exit(not np.array_equal(g(LARGE), expected))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()


def fork_during(owner, name, work):
    """Forks while `work`, in another thread, is within `owner.name`. The child must compile."""
    settings = sys.getrecursionlimit(), gc.isenabled(), list(warnings.filters)
    original, has_entered = getattr(owner, name), threading.Event()

    def lingering(*args):
        setattr(owner, name, original)
        has_entered.set()
        time.sleep(0.2)
        return original(*args)

    setattr(owner, name, lingering)
    thread = threading.Thread(target=work)
    thread.start()
    while not has_entered.wait(0.1):
        assert thread.is_alive() or has_entered.is_set(), f"`{name}` was not called"

    def child():
        signal.alarm(100)
        assert (sys.getrecursionlimit(), gc.isenabled(), warnings.filters) == settings
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(srcad.grad(lambda x: x * x, backend="c"), 3.0).result() == 6.0

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    thread.join()
    assert process.exitcode == 0, (name, process.exitcode)


def fork_while_compiling():
    fork_during(compilers.Compiler, "run", loader.prepare)
    g = srcad.jit(lambda x, y: np.sum(x * y), backend="c")
    fork_during(c_backend, "lower", lambda: g(np.ones(3), np.ones(3)))
    pick = srcad.jit(lambda x, n: np.sum(x[:n] * x), backend="c")
    pick(np.ones(5), 5)
    fork_during(c_backend, "lower", lambda: pick(np.ones(5), 1))  # a guess fails


def one_failed_build():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for fails, f in [(1, lambda x: x**3), (0, lambda x: 3 * x), (1, lambda x: x * x + x)]:
            loader.runtime()
            os.environ["OUT_OF_MEMORY"] = "1" * fails
            g = srcad.grad(f)
            assert g(1.0) == 3.0
            del os.environ["OUT_OF_MEMORY"]
            assert g.explain(1.0).backend == ("numpy" if fails else "c")
    assert ["status -9" in str(warning.message) for warning in caught] == [True, True], caught


def with_zig():
    assert compilers.Compiler.find().is_zig
    a = np.linspace(0, 0.1, 64 * 64).reshape(64, 64)
    g = srcad.grad(lambda a, b: np.sum(np.sin(a @ b)), backend="c")
    assert "sr_gemm_f64(cx" in g.source(a, a, target="c")
    np.testing.assert_allclose(g(a, a), np.cos(a @ a) @ a.T)
    expected = np.cos(LARGE) * LARGE + np.sin(LARGE)
    np.testing.assert_allclose(srcad.grad(waves, backend="c")(LARGE), expected)
    expect(IndexError, srcad.grad(fragile, backend="c"), np.ones(8), 100, 1.0)


def interrupt():
    """The signal comes from a Python thread, which can run only if the GIL is released."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x = np.ones(300_000)
    for f, small, endless in (spin, (x, 9), (x, 10**15)), (pairs, (x[:9],), (LARGE.repeat(9),)):
        g = srcad.jit(f, backend="c")
        expected, before = g(*small), bytes_in_use()
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        expect(KeyboardInterrupt, g, *endless)
        assert bytes_in_use() < before + 2**20
        assert g(*small) == expected


def exhaustion():
    x = np.linspace(0, 1, 100_000)
    for backend in ("c", "numpy"):
        g = srcad.grad(iterate, backend=backend)
        expected = g(x, 3)
        with open("/proc/self/statm") as file:
            mapped = int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**28, -1))
        error = expect(MemoryError, g, x, 100_000)
        assert "checkpointed" in str(error) + "".join(getattr(error, "__notes__", []))
        del error
        np.testing.assert_array_equal(g(x, 3), expected)
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))


def many_calls():
    g, x = srcad.value_and_grad(fragile, backend="c"), np.linspace(1, 2, 8)

    def calls(count):
        for n in range(count):
            if n % 10 == 0:
                expect(IndexError, g, x.copy(), 100, 1.0)
            elif n % 10 == 1:
                expect(ValueError, g, x.copy(), 1, -1.0)
            else:
                g(x.copy(), n % 8, 1.0 + n)

    calls(5000)
    before = resident_bytes(), sys.getallocatedblocks()
    calls(int(os.environ["CALLS"]))
    assert resident_bytes() - before[0] < 2**20
    assert sys.getallocatedblocks() - before[1] < 1000


def without_a_compiler():
    x, reason = np.arange(5.0), os.environ["REASON"]
    sys.modules["ziglang"] = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            np.testing.assert_allclose(decorated(x), 3 * x**2)
            np.testing.assert_allclose(srcad.grad(waves)(x), np.cos(x) * x + np.sin(x))
    assert len(caught) == 1 and reason in str(caught[0].message), caught
    assert reason in str(expect(srcad.BackendError, srcad.grad(waves, backend="c"), x))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
