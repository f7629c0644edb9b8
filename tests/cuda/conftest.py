import gpu_emulator
import pytest
from gpu_emulator import nvrtc


def real_cupy():
    cupy = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
    if not cupy.is_available():
        pytest.skip("needs a GPU")
    return cupy


@pytest.fixture
def emulated():
    """The stand-in for CuPy. Every kernel that it launches must also compile with NVRTC."""
    if not gpu_emulator.available():
        pytest.skip("the emulator needs Linux and g++")
    with gpu_emulator.installed() as module, gpu_emulator.recording() as record:
        yield module
    for source in record.sources if nvrtc.available() else ():
        for architecture in nvrtc.ARCHITECTURES:
            nvrtc.compile_kernels(source, architecture)


@pytest.fixture(params=["emulator", "gpu"])
def cupy(request):
    return real_cupy() if request.param == "gpu" else request.getfixturevalue("emulated")
