"""Programs are built in several translation units, each function at its own optimisation."""

import numpy as np
import pytest

import srcad
from srcad.calling import dispatch
from srcad_codegen.toolchain import binding, loader, units


def function(heading, lines):
    return f"{heading} {{\n" + "    step();\n" * lines + "}\n"


def test_a_long_function_does_not_lower_the_optimisation_of_a_kernel():
    kernel = function("SR_KERNEL void kernel_1(sr_context *cx)", 10)
    main = function("static void run(sr_context *cx)", 5_000)
    long, short = units.split(f"{kernel}{main}export(run);", processors=1)
    assert long.flags == ("-O1",) and "export(run);" in long.source
    assert short.flags == () and short.source.count("step();") == 10 and "run" not in short.source


def test_a_short_program_stays_whole():
    source = "".join(function(f"SR_KERNEL void kernel_{k}(sr_int n)", 10) for k in range(4))
    assert units.split(source, processors=8) == [units.Unit(source, ())]


def waves(x, m):
    y = np.sin(x - x.mean())
    return np.sum(np.cumsum(y * y.max()) ** 2) + np.sum((m @ m @ m) * y[0])


def test_a_program_in_several_units_runs(tmp_path, monkeypatch):
    args = np.linspace(0.0, 3.0, 999), np.arange(16.0).reshape(4, 4)
    results, counts = [], []
    loader.runtime()
    split = units.split
    monkeypatch.setattr(units, "_LIGHTEST_UNIT", 1)
    monkeypatch.setattr(units, "split", lambda *a: counts.append(len(split(*a))) or split(*a))
    for processors in (1, 3):
        monkeypatch.setenv("SRCAD_CACHE_DIR", str(tmp_path / str(processors)))
        monkeypatch.setattr(binding, "thread_count", lambda n=processors: n)
        dispatch._shared.cache_clear()
        results.append(srcad.jit(waves, backend="c")(*args))
    assert set(counts) == {1, 3}
    assert results == pytest.approx([waves(*args)] * 2, rel=1e-12)
