"""Compile CUDA text with NVRTC as CuPy would. This needs no driver and no GPU."""

import dataclasses
import functools
import importlib.metadata
import re
import subprocess
import tempfile

ARCHITECTURES = ("sm_80", "sm_90")
OPTIONS = ["--std=c++17", "--fmad=false", "-default-device", "-ftz=true"]  # ours, then CuPy's
REPORT = re.compile(
    r"Compiling entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)

INSTRUCTION_BYTES = 16
LABEL = re.compile(r"(\.L_x_\d+):\s+/\*(\w+)\*/")
BRANCH = re.compile(r"/\*(\w+)\*/[^;]* BRA [^;]*`\((\.L_x_\d+)\)")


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


def disassembler():
    """The path of `nvdisasm`, or None."""
    found = importlib.metadata.distributions(name="nvidia-cuda-nvdisasm") if available() else ()
    files = [file for distribution in found for file in distribution.files]
    return next((file.locate() for file in files if file.name == "nvdisasm"), None)


def compile_kernels(source, architecture="sm_90"):
    """What each kernel of `source` uses, by name. Raises NvrtcError with the compiler's log."""
    log, _ = _compiled(source, architecture)
    return {name: Usage(*map(int, sizes)) for name, *sizes in REPORT.findall(log)}


def machine_code(source, architecture="sm_90"):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(_compiled(source, architecture)[1])
        file.flush()
        command = [disassembler(), "--print-code", "--no-dataflow", "--print-raw", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def row_loop_length(source):
    """The instructions of the longest loop of loops in the only kernel of `source`, for sm_90.

    That is the loop over rows, whose inner loops run along a row.
    """
    code = machine_code(source).rpartition("EXIT")[0]  # rare paths follow, and jump back
    labels = dict(LABEL.findall(code))
    branches = [
        (int(labels[to], 16), int(at, 16)) for at, to in BRANCH.findall(code) if to in labels
    ]
    loops = {range(to, at + 1, INSTRUCTION_BYTES) for to, at in branches if to < at}

    def inside(outer):
        return [loop for loop in loops - {outer} if loop[0] in outer and loop[-1] in outer]

    return max(len(loop) for loop in loops if inside(loop) and not any(map(inside, inside(loop))))


@functools.cache
def _compiled(source, architecture):
    from cuda.bindings import nvrtc

    options = [f"-arch={architecture}", "--ptxas-options=-v", *OPTIONS]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1] or 0)
    if cubin:
        nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise NvrtcError(log.decode()[:4000])
    return log.decode(), cubin
