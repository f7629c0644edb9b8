"""The range analysis removes bounds checks, so it must never prove what is false."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from srcad.lower.facts import Facts, Span
from srcad_codegen.ir.expressions import INT, Affine, Var

VARIABLES = [Var(INT) for _ in range(3)]
POINTS = list(itertools.product(range(-3, 4), repeat=3))
forms = st.tuples(*[st.integers(-3, 3)] * 4)


def affine(form):
    terms = (Affine.of(var) * factor for var, factor in zip(VARIABLES, form))
    return sum(terms, Affine.of(form[3]))


def value(form, point):
    return sum(factor * x for factor, x in zip(form, (*point, 1)))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.tuples(forms, st.booleans()), max_size=4), forms)
def test_what_is_proved_is_true(known, claim):
    facts, scope, points = Facts(), Span(0), POINTS
    for form, is_equality in known:
        (facts.unify if is_equality else facts.assume)(affine(form), scope)
        points = [
            p for p in points if value(form, p) == 0 or value(form, p) > 0 and not is_equality
        ]
    if facts.proves(affine(claim)):
        assert all(value(claim, point) >= 0 for point in points)


def test_a_triangular_index_is_in_range_only_inside_its_loop():
    n, i, j = map(Affine.of, VARIABLES)
    facts, outer, inner = Facts(), Span(1), Span(2)
    facts.assume(n - i - 1, outer)
    facts.assume(i - j - 1, inner)
    assert facts.proves(n - j - 2)
    assert not facts.proves(n - j - 3)
    inner.is_open = False
    assert not facts.proves(n - j - 2)
