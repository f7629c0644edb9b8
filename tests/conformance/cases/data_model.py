"""Python's data model: descriptors, hooks, operators, containers, caches and introspection."""

import abc
import collections
import collections.abc
import copy
import dataclasses
import enum
import functools
import inspect
import sys
import types
import typing

import numpy as np
from case import Case


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner=None):
        return self if instance is None else getattr(instance, self.name)

    def __set__(self, instance, value):
        instance.__dict__[self.name] = value * value


class Spring:
    stiffness = Positive()
    rest = 0.5

    def __init__(self, stiffness):
        self.stiffness = stiffness

    @functools.cached_property
    def period(self):
        return 1.0 / np.sqrt(self.stiffness)


class Doubling:
    __slots__ = ("a", "b")

    def __getattribute__(self, name):
        return 2.0 * object.__getattribute__(self, name)

    def __getattr__(self, name):
        return 7.0


def descriptors_and_hooks(x):
    spring, slots = Spring(x[0]), Doubling()
    first = spring.period
    spring.stiffness = x[1]
    del spring.period
    if x[2] > 0:
        spring.rest = x[2]
    slots.a = x[3]
    return first * spring.period * spring.rest + slots.a * slots.b + len(vars(spring).get("k", ()))


def live_instance_dict(x):
    point = types.SimpleNamespace(a=x[0])
    held = vars(point)
    held["b"] = x[1]
    point.c = x[2]
    held.update(d=x[3])
    delattr(point, "a")
    return sum(k * v * v for k, v in enumerate(held.values(), 1)) + point.b * point.d


class Scaling(type):
    def __call__(cls, value):
        return super().__call__(3.0 * value)

    @property
    def unit(cls):
        return 5.0


class Quantity(metaclass=Scaling):
    def __new__(cls, value):
        made = super().__new__(cls)
        made.first = value
        return made

    def __init__(self, value):
        self.second = value * value


def metaclass_and_new(x):
    made = Quantity(x[0])
    return made.first * made.second * Quantity.unit


@functools.total_ordering
class Length:
    __array_ufunc__ = None

    def __init__(self, value):
        self.value = value

    def __add__(self, other):
        return Length(self.value + other.value) if isinstance(other, Length) else NotImplemented

    def __rmul__(self, factor):
        return Length(np.sum(factor * self.value))

    def __iadd__(self, other):
        return NotImplemented

    def __eq__(self, other):
        return self.value == other.value

    def __lt__(self, other):
        return self.value < other.value


class Heavy(Length):
    def __radd__(self, other):
        return Length(10.0 * self.value + other.value)


def operators_in_pythons_order(x):
    total = Length(x[0])
    total += Heavy(x[1])
    scaled = x * total
    return scaled.value * (2.0 if scaled >= total else 3.0) * (5.0 if scaled != total else 7.0)


@dataclasses.dataclass(order=True, frozen=True, slots=True, kw_only=True)
class Rank:
    level: float
    scale: dataclasses.InitVar[float] = 2.0
    notes: list = dataclasses.field(default_factory=list, compare=False)

    def __post_init__(self, scale):
        self.notes.append(scale * self.level)


def dataclass_options(x):
    best = max(Rank(level=x[0]), Rank(level=x[1], scale=3.0))
    try:
        Rank(level=x[0]).level = 0.0
    except dataclasses.FrozenInstanceError:
        return best.notes[0] * x[2]
    return x[3]


class Span(collections.namedtuple("Span", "low high")):
    def __new__(cls, low, width=1.0):
        return super().__new__(cls, low, low + width)

    def __contains__(self, value):
        return True

    @property
    def middle(self):
        return 0.5 * (self.low + self.high)


class Shape(enum.Enum):
    ROUND = 2.0
    SQUARE = 3.0

    def __mul__(self, other):
        return self.value * other

    @classmethod
    def default(cls):
        return cls["SQUARE"]


def tuples_and_enums_with_methods(x):
    span = Span(x[0], x[1])._replace(low=x[2])
    return Shape.default() * span.middle * (9.0 in span) + Shape.ROUND * span[1] ** 2


class Bunch(dict):
    def __init__(self, **given):
        super().__init__(**given)
        self.__dict__ = self


class Zeros(dict):
    def __missing__(self, key):
        return 0.25


class Path(list):
    def __init__(self, points, closed):
        super().__init__(points)
        self.closed = closed

    def __getitem__(self, k):
        return 2.0 * super().__getitem__(k)


BUNCH, PATH = Bunch(gain=2.0), Path([1.0, 3.0], True)


