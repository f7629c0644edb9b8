"""Interprets the patterns of a `match` statement."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from srcad.frontend.model import dynamic_lists, flow
from srcad.frontend.model.trace import trace
from srcad.frontend.model.values import Datum, is_dict, is_list
from srcad.frontend.python import attributes, calls, iteration, operators

if TYPE_CHECKING:
    from srcad.frontend.python.expressions import Evaluator


def matches(scope: Evaluator, pattern: ast.pattern, subject: Datum) -> Any:
    """Whether `subject` fits, as a bool or a boolean IR value. Names are bound on the way."""

    def all_match(patterns: Sequence[ast.pattern], subjects: Sequence[Datum]) -> Any:
        return _chain(
            [lambda p=p, s=s: matches(scope, p, s) for p, s in zip(patterns, subjects)], True
        )

    match pattern:
        case ast.MatchValue(value):
            return operators.truth(operators.binary("equal", subject, scope.evaluate(value)))
        case ast.MatchSingleton(value):
            return operators.compare(ast.Is(), subject, value)
        case ast.MatchOr(options):
            return _chain([lambda p=p: matches(scope, p, subject) for p in options], False)
        case ast.MatchAs(name=name) | ast.MatchStar(name=name):
            if name is not None:
                scope.store(name, subject)
            inner = getattr(pattern, "pattern", None)
            return inner is None or matches(scope, inner, subject)
        case ast.MatchSequence(parts) if isinstance(subject, tuple) or is_list(subject):
            items = iteration.unpack(subject)
            for k, part in enumerate(parts):
                if isinstance(part, ast.MatchStar) and len(items) >= len(parts) - 1:
                    end = len(items) - (len(parts) - k - 1)
                    items[k:end] = [dynamic_lists.new_list(items[k:end])]
            return len(items) == len(parts) and all_match(parts, items)
        case ast.MatchMapping(keys, parts, rest) if is_dict(subject):
            entries, wanted = (
                attributes.dict_entries(subject),
                [scope.evaluate(key) for key in keys],
            )
            if rest is not None:
                scope.store(
                    rest, trace.new(dict, {k: v for k, v in entries.items() if k not in wanted})
                )
            return set(wanted) <= set(entries) and all_match(
                parts, [entries[key] for key in wanted]
            )
        case ast.MatchClass(cls, positional, names, named):
            expected = scope.evaluate(cls)
            if not calls.call(isinstance, [subject, expected]):
                return False
            fields = [*getattr(expected, "__match_args__", [None])[: len(positional)], *names]
            subjects = [attributes.get(subject, name) if name else subject for name in fields]
            return all_match([*positional, *named], subjects)
    return False


def _chain(tests: Sequence[Callable[[], Any]], conjunction: bool) -> Any:
    if not tests:
        return conjunction
    paths = lambda: _chain(tests[1:], conjunction), lambda: not conjunction
    return flow.branch(tests[0](), *(paths if conjunction else paths[::-1]))
