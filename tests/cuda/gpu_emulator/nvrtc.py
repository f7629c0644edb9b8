"""Compile CUDA text with NVRTC as CuPy would. This needs no driver and no GPU."""

import dataclasses
import functools
import re

ARCHITECTURES = ("sm_80", "sm_90")
OPTIONS = ["--std=c++17", "--fmad=false", "-default-device", "-ftz=true"]  # ours, then CuPy's
REPORT = re.compile(
    r"Compiling entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


class NvrtcError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Usage:
    stack_bytes: int
    spill_bytes: int
    registers: int


@functools.cache
def available():
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        return False
    return True


@functools.cache
def compile_kernels(source, architecture="sm_90"):
    """What each kernel of `source` uses, by name. Raises NvrtcError with the compiler's log."""
    from cuda.bindings import nvrtc

    options = [f"-arch={architecture}", "--ptxas-options=-v", *OPTIONS]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise NvrtcError(log.decode()[:4000])
    return {name: Usage(*map(int, sizes)) for name, *sizes in REPORT.findall(log.decode())}
