"""Sparse matrices that are put together, converted and scaled."""

import copy

import numpy as np
from sampling import Sample, normal
from scipy import sparse

DOUBLE = ("f8",)
PLACES = np.array([0, 1, 2, 0]), np.array([0, 1, 2, 2])
PROBE = np.array([1.0, -2.0, 0.5, 3.0, 0.25, -1.5])


def block(entries):
    return sparse.coo_array((entries, PLACES), shape=(3, 3)).tocsr()


def from_blocks(entries):
    a = block(entries)
    grids = sparse.bmat([[a, None], [a, a]]), sparse.block_array([[a, a], [None, a]])
    wholes = *grids, sparse.block_diag([a, a]), sparse.vstack([sparse.hstack([a, a])] * 2)
    return [whole @ PROBE for whole in wholes]


def triangles_and_bands(entries):
    a, bands = block(entries), sparse.spdiags(entries[None, :3], [0], 3, 3)
    return [part @ PROBE[:3] for part in (sparse.tril(a), sparse.triu(a), bands)]


def entry_by_entry(kind):
    def fill(entries):
        a = kind((3, 3))
        a[0, 1], a[2, 2] = entries[0], entries[1] ** 2
        return a.tocsr() @ PROBE[:3]

    return Sample(fill, normal(2), dtypes=DOUBLE, name=kind.__name__)


def converted(entries):
    a = block(entries)
    others = a.asformat("csc"), a.astype(float), a.copy(), a.tobsr(), a.todia()
    return [other @ PROBE[:3] for other in others], a.todense()


def edited(entries):
    rows, keys = (sparse.eye_array(3, format="csr").tolil(), sparse.eye_array(3).todok())
    rows[0, 1], keys[1, 2] = entries
    return rows.tocsr() @ PROBE[:3], keys.tocsr() @ PROBE[:3]


def scaled_in_place(entries):
    a = block(entries)
    a *= entries[0]
    a /= 4.0
    return a @ PROBE[:3]


SAMPLES = [
    Sample(from_blocks, normal(4), dtypes=DOUBLE),
    Sample(triangles_and_bands, normal(4), dtypes=DOUBLE),
    *map(entry_by_entry, (sparse.lil_array, sparse.lil_matrix)),
    *map(entry_by_entry, (sparse.dok_array, sparse.dok_matrix)),
    Sample(converted, normal(4), dtypes=DOUBLE),
    Sample(lambda x: copy.copy(sparse.eye_array(4, format="csr")) @ x, normal(4), dtypes=DOUBLE),
    Sample(edited, normal(2), dtypes=DOUBLE),
    Sample(scaled_in_place, normal(4), dtypes=DOUBLE),
]
