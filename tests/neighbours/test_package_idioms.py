"""What published packages do around their numerics, restated without the packages."""

import bisect
import datetime
import heapq
import re
import zlib
from fractions import Fraction

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.stats
from differences import differences

import srcad
from srcad.frontend.model import deferring

X = np.array([0.7, -1.3, 2.1, 0.4])
DATA = np.array([1.0, 2.0, 0.5, 3.0])


def function_attribute_set_later_in_a_loop(x):
    def event(t):
        return t

    for _ in range(int(x[2]) + 1):
        x = x * getattr(event, "gain", 1.0)
        event.gain = 3.0
    return np.sum(x)


def function_attribute_set_on_one_path(x):
    def event(t):
        return t

    if x[0] > 0:
        event.gain = x[1]
    return x[2] * getattr(event, "gain", 1.0)


def writeable_copy(x):
    y = x.reshape(2, 2).copy() if x[0] > 0 else x.reshape(2, 2)
    y.flags.writeable = True
    return np.sum(y**2) if y.T.flags.writeable else 0.0


class Tagged(np.ndarray):
    def __new__(cls, values):
        values = np.array(values, dtype=float)
        if len(values) == 3:
            values = np.array([0.0, *values])
        return super().__new__(cls, values.shape, float, values)


def subclass_over_a_buffer(x):
    return np.sum(np.asarray(Tagged(x)) ** 3)


def unique_columns(x):
    table = np.array([[x[0], x[1], x[0]], [x[2], x[3], x[2]]])
    columns, inverse, counts = np.unique(table, return_inverse=True, return_counts=True, axis=1)
    return np.sum(columns**2 * counts) + columns[0, inverse[1]]


def masked_observations(x):
    seen = np.ma.array(DATA[:2])
    if np.any(np.ma.getmask(seen)):
        return 0.0
    return np.sum(np.linalg.solve(x.reshape(2, 2), np.dot(np.eye(2), seen - x[:2])) ** 2)


def tidied_sparse_matrix(x):
    entries = np.append(x[0] - 0.7, x[1:])
    matrix = scipy.sparse.coo_matrix((entries, ([0, 0, 1, 1], [0, 1, 1, 1])), shape=(2, 2))
    matrix.eliminate_zeros()
    matrix.sum_duplicates()
    return np.sum((matrix.tocsr() @ DATA[:2]) ** 2)


def count_after_tidying(x):
    matrix = scipy.sparse.coo_matrix((x, ([0, 0, 1, 1], [0, 1, 1, 1])), shape=(2, 2))
    before = matrix.nnz
    matrix.sum_duplicates()
    return x[0] * (10 * before + matrix.nnz)


def changed_before_the_run_is_repeated(x):
    matrix = scipy.sparse.csr_matrix(DATA.reshape(2, 2))
    matrix.setdiag(7.0)
    return np.sum(matrix @ x[:2]) * (zlib.crc32(b"a") % 5 + 1)  # only a run can tell its type


class Fitted(scipy.stats.rv_continuous):
    def spread(self, sample):
        return self.a + np.std(sample)


FITTED = Fitted(a=2.0)


def method_added_to_a_distribution(x):
    return FITTED.spread(x) ** 2


def default_lapack_driver(x):
    return scipy.linalg.lstsq(np.vander(x, 2), DATA, lapack_driver="gelsd")[0][0]


class Metres(float):
    pass


SPAN = Metres(2.5)


def subclass_of_float(x):
    return np.sum(x * SPAN) + SPAN / x[0] + x[2] ** SPAN


THIRD = Fraction(1, 3)


def fractions_and_floats(x):
    return THIRD * x[0] + x[1] / Fraction(2, 7) + x[2] ** THIRD + (1 - THIRD) ** float(x[3])


def grouped_by_identity(x):
    groups = {}
    for function, entry in zip((np.sin, subclass_of_float, np.sin), (x[0], x[1], x[2])):
        groups.setdefault(id(function), []).append(entry)
    return sum(np.prod(group) for group in groups.values())


def parsed_formula(x):
    counts = dict(re.compile(r"([A-Z])(\d)").findall("H2O1"))
    return x[0] ** int(counts["H"]) * x[1] ** int(counts["O"])


def write_to_a_broadcast_that_is_not_reached(x):
    entries, _ = np.broadcast_arrays(2 * x, 1.0)
    if np.any(entries > 10):
        entries[entries > 10] = np.nan
    return np.sum(entries**2)


def slice_with_a_chosen_end(x):
    y = x * x
    y[1 : -1 if x[0] > 0 else None] *= 2
    return np.sum(y[..., : None if x[0] > 0 else 2])


NOON = datetime.datetime(2020, 6, 1, 12)


def fields_of_a_time(x):
    return x[0] ** NOON.utctimetuple().tm_mon


def private_helpers_of_scipy(x):
    spectrum = scipy.signal.stft(np.tile(x, 2), nperseg=4)[2]
    return np.sum(np.abs(spectrum) ** 2) + scipy.linalg.solve_circulant(x, DATA)[0]


def blas_and_lapack(x):
    blas, lapack = scipy.linalg.blas, scipy.linalg.lapack
    a, product = x.reshape(2, 2), np.eye(2)
    blas.dgemm(2.0, a, a, 3.0, product.T, trans_b=1, overwrite_c=True)
    factor, info = lapack.dpotrf(product, lower=1)
    solved = lapack.dpotrs(factor, x[:2], lower=1)[0], lapack.dtrtrs(factor, x[2:], 1, 1)[0]
    return blas.ddot(*solved) + info + blas.dnrm2(blas.zgemm(1j, a, a + 1j, trans_b=2).real[0])


