"""Facts about a function's syntax: its variables, where they are live, and its comprehensions."""

from __future__ import annotations

import ast
import functools
from collections.abc import Container, Iterable, Iterator, Sequence

from srcad.frontend.syntax.source import as_function, definition, descendants, parameters

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
FIRST_ITERABLE = ".0"
Names = frozenset[str]
_DEFERRED = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.ClassDef)
_NOT_ENTERED = (*_DEFERRED, ast.ListComp, ast.SetComp, ast.DictComp, ast.Name, ast.Constant)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope. Those that open another are given, but not entered."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _NOT_ENTERED):
            pending += ast.iter_child_nodes(node)


def mentioned(*nodes: ast.AST | None) -> Names:
    """Every variable that these nodes may read, at any depth."""
    names: set[str] = set()
    for node in descendants(*filter(None, nodes)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Nonlocal):
            names.update(node.names)
    return frozenset(names)


def named_after(function: ast.FunctionDef, under_way: Container[object]) -> Names:
    """The variables that are read further on than the nodes whose ids are `under_way`."""
    nodes = [node for node in descendants(function) if hasattr(node, "end_lineno")]
    ends = [_end_of_head(node) for node in nodes if id(node) in under_way]
    if not ends:
        return frozenset()
    return mentioned(*(n for n in nodes if isinstance(n, ast.Name) and _end_of_head(n) > min(ends)))


def _end_of_head(node: ast.AST) -> tuple[int, int]:
    """The line and column at which it ends, without the blocks of a compound statement."""
    if isinstance(node, ast.If | ast.While | ast.For):
        node = node.iter if isinstance(node, ast.For) else node.test
    return getattr(node, "end_lineno", None) or 0, getattr(node, "end_col_offset", None) or 0


def assigned(nodes: Iterable[ast.AST]) -> Names:
    return _bound_by(own_nodes(nodes))


def _bound_by(nodes: Iterable[ast.AST]) -> Names:
    names: set[str | None] = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, Comprehension):
            names.update(n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr))
        elif not isinstance(node, ast.expr):
            names.add(getattr(node, "name", None) or getattr(node, "rest", None))
    return frozenset(name for name in names if name)


class Scope:
    def __init__(self, node: ast.FunctionDef) -> None:
        nodes = list(own_nodes(node.body))
        self.parameters = [
            arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)
        ]
        self.globals = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        self.nonlocals = {name for n in nodes if isinstance(n, ast.Nonlocal) for name in n.names}
        self.locals = (_bound_by(nodes) | set(self.parameters)) - self.globals - self.nonlocals
        self.is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in nodes)
        self.has_handlers = any(isinstance(n, ast.Try | ast.With) for n in nodes)
        # Inner functions and handlers may read these at any time.
        everything = descendants(node)[1:]
        later: list[ast.AST] = [n for n in everything if isinstance(n, _DEFERRED)]
        later += [n for t in nodes if isinstance(t, ast.Try) for n in (*t.handlers, *t.finalbody)]
        calls_super = any(isinstance(n, ast.Name) and n.id == "super" for n in everything)
        self.always_live = mentioned(*later) | set(self.parameters[:1] if calls_super else ())
        self.reflects = any(map(_may_list_variables, nodes))
        self.always_live |= self.locals if self.reflects else set()
        self.live_after: dict[ast.AST, Names] = {}
        self.live_before: dict[ast.AST, Names] = {}
        self.live_at_head: dict[ast.AST, Names] = {}
        self._block(node.body, self.always_live, (self.always_live,) * 2)

    def _block(self, body: Sequence[ast.stmt], live: Names, jumps: tuple[Names, Names]) -> Names:
        for statement in reversed(body):
            if isinstance(statement, ast.Break | ast.Continue):
                live = jumps[isinstance(statement, ast.Continue)]
            elif isinstance(statement, ast.Return | ast.Raise):
                live = self.always_live
            self.live_after[statement] = live
            live = self.live_before[statement] = (
                self._statement(statement, live, jumps) | self.always_live
            )
        return live

    def _statement(self, node: ast.stmt, live: Names, jumps: tuple[Names, Names]) -> Names:
        match node:
            case ast.If(test, body, orelse):
                return (
                    mentioned(test)
                    | self._block(body, live, jumps)
                    | self._block(orelse, live, jumps)
                )
            case ast.For() | ast.While():
                return self._loop(node, live, jumps)
            case ast.With(items, body):  # its manager may swallow an error
                first = self._block(body, live, jumps)
                self._keep_alive(body, live)
                return mentioned(*items) | first | live
            case ast.Try(body, handlers, orelse, finalbody):
                jumps_out = any(isinstance(n, ast.Break | ast.Continue) for n in own_nodes([node]))
                later = live | jumps[0] | jumps[1] if jumps_out else live
                self._block(finalbody, later, jumps)
                for handler in handlers:
                    self._block(handler.body, live, jumps)
                self._block([*body, *orelse], live, jumps)
                self._keep_alive(body, later)
                return later | mentioned(node)
            case ast.Match(subject, cases):
                branches = (self._block(case.body, live, jumps) for case in cases)
                heads = (part for case in cases for part in (case.pattern, case.guard))
                return live.union(mentioned(subject, *heads), *branches)
            case ast.Assign(targets):
                return (live - assigned(t for t in targets if _is_plain(t))) | mentioned(node)
        return live | mentioned(node)

    def _keep_alive(self, body: Sequence[ast.stmt], live: Names) -> None:
        """A handler may go on to read what the rest of the `try` body would have replaced."""
        for node in own_nodes(body):
            for table in (self.live_after, self.live_before, self.live_at_head):
                if node in table:
                    table[node] |= live

    def _loop(self, node: ast.For | ast.While, live: Names, jumps: tuple[Names, Names]) -> Names:
        ending = self._block(node.orelse, live, jumps)
        if isinstance(node, ast.For):
            first, killed = mentioned(node.target), assigned([node.target])
        else:
            first, killed = mentioned(node.test), frozenset()
            ending = self.always_live if getattr(node.test, "value", None) is True else ending
        head = ending | first | self.always_live
        while (wider := head | (self._block(node.body, head, (live, head)) - killed)) != head:
            head = wider
        self.live_at_head[node] = head
        return head | mentioned(getattr(node, "iter", None))


