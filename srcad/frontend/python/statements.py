"""Interprets statements."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import itertools
import operator
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from srcad import ops
from srcad.errors import UnsupportedError
from srcad.frontend.model import (
    deferring,
    flow,
    lifting,
    outer_changes,
    specialising,
    surveying,
    values,
)
from srcad.frontend.model.trace import MAX_STEPS, Exit, Raised, fail, refuse, refuse_size, trace
from srcad.frontend.model.values import UNUSED, Datum, Frame, plain
from srcad.frontend.python import (
    attributes,
    calls,
    class_bodies,
    exceptions,
    failures,
    finalisers,
    generators,
    iteration,
    modules,
    operators,
    patterns,
    subscripts,
)
from srcad.frontend.python.expressions import Evaluator
from srcad.frontend.syntax.scopes import (
    FIRST_ITERABLE,
    Names,
    always_leaves,
    assigned,
    elif_of,
    is_early_exit,
    own_nodes,
)
from srcad.frontend.syntax.sizes import least_statements
from srcad.ir import builder

RESULT = ".result"
_LONG = 3_000  # statements after which it pays to look at how many are still to come
_EXITS_AT_A_TIME = 8
_MAX_FOLDED_EXITS = 30  # past this depth, code after an early exit is not nested any further


def run_function(frame: Frame) -> Any:
    executor = Executor(frame)
    executor.run()
    result = trace.heap[frame].get(RESULT, UNUSED)
    finalisers.on_return(frame, result)
    return result


class Executor(Evaluator):
    def __init__(self, frame: Frame, consumer: Callable[[Any], None] | None = None) -> None:
        super().__init__(frame)
        self._consumer = consumer
        self._returning = trace.new_exit()
        self._loops: list[tuple[int, int]] = []  # the exits of `break` and of `continue`

    def run(self) -> None:
        self.block(self.node.body)
        flow.unless_leaving(lambda: self._set_result(None))
        flow.arrive(self._returning)

    def _set_result(self, value: Datum) -> None:
        trace.heap[self.frame] = {**trace.heap[self.frame], RESULT: value}

    def final_block(self, body: Sequence[ast.stmt]) -> None:
        """A `return` in it may be cancelled, and then leaves the earlier result standing."""
        earlier = trace.heap[self.frame].get(RESULT, UNUSED)
        self.block(body)
        if earlier is not UNUSED and any(isinstance(n, ast.Return) for n in own_nodes(body)):
            flow.unless_leaving(lambda: self._set_result(earlier))

    def is_being_closed(self) -> bool:
        """Whether this is a generator whose consumer may be leaving its loop."""
        return any(0 < code < self._returning for code in trace.exit.possible)

    def keep(self, live: Names) -> None:
        variables = trace.heap[self.frame]
        if not (live.issuperset(variables) or trace.hints.keeps_variables):
            trace.heap[self.frame] = {
                k: v for k, v in variables.items() if k in live or _is_hidden(k)
            }

    def block(self, body: Sequence[ast.stmt]) -> None:
        for k, statement in enumerate(body):
            if trace.exit.possible != {0}:
                if len(trace.conditions) < _MAX_FOLDED_EXITS:
                    return flow.unless_leaving(lambda: self.block(body[k:]))  # noqa: B023
                flow.unless_leaving(lambda: self.block([statement]))  # noqa: B023
                continue
            if is_early_exit(statement) and len(trace.conditions) < _MAX_FOLDED_EXITS:
                return self._from_early_exit(body[k:])
            self.execute(statement)

    def _from_early_exit(self, body: Sequence[ast.stmt]) -> None:
        """What follows an exit is nested in a branch, so that its state stays static.

        A table of exits is taken a few at a time, since each value that the reverse sweep needs
        has to be handed out through every branch around it.
        """
        table = list(itertools.takewhile(is_early_exit, body))
        if len(table) <= _EXITS_AT_A_TIME:
            assert isinstance(body[0], ast.If)
            with self.at(body[0]):
                return self._if(body[0], body[1:])
        for start in range(0, len(table), _EXITS_AT_A_TIME):
            self.block(table[start : start + _EXITS_AT_A_TIME])
        self.block(body[len(table) :])

    def optional_block(self, body: Sequence[ast.stmt]) -> None:
        """A clause that a run may well not enter."""
        if self._is_cited:
            deferring.unless_costly(body[0], lambda: self.block(body))
        else:
            self.block(body)

    def execute(self, statement: ast.stmt) -> None:
        trace.steps += 1
        if trace.steps > MAX_STEPS or (trace.steps == _LONG and _is_bound_to_be_too_long()):
            refuse_size(
                f"the function takes more than {MAX_STEPS:,} statements once calls are inlined",
                "Turn recursion and long unrolled sequences into loops over arrays.",
            )
        handler = _HANDLERS.get(type(statement))
        with self.at(statement):
            if handler is None:
                refuse("this kind of statement is not supported", "Move it out of the function.")
            if trace.hints.stores_early and self._is_cited:
                outer_changes.store_early()
            if self._is_cited and surveying.is_under_way():
                self._survey(functools.partial(handler, self, statement), statement)
            else:
                handler(self, statement)
            if self._is_cited:
                finalisers.after_statement()
        if trace.exit.possible == {0} or not hasattr(statement, "body"):
            self.keep(self.scope.live_after[statement])

    def _survey(self, run: Callable[[], None], statement: ast.stmt) -> None:
        leaving = ast.Return | ast.Raise | ast.Break | ast.Continue
        if surveying.skips(run, any(isinstance(n, leaving) for n in own_nodes([statement]))):
            for name in assigned([statement]):
                self.store(name, surveying.SKIPPED)

    def _pass(self, node: ast.stmt) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Yield | ast.YieldFrom):
            assert self._consumer is not None
            value = self.optional(node.value.value)
            if isinstance(node.value, ast.Yield):
                self.keep(self.scope.live_after[node])  # so as to show what it goes on using
                self._consumer(value)
            else:
                iteration.iterate(value, self._consumer)
        else:
            self.evaluate(node.value)

    def _assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.evaluate(node.value))

    def assign(self, target: ast.expr, value: Datum) -> None:
        if self._is_cited and isinstance(value, values.Iterator):
            trace.named_generators.add(value.source)
        match target:
            case ast.Name(name):
                self.store(name, value)
            case ast.Attribute(owner, name):
                attributes.assign(self.evaluate(owner), name, value)
            case ast.Subscript(owner, key):
                given = self.evaluate(owner), self.evaluate(key), value
                failures.before(operator.setitem, given, {})
                subscripts.assign(*given)
            case ast.Tuple(targets) | ast.List(targets):
                star = next((k for k, t in enumerate(targets) if isinstance(t, ast.Starred)), None)
                items = flow.each_option(
                    lambda v: iteration.destructured(v, len(targets), star), value
                )
                for inner, item in zip(targets, items):
                    self.assign(inner.value if isinstance(inner, ast.Starred) else inner, item)

    def _augassign(self, node: ast.AugAssign) -> None:
        name, target = operators.BINARY[type(node.op)], node.target
        if isinstance(target, ast.Subscript):
            owner, key = self.evaluate(target.value), self.evaluate(target.slice)
            subscripts.update(owner, key, name, lambda: self.evaluate(node.value))
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            old, value = attributes.get(owner, target.attr), self.evaluate(node.value)
            failures.before(operators.IN_PLACE.get(name), [old, value], {})
            attributes.assign(owner, target.attr, operators.in_place(name, old, value))
        else:
            old, value = self.load(target.id), self.evaluate(node.value)
            failures.before(operators.IN_PLACE.get(name), [old, value], {})
            self.store(target.id, operators.in_place(name, old, value))

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.unbind(target.id)
            elif isinstance(target, ast.Subscript):
                subscripts.delete(self.evaluate(target.value), self.evaluate(target.slice))
            elif isinstance(target, ast.Attribute):
                attributes.delete(self.evaluate(target.value), target.attr)
            elif isinstance(target, ast.Tuple | ast.List):
                self._delete(ast.Delete(target.elts))

    def _return(self, node: ast.Return) -> None:
        self._set_result(self.optional(node.value))
        trace.last_return = builder.cursor.position
        _leave(self._returning)

    def _break(self, node: ast.Break) -> None:
        _leave(self._loops[-1][0])

    def _continue(self, node: ast.Continue) -> None:
        _leave(self._loops[-1][1])

    def _if(self, node: ast.If, rest: Sequence[ast.stmt] = ()) -> None:
        """`rest`, the statements that follow, goes into whichever branch can reach it."""

        def run(body: Sequence[ast.stmt]) -> None:
            whole = body if always_leaves(body) else [*body, *rest]
            self.keep(self.scope.live_before[whole[0]] if whole else self.scope.live_after[node])
            is_optional = len(trace.conditions) > depth and len(whole) == len(body) > 0
            if is_optional and not (body is node.orelse and len(clauses) > 1):
                self.optional_block(whole)
            else:
                self.block(whole)

        depth, clauses = len(trace.conditions), _chain_from(node)
        is_deep = depth + len(clauses) > _MAX_FOLDED_EXITS
        if is_deep and len(clauses) > 1:
            self._flat_chain(clauses)
            self.block(rest)
        else:
            flow.branch(self.test(node.test), lambda: run(node.body), lambda: run(node.orelse))

    def _flat_chain(self, clauses: Sequence[ast.If]) -> None:
        """A long chain of `elif`, as one branch after another: each leaves for the chain's end."""
        done = trace.new_exit()

        def taken(clause: ast.If) -> None:
            self.block(clause.body)
            flow.unless_leaving(lambda: _leave(done))

        def consider(clause: ast.If) -> None:
            flow.branch(self.test(clause.test), lambda: taken(clause), lambda: None)

        for clause in clauses:
            flow.unless_leaving(functools.partial(consider, clause))
        flow.unless_leaving(lambda: self.block(clauses[-1].orelse))
        flow.arrive(done)

    @contextlib.contextmanager
    def _loop(self, node: ast.For | ast.While) -> Iterator[Callable[[], None]]:
        """Gives the function that runs the body once, and afterwards runs the `else` block."""
        exits = trace.new_exit(), trace.new_exit()
        heading, outer_turn = builder.cursor.position, self._turn

        def turn() -> None:
            self._loops.append(exits)
            self._turn = copy.copy(heading)
            try:
                self.block(node.body)
            finally:
                self._loops.pop()
                self._turn = outer_turn
            flow.arrive(exits[1])

        self.keep(self.scope.live_at_head[node])
        yield turn
        if node.orelse:
            flow.unless_leaving(lambda: self.block(node.orelse))
        flow.arrive(exits[0])

    def _for(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)
        with self._loop(node) as turn:

            def body(item: Datum) -> None:
                self.assign(node.target, item)
                turn()

            iteration.iterate(iterable, body)

    def _while(self, node: ast.While) -> None:
        info = iteration.loop_info(None)
        with self._loop(node) as turn:

            def body(index: Datum) -> Any:
                turn()
                if 0 not in trace.exit.possible or getattr(node.test, "value", None) is True:
                    return True
                if trace.exit.possible == {0}:
                    return self.test(node.test)
                going = ops.apply("equal", trace.exit.code, 0)
                return flow.branch(going, lambda: self._test_afresh(node.test), lambda: False)

            condition = self.test(node.test)
            if info.site not in trace.hints.unrolled:
                if plain(condition) is not False:
                    flow.loop("while", [0, condition, 1], info, body)
                return
            for k in itertools.count():
                specialising.limit_unrolling(k, info)
                with trace.within(("item", k)):
                    going = (
                        trace.exit.possible == {0}
                        or specialising.of_unrolled_loop(trace.exit.code, info) == 0
                    )
                    if not going or not specialising.of_unrolled_loop(condition, info):
                        return
                    trace.exit = Exit()
                    condition = body(k)

    def _test_afresh(self, test: ast.expr) -> Any:
        trace.exit = Exit()
        return self.test(test)

    def _match(self, node: ast.Match) -> None:
        def try_cases(subject: Datum, cases: Sequence[ast.match_case]) -> None:
            if not cases:
                return self.keep(self.scope.live_after[node])
            case = cases[0]
            matched = patterns.matches(self, case.pattern, subject)
            if case.guard is not None:
                matched = flow.branch(matched, lambda: self.test(case.guard), lambda: False)  # type: ignore[arg-type]
            flow.branch(
                matched, lambda: self.block(case.body), lambda: try_cases(subject, cases[1:])
            )

        flow.each_option(
            lambda subject: try_cases(subject, node.cases), self.evaluate(node.subject)
        )

    def _assert(self, node: ast.Assert) -> None:
        def failed() -> None:
            fail(AssertionError, *([self.evaluate(node.msg)] if node.msg else []))

        if __debug__:
            flow.branch(self.test(node.test), lambda: None, failed)

    def _raise(self, node: ast.Raise) -> None:
        if node.exc is None:
            if trace.raise_again is None:
                fail(RuntimeError, "No active exception to reraise")
            generators.mind_error(exceptions.class_of(trace.being_handled))
            return trace.raise_again()
        has_from = node.cause is not None
        flow.each_option(
            lambda error, cause: exceptions.throw(exceptions.raisable(error, cause), has_from),
            self.evaluate(node.exc),
            self.evaluate(node.cause) if node.cause else values.UNBOUND,
        )

    def _try(self, node: ast.Try) -> None:
        exceptions.run_try(self, node)

    def _with(self, node: ast.With) -> None:
        exceptions.run_with(self, node.items, lambda: self.block(node.body))

    def _functiondef(self, node: ast.FunctionDef) -> None:
        decorators = [self.evaluate(decorator) for decorator in node.decorator_list]
        function = self.closure(node)
        for decorator in reversed(decorators):
            function = calls.call(decorator, [function])
        self.store(node.name, function)

    def _classdef(self, node: ast.ClassDef) -> None:
        self.store(node.name, class_bodies.define(self, node))

    def _import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, top = modules.imported(alias.name), alias.name.partition(".")[0]
            self.store(alias.asname or top, module if alias.asname else modules.imported(top))

    def _importfrom(self, node: ast.ImportFrom) -> None:
        package = self.function.function.__globals__.get("__package__")
        module = modules.imported("." * node.level + (node.module or ""), package)
        for alias in node.names:
            if not hasattr(module, alias.name):
                modules.imported(f"{module.__name__}.{alias.name}")
            self.store(alias.asname or alias.name, attributes.get(module, alias.name))


