"""What a copy, a guard or a growing list could lose: identities, number types and changes."""

import collections
import copy
import enum
import functools
import io
import itertools
import json
import logging
import operator
import pickle
import random
import sys
import types
from collections import deque

import numpy as np
import pytest
from differences import differences
from listing import Listing
from scipy import optimize

import srcad

X = np.array([0.31, -0.9, 0.55, 1.4, -0.7, 1.1])
PROGRAMS = Listing()
program = PROGRAMS.add
copies_itertools = pytest.mark.skipif(sys.version_info >= (3, 14), reason="Python no longer can")
COMPARISONS = 0
LOGGER = logging.getLogger(__name__)


class Counted:
    def __init__(self):
        self.count = 0

    def __format__(self, specification):
        self.count += 1
        return specification

    def __repr__(self):
        self.count += 10
        return "compté"

    def __lt__(self, other):
        self.count += 1
        return False


class Candidate:
    def __init__(self, size):
        self.size = size

    @functools.cached_property
    def fitness(self):
        return -self.size

    def __lt__(self, other):
        return self.fitness < other.fitness


class Model:
    def __init__(self, weights):
        self.weights = weights

    @functools.cached_property
    def size(self):
        return np.linalg.norm(self.weights)

    def __repr__(self):
        return f"Model({self.size:.3f}, {self.weights.tolist()})"


class Tallied:
    def __lt__(self, other):
        global COMPARISONS
        COMPARISONS += 1
        return False


class Closer:
    def __init__(self, file):
        self.file = file

    def __del__(self):
        self.file.close()

    def __repr__(self):
        return "closer"


@program
def deep_copy_of_a_chosen_array(x):
    a, b = x[:2].copy(), x[2:4].copy()
    chosen = a if x[0] > 1 else b if x[1] < 0 else a + b
    copies = copy.deepcopy([a, chosen, b])
    copies[1][0] = x[5]
    return copies[0][0] + 2 * copies[2][0] + 4 * chosen[0]


@program
def text_that_counts(x):
    counted = Counted()
    text = f"{counted:ab}{counted!r}" + format(counted, "c") + ascii(counted)
    print(counted)
    return x[0] * counted.count + len(text)


@program
def formatting_leaves_an_object_readable(x):
    candidate = Candidate(x[0])
    print(format(candidate), ascii(candidate), str([candidate]), repr(candidate))
    return candidate.size


@program
def text_fills_a_cache(x):
    model = Model(x * 2)
    print(model)
    model.weights = x * 3
    return model.size


@program
def sorting_fills_caches(x):
    best = sorted([Candidate(1), Candidate(3), Candidate(2)])[0]
    return x[0] * best.fitness


@program
def sorting_counts_in_a_global(x):
    before = COMPARISONS
    sorted([Tallied(), Tallied(), Tallied()])
    return x[0] * (COMPARISONS - before)


@program
def text_finalises_no_copy(x):
    closer = Closer(io.StringIO())
    print(closer, f"{closer}")
    return x[0] * (1 + closer.file.closed)


class Buffer:
    def __init__(self, items):
        self.items = items

    def __del__(self):
        LOGGER.debug("clearing")
        self.items.clear()


@program
def finaliser_clears_its_own_list(x):
    total = 0.0
    for v in x:
        buffer = Buffer([v])
        buffer.items.append(v * v)
        total += sum(buffer.items)
    return total


def list_outlives_its_owner(x):
    return len(Buffer([x[0]]).items) * x[1]


def owner_is_deleted(x):
    buffer = Buffer(items := [x[0]])
    del buffer
    return len(items) * x[1]


def owner_dies_within_a_return(x):
    items = [x[0]]
    return (Buffer(items) is None) + len(items) * x[1]


@pytest.mark.parametrize(
    "function", [list_outlives_its_owner, owner_is_deleted, owner_dies_within_a_return]
)
def test_what_a_finaliser_may_have_cleared_is_refused(function):
    with pytest.raises(srcad.UnsupportedError, match="__del__"):
        srcad.jit(function, backend="numpy")(X)


def test_a_finalisers_message_is_refused_once_somebody_listens(caplog):
    compiled = srcad.jit(finaliser_clears_its_own_list, backend="numpy")
    compiled(X)
    with caplog.at_level(logging.DEBUG), pytest.raises(srcad.UnsupportedError, match="__del__"):
        compiled(X)


