"""Paths that the data does not take, and exceptions on the paths that it does."""

import contextlib
import math
import struct
import dataclasses
import types

import numpy as np
from case import Case


def at(*values):
    return lambda r: (np.array(values, dtype=float),)


def eval_on_a_cold_path(x):
    total = 0.0
    for v in x:
        total += eval("v") if v > 50.0 else v * v
    return total


def through_bytes(v):
    return struct.unpack("d", struct.pack("d", v))[0]


def opaque_call_on_a_cold_path(x):
    if x[0] > 50.0:
        x = x * through_bytes(x[0])
    return np.sum(x**3)


def looked_up(k):
    if k > 0:
        return eval("k + 1")
    return 0


def cold_refusal_beside_a_called_helper(x):
    if x[0] > 50.0:
        exec("x = 2 * x")
    return np.sum(x**2) * looked_up(int(x[1] > 0))


def loop_that_never_runs(x):
    while x[0] > 50.0:
        x = eval("x / 2")
    return np.sum(x**3)


def root(v):
    if v < 0:
        raise ValueError(f"negative: {v}")
    return np.sqrt(v)


def raise_in_the_middle_of_an_expression(x):
    total, seen = 0.0, np.zeros(1)

    def count():
        seen[0] += 1
        return seen[0]

    for v in x:
        try:
            total += v * root(v) * count()
        except ValueError:
            total -= v * v
        else:
            total *= 1.1
        finally:
            total += v
    return total


def raise_leaves_two_loops(x):
    total = 0.0
    try:
        for a in x:
            for b in x:
                total += a * b
                if total > 3.0:
                    raise OverflowError(total)
                if total < -30.0:
                    raise KeyError("low")
    except OverflowError as error:
        return error.args[0] * x[0]
    except KeyError:
        return 0.0
    return total


def handler_continues_and_breaks(x):
    total, last = 0.0, 1.0
    for v in x:
        try:
            try:
                assert v < 2.5
                last = root(v)
            except ValueError as error:
                raise LookupError("skip") from error
        except LookupError:
            continue
        except AssertionError:
            break
        total += last
    return total * last


def domain_error_is_caught(x):
    total = 0.0
    for v in x:
        try:
            total += math.log(v)
        except ValueError:
            total += v * v
    return total


def finally_overrides_an_error(x):
    def inner(v):
        try:
            return root(v)
        finally:
            if v < 0:
                return v * v

    return inner(x[0]) + inner(x[1])


class Tolerant:
    def __init__(self):
        self.kinds = 0

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.kinds += 1 if kind is None else 10
        return kind is not None and issubclass(kind, ValueError)


def exit_swallows(x):
    total, manager = 0.0, Tolerant()
    for v in x:
        term = v * v
        with manager:
            term = root(v)
        total += term
    return total * manager.kinds


SETTINGS = types.SimpleNamespace(scale=1.0)


@contextlib.contextmanager
def scaled_by(value):
    old, SETTINGS.scale = SETTINGS.scale, value
    try:
        yield old
    finally:
        SETTINGS.scale = old


def generator_as_manager(x):
    def inner(v):
        with scaled_by(3.0) as old:
            if v > 1.0:
                return v * old
            return root(v) * SETTINGS.scale

    total = 0.0
    for v in x:
        try:
            total += inner(v)
        except ValueError:
            total += v * SETTINGS.scale
    return total * SETTINGS.scale


def suppressed(x):
    total, options = np.sum(x**2), {}
    with contextlib.suppress(KeyError):
        total *= options["gain"]
    with contextlib.suppress(ValueError):
        total += root(x[0])
        total += root(x[1])
        total += x[2]
    return total


def consumer_error_passes_the_generator(x):
    def values():
        for v in x:
            try:
                yield v
            except ValueError:
                yield 100.0

    total = 0.0
    try:
        for v in values():
            total += root(v)
    except ValueError:
        total *= x[2]
    return total


def uncaught_error_passes_a_manager(x):
    with Tolerant():
        if x[0] > 0:
            raise KeyError("up")
    return np.sum(x)


def local_classes(x):
    gain = x[0]

    class Base:
        k = 2

        def f(self, v):
            return v * gain * self.k

    class Sub(Base):
        k = Base.k + 1

        def f(self, v):
            return super().f(v) + v**2

    @dataclasses.dataclass
    class P:
        a: float
        b: float = 2.0

    p = P(x[1])
    return Sub().f(p.a) * p.b


class NotConverged(Exception):
    def __init__(self, best):
        super().__init__("no conv")
        self.best = best


def solve(a):
    y = 1.0
    for _ in range(3):
        y = 0.5 * (y + a / y)
        if abs(y * y - a) < 1e-14:
            return y
    raise NotConverged(y)


def exception_with_attributes(x):
    try:
        return solve(x[0] ** 2 + 30)
    except NotConverged as e:
        return e.best * 2


def missing_derivative_on_a_cold_path(x):
    from scipy import special

    t = 0.0
    for v in x:
        t += special.hyp2f1(v, 1, 2, 0.3) if v > 20 else v * v
    return t


MIXED = at(0.5, -1.5, 2.0, 3.0, 0.7)
COLD = [eval_on_a_cold_path, opaque_call_on_a_cold_path, loop_that_never_runs]
CASES = [
    *(Case(fn, MIXED) for fn in COLD),
    *(Case(fn, at(60.0, 1.0), verdict="refuse", label="reached") for fn in COLD),
    Case(cold_refusal_beside_a_called_helper, at(0.5, 1.5)),
    Case(raise_in_the_middle_of_an_expression, MIXED),
    Case(raise_leaves_two_loops, at(0.5, 1.5, 2.0)),
    Case(handler_continues_and_breaks, MIXED),
    Case(domain_error_is_caught, MIXED),
    Case(finally_overrides_an_error, MIXED),
    Case(exit_swallows, MIXED),
    Case(generator_as_manager, MIXED),
    Case(suppressed, MIXED),
    Case(consumer_error_passes_the_generator, MIXED),
    Case(uncaught_error_passes_a_manager, MIXED, verdict="raise"),
    Case(local_classes, lambda r: (r.normal(size=4),)),
    Case(exception_with_attributes, lambda r: (r.normal(size=4),)),
    Case(missing_derivative_on_a_cold_path, lambda r: (r.normal(size=4),)),
]
