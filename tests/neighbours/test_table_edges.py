"""Where the array that carries a table's derivative could part from what pandas computes."""

import numpy as np
import pytest
from differences import differences
from scipy import integrate

import srcad

pd = pytest.importorskip("pandas")
X = np.array([1.4, 0.55, -0.9, 0.3])
LEVELS = pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["u", "v"])

RIGHT = {
    "columns named by tuples": lambda x: pd.DataFrame({("a", 1): x, ("a", 2): 2 * x}),
    "a function as the key": lambda x: pd.Series(x).iloc[np.argsort],
    "small groups": lambda x: 1e9 * pd.Series(1e-9 * x).groupby([0, 0, 1, 1]).std(ddof=0),
    "an integral": lambda x: pd.Series(integrate.cumulative_trapezoid(pd.Series(x), X)),
    "added to an empty frame": lambda x: pd.concat([pd.DataFrame(), pd.DataFrame({"a": x})]),
    "vectorized": lambda x: pd.Series(np.vectorize(lambda a, b: a * b)(pd.Series(X), x)),
    "in a series": lambda x: pd.Series(np.polynomial.Polynomial(x)(pd.Series(X))),
    "order in memory": lambda x: pd.Series(pd.DataFrame({"a": x, "b": X}).to_numpy().ravel("K")),
    "crossed bounds": lambda x: pd.Series([1.0, 2.0, 3.0, 5.0]).clip(x + 2, x[::-1] + 1),
}
REFUSED = {
    "swapped levels": lambda x: pd.Series(x, LEVELS) * pd.Series(X, LEVELS).swaplevel(),
    "a row for each entry": lambda x: pd.Series(x).apply(lambda v: pd.Series([v, v * v])),
    "changes along rows": lambda x: pd.DataFrame(1 + 1e-9 * x.reshape(2, 2)).pct_change(axis=1),
}


def weighed(make):
    def total(x):
        entries = make(x).to_numpy().ravel()
        return np.nansum(entries * np.arange(1, entries.size + 1))

    return total


@pytest.mark.parametrize("name", RIGHT)
def test_gradient(name):
    f = weighed(RIGHT[name])
    expected = differences(f, X)
    np.testing.assert_allclose(srcad.grad(f, backend="numpy")(X), expected, atol=1e-6)


@pytest.mark.parametrize("name", REFUSED)
def test_refusal(name):
    with pytest.raises(srcad.UnsupportedError):
        srcad.grad(weighed(REFUSED[name]), backend="numpy")(X)


def test_a_squared_spread_curves_where_it_is_zero():
    hessian = srcad.hessian(lambda x: pd.Series(x).std() ** 2, backend="numpy")(np.ones(2))
    np.testing.assert_allclose(hessian, [[1.0, -1.0], [-1.0, 1.0]])


@pytest.mark.parametrize(
    "take", [lambda s: s.iloc[0], lambda s: s.loc["a"], lambda s: s["a"], lambda s: s.item()]
)
def test_a_write_reaches_an_array_in_a_column(take):
    u = np.ones(2)
    column = pd.Series({"a": u, "b": None})[:1]

    def f():
        take(column)[0] += 1
        return column.iat[0][0]

    compiled = srcad.jit(f, backend="numpy")
    assert [compiled(), compiled(), u[0]] == [2, 3, 3]
