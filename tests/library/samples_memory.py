"""Arrays as objects over memory."""

import numpy as np
from sampling import Sample, normal


def read_only(a):
    b = a * 2
    b.setflags(write=False)
    c = np.ndarray((2,), a.dtype)
    c[:] = b[:2]
    c.flags.writeable = False
    return b, c, c.flags["C_CONTIGUOUS"], np.outer(c, c).T.flags.c_contiguous


def windows(a):
    b = a.copy()
    return np.lib.stride_tricks.as_strided(b, (len(b) - 2, 3), b.strides * 2)


def assigned(a):
    b = a * (1 + 2j)
    b.__setattr__("shape", -1)
    b.imag = 3.0
    return b


def records(a):
    table = np.recarray(3, [("u", a.dtype), ("v", a.dtype)])
    table.u, table.v = a, np.rec.fromarrays([a * a], names="w").w
    return table.u * table.v


def resized_in_place(a):
    own = a * 2
    own.resize(2, 3)
    return own, a.copy().base is None


def through_objects(a):
    return np.frompyfunc(lambda entry: entry * entry, 1, 1)(a).astype(float)


SAMPLES = [
    Sample(resized_in_place, normal(6)),
    Sample(through_objects, normal(3), dtypes=("f8",)),
    Sample(records, normal(3)),
    Sample(lambda a: a + np.shares_memory(a, 2 * a) + np.may_share_memory(a, a[1:]), normal(3)),
    Sample(lambda a: (np.matrix(a) * np.bmat([[np.asmatrix(a).T]])).A, normal(2, 3)),
    Sample(lambda a: np.sin.__call__(a), normal(3)),
    Sample(assigned, normal(2, 3), dtypes=("f8",)),
    Sample(read_only, normal(3)),
    Sample(windows, normal(6)),
    Sample(lambda a: (np.require(a, float, "F"), np.require(a, None, ["C", "A"])), normal(2, 3)),
    Sample(lambda a: ((a * 1j).view(float), (a + a).view(complex)), normal(2, 4), dtypes=("f8",)),
    Sample(lambda a: (a.T.ravel("K"), a.T.flatten("A")), normal(2, 3), dtypes=("f8",)),
]
