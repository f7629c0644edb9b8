"""Adaptive Gauss-Kronrod quadrature: `quad` and its kin.

Each piece of the range is mapped to (0, 1), so the limits are parameters of the integrand. A
derivative is that of the rule, on intervals that suit the integrand's derivatives too.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import integrate

from srcad.library.python.numbers import constant
from srcad.library.scipy.delegating import compiled, record_in, run, vector_in
from srcad.library.scipy.integrate_explicit import as_tuples, table
from srcad.library.scipy.solvers import (
    EPSILON,
    as_arguments,
    as_complex,
    as_real,
    probed,
    real_number,
    real_vector,
    refuse_options,
    require_no_jump,
    solver,
)
from srcad.library.tools import UnsupportedError, add_rule, refuse
from srcad.library.tools.solvers import solved, stage, subroutine, switches

_MOST_INTERVALS = 600
_SHORT = 1.0 / 40.0


def _kronrod(n: int) -> Any:
    """Nodes in (0, 1), their weights, and those of the embedded Gauss rule, padded to 21.

    The added nodes are the roots of the polynomial of degree n + 1 that is orthogonal to all lower
    ones, with the Legendre polynomial of degree n as the weight.
    """
    x, w = legendre.leggauss(2 * n + 2)
    basis = legendre.legvander(x, n + 1)
    products = (basis[:, : n + 1] * (w * basis[:, n])[:, None]).T @ basis
    series = np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1.0)
    nodes, gauss = np.zeros(2 * n + 1), np.zeros(2 * n + 1)
    nodes[0::2] = np.sort(legendre.legroots(series).real)
    nodes[1::2], gauss[1::2] = legendre.leggauss(n)
    nodes = (nodes - nodes[::-1]) / 2.0
    weights = np.linalg.solve(legendre.legvander(nodes, 2 * n).T, 2.0 * np.eye(2 * n + 1)[0])
    return np.pad(np.array([nodes + 1.0, weights, gauss]) / 2.0, ((0, 0), (0, 20 - 2 * n)))


_RULES = as_tuples(np.array([_kronrod(10), _kronrod(7)]))  # as in QUADPACK: finite, infinite


class _Problem(NamedTuple):
    integrand: Any  # staged: from a piece's number and a point's distances from 0 and 1
    ends: Any
    is_infinite: Any  # for each piece
    epsabs: Any
    epsrel: Any
    limit: Any


def _point(piece: Any, u: Any) -> Any:
    return np.array([piece, u, 1.0 - u])


def _node(interval: Any, kind: Any, j: Any) -> Any:
    """A point, and the width that its weight multiplies.

    An interval is a piece, a width, and its distances from both ends, so that it can get as near
    to 1 as to 0. A short one at an end crowds its nodes there, which undoes a singular square root.
    """
    piece, width, before, after = interval[0], interval[1], interval[2], interval[3]
    x = table(_RULES)[kind, 0, j]
    left, right, stretch = x, 1.0 - x, width
    # Towards infinity that comes later, since a function may overflow far out.
    if before == 0 and width < (1e-3 if kind else _SHORT):
        left, right, stretch = x * x, 1.0 - x * x, 2.0 * width * x
    elif after == 0 and width < _SHORT:
        left, right, stretch = 1.0 - x * x, x * x, 2.0 * width * x
    return np.array([piece, before + width * left, after + width * right]), stretch


@subroutine
def _estimate(function: Any, interval: Any, kind: Any, total: Any, errors: Any) -> None:
    """Fill in the integral over one interval, and the error of each of its blocks."""
    rules, count = table(_RULES), 15 if kind else 21
    samples, gauss, spread = np.zeros((21, len(total))), np.zeros_like(total), np.zeros_like(total)
    total[:] = 0.0
    for j in range(count):
        point, stretch = _node(interval, kind, j)
        samples[j] = stretch * function(point)
        total += rules[kind, 1, j] * samples[j]
        gauss += rules[kind, 2, j] * samples[j]
    for j in range(count):
        spread += rules[kind, 1, j] * np.abs(samples[j] - total)
    ratio = np.minimum(200.0 * np.abs(total - gauss) / (spread + 1e-300), 1.0)
    error = spread * ratio * np.sqrt(ratio) + 2.0 * EPSILON * np.abs(total)
    errors[:] = _block_sizes(error, len(errors))


def _block_sizes(x: Any, blocks: int) -> Any:
    return np.sum(np.abs(x).reshape(blocks, len(x) // blocks), axis=1)


def _adapted(function: Any, problem: _Problem, size: Any, blocks: int, excused: Any) -> Any:
    """Halve the worst interval until each block of the integral is within the tolerance.

    Only the first block counts in a short interval at an end that is `excused`.
    """
    count = len(problem.is_infinite)
    room = max(problem.limit, count) + 1
    intervals, errors = np.zeros((room, 4)), np.zeros((room, blocks))
    parts, total, error = np.zeros((room, size)), np.zeros(size), np.zeros(blocks)
    intervals[:count, 0], intervals[:count, 1] = np.arange(count), 1.0
    worst, first_new, is_done, is_stuck = -1, 0, False, False
    while not (is_done or is_stuck):
        for place in range(first_new - (1 if worst >= 0 else 0), count):
            k = place if place >= first_new else worst
            kind = int(problem.is_infinite[int(intervals[k, 0])])
            _estimate(function, intervals[k], kind, parts[k], errors[k])
            is_first = intervals[k, 0] == 0 and intervals[k, 2] == 0
            is_last = intervals[k, 0] == len(problem.is_infinite) - 1 and intervals[k, 3] == 0
            if intervals[k, 1] < _SHORT and ((excused[0] and is_first) or (excused[1] and is_last)):
                errors[k, 1:] = 0.0
        total, error = np.sum(parts[:count], axis=0), np.sum(errors[:count], axis=0)
        # Terms that cancel leave their rounding, whatever was asked for.
        noise = 50.0 * EPSILON * _block_sizes(np.sum(np.abs(parts[:count]), axis=0), blocks)
        allowed = np.maximum(problem.epsabs + noise, problem.epsrel * _block_sizes(total, blocks))
        is_done = bool(np.all(error <= allowed))
        worst = int(np.argmax(np.max(errors[:count] / (allowed + 1e-300), axis=1)))
        half = 0.5 * intervals[worst, 1]
        is_sliver = half < 1e-12 * min(intervals[worst, 2], intervals[worst, 3]) + 1e-100
        is_stuck = count + 1 >= room or is_sliver or not np.sum(error) < np.inf
        if not (is_done or is_stuck):
            intervals[worst, 1] = half
            intervals[count] = intervals[worst]
            intervals[worst, 3] += half
            intervals[count, 2] += half
            first_new, count = count, count + 1
    return total, error[0], intervals[:count], is_done


def _solve(request: Any) -> Any:
    problem, size = request
    total, error, _, is_done = _adapted(problem.integrand, problem, size, 1, (False, False))
    return (total,), (error, is_done), True


def _model(request: Any, answer: Any, notes: Any, order: int, moves: Any) -> Any:
    (fixed, size), middle = request, _point(0.0, 0.5)
    function = stage(probed(fixed.integrand, order, moves), middle)
    # The derivatives may be singular where the integrand is not, so they need not be as exact.
    eased = fixed._replace(epsrel=max(fixed.epsrel, 1e-10), limit=max(fixed.limit, _MOST_INTERVALS))
    # A singularity that moves with its limit has a derivative in both, but in neither alone.
    moving_ends, intervals, is_done = [moves(end) for end in fixed.ends], np.zeros((0, 4)), False
    for attempt in range(2 if any(moving_ends) else 1):
        if not is_done:
            excused = [attempt > 0 and is_moving for is_moving in moving_ends]
            intervals, is_done = _adapted(function, eased, size * 2**order, 2**order, excused)[2:]
    if not is_done:
        raise UnsupportedError(
            "cannot differentiate this integral: that of its derivative did not converge"
        )
    sides = switches(fixed.integrand, moves, order)
    if sides is not None:
        lower = stage(probed(fixed.integrand, order - 1, moves), middle)
        for k in range(len(intervals)):
            _check_interval(sides, lower, intervals[k])

    def rule(request: Any) -> Any:
        total = np.zeros(size)
        for k in range(len(intervals)):
            kind = int(fixed.is_infinite[int(intervals[k, 0])])
            for j in range(15 if kind else 21):
                point, stretch = _node(intervals[k], kind, j)
                total += table(_RULES)[kind, 1, j] * stretch * request[0].integrand(point)
        return (total,)

    return rule


def _check_interval(sides: Any, function: Any, interval: Any) -> None:
    piece, width, before, after = interval[0], interval[1], interval[2], interval[3]
    margin = 0.0043 * width  # the plain rules come no nearer to the ends of the range
    require_no_jump(
        lambda u: sides(_point(piece, u)),
        lambda u: function(_point(piece, u)),
        margin if before == 0 else before,
        1.0 - (margin if after == 0 else after),
    )


def _breaks(a: Any, b: Any, points: Any) -> Any:
    """The points between the pieces, in order."""
    if points is None:
        return np.zeros(1 if np.isinf(a) and np.isinf(b) and a != b else 0)
    inner = np.unique(real_vector(points))
    inner = inner[(inner > min(a, b)) & (inner < max(a, b))]
    return (inner if a < b else inner[::-1]).copy()


def _integral(name: str, function: Any, a: Any, b: Any, points: Any, *tolerances: Any) -> Any:
    """Of a function that gives a real vector. Also its error, and whether that is small enough."""
    a, b = real_number(a), real_number(b)
    breaks = _breaks(a, b, points)

    def integrand(place: Any) -> Any:
        piece, u, rest = int(place[0]), place[1], place[2]
        low, high = (
            a if piece == 0 else breaks[piece - 1],
            b if piece == len(breaks) else breaks[piece],
        )
        if np.isinf(high) or np.isinf(low):
            start, far = (low, constant(high)) if np.isinf(high) else (high, constant(low))
            sign = np.float64(0.0 if low == high else 1.0 if far == np.inf else -1.0)
            x = (0.0 if low == high else start) + sign * rest / u
            stretch = (sign if np.isinf(high) else -sign) / (u * u)
        else:
            stretch = high - low
            x = low + stretch * u if u < 0.5 else high - stretch * rest
        return stretch * function(float(x))

    middle, is_infinite = _point(0.0, 0.5), np.zeros(len(breaks) + 1, bool)
    is_infinite[0] = np.isinf(a)
    is_infinite[-1] |= np.isinf(b)
    staged = stage(integrand, middle)
    problem = _Problem(staged, (a, b), is_infinite, *[constant(each) for each in tolerances])
    (total,), (error, is_done) = solved(name, _solve, _model, (problem, len(staged(middle))))
    return total, error, is_done


def _converged(name: str, total: Any, is_done: Any) -> Any:
    """`total`, which has derivatives only if it is done."""

    def as_it_is(problem: Any) -> Any:
        return (problem[0],), (), problem[1]

    return solved(name, as_it_is, lambda *_: lambda problem: problem[:1], (total, is_done))[0][0]


def _weight(name: Any, wvar: Any, a: Any, b: Any, x: Any) -> Any:
    if name in ("cos", "sin"):
        return np.cos(wvar * x) if name == "cos" else np.sin(wvar * x)
    power = (x - a) ** wvar[0] * (b - x) ** wvar[1]
    power = power * np.log(x - a) if name in ("alg-loga", "alg-log") else power
    return power * np.log(b - x) if name in ("alg-logb", "alg-log") else power


def _report(*args: Any) -> Any:
    return (integrate.quad(*args)[2:],)


@solver(integrate.quad)
def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: Any = 50,
    points: Any = None,
    weight: Any = None,
    wvar: Any = None,
    *,
    complex_func: Any = False,
) -> Any:
    if full_output:  # its report is of SciPy's intervals, and its length depends on them
        rest = epsabs, epsrel, limit, points, weight, wvar
        value, error = quad(func, a, b, args, 0, *rest, complex_func=complex_func)
        plain = stage(lambda x: real_number(func(x, *as_arguments(args))), 0.0)
        return value, error, *record_in(run(_report, compiled(plain), a, b, (), 1, *rest), 0, None)
    if weight not in (None, "cos", "sin", "alg", "alg-loga", "alg-logb", "alg-log"):
        refuse(f"cannot differentiate `quad` with the `weight` {weight!r}")
    if complex_func:
        both = a, b, args, 0, epsabs, epsrel, limit, points, weight, wvar
        real, real_error = quad(lambda *given: np.real(func(*given)), *both)
        imaginary, error = quad(lambda *given: np.imag(func(*given)), *both)
        return real + 1j * imaginary, real_error + 1j * error
    if epsabs <= 0 and epsrel < 50 * EPSILON:
        raise ValueError("If 'epsabs'<=0, 'epsrel' must be greater than 50*(machine epsilon).")
    if points is not None and (np.isinf(a) or np.isinf(b)):
        raise ValueError("Infinity inputs cannot be used with break points.")
    plain = stage(lambda x: real_number(func(x, *as_arguments(args))), 0.0)

    def weighted(x: Any) -> Any:
        return np.array([plain(x) if weight is None else plain(x) * _weight(weight, wvar, a, b, x)])

    total, error, is_done = _integral("quad", weighted, a, b, points, epsabs, epsrel, limit)
    found = constant(np.array([total[0], error]))
    if not is_done:  # SciPy extrapolates, and warns if that fails too
        given = compiled(plain), a, b, (), 0, epsabs, epsrel, limit, points, weight, wvar
        found = vector_in(run(integrate.quad, *given), None, found)
        is_done = bool(found[1] <= max(epsabs, epsrel * abs(found[0]), 1e-10 * abs(found[0])))
    return float(_converged("quad", _valued(total, found[:1]), is_done)[0]), float(found[1])


def _valued(x: Any, value: Any) -> Any:
    """`value`, with the derivatives of `x`."""
    return value.copy()


add_rule(_valued, jvp=lambda tangents, out, x, value: tangents[0])


@solver(integrate.quad_vec)
def quad_vec(
    f: Any,
    a: Any,
    b: Any,
    epsabs: Any = 1e-200,
    epsrel: Any = 1e-8,
    norm: Any = "2",
    cache_size: Any = 1e8,
    limit: Any = 10000,
    workers: Any = 1,
    points: Any = None,
    quadrature: Any = None,
    *,
    args: Any = (),
) -> Any:
    refuse_options("quad_vec", quadrature=quadrature not in (None, "gk21", "gk15"))
    function = stage(lambda x: np.asarray(f(x, *as_arguments(args))), 0.0)
    low, high = constant(min(a, b)), constant(max(a, b))
    inside = min(max(0.0, low + 1.0), high - 1.0) if high - low == np.inf else 0.5 * (low + high)
    like = function(inside)
    is_complex = np.iscomplexobj(like)

    def flat(x: Any) -> Any:
        return as_real(np.ravel(function(x))) if is_complex else real_vector(function(x))

    tolerances = epsabs, epsrel, min(limit, 2000)
    total, error, is_done = _integral("quad_vec", flat, a, b, points, *tolerances)
    total = _converged("quad_vec", total, is_done)
    return (as_complex(total) if is_complex else total).reshape(like.shape)[()], error


@solver(integrate.nquad)
def nquad(func: Any, ranges: Any, args: Any = None, opts: Any = None) -> Any:
    """The error that it gives is that of the outermost integral."""

    def over(depth: int, *outer: Any) -> Any:
        low, high = ranges[depth](*outer) if callable(ranges[depth]) else ranges[depth]
        options = opts[depth] if isinstance(opts, (list, tuple)) else opts or {}
        inner = func if depth == 0 else lambda *given: over(depth - 1, *given)[0]
        return quad(inner, low, high, outer, **(options(*outer) if callable(options) else options))

    return over(len(ranges) - 1, *(args or ()))


def _at(limit: Any, *outer: Any) -> Any:
    return limit(*outer) if callable(limit) else limit


@solver(integrate.dblquad)
def dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
) -> Any:
    ranges = lambda x, *_: (_at(gfun, x), _at(hfun, x)), (a, b)
    return nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})


@solver(integrate.tplquad)
def tplquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any = (),
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
) -> Any:
    ranges = (
        lambda y, x, *_: (_at(qfun, x, y), _at(rfun, x, y)),
        lambda x, *_: (_at(gfun, x), _at(hfun, x)),
        (a, b),
    )
    return nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})
