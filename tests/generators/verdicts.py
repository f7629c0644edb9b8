"""The sweep and the command line of a generator whose `judge` gives a verdict and a story."""

import argparse
import collections
import tempfile


def collect(judge, seeds, backend):
    """The seeds and stories of each verdict."""
    found = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            verdict, story = judge(seed, backend, folder)
            found[verdict].append(f"seed {seed}: {story}")
    return found


def main(sweep, description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", default="numpy", choices=["numpy", "c"])
    options = parser.parse_args()
    found = sweep(range(options.seed, options.seed + options.programs), options.backend)
    for verdict in ("refused", "wrong", "crashed"):
        for story in found[verdict]:
            print(verdict, story)
    print(", ".join(f"{len(found[v])} {v}" for v in ("right", "refused", "wrong", "crashed")))
    return 1 if found["wrong"] or found["crashed"] else 0
