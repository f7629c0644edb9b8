"""Compare many random programs, and print a reduced form of each that fails.

python tests/fuzz/sweep.py --programs 5000 --backend numpy
"""

import argparse
import collections
import random
import sys
import traceback
from pathlib import Path

from comparison import MODES, Disagreement, Unsuitable, compare
from generator import Generator
from patterns import PatternGenerator
from reduction import reduce

import srcad

sys.path.append(str(Path(__file__).parent.parent / "cuda"))


def outcome(source, seed, backend, modes):
    """The kind of result, what tells one fault from another, and the details."""
    try:
        compare(source, seed, backend, modes)
    except Unsuitable:
        return "unsuitable", "", ""
    except Disagreement as error:
        return "WRONG", "", str(error)
    except srcad.UnsupportedError as error:
        return "refused", error.reason[:25], str(error)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # the emulator's faults are not Exceptions
        frames = traceback.extract_tb(error.__traceback__)
        is_ours = not any(frame.name == "reference" for frame in frames)
        where = f"{type(error).__name__} in {frames[-1].name}"
        details = "".join(traceback.format_exception(error, limit=-3))
        return "CRASHED" if is_ours and len(frames) > 4 else "invalid", where, details
    return "agreed", "", ""


def default_modes(seed):
    """Always the gradient, and for one program in four another transformation."""
    turn = seed % 13  # a period that shares no factor with those that pick the arguments
    return ["grad", MODES[turn]] if 0 < turn < len(MODES) else ["grad"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many to compare")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--backend", default="numpy", choices=["numpy", "c", "cuda"])
    parser.add_argument(
        "--modes", nargs="+", choices=MODES, help="default: grad, and at times another"
    )
    parser.add_argument("--reduce", type=int, default=3, help="how many failures to reduce")
    parser.add_argument("--patterns", action="store_true", help="aim at the optimiser's rewrites")
    options = parser.parse_args()
    generator = PatternGenerator if options.patterns else Generator

    counts, reported, seed = collections.Counter(), set(), options.first
    while counts.total() - counts["unsuitable"] < options.programs:
        source = generator(random.Random(seed)).program()
        modes = options.modes or default_modes(seed)
        trial = seed, options.backend, modes
        kind, fault, _ = outcome(source, *trial)
        counts[kind] += 1
        if kind not in ("agreed", "unsuitable"):
            print(f"seed {seed}: {kind} {fault}", flush=True)
            if (kind == "WRONG" or fault not in reported) and len(reported) < options.reduce:
                reported.add(fault or seed)
                print(reduced(source, trial, kind, fault), flush=True)
        seed += 1
    print(f"{options.backend}, seeds {options.first} to {seed - 1}: {dict(counts)}")
    return any(counts[kind] for kind in ("WRONG", "CRASHED", "invalid"))


def reduced(source, trial, kind, fault):
    source = reduce(source, lambda text: outcome(text, *trial)[:2] == (kind, fault))
    return f"{source}\n{outcome(source, *trial)[2]}\n"


if __name__ == "__main__":
    sys.exit(main())