class Labelled:
    def __init__(self, value):
        self.value, self.is_dirty, self.label = value, True, ""

    def update(self, value):
        self.value, self.is_dirty = value, True

    def __repr__(self):
        if self.is_dirty:
            self.label, self.is_dirty = f"{self.value:.{3 + len(self.kept())}f}", False
        return self.label

    def kept(self):
        return ""


class Growing(Labelled):
    def kept(self):
        return self.label


@program
def dirty_flag_in_containers(x, kind=Labelled):
    item, length = kind(x[0]), 0
    for v in x:
        length += len(str([item, item]))
        if v > 0:
            item.update(v)
    item.value = 100.0  # which leaves the label stale
    return x[0] * (length + len(repr({1: item})))


def test_a_label_that_grows_in_a_loop_is_not_taken_for_unchanged():
    result = srcad.jit(dirty_flag_in_containers, backend="numpy")(X, Growing)
    assert result == pytest.approx(dirty_flag_in_containers(X, Growing))


@program
def dirty_flag_in_messages(x):
    item = Labelled(x[0])
    LOGGER.info("%r", item)
    LOGGER.info("%r", item)
    for v in x:
        item.update(item.value * v)
        LOGGER.info("%s", [item])
    return item.value * len(repr(item))


def test_a_label_that_a_message_changes_is_recalled_or_refused(caplog):
    def function(kind, x):
        item = kind(x[0])
        LOGGER.info("%r", item)
        LOGGER.info("%r", item)
        item.update(x[1])
        return str([item])

    compiled = srcad.jit(function, backend="numpy")
    assert compiled(Growing, X) == "[-0.900]"
    with caplog.at_level(logging.INFO, __name__):
        assert compiled(Labelled, X) == "[-0.900]"
        assert caplog.messages == ["0.310", "0.310"]
        with pytest.raises(srcad.UnsupportedError, match="__repr__"):
            compiled(Growing, X)


@program
def other_field_changes_after_a_draw(x):
    agents = [{"gain": 2.0, "age": 0}, {"gain": 3.0, "age": 0}]
    drawn = np.random.default_rng(0).permutation(agents)[0]
    for agent in agents:
        agent["age"] += 1
    return drawn["gain"] * x[0]


@program
def drawn_items_are_read_and_marked(x):
    agents = [{"gain": 2.0, "age": 0}, {"gain": 3.0, "age": 0}]
    generator = np.random.default_rng(0)
    scale = generator.choice(agents, 2)[1].get("gain")
    generator.permutation(agents)[0]["age"] = 1
    return scale * agents[0]["gain"] * x[0]


@program
def drawn_agents_trade(x):
    agents = [{"wealth": 1.0 + k} for k in range(4)]
    random.seed(0)
    for _ in range(20):
        giver, taker = random.sample(agents, 2)
        amount = 0.1 * x[0] * giver["wealth"]
        giver["wealth"] -= amount
        taker["wealth"] += amount
        random.choices(agents, [1, 2, 3, 4])[0]["wealth"] += x[1]
    np.random.default_rng(0).choice(agents)["wealth"] *= x[2]
    return sum(k * agent["wealth"] for k, agent in enumerate(agents)) + random.random()


@program
def shuffled_in_each_epoch(x):
    generator, order, terms = np.random.default_rng(0), list(range(len(x))), [x[0], x[1] ** 2]
    random.seed(0)
    total = 0.0
    for _ in range(20):
        generator.shuffle(order)
        random.shuffle(terms)
        total = 0.9 * total + x[order[0]] * terms[0]
    return total + generator.random()


@program
def drawn_item_is_serialised(x):
    agents = [{"gain": 2.0}, {"gain": 3.0}]
    random.seed(0)
    drawn = random.choice(agents)
    for agent in agents:
        agent["gain"] *= 10
    return pickle.loads(pickle.dumps(drawn))["gain"] * x[0] + agents[1]["gain"] * x[1]


class Access(enum.IntFlag):
    READ = 1


@program
def float_times_a_flag_or_a_text(x):
    total = sum(v * (Access.READ | k) for k, v in enumerate(x))
    try:
        return x[0] * "a"
    except TypeError:
        return total


