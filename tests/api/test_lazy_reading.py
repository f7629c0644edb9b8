"""What a paused generator, a loop or a log reads may change behind it."""

import array
import collections.abc
import contextlib
import functools
import heapq
import itertools

import numpy as np
import pytest
from test_handed_on_values import X, compare

import srcad


def grown(x):
    return [v * k for k, v in enumerate(x)]


def shares_an_iterator(x):
    items = iter([x[0], x[1], x[2], x[3]])
    return sum(a * b for a, b in zip((2 * v for v in items), (3 * v for v in items)))


def list_of_free_length(x):
    values = grown(x)
    lasts = (values[-1] * k for k in range(1, 4))
    first = next(lasts)
    values.append(x[2])
    return first * next(lasts)


def array_in_a_list(x):
    rows = [x * v for v in x]
    sums = (np.sum(row) for row in rows)
    first = next(sums)
    rows[1][0] = x[3]
    return first + next(sums)


def array_that_a_branch_chose(x):
    a, b = x * 1, x * 2
    entries = (v for v in (a if x[0] > 0 else b))
    first = next(entries)
    a[1] = x[2]
    return first * next(entries)


def values_of_a_dict(x):
    table = {"a": x[0], "b": x[1]}
    doubles = (2 * v for v in table.values())
    first = next(doubles)
    table["b"] = x[2]
    return first * next(doubles)


def attribute_of_a_function(x):
    def scaled(v):
        return scaled.gain * v

    scaled.gain = 2.0
    entries = (scaled(v) for v in x)
    first = next(entries)
    scaled.gain = 3.0
    return first * next(entries)


def appends_as_it_goes(x):
    seen = grown(x)

    def noted():
        for v in x:
            seen.append(v)
            yield v

    entries = noted()
    return next(entries) * next(entries) * len(seen)


def counts_under_groupby(x):
    seen = []
    first, _ = next(itertools.groupby(seen.append(k) or k for k in (0, 1, 2)))
    return x[first] * len(seen)


def labels_change_under_groupby(x):
    labels, total = [0, 0, 1, 1, 2, 2], 0.0
    for label, _ in itertools.groupby(labels[k] for k in range(6)):
        total += x[label]
        labels[5] = 3
    return total


def attribute_changes_under_groupby(x):
    term, total = Term(1), 0.0
    for label, _ in itertools.groupby(k * term.value for k in (0, 1, 1)):
        total += x[label]
        term.value = 2
    return total


def array_changes_under_groupby(x):
    labels, total = np.array([0, 0, 1, 1, 2, 2]), 0.0
    for label, run in itertools.groupby(labels[k] for k in range(6) if k != 2):
        total += x[label] * len(list(run))
        labels[5] = 3
    return total


def key_changes_under_groupby(x):
    width, total = 2, 0.0
    for label, _ in itertools.groupby(range(6), lambda k: k // width):  # noqa: B023
        total += x[label]
        width = 3
    return total


def step_changes_under_zip_longest(x):
    step, total = 1, 0.0
    for i, j in itertools.zip_longest((k * step for k in (0, 1, 1)), (0,), fillvalue=1):
        total += x[i] * x[j]
        step += 1
    return total


def changes_what_an_inner_generator_yielded(x):
    def states():
        u = x * 1
        for _ in range(3):
            u = np.sin(u)
            yield u

    total = 0.0
    for v, (_, u) in zip((v for v in x), enumerate(states())):
        u *= v
        total += u[0]
    return total


def list_read_backwards(x):
    values = [x[0], x[1], x[2]]
    squares = (v * v for v in reversed(values))
    first = next(squares)
    values[1] = x[3]
    return first + next(squares)


def halvings(x):
    for _ in x:
        x = x / 2
        yield x


def write_to_its_state(x):
    states = halvings(x)
    next(states)[0] = 0.0
    return np.sum(next(states))


def changes_what_it_has_yielded(x):
    def states():
        state = {"t": x[0]}
        for _ in range(3):
            state["t"] *= x[1]
            yield state

    return sum(w * state["t"] for w, state in zip(map(np.cos, x), states()))


def alias_in_a_later_turn(x):
    read, written = x * 1, x * 2
    entries = (v for v in read)
    total = next(entries)
    for k in range(len(x) - 1):
        written += 1
        total += next(entries)
        if k == 2:
            written = read
    return total


@pytest.mark.parametrize(
    "function",
    [
        step_changes_under_zip_longest,
        changes_what_an_inner_generator_yielded,
        list_read_backwards,
        write_to_its_state,
        changes_what_it_has_yielded,
        alias_in_a_later_turn,
        shares_an_iterator,
        list_of_free_length,
        array_in_a_list,
        array_that_a_branch_chose,
        values_of_a_dict,
        attribute_of_a_function,
        appends_as_it_goes,
    ],
)
def test_a_generator_is_not_run_ahead_of_a_change(function):
    with pytest.raises(srcad.UnsupportedError, match="cannot (pause|share)|an iterator"):
        srcad.grad(function, backend="numpy")(X)


class Pending:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, k):
        return self.items[k]


