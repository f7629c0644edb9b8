"""NumPy functions as differentiable operations of PyTorch and JAX.

Tensors are copied to the host, srcad computes there, and the results are copied back. A pullback
is itself a NumPy function, so wrapping it in the same way gives higher derivatives.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad import api
from srcad.errors import SrcadError, UnsupportedError
from srcad.trees import flatten

__all__ = ["to_jax", "to_torch"]

Function = Callable[..., Any]


class _Adaptor:
    """`f` with the parameters (active, constant, names), and its compiled forms.

    `active` and `constant` each have an entry for every argument, and one of the two is None.
    The last arguments are passed by the keywords `names`.
    """

    def __init__(self, f: Function) -> None:
        def call(active: Any, constant: Any, names: Any) -> Any:
            values = [c if a is None else a for a, c in zip(active, constant)]
            count = len(values) - len(names)
            return f(*values[:count], **{name: values[count + i] for i, name in enumerate(names)})

        def linearize(active: Any, constant: Any, names: Any) -> Any:
            return api.vjp(lambda varied: call(varied, constant, names), active, allow_complex=True)

        def pullback(arguments: Any, d_out: Any) -> Any:
            return linearize(*arguments)[1](d_out)

        self.compiled, self.linearize, self.pullback = api.jit(call), linearize, pullback

    @functools.cached_property
    def derivative(self) -> _Adaptor:
        return _Adaptor(self.pullback)


class _Call:
    """One call, seen as a function from a list of tensors to a list of arrays."""

    def __init__(
        self, adaptor: _Adaptor, args: Any, kwargs: Any, kind: type, is_active: Function
    ) -> None:
        values = [*args, *kwargs.values()]
        marks = [any(isinstance(x, kind) and is_active(x) for x in flatten(v)[0]) for v in values]
        active = [value if mark else None for value, mark in zip(values, marks)]
        constant = [None if mark else value for value, mark in zip(values, marks)]
        self.adaptor = adaptor
        self._inputs = _Selection((active, constant, tuple(kwargs)), lambda x: isinstance(x, kind))
        self.tensors = self._inputs.take_out()

    def arguments(self, tensors: Sequence[Any]) -> Any:
        return self._inputs.replaced(tensors)

    def host_arguments(self, arrays: Sequence[Any]) -> Any:
        """Arguments that `f` may overwrite. A 0-d integer becomes a scalar, which `range` takes."""
        arrays = [a if np.ndim(a) or a.dtype.kind in "fc" else a[()] for a in arrays]
        leaves, rebuild = flatten(self.arguments(arrays))
        return rebuild(leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)

    def split(self, out: Any) -> list[Any]:
        """The numbers in a result, as arrays. `outputs` keeps the rest."""
        self.outputs = _Selection(out, _is_numeric)
        return [np.asarray(leaf) for leaf in self.outputs.take_out()]

    def evaluate(self, arrays: Sequence[Any]) -> list[Any]:
        return self.split(self.adaptor.compiled(*self.host_arguments(arrays)))

    def gradients(self, d_active: Any) -> list[Any]:
        """The entries of a pullback's result that belong to the tensors."""
        leaves = dict(enumerate(flatten(d_active)[0]))
        return [leaves.get(position) for position in self._inputs.positions]


class _Selection:
    """Some of the leaves of a tree."""

    def __init__(self, tree: Any, is_selected: Function) -> None:
        self._leaves, self._rebuild = flatten(tree)
        self.positions = [i for i, leaf in enumerate(self._leaves) if is_selected(leaf)]

    def take_out(self) -> list[Any]:
        taken = [self._leaves[position] for position in self.positions]
        for position in self.positions:
            self._leaves[position] = None
        return taken

    def replaced(self, replacements: Sequence[Any]) -> Any:
        by_position = dict(zip(self.positions, replacements))
        return self._rebuild(by_position.get(i, leaf) for i, leaf in enumerate(self._leaves))


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, (int, float, complex, np.ndarray, np.generic))