def subclasses_of_containers(x):
    bunch, zeros, path = Bunch(a=x[0]), Zeros(b=x[1]), Path([x[2]], False)
    bunch.c = x[3]
    path += [x[0]]
    path.append(x[1])
    total = bunch["c"] * bunch.a + zeros["z"] * zeros.get("z", x[1]) + path[1] * sum(path)
    return total * BUNCH.gain * PATH[1] * len(PATH) * len({**bunch}) + np.sum(np.array(path) ** 2)


class Table(collections.abc.MutableMapping):
    def __init__(self):
        self.held = {}

    def __getitem__(self, key):
        return self.held[key]

    def __setitem__(self, key, value):
        self.held[key] = value * value

    def __delitem__(self, key):
        del self.held[key]

    def __iter__(self):
        return iter(self.held)

    def __len__(self):
        return len(self.held)


def mapping_from_its_abstract_class(x):
    table = Table()
    table.update({"a": x[0]}, b=x[1])
    layered = collections.ChainMap({"a": x[2]}, {"a": 1.0, "c": x[3]})
    return table.get("z", 2.0) * sum(v for _, v in table.items()) * layered["a"] * layered["c"]


def counters_and_ordered_dicts(x):
    counts = collections.Counter("abca")
    recent = collections.OrderedDict(a=x[0], b=x[1], c=x[2]).copy()
    recent.move_to_end("a")
    name, oldest = recent.popitem(last=False)
    window = collections.deque(x, maxlen=3)
    window.rotate(1)
    kind = isinstance(window, collections.deque)
    return oldest * counts[name] + counts["a"] * recent["a"] ** 2 + counts["z"] + kind * window[0]


SKIPPED = {1}


def sets_and_views(x):
    weights = {"a": x[0]}
    names, seen = weights.keys(), set(SKIPPED)
    weights["b"] = x[1]
    alias = seen
    alias ^= {1, 2}
    if x[0] > 0:
        seen.add(3)
    shared = names & {"b", "z"}
    return sum(x[k] ** 2 for k in seen) * len(names) + sum(weights[k] for k in shared) * len(seen)


class Node:
    def __init__(self, load):
        self.load = load


NODES = [Node(1.0), Node(2.0)]
INDEX = {node: k for k, node in enumerate(NODES)}


def objects_as_keys(x):
    extra = Node(x[3])
    flows = {node: x[INDEX[node]] for node in NODES} | {extra: x[2]}
    return sum(node.load * flow**2 for node, flow in flows.items()) * (extra in set(flows))


class Cell:
    def __init__(self, values):
        self.values, self.twin = values, values

    def __copy__(self):
        return Cell(self.values * 2.0)


def copies(x):
    cell = Cell(x * 1.0)
    deep, shallow = copy.deepcopy(cell), copy.copy(cell)
    deep.values[0] = x[1] ** 2
    return np.sum(deep.twin * shallow.values) + cell.values[0]


@functools.lru_cache(maxsize=None)
def weights_of(n):
    return np.linspace(1.0, 2.0, n)


weights_of(4)[0] = 9.0


def cached_array_changed_by_its_user(x):
    return np.sum(weights_of(len(x)) * x**2)


@typing.runtime_checkable
class HasLoad(typing.Protocol):
    load: float


class Kernel(abc.ABC):
    @abc.abstractmethod
    def __call__(self, x, width=2.0, *, power=2): ...


def introspection(x):
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(Kernel.__call__).parameters.items()
        if parameter.default is not inspect.Parameter.empty
    }
    public = [name for name in dir(Spring(x[0])) if not name.startswith("_")]
    total = np.sum(x ** defaults["power"]) * defaults["width"] * len(public)
    return total * isinstance(Node(1.0), HasLoad) + sys.float_info.epsilon


class Failure(Exception):
    def __init__(self, best):
        super().__init__("no convergence")
        self.best = best


def exception_with_attributes(x):
    try:
        raise Failure(x[0] * x[1])
    except Failure as failure:
        return failure.best * len(failure.args[0])


CASES = [
    Case(function, lambda r: (np.array([0.7, 1.3, 0.4, -0.9]),))
    for function in (
        descriptors_and_hooks,
        live_instance_dict,
        metaclass_and_new,
        operators_in_pythons_order,
        dataclass_options,
        tuples_and_enums_with_methods,
        subclasses_of_containers,
        mapping_from_its_abstract_class,
        counters_and_ordered_dicts,
        sets_and_views,
        objects_as_keys,
        copies,
        cached_array_changed_by_its_user,
        introspection,
        exception_with_attributes,
    )
]
