"""Systems of equations: `fsolve`, `root` and `fixed_point`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from srcad.library.python.numbers import constant
from srcad.library.scipy.delegating import (
    Found,
    compiled,
    flag_in,
    integer_in,
    record_in,
    run,
    vector_in,
)
from srcad.library.scipy.implicit import Minimum, minimum_of, root_of
from srcad.library.scipy.optimize_newton import nearby_root
from srcad.library.scipy.solvers import (
    as_arguments,
    frozen,
    left_by,
    part_of,
    real_vector,
    refuse_options,
    require_kept,
    solver,
)
from srcad.library.tools import refuse
from srcad.library.tools.solvers import stage, stage_quietly, with_known_length

_CONVERGED = "The solution converged."


def _system(function: Any, jac: Any, x0: Any, args: Any, is_square: bool = True) -> Any:
    """The start, the staged residual, the staged Jacobian or None, and a check of the solution."""
    start, rest = constant(real_vector(with_known_length(np.ravel(x0)))), as_arguments(args)
    if jac is True:
        function, jac = part_of(function, 0), part_of(function, 1)

    def residual(x: Any) -> Any:
        miss = real_vector(function(x, *rest))
        if not is_square:
            return miss
        if len(miss) != len(x):
            raise TypeError("There is a mismatch between the input and output shape of 'func'.")
        return np.broadcast_to(miss, x.shape)

    staged, slopes = stage(residual, start), None
    if callable(jac):
        slopes = stage(lambda x: np.array(jac(x, *rest), np.float64, ndmin=2), start)
    start = left_by(residual, staged, start)
    return start, staged, slopes, lambda x: require_kept(residual, staged, x)


@solver(optimize.fsolve)
def fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: Any = 1.49012e-8,
    maxfev: Any = 0,
    **options: Any,
) -> Any:
    start, residual, slopes, check = _system(func, fprime, x0, args)

    def search(is_full: bool) -> Any:
        given = compiled(residual), start, (), compiled(slopes), is_full, col_deriv, xtol, maxfev
        return run(optimize.fsolve, *given, **options)

    x, is_done, status = start, False, 1
    if not options and not 0 < maxfev < 200 * (len(start) + 1):
        x, is_done = nearby_root(residual, start)
    if not full_output:
        if not is_done:
            x = vector_in(search(False), None, start)
        check(x)
        return root_of("fsolve", residual, x, is_done)
    if not is_done:
        found = search(True)
        x, status = vector_in(found, 0, start), integer_in(found, 2)
    check(x)
    x = root_of("fsolve", residual, x, status == 1)
    report = Found(lambda: record_in(search(True), 1, None), x, fvec=lambda: residual(x))
    return x.copy(), report, status, _CONVERGED if is_done else run(_message, search(True))


def _message(found: Any) -> Any:
    return found[3]


@solver(optimize.root)
def root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    refuse_options("root", callback=callback is not None)
    is_minpack = method.lower() in ("hybr", "lm")
    shape = (np.size(x0),) if is_minpack else np.shape(x0)
    shaped = fun if is_minpack else lambda x, *rest: fun(x.reshape(shape), *rest)
    start, residual, slopes, check = _system(shaped, jac, x0, args, method.lower() != "lm")

    def search() -> Any:
        given = compiled(residual), start, (), method, compiled(slopes), tol, None, options
        return run(optimize.root, *given)

    x, success, status = start, False, 1
    if method.lower() == "hybr" and all(name == "xtol" for name in options or {}):
        x, success = nearby_root(residual, start)
        if not success:
            found = search()
            x, success = vector_in(found, "x", start), flag_in(found, "success")
            status = integer_in(found, "status")
        check(x)
        x = root_of("root", residual, x, success)
        return Found(search, x, x=x, success=success, status=status, fun=residual(x))
    found = search()
    success = flag_in(found, "success")
    x = vector_in(found, "x", start)
    check(x)
    if method.lower() == "lm" and len(residual(x)) != len(x):
        squares = stage(lambda x: np.sum(residual(x) ** 2), x)
        x = minimum_of("root", Minimum(squares, None, None, None), x, success)
    else:
        x = root_of("root", residual, x, success)
    return Found(lambda: found, x, x=x.reshape(shape), success=success, fun=residual(x))


@solver(optimize.fixed_point)
def fixed_point(
    func: Any, x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: Any = "del2"
) -> Any:
    if method not in ("del2", "iteration"):
        refuse(f"`fixed_point` has no method {method!r}")
    guess = np.asarray(x0) * 1.0
    shape = np.shape(stage_quietly(lambda x: func(x, *args) + x, guess)(guess))
    x = constant(real_vector(np.broadcast_to(x0, shape)))

    def image(x: Any) -> Any:
        return real_vector(np.broadcast_to(func(x.reshape(shape), *args), shape))

    mapping = stage(image, x)
    step, is_done, count = frozen(mapping), False, 0
    while not is_done:
        if count >= maxiter:
            raise RuntimeError(f"Failed to converge after {maxiter} iterations")
        following = step(x)
        if method == "del2":  # Aitken's extrapolation
            third = step(following)
            bend = third - 2.0 * following + x
            following = np.where(bend != 0, x - (following - x) ** 2 / bend, third)
        is_done = bool(np.all(np.abs(np.where(x != 0, (following - x) / x, following)) < xtol))
        x, count = following, count + 1
    return root_of("fixed_point", stage(lambda x: mapping(x) - x, x), x, True).reshape(shape)
