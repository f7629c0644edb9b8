"""A number whose type depends on the path behaves as the plain function's does."""

import operator

import numpy as np
import pytest

import srcad

POINTS = np.array([0.7, -1.3, 2.1, 0.4, 0.9]), np.array([-0.6, -1.2, -0.3, -0.8, -0.5])


def positive_total(x):
    total = 0
    for value in x:
        if value > 0:
            total += value
    return total


def text_of_a_choice(x):
    k = 1 if x[0] < 0 else 2.5
    return x[1] * len(str(k + 1) + f"{k}")


def text_of_a_total(x):
    return x[1] * len(f"{positive_total(x)}")


def class_in_a_text(x):
    return x[1] * len(repr(max(0.0, x[0])))


def dtype_of_a_filled_array(x):
    filled = np.full(3, 1 if x[0] < 0 else 2.5)
    filled[0] = 0.5
    return x[1] * filled.sum()


def dtype_of_a_product(x):
    scaled = np.arange(3) * (2 if x[0] < 0 else 2.5)
    scaled[0] = 0.5
    return x[1] * scaled.sum()


def digits_of_a_python_float(x):
    return (0.1 if x[0] < 0 else np.float32(0.3)) * x[1]


def precision_of_a_product(x):
    k = 0.1 if x[0] < 0 else np.float64(0.3)
    return (np.ones(2, np.float32) * k)[0] * x[1]


def single_or_double(x):
    k = np.float32(0.1) if x[0] < 0 else np.float64(0.3)
    return (k / 3) * x[1]


def division_by_a_python_zero(x):
    return 1.0 / max(0.0, x[0])


def caught_division(x):
    try:
        return 1.0 / positive_total(x)
    except ZeroDivisionError:
        return x[1]


def class_of_a_number(x):
    k = max(0.0, x[0])
    return x[1] * (1 + (type(k) is float) + 2 * isinstance(k, np.floating))


def inverted_flag(x):
    flag = False if x[0] < 0 else x[1] > 0
    return x[1] * ~flag


def real_or_complex(x):
    return x[1] * np.isnan(np.sqrt(-1.0 if x[0] < 0 else 1j))


def bits_of_an_integer(x):
    k = 3 if x[0] < 0 else 2.5
    return x[1] * (k & 1 if x[0] < 0 else k)


def arrays_of_either_dtype(x):
    filled = np.full(5, 1 if x[0] < 0 else 2.5)
    return np.stack([filled, x]).sum()


def integer_added_in_place(x):
    counts = np.arange(3) if x[0] < 0 else np.ones(3)
    counts += 3 if x[0] < 0 else 2.5
    return x[1] * counts[0]


def method_of_an_integer(x):
    k = 3 if x[0] < 0 else 2.5
    return x[1] * (k.bit_length() * len([0] * k) if x[0] < 0 else k)


def large_integer(x):
    return x[1] * ((2**53 + 1 if x[0] < 0 else 2.5) % 2)


def inverse_by_a_power(x):
    return max(0.0, x[0]) ** -1


def class_in_a_pattern(x):
    match max(0.0, x[0]):
        case np.float64():
            return x[1]
    return x[2]


def chained_comparison(x):
    return x[1] * (1 + np.ndim(0 < x[:1] < 1) + 2 * (type(0 < x[0] < 1) is bool))


def index_among_floats(x):
    stack = []
    for value in x:
        if value > -0.7:
            stack += [value, 1]
    return x[stack.pop()] * np.sum(stack), str(stack)


def entry_of_a_mixed_tuple(x):
    return str((2, 0.5)[int(x[0] > 0)])


def returned_number(x):
    return positive_total(x), max(x[0], 0)


def outcome(function, x):
    try:
        return function(x)
    except ZeroDivisionError:
        return "division by zero"


def identity_of_a_flag(x):
    done = False
    if x[0] > 0:
        done = x[1] > 5
    return x[2] if done is False else x[3]


def dtype_of_a_packed_choice(x):
    a = 1 if x[0] < 0 else 0.5
    arr = np.array([a, 2])
    arr[0] = 2.5
    return arr.sum() * x[1]


def dtype_of_a_packed_comprehension(x):
    arr = np.array([max(0, v - 5) for v in x])
    out = np.zeros_like(arr)
    out[0] = 2.5
    return out.sum() * x[1]


def huge_integer_in_a_list(x):
    items = []
    for v in x:
        items.append(2**53 + 1 if v > 0 else 0.5)
    return x[0] * (items[0] % 2)


def huge_integer_in_a_tuple(x):
    t = (2**53 + 1, 0.5)
    return x[0] * (t[int(x[0] > 0)] % 2)


def huge_integer_in_a_variable(x):
    n = int(x[0] * 3) + 2**53 + 1 if x[0] < 0 else 0.5
    return x[0] * (n % 2)


def scaled_tenth(n, v):
    return 0.1 if n == 0 else scaled_tenth(n - 1, v) * v


