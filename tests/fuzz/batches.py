"""Compare `vmap` with a loop, and dense and sparse Jacobians with `jvp`, on random programs.

python tests/fuzz/batches.py --programs 1000 --backend numpy
"""

import argparse
import collections
import random
import sys
import traceback

import numpy as np
from comparison import Disagreement, Unsuitable, arguments, copies, loaded, reference, require_close
from generator import Generator
from reduction import reduce

import srcad

# Small extents are compiled as constants, and only then do lanes that part ways get masks.
SIZES = [(3, 4), (4, 3), (5, 6), (4, 4), (6, 3)]
MEMBERS = [5, 19, 3, 16, 33]
TOLERANCE = 1e-7
PARAMETERS = 8


def batch_of(sizes, seed):
    """The members' arguments, the same as a batch, and its axes. Some arguments are shared."""
    rng = random.Random(seed)
    axes = [rng.choice([0, 0, -1, None]) for _ in range(PARAMETERS)]
    axes[rng.choice([0, 1, 2, 4])] = 0
    drawn = [arguments(*sizes, 5 * (seed + k) + 1) for k in range(rng.choice(MEMBERS))]
    members = [
        tuple(drawn[0][k] if axis is None else own[k] for k, axis in enumerate(axes))
        for own in drawn
    ]
    batch = [
        parts[0] if axis is None else np.stack(parts, axis)
        for axis, parts in zip(axes, zip(*members))
    ]
    return members, batch, tuple(axes)


def on_copies(f):
    """The function's result, followed by what it has left in its arrays."""

    def vector(x, y, a, w, s, c, picks, k):
        x, y, a, w, c = x.copy(), y.copy(), a.copy(), w.copy(), c.copy()
        value = f(x, y, a, w, s, c, picks.copy(), k)
        return np.concatenate([np.full(1, value), x, y, a.ravel(), w])

    def scalar(x, y, a, w, s, c, picks, k):
        return vector(x, y, a, w, s, c, picks, k)[0]

    return vector, scalar


def values(f, sizes, seed, backend):
    vector, _ = on_copies(f)
    members, batch, axes = batch_of(sizes, seed)
    expected = np.stack([vector(*member) for member in members])
    yield "vmap", srcad.vmap(vector, axes, backend=backend)(*batch), expected


def _gradients_of_members(f, sizes, seed):
    _, scalar = on_copies(f)
    members, batch, axes = batch_of(sizes, seed)
    which = seed % 5
    gradient = srcad.grad(scalar, which, backend="numpy")
    return scalar, batch, axes, which, np.stack([gradient(*member) for member in members])


def gradients(f, sizes, seed, backend):
    scalar, batch, axes, which, expected = _gradients_of_members(f, sizes, seed)
    got = srcad.vmap(srcad.grad(scalar, which), axes, backend=backend)(*batch)
    yield "vmap of grad", got, expected


def total(f, sizes, seed, backend):
    scalar, batch, axes, which, each = _gradients_of_members(f, sizes, seed)

    def summed(*args):
        return np.sum(srcad.vmap(scalar, axes)(*args))

    expected = each.sum(axis=0) if axes[which] is None else np.moveaxis(each, 0, axes[which])
    yield "grad of vmap", srcad.grad(summed, which, backend=backend)(*batch), expected


def _products(f, args, which, seed):
    """A direction, and the derivative of `f` along it."""
    direction = np.random.default_rng(seed).normal(size=np.shape(args[which]))[()]
    tangents = [direction if k == which else None for k in range(len(args))]
    return np.ravel(direction), np.ravel(srcad.jvp(f, args, tangents, backend="numpy")[1])


def _matrices(name, f, make, sizes, seed):
    """The second and third points take other branches, or other indices, with the same program."""
    which = seed % 5
    for point in range(3):
        args = arguments(*sizes, 5 * (seed + point) + 1)
        direction, expected = _products(f, args, which, seed)
        matrix = make(which)(*args)
        matrix = matrix.toarray() if hasattr(matrix, "toarray") else matrix
        yield name, np.reshape(matrix, (len(expected), -1)) @ direction, expected


