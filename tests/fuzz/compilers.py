"""Sweep first and second derivatives with gcc and clang, at each vector width of this machine.

python tests/fuzz/compilers.py --programs 150
"""

import argparse
import itertools
import os
import platform
import subprocess
import sys
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__ as FEATURES

HERE = Path(__file__).parent
X86_WIDTHS = {
    "SSE42": "-march=x86-64-v2",
    "AVX2": "-march=x86-64-v3",
    "AVX512_SKX": "-march=x86-64-v4 -mprefer-vector-width=512",
}


def widths():
    """The flags that choose each width. Other processors have one."""
    if platform.machine() != "x86_64":
        return [""]
    return [flags for feature, flags in X86_WIDTHS.items() if FEATURES[feature]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=150, help="for each compiler and width")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    chosen = parser.parse_args()
    count, first = chosen.programs, chosen.first
    failures = []
    for k, (compiler, flags) in enumerate(itertools.product(("gcc", "clang"), widths())):
        command = f"{compiler} {flags}"
        print(command, flush=True)
        for sweep in (
            [HERE / "sweep.py", "--first", str(first + 10 * k * count), "--modes", "grad", "hvp"],
            [HERE.parent / "generators" / "special_points.py", "--seed", str(first + k)],
        ):
            options = ["--programs", str(count), "--backend", "c"]
            done = subprocess.run(
                [sys.executable, *sweep, *options], env=os.environ | {"CC": command}
            )
            if done.returncode:
                failures.append(f"{sweep[0].name} with {command}")
    print("failed:", ", ".join(failures) or "none")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
