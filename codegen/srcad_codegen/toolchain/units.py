"""Cuts a program into translation units, so that all processors can build it.

The printer starts each kernel with `SR_KERNEL` and the main function with `static void run`,
both at the margin, where only their closing braces stand too.
"""

from __future__ import annotations

import dataclasses
import re

_FUNCTION = re.compile(r"^(?:SR_KERNEL ([\w ]+\(sr_.*\))|static void run\(.*\)) \{$", re.MULTILINE)
_KERNEL = re.compile(r"^SR_KERNEL(?= [\w ]+\(sr_)", re.MULTILINE)
ONLY_CALLS = "/* Its callees do the work. */"  # in a function that is not worth optimising
_SHARED = '__attribute__((noinline, visibility("hidden")))'
# The optimiser's time grows much faster than a function does, so those with more lines get less.
_LEVELS = ((25_000, ("-Og",)), (4_000, ("-O1",)))
# Each takes as long to compile as this many lines.
_COSTS = {"SR_BY_": 100, "sr_small_product_": 200}
_LIGHTEST_UNIT = 700  # lines; with fewer, one more run of the compiler costs more than it saves


@dataclasses.dataclass(frozen=True)
class Unit:
    source: str
    flags: tuple[str, ...]  # these follow the program's


@dataclasses.dataclass(frozen=True)
class _Function:
    start: int
    end: int
    declaration: str | None  # the main function has none
    weight: int
    flags: tuple[str, ...]


def split(source: str, processors: int) -> list[Unit]:
    """How much a function is optimised depends on that function alone."""
    functions = [_function(source, heading) for heading in _FUNCTION.finditer(source)]
    groups = [
        group
        for flags in dict.fromkeys(function.flags for function in functions)
        for group in _balanced([f for f in functions if f.flags == flags], processors)
    ]
    if len(groups) < 2:
        return [Unit(source, functions[0].flags if functions else ())]
    groups.sort(key=_weight, reverse=True)
    return [Unit(_text(source, functions, set(group)), group[0].flags) for group in groups]


def _function(source: str, heading: re.Match[str]) -> _Function:
    start, end = heading.start(), source.index("\n}", heading.end()) + 2
    lines = source.count("\n", start, end)
    flags = next((flags for longest, flags in _LEVELS if lines > longest), ())
    if source.find(ONLY_CALLS, start, end) >= 0:
        flags, lines = ("-O0",), lines // 4
    weight = lines + sum(cost * source.count(text, start, end) for text, cost in _COSTS.items())
    return _Function(start, end, heading[1], weight, flags)


def _weight(group: list[_Function]) -> int:
    return sum(function.weight for function in group)


def _balanced(functions: list[_Function], processors: int) -> list[list[_Function]]:
    count = max(1, min(processors, len(functions), _weight(functions) // _LIGHTEST_UNIT))
    groups: list[list[_Function]] = [[] for _ in range(count)]
    weights = [0] * count
    for function in sorted(functions, key=lambda function: -function.weight):
        lightest = weights.index(min(weights))
        groups[lightest].append(function)
        weights[lightest] += function.weight
    return groups


def _text(source: str, functions: list[_Function], own: set[_Function]) -> str:
    """The other units' kernels are only declared. The compiler drops unused static helpers."""
    parts, done = [], 0
    for function in functions:
        parts.append(source[done : function.start])
        done = function.end
        if function in own:
            parts.append(source[function.start : done])
        elif function.declaration:
            parts.append(f"SR_KERNEL {function.declaration};")
        else:
            done = len(source)  # what follows the main function exports it
            break
    return _KERNEL.sub(_SHARED, "".join([*parts, source[done:]]))