def jacobian(f, sizes, seed, backend, sparse=False):
    vector, _ = on_copies(f)
    mode = ["forward", "reverse", "auto"][seed % 3]

    def make(which):
        return srcad.jacobian(vector, which, mode=mode, sparse=sparse, backend=backend)

    return _matrices(f"jacobian, {mode}", vector, make, sizes, seed)


def hessian(f, sizes, seed, backend, sparse=False):
    _, scalar = on_copies(f)

    def make(which):
        return srcad.hessian(scalar, which, sparse=sparse, backend=backend)

    return _matrices("hessian", srcad.grad(scalar, seed % 5), make, sizes, seed)


def sparse_jacobian(*problem):
    return jacobian(*problem, sparse=True)


def sparse_hessian(*problem):
    return hessian(*problem, sparse=True)


MODES = {
    mode.__name__: mode
    for mode in (values, gradients, total, jacobian, hessian, sparse_jacobian, sparse_hessian)
}


def compare(source, seed, backend, mode):
    """Raise Disagreement if `backend` gets the program wrong."""
    if "float32" in source:
        raise Unsuitable
    sizes = SIZES[seed // 7 % len(SIZES)]
    with loaded(source) as f:
        reference(f, copies(arguments(*sizes, 5 * seed + 1)), (0, 1, 2, 3, 4), False)
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                results = list(MODES[mode](f, sizes, seed, backend))
        except (FloatingPointError, OverflowError) as error:
            raise Unsuitable from error
    for what, got, expected in results:
        scale = max(1.0, np.abs(expected).max())
        if not scale < 1e6:
            raise Unsuitable
        require_close(f"{what}, at sizes {sizes},", got, expected, TOLERANCE * scale)


def outcome(source, *trial):
    """The kind of result, what tells one fault from another, and the details."""
    try:
        compare(source, *trial)
    except Unsuitable:
        return "unsuitable", "", ""
    except Disagreement as error:
        return "WRONG", "", str(error)
    except Exception as error:
        cause = error.__cause__ or error
        if isinstance(cause, srcad.UnsupportedError):
            return "refused", cause.reason[:40], str(cause)
        frames = traceback.extract_tb(cause.__traceback__)
        where = f"{type(cause).__name__} in {frames[-1].name}"
        return "CRASHED", where, "".join(traceback.format_exception(cause, limit=-6))[:3000]
    return "agreed", "", ""


def sweep(programs, first, backend, modes=tuple(MODES), reductions=0):
    counts, seed = collections.Counter(), first
    while counts.total() - counts["unsuitable"] < programs:
        source = Generator(random.Random(seed)).program()
        trial = seed, backend, modes[seed % len(modes)]
        kind, fault, details = outcome(source, *trial)
        counts[kind] += 1
        if kind not in ("agreed", "unsuitable"):
            print(f"seed {seed}, {trial[-1]}: {kind} {fault}", flush=True)
        if kind in ("WRONG", "CRASHED"):
            if counts["WRONG"] + counts["CRASHED"] <= reductions:
                source = reduce(source, lambda text: outcome(text, *trial)[:2] == (kind, fault))
                details = f"{source}\n{outcome(source, *trial)[2]}"
            print(details, flush=True)
        seed += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many to compare")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--backend", default="numpy", choices=["numpy", "c"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--reduce", type=int, default=3, help="how many failures to reduce")
    options = parser.parse_args()
    counts = sweep(options.programs, options.first, options.backend, options.modes, options.reduce)
    print(f"{options.backend}, from seed {options.first}: {dict(counts)}")
    return any(counts[kind] for kind in ("WRONG", "CRASHED"))


if __name__ == "__main__":
    sys.exit(main())
