"""Checks every function that the library implements against NumPy and against differences."""

import functools
import re

import pytest
import reference
import sampling

from srcad import ops
from srcad.frontend.model import registry

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
SAMPLES = sampling.all_samples()
UFUNCS = {ufunc.__name__ for ufunc in ops.UFUNCS}
LAYOUTS = ("C", "strided", "F")


def each(samples):
    return pytest.mark.parametrize("sample", samples, ids=lambda sample: sample.name)


def check(sample, dtype, layout, backend, derivatives=True):
    sampling.check_values(sample, dtype, layout, backend)
    if derivatives:
        sampling.check_derivatives(sample, dtype, layout, backend)


@functools.cache
def reached_by(sample):
    """Checks the values in the first dtype, and notes what that makes use of."""
    try:
        with sampling.recording() as reached:
            sampling.check_values(sample, sample.dtypes[0], "C", "numpy")
    except Exception as error:
        error.add_note(f"in the sample {sample.name}")
        raise
    return set() if sample.dtypes == sampling.RAISES else reached


def test_the_samples_have_numpy_s_values_and_reach_everything_registered():
    reached = set().union(*map(reached_by, SAMPLES))
    entries = reference.registered()
    assert sorted(".".join(name) for key, name in entries.items() if key not in reached) == []


@pytest.mark.sampled(one_in=5)
@each(SAMPLES)
def test_sample(sample):
    # Most of the library is compiled like any other code, so one mode tells for the other.
    has_rule = not reached_by(sample).isdisjoint(registry.RULES)
    forward = has_rule or sample.name in UFUNCS
    sampling.check_derivatives(sample, sample.dtypes[0], "C", "numpy", forward)


@pytest.mark.sampled(one_in=100)
@each(SAMPLES)
def test_sample_in_every_layout(sample):
    for dtype in sample.dtypes:
        for layout in LAYOUTS:
            check(sample, dtype, layout, "numpy")


@pytest.mark.sampled(one_in=50)
@each(SAMPLES)
def test_sample_in_c(sample):
    for k, dtype in enumerate(sample.dtypes):
        check(sample, dtype, LAYOUTS[k % 3], "c", derivatives=k == 0)


def test_reference_lists_what_is_registered():
    sections = reference.PAGE.read_text().split("\n## ")[1:]
    names = [re.findall(r"`([^`]+)`", section) for section in sections]
    listed = {(section, name) for section, *members in names for name in members}
    assert set(reference.registered().values()) <= listed


@pytest.mark.slow
def test_reference_is_current():
    if reference.VERSIONS not in reference.PAGE.read_text():
        pytest.skip("the page was generated with other releases of NumPy and SciPy")
    assert reference.PAGE.read_text() == reference.page()
