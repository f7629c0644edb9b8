"""With a warm cache only the front end runs again, and no entry is ever stale."""

import functools

import numpy as np
import pytest

import srcad
from srcad import passes
from srcad.backends import c, remembered
from srcad.calling import dispatch
from srcad_codegen import installation
from srcad_codegen.toolchain import cache, loader

X = np.linspace(0.5, 2.0, 6)


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The stages that have run, with an empty cache."""
    loader.runtime()
    monkeypatch.setenv("SRCAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(remembered, "_code", lambda: "this version")
    stages = []

    def counted(stage, *args, **kwargs):
        stages.append(stage.__name__)
        return stage(*args, **kwargs)

    monkeypatch.setattr(passes, "finish", functools.partial(counted, passes.finish))
    monkeypatch.setattr(c, "lower", functools.partial(counted, c.lower))
    return stages


def afresh(f):
    """The gradient as a new process would have it."""
    dispatch._shared.cache_clear()
    return srcad.grad(f, backend="c")


def cubes(x, n):
    return np.sum(x[:n] * x**2)


def test_a_second_compilation_runs_no_pass(work):
    first = afresh(cubes)(X, 6)
    assert work == ["finish", "lower"]
    np.testing.assert_array_equal(afresh(cubes)(X, 6), first)
    assert work == ["finish", "lower"]


def test_a_guess_that_fails_in_a_remembered_program(work):
    afresh(cubes)(X, 6)
    expected = 2 * X[0] * X + np.eye(6)[0] * np.sum(X**2)
    np.testing.assert_allclose(afresh(cubes)(X, 1), expected)
    done = len(work)
    np.testing.assert_allclose(afresh(cubes)(X, 1), expected)
    assert len(work) == done


def test_an_interruption_spoils_no_remembered_program(work, monkeypatch):
    afresh(cubes)(X, 6)
    g = afresh(cubes)
    g(X, 6)

    def interrupted(function, *_, **__):
        function.body.ops.clear()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(passes, "finish", interrupted)
        g(X, 1)
    assert g(X, 1)[1] == pytest.approx(2 * X[0] * X[1])


def test_callbacks_reach_the_objects_of_this_process(work):
    def logging_to(log):
        def f(x):
            log.append(np.sum(x))
            return np.sum(x * x)

        return f

    logs = [], []
    for log in logs:
        np.testing.assert_array_equal(afresh(logging_to(log))(X), 2 * X)
    assert logs == ([np.sum(X)], [np.sum(X)])
    assert work.count("finish") == 1


def test_a_remembered_error_quotes_its_line(work):
    def pick(x, k):
        return x[k] ** 2

    for _ in range(2):
        with pytest.raises(IndexError, match=r"return x\[k\] \*\* 2"):
            afresh(pick)(X, 9)
    assert work.count("finish") == 1


@pytest.mark.parametrize("factors", [(2.0, 3.0), (0.0, -0.0), (np.sin, np.sinh)])
def test_what_the_front_end_has_folded_in_is_part_of_the_key(work, factors):
    for factor in factors:
        f = (lambda x: factor(x)) if callable(factor) else (lambda x: factor * x)  # noqa: B023
        assert repr(afresh(f)(0.5)) == repr(srcad.grad(f, backend="numpy")(0.5))
    assert work.count("lower") == 2


def test_the_key_covers_srcad_and_its_settings_and_damage_is_noticed(work, monkeypatch):
    afresh(cubes)(X, 6)
    (plan,) = cache.directory().glob("*.plan")
    plan.write_bytes(plan.read_bytes().replace(b"2.0", b"5.0") + b" ")
    np.testing.assert_allclose(afresh(cubes)(X, 6), 3 * X**2)
    monkeypatch.setattr(remembered, "_code", lambda: "another version")
    afresh(cubes)(X, 6)
    monkeypatch.setenv("SRCAD_VERIFY", "again")
    afresh(cubes)(X, 6)
    assert work.count("lower") == 4


def test_files_edited_since_the_import_have_no_stamp(tmp_path, monkeypatch):
    (tmp_path / "part").mkdir()
    (tmp_path / "part" / "rules.py").write_text("one")
    assert installation.stamps(tmp_path) is None
    monkeypatch.setattr(installation, "_IMPORT_BEGAN_NS", 2**63)
    before = installation.stamps(tmp_path)
    (tmp_path / "part" / "rules.py").write_text("other")
    assert before != installation.stamps(tmp_path)
