"""Krylov solvers and `eigsh`, on matrices and linear operators. SciPy's iterations give values."""

from __future__ import annotations

from types import NoneType
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import linalg

from srcad.library.numpy.fallbacks import check_followed, leave_to_numpy
from srcad.library.python.numbers import constant
from srcad.library.scipy.delegating import compiled, integer_in, run, vector_in
from srcad.library.scipy.solvers import real_vector, refuse_options, solver
from srcad.library.scipy.sparse_entries import SPARSE, kept, settled
from srcad.library.scipy.standins import is_stand_in
from srcad.library.tools import UnsupportedError, add_rule, host, implements, refuse
from srcad.library.tools.interpreter import linearize, registry
from srcad.library.tools.solvers import solved, stage

_KIND = "a `LinearOperator`"


def _undefined(x: Any) -> Any:
    raise NotImplementedError("rmatvec is not defined")


@registry.stands_for(linalg.LinearOperator, is_frozen=True)
class _Operator:
    __array_ufunc__ = None

    def __init__(
        self, shape: Any, matvec: Any, rmatvec: Any, dtype: Any, matmats: Any = (None, None)
    ) -> None:
        """`matmats` take a whole matrix, forwards and backwards."""
        self.shape, self.ndim, self._given_dtype = (shape[0], shape[1]), 2, dtype
        self._forward, self._backward = matvec, rmatvec
        self._matmat, self._rmatmat = matmats

    def __reduce__(self) -> Any:
        given = self.shape, self._forward, self._backward, self._matmat, self._given_dtype
        return linalg.LinearOperator, given

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and self._given_dtype is not None:
            return np.dtype(self._given_dtype)
        return leave_to_numpy(_KIND, f"`{name}`")

    def matvec(self, x: Any) -> Any:
        x = np.asarray(x)
        if len(x) != self.shape[1] or x.size != len(x):
            raise ValueError("dimension mismatch")
        return np.asarray(self._forward(x)).reshape((self.shape[0], *x.shape[1:]))

    def matmat(self, x: Any) -> Any:
        if self._matmat is not None:
            if np.ndim(x) != 2 or len(x) != self.shape[1]:
                raise ValueError("dimension mismatch")
            return np.asarray(self._matmat(np.asarray(x)))
        return np.concatenate([self.matvec(column[:, None]) for column in np.asarray(x).T], axis=1)

    def rmatvec(self, x: Any) -> Any:
        return self.H.matvec(x)

    def rmatmat(self, x: Any) -> Any:
        return self.H.matmat(x)

    def adjoint(self) -> Any:
        return self.H

    def transpose(self) -> Any:
        return self.T

    def dot(self, x: Any) -> Any:
        if isinstance(x, linalg.LinearOperator):
            shape = self.shape[0], x.shape[1]
            return _composed(shape, lambda v: self @ (x @ v), lambda v: x.H @ (self.H @ v))
        if np.ndim(x) == 0:
            return self * x
        is_column = np.ndim(x) == 1 or np.shape(x)[1] == 1
        return self.matvec(x) if is_column else self.matmat(x)

    __call__ = __matmul__ = dot

    def __mul__(self, x: Any) -> Any:
        if isinstance(x, linalg.LinearOperator) or np.ndim(x):
            return self.dot(x)
        return _composed(self.shape, lambda v: x * (self @ v), lambda v: np.conj(x) * (self.H @ v))

    def __rmul__(self, x: Any) -> Any:
        if np.ndim(x):
            return self.__rmatmul__(x)
        return self * x

    def __rmatmul__(self, x: Any) -> Any:
        return self.T.dot(np.asarray(x).T).T

    def __neg__(self) -> Any:
        return self * -1.0

    def __truediv__(self, x: Any) -> Any:
        return self * (1.0 / x)

    def __pow__(self, p: Any) -> Any:
        if not isinstance(p, int):
            return leave_to_numpy(_KIND, "a power")
        if self.shape[0] != self.shape[1] or p < 0:
            raise ValueError("expected a square operator and a non-negative integer")
        forward, backward = _repeated(self, p), _repeated(self.H, p)
        return _composed(self.shape, forward, backward, self._given_dtype)

    def __add__(self, x: Any) -> Any:
        return _composed(self.shape, lambda v: self @ v + x @ v, lambda v: self.H @ v + x.H @ v)

    def __sub__(self, x: Any) -> Any:
        return self + -x

    @property
    def H(self) -> Any:
        backward = _undefined if self._backward is None else self._backward
        matmats = self._rmatmat, self._matmat
        return _Operator(self.shape[::-1], backward, self._forward, self._given_dtype, matmats)

    @property
    def T(self) -> Any:
        return _composed(
            self.shape[::-1],
            lambda v: np.conj(self.H @ np.conj(v)),
            lambda v: np.conj(self @ np.conj(v)),
            self._given_dtype,
        )


def _repeated(A: Any, count: Any) -> Any:
    def apply(v: Any) -> Any:
        v = np.array(v)
        for _ in range(count):
            v = A @ v
        return v

    return apply