def kept_in_order(x):
    ordered = []
    for entry in x:
        bisect.insort(ordered, entry)
    return ordered[1] * next(heapq.merge(ordered[2:], [3 * x[3], 5.0]))


def ragged_settings(x):
    return x[0] * len(np.asarray([[1.0, 2.0], 3.0], dtype=object))


def missing_entry(x):
    return np.nansum(np.array([x[0], None, x[1]], dtype=float) ** 2) + x[2].is_integer()


CURVE = scipy.interpolate.interp1d([-2, 0, 1, 3], [DATA, DATA**2], "cubic")


def tabulated(x):
    stairs = scipy.interpolate.interp1d(DATA, x, "previous")([0.7, 2.5])
    (length,) = scipy.linalg.get_blas_funcs(("nrm2",), (x,))
    return CURVE(x)[1] @ DATA + length(stairs)


class Plugin:
    def energy(self, x):
        return np.sum(x**3)


Plugin.__module__ = "builtins"  # as `exec` leaves it in a namespace with no name
PLUGIN = Plugin()


def class_from_a_nameless_module(x):
    return PLUGIN.energy(x)


@pytest.mark.parametrize(
    "function",
    [
        fractions_and_floats,
        grouped_by_identity,
        parsed_formula,
        kept_in_order,
        ragged_settings,
        missing_entry,
        tabulated,
        blas_and_lapack,
        slice_with_a_chosen_end,
        fields_of_a_time,
        private_helpers_of_scipy,
        write_to_a_broadcast_that_is_not_reached,
        class_from_a_nameless_module,
        function_attribute_set_later_in_a_loop,
        function_attribute_set_on_one_path,
        writeable_copy,
        subclass_over_a_buffer,
        unique_columns,
        masked_observations,
        tidied_sparse_matrix,
        count_after_tidying,
        changed_before_the_run_is_repeated,
        method_added_to_a_distribution,
        default_lapack_driver,
        subclass_of_float,
    ],
)
def test_agrees_with_differences(function):
    compiled = srcad.value_and_grad(function, backend="numpy")
    for x in (X, X * [-1, 1, 1, 1]):
        value, gradient = compiled(x)
        slopes = differences(function, x)
        assert value == pytest.approx(function(x))
        assert gradient == pytest.approx(slopes, rel=1e-6, abs=1e-7)


def test_a_write_to_a_broadcast_is_refused_once_it_is_reached():
    with pytest.raises(srcad.UnsupportedError, match="write through the view"):
        srcad.grad(write_to_a_broadcast_that_is_not_reached, backend="numpy")(10 * X)


def test_a_costly_clause_is_compiled_when_a_run_first_enters_it(monkeypatch):
    monkeypatch.setattr(deferring, "_PATIENCE", 0)
    monkeypatch.setattr(deferring, "_LONG_CLAUSE", 1)

    def loss(x):
        total = x[1] ** 2
        if x[0] < 0:
            terms = []
            for k in range(2):  # which takes a second pass
                terms.append(np.tanh(x[k]))
            total = sum(terms)
        return total

    gradient = srcad.grad(loss, backend="numpy")
    assert gradient(X) == pytest.approx([0, 2 * X[1], 0, 0])
    assert "tanh" not in gradient.source(X)
    assert gradient(-X) == pytest.approx([*np.cosh(X[:2]) ** -2, 0, 0])


def test_a_clause_that_is_left_out_causes_no_refusal(monkeypatch):
    monkeypatch.setattr(deferring, "_PATIENCE", 0)
    monkeypatch.setattr(deferring, "_LONG_CLAUSE", 1)

    def loss(x):
        total = None
        if x[0] > 0:
            total = sum([x[k] ** 2 for k in range(2)])
        return total

    assert srcad.grad(loss, backend="numpy")(X) == pytest.approx([*2 * X[:2], 0, 0])


def test_no_rule_is_offered_for_making_a_masked_array():
    def loss(x):
        return np.ma.masked_less(x, 0).cumsum()[-1]

    with pytest.raises(srcad.UnsupportedError, match="cumsum") as refusal:
        srcad.grad(loss, backend="numpy")(X)
    assert "defvjp(np.ma" not in str(refusal.value)


def test_a_certain_error_keeps_the_message_that_the_data_shapes():
    def loss(x):
        message = f"bad {x[0]}"
        if x[1] < 0:
            message += "!"
        raise ValueError(message, 2 * x[0])

    with pytest.raises(ValueError, match=r"bad 0.7!.*1.4"):
        srcad.grad(loss, backend="numpy")(X)


def test_the_flag_of_a_read_only_view_is_not_guessed():
    def loss(x):
        return x[0] * np.diagonal(np.outer(x, x)).flags.writeable

    with pytest.raises(srcad.UnsupportedError, match="writeable"):
        srcad.grad(loss, backend="numpy")(X)


def _hides_its_variables(node):
    return eval("node")


def test_a_cycle_does_not_hide_the_cause_of_a_refusal():
    def loss(x):
        node = [x]
        node.append(node)
        return _hides_its_variables(node)[0].sum()

    with pytest.raises(srcad.UnsupportedError, match="eval"):
        srcad.grad(loss, backend="numpy")(X)