@program
def floats_of_two_precisions(x):
    items = [np.float32(0.1) if v > 0 else 0.1 for v in x]
    return items[1] * x[0] + items[0] * x[1]


@program
def pythons_zero_among_numpys_floats(x):
    items = [0.0, *x[:1]]
    for v in x:
        if v > 0:
            items.append(v * 0)
    with np.errstate(divide="ignore"):
        total = x[0] * np.isinf(1.0 / items[2])
    try:
        return 1.0 / items[0]
    except ZeroDivisionError:
        return total + x[1]


@program
def arrays_of_two_dtypes(x):
    rows = []
    for v in x:
        if v < 1.2:
            rows.append(np.array([max(0, v), 1]))
    rows[1][0] = 0.5
    return np.sum(np.array(rows) ** 2) * x[0]


@program
def numpys_truth_among_integers(x):
    flag = x[2] > 0 if x[0] < 1 else 1
    return x[1] * (flag + flag) + ~flag * x[3]


@program
def selection_of_numbers_is_an_array(x):
    first = second = np.where(x[0] > 1, x[1], x[2])
    first += 1
    return second * x[3]


@program
def class_of_a_selection_of_numbers(x):
    return x[0] * isinstance(np.where(x[0] > 1, x[1], x[2]), np.ndarray)


@program
def strict_zip_that_is_left_early(x):
    for a, b in zip(x[x > 0], x, strict=True):
        if b < 0:
            return a
    return x[0]


@program
def full_deque_changed_in_its_loop(x):
    window = deque([x[0], x[1]], 2)
    try:
        for v in window:
            if v > 1:
                window.append(v)
    except RuntimeError:
        return x[5]
    return sum(window) + hasattr(window, "__dict__")


@program
def cause_seen_through_the_name(x):
    error = ValueError()
    try:
        raise error from KeyError()
    except ValueError:
        return x[0] if error.__cause__ is None else x[1]


@program
def copied_iterator_goes_its_own_way(x):
    items, total = iter(x), 0.0
    for item in items:
        total += item * sum(copy.copy(items))
    countdown = reversed(range(3))
    return total + x[next(copy.copy(countdown))] * x[next(countdown)]


@program
def what_a_copied_iterator_shares(x):
    row, table = [x[0], x[1]], {"a": x[2]}
    of_row, of_table = copy.copy(iter(row)), copy.copy(iter(table.values()))
    row[0] = table["a"] = x[3]
    pairs = zip(x, x)
    next(copy.copy(pairs))
    return next(of_row) * next(of_table) + next(pairs)[0]


def copies_of_other_iterators(x):
    numbered, rest, members = enumerate(x), itertools.chain(x[:1], x[4:]), iter({1, 2})
    next(numbered), next(members), copy.copy(rest)
    k, item = next(copy.copy(numbered))
    return (
        k * item * np.prod(next(numbered)) * sum(rest) + next(copy.copy(members)) * x[next(members)]
    )


def deep_copies_of_iterators(x):
    rows, doubled = [[x[0]], [x[1]]], 2.0 * x
    twin, of_twin, numbers = copy.deepcopy((rows, iter(rows), itertools.count(3)))
    pairs = copy.deepcopy(zip(doubled, x))
    twin[0][0], doubled[0] = x[4], 0.0
    return next(of_twin)[0] * next(pairs)[0] + x[next(numbers)]


for _function in (copies_of_other_iterators, deep_copies_of_iterators):
    program(pytest.param(_function, marks=copies_itertools))


@program
def sorts_count_their_comparisons(x):
    items = [Counted(), Counted(), Counted()]
    sorted(items).sort()
    return x[0] * items[0].count + x[1] * items[1].count + x[2] * items[2].count


@program
def least_of_a_growing_list_of_lists(x):
    return min([[item, k] for k, item in enumerate(x)])[0]


@program
def cached_list_beside_a_write(x):
    scaled = 2.0 * x
    terms = functools.cache(lambda factor: [scaled[0] * factor])
    first = terms(x[0])[0]
    scaled[3] = 1.0
    return first + terms(x[0])[0] + scaled @ x


def count_again(counts, key):
    eval("None")
    counts["a"] += 1