def _composed(shape: Any, forward: Any, backward: Any, dtype: Any = None) -> Any:
    """From other operators, which take matrices as well as vectors."""
    return _Operator(shape, forward, backward, dtype, (forward, backward))


@solver(linalg.LinearOperator)
def operator(
    shape: Any, matvec: Any, rmatvec: Any = None, matmat: Any = None, dtype: Any = None
) -> Any:
    check_followed(_KIND)
    made = _Operator(shape, matvec, rmatvec, dtype, (matmat, None))
    if dtype is None:  # SciPy learns it from this call, which may have effects
        made.matvec(np.zeros(shape[1]))
    return made


@implements(linalg.aslinearoperator)
def as_operator(A: Any) -> Any:
    if isinstance(A, linalg.LinearOperator):
        return A
    check_followed(_KIND)
    return _Operator(A.shape, lambda v: A @ v, lambda v: np.conj(np.conj(v).T @ A).T, A.dtype)


def _product(A: Any, like: Any) -> Any:
    """Staged."""
    return stage(lambda x: np.broadcast_to(real_vector(A @ x), x.shape), like)


def _for_scipy(A: Any, like: Any) -> Any:
    if isinstance(A, SPARSE):
        return kept(settled(A))
    if type(A) is np.ndarray:
        return constant(A)
    if not is_stand_in(A):
        return A
    return _as_operator(_product(A, like), len(like))


def _as_operator(product: Any, n: Any) -> Any:
    return run(linalg.LinearOperator, (n, n), compiled(product), dtype=np.float64)


def _iterated(method: Any, matrix: Any, b: Any, options: Any) -> Any:
    """A derivative's solve. It aims higher than the user asked, and settles for what was asked."""
    size = np.linalg.norm(b)
    if size == 0 or not np.isfinite(size):
        return b * size
    unit, asked = b / size, options.get("rtol", 1e-5)
    x = method(matrix, unit, **{**options, "rtol": min(asked, 1e-9), "maxiter": None})[0]
    if not np.linalg.norm(matrix @ x - unit) <= max(100.0 * asked, 1e-8):
        raise UnsupportedError(
            f"cannot differentiate through `{method.__name__}`: its derivative did not converge"
        )
    return x * size


def _inverse(method: Any, systems: Any, b: Any) -> Any:
    """`systems` has an operator and its options, and then its transpose and its options."""
    return host(
        _iterated, (method, systems[0][0], b, systems[0][1]), like=(b.shape, b.dtype)
    ).copy()


def _shift(method: Any, systems: Any, residual: Any) -> Any:
    """Zero, with the derivatives of `_inverse`: a step of Newton's that stays where it is."""
    return np.zeros_like(residual)


def _inverse_jvp(tangents: Any, x: Any, method: Any, systems: Any, b: Any) -> Any:
    return _inverse(method, systems, tangents[2])


def _inverse_vjp(d_x: Any, x: Any, method: Any, systems: Any, b: Any) -> Any:
    return None, None, _inverse(method, systems[::-1], d_x)


add_rule(_inverse, jvp=_inverse_jvp, vjp=_inverse_vjp)
add_rule(_shift, jvp=_inverse_jvp, vjp=_inverse_vjp)


def _as_found(problem: Any) -> Any:
    return problem[0], (), problem[1]


def _declare_krylov(method: Any) -> None:
    has_absolute_tolerance = method is not linalg.minres

    @solver(method)
    def krylov(A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Any) -> Any:
        refuse_options(
            method.__name__, **{n: options.get(n) for n in ("callback", "shift", "show")}
        )
        if np.asarray(b).dtype.char not in "dl":
            refuse(f"cannot differentiate `{method.__name__}` except for real doubles")
        b = real_vector(b)
        if A.shape[0] != len(b) or A.shape[1] != len(b):
            raise ValueError("Shapes of A and b are incompatible")
        product, inner = _product(A, b), _for_scipy(M, b)
        found = run(method, _for_scipy(A, b), b, x0, M=inner, **options)
        status = integer_in(found, 1)

        def model(fixed: Any, answer: Any, notes: Any, order: int, moves: Any) -> Any:
            (x,), _, product, _, rtol, inner = fixed
            transposed = stage(lambda v: linearize(product, (x,))[2](v)[0], x)
            own = {"rtol": rtol, "atol": 0.0} if has_absolute_tolerance else {"rtol": rtol}
            forward = _as_operator(product, len(x)), run(dict, **own, M=inner)
            # The preconditioner's transpose is not known, but any guess is only slower.
            systems = forward, (_as_operator(transposed, len(x)), forward[1])

            def solution(problem: Any) -> Any:
                w = x
                for _ in (None,) * order:
                    w = w - _shift(method, systems, problem[2](w) - problem[3])
                return (w,)

            return solution

        problem = (
            (vector_in(found, 0, b),),
            status == 0,
            product,
            b,
            options.get("rtol", 1e-5),
            inner,
        )
        return solved(method.__name__, _as_found, model, problem)[0][0], status