def maximum_of_packed_integers(x):
    i = np.max([1 if x[0] < 0 else 0.5, 0])
    return x[i] if x[0] < 0 else x[3] * i


def dtype_of_packed_rows(x):
    rows = []
    for v in x:
        if v > -0.7:
            rows.append([1, v if v > 5 else 0])
    m = np.asarray(rows)
    m[0, 0] = 0.5
    return m.sum() * x[1]


def dtype_of_packed_flags(x):
    m = np.array([True if x[0] < 0 else 2, False])
    return (m + m).sum() * x[0]


def dtype_of_a_packed_total(x):
    s = 0
    for v in x:
        if v > 5:
            s += v
    m = np.array([s, 1])
    m[0] = 0.5
    return m.sum() * x[0]


def dtype_of_a_list_operand(x):
    m = np.arange(2) + [1 if x[0] < 0 else 0.5, 0]
    m[0] = 0.5
    return m.sum() * x[0]


def dtype_of_packed_reals(x):
    m = np.array([1.0 if x[0] < 0 else 1j, x[1]])
    return x[0] * np.iscomplexobj(m)


def single_precision_in_a_recursion(x):
    return x[0] * scaled_tenth(int(x[0] > 0) * 50, np.float32(1.01))


def text_beside_a_list_of_packed_rows(x):
    rows = []
    for v in x:
        if v < 2:
            rows.append(np.array([max(0, v), 1]))
    return np.sum(np.array(rows) * 0.5) * len(str(1 if x[0] < 0 else 2.5))


@pytest.mark.parametrize(
    "function",
    [
        text_beside_a_list_of_packed_rows,
        *(identity_of_a_flag, dtype_of_a_packed_choice, dtype_of_a_packed_comprehension),
        *(huge_integer_in_a_list, huge_integer_in_a_tuple, huge_integer_in_a_variable),
        *(maximum_of_packed_integers, dtype_of_packed_rows, dtype_of_packed_flags),
        *(dtype_of_a_packed_total, dtype_of_a_list_operand, dtype_of_packed_reals),
        single_precision_in_a_recursion,
        *(text_of_a_choice, text_of_a_total, class_in_a_text, dtype_of_a_filled_array),
        *(dtype_of_a_product, digits_of_a_python_float, precision_of_a_product, single_or_double),
        *(division_by_a_python_zero, caught_division, class_of_a_number, inverted_flag),
        *(real_or_complex, bits_of_an_integer, arrays_of_either_dtype, integer_added_in_place),
        *(method_of_an_integer, large_integer, inverse_by_a_power, class_in_a_pattern),
        *(chained_comparison, index_among_floats, entry_of_a_mixed_tuple),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_the_type_of_each_path_shows(function):
    compiled = srcad.jit(function, backend="numpy")
    for x in POINTS:
        assert outcome(compiled, x) == outcome(function, x)


def test_a_returned_number_keeps_its_type():
    compiled = srcad.jit(returned_number, backend="numpy")
    for x in POINTS:
        assert repr(compiled(x)) == repr(returned_number(x))


def test_a_mean_of_nothing_raises():
    def mean(x):
        total, count = 0.0, 0
        for value in x:
            if value > 0:
                total, count = total + value, count + 1
        return total / count

    gradient = srcad.grad(mean, backend="numpy")
    assert gradient(POINTS[0]).tolist() == [0.25, 0.0, 0.25, 0.25, 0.25]
    with pytest.raises(ZeroDivisionError, match="return total / count"):
        gradient(POINTS[1])


def test_a_running_total_has_no_branch_on_its_type():
    def root(x):
        total = 0
        for value in x:
            total += value * value
        return np.sqrt(2 * total + 1) * np.sum(x * total)

    assert " if " not in srcad.jit(root).source(POINTS[0]).partition("def root")[2]


@pytest.mark.parametrize(
    "use",
    [
        lambda items: np.asarray(items, dtype=None),
        lambda items: np.array(object=items),
        lambda items: np.r_[0, items],
        lambda items: np.arange(5).dot(items),
        lambda items: np.maximum.accumulate(items),
        lambda items: np.arange(5)[items],
        lambda items: operator.iadd(np.arange(5), items),
    ],
)
def test_every_way_to_pass_a_list_keeps_its_integers(use):
    def f(x):
        return use([max(3, value) for value in x])

    assert repr(srcad.jit(f, backend="numpy")(POINTS[0])) == repr(f(POINTS[0]))


def test_only_the_narrow_path_is_refused_where_types_cannot_be_kept_apart():
    def f(x):
        start = 1 if x[0] < 0 else 2.5
        rows = [np.full(2, start) for _ in range(3000)]
        rows[7][0] = 0.5
        return rows[7][0] * x[1]

    compiled = srcad.jit(f, backend="numpy")
    assert compiled(POINTS[0]) == f(POINTS[0])
    with pytest.raises(srcad.UnsupportedError, match="cannot be kept apart"):
        compiled(POINTS[1])
