"""Corners of Python's data model, and classes that change between calls."""

import abc
import array
import collections
import collections.abc
import copy
import dataclasses
import datetime
import enum
import fractions
import functools
import heapq
import itertools
import json
import math
import operator
import pathlib
import types
import typing

import numpy as np
import pytest
import scipy.stats
from listing import Listing
from test_handed_on_values import X, compare

import srcad

PROGRAMS = Listing()
program = PROGRAMS.add


class Node:
    def __init__(self, value):
        self.value, self.edges = value, {}


class Length(float):
    pass


class Doubling(dict):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)


@program
def deep_copy_of_a_graph(x):
    a, b = Node(x[0]), Node(x[1])
    a.edges[b], b.edges[a] = x[2], x[3]
    twin = copy.deepcopy(a)
    a.value = b.value = 0.0
    return sum(node.value * weight + node.edges[twin] for node, weight in twin.edges.items())


@program
def deep_copy_of_a_choice(x):
    items, array = [x[0]], x * 2
    either = (items, 1) if x[0] < 1 else None
    maybe, new = (array, x * 3) if x[0] < 1 else (None, None)
    either, maybe, new, items, array = copy.deepcopy((either, maybe, new, items, array))
    items[0], array[1] = 5.0, 7.0
    return either[0][0] * maybe[1] * new[2] if either else array[2]


@program
def local_cache(x):
    state = types.SimpleNamespace(gain=1.0)

    @functools.cache
    def scaled(key):
        return state.gain * x[0] * len(str(key))

    before = scaled(1) + scaled(1.0)
    state.gain = 2.0
    scaled.cache_clear()
    return before + scaled(1) * len(scaled.__qualname__)


@program
def members_of_a_local_class(x):
    @dataclasses.dataclass
    class Row:
        gain: typing.ClassVar[float] = 3.0
        value: float = 1.0
        first = operator.itemgetter(0)

    return Row(x[0]).value * Row(x[1]).gain + Row().first(x)


@program
def what_raises(x):
    class Abstract(abc.ABC):
        @abc.abstractmethod
        def run(self): ...

    class Odd:
        __contains__ = None

        def __len__(self):
            return -1

    total = 0.0
    for action in (
        Abstract,
        lambda: 1 in Odd(),
        lambda: bool(Odd()),
        lambda: reversed(range(2))[0],
    ):
        try:
            action()
        except (TypeError, ValueError):
            total += x[0]
    return total


@program
def numbers_of_other_classes(x):
    return Length(x[0]) * x[1] + x[2] * (fractions.Fraction(1, 2) == 0.5 + 0 * x[0])


@program
def mapping_pattern_asks_get(x):
    match Doubling(a=x[0]):
        case {"a": value}:
            return value * x[1]


@program
def itertools_opens_at_once(x):
    class Source:
        gain = 1.0

        def __iter__(self):
            return iter([self.gain * x[0], x[1]])

    source = Source()
    sums, head = itertools.accumulate(source), itertools.islice(source, 1)
    source.gain = 3.0
    return sum(sums) * sum(head)


class Empty(Exception):
    def __len__(self):
        return 0


@program
def methods_of_an_error(x):
    return x[0] if Empty() else x[1]


@program
def flag_or_index(x):
    return (x[True if x[0] > 1 else 1] ** 2).sum()


@program
def key_sees_an_empty_list(x):
    items = [x[0], x[1], x[2]]
    items.sort(key=lambda value: -value if items else value)
    return items[0] + functools.reduce(lambda a, b: 2 * b if a is ... else a * b, x, ...)


@program
def constants_of_other_classes_meet_an_index(x):
    day, third, total = datetime.timedelta(days=1), fractions.Fraction(1, 3), 0.0
    for i in range(len(x)):
        total += x[i] * (len(i * "-") + len(b"ab" * i) + (i * day).days + float(third * i))
    return total + x[0] % third


HOUR = np.timedelta64(1, "h")


@program
def durations_keep_their_units(x):
    hours = np.timedelta64(2, "h") * len(x)
    return x[0] * (hours / np.timedelta64(1, "m")) + x[1] * (hours + HOUR).astype(float)


class Cooperative:
    def __init__(self, **others):
        super().__init__(**others)


class Fields(typing.TypedDict):
    rate: float


WEIGHTED = np.arange(len(X), dtype=float).dot
Kelvin, SECOND = typing.NewType("Kelvin", float), operator.itemgetter(1)


@program
def what_typing_and_operator_have_made(x):
    fields = Fields(rate=Kelvin(x[0]))
    try:
        Cooperative(typo=1)
    except TypeError:
        return fields["rate"] * SECOND(x) * (type(fields) is dict)
    return x[2]