class ClassBody(Executor):
    """Runs the statements of a class."""

    def __init__(self, frame: Frame, cell: Frame, around: Executor) -> None:
        super().__init__(frame)
        self.enclosing, self._around = cell, around
        self.annotations: dict[str, Any] = {}

    def keep(self, live: Names) -> None:
        """Every variable becomes a member."""

    def load(self, name: str) -> Any:
        if name in trace.heap[self.frame]:
            return super().load(name)
        if name in self.scope.locals and self._around.is_enclosed(name):
            refuse(f"a class that assigns to `{name}` skips the function's", "Use another name.")
        return self._around.load(name)

    def execute(self, statement: ast.stmt) -> None:
        super().execute(statement)
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            evaluate = functools.partial(self._annotation, statement.annotation)
            annotation, _ = flow.attempt(evaluate, (Raised, UnsupportedError))
            self.annotations[statement.target.id] = annotation

    def _annotation(self, node: ast.expr) -> Any:
        head = self.evaluate(node.value) if isinstance(node, ast.Subscript) else None
        return head if calls.real_function(head) is typing.ClassVar else self.evaluate(node)


_HANDLERS: dict[type[ast.AST], Callable[[Executor, Any], Any]] = {
    ast.Pass: Executor._pass,
    ast.Global: Executor._pass,
    ast.Nonlocal: Executor._pass,
    ast.Expr: Executor._expr,
    ast.Assign: Executor._assign,
    ast.AnnAssign: Executor._annassign,
    ast.AugAssign: Executor._augassign,
    ast.Delete: Executor._delete,
    ast.Return: Executor._return,
    ast.Break: Executor._break,
    ast.Continue: Executor._continue,
    ast.If: Executor._if,
    ast.For: Executor._for,
    ast.While: Executor._while,
    ast.Match: Executor._match,
    ast.Assert: Executor._assert,
    ast.Raise: Executor._raise,
    ast.Try: Executor._try,
    ast.With: Executor._with,
    ast.FunctionDef: Executor._functiondef,
    ast.ClassDef: Executor._classdef,
    ast.Import: Executor._import,
    ast.ImportFrom: Executor._importfrom,
}


def _is_bound_to_be_too_long() -> bool:
    running = [frame.closure for frame, _ in trace.frames if frame.closure]
    own = [c.function for c in running if c.is_real and not lifting.is_platform(c.function)]
    known: dict[object, int] = {}
    return any(least_statements(function, known) > MAX_STEPS for function in own)


def _is_hidden(name: str) -> bool:
    """Whether it is a variable of the interpreter's own, which no statement mentions."""
    return name.startswith(".") and name != FIRST_ITERABLE


def _leave(code: int) -> None:
    trace.exit = Exit.by(code)


def _chain_from(node: ast.If) -> list[ast.If]:
    clauses = [node]
    while (following := elif_of(clauses[-1])) is not None:
        clauses.append(following)
    return clauses
