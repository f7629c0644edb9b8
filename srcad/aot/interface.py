"""The text of a compiled module's two public functions."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.aot.assembly import INDENT, Assembly, bracketed, table, tuple_of
from srcad.aot.declarations import Array, Constant, Container, Declaration, ListOf, Number
from srcad.aot.parameters import NO_VALUE, Parameters, Part
from srcad.aot.tracing import TUNED, Captured, Compiled


def notation(declared: Declaration) -> str:
    """As `--arg` would take it."""
    match declared:
        case Number(kind):
            return kind.__name__
        case Array(dtype, dims):
            return f"{dtype}[{', '.join(':' if n is None else str(n) for n in dims) or '()'}]"
        case Constant(value):
            return repr(value.item() if isinstance(value, np.generic) else value)
        case ListOf(item):
            return f"list[{notation(item)}]"
    if declared.has_fields:
        fields = (f"{name}={notation(item)}" for name, item in declared.items.items())
        return f"{declared.kind.__name__}({', '.join(fields)})"
    if declared.kind is dict:
        return f"{{{', '.join(f'{k!r}: {notation(item)}' for k, item in declared.items.items())}}}"
    items = ", ".join(map(notation, declared.items.values()))
    return f"[{items}]" if declared.kind is list else f"({items}{',' * (len(declared.items) == 1)})"


def _annotation(declared: Declaration, of_gradient: bool = False) -> str:
    match declared:
        case Container(kind, items):
            inner = [_annotation(item, of_gradient) for item in items.values()]
            union = " | ".join(dict.fromkeys(inner)) or "Any"
            if kind is tuple:
                return f"tuple[{', '.join(inner) or '()'}]"
            keys = "str" if all(isinstance(key, str) for key in items) else "Any"
            if kind is dict:
                return f"dict[{keys}, {union}]"
            return f"list[{union}]" if kind is list else "Any"
        case Number(kind) if not of_gradient or np.dtype(kind).kind == "f":
            return f"np.{kind.__name__}" if issubclass(kind, np.generic) else kind.__name__
        case Array(dtype) if not of_gradient or dtype.kind == "f":
            return f"NDArray[np.{dtype.name}]"
        case ListOf(item) if not of_gradient:
            return f"list[{_annotation(item)}]"
        case Constant(value) if not of_gradient and value is not None:
            return type(value).__name__ if type(value).__module__ == "builtins" else "Any"
    return "None"


class Interface:
    def __init__(self, parameters: Parameters, compiled: Compiled, assembly: Assembly) -> None:
        self.parameters, self.compiled, self.assembly = parameters, compiled, assembly
        taken = {*parameters.arguments}
        self.value = _fresh("value", taken)
        self.gradients = {
            part: _fresh(f"d_{part.expression}", taken) for part in compiled.gradients
        }
        self.wrt = [parameters.arguments[name] for name in parameters.wrt]

    def input_table(self) -> str:
        rows = [self._row(source) for source in self.compiled.inputs]
        return f"# Name, type and, for an array, shape.\n{table('_INPUTS', map(tuple_of, rows))}"

    def tuned_input_table(self) -> str:
        rows = [self._row(source) for source in self.compiled.inputs]
        for row, param in zip(rows, self.compiled.functions[TUNED].body.params):
            if row[2].startswith("(") and param.order:
                row[2] = repr(param.dims)
        return table("_TUNED_INPUTS", map(tuple_of, rows))

    def _row(self, source: Part | Captured) -> list[str]:
        if isinstance(source, Captured):
            return [_quoted(source.name), "None", "None"]
        declared: Any = source.declared
        if isinstance(declared, Constant):  # fixed for another target
            declared = Number(type(declared.value))
        if isinstance(declared, Array):
            return [_quoted(source.expression), f"np.{declared.dtype.name}", repr(declared.dims)]
        number, shape = (
            (declared.item, "list") if isinstance(declared, ListOf) else (declared, "None")
        )
        return [_quoted(source.expression), _annotation(number), shape]

    def functions(self, name: str, value_annotation: str, allow_device: bool) -> str:
        gradient_types = [_annotation(part.declared, of_gradient=True) for part in self.wrt]
        gradients = list(map(self._gradient, self.wrt))
        is_bare = len(self.wrt) == 1
        gradient_type = gradient_types[0] if is_bare else f"tuple[{', '.join(gradient_types)}]"
        gradient = gradients[0] if is_bare else f"({', '.join(gradients)})"
        wrt = ", ".join(f"`{part.expression}`" for part in self.wrt)
        what = f"gradient{'' if is_bare else 's'} with respect to {wrt}"
        checks = [
            line for part in self.parameters.parts() for line in self._checks(part, allow_device)
        ]
        inputs = [
            self.assembly.constant(x.value, x.name) if isinstance(x, Captured) else x.expression
            for x in self.compiled.inputs
        ]

        def function(title: str, returns: str, summary: str, value: str, result: str) -> str:
            run = f"{', '.join([value, *self.gradients.values()])} = _run("
            lines = [
                bracketed(f"def {title}(", self._parameters(), f") -> {returns}:"),
                f'{INDENT}"""{summary}"""',
                *checks,
                bracketed(run, inputs, ")", INDENT),
                f"{INDENT}return {result}",
            ]
            return "\n".join(lines)

        unused = _fresh("_", {*self.parameters.arguments})
        both = function(
            "value_and_grad",
            f"tuple[{value_annotation}, {gradient_type}]",
            f"The value of `{name}`, and its {what}.",
            self.value,
            f"{self.value}, {gradient}",
        )
        alone = function("grad", gradient_type, f"Only the {what}.", unused, gradient)
        return f"from typing import Any\nfrom numpy.typing import NDArray\n{both}\n{alone}"

    def _parameters(self) -> Iterator[str]:
        previous = None
        for name, parameter in self.parameters.signature.parameters.items():
            if previous == inspect.Parameter.POSITIONAL_ONLY != parameter.kind:
                yield "/"
            if previous != inspect.Parameter.KEYWORD_ONLY == parameter.kind:
                yield "*"
            previous = parameter.kind
            text = f"{name}: {_annotation(self.parameters.arguments[name].declared)}"
            default = parameter.default
            yield text if default is NO_VALUE else f"{text} = {self.assembly.spell(default)}"
        if previous == inspect.Parameter.POSITIONAL_ONLY:
            yield "/"

    def _checks(self, part: Part, allow_device: bool) -> Iterator[str]:
        """`_run` checks the leaves that it is given. These are the rest."""
        declared = part.declared
        if isinstance(declared, Constant):
            check, details = "_check_option", [self.assembly.spell(declared.value)]
        elif not isinstance(declared, Container):
            if part in self.compiled.inputs:
                return
            check, details = "_checked", self._row(part)[1:] + ["True"] * allow_device
        elif declared.has_fields:
            check, details = "_check_fields", [repr(list(part.parts))]
        elif declared.kind is dict:
            check = "_check_key_order" if self.compiled.uses_key_order else "_check_keys"
            details = [repr(list(part.parts))]
        else:
            check, details = "_check_length", [repr(declared.kind.__name__), str(len(part.parts))]
        yield bracketed(
            f"{check}(", [part.expression, _quoted(part.expression), *details], ")", INDENT
        )

    def _gradient(self, part: Part) -> str:
        if not isinstance(part.declared, Container):
            return self.gradients.get(part, "None")
        items = {key: self._gradient(inner) for key, inner in part.parts.items()}
        if part.declared.kind is list:
            return f"[{', '.join(items.values())}]"
        if part.declared.kind is tuple:
            return f"({', '.join(items.values())}{',' * (len(items) == 1)})"
        mapping = f"{{{', '.join(f'{key!r}: {item}' for key, item in items.items())}}}"
        return (
            f"_with_fields({part.expression}, {mapping})" if part.declared.has_fields else mapping
        )


def _quoted(text: str) -> str:
    return f'"{text}"' if not set(text) & set('"\\') else repr(text)


def _fresh(hint: str, taken: set[str]) -> str:
    name = "_".join(re.findall(r"\w+", hint, re.ASCII))
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name
