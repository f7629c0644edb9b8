"""What happens on an interpreter whose objects are not laid out as the runtime declares them."""

import ctypes
import subprocess
import sys

import pytest

from srcad_codegen.toolchain import binding, compilers, loader

FIELDS = [
    line.removeprefix("PUBLISH_OFFSET(").removesuffix(");").replace(", ", "_")
    for line in compilers.runtime_text("python_api.h").splitlines()
    if line.startswith("PUBLISH_OFFSET(")
]
FALLS_BACK = """
import sysconfig
import numpy as np, pytest, srcad
from srcad_codegen.toolchain import binding

def squares(x):
    return np.sum(x**2)

{change}
with pytest.raises(srcad.BackendError, match="{reason}"):
    srcad.grad(squares, backend="c")(np.ones(2))
with pytest.warns(RuntimeWarning, match="using NumPy.*{reason}"):
    assert srcad.grad(squares)(np.ones(2)).tolist() == [2.0, 2.0]
"""
LONGER_HEADER = "real = binding._memory_of; binding._memory_of = lambda x: bytes(16) + real(x)"
FREE_THREADED = "sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1"


@pytest.mark.parametrize("field", FIELDS)
def test_a_field_that_has_moved_is_noticed(field, monkeypatch):
    runtime, real = loader.runtime(), ctypes.c_longlong

    class Displaced(real):
        @staticmethod
        def in_dll(library, name):
            offset = real.in_dll(library, name).value
            return real(offset + 8 if name == f"sr_offset_{field}" else offset)

    monkeypatch.setattr(ctypes, "c_longlong", Displaced)
    with pytest.raises(OSError, match="does not know the layout"):
        binding.start_runtime(runtime)


@pytest.mark.parametrize(
    ("change", "reason"),
    [(LONGER_HEADER, "does not know the layout"), (FREE_THREADED, "free-threaded")],
    ids=["longer header", "free-threaded"],
)
def test_an_unknown_layout_gives_numpy_or_an_error(change, reason, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(FALLS_BACK.format(change=change, reason=reason))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