class PendingSequence(Pending, collections.abc.Sequence):
    pass


@pytest.mark.parametrize("cls", [Pending, PendingSequence])
def test_a_sequence_that_grows_under_its_loop_is_refused(cls):
    def total(x, limit):
        pending, result = cls(grown(x)), 0.0
        for v in pending:
            result += v
            if v > limit:
                pending.items.append(v / 3)
        return result

    compiled = srcad.jit(total, backend="numpy")
    assert compiled(X, 99.0) == pytest.approx(total(X, 99.0))
    with pytest.raises(srcad.UnsupportedError, match="changed its length"):
        compiled(X, 9.0)


def test_a_list_that_grows_beside_a_generator_is_refused():
    def total(x):
        values = [x[0]]
        for v, w in zip(map(np.sin, x), values):
            values.append(v + w)
        return values[-1]

    with pytest.raises(srcad.UnsupportedError, match="changed its length"):
        srcad.grad(total, backend="numpy")(X)


def made_afresh_in_each_turn(x):
    u, total = x * 1, 0.0
    for v in x:
        states = halvings(u)
        total += next(states) @ next(states)
        u *= v
    return total


def special_methods_added_later(x):
    class Counter:
        def __iter__(self):
            return self

    def advance(self):
        self.count += 1
        return x[self.count]

    Counter.__next__, Counter.__getattr__ = advance, lambda self, name: 0
    counter = Counter()
    return sum(v * w for v, w in zip(counter, [1.0, 2.0])) * counter.count


def wraps_as_a_statement(x):
    def first():
        pass

    def second():
        pass

    first.gain, second.gain = x[0], x[1]
    functools.wraps(first)(second)
    return second.gain


def powers_of_either_sign(x):
    total = 0.0
    for k in range(-2, len(x) - 6):
        power = 2**k
        total += x[power] if k >= 0 else power * x[0]
    return total + x[1] * isinstance(3 ** -(4 - len(x)), int)


def containers_filled_from_themselves(x):
    table, queue = {0: x[0]}, collections.deque([x[0]])
    table.update((k, table[k - 1] * x[k]) for k in (1, 2, 3))
    queue.extendleft(queue[0] * v for v in x[:3])
    seen, counts = set(), collections.Counter()
    seen.update(k for k in (1, 2, 3) if k - 1 not in seen)
    counts.update(k for k in (0, 0, 0) if counts[k] < 2)
    return table[3] * len(seen) + queue[0] * counts[0]


def containers_changed_item_by_item(x):
    def entries():
        yield "a", x[3]
        raise KeyError

    table = {"a": x[0], "b": x[1], "c": x[2]}
    table.update(zip("bc", table.values()))
    with contextlib.suppress(KeyError):
        table.update(entries())
    with contextlib.suppress(ValueError):
        table.update([("c", table["c"] * x[1]), ("no value",)])
    kept, left = {0, 1, 2, 3}, iter([3, 3, 1, 2, 0])
    kept.difference_update(k for k in (1, 2, 3) if k - 1 in kept)
    kept.issuperset(left)
    return table["a"] * table["c"] * len(kept) + {1}.isdisjoint(left) + x[next(left)]


def updates_that_stop_or_look_back(x):
    table, members, term = {"a": x[0]}, {0}, Term(x[0])
    with contextlib.suppress(ValueError):
        table.update((("a", x[1]), ("no value",)))
    with contextlib.suppress(TypeError):
        members.update([1, [2]])
    vars(term).update((name, term.value * x[1]) for name in ("value", "other"))
    return table["a"] * len(members) + term.other


def runs_of_a_generator(x):
    labels, totals = [0, 0, 1, 1, 2, 2], []
    for label, run in itertools.groupby(labels[k] for k in range(6)):
        totals.append(x[label] * len(list(run)))
    return sum(totals)


def takes_no_more_than_it_needs(x):
    taken = []
    with contextlib.suppress(ValueError):
        _, _ = (taken.append(v) for v in x)
    heapq.nsmallest(0, x, key=taken.append)
    return sum(taken)


class Uncopied:
    def __init__(self, entries):
        self.entries = entries

    def __array__(self, dtype=None, copy=None):
        return self.entries


def array_protocol_that_ignores_copy(x):
    y = x * 1
    np.array(Uncopied(y))[0] = x[1]
    return y @ y


