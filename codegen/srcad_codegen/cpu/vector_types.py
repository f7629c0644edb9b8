"""Names the C types and helpers of vectors, and collects the definitions of those in use."""

from __future__ import annotations

from srcad_codegen.ir.expressions import BOOL, INT
from srcad_codegen.ir.operations import C_TYPES, LIBRARY_CALLS, kind, spell
from srcad_codegen.printer import parenthesised

PARTS = {"complex128": "float64", "complex64": "float32"}
_NAMES = {"float64": "doubles", "float32": "floats", "int64": "longs", "int32": "ints"}
_NAMES |= {"complex128": "double_pairs", "complex64": "float_pairs"}


class VectorTypes:
    """For one number of lanes. `definitions` holds the C for each name, in order."""

    def __init__(self, definitions: dict[str, str], is_narrow: bool) -> None:
        self._definitions, self._is_narrow = definitions, is_narrow
        self.lanes = "SR_FLOATS" if is_narrow else "SR_DOUBLES"

    def bits(self, dtype: str) -> str:
        """The dtype of the integers that are as wide as a lane of `dtype`."""
        is_long = not self._is_narrow if dtype == BOOL else PARTS.get(dtype, dtype).endswith("64")
        return INT if is_long else "int32"

    def of(self, dtype: str) -> str:
        dtype = self.bits(dtype) if dtype == BOOL else dtype
        is_full = self._is_narrow or self.bits(dtype) == INT
        name, element = f"sr_{'' if is_full else 'half_'}{_NAMES[dtype]}", C_TYPES[dtype]
        if part := PARTS.get(dtype):
            text = f"SR_DEFINE_PAIRS({name}, {element}, {self.of(part)}, {C_TYPES[part]})"
        else:
            text = f"SR_DEFINE_VECTOR({name}, {element}, {C_TYPES[self.bits(dtype)]}, {self.lanes})"
        if kind(dtype) == "f":
            text += f"\nSR_DEFINE_MATHS_{element}({name})"
        self._definitions[name] = text
        return name

    def in_memory(self, dtype: str) -> str:
        """How the names of the helpers that load and store it begin."""
        if dtype != BOOL:
            return self.of(dtype)
        mask, bits = self.of(BOOL), C_TYPES[self.bits(BOOL)]
        self._definitions[f"{mask}_bytes"] = f"SR_DEFINE_BYTES({mask}, {bits}, {self.lanes})"
        return f"{mask}_bytes"

    def by_lane(self, op: str, count: int, dtype: str, result: str) -> str:
        """A function of `count` vectors that is made from an operation's scalar spelling."""
        given, vector = self.of(dtype), self.of(result)
        template, parameters = spell(op, dtype), "abc"[:count]
        assert template, f"no spelling for {op} on {dtype}"
        if kind(dtype) == "c":
            entries = [f"{C_TYPES[dtype]}_make({x}.re[lane], {x}.im[lane])" for x in parameters]
        else:
            entries = [f"{'-' if dtype == BOOL else ''}{x}[lane]" for x in parameters]
        value = template.format(*map(parenthesised, entries))
        value = f"-(({value}) != 0)" if result == BOOL else value
        name = f"{given}_{op}" + ("_masks" if dtype == BOOL else "")
        how = "SR_OUTLINED" if op in LIBRARY_CALLS else "SR_INLINE"
        heading = f"{how} {vector} {name}({', '.join(f'{given} {x}' for x in parameters)})"
        body = "SR_BY_PAIR" if kind(result) == "c" else "SR_BY_LANE"
        self._definitions[name] = f"{heading} {{ {body}({vector}, {self.lanes}, {value}) }}"
        return name
