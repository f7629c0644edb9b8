"""Random Python programs, each compared with the plain function in value, error and gradient.

    python tests/generators/python_programs.py --programs 1000 --seed 0 --backend numpy

A program makes a few objects of the kinds in `python_parts.py`, and then reads and changes them
inside random branches, loops, `with` blocks and `try` blocks. It is called at two points, so that
one compiled program takes different paths. A refusal is counted, and is no fault.
"""

import argparse
import collections
import importlib.util
import pathlib
import random
import re
import sys
import tempfile
import textwrap
import warnings

import numpy as np
from python_parts import BLOCKS, CONDITIONS, KINDS, PRELUDE, STATEMENTS

import srcad

FAULTS = ("wrong", "internal error")
ARITHMETIC = ("np.sin(<e> + <e>)", "np.tanh(<e> * <e>)", "(0.5 * <e> - <e>)", "np.cos(<e>)")
SCALARS = ("a", "b", "x[0]", "x[1]", "x[2]", "x[3]", "0.3")


class Writer:
    """Fills the holes of templates: <e> is a number, <c> a condition, <s> a block of statements,
    <k> a key, <i> a small index and <n> a new name, which is the same throughout one template."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.kinds = self.random.sample(KINDS, self.random.randint(1, 3))
        self.reads, self.names = [], 0

    def fill(self, template, depth=0):
        self.names += 1
        template = textwrap.dedent(template).strip("\n").replace("<n>", f"v{self.names}")
        lines = []
        for line in template.rstrip().splitlines():
            if line.strip() == "<s>":
                lines.append(textwrap.indent(self.block(depth + 1), line[: line.index("<")]))
            else:
                lines.append(re.sub("<([ecki])>", lambda hole: self.hole(hole[1], depth), line))
        return "\n".join(lines)

    def hole(self, kind, depth):
        choose = self.random.choice
        if kind == "k":
            return repr(choose("pqr"))
        if kind == "i":
            return str(choose((0, 1)))
        if kind == "c":
            own = [test for one in self.kinds for test in one.tests] if self.reads else []
            return self.fill(choose([*CONDITIONS, *own]), depth + 1)
        if depth < 3 and self.random.random() < 0.3:
            return self.fill(choose(ARITHMETIC), depth + 1)
        if self.reads and depth < 5 and self.random.random() < 0.5:
            return f"({self.fill(choose(self.reads), depth + 2)})"
        return choose(SCALARS)

    def statement(self, depth):
        luck = self.random.random()
        if luck < 0.3 and depth < 2:
            return self.fill(self.random.choice(BLOCKS), depth)
        templates = self.random.choice(self.kinds).changes if luck < 0.8 else STATEMENTS
        return self.fill(self.random.choice(templates), depth)

    def block(self, depth):
        count = self.random.randint(1, 2) if depth else self.random.randint(2, 4)
        return "\n".join(self.statement(depth) for _ in range(count))

    def program(self):
        lines = ["a, b, log = x[0], x[1], Log()"]
        lines += [self.fill(self.random.choice(kind.setups), 2) for kind in self.kinds]
        self.reads = [read for kind in self.kinds for read in kind.reads]
        lines.append(self.block(0))
        seen = [read for kind in self.kinds for read in self.random.sample(kind.reads, 2)]
        terms = [f"np.sin({k + 1} + ({self.fill(read, 4)}))" for k, read in enumerate(seen)]
        lines.append(f"return a + 2 * b + log.total + {' + '.join(terms)}")
        return "def program(x):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def load(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def differences(function, x, step):
    shifts = step * np.eye(len(x))
    return np.array([function(x + shift) - function(x - shift) for shift in shifts]) / (2 * step)


def outcome(function, x):
    try:
        return function(x.copy()), None
    except Exception as error:
        return None, error


def compare(function, compiled, x):
    """A verdict on one call, and what there is to say about it."""
    (want, expected), (got, error) = outcome(function, x), outcome(compiled, x)
    if isinstance(error, srcad.SrcadError):
        return "internal error" if "fault in srcad" in str(error) else "refused", str(error)
    if error is not None:
        same = type(error) is type(expected)
        return "right" if same else "internal error", f"{error!r}, where Python gives {expected!r}"
    if expected is not None or not np.isclose(got[0], want, rtol=1e-9):
        return "wrong", f"the value {got[0]}, where Python gives {expected or want!r}"
    coarse, fine = (outcome(lambda x, h=h: differences(function, x, h), x)[0] for h in (1e-5, 1e-6))
    is_smooth = coarse is not None and fine is not None and np.allclose(coarse, fine, atol=1e-6)
    if is_smooth and not np.allclose(got[1], fine, rtol=1e-4, atol=1e-5):
        return "wrong", f"the gradient {got[1]}, where differences give {fine}"
    return "right", ""


def run(seeds, backend):
    """Yields the seed, the verdict, the reason and the text of each program."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        load(pathlib.Path(folder, "generated_classes.py"), PRELUDE)
        for seed in seeds:
            text = Writer(seed).program()
            path = pathlib.Path(folder, f"generated_{seed}.py")
            function = load(path, "from generated_classes import *\n" + text).program
            compiled = srcad.value_and_grad(function, backend=backend)
            for x in np.random.default_rng(seed).normal(size=(2, 4)):
                verdict, reason = compare(function, compiled, x)
                if verdict != "right":
                    break
            del sys.modules[path.stem]
            yield seed, verdict, reason, text


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--backend", default="numpy", choices=("numpy", "c"))
    parser.add_argument("--refusals", action="store_true", help="list the reasons for refusals")
    options = parser.parse_args()
    counts = collections.Counter(dict.fromkeys(("right", "refused", *FAULTS), 0))
    seeds = range(options.seed, options.seed + options.programs)
    for seed, verdict, reason, text in run(seeds, options.backend):
        counts[verdict] += 1
        if verdict in FAULTS:
            print(f"seed {seed}: {verdict}: {reason}\n{text}", flush=True)
        elif verdict == "refused" and options.refusals:
            print(f"seed {seed}: refused:", *reason.splitlines()[:3:2], flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return int(any(counts[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