@program
def containers_outlast_real_code(x):
    counts, key = collections.Counter("aab"), operator.itemgetter(1)
    settings = types.SimpleNamespace(scale=2.0)
    count_again(counts, key)
    return len(json.dumps(vars(settings))) * settings.scale * counts["a"] * key(x)


class Row(list):
    pass


BINS = np.array([3, 1, 3, 0, 1, 3])


def run_unseen(function, *args):
    eval("None")
    return function(*args)


@program
def counter_takes_keys_from_data(x):
    counts, table = collections.Counter(), collections.UserDict()
    for k in BINS:
        counts[int(k)] += 1
        table[int(k)] = 2
    return x[counts.most_common(1)[0][0]] * counts[1] * sum(table.values())


@program
def real_code_fills_a_subclass_and_a_cache(x):
    row, square = Row([1]), functools.cache(lambda k: k * k)
    run_unseen(row.append, 2)
    row.append(run_unseen(square, 2))
    return x[row[1]] * x[square(2)] * square.cache_info().hits


@program
def real_code_only_reads_variables_and_views(x):
    settings, rows = types.SimpleNamespace(scale=2.0), {"a": [1.0]}
    size = run_unseen(len, vars(settings)) + run_unseen(len, rows.items())
    settings.scale += size
    return settings.scale * rows["a"][0] * x[0]


@program
def result_is_read_between_opaque_calls(x):
    found = optimize.minimize_scalar(lambda t: (t - 1.0) ** 2)
    scale = 2 * run_unseen(len, "ab")
    return scale * run_unseen(bool, found) * np.round(found.x, 6) * x[0]


def double_entry(table):
    table["w"] = 2.0 * table["w"]


@program
def real_code_replaces_an_array_in_its_own_dict(x):
    table = run_unseen(lambda: {"w": np.ones(6)})
    run_unseen(double_entry, table)
    return table["w"] @ x


@program
def real_code_is_given_methods_of_containers(x):
    table = run_unseen(dict.fromkeys, "ab", 2)
    return x[run_unseen(dict.get, table, "a")] * len(run_unseen({1}.union, (2,)))


@program
def masked_power_that_is_not_finite(x):
    return (np.ma.masked_equal(BINS - 2.0, 1.0) ** 0.5).filled(3.0) @ x


@program
def text_of_a_nested_function(x):
    def inner():
        """Four"""

    outer = functools.wraps(inner)(lambda: None)
    return x[len(outer.__doc__)] * (inner.__module__ == __name__)


@pytest.mark.parametrize("function", PROGRAMS)
def test_same_as_the_plain_function(function):
    compiled = srcad.value_and_grad(function, backend="numpy")
    for x in (X, X[::-1] * 1.07):
        value, gradient = compiled(x)
        slopes = differences(function, x)
        assert value == pytest.approx(function(x), rel=1e-12)
        np.testing.assert_allclose(gradient, slopes, atol=1e-6)


@copies_itertools
def test_an_iterator_that_shares_with_its_copy_is_refused_if_both_are_used():
    def both(x):
        items = itertools.chain(x[:1], x[4:])
        return next(copy.copy(items)) * next(items)

    with pytest.raises(srcad.UnsupportedError, match="both this iterator and its copy"):
        srcad.grad(both, backend="numpy")(X)


def test_a_sum_of_comparisons_is_refused_where_it_is_read():
    def effort(x):
        first = Counted()
        first.count = 0.5
        sorted([first, Counted()])
        return x[0] * first.count

    with pytest.raises(srcad.UnsupportedError, match="how often a sort"):
        srcad.grad(effort, backend="numpy")(X)


def test_a_returned_function_reads_its_own_attribute():
    def make(x):
        def doubled():
            return 2.0 * doubled.weights

        doubled.weights = x * x
        return doubled

    np.testing.assert_array_equal(srcad.jit(make, backend="numpy")(X)(), 2.0 * X * X)


@pytest.mark.parametrize("is_opaque", [False, True])
def test_a_counter_from_outside_keeps_a_histogram(is_opaque):
    histogram = collections.Counter()

    def step(x):
        if is_opaque:
            run_unseen(histogram.update, BINS)
        for k in BINS:
            histogram[int(k)] += 1
        return x[0] * histogram[3]

    compiled, per_call = srcad.grad(step, backend="numpy"), 6 if is_opaque else 3
    assert [compiled(X)[0], compiled(X)[0]] == [per_call, 2 * per_call]


