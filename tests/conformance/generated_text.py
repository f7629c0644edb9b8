#!/usr/bin/env python3
"""Show that a change leaves the generated code as it was.

    generated_text.py record FOLDER      on the commit before
    generated_text.py compare FOLDER     on the commit after

It hashes the NumPy, C and CUDA text of every conformance case and workload. A refusal counts as a
text too. `compare` leaves each text that differs beside the old one, for `diff`.
"""

import argparse
import hashlib
import importlib.util
import json
import sys
from pathlib import Path

import numpy as np
import run

import srcad

ROOT = Path(__file__).resolve().parents[2]
TARGETS = ("numpy", "c", "cuda")


def calls():
    """The name, function, argnums, arguments and keywords of each program."""
    programs = sorted(ROOT.glob("tests/programs/cases_*.py"))
    for case in run.load([ROOT / "tests/conformance/cases", *programs]):
        yield case.name, case.fn, case.argnums, case.fresh_args(), case.kwargs
    for path in sorted(ROOT.glob("benchmarks/workloads/*.py")):
        spec = importlib.util.spec_from_file_location(f"workload_{path.stem}", path)
        workload = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(workload)
        args = workload.make_args(np.random.default_rng(0), 0.05)
        yield spec.name, workload.fn, workload.ARGNUMS, args, {}


def generated(function, argnums, args, kwargs, target):
    try:
        return srcad.value_and_grad(function, argnums).source(*args, target=target, **kwargs)
    except srcad.SrcadError as error:
        return f"{type(error).__name__}: {error}".replace(str(ROOT), "")


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    parser.add_argument("--every", type=int, default=1, help="take one program in so many")
    parser.add_argument("--start", type=int, default=0, help="the first program to take")
    parser.add_argument("-k", default="", help="only programs whose name holds this text")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    index = options.folder / "hashes.json"
    hashes = json.loads(index.read_text()) if options.action == "compare" else {}
    chosen = [call for call in calls() if options.k in call[0]][options.start :: options.every]
    count, changed = 0, 0
    for name, *call in chosen:
        for target in options.target or TARGETS:
            text, key = generated(*call, target), f"{name}.{target}"
            digest = hashlib.sha256(text.encode()).hexdigest()
            count += 1
            if options.action == "record":
                hashes[key] = digest
                (options.folder / key).write_text(text)
            elif hashes.get(key) != digest:
                changed += 1
                (options.folder / f"{key}.changed").write_text(text)
                print(f"changed: {options.folder / key}", flush=True)
    if options.action == "record":
        index.write_text(json.dumps(hashes, indent=0))
    print(f"{count} texts, {changed} changed")
    return 1 if changed or not count else 0


if __name__ == "__main__":
    sys.exit(main())
