"""What published packages do around their numerics, restated without the packages."""

import zlib

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats

import srcad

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


@pytest.mark.parametrize(
    "function",
    [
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
        slopes = [(function(x + h) - function(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
        assert value == pytest.approx(function(x))
        assert gradient == pytest.approx(slopes, rel=1e-6, abs=1e-7)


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