@program
def deep_copy_of_one_generator_held_twice(x):
    rng = np.random.default_rng(1)
    first, second = copy.deepcopy([rng, rng])
    return x[0] * first.normal() + x[1] * second.normal()


@program
def bound_method_of_an_array(x):
    return WEIGHTED(x) ** 2


@program
def error_in_an_augmented_item(x):
    bins = [0.0, 0.0]
    for v in x:
        try:
            bins[int(2 * abs(v))] += v
        except IndexError:
            bins[0] += v * v
    return bins[0] ** 2 + bins[1]


@program
def sort_by_comparison(x):
    order = functools.cmp_to_key(lambda a, b: abs(a) - abs(b))
    return sum(k * v for k, v in enumerate(sorted(x, key=order)))


@program
def deep_copy_of_a_bound_draw(x):
    rng = np.random.default_rng(1)
    return x[0] * copy.deepcopy(rng.normal)() + x[1] * rng.normal()


NAMES = {"a": 1, "b": 2}.keys()


@program
def keys_from_outside(x):
    return x[0] * ("a" in NAMES) + x[1] * len(NAMES - {"a"})


SETTINGS = json.dumps({"a": [1.0, 2.0], "b": {"k": 3}, "long": list(range(70))})


@program
def parts_of_parsed_settings_are_changed(x):
    settings = json.loads(SETTINGS)
    settings["a"].reverse()
    settings["long"].pop()
    return settings["a"][0] * x[0] + len(settings["long"]) * x[1] * {**settings["b"]}["k"]


@program
def parsed_settings_lose_a_key_and_gain_an_array(x):
    settings, own = json.loads(SETTINGS), np.ones(2)
    k = settings.pop("b")["k"]
    settings["own"] = own
    settings["own"][0] = 5.0
    return k * x[0] + own[0] * x[1]


class Shifted(list):
    def __getitem__(self, k):
        return super().__getitem__(k) + 1


@program
def heap_in_a_subclass_of_list(x):
    heap = Shifted()
    for k in range(3):
        heapq.heappush(heap, x[k])
    return heapq.heappop(heap) * sum(heap)


@program
def comparison_reads_an_array_that_changes(x):
    y = x * 1
    order = functools.cmp_to_key(lambda i, j: y[i] - y[j])
    lowest = sorted(range(len(x)), key=order)[0]
    y *= -1
    return 2 * x[lowest] + x[sorted(range(len(x)), key=order)[0]]


FILE = pathlib.PurePath("runs/first.txt")


@program
def parent_of_a_path(x):
    return x[0] * len(str(FILE.parent) + FILE.parents[0].name)


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    compare(function)


def test_what_a_generator_returns_is_refused():
    def f(x):
        def steps():
            yield x[0]
            return x[1]

        running = steps()
        next(running)
        try:
            return next(running)
        except StopIteration as end:
            return end.value or x[2]

    with pytest.raises(srcad.UnsupportedError, match="what a generator returns"):
        srcad.grad(f, backend="numpy")(X)


def test_a_class_or_an_enum_that_holds_items_is_asked_on_every_call():
    items = [1.0]

    class Holding:
        def __iter__(self):
            return iter(items)

        def __len__(self):
            return len(items)

        def __float__(self):
            return items[-1]

    registry = type("Meta", (Holding, type), {})("Registry", (), {})
    member = enum.Enum("Gas", "HE", type=Holding).HE

    def read(t):
        return t * sum(sum(one) + 10 * len(one) + 100 * float(one) for one in (registry, member))

    gradient = srcad.grad(read, backend="numpy")
    assert gradient(1.0) == 222.0
    items.append(2.0)
    assert gradient(1.0) == 446.0


def test_an_opaque_object_shows_what_the_function_has_changed():
    array, table = np.ones(2), {"a": 1.0}
    total, flat, values = array.sum, array.flat, table.values()

    def through(read):
        def f(t):
            array[0] = table["b"] = t * t
            return t * read()

        return srcad.grad(f, backend="numpy")

    assert through(lambda: len(values))(2.0) == 2.0
    assert through(total)(2.0) == 13.0
    for read in (lambda: flat[0], lambda: sum(values)):
        with pytest.raises(srcad.UnsupportedError):
            through(read)(2.0)


def test_a_changed_object_is_itself_to_an_opaque_container():
    node = Node(1.0)
    held = collections.deque([node])

    def f(t):
        node.value = 2
        return t * ((node in held) + (held[0] is node) + (held[0] == node))

    assert srcad.grad(f, backend="numpy")(1.0) == 3.0


