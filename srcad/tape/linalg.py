"""Pullbacks of products and matrix factorisations. `g` is the adjoint of the result."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from srcad.tape.arrangement import rearrange
from srcad.tape.elementwise import write_result
from srcad.tape.recording import Kind, TapeError
from srcad.tape.variable import Function, apply, as_operand, record, rule, unwrap


def _matrix_function(out: Any, a: Any, pullback: Function, **values: Any) -> Any:
    return record(Kind.PULLBACK, out, [(as_operand(a), pullback)], a=a, **values)


@rule(np.matmul)
def _matmul(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_operand(a), as_operand(b)
    if b.ndim == 1:
        result = _matmul(a, b[:, None])[..., 0][()]
    elif a.ndim == 1:
        result = _matmul(a[None], b)[..., 0, :]
    else:
        inputs = [(a, lambda g, b: g @ b.mT), (b, lambda g, a: a.mT @ g)]
        result = record(Kind.PULLBACK, unwrap(a) @ unwrap(b), inputs, a=a, b=b)
    return write_result(result, out)


@rule(np.dot, "dot")
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = apply(np.asarray, a), apply(np.asarray, b)
    if a.ndim == 0 or b.ndim == 0:
        return write_result(a * b, out)
    return write_result(a @ b if b.ndim <= 2 else np.tensordot(a, b, (-1, -2)), out)


rule(np.vdot)(lambda a, b: _dot(apply(np.ravel, a), apply(np.ravel, b)))
rule(np.inner)(lambda a, b: apply(np.tensordot, a, b, (-1, -1))[()])


def _spell_out(subscripts: str, operands: list[Any]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with a letter for every axis."""
    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    unused = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    counts = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms.split(","), operands)]
    batch = unused[: max(counts)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    labels = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms.split(","), counts)]
    return labels, result.replace("...", batch)


def _contract(a: Any, left: str, b: Any, right: str, kept: str) -> Any:
    """The product of two operands, in each of which no label is repeated."""

    def pullback(g: Any, other: Any, others: str, own: str) -> Any:
        present = "".join(label for label in own if label in kept + others)
        share = np.einsum(f"{kept},{others}->{present}", g, other)
        return np.expand_dims(share, [i for i, label in enumerate(own) if label not in present])

    inputs = [
        (a, lambda g, b: pullback(g, b, right, left)),
        (b, lambda g, a: pullback(g, a, left, right)),
    ]
    out = np.einsum(f"{left},{right}->{kept}", unwrap(a), unwrap(b))
    return record(Kind.PULLBACK, out, inputs, a=a, b=b)


@rule(np.einsum)
def _einsum(subscripts: Any, *arrays: Any, optimize: Any = False, out: Any = None) -> Any:
    if not isinstance(subscripts, str):
        raise TapeError("the tape needs the subscripts of `einsum` as a string")
    operands = [apply(np.asarray, array) for array in arrays]
    terms, result = _spell_out(subscripts, operands)
    if len(terms) == 1 and set(terms[0]) == set(result):
        return write_result(rearrange(lambda x: np.einsum(subscripts, x), 1, *operands), out)
    product, labels = np.ones((), np.result_type(*unwrap(operands))), ""
    for position, (term, operand) in enumerate(zip(terms, operands)):
        distinct = "".join(dict.fromkeys(term))
        diagonal = np.einsum(f"{term}->{distinct}", operand)
        later = "".join(terms[position + 1 :]) + result
        kept = "".join(c for c in dict.fromkeys(labels + term) if c in later)
        kept = result if position == len(terms) - 1 else kept
        product, labels = _contract(product, labels, diagonal, distinct, kept), kept
    return write_result(product, out)


@rule(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    if b.ndim == 1:
        return _solve(a, b[:, None])[..., 0]
    inputs: list[tuple[Any, Function]] = [
        (a, lambda g, a, out: -np.linalg.solve(a.mT, g) @ out.mT),
        (b, lambda g, a: np.linalg.solve(a.mT, g)),
    ]
    return record(Kind.PULLBACK, np.linalg.solve(unwrap(a), unwrap(b)), inputs, a=a)


@rule(np.linalg.inv)
def _inverse(a: Any) -> Any:
    return _matrix_function(np.linalg.inv(unwrap(a)), a, lambda g, out: -out.mT @ g @ out.mT)


@rule(np.linalg.det)
def _determinant(a: Any) -> Any:
    def pullback(g: Any, a: Any) -> Any:
        # The cofactors, by a route that needs no inverse and so suits singular matrices.
        u, s, vt = np.linalg.svd(a)
        others = np.prod(np.where(np.eye(s.shape[-1]), 1, s[..., None, :]), axis=-1)
        return (u * ((g * np.linalg.det(u @ vt))[..., None] * others)[..., None, :]) @ vt

    return _matrix_function(np.linalg.det(unwrap(a)), a, pullback)


@rule(np.linalg.slogdet)
def _log_determinant(a: Any) -> Any:
    def pullback(g: Any, a: Any) -> Any:
        return g[..., None, None] * np.linalg.inv(a).mT

    result = np.linalg.slogdet(unwrap(a))
    return result._replace(logabsdet=_matrix_function(result.logabsdet, a, pullback))


def _from_lower_triangle(a: Any) -> Any:
    a = as_operand(a)
    return np.where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


@rule(np.linalg.cholesky)
def _cholesky(a: Any) -> Any:
    def pullback(g: Any, out: Any) -> Any:
        inverse = np.linalg.inv(out)
        return inverse.mT @ (np.tril(out.mT @ g) * (1 - np.eye(g.shape[-1]) / 2)) @ inverse

    return _matrix_function(np.linalg.cholesky(unwrap(a)), _from_lower_triangle(a), pullback)


@rule(np.linalg.eigh)
def _eigh(a: Any) -> Any:
    def through_values(g: Any, v: Any) -> Any:
        return (v * g[..., None, :]) @ v.mT

    def through_vectors(g: Any, w: Any, v: Any) -> Any:
        gaps = np.where(np.eye(w.shape[-1]), np.inf, w[..., None, :] - w[..., None])
        return v @ (v.mT @ g / gaps) @ v.mT

    w, v = result = np.linalg.eigh(unwrap(a))
    symmetric = _from_lower_triangle(a)
    values = _matrix_function(w, symmetric, through_values, v=v)
    return type(result)(values, _matrix_function(v, symmetric, through_vectors, w=w, v=v))


rule(np.linalg.eigvalsh)(lambda a: _eigh(a).eigenvalues)


@rule(np.linalg.svd)
def _singular_values(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        raise TapeError("the tape cannot follow singular vectors")
    u, s, vt = np.linalg.svd(unwrap(a), full_matrices=False)
    return _matrix_function(s, a, lambda g, u, vt: (u * g[..., None, :]) @ vt, u=u, vt=vt)
