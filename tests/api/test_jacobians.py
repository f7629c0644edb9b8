"""Dense and sparse Jacobians and Hessians. A sparse one equals the dense one on every call."""

import importlib.util
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import srcad

X = np.linspace(0.3, 1.7, 40)


def by_jvp(f, x, *rest):
    constants = [None] * len(rest)
    columns = [
        srcad.jvp(f, (x, *rest), (unit.reshape(x.shape), *constants), backend="numpy")[1]
        for unit in np.eye(x.size)
    ]
    return np.reshape(columns, (x.size, -1)).T


def stencil(x):
    grid = x.reshape(5, 8)
    return np.roll(grid, 1, 0) * np.sin(grid) + np.diff(grid, axis=1, append=0.0) ** 2


def in_place(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = x[i] * x[i - 1] if x[i] > 1.0 else np.cos(x[i])
    return y


def arrow(x):
    return np.concatenate([[np.sum(x**2)], x[1:] * x[0]])


def assembled(x):
    y, ends = np.zeros(len(x)), np.arange(len(x) - 1) // 2
    np.add.at(y, ends, x[1:] ** 2)
    return y + (np.arange(1.0, 17.0).reshape(4, 4) @ x.reshape(4, 10)).ravel()


def through_lists(x):
    rows = []
    for i in range(0, len(x), 4):
        rows.append(np.cumsum(x[i : i + 4] ** 2))
    return np.concatenate(rows)


FUNCTIONS = [stencil, in_place, arrow, assembled, through_lists]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_all_ways_agree(f, backend):
    expected = by_jvp(f, X)
    matrix = srcad.jacobian(f, sparse=True, backend=backend)(X)
    assert type(matrix) is scipy.sparse.csr_array
    matrix.check_format()
    assert_allclose(matrix.toarray(), expected, atol=1e-13)
    assert matrix.nnz == np.count_nonzero(expected)
    for mode in ("forward", "reverse") if backend == "numpy" else ():
        dense = srcad.jacobian(f, mode=mode, backend=backend)(X)
        assert_allclose(dense.reshape(expected.shape), expected, atol=1e-13)
        matrix = srcad.jacobian(f, mode=mode, sparse=True, backend=backend)(X)
        assert_allclose(matrix.toarray(), expected, atol=1e-13)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_sparse_hessians(f):
    def energy(x):
        return np.sum(np.sin(np.ravel(f(x))[1:]))

    expected = by_jvp(srcad.grad(energy), X)
    matrix = srcad.hessian(energy, sparse=True, backend="numpy")(X)
    assert_allclose(matrix.toarray(), expected, atol=1e-10)
    assert matrix.nnz <= 1.1 * np.count_nonzero(expected)


def test_no_entry_is_dropped_when_the_world_changes(backend):
    def f(x, picks):
        y = x[picks] * x
        for i in range(len(x)):
            if x[i] > 1.0:
                y[i] += x[i - 2] ** 2
        return np.where(x > 0.5, y, x[::-1]) + x[np.argmax(x)]

    sparse = srcad.jacobian(f, sparse=True, backend=backend)
    picks = np.arange(40)

    def check(x):
        matrix = sparse(x, picks[: len(x)])
        assert_allclose(matrix.toarray(), by_jvp(f, x + 0.0, picks[: len(x)]), atol=1e-13)
        matrix.indices[:], matrix.data[:] = 0, 0.0  # the next result owes nothing to this one

    check(np.zeros(40) + np.eye(40)[0] * 1e-3)
    check(X)
    check(X)
    picks[:10] = np.arange(10)[::-1]
    check(X)
    check(X[::-1].copy())
    check(X[:20])


def test_a_start_of_zeros_keeps_its_entries():
    matrix = srcad.jacobian(lambda x: x * np.roll(x, 1), sparse=True, backend="numpy")(np.zeros(9))
    assert matrix.nnz == 18


def test_a_large_hessian_with_a_dense_row(backend):
    def energy(x):
        return np.sum((x[1:] - x[0]) ** 4) + np.sum((x[2:] - x[1:-1]) ** 2)

    hessian, count = srcad.hessian(energy, sparse=True, backend=backend), 200_000
    x = np.linspace(0.0, 1.0, count)
    hessian(x[:9])
    tracemalloc.start()
    matrix = hessian(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix.nnz == 5 * count - 6 and peak < 400 * matrix.nnz
    assert_allclose(matrix @ np.cos(x), srcad.hvp(energy, backend="numpy")(x, np.cos(x)), atol=1e-6)


@pytest.mark.parametrize("sparse", [False, True])
def test_values_and_auxiliary_results_in_trees(sparse, backend):
    def f(p, x):
        return {"y": p["scale"] * x**2, "count": len(x), "sum": x.sum() * p["shift"]}, x[0]

    p = {"scale": np.float32(2.0), "shift": np.ones(2)}
    both = srcad.value_and_jacobian(f, (0, 1), has_aux=True, sparse=sparse, backend=backend)
    (value, aux), blocks = both(p, X)
    assert value["count"] == 40 and aux == X[0] and blocks["count"] is None

    def dense(block):
        return block.toarray() if sparse else block

    assert_allclose(dense(blocks["y"][1]), np.diag(4 * X))
    assert_allclose(dense(blocks["y"][0]["scale"]).ravel(), X**2)
    assert_allclose(dense(blocks["sum"][0]["shift"]), np.eye(2) * X.sum())
    assert not dense(blocks["y"][0]["shift"]).any()


def test_a_hessian_with_an_auxiliary_result():
    hessian, aux = srcad.hessian(lambda x: (np.sum(x**3), {"n": 1}), has_aux=True)(X)
    assert_allclose(hessian, np.diag(6 * X))
    assert aux == {"n": 1}


@pytest.mark.parametrize("sparse", [False, True])
def test_effects_happen_once(sparse, capsys):
    rng = np.random.default_rng(0)

    def f(x):
        print("called")
        return x * rng.normal(size=len(x))

    value, matrix = srcad.value_and_jacobian(f, sparse=sparse, backend="numpy")(X)
    assert capsys.readouterr().out == "called\n"
    assert_allclose(matrix.toarray() if sparse else matrix, np.diag(value / X))


def test_a_custom_rule_decides_the_pattern():
    def odd(x):
        return x * 1.0

    srcad.defvjp(odd)(lambda d_out, out, x: (np.roll(d_out, 1),))
    matrix = srcad.jacobian(odd, sparse=True, backend="numpy")(X)
    assert_allclose(matrix.toarray(), np.roll(np.eye(40), 1, axis=1))


def test_a_product_with_a_sparse_matrix_keeps_its_pattern(backend):
    band = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(40, 40)).tocsr()
    matrix = srcad.jacobian(lambda x: band @ x**2, sparse=True, backend=backend)(X)
    assert_allclose(matrix.toarray(), band.toarray() * 2 * X)
    assert matrix.nnz == band.nnz


def test_sparse_needs_scipy(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match="needs SciPy"):
        srcad.jacobian(stencil, sparse=True)


def peaks(p, t):
    model = 0.0
    for k in range(2):
        height, width = p[2 * k : 2 * k + 2]
        model = model + height * np.exp(-((t / width) ** 2))
    return model - p[-1]


def springs(x, ends):
    points = x.reshape(-1, 2)
    return np.sqrt(np.sum((points[ends] - points[1:]) ** 2, axis=1))


def linear_layer(x, matrix):
    return np.tanh(matrix @ x)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (peaks, (X[:4], X)),
        (springs, (X**2, np.arange(19) // 2)),
        (springs, (X[:6] ** 2, np.arange(2))),
        (linear_layer, (X[:9], np.cos(np.outer(X, X[:9])))),
    ],
)
def test_forward_directions_in_each_form(f, args, backend):
    got = srcad.jacobian(f, mode="forward", backend=backend)(*args)
    assert_allclose(got, by_jvp(f, *args), atol=1e-13)
    assert got.flags.c_contiguous
