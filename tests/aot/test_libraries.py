"""A compiled module's library across rebuilds, releases, interpreters and file formats."""

import io
import os
import shutil
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from command_line import srcad, stand_alone

from srcad.aot.shipped.integrity import is_whole, sealed

ROOT = Path(__file__).parents[2]
RELEASE = "973e98f"
COMPILE = ["compile", "model.py:f", "--arg", "x: float", "--target", "c"]


def write_model(folder, power):
    (folder / "model.py").write_text(f"def f(x):\n    return x**{power}\n")


def test_a_recompiled_module_keeps_its_library_when_reloaded(tmp_path):
    for power in (2, 3):
        write_model(tmp_path, power)
        srcad(tmp_path, *COMPILE, "-o", f"{power}/f_grad.py", PYTHONDONTWRITEBYTECODE="1")
    script = """
        import importlib, os

        def install(power):
            for name in os.listdir(power):
                os.replace(os.path.join(power, name), name)
            importlib.invalidate_caches()

        install("2")
        import f_grad
        assert (f_grad.BACKEND, f_grad.grad(2.0)) == ("c", 4.0)
        install("3")
        for _ in range(2):
            importlib.reload(f_grad)
            assert (f_grad.BACKEND, f_grad.grad(2.0)) == ("c", 12.0)
    """
    stand_alone(tmp_path, script)


def test_the_last_release_s_output_runs_and_is_recognised(tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    command = ["git", "archive", RELEASE, "srcad", "codegen"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    release = tmp_path / "release"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            (release / member.name).parent.mkdir(parents=True, exist_ok=True)
            (release / member.name).write_bytes(files.extractfile(member).read())
    write_model(tmp_path, 3)
    srcad(tmp_path, *COMPILE, PYTHONPATH=f"{release}{os.pathsep}{release / 'codegen'}")
    assert "_check_layouts" not in (tmp_path / "f_grad.py").read_text()
    assert is_whole((tmp_path / "libf_grad.so").read_bytes())
    runs = "import f_grad\nassert (f_grad.BACKEND, f_grad.grad(2.0)) == ('c', 12.0)"
    if sys.version_info < (3, 14):  # that release's runtime cannot read 3.14's tuples
        stand_alone(tmp_path, runs)

    assert "f_grad.py is stale" in srcad(tmp_path, *COMPILE, "--check", status=1).stderr
    srcad(tmp_path, *COMPILE)
    srcad(tmp_path, *COMPILE, "--check")
    stand_alone(tmp_path, runs)


def test_a_module_falls_back_on_a_python_that_it_does_not_know(tmp_path):
    write_model(tmp_path, 3)
    srcad(tmp_path, *COMPILE)
    script = """
        import sysconfig
        sysconfig.get_config_vars()["Py_GIL_DISABLED"] = 1
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            import f_grad
        assert len(caught) == 1 and "free-threaded" in str(caught[0].message)
        assert (f_grad.BACKEND, f_grad.grad(2.0)) == ("numpy", 12.0)
    """
    stand_alone(tmp_path, script)


@pytest.mark.slow
def test_a_signed_mach_o_library_is_left_as_linked_and_verified(tmp_path):
    pytest.importorskip("ziglang")
    (tmp_path / "a.c").write_text("int answer(void) { return 42; }\n")
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-macos", "-shared"]
    subprocess.run([*compiler, "a.c", "-o", "a.dylib"], cwd=tmp_path, check=True)
    library = (tmp_path / "a.dylib").read_bytes()
    assert sealed(library) == library
    universal = struct.pack(">II8xII4x", 0xCAFEBABE, 1, 28, len(library)) + library
    for content in (library, universal):
        assert is_whole(content)
        middle = len(content) // 2
        assert not is_whole(content[:middle] + b"damage" + content[middle + 6 :])
        assert not any(is_whole(content[:size]) for size in (0, 4, 20, 100, middle, -1))
