"""Finds the syntax tree of a function, and checks that it is the code that is running."""

from __future__ import annotations
import __future__

import ast
import bisect
import copy
import dataclasses
import dis
import functools
import inspect
import linecache
import os
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from srcad import errors
from srcad.errors import Position, UnsupportedError
from srcad_codegen import installation

Definition = ast.FunctionDef | ast.Lambda
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_INCIDENTAL = {
    "NOP",
    "PUSH_NULL",
    "EXTENDED_ARG",
    "RESUME",
    "PRECALL",
    "COPY_FREE_VARS",
    "NOT_TAKEN",
}
_NAME_FIELDS = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}
_OWN_FOLDER = os.path.dirname(errors.__file__) + os.sep
_sources: dict[tuple[str, types.CodeType], Source] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    file: str
    lines: Sequence[str]
    node: ast.FunctionDef

    def position(
        self, node: Any, function: str, caller: Position | None, handled: Any, turn: Any = None
    ) -> Position:
        text = self.lines[node.lineno - 1].rstrip()
        start = node.col_offset
        end = node.end_col_offset if node.end_lineno == node.lineno else len(text.encode())
        if not text.isascii():  # the offsets count bytes
            start, end = (len(text.encode()[:n].decode(errors="ignore")) for n in (start, end))
        return Position(
            self.file, node.lineno, function, text, start, end, caller, handled, turn=turn
        )


def source_of(function: types.FunctionType) -> Source:
    code = function.__code__
    key = code.co_filename, code
    if key not in _sources:
        _sources[key] = _find(function)
    return _sources[key]


def _find(function: types.FunctionType) -> Source:
    code = function.__code__
    file, found_text = code.co_filename, False
    is_trusted = file.startswith(_OWN_FOLDER) and installation.is_as_imported(file)
    for _ in range(2):  # the cached text first: it may be older than the file, or newer
        lines = linecache.getlines(file, function.__globals__) or _typed_lines(function)
        found_text |= bool(lines)
        for text in (_own_text(lines, code), "".join(lines)):
            candidates = _definitions(text).get(code.co_name, [])
            for node in sorted(candidates, key=lambda node: abs(node.lineno - code.co_firstlineno)):
                if (is_trusted and len(candidates) == 1) or _compiles_to(node, code):
                    return Source(file, lines, as_function(node))
        linecache.checkcache(file)
    name = f"`{code.co_qualname}`"
    where = Position(file, code.co_firstlineno, code.co_name, "")
    if found_text:
        reason = f"the source of {name} is not the code that is running"
        raise UnsupportedError(reason, "If the file has been edited, import it again.", where)
    if file.startswith(("<timed ", "<magic-timeit")):
        reason = f"cannot find the source of {name}: IPython keeps none for a cell under `%time`"
        raise UnsupportedError(reason, "Define it in another cell.", where)
    way_out = (
        "Define it in a file, a notebook or IPython, rather than with `exec` or at the prompt of "
        "Python before 3.13, or give it a rule with `srcad.defvjp`."
    )
    refusal = UnsupportedError(f"cannot find the source of {name}", way_out, where)
    refusal.offers_rule = True
    raise refusal


def _typed_lines(function: types.FunctionType) -> list[str]:
    """What was typed at the prompt, which Python keeps from 3.13 on."""
    try:
        return inspect.findsource(function)[0]
    except OSError:
        return []


