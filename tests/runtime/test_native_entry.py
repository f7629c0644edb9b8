"""The guards that C checks agree with their Python form."""

import itertools
import pickle

import numpy as np
from handwritten import program

from srcad.calling.native_entry import native_entry
from srcad.frontend.model.signature import ArrayCheck, Signature, memory_order
from srcad.ir.types import Array, specialised_dims


def both_forms(signature):
    """Each tells whether a call fits."""
    gather = signature.gatherer()
    entry = native_entry(signature, program({}, {}, ""), (), lambda *a, **k: None, None)
    return lambda *a, **k: gather(a, k) is not None, lambda *a, **k: entry(*a, **k) is not None


def test_array_guards():
    shapes = [s for rank in range(4) for s in itertools.product([0, 1, 4, 5], repeat=rank)]
    arrays = [np.zeros(shape, order=order) for shape in shapes for order in "CF"]
    x = np.zeros((5, 5))
    arrays += [x[::2], x.astype("f4"), x.astype(">f8"), x.view(np.recarray), x.tolist()]
    arrays += [np.broadcast_to(x, x.shape), pickle.loads(pickle.dumps(x))]
    for example, exact in itertools.product(arrays[:-6:5], [False, True]):
        signature = Signature((example,), {})
        dims = example.shape if exact else specialised_dims(example.shape)
        check = ArrayCheck(np.ndarray, Array(example.dtype, dims), exact, memory_order(example))
        check.writable = not exact
        signature.step(signature.args, "item", 0).check("array", check)
        in_python, in_c = both_forms(signature)
        assert in_c(example)
        assert list(map(in_c, arrays)) == list(map(in_python, arrays))


def test_guards_on_containers_numbers_and_keywords():
    example = {"a": 0.0, "b": [len]}
    signature = Signature((example,), {"mode": "x"})
    mapping = signature.step(signature.args, "item", 0)
    mapping.checks += [("type", dict), ("keys", ("a", "b")), ("lacks", "c")]
    signature.step(mapping, "item", "a").checks += [("type", float), ("equal", 0.0)]
    items = signature.step(mapping, "item", "b")
    items.checks += [("length", 1), ("differs", mapping)]
    signature.step(items, "item", 0).check("is", len)
    signature.step(signature.kwargs, "item", "mode").check("equal", "x")
    changes = [{"a": -0.0}, {"a": 0}, {"b": [abs]}, {"b": []}, {"b": None}, {"c": 1}]
    for fits in both_forms(signature):
        assert fits(example, mode="x")
        assert not fits(example) and not fits(example, 1, mode="x") and not fits(example, mode="y")
        assert not fits(dict(reversed(example.items())), mode="x")
        assert not any(fits(example | change, mode="x") for change in changes)
