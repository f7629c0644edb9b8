"""Shortens what a function takes and gives, once simplifying has shown which values are equal."""

from __future__ import annotations

from srcad import ops
from srcad.ir import builder
from srcad.ir.nodes import Block, Value
from srcad.passes.rewriting import replace_uses


def trim_results(body: Block) -> None:
    """No number is returned twice, and a caller measures its own arguments."""
    for function, calls in ops.calls_in(body).items():
        replacements: dict[Value, Value] = {}
        params, results = function.body.params, function.body.results
        kept: list[int] = []
        for k, value in enumerate(results):
            maker, first = value.op, results.index(value)
            if first < k and not value.is_array:
                for call in calls:
                    earlier = call.results[first]
                    replacements[call.results[k]] = replacements.get(earlier, earlier)
            elif maker is not None and maker.is_a(ops.Dim) and maker.args[0] in params:
                measured, axis = params.index(maker.args[0]), maker.as_a(ops.Dim).axis
                for call in calls:
                    with builder.before(call):
                        replacements[call.results[k]] = ops.dim(call.args[measured], axis)
            else:
                kept.append(k)
        function.body.results = [results[k] for k in kept]
        for call in calls:
            call.results = [call.results[k] for k in kept]
        for caller in ops.bodies(body) if replacements else ():
            replace_uses(caller, replacements)


def trim_parameters(body: Block) -> None:
    """Those that are the same value in every call become one."""
    for function, calls in ops.calls_in(body).items():
        params = function.body.params
        firsts: dict[tuple[object, ...], int] = {}
        replacements: dict[Value, Value] = {}
        for k, param in enumerate(params):
            first = firsts.setdefault((param.type, *(call.args[k] for call in calls)), k)
            if first < k:
                replacements[param] = params[first]
        replace_uses(function.body, replacements)
        function.body.params = [params[k] for k in firsts.values()]
        for call in calls:
            call.args = [call.args[k] for k in firsts.values()]
