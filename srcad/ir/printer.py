"""The IR as text, for debugging and for the verifier's messages."""

from __future__ import annotations

import enum

from srcad.ir.nodes import Block, Const, Function, Value
from srcad.ir.primitive import Primitive


def dump(function: Function) -> str:
    names: dict[Value, str] = {}
    lines: list[str] = []

    def name(value: Value) -> str:
        if isinstance(value, Const):
            return repr(value.value)[:40]
        return names.setdefault(value, f"%{value.name}{len(names)}")

    def declare(values: list[Value]) -> str:
        return ", ".join(f"{name(value)}: {value.type}" for value in values)

    def write(block: Block, indent: str) -> None:
        lines.append(f"{indent}block({declare(block.params)})")
        for op in block.ops:
            arguments = ", ".join([*map(name, op.args), *_parameters(op.primitive)])
            target = f"{declare(op.results)} = " if op.results else ""
            lines.append(f"{indent}  {target}{op.name}({arguments})")
            for region in op.regions:
                write(region, indent + "    ")
        lines.append(f"{indent}  yield {', '.join(map(name, block.results))}")

    write(function.body, "")
    return "\n".join(lines)


def _parameters(primitive: Primitive) -> list[str]:
    """Those that are plain data."""
    plain = (int, str, tuple, enum.Enum)
    return [f"{key}={value}" for key, value in vars(primitive).items() if isinstance(value, plain)]
