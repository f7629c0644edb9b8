"""Has a clean-up run even if an operation fails, where no code of the program follows.

Only one with effects matters. `outer_changes.store_early` sees to what the others change in
outside objects, and stores those objects for this one to work on.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from srcad import ops
from srcad.analysis.storage import root
from srcad.errors import UnsupportedError
from srcad.frontend.foreign import callbacks
from srcad.frontend.model import flow, outer_changes, reifying
from srcad.frontend.model.recipes import values_in
from srcad.frontend.model.trace import Exit, Raised, Restart, trace
from srcad.frontend.model.values import Datum
from srcad.frontend.syntax.scopes import assigned, mentioned, own_nodes
from srcad.frontend.syntax.source import definition, parameters
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, walk
from srcad.ir.primitive import Effect
from srcad.runtime import cleanups

if TYPE_CHECKING:
    from srcad.frontend.python.statements import Executor


class Safeguard:
    """Gives the running program `function()`, a Python version of the clean-up at `node`.

    Where there is no such version, errors are `refused`, so that none passes the clean-up silently.
    """

    def __init__(self, node: ast.AST, function: Callable[[], Datum], is_exit: bool) -> None:
        self._site, self._is_pushed = (node, "clean-up"), False
        self._is_seen = False
        self._stores_early = trace.hints.stores_early
        self.refused: tuple[type[BaseException], ...] = ()
        if self._site in trace.hints.observable:
            errors = UnsupportedError, Raised
            pushed, _ = flow.attempt(lambda: _push(function(), is_exit), errors)
            self._is_pushed = bool(pushed)
            self.refused = () if pushed else (Exception,)

    def around(self, clean_up: Callable[..., Any]) -> Callable[..., Any]:
        """`clean_up`, for the paths on which the program itself runs it."""

        def run(*args: Datum) -> Any:
            if self._is_pushed and self._stores_early and not trace.hints.stores_early:
                return None  # `store_early` asks what it would change, but it will run for real
            if self._is_pushed:
                _emit(cleanups.pop)
            block = builder.cursor.block
            start = len(block.ops)
            result = clean_up(*args)
            self._is_seen = True
            self._mind_effects(walk(block.ops[start:]))
            return result

        return run

    @contextlib.contextmanager
    def even_if_unreached(self, clean_up: Callable[[], Any]) -> Iterator[None]:
        """A program that ends inside, to learn something, may fail before it has learnt it."""
        try:
            yield
        except Raised:
            if not self._is_seen and self._site not in trace.hints.observable:
                self._mind_effects(_tried(clean_up))
            raise

    def mind_early_failure(self, clean_up: Callable[[], Any]) -> None:
        """It may act only if it is told of an error, or finds that the body has not finished."""
        if self._site not in trace.hints.observable and not trace.is_in_library():
            self._mind_effects(_tried(clean_up))

    def _mind_effects(self, operations: Iterable[Op]) -> None:
        effects = [op for op in operations if op.effect.is_observable or _writes_outside(op)]
        is_observable = not all(map(outer_changes.is_store, effects))
        if is_observable and self._site not in trace.hints.observable:
            trace.hints.observable.add(self._site)
            raise Restart


def _writes_outside(op: Op) -> bool:
    is_input = (root(array) in trace.inputs for array in op.primitive.written(op))
    return any(is_input) and outer_changes.is_in_place()


def _tried(clean_up: Callable[[], Any]) -> list[Op]:
    """What it does, as far as that can be told before the body has run to its end."""
    block, forget, state = Block(), trace.remember(), trace.exit
    trace.exit = Exit()
    with contextlib.suppress(UnsupportedError):
        flow.run_path(clean_up, trace.heap, block)
    trace.exit, trace.cleans_up_outside = state, outer_changes.has_made_any()
    forget()
    return list(block.walk())


def _push(function: Datum, is_exit: bool) -> bool:
    if function is None or any(value.is_array for value in values_in(reifying.recipe(function))):
        return False  # the program's arrays do not outlast its failure
    outside = [ref for ref in trace.heap if ref.origin is not None]
    stored = {ref: trace.heap.pop(ref) for ref in outside if trace.hints.stores_early}
    try:  # so that it gets these objects themselves
        _emit(cleanups.push, callbacks.passed(function), is_exit)
    finally:
        trace.heap |= stored
    trace.has_cleanups = True
    return True


def _emit(function: Callable[..., Any], *args: Any) -> None:
    """A run that is repeated does this again, since a call that `only_checks` is not journaled."""
    ops.callback(function, args, types=[], effect=Effect.ORDERED, only_checks=True)


def final_block(scope: Executor, node: ast.Try) -> Datum:
    """A `finally` block as a function, if the variables that it reads are settled already."""
    leaves = ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom
    if any(isinstance(inner, leaves) for inner in own_nodes(node.finalbody)):
        return None
    if not assigned([node]).isdisjoint(mentioned(*node.finalbody)):
        return None
    return scope.closure(_as_function(node))


@functools.cache
def _as_function(node: ast.Try) -> ast.FunctionDef:
    return definition("<finally>", parameters(), node.finalbody, node)