def test_an_array_that_an_opaque_container_holds_too_is_not_read_stale():
    array = np.ones(2)
    held = collections.deque([array])

    def written_by_name(t):
        array[0] = t
        return sum(one[0] for one in held)

    def read_by_name(t):
        held[0][0] = 7.0
        return t * array[0]

    for f in (written_by_name, read_by_name):
        with pytest.raises(srcad.UnsupportedError):
            srcad.grad(f, backend="numpy")(2.0)


@pytest.mark.parametrize(
    "way", [lambda node: vars(node).values(), lambda node: iter([node.edges]), vars]
)
def test_opaque_code_may_change_what_a_view_or_an_iterator_leads_to(way):
    clear = eval("lambda s: s.clear() if type(s) is dict else list(s)[-1].clear()")

    def f(t):
        node = Node(1.0)
        node.edges["a"] = 1
        clear(way(node))
        return t * len(node.edges)

    with pytest.raises(srcad.UnsupportedError, match="may have changed"):
        srcad.grad(f, backend="numpy")(2.0)


@pytest.mark.parametrize(
    "read",
    [
        lambda a, b: sorted([a, b])[0].value,
        lambda a, b: (a,) == (b,),
        lambda a, b: a in (b,),
        lambda a, b: len(f"{a}"),
        lambda a, b: math.exp(a),
    ],
)
def test_the_methods_of_a_constant_see_a_change_between_calls(read):
    sign = 1

    class Level(typing.NamedTuple):
        value: float

        def __lt__(self, other):
            return sign * self.value < sign * other.value

        def __eq__(self, other):
            return sign > 0

        def __repr__(self):
            return str(sign)

        def __float__(self):
            return float(sign)

    gradient = srcad.grad(lambda t: t * read(Level(1.0), Level(2.0)), backend="numpy")
    before = gradient(1.0)
    sign = -1
    assert before != gradient(1.0) == pytest.approx(float(read(Level(1.0), Level(2.0))))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: sum(["a"], ""),
        lambda x: max(len(x), 2, default=1),
        lambda x: [1, 2].pop(slice(1)),
        lambda x: {}.get("a", default=1),
        lambda x: round(complex(x[0], 1)),
        lambda x: enumerate((v for v in x), 1.5),
        lambda x: collections.defaultdict(0.0),
        lambda x: functools.partial(x[0]),
        lambda x: heapq.heapify(x * 1),
    ],
)
def test_a_call_that_python_rejects_is_rejected(call):
    with pytest.raises(TypeError):
        srcad.jit(lambda x: call(x) is None, backend="numpy")(X)


def test_jit_writes_into_what_an_opaque_container_holds():
    held, buffer = collections.deque([np.ones(2), np.ones(2)]), array.array("d", [1.0])
    rows = collections.deque([[1.0]])

    def f():
        for one in held:
            one *= 2.0
        rows[0].append(2.0)

    compiled = srcad.jit(f, backend="numpy")
    compiled(), compiled()
    assert np.all(np.array(held) == 4.0) and rows[0] == [1.0, 2.0, 2.0]
    with pytest.raises(srcad.UnsupportedError, match="buffer"):
        srcad.jit(lambda: np.asarray(buffer).fill(2.0), backend="numpy")()


def test_a_nested_function_is_returned_with_its_name_and_attributes():
    def f(x):
        def inner():
            return x[0]

        inner.tag = x[1]
        return inner, inner

    first, second = srcad.jit(f, backend="numpy")(X)
    assert first is second and (first.__name__, first.tag, first()) == ("inner", X[1], X[0])


def test_a_method_that_python_calls_on_a_copy_sees_a_changed_variable():
    sign = 1

    class Level:
        def __init__(self, value):
            self.value = value

        def __lt__(self, other):
            return sign * self.value < sign * other.value

        def __str__(self):
            return str(sign)

    def f(t):
        nonlocal sign
        sign = -1
        lowest = sorted([Level(t), Level(2 * t)])[0]
        sign = 100
        return lowest.value * len(f"{lowest}")

    assert srcad.jit(f, backend="numpy")(1.0) == 6.0


ORDER = {"sign": 1}


def test_a_nested_comparison_sees_a_changed_global():
    def f(t):
        ORDER["sign"] = -1
        order = functools.cmp_to_key(lambda a, b: ORDER["sign"] * (a - b))
        lowest = sorted([t, 2 * t], key=order)[0]
        ORDER["sign"] = 1
        return lowest

    assert srcad.jit(f, backend="numpy")(1.0) == 2.0