@pytest.mark.parametrize("use", [double_entry, [].append])
def test_variables_that_real_code_changes_or_keeps_are_lost(use):
    def scaled(x):
        settings = types.SimpleNamespace(w=2.0)
        run_unseen(use, vars(settings))
        return settings.w * x[0]

    with pytest.raises(srcad.UnsupportedError, match="may have changed this object"):
        srcad.grad(scaled, backend="numpy")(X)


def test_a_growing_list_of_defaultdicts_is_returned():
    def tables(x):
        return [collections.defaultdict(float, a=item) for item in x]

    found = srcad.jit(tables, backend="numpy")(X)
    assert found == tables(X) and found[0]["other"] == 0.0


def test_an_array_is_written_by_name_and_read_through_a_table():
    counts = np.ones(2)
    table = collections.UserDict(counts=counts)

    def step(x):
        counts[0] += 1.0
        return table["counts"][0] * x[0]

    compiled = srcad.jit(step, backend="numpy")
    assert [compiled(X), compiled(X)] == [2.0 * X[0], 3.0 * X[0]]
    table["counts"] = np.zeros(2)
    assert compiled(X) == 0.0 and counts[0] == 4.0


def test_a_power_of_pythons_zero_in_a_list_raises():
    def energy(x, first):
        radii = [0.0]
        for v in x:
            if v > 0:
                radii.append(v)
        return sum(r**-2 for r in radii[first:])

    compiled = srcad.value_and_grad(energy, backend="numpy")
    assert compiled(X, 1)[0] == pytest.approx(energy(X, 1))
    with pytest.raises(ZeroDivisionError):
        compiled(X, 0)


def test_strict_zip_raises_at_the_end():
    def total(x, y):
        return sum(a * b for a, b in zip(x, y, strict=True))

    gradient = srcad.grad(total, backend="numpy")
    np.testing.assert_array_equal(gradient(X, X), X)
    with pytest.raises(ValueError, match="zip"):
        gradient(X, X[1:])


@pytest.mark.parametrize("transform", [srcad.jit, srcad.grad])
@pytest.mark.parametrize("hides", [False, True])
def test_an_error_keeps_its_context(transform, hides):
    def look_up(x, hides):
        try:
            raise KeyError(x[0] * 2)
        except KeyError:
            if hides:
                raise ValueError("missing") from None
            raise ValueError("missing")  # noqa: B904

    with pytest.raises(ValueError, match="missing") as caught:
        transform(look_up, backend="numpy")(X, hides)
    assert caught.value.__context__.args == (X[0] * 2,)
    assert caught.value.__suppress_context__ == hides


@pytest.mark.parametrize(
    "first, second",
    [
        ({(1, 2): 0}, {(1.0, 2): 0}),
        ({0.0: 0}, {-0.0: 0}),
        (frozenset([1, 2]), frozenset([1.0, 2.0])),
        (frozenset([0, 8]), frozenset([8, 0])),
        (set([0, 8]), set([8, 0])),  # noqa: C405
    ],
)
def test_equal_keys_that_differ_compile_again(first, second, backend):
    def doubled(keys):
        return [key * 2 for key in keys]

    compiled = srcad.jit(doubled, backend=backend)
    for keys in (first, second):
        assert repr(compiled(keys)) == repr(doubled(keys))


def test_what_is_returned_and_stored_is_one_object(backend):
    def run(state, x):
        state["history"] = history = [x * 2]
        return x[0], history

    compiled = srcad.jit(run, backend=backend)
    for x in (X, -X):
        _, history = compiled(state := {}, x)
        assert history is state["history"]
        np.testing.assert_array_equal(history, [x * 2])


def test_a_stored_dict_has_the_order_of_its_path():
    def fill(table, x):
        if x[0] > 0:
            table["p"], table["q"] = 1, 2
        else:
            table["q"], table["p"] = 1, 2

    compiled = srcad.jit(fill, backend="numpy")
    for x, order in (X, "pq"), (-X, "qp"):
        compiled(table := {}, x)
        assert "".join(table) == order
