"""The checker against the conformance cases' reference gradients. No compiler is involved."""

import collections
import warnings
from pathlib import Path

import numpy as np
import pytest
import run as conformance
from case import leaves

from srcad import CheckError
from srcad.tape.replay import Replay
from srcad.tape.verdict import judge

CASES = conformance.load([Path(conformance.__file__).parent / "cases"])
SHARES = 4


@pytest.fixture(scope="module")
def references():
    """Each case that has a gradient, with that gradient in the order of the checker's point."""
    found = []
    for case in CASES:
        if case.verdict.startswith("right"):
            args = case.fresh_args()
            replay = Replay(case.fn, args, case.kwargs, case.argnums)
            by_leaf = collections.defaultdict(list)
            for leaf, gradient in zip(leaves([args[i] for i in case.argnums]), case.gradient()):
                # The references are differences, which give about 1e-12 for a zero.
                by_leaf[id(leaf)].append(np.where(np.abs(gradient) < 1e-9, 0.0, gradient))
            found.append((case, replay, [by_leaf[id(leaf)].pop(0) for leaf in replay.point]))
    return found


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings(action="ignore"):
        yield


def test_the_tape_follows_most_cases_and_raises_no_false_alarm(references):
    methods = collections.Counter()
    for case, replay, gradient in references:
        try:
            report = judge(replay, gradient, max(case.rtol, 1e-5))
        except CheckError as error:
            pytest.fail(f"{case.name}: {error}")
        methods[report.method] += case.expect is None
    assert methods["tape"] >= 0.85 * methods.total()


@pytest.mark.parametrize(
    "share", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, SHARES))]
)
def test_a_gradient_that_is_wrong_by_a_thousandth_is_caught(references, share):
    missed = []
    for case, replay, gradient in references[share::SHARES]:
        if case.expect is None:
            try:
                judge(replay, [1.001 * np.asarray(leaf) for leaf in gradient], None)
                missed.append(case.name)
            except CheckError:
                pass
    assert missed == []