class DoubledIfTyped(Uncopied):
    def __array__(self, dtype=None, copy=None):
        return self.entries * (1 if dtype is None else 2)


def array_protocol_is_given_the_dtype(x):
    held = DoubledIfTyped(x)
    return np.asarray(held, float) @ np.array(held, float) + np.array(held) @ x


class Doubling(dict):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)


def ordered_dict_asks_for_each_key(x):
    table = collections.OrderedDict(Doubling(a=x[0]))
    table.update(Doubling(b=x[1]))
    return table["a"] * table["b"] + dict(Doubling(c=x[2]))["c"]


class Count(int):
    pass


def subclass_of_int_as_a_count(x):
    return sum(x[k] for k in range(Count(2)))


def writes_to_what_is_yielded(x):
    table, total = np.outer(x, x), 0.0
    for v, row, fresh in zip((v for v in x), (row for row in table), (x * v for v in x)):
        row *= v
        fresh += row
        total += fresh[1]
    return total + np.sum(table)


def star_argument_after_keywords(x):
    items = [x[0], x[1], x[2]]
    return (lambda *args, last: sum(args) * last)(*items, last=items.pop())


def cached_property_of_a_local_class(x):
    class Side:
        @functools.cached_property
        def area(self):
            return self.length**2

    side = Side()
    side.length = x[0]
    first = side.area
    side.length = x[1]
    if x[0] < 1:
        del side.area
    return first + 2 * side.area


@pytest.mark.parametrize(
    "function",
    [
        containers_filled_from_themselves,
        containers_changed_item_by_item,
        updates_that_stop_or_look_back,
        runs_of_a_generator,
        takes_no_more_than_it_needs,
        array_protocol_is_given_the_dtype,
        array_protocol_that_ignores_copy,
        ordered_dict_asks_for_each_key,
        subclass_of_int_as_a_count,
        made_afresh_in_each_turn,
        special_methods_added_later,
        wraps_as_a_statement,
        powers_of_either_sign,
        writes_to_what_is_yielded,
        star_argument_after_keywords,
        cached_property_of_a_local_class,
        counts_under_groupby,
        labels_change_under_groupby,
        attribute_changes_under_groupby,
        array_changes_under_groupby,
        key_changes_under_groupby,
    ],
)
def test_program(function):
    compare(function)


@pytest.mark.parametrize("part", [lambda u: u[1:], lambda u: u.T, lambda u: u.reshape(-1)])
def test_a_log_of_views_sees_the_writes_of_later_turns(part):
    def run(x, log):
        u = np.outer(x, x)
        for v in x:
            log.append(part(u))
            u += v

    run(X, expected := [])
    srcad.jit(run, backend="numpy")(X, log := [])
    np.testing.assert_allclose(log, expected)


@pytest.mark.parametrize("entries", [array.array("i", [1, 2, 3]), np.array(["1", "2", "3"])])
def test_a_loop_sees_writes_to_an_opaque_array(entries):
    def total(x):
        result = 0.0
        for v in entries:
            result += x[0] * (v == entries[0])
            entries[2] = entries[0]
        return result

    assert srcad.jit(total, backend="numpy")(X) == 2 * X[0]


def test_a_sum_of_objects_is_refused():
    with pytest.raises(srcad.UnsupportedError, match="np.sum"):
        srcad.grad(lambda x: np.sum([Term(v) for v in x]).value, backend="numpy")(X)


class Term:
    def __init__(self, value):
        self.value = value

    def __add__(self, other):
        return Term(self.value + other.value)


def test_jit_returns_the_very_objects_that_it_has_changed():
    def advance(x, term, items):
        term.value = term.value + x
        items[0] *= x[0]
        return term, items

    term, items = Term(1.0), [2.0]
    returned = srcad.jit(advance, backend="numpy")(X, term, items)
    assert returned[0] is term and returned[1] is items
    assert term.value.tolist() == (1 + X).tolist() and items == [2 * X[0]]


@pytest.mark.parametrize("cls", [set, collections.Counter])
def test_jit_returns_the_very_container_that_it_has_filled(cls):
    given = cls("a")
    returned = srcad.jit(lambda x, held: held.update("ab") or held, backend="numpy")(X, given)
    assert returned is given and given == cls("aab")


def test_a_log_keeps_the_callers_own_array():
    srcad.jit(lambda x, log: log.append(x[1:]), backend="numpy")(x := X.copy(), log := [])
    assert np.shares_memory(log[0], x)


@pytest.mark.parametrize("cls", [collections.deque, bytearray])
def test_a_loop_reads_an_opaque_sequence_as_it_changes(cls):
    def total(weights):
        result = 0
        for weight in weights:
            result += weight
            weights[2] = 9
        return result

    assert srcad.jit(total, backend="numpy")(cls([1, 2, 3])) == 12