def _own_text(lines: Sequence[str], code: types.CodeType) -> str:
    """The text of a top-level function alone, on its own lines: a whole file is slow to parse."""
    start = code.co_firstlineno - 1
    end = max(line or 0 for _, line, _, _ in code.co_positions())
    while end < len(lines) and lines[end][:1].isspace():
        end += 1
    is_top_level = code.co_qualname.isidentifier()
    return "\n" * start + "".join(lines[start:end]) if is_top_level else ""


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[str, list[Definition]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return {}
    found: dict[str, list[Definition]] = {}
    for node in reversed(descendants(tree)):  # inner classes mangle first
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            found.setdefault(getattr(node, "name", "<lambda>"), []).append(node)
        elif isinstance(node, ast.ClassDef):
            _mangle(node)
    return found


def descendants(*roots: ast.AST) -> list[ast.AST]:
    """What `ast.walk` gives, several times faster."""
    found = list(roots)
    for node in found:
        for field in node._fields:
            child = getattr(node, field, None)
            if type(child) is list:
                found += [item for item in child if isinstance(item, ast.AST)]
            elif isinstance(child, ast.AST):
                found.append(child)
    return found


def _mangle(owner: ast.ClassDef) -> None:
    def mangled(name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__")
        return f"_{owner.name.lstrip('_')}{name}" if is_private else name

    for node in descendants(*owner.body):
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = list(map(mangled, node.names))
        elif (field := _NAME_FIELDS.get(type(node))) is not None:
            setattr(node, field, mangled(getattr(node, field)))


def as_function(node: Definition) -> ast.FunctionDef:
    if isinstance(node, ast.FunctionDef):
        return node
    return definition(
        "<lambda>", node.args, [ast.copy_location(ast.Return(node.body), node.body)], node
    )


def definition(
    name: str, args: ast.arguments, body: list[ast.stmt], at: ast.AST
) -> ast.FunctionDef:
    made: Any = ast.parse("def _(): pass").body[0]
    made.name, made.args, made.body = name, args, body
    return ast.fix_missing_locations(ast.copy_location(made, at))  # type: ignore[no-any-return]


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def compile_nested(
    node: Definition, free: Sequence[str], file: str, flags: int = 0
) -> types.CodeType:
    """The code of `node` as if the names in `free` belonged to a function around it."""
    bare = copy.copy(node)
    bare.args = copy.copy(node.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    body: list[ast.stmt] = [ast.Expr(bare) if isinstance(bare, ast.Lambda) else bare]
    if isinstance(bare, ast.FunctionDef):
        bare.decorator_list, bare.name = [], "<nested>"
    tree = ast.Module([definition("_", parameters(*free), body, node)], [])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code: types.CodeType = compile(tree, file, "exec", flags, dont_inherit=True)
    while code.co_name not in ("<nested>", "<lambda>"):
        code = [const for const in code.co_consts if isinstance(const, types.CodeType)][-1]
    return code


def _compiles_to(node: Definition, code: types.CodeType) -> bool:
    try:
        fresh = compile_nested(node, code.co_freevars, "", code.co_flags & _FUTURE_FLAGS)
    except SyntaxError:
        return False
    skipped: set[int] = set()
    if _has_rewritten_asserts(code):
        asserts = (inner for inner in ast.walk(node) if isinstance(inner, ast.Assert))
        skipped = {n for a in asserts for n in range(a.lineno, (a.end_lineno or a.lineno) + 1)}
    return list(_fingerprint(fresh, skipped)) == list(_fingerprint(code, skipped))


def _has_rewritten_asserts(code: types.CodeType) -> bool:
    """pytest compiles its own version of each `assert` in a test module."""
    nested = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return "@pytest_ar" in code.co_names or any(map(_has_rewritten_asserts, nested))


def _fingerprint(code: types.CodeType, skipped: set[int]) -> Iterator[Any]:
    """The instructions, less what depends on where and how the function was compiled."""
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    instructions = [i for i in dis.get_instructions(code) if i.opname not in _INCIDENTAL]
    offsets = [instruction.offset for instruction in instructions]
    for instruction in instructions:
        name, argument = instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), instruction.argval
        jumps = instruction.opcode in dis.hasjrel
        if skipped:
            bookkeeping = jumps or name.startswith("RETURN") or argument is None
            if bookkeeping or getattr(instruction.positions, "lineno", None) in skipped:
                continue
        if isinstance(argument, types.CodeType):
            yield from _fingerprint(argument, skipped)
        elif isinstance(argument, str) and "<locals>" in argument:
            yield name  # a qualified name
        elif jumps:
            yield name, bisect.bisect_left(offsets, argument)
        else:
            yield name, argument if isinstance(argument, frozenset) else repr(argument)
