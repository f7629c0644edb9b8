"""A value is active if it lies between an input and an output."""

import pytest
from handmade import VECTOR, build, total

from srcad import UnsupportedError, ops
from srcad.analysis.activity import Activity
from srcad.analysis.storage import Storage


def analyse(emit):
    """The activity of the first result by the first parameter, and the other results."""
    body = build(emit, VECTOR, VECTOR).body
    return Activity(Storage.of(body), body.params[:1], body.results[:1], True), body.results[1:]


def test_only_what_is_both_varied_and_used_is_active():
    def emit(x, c):
        varied, constant, unused, stopped = x * x, c * c, -x, ops.stop_gradient(x)
        return total(varied + constant + stopped), varied, constant, unused, stopped

    activity, values = analyse(emit)
    assert list(map(activity.is_active, values)) == [True, False, False, False]


def test_a_write_through_a_view_makes_the_whole_array_active():
    def emit(x, c):
        written, other = ops.copy(c), ops.copy(c)
        ops.store(ops.index(written, [slice(1, None)]), [0], total(x))
        ops.store(other, [0], total(c))
        return total(written + other), written, other

    activity, values = analyse(emit)
    assert list(map(activity.is_active, values)) == [True, False]


def test_a_cotangent_is_masked_only_if_every_use_selects():
    def emit(x, c):
        selected, also_added = x * x, -x
        return total(ops.where(c > 0.0, selected, also_added) + also_added), selected, also_added

    activity, values = analyse(emit)
    assert list(map(activity.cotangent_is_masked, values)) == [True, False]


def test_a_callback_is_refused_only_if_a_derivative_must_cross_it():
    def called(value):
        return ops.callback(abs, [value], types=[value.type]).result

    activity, (outside,) = analyse(lambda x, c: (total(x), called(x)))
    assert not activity.is_active(outside)
    with pytest.raises(UnsupportedError):
        analyse(lambda x, c: total(called(x)))
