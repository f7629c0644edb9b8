"""The public tape: scopes, Variables, and what is saved."""

import gc
import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import srcad
from srcad.tape import GradientTape, TapeError, Variable, no_grad


def parameter(*values):
    return Variable(np.array(values or (0.5, 1.0, 2.0)), requires_grad=True)


def gradient_of(function, w):
    with GradientTape() as tape:
        loss = function(w)
    tape.backward(loss)
    return w.grad


def test_gradient_of_a_product():
    w = parameter()
    expected = np.cos(w.data) * w.data + np.sin(w.data)
    assert_allclose(gradient_of(lambda w: np.sum(np.sin(w) * w), w), expected)


def test_backward_consumes_the_tape_and_frees_the_graph():
    w = parameter()
    with GradientTape() as tape:
        loss = np.sum(np.exp(w))
    assert tape.node_count == 2
    tape.backward(loss)
    assert (tape.node_count, tape.saved_bytes) == (0, 0)
    with pytest.raises(TapeError, match="consumed"):
        tape.backward(loss)
    assert issubclass(TapeError, srcad.SrcadError)


def test_close_ends_the_scope_without_a_reverse_pass():
    w = parameter()
    with GradientTape() as tape:
        loss = np.sum(w * w)
        tape.close()
        assert not (w * w).requires_grad
    assert w.grad is None
    with pytest.raises(TapeError):
        tape.backward(loss)


def test_backward_inside_the_scope():
    w = parameter()
    with GradientTape() as tape:
        tape.backward(np.sum(w * w))
    assert_allclose(w.grad, 2 * w.data)


def test_backward_refuses_arrays_and_the_losses_of_other_tapes():
    w = parameter()
    with GradientTape() as first:
        squares = w * w
    with GradientTape():
        loss = np.sum(w)
    for wrong in (squares, loss, 1.0):
        with pytest.raises(TapeError):
            first.backward(wrong)


def test_only_the_innermost_scope_records():
    w = parameter()
    with GradientTape() as outer:
        squares = w * w
        with GradientTape() as inner:
            inner_loss = np.sum(squares * w)
        assert outer.node_count == 1
        outer_loss = np.sum(squares)
    inner.backward(inner_loss)
    assert_allclose(w.grad, w.data**2)
    w.zero_grad()
    outer.backward(outer_loss)
    assert_allclose(w.grad, 2 * w.data)


def test_a_scope_records_only_its_own_thread():
    w, seen = parameter(), []
    with GradientTape() as tape:
        thread = threading.Thread(target=lambda: seen.append(np.sum(w * w)))
        thread.start()
        thread.join()
    assert tape.node_count == 0
    assert not seen[0].requires_grad


def test_no_grad_pauses_recording():
    def loss(w):
        with no_grad():
            constant, view = np.exp(w), w[::-1]
        return np.sum(constant * view * w)

    w = parameter()
    assert_allclose(gradient_of(loss, w), np.exp(w.data) * w.data[::-1])


def test_an_update_in_place_keeps_the_parameter():
    w = original = parameter()
    gradient_of(lambda w: np.sum(w * w), w)
    w -= 0.25 * w.grad
    w.data -= 0.125 * w.grad
    assert w is original and w.is_leaf and w.requires_grad and w.data_generation == 0
    assert_allclose(w.data, [0.125, 0.25, 0.5])


def test_deep_graphs_do_not_recurse():
    def chain(x):
        for _ in range(5000):
            x = x * 1.0001
        return x

    assert_allclose(gradient_of(chain, Variable(1.0, requires_grad=True)), 1.0001**5000)


def test_set_data_invalidates_tapes_that_recorded_the_parameter():
    w, unused = parameter(), parameter()
    with GradientTape() as tape:
        loss = np.sum(w * w)
    with GradientTape() as unaffected:
        other_loss = np.sum(unused)
    w.set_data(np.ones(4))
    assert w.requires_grad and w.data_generation == 1
    with pytest.raises(TapeError, match="set_data"):
        tape.backward(loss)
    unaffected.backward(other_loss)
    assert_allclose(gradient_of(lambda w: np.sum(w * w), w), np.full(4, 2.0))


def test_data_and_detach_share_storage():
    array = np.ones(3)
    w = Variable(array, requires_grad=True)
    detached = w.detach()
    array[0] = 5.0
    assert w.data[0] == detached.data[0] == 5.0
    assert detached.is_leaf and not detached.requires_grad
    assert_allclose(gradient_of(lambda w: np.sum(w * w.detach()), w), array)


def test_grad_accumulates_and_can_be_set_zeroed_or_dropped():
    w = Variable(np.ones(2, np.float32), requires_grad=True)
    assert w.grad is None
    gradient_of(np.sum, w)
    assert_array_equal(gradient_of(np.sum, w), np.full(2, 2, np.float32), strict=True)
    w.grad = np.array([10.0, 20.0])
    assert_array_equal(gradient_of(np.sum, w), [11, 21])
    w.zero_grad()
    assert_array_equal(w.grad, [0, 0])
    w.zero_grad(set_to_none=True)
    assert w.grad is None
    with pytest.raises(TapeError, match="shape"):
        w.grad = np.ones(3)


def test_requires_grad_can_be_set_on_float_leaves_only():
    w = Variable(np.ones(2))
    assert gradient_of(np.sum, w) is None
    w.requires_grad = True
    assert_array_equal(gradient_of(np.sum, w), [1, 1])
    with GradientTape():
        computed = w * 2
    assert computed.requires_grad and not computed.is_leaf
    with pytest.raises(TapeError, match="detach"):
        computed.requires_grad = False
    with pytest.raises(TapeError, match="int64"):
        Variable(np.arange(3), requires_grad=True)
    with pytest.raises(TapeError, match="int64"):
        w.set_data(np.arange(3))


def test_metadata():
    v = Variable(np.full((1, 1), 2.0, np.float32))
    assert (v.shape, v.dtype, v.size, v.item()) == ((1, 1), np.float32, 1, 2.0)


def test_device_data_is_copied_to_the_host():
    class DeviceArray:
        __cuda_array_interface__ = {}

        def get(self):
            return np.ones(2)

    assert_array_equal(Variable(DeviceArray()).data, np.ones(2), strict=True)


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (lambda w: 2 * w[::-1] + w - 1, 0),
        (np.exp, 1),
        (lambda w: np.sin(w) + np.cos(w) + w * w, 1),
        (lambda w: np.exp(w) * w, 2),
        (lambda w: w * np.ones(100), 1),
    ],
)
def test_only_what_rules_read_is_saved_and_only_once(function, arrays):
    with GradientTape() as tape:
        function(Variable(np.ones(100), requires_grad=True))
    assert tape.saved_bytes == arrays * 800


def test_saved_values_survive_being_dropped_or_overwritten():
    w, scale = parameter(), np.full(3, 2.0)
    with GradientTape() as tape:
        y = np.exp(w)
        loss = np.sum(y * scale)
        y[:] = 0.0
        scale[:] = 3.0
        loss = loss + np.sum(w * scale)
    del y
    gc.collect()
    tape.backward(loss)
    assert_allclose(w.grad, 2 * np.exp(w.data) + 3)


@pytest.mark.parametrize(
    "lose", [lambda w: math.sin(w[0]), np.asarray, lambda w: np.zeros(3).__iadd__(w), np.fft.fft]
)
def test_a_gradient_is_never_dropped_silently(lose):
    with GradientTape(), pytest.raises(TapeError):
        lose(parameter())