def _may_list_variables(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("locals" | "vars"), []):
            return True
    return False


def _is_plain(target: ast.AST) -> bool:
    return all(not isinstance(node, ast.Attribute | ast.Subscript) for node in descendants(target))


scope_of = functools.cache(Scope)
function_of = functools.cache(as_function)


@functools.cache
def generator_of(node: Comprehension) -> ast.FunctionDef:
    """A generator function, of the first iterable, that yields what the comprehension does."""
    item = (
        ast.Tuple([node.key, node.value], ast.Load())
        if isinstance(node, ast.DictComp)
        else node.elt
    )
    inner: ast.stmt = ast.Expr(ast.Yield(item))
    for clause in reversed(node.generators):
        for condition in reversed(clause.ifs):
            inner = ast.If(condition, [inner], [])
        is_first = clause is node.generators[0]
        source = ast.Name(FIRST_ITERABLE, ast.Load()) if is_first else clause.iter
        inner = ast.For(clause.target, source, [inner], [], None)
    shared = [n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr)]
    body = [ast.Nonlocal(shared), inner] if shared else [inner]
    return definition("<comprehension>", parameters(FIRST_ITERABLE), body, node)


def always_leaves(body: Sequence[ast.stmt]) -> bool:
    """Whether control never falls off the end of these statements."""
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return always_leaves(last.body) and always_leaves(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def is_early_exit(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and (always_leaves(node.body) or always_leaves(node.orelse))


def may_leave(statements: list[ast.stmt]) -> bool:
    """Whether they may end otherwise than by running out. A `finally` then drops its error."""
    ways_out = ast.Return, ast.Raise, ast.Break, ast.Continue
    return any(isinstance(inner, ways_out) for inner in own_nodes(statements))


def has_raise(node: ast.FunctionDef) -> bool:
    return any(isinstance(inner, ast.Raise) for inner in own_nodes(node.body))


@functools.cache
def returns_value(node: ast.FunctionDef) -> bool:
    return any(isinstance(inner, ast.Return) and inner.value for inner in own_nodes(node.body))


def may_return_true(node: ast.FunctionDef) -> bool:
    returned = (n.value for n in own_nodes(node.body) if isinstance(n, ast.Return) and n.value)
    return any(not isinstance(value, ast.Constant) or value.value for value in returned)


def elif_of(node: ast.If) -> ast.If | None:
    match node.orelse:
        case [ast.If() as following]:
            return following
    return None