def to_torch(f: Function) -> Function:
    """`f` as a function of tensors, which `backward` and `torch.autograd.grad` go through."""
    return functools.wraps(f, updated=())(functools.partial(_call_from_torch, _Adaptor(f), None))


def _call_from_torch(adaptor: _Adaptor, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    """If `adaptor` is a derivative, `first` is the pullback of the run that it repeats."""
    torch = importlib.import_module("torch")
    is_recording = torch.is_grad_enabled()
    call = _Call(adaptor, args, kwargs, torch.Tensor, lambda x: is_recording and x.requires_grad)
    tensors, call.tensors = call.tensors, []  # the graph keeps `call`, and must not keep them
    is_needed = is_recording and any(tensor.requires_grad for tensor in tensors)
    results = _torch_operation().apply(_TorchState(call, is_needed, first), *tensors)
    return call.outputs.replaced(results)


class _TorchState:
    pullback: Function

    def __init__(self, call: _Call, needs_pullback: bool, first: Function | None) -> None:
        self.call, self.needs_pullback, self.first = call, needs_pullback, first


@functools.cache
def _torch_operation() -> Any:
    torch = importlib.import_module("torch")

    def on_host(tensors: Sequence[Any]) -> list[Any]:
        return [tensor.numpy(force=True) for tensor in tensors]

    def is_inexact(tensor: Any) -> bool:
        return bool(tensor.is_floating_point() or tensor.is_complex())

    def forward(state: _TorchState, *tensors: Any) -> Any:
        call = state.call
        if state.needs_pullback:
            arguments = call.host_arguments(on_host(tensors))
            out, state.pullback = call.adaptor.linearize(*arguments)
            arrays = call.split(out)
        else:
            arrays = call.evaluate(on_host(tensors))
        if state.first:
            active, constant, _ = call.host_arguments(on_host(tensors))
            _require_same(arrays, state.first(constant[1] if active[1] is None else active[1]))
        device = tensors[0].device if tensors else None
        return tuple(torch.as_tensor(array.copy(), device=device) for array in arrays)

    def setup_context(context: Any, inputs: Any, results: Any) -> None:
        context.state, *tensors = inputs
        context.save_for_backward(*tensors)
        context.mark_non_differentiable(*(r for r in results if not is_inexact(r)))

    def backward(context: Any, *d_results: Any) -> Any:
        call, tensors = context.state.call, context.saved_tensors
        if torch.is_grad_enabled():  # the gradient is to be differentiated in its turn
            d_out = call.outputs.replaced(d_results)
            adaptor, first = call.adaptor.derivative, context.state.pullback
            d_arguments = _call_from_torch(adaptor, first, call.arguments(tensors), d_out)
        else:
            d_arguments = context.state.pullback(call.outputs.replaced(on_host(d_results)))
        entries = zip(call.gradients(d_arguments), tensors, context.needs_input_grad[1:])
        return None, *(torch.as_tensor(d).to(x) if wanted else None for d, x, wanted in entries)

    steps: list[Function] = [forward, setup_context, backward]
    methods = {step.__name__: staticmethod(step) for step in steps}
    return type("Srcad", (torch.autograd.Function,), methods)


def _require_same(gradients: Sequence[Any], first: Any) -> None:
    for again, expected in zip(gradients, filter(_is_numeric, flatten(first)[0])):
        scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
        tolerance = np.sqrt(np.finfo(again.dtype).eps) * max(scale, 1)
        if not np.allclose(again, expected, rtol=0, atol=tolerance, equal_nan=True):
            raise UnsupportedError(
                "a gradient that PyTorch can differentiate needs a second run of the function, "
                "and that run has another gradient",
                "Draw random numbers outside it, and pass all that changes as arguments.",
            )


def to_jax(f: Function) -> Function:
    """`f` as a JAX function with a reverse-mode rule, which also works under `jit` and `vmap`.

    Where JAX traces it, `f` must be pure, and its arguments' shapes must decide its results'.
    """
    return functools.wraps(f, updated=())(functools.partial(_call_from_jax, _Adaptor(f), None))


def _call_from_jax(adaptor: _Adaptor, example: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`example` is a result with the right shapes, if one is known."""
    jax = importlib.import_module("jax")
    call = _Call(adaptor, args, kwargs, jax.Array, lambda x: x.dtype.kind in "fc")

    kept_pullback: Function | None = None

    def are_known(values: Sequence[Any]) -> bool:
        return not any(isinstance(value, jax.core.Tracer) for value in values)

    def on_host(values: Sequence[Any]) -> list[Any]:
        return [np.asarray(jax.numpy.asarray(value)) for value in values]

    def from_host(arrays: Sequence[Any]) -> list[Any]:
        return [None if array is None else jax.numpy.array(array) for array in arrays]

    def operation(*values: Any) -> Any:
        if are_known(values):
            return from_host(call.evaluate(on_host(values)))
        tensors = [jax.numpy.asarray(value) for value in values]
        results = _probe(call, tensors) if example is None else call.split(example)
        shapes = [
            jax.ShapeDtypeStruct(r.shape, jax.dtypes.canonicalize_dtype(r.dtype)) for r in results
        ]

        def callback(*arrays: Any) -> list[Any]:
            results = call.evaluate([np.asarray(array) for array in arrays])
            return [result.astype(shape.dtype) for result, shape in zip(results, shapes)]

        return jax.pure_callback(callback, shapes, *tensors, vmap_method="sequential")

    def forward(*values: Any) -> Any:
        nonlocal kept_pullback
        if not are_known(values):
            return differentiable(*values), values
        out, kept_pullback = adaptor.linearize(*call.host_arguments(on_host(values)))
        return from_host(call.split(out)), values

    def backward(values: Any, d_results: Any) -> Any:
        # JAX's cotangents and gradients are the conjugates of srcad's.
        seeds = [jax.numpy.conj(d) if jax.typeof(d).dtype.kind in "fc" else None for d in d_results]
        if kept_pullback is not None and are_known([*values, *seeds]):
            d_out = call.outputs.replaced([d if d is None else np.asarray(d) for d in seeds])
            gradients = from_host(call.gradients(kept_pullback(d_out)))
        else:
            gradients = by_running_again(values, call.outputs.replaced(seeds))
        return tuple(d if d is None else jax.numpy.conj(d) for d in gradients)

    def by_running_again(values: Any, d_out: Any) -> list[Any]:
        tensors = [jax.numpy.asarray(value) for value in values]
        leaves, rebuild = flatten(call.arguments([np.empty(x.shape, x.dtype) for x in tensors])[:1])
        mirror = rebuild(
            x if _is_numeric(x) and np.asarray(x).dtype.kind in "fc" else None for x in leaves
        )
        d_arguments = _call_from_jax(adaptor.derivative, mirror, call.arguments(tensors), d_out)
        return call.gradients(d_arguments)

    differentiable = jax.custom_vjp(operation)
    differentiable.defvjp(forward, backward)
    tensors, call.tensors = call.tensors, []
    results = differentiable(*tensors)
    return call.outputs.replaced(results)


def _probe(call: _Call, tensors: Sequence[Any]) -> list[Any]:
    """Results on made-up arguments: JAX needs their shapes before there are any values."""
    generator = np.random.default_rng(0)

    def made_up(tensor: Any) -> Any:
        if tensor.dtype.kind not in "fc":
            return np.full(tensor.shape, tensor.ndim == 0, tensor.dtype)
        values = generator.uniform(0.1, 0.9, tensor.shape)
        if tensor.ndim >= 2 and (size := tensor.shape[-1]) == tensor.shape[-2]:
            values = (values + values.mT) / (4 * size) + np.eye(size) / 2  # positive definite
        return np.asarray(values, tensor.dtype)

    try:
        with np.errstate(all="ignore"):
            return call.evaluate([made_up(tensor) for tensor in tensors])
    except SrcadError:
        raise
    except Exception as error:
        raise UnsupportedError(
            "cannot tell JAX the shapes of the results: on made-up arguments between 0 and 1, the "
            f"function raises {type(error).__name__}: {error}",
            "Call it outside `jax.jit` and `jax.vmap`, or let it accept such arguments.",
        ) from error
