"""The transformations."""

from __future__ import annotations

import functools
import importlib.util
import operator
from collections.abc import Callable, Sequence
from typing import Any, overload

from srcad import trees
from srcad.calling import dispatch, pullbacks
from srcad.calling.transformed import Transformed

Argnums = int | str | Sequence[int | str]
Function = Callable[..., Any]
Decorator = Callable[[Function], Transformed]


def _checked(backend: str) -> str:
    if backend not in dispatch.BACKENDS:
        raise ValueError(
            f"backend must be one of {', '.join(map(repr, dispatch.BACKENDS))}, not {backend!r}"
        )
    return backend


def _callable(f: Any) -> Function:
    if not callable(f):
        raise TypeError(
            f"expected a function to transform, not {type(f).__name__}; options go by keyword, as "
            "in `@grad(argnums=1)`"
        )
    return f  # type: ignore[no-any-return]


def _transform(f: Function | None, backend: str, kind: str, *options: Any) -> Any:
    transform = functools.partial(_transformed, kind, options, _checked(backend))
    return transform if f is None else transform(f)


def _transformed(kind: str, options: tuple[Any, ...], backend: str, f: Function) -> Transformed:
    return Transformed(_callable(f), kind, options, _checked(backend))


def _selection(argnums: Argnums) -> Any:
    try:
        if isinstance(argnums, tuple | list) and argnums:
            return tuple(
                which if isinstance(which, str) else operator.index(which) for which in argnums
            )
        return argnums if isinstance(argnums, str) else operator.index(argnums)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"argnums must be a position, a parameter name or a tuple of them, not {argnums!r}"
        ) from None


@overload
def grad(
    f: Function,
    argnums: Argnums = ...,
    *,
    has_aux: bool = ...,
    allow_complex: bool = ...,
    backend: str = ...,
) -> Transformed: ...
@overload
def grad(
    *, argnums: Argnums = ..., has_aux: bool = ..., allow_complex: bool = ..., backend: str = ...
) -> Decorator: ...
def grad(
    f: Function | None = None,
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    allow_complex: bool = False,
    backend: str = "auto",
) -> Any:
    """A function with the parameters of `f` that returns the gradient of its scalar result.

    `argnums` is a position, a parameter name, or a tuple of them, which gives a tuple of gradients.
    With `has_aux`, `f` returns `(value, aux)` and the new function `(gradient, aux)`.
    With `allow_complex`, or in an argument with no real floats, the gradient in `x + iy` is
    `df/dx + i df/dy`.
    """
    return _transform(f, backend, "grad", _selection(argnums), bool(has_aux), bool(allow_complex))


@overload
def value_and_grad(
    f: Function,
    argnums: Argnums = ...,
    *,
    has_aux: bool = ...,
    allow_complex: bool = ...,
    backend: str = ...,
) -> Transformed: ...
@overload
def value_and_grad(
    *, argnums: Argnums = ..., has_aux: bool = ..., allow_complex: bool = ..., backend: str = ...
) -> Decorator: ...
def value_and_grad(
    f: Function | None = None,
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    allow_complex: bool = False,
    backend: str = "auto",
) -> Any:
    """Like `grad`, returning `(value, gradient)`; with `has_aux`, `((value, aux), gradient)`."""
    return _transform(
        f, backend, "value_and_grad", _selection(argnums), bool(has_aux), bool(allow_complex)
    )


@overload
def jit(f: Function, *, backend: str = ...) -> Transformed: ...
@overload
def jit(*, backend: str = ...) -> Decorator: ...
def jit(f: Function | None = None, *, backend: str = "auto") -> Any:
    """`f` compiled, with its own effects on its arguments."""
    return _transform(f, backend, "jit")


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0, *, backend: str = "auto") -> Transformed:
    """A function that calls `f` on each member of a batch, and stacks the results.

    `in_axes` gives the axis of the members for all positional arguments, or for each in a tuple,
    down to any depth of their containers. None marks what the members share. Keyword arguments are
    mapped along axis 0. `out_axes` places the members' axis in the results in the same way.
    """
    if isinstance(in_axes, dict):
        raise TypeError("`in_axes` must be an integer, None, or a tuple with one entry an argument")
    axes = trees.frozen_axes(in_axes, "in_axes"), trees.frozen_axes(out_axes, "out_axes")
    return _transformed("vmap", axes, backend, f)


def checked_mode(mode: str) -> str:
    if mode not in ("auto", "forward", "reverse"):
        raise ValueError(f"mode must be 'auto', 'forward' or 'reverse', not {mode!r}")
    return mode


def checked_sparse(sparse: bool) -> bool:
    if sparse and importlib.util.find_spec("scipy") is None:
        raise ModuleNotFoundError(
            "`sparse=True` gives a `scipy.sparse.csr_array`, so it needs SciPy: install `scipy`",
            name="scipy",
        )
    return bool(sparse)


def jacobian(
    f: Function,
    argnums: Argnums = 0,
    *,
    mode: str = "auto",
    has_aux: bool = False,
    sparse: bool = False,
    backend: str = "auto",
) -> Transformed:
    """A function that returns the derivatives of `f`, in the shape `out.shape + arg.shape`.

    "forward" mode has a direction for each input entry and "reverse" for each output entry. "auto"
    takes the fewer. With `has_aux`, `f` returns `(value, aux)` and the new function
    `(jacobian, aux)`. With `sparse`, each block is a CSR array of shape `(out.size, arg.size)`.
    """
    options = _selection(argnums), checked_mode(mode), bool(has_aux), checked_sparse(sparse)
    return _transformed("jacobian", options, backend, f)


def value_and_jacobian(
    f: Function,
    argnums: Argnums = 0,
    *,
    mode: str = "auto",
    has_aux: bool = False,
    sparse: bool = False,
    backend: str = "auto",
) -> Transformed:
    """Like `jacobian`, returning `(value, jacobian)`; with `has_aux`, the value is a pair."""
    options = _selection(argnums), checked_mode(mode), bool(has_aux), checked_sparse(sparse)
    return _transformed("value_and_jacobian", options, backend, f)


def hessian(
    f: Function,
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    sparse: bool = False,
    backend: str = "auto",
) -> Transformed:
    """A function that returns the second derivatives of `f`, shaped `arg.shape + arg.shape`.

    `has_aux` and `sparse` are as for `jacobian`.
    """
    options = _selection(argnums), bool(has_aux), checked_sparse(sparse)
    return _transformed("hessian", options, backend, f)


def hvp(f: Function, *, backend: str = "auto") -> Transformed:
    """A function `(x, v, *rest)` that returns the Hessian of `f(x, *rest)` in `x`, times `v`."""
    return _transformed("hvp", (), backend, f)


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], *, backend: str = "auto"
) -> tuple[Any, Any]:
    """`f(*primals)` and its derivative along `tangents`, where None marks a constant."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("primals and tangents must be tuples, with one entry for each argument")
    dispatcher = dispatch.dispatcher_for(_callable(f), "jvp", (), _checked(backend))
    return dispatcher(f, tuple(primals), tuple(tangents))  # type: ignore[no-any-return]


def vjp(
    f: Function, *primals: Any, allow_complex: bool = False, backend: str = "auto"
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and a function from a cotangent of that to one gradient for each primal."""
    return pullbacks.linearize(_callable(f), primals, bool(allow_complex), _checked(backend))