for _name in ("cg", "minres", "gmres", "lgmres", "gcrotmk", "bicgstab", "cgs", "tfqmr"):
    _declare_krylov(getattr(linalg, _name))


def _bordered_solve(matrices: Any, value: Any, vector: Any, b: Any) -> Any:
    """Newton's system for one eigenpair, which is singular if the eigenvalue is repeated."""
    A, M = matrices
    n = len(vector)
    M = scipy.sparse.identity(n) if M is None else M
    border = M @ vector
    if any(isinstance(each, linalg.LinearOperator) for each in (A, M)):

        def product(z: Any) -> Any:
            return np.append(A @ z[:n] - value * (M @ z[:n]) + z[n] * border, border @ z[:n])

        system = linalg.LinearOperator((n + 1, n + 1), product, dtype=float)
    else:
        shifted = scipy.sparse.csr_array(A) - value * scipy.sparse.csr_array(M)
        blocks = [[shifted, border[:, None]], [border[None, :], None]]
        system = scipy.sparse.bmat(blocks, "csc")

    def solve(b: Any) -> Any:
        if scipy.sparse.issparse(system):
            return linalg.spsolve(system, b)
        return linalg.minres(system, b, rtol=1e-14, maxiter=20 * n)[0]

    generic = np.append(np.cos(np.arange(n) ** 2.0), 0.0)
    answer = solve(generic)
    growth = np.linalg.norm(answer[:n]) * np.linalg.norm(system @ generic) / (generic @ generic)
    if not (growth < 1e11 and np.linalg.norm(system @ answer - generic) < 1e-5 * n**0.5):
        raise UnsupportedError(
            "cannot differentiate through `eigsh`: an eigenvalue is repeated, so the Jacobian is "
            "singular"
        )
    return solve(b)


def _bordered(matrices: Any, value: Any, vector: Any, b: Any) -> Any:
    return host(_bordered_solve, (matrices, value, vector, b), like=(b.shape, b.dtype)).copy()


def _bordered_shift(matrices: Any, value: Any, vector: Any, residual: Any) -> Any:
    return np.zeros_like(residual)


def _bordered_jvp(tangents: Any, x: Any, matrices: Any, value: Any, vector: Any, b: Any) -> Any:
    return _bordered(matrices, value, vector, tangents[3])


def _bordered_vjp(d_x: Any, x: Any, matrices: Any, value: Any, vector: Any, b: Any) -> Any:
    return None, None, None, _bordered(matrices, value, vector, d_x) if np.any(d_x != 0) else d_x


add_rule(_bordered, jvp=_bordered_jvp, vjp=_bordered_vjp)
add_rule(_bordered_shift, jvp=_bordered_jvp, vjp=_bordered_vjp)


@solver(linalg.eigsh)
def eigsh(
    A: Any, k: Any = 6, M: Any = None, *args: Any, return_eigenvectors: Any = True, **options: Any
) -> Any:
    refuse_options(
        "eigsh", OPinv=options.get("OPinv") is not None, Minv=options.get("Minv") is not None
    )
    like = np.zeros(A.shape[0])
    products = _product(A, like), None if isinstance(M, NoneType) else _product(M, like)
    matrices = _for_scipy(A, like), _for_scipy(M, like)
    given = matrices[0], k, matrices[1], *args
    found = run(linalg.eigsh, *given, **options)
    count = min(k, len(like))
    values = vector_in(found, 0, np.zeros(count))
    vectors = vector_in(found, 1, np.zeros(len(like) * count)).reshape(len(like), count)
    if not return_eigenvectors:  # SciPy then gives them in another order
        bare = vector_in(
            run(linalg.eigsh, *given, return_eigenvectors=False, **options), None, values
        )
        places = np.argsort(values)[np.argsort(np.argsort(bare))]
        values, vectors = values[places], vectors[:, places]

    def model(fixed: Any, answer: Any, notes: Any, order: int, moves: Any) -> Any:
        return lambda problem: _eigenpairs(problem[2], fixed[3], fixed[0], order)

    answer = solved("eigsh", _as_found, model, ((values, vectors), True, products, matrices))[0]
    return answer if return_eigenvectors else answer[0]


def _eigenpairs(products: Any, matrices: Any, pairs: Any, order: int) -> Any:
    """Rayleigh's quotient is exact to a higher order than its vector, so a first derivative of the
    eigenvalues needs no solve."""
    values, vectors = pairs
    moved_values, moved_vectors = np.zeros_like(values), np.zeros_like(vectors)
    for j in range(len(values)):
        v = vectors[:, j]
        for _ in (None,) * order:
            image, weighted = products[0](v), v if products[1] is None else products[1](v)
            value = (v @ image) / (v @ weighted)
            residual = np.append(image - value * weighted, 0.5 * (v @ weighted))
            v = v - _bordered_shift(matrices, values[j], vectors[:, j], residual)[:-1]
        moved_values[j], moved_vectors[:, j] = value, v
    return moved_values, moved_vectors
