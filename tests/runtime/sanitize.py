"""Run the conformance cases' generated C under AddressSanitizer and UBSan.

    sanitize.py [ARGUMENTS OF tests/conformance/run.py]

Built this way, the runtime gives every buffer its exact size and never reuses one.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

COMPILER = "gcc -fsanitize=address,undefined -fno-sanitize-recover=all"
RUNNER = Path(__file__).parents[1] / "conformance" / "run.py"


def library(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def environment(cache):
    return {
        **os.environ,
        "CC": COMPILER,
        "SRCAD_CACHE_DIR": str(cache),
        # The sanitizer must find the C++ library at start-up, since SciPy throws exceptions.
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def main():
    with tempfile.TemporaryDirectory() as cache:
        settings = environment(cache)
        # Built once here, and not by each of the first few cases.
        warm_up = (
            "from srcad_codegen.toolchain import loader; loader.prepare(['gemm_f32', 'gemm_f64'])"
        )
        subprocess.run([sys.executable, "-c", warm_up], env=settings, check=True)
        command = [sys.executable, RUNNER, "--backend", "c", *sys.argv[1:]]
        return subprocess.run(command, env=settings).returncode


if __name__ == "__main__":
    sys.exit(main())