def test_a_change_shows_through_the_attributes_that_lead_to_it():
    node = Node(1.0)
    held = collections.deque([types.SimpleNamespace(inner=node)])

    def f(t):
        node.value = t
        return held[0].inner.value

    assert srcad.jit(f, backend="numpy")(2.0) == 2.0


@pytest.mark.parametrize(
    "way",
    [
        lambda held: held[0].edges,
        lambda held: operator.attrgetter("edges")(held[0]),
        lambda held: list(held)[0].edges,
        lambda held: next(reversed(held)).edges,
    ],
)
def test_a_fetched_list_and_object_show_later_changes(way):
    node = Node(1)
    node.edges = [1]
    held = collections.deque([node])

    def f(t):
        edges = way(held)
        node.edges[0] += 1
        node.value += 2
        return t * edges[0] * [*held][-1].value

    assert srcad.grad(f, backend="numpy")(1.0) == 6.0


def test_the_first_call_writes_once_through_an_outside_view():
    table = {"a": np.ones(2)}
    values = table.values()

    def f():
        next(iter(values))[0] += 1.0
        return 2.0 * next(iter(values))[0]

    assert srcad.jit(f, backend="numpy")() == 4.0 and table["a"][0] == 2.0


def test_the_first_call_writes_into_an_item_of_an_outside_iterator():
    buffers = [np.ones(2), np.ones(2)]
    stream = iter(buffers)

    def f():
        for one in itertools.islice(stream, 2):
            one += 1.0

    srcad.jit(f, backend="numpy")()
    assert np.all(np.array(buffers) == 2.0)


def test_returned_objects_keep_their_classes_and_causes():
    def f(x):
        try:
            raise KeyError(1) from ValueError(2)
        except KeyError as error:
            return error, [collections.OrderedDict(a=v) for v in x if v > 0]

    error, rows = srcad.jit(f, backend="numpy")(X)
    assert type(error.__cause__) is ValueError and type(rows[0]) is collections.OrderedDict


def test_an_equal_key_may_be_another_object():
    @dataclasses.dataclass(frozen=True)
    class Species:
        name: str
        mass: float = dataclasses.field(compare=False)

    gradient = srcad.grad(lambda t, mix: t * sum(s.mass for s in mix), backend="numpy")
    for container in (dict.fromkeys, frozenset):
        assert [gradient(1.0, container([Species("a", mass)])) for mass in (1, 2)] == [1, 2]


def test_assigned_defaults_are_refused():
    def f(x):
        def scaled(gain=1.0):
            return gain * x[0]

        scaled.__defaults__ = (2.0,)
        return scaled()

    with pytest.raises(srcad.UnsupportedError, match="defaults"):
        srcad.grad(f, backend="numpy")(X)


def given(name, value):
    return lambda world: setattr(type(world.item), name, value)


@pytest.mark.parametrize(
    "read, change",
    [
        (lambda w: sum(w.item), given("__iter__", lambda self: iter([7.0]))),
        (lambda w: callable(w.item), given("__call__", print)),
        (lambda w: copy.copy(w.item)[0], given("__copy__", lambda self: [5.0])),
        (lambda w: len(type(w.item).__name__), given("__name__", "Renamed")),
        (
            lambda w: isinstance(w.item, collections.abc.Sequence),
            lambda w: collections.abc.Sequence.register(type(w.item)),
        ),
        (lambda w: w.size(w.item), lambda w: w.Base.register(type(w.item))),
        (lambda w: sum(n.value for n in w.nodes), lambda w: setattr(*w.nodes, "value", 3.0)),
        (
            lambda w: sum(key.pdf(0.5) for key in w.mixture),
            lambda w: setattr(*w.mixture, "args", (1.0, 2.0)),
        ),
        (lambda w: w.normal.pdf(0.5), lambda w: setattr(w.normal, "pdf", lambda v: v)),
    ],
)
def test_a_change_between_calls_is_noticed(read, change):
    class Item:
        def __getitem__(self, k):
            return [1.0, 2.0][k]

    world = types.SimpleNamespace(item=Item(), nodes=frozenset([Node(1.0)]))
    world.Base, world.normal = abc.ABCMeta("Base", (), {}), copy.copy(scipy.stats.norm)
    world.mixture = {scipy.stats.norm(0.0, 1.0): 1.0}
    world.size = functools.singledispatch(lambda value: 1.0)
    world.size.register(world.Base, lambda value: 2.0)
    gradient = srcad.grad(lambda t: t * read(world), backend="numpy")
    before = gradient(1.0)
    change(world)
    assert gradient(1.0) == pytest.approx(float(read(world)))
    assert before != gradient(1.0)
