"""Making, shaping and joining arrays."""

import numpy as np
from sampling import RAISES, Sample, normal, positive

ALL, REAL = ("f8", "f4", "i8", "c16"), ("f8", "f4", "i8")
SCALAR_TYPES = tuple({np.dtype(code).type: None for code in "?bhilqBHILQfdFD"})
PAD_MODES = "constant edge wrap reflect symmetric maximum minimum mean linear_ramp".split()
sliding_window_view = np.lib.stride_tricks.sliding_window_view


def rows_kept(a):
    """A list whose length depends on the data."""
    return [row[: k + 1] for k, row in enumerate(a) if row[0] < 0.5]


def padding(mode):
    def padded(a):
        return np.pad(a, ((1, 5), (2, 0)), mode), np.pad(a[0], 2, mode=mode)

    return Sample(padded, normal(3, 4), dtypes=REAL, name=f"pad {mode}")


SAMPLES = [
    Sample(
        lambda a: (a.shape, a.ndim, a.size, a.itemsize, a.nbytes, a.dtype.type(2), a.T, a.mT),
        normal(2, 5),
    ),
    Sample(
        lambda a: (
            np.shape(a),
            np.ndim(2.0),
            np.size(a, 1),
            np.size([a, a]),
            np.isscalar(a),
            np.isscalar(a[0, 0]),
            np.iterable(a),
        ),
        normal(2, 5),
    ),
    Sample(
        lambda a: (
            np.result_type(a, 1.0).type(1),
            np.common_type(a)(1),
            np.promote_types(a.dtype, "f4").type(1),
        ),
        normal(2),
        dtypes=ALL,
    ),
    Sample(
        lambda a: (
            np.can_cast(a.dtype, "f4"),
            np.iscomplexobj(a),
            np.isrealobj(a),
            np.broadcast_shapes(a.shape, (2, 1), 1),
        ),
        normal(5),
        dtypes=ALL,
    ),
    Sample(lambda a: (np.float16(a), np.longdouble(a), np.clongdouble(a)), np.array([1.0, 2.0])),
    Sample(lambda a: [cls(a) for cls in SCALAR_TYPES], np.array([1.0, 2.0]), dtypes=("f8",)),
    Sample(
        lambda a: (a.item(1), a[:1].item(), a.tolist(), a.astype(complex), np.astype(a, float)),
        normal(3),
        dtypes=REAL,
    ),
    Sample(
        lambda a: (
            np.array([a, a * a]),
            np.asarray(a),
            np.asanyarray([a[0], 1]),
            np.copy(a),
            a.copy(),
        ),
        normal(3),
        dtypes=ALL,
    ),
    Sample(
        lambda a: (np.ascontiguousarray(a.T), np.asfortranarray(a), np.asarray_chkfinite(a)),
        normal(2, 3),
    ),
    Sample(
        lambda a: (
            np.zeros(2) + np.ones((1, 2)),
            np.zeros_like(a),
            np.ones_like(a),
            np.empty(3).shape,
            np.empty_like(a).shape,
        ),
        normal(3),
        dtypes=ALL,
    ),
    Sample(
        lambda a: (
            np.full((2, 3), a),
            np.full_like(a, a[0]),
            np.broadcast_to(a, (2, 3)),
            np.broadcast_arrays(a, a[:, None], 1),
        ),
        normal(3),
    ),
    Sample(
        lambda c: (np.arange(4), np.arange(1, 9, 3), np.arange(c, 3.0, 0.7)),
        positive(),
        dtypes=("f8",),
    ),
    Sample(
        lambda n: (np.eye(n), np.eye(2, n, 1, int), np.identity(n), np.tri(n, 2, -1), np.eye(0)), 3
    ),
    Sample(lambda n: np.eye(n), -1, dtypes=RAISES),
    Sample(
        lambda a: (np.tril(a), np.triu(a, 1), np.tril(a[0], -1), np.triu(a[0, 0])),
        normal(2, 3, 4),
        dtypes=ALL,
    ),
    Sample(
        lambda a: (np.diag(a), np.diag(a, -1), np.diag(a[0], 2), np.diag(a, 7), np.diagflat(a, -1)),
        normal(3, 4),
        dtypes=ALL,
    ),
    Sample(lambda a: (np.diagonal(a), a.diagonal(1, 2, 0)), normal(2, 3, 4)),
    Sample(
        lambda a, b: (
            np.linspace(a, b, 5),
            np.linspace(0, b, 3, False, True),
            np.linspace(a, 1, 1),
            np.linspace(a, b, 2, axis=1),
            np.linspace(0, 9, 4, dtype=int),
        ),
        normal(),
        normal(3),
        dtypes=ALL,
    ),
    Sample(
        lambda a, b: (
            np.logspace(a, b, 4),
            np.logspace(0, 1, 3, base=b),
            np.geomspace(a, b, 4),
            np.geomspace(-1, -a, 3, False),
        ),
        positive(),
        positive(2),
    ),
    Sample(
        lambda x, y: (
            np.meshgrid(x, y),
            np.meshgrid(x, y, x, indexing="ij"),
            np.meshgrid(x, y, sparse=True),
        ),
        normal(2),
        normal(5),
        dtypes=REAL,
    ),
    Sample(
        lambda c: (np.mgrid[0:2, 0:c:3j], np.ogrid[0:2, 1:4], np.mgrid[1:3], np.indices((2, 3))),
        positive(),
        dtypes=("f8",),
    ),
    Sample(
        lambda a: (
            np.reshape(a, -1),
            a.reshape(3, -1, order="F"),
            np.ravel(a),
            a.ravel("F"),
            a.flatten(),
        ),
        normal(2, 3),
        dtypes=ALL,
    ),
    Sample(
        lambda a: (
            np.transpose(a),
            a.transpose(1, 0, 2),
            np.swapaxes(a, 0, -1),
            a.swapaxes(1, 1),
            np.matrix_transpose(a),
        ),
        normal(2, 3, 4),
    ),
    Sample(
        lambda a: (
            np.moveaxis(a, 0, -1),
            np.moveaxis(a, [0, 1], [2, 0]),
            np.rollaxis(a, 2),
            np.rollaxis(a, 0, 3),
        ),
        normal(2, 3, 4),
    ),
    Sample(
        lambda a: (
            np.expand_dims(a, (0, -1)),
            np.squeeze(a),
            a.squeeze(0),
            a[:, :1].squeeze(),
            np.squeeze(a[0, 0]),
        ),
        normal(1, 5),
    ),
    Sample(lambda a, n: (np.squeeze(a[:n]), np.squeeze(a[a[:, 0] == a[0, 0]])), normal(5, 6), 1),
    Sample(lambda a: a.squeeze(1), normal(1, 5), dtypes=RAISES),
    Sample(
        lambda a: (np.atleast_1d(a[0], a), np.atleast_2d(a[0], a), np.atleast_3d(a[0], a, a[None])),
        normal(3),
    ),
    Sample(
        lambda a: (
            np.flip(a),
            np.flip(a, 1),
            np.flipud(a),
            np.fliplr(a),
            [np.rot90(a, k) for k in (0, 1, 2, -1)],
        ),
        normal(2, 3),
    ),
    Sample(
        lambda a: (
            np.concatenate([a, a * a], 1),
            np.concatenate((a, [[1]]), None),
            np.concatenate(a),
            np.append(a, 2),
        ),
        normal(2, 3),
        dtypes=ALL,
    ),
    Sample(
        lambda a: (
            np.stack([a, a * a]),
            np.stack((a, a), -1),
            np.stack(a, 1),
            np.stack([a[0, 0], 1.0]),
        ),
        normal(2, 3),
        dtypes=ALL,
    ),
    Sample(
        lambda a, v: (
            np.vstack([a, v]),
            np.hstack([a, a]),
            np.hstack([v, 1]),
            np.dstack([v, v]),
            np.column_stack([v, a.T]),
        ),
        normal(2, 3),
        normal(3),
    ),
    Sample(
        lambda a: (
            np.concatenate(rows_kept(a)),
            np.hstack(rows_kept(a)),
            np.vstack([r[:1] for r in rows_kept(a)]),
            np.stack([r[:1] for r in rows_kept(a)], 1),
        ),
        normal(6, 6),
    ),
    Sample(lambda a: np.concatenate([a, a.T]), normal(5, 6), dtypes=RAISES),
    Sample(lambda a: np.stack([a, a[1:]], 1), normal(5), dtypes=RAISES),
    Sample(
        lambda a, v: (np.block([[a, a], [v, v]]), np.block([v, 1]), np.block([[a[0, 0], 2]])),
        normal(2, 3),
        normal(3),
    ),
    Sample(
        lambda v: (
            np.r_[0, v, v[0], 1:3],
            np.r_[0:1:3j],
            np.c_[v, v * v],
            np.c_[v[None], 1],
            v[np.s_[1:]],
        ),
        normal(3),
        dtypes=REAL,
    ),
    Sample(
        lambda a: (
            np.split(a, 2),
            np.split(a, [1, 4], 1),
            np.array_split(a, 4, 1),
            np.split(a[0], np.cumsum([1, 2])),
        ),
        normal(2, 6),
    ),
    Sample(
        lambda a: (np.vsplit(a, 2), np.hsplit(a, [1]), np.dsplit(a, 2), np.hsplit(a[0, 0], 2)),
        normal(2, 2, 4),
    ),
    Sample(lambda a: np.split(a, 2), normal(5), dtypes=RAISES),
    Sample(
        lambda a: (np.tile(a, 2), np.tile(a, (2, 1, 2)), np.tile(a[0, 0], 3), np.resize(a, (4, 2))),
        normal(2, 3),
        dtypes=ALL,
    ),
    Sample(
        lambda a: (
            np.repeat(a, 2),
            a.repeat(2, 0),
            np.repeat(a, [1, 0, 2], 1),
            np.repeat(a[0, 0], 3),
            a.repeat([2], 1),
        ),
        normal(2, 3),
    ),
    Sample(
        lambda a, n: (
            np.roll(a, n),
            np.roll(a, -n, 1),
            np.roll(a, (1, 2), (0, 1)),
            np.roll(a, 1, (0, 1)),
            np.roll(a[:0], 1, 0),
        ),
        normal(3, 5),
        7,
    ),
    *map(padding, PAD_MODES),
    Sample(
        lambda a, c: (
            np.pad(a, 1, constant_values=c),
            np.pad(a, (1, 2), constant_values=((1, c), (3, 4))),
            np.pad(a, 1, "linear_ramp", end_values=c),
        ),
        normal(2, 3),
        normal(),
    ),
    Sample(
        lambda a: [np.pad(a, (2, 8), m, reflect_type="odd") for m in ("reflect", "symmetric")],
        normal(3),
    ),
    Sample(lambda a: np.pad(a, 2, "mean", stat_length=2), normal(3), refused=True),
    Sample(lambda a: np.pad(a, -1), normal(3), dtypes=RAISES),
    Sample(lambda a: (sliding_window_view(a, (2, 3)), sliding_window_view(a, 2, 0)), normal(3, 5)),
]
if hasattr(np, "row_stack"):
    SAMPLES += [Sample(lambda a: np.row_stack([a, a]), normal(3))]
