"""Objects over several calls: guards, changes that take effect, and objects as parameters."""

import collections
import copy
import enum
import functools
import types
from unittest import mock

import numpy as np
import pytest

import srcad

X = np.array([0.3, -0.7, 1.1])
both = pytest.mark.parametrize("backend", ["numpy", "c"])


def grad(function, **options):
    return srcad.grad(function, backend="numpy", **options)


@both
def test_members_added_to_a_subclass_are_noticed(backend):
    class Base:
        scale = 2.0

        def prior(self, x):
            return x * x

    class Model(Base):
        pass

    model = Model()
    model.shift = 1.0
    gradient = srcad.grad(lambda x: model.scale * model.prior(x) + model.shift * x, backend=backend)
    assert gradient(2.0) == 9.0
    Model.scale = 5.0
    assert gradient(2.0) == 21.0
    Base.shift = property(lambda self: 3.0)  # comes before the instance's own
    with mock.patch.object(Model, "prior", lambda self, x: 0.0):
        assert gradient(2.0) == 3.0


def test_an_array_held_by_an_enum_member_is_read_on_every_call():
    class Material(enum.Enum):
        STEEL = 1

        def __init__(self, code):
            self.moduli = np.ones(3)

    gradient = grad(lambda x: Material.STEEL.moduli @ x)
    gradient(X)
    Material.STEEL.moduli[0] = 5.0
    assert gradient(X)[0] == 5.0


def test_a_slot_that_is_filled_later_is_noticed():
    class Options:
        __slots__ = ("gain",)

    options = Options()
    gradient = grad(lambda x: getattr(options, "gain", 1.0) * x)
    assert gradient(2.0) == 1.0
    options.gain = 4.0
    assert gradient(2.0) == 4.0


def test_a_container_under_two_names_may_be_read_but_not_changed():
    def read(params):
        return np.sum(params["encoder"]["w"] * params["decoder"]["w"])

    def change(params):
        params["encoder"]["w"] = 2 * params["encoder"]["w"]
        return np.sum(params["decoder"]["w"] ** 2)

    tied, gradient = {"w": X}, grad(change)
    np.testing.assert_allclose(grad(read)({"encoder": tied, "decoder": tied})["decoder"]["w"], X)
    np.testing.assert_allclose(
        gradient({"encoder": tied, "decoder": {"w": X}})["decoder"]["w"], 2 * X
    )
    with pytest.raises(srcad.UnsupportedError):
        gradient({"encoder": tied, "decoder": tied})


def test_identity_of_arguments_is_checked_on_every_call():
    gradient = grad(lambda x, a, b: x * (2.0 if a is b else 3.0))
    one, other = types.SimpleNamespace(), types.SimpleNamespace()
    assert [gradient(1.0, one, other), gradient(1.0, one, one)] == [3.0, 2.0]


def test_a_cache_is_asked_on_every_call():
    rates = types.SimpleNamespace(base=2.0)

    @functools.cache
    def table(n):
        return np.full(n, rates.base)

    gradient = grad(lambda x: table(3) @ x)
    assert gradient(X)[0] == 2.0
    rates.base = 5.0
    assert gradient(X)[0] == 2.0
    table.cache_clear()
    assert gradient(X)[0] == 5.0


def test_a_cached_draw_is_not_drawn_again():
    @functools.cache
    def observations(sigma):
        return np.random.normal(0.0, sigma, 100)

    def loss(mean, sigma):
        return np.sum((observations(sigma) - mean) ** 2)

    want = loss(1.0, 0.5)
    assert srcad.value_and_grad(loss, backend="numpy")(1.0, 0.5)[0] == pytest.approx(want)


class Settings(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name, value):
        self[name] = value


class History(list):
    pass


@both
def test_jit_changes_sets_and_subclasses_of_containers(backend):
    seen, settings, history = {"a"}, Settings(rate=1.0, old=0), History([1.0])

    def step(x):
        seen.add("b")
        settings.rate = settings.rate * x
        settings.pop("old", None)
        history.append(x)
        return Settings(x=x), seen - {"a"}, collections.deque([x], 2), collections.Counter("aa")

    compiled = srcad.jit(step, backend=backend)
    compiled(2.0)
    made = compiled(3.0)
    assert (seen, settings, history) == ({"a", "b"}, {"rate": 6.0}, [1.0, 2.0, 3.0])
    assert made == ({"x": 3.0}, {"b"}, collections.deque([3.0]), {"a": 2})
    assert [type(one) for one in made] == [Settings, set, collections.deque, collections.Counter]


def test_a_subclass_of_dict_is_differentiated_item_by_item():
    gradient = grad(lambda p: p.a * p["b"])(Settings(a=2.0, b=3.0))
    assert type(gradient) is Settings and gradient == {"a": 3.0, "b": 2.0}


class Layer:
    def __init__(self, weights):
        self.weights, self.bias, self.name, self.size = weights, 0.5, "first", 3

    def loss(self, x):
        return (self.weights @ x + self.bias) ** 2


@both
def test_a_plain_object_is_differentiated_attribute_by_attribute(backend):
    gradient = srcad.grad(Layer.loss, argnums="self", backend=backend)(Layer(np.ones(3)), X)
    assert type(gradient) is Layer and (gradient.name, gradient.size) == (None, None)
    np.testing.assert_allclose(gradient.weights, 2.4 * X)
    assert gradient.bias == pytest.approx(2.4)


def test_a_plain_object_is_a_parameter_only_when_it_is_itself_chosen():
    layer = Layer(np.ones(3))
    assert grad(lambda one: one.loss(X))(layer).bias == pytest.approx(2.4)
    assert grad(lambda pair: pair[0].bias * pair[1])((layer, 2.0)) == (None, 0.5)
    np.testing.assert_allclose(grad(Layer.loss)(layer, X), 2.4)


def test_a_parameter_that_is_also_reached_another_way_is_refused():
    layer = Layer(np.ones(3))
    layer.forward = layer.loss
    with pytest.raises(srcad.UnsupportedError, match="another way"):
        grad(lambda one: one.forward(X))(layer)


def test_objects_in_a_growing_list_keep_their_identity():
    class Body:
        def __init__(self, mass):
            self.mass = mass

    def others(x):
        bodies = [Body(mass) for mass in x if mass > 0]
        return sum(body.mass for body in bodies if body is not bodies[0])

    gradient = srcad.grad(others, backend="numpy")(np.array([-1.0, 2.0, 3.0]))
    assert gradient.tolist() == [0.0, 0.0, 1.0]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_container_is_filled_by_its_own_methods(duplicate):
    class Halving(list):
        def append(self, value):
            super().append(value / 2)

    class Doubling(dict):
        def __setitem__(self, key, value):
            super().__setitem__(key, 2 * value)

    def f(x):
        return duplicate(Halving([x[0]]))[0] + duplicate(Doubling(a=x[1]))["a"]

    value, gradient = srcad.value_and_grad(f, backend="numpy")(X)
    assert (value, gradient.tolist()) == (f(X), [0.5, 2.0, 0.0])
