"""Interprets the patterns of a `match` statement."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from srcad import ops
from srcad.frontend.foreign import callbacks, seen_classes
from srcad.frontend.model import dynamic_lists, flow, promotion
from srcad.frontend.model.trace import fail, refuse, trace
from srcad.frontend.model.values import Datum, Frame, is_object, plain
from srcad.frontend.python import attributes, calls, iteration, operators

if TYPE_CHECKING:
    from srcad.frontend.python.expressions import Evaluator

# The flags of a class that Python's own `match` goes by.
_SEQUENCE, _MAPPING, _MATCHES_ITSELF = 1 << 5, 1 << 6, 1 << 22
_ABSENT: Any = object()


def matches(scope: Evaluator, pattern: ast.pattern, subject: Datum) -> Any:
    """Whether `subject` fits, as a bool or a boolean IR value. Names are bound only if it does."""
    bindings = Frame(dict)  # where a name that only one path has bound is unused on the other
    trace.heap[bindings] = {}
    matched = _Matcher(scope, bindings).fits(pattern, subject)

    def bind() -> bool:
        for name, value in trace.heap[bindings].items():
            scope.store(name, value)
        return True

    matched = flow.branch(matched, bind, lambda: False) if trace.heap[bindings] else matched
    del trace.heap[bindings]
    return matched


class _Matcher:
    def __init__(self, scope: Evaluator, bindings: Frame) -> None:
        self._scope, self._bindings = scope, bindings

    def fits(self, pattern: ast.pattern, subject: Datum) -> Any:
        with trace.within(id(pattern)):
            return flow.each_option(lambda option: self._fits(pattern, option), subject)

    def _fits(self, pattern: ast.pattern, subject: Datum) -> Any:
        match pattern:
            case ast.MatchValue(value):
                wanted = self._scope.evaluate(value)
                return operators.truth(operators.binary("equal", subject, wanted))
            case ast.MatchSingleton(singleton):
                return operators.compare(ast.Is(), subject, singleton)
            case ast.MatchOr(options):
                return _chain([functools.partial(self.fits, p, subject) for p in options], False)
            case ast.MatchAs(name=name) | ast.MatchStar(name=name):
                self._bind(name, subject)
                inner = getattr(pattern, "pattern", None)
                return inner is None or self.fits(inner, subject)
        subject = callbacks.typed(subject)
        cls = attributes.class_of(subject)
        if is_object(subject) and cls is object:
            refuse("cannot tell the class of this value", "Convert it to a tuple or a dict.")
        match pattern:
            case ast.MatchSequence(parts):
                is_sequence = seen_classes.has_flag(subject, _SEQUENCE)
                return flow.branch(
                    is_sequence, lambda: self._sequence(parts, subject), lambda: False
                )
            case ast.MatchMapping():
                is_mapping = seen_classes.has_flag(subject, _MAPPING)
                return flow.branch(
                    is_mapping, lambda: self._mapping(pattern, subject), lambda: False
                )
            case ast.MatchClass():
                return self._instance(pattern, subject)
        refuse("this kind of pattern is not supported", "Use `if` instead.")

    def _bind(self, name: str | None, value: Datum) -> None:
        if name is not None:
            trace.heap[self._bindings] = {**trace.heap[self._bindings], name: value}

    def _all_fit(self, patterns: Sequence[ast.pattern], subjects: Sequence[Datum]) -> Any:
        return _chain([functools.partial(self.fits, *p) for p in zip(patterns, subjects)], True)

    def _sequence(self, parts: Sequence[ast.pattern], subject: Datum) -> Any:
        star = next((k for k, part in enumerate(parts) if isinstance(part, ast.MatchStar)), None)
        length = calls.call(len, [subject])

        def items_fit() -> Any:
            if star is None:
                items = iteration.indexable(subject)
                return self._all_fit(parts, [items.at(k) for k in range(len(parts))])
            found = iteration.unpack(subject)
            end = len(found) - (len(parts) - star - 1)
            found[star:end] = [dynamic_lists.new_list(found[star:end])]
            return self._all_fit(parts, found)

        if star is None:
            long_enough = ops.apply("equal", length, len(parts))
        else:
            long_enough = ops.apply("greater_equal", length, len(parts) - 1)
        return flow.branch(long_enough, items_fit, lambda: False)

    def _mapping(self, pattern: ast.MatchMapping, subject: Datum) -> Any:
        keys = [self._scope.evaluate(key) for key in pattern.keys]

        def values_fit() -> Any:
            if pattern.rest is not None:
                entries = attributes.dict_entries(calls.call(dict, [subject]))
                rest = {key: value for key, value in entries.items() if key not in keys}
                self._bind(pattern.rest, trace.new(dict, rest))
            found = [calls.method(subject, "get", key, None) for key in keys]
            return self._all_fit(pattern.patterns, found)

        present = [functools.partial(operators.compare, ast.In(), key, subject) for key in keys]
        return _chain([*present, values_fit], True)

    def _instance(self, pattern: ast.MatchClass, subject: Datum) -> Any:
        cls, count = self._scope.evaluate(pattern.cls), len(pattern.patterns)

        def fields_fit() -> Any:
            itself = (None,) if cls.__flags__ & _MATCHES_ITSELF else ()
            names = attributes.get(cls, "__match_args__", itself) if count else ()
            if len(names) < count:
                fail(TypeError, f"{cls.__name__}() accepts {len(names)} positional sub-patterns")
            fields = [
                subject if name is None else attributes.get(subject, name, _ABSENT)
                for name in (*names[:count], *pattern.kwd_attrs)
            ]
            present = [functools.partial(flow.each_option, _is_present, field) for field in fields]
            patterns = [*pattern.patterns, *pattern.kwd_patterns]
            return _chain([*present, lambda: self._all_fit(patterns, fields)], True)

        promotion.test_class(subject, cls)
        return _chain([lambda: calls.call(isinstance, [subject, cls]), fields_fit], True)


def _is_present(field: Datum) -> bool:
    return field is not _ABSENT


def _chain(tests: Sequence[Callable[[], Any]], conjunction: bool) -> Any:
    if not tests:
        return conjunction
    paths = lambda: _chain(tests[1:], conjunction), lambda: not conjunction
    return flow.branch(plain(tests[0]()), *(paths if conjunction else paths[::-1]))
