"""Arrays as objects over memory: identity, assigned shapes, and writes through parts."""

import numpy as np
from case import Case


def normal(*shapes):
    return lambda r: tuple(r.normal(size=shape) for shape in shapes)


def arange_with_float_stop(x):
    grid = np.arange(6.0)
    out = np.zeros_like(grid) + np.zeros_like(np.r_[0:6.0]) + np.zeros_like(np.mgrid[0:6.0])
    out[1:] = x[1:] ** 2
    return np.sum(out * grid)


def ufunc_dtype_keyword(x):
    return np.sum(np.absolute(np.fft.rfft(x), dtype=np.float64))


def float_cast_to_narrow_integer(x):
    return np.sum(x * (np.array([0.5, 1.2, 2.0, 0.1]) * 255 + 0 * x).astype(np.uint8))


def contiguous_array_is_itself(x):
    work = np.ascontiguousarray(x)
    if work is x:
        work = work.copy()
    work *= 2.0
    return np.sum(x * work) * (2.0 if x[:] is x or x.T is x or x.reshape(-1) is x else 3.0)


def flatten_in_place(table):
    table.shape = -1


def constructor_and_assigned_shape(x):
    table = np.ndarray((4,), dtype=x.dtype)
    table[:] = x * x
    line, holder = table[:], {"table": table}
    table.shape = (2, 2)
    line[0] = x[3]
    total = np.sum(holder["table"][0] * table[1]) + line[3]
    flatten_in_place(table)
    return total * table[2]


def writes_through_real_and_imag(x):
    z = np.zeros(2, complex)
    z.real[:], z.imag[:] = x[:2], x[2:]
    z.real += x[1]
    z.imag[0] *= x[0]
    np.sin(x[:1], out=z.real[1:])
    return np.abs(np.prod(z))


def writes_through_a_diagonal(x):
    m = np.outer(x, x)
    np.einsum("ii->i", m)[:] += np.sin(x)
    stack = np.array([m, m * m])
    np.einsum("kii->ik", stack)[1:] = x[:2]
    return np.sum(m**2) + np.sum(np.sin(stack))


def mask_of_a_number(x):
    y = np.array(x[0] ** 2)
    y[y > 1e6] = 0.0
    y[y >= 0] *= x[1]
    return y + np.sum(y[y > -1e6])


CASES = [
    Case(arange_with_float_stop, normal(6)),
    Case(ufunc_dtype_keyword, normal(6)),
    Case(float_cast_to_narrow_integer, normal(4)),
    Case(contiguous_array_is_itself, normal(4)),
    Case(constructor_and_assigned_shape, normal(4)),
    Case(writes_through_real_and_imag, normal(4)),
    Case(writes_through_a_diagonal, normal(3)),
    Case(mask_of_a_number, normal(2)),
]
