"""Storage classes: which arrays and lists may alias, and when they may be written."""

from __future__ import annotations

import bisect
import collections
import functools
from collections.abc import Hashable, Iterator, Sequence

from srcad import ops
from srcad.ir.nodes import Block, Const, Op, Value, definitions
from srcad.ir.primitive import Aliasing, Effect, Flow, Passage
from srcad.ir.types import TABLE, Array, ListOf

StorageClass = Hashable
OUTSIDE = -1  # the time at which values from outside the analysed operations are defined
_ESCAPED = "reachable by opaque code"


def is_memory(value: Value) -> bool:
    return isinstance(value.type, Array | ListOf) or value.type == TABLE


def root(value: Value) -> Value:
    """The array that `value` is a view of, or `value` itself."""
    while value.op is not None and value.op.is_view:
        value = value.op.args[0]
    return value


class Storage:
    """Alias facts about a sequence of operations, as they stood when it was built.

    Values from outside the sequence are taken not to alias one another unless they are views of
    one root: the `distinct` operation checks that at run time wherever one is written. `escaping`
    are the values that are still used after the sequence. If `is_wary`, opaque code may write to
    the arrays that it has seen even in a call that is given none.
    """

    def __init__(
        self, operations: Sequence[Op], escaping: Sequence[Value] = (), is_wary: bool = True
    ) -> None:
        self.ops = list(operations)
        self.start: dict[Op, int] = {}  # times in program order; regions lie within their op's span
        self.end: dict[Op, int] = {}
        self.parent: dict[Op, Op | None] = {}
        self._leader: dict[StorageClass, StorageClass] = {}
        self._contents: dict[StorageClass, StorageClass] = {}
        self._born: dict[Value, tuple[int, Op | None]] = {}  # when, and inside which operation
        self._uses: dict[Value, list[int]] = collections.defaultdict(list)  # by root
        self._users: dict[Value, list[Op | None]] = collections.defaultdict(list)
        self._flows: list[tuple[Value, Value | None, Op, int]] = []  # source, target, op, time
        self._middle: dict[Op, int] = {}  # when an operation's first region yields
        self._clock = 0
        self._scan(self.ops, None)
        self._use(escaping, None, self._clock + 1)

        self._writers: dict[StorageClass, list[Op]] = collections.defaultdict(list)
        self._written_within: dict[Op, set[StorageClass]] = collections.defaultdict(set)
        for op in self.start:
            targets: Sequence[StorageClass] = op.primitive.written(op)
            if op.effect is Effect.OPAQUE and is_wary and not targets:
                targets = [_ESCAPED]
            for group in map(self.find, targets):
                self._writers[group].append(op)
                for holder in self.ancestors(op):
                    self._written_within[holder].add(group)

    @classmethod
    def of(cls, block: Block) -> Storage:
        return cls(block.ops, block.results)

    def find(self, value: StorageClass) -> StorageClass:
        """The class of an array, a list or a table."""
        leader = self._leader.get(value)
        if leader is None:
            base = root(value) if isinstance(value, Value) else value
            return value if base is value else self.find(base)
        path = [value]
        while leader in self._leader:
            path.append(leader)
            leader = self._leader[leader]
        self._leader.update(dict.fromkeys(path, leader))
        return leader

    def contents(self, container: StorageClass) -> StorageClass:
        """The class of the arrays or lists that a list or table holds."""
        return self.find(self._contents.setdefault(self.find(container), object()))

    def classes_within(self, memory: Value) -> Iterator[StorageClass]:
        """Its own class and, for a list, those of its items at every depth."""
        group, type_ = self.find(memory), memory.type
        yield group
        while isinstance(type_, ListOf):
            group, type_ = self.contents(group), type_.element
            yield group

    def writers(self, value: StorageClass) -> list[Op]:
        return self._writers.get(self.find(value), [])

    def is_written(self, value: Value) -> bool:
        return is_memory(value) and bool(self.writers(value))

    def writes(self, op: Op) -> set[StorageClass]:
        """The classes that `op`, or anything nested in it, may write."""
        return self._written_within.get(op, set())

    def ancestors(self, op: Op | None) -> Iterator[Op]:
        """`op` and the operations around it, innermost first."""
        while op is not None:
            yield op
            op = self.parent[op]

    def is_local(self, value: Value) -> bool:
        """Whether the analysed operations allocate everything in this value's class."""
        return self._lifetimes.get(self.find(value), (OUTSIDE,))[0] != OUTSIDE

    def overwritten_after(self, value: Value, op: Op, inclusive: bool = True) -> bool:
        """Whether `value` may change once `op` has begun (or, if not `inclusive`, has ended)."""
        if not self.is_written(value):
            return False
        writers = self.writers(value)
        if self.start[writers[-1]] >= (self.start[op] if inclusive else self.end[op] + 1):
            return True
        group = self.find(value)
        first, last = self._lifetimes.get(group, (OUTSIDE, OUTSIDE))
        if group == self.find(_ESCAPED):  # opaque code may hand it over again, or keep it
            first = OUTSIDE
        for holder in self.ancestors(self.parent[op]):
            fresh_each_time = self.start[holder] < first and last < self.end[holder]
            if holder.is_a(ops.Loop) and group in self.writes(holder) and not fresh_each_time:
                return True
        return False

    def written_while_live(self, value: Value, target: Value) -> bool:
        """Whether `target` may be written between the making of `value` and a use of its memory."""
        since = value.op
        assert since is not None
        if not self.overwritten_after(target, since, inclusive=False):
            return False
        family, last = [value], self.end[since]
        while family:
            for user in self._users[family.pop()]:
                if user is None or user.regions or user.aliasing is Aliasing.KEEPS_ITEM:
                    return True  # it escapes, so it may be used at any later time
                if user.is_a(ops.Dim):
                    continue
                if user.is_view:
                    family.append(user.result)
                around = [op for op in self.ancestors(user) if self.start[op] > self.start[since]]
                last = max(last, self.end[around[-1]])
        writers = self.writers(target)
        following = bisect.bisect_right(writers, self.end[since], key=self.start.__getitem__)
        return following < len(writers) and self.start[writers[following]] <= last

    def flows(self, value: Value) -> bool:
        """Whether anything in this value's class enters or leaves a region or a list."""
        return self.find(value) in self._flowing

    def is_dead_after(self, value: Value, op: Op) -> bool:
        """Whether `op` is the only use left of the allocation that `value` is the whole of."""
        return self._is_move(value, op, self.start[op])

    def by_value(self, value: Value) -> bool:
        """Whether `value` may be copied wherever it enters or leaves a region or a list.

        That holds when its class is never written, or when at each such place the array is handed
        over whole and never used again, so that no two live names share memory unseen.
        """
        return self.find(value) not in self._shared

    def is_immutable(self, value: Value) -> bool:
        """Whether nothing could tell `value` from a copy of it."""
        return self.by_value(value) and not self.is_written(value)

    def passes_through_list(self, value: Value) -> bool:
        return self.find(value) in self._contained

    @functools.cached_property
    def _flowing(self) -> set[StorageClass]:
        return {self.find(source) for source, *_ in self._flows} | self._contained

    @functools.cached_property
    def _contained(self) -> set[StorageClass]:
        return {self.find(group) for group in self._contents.values()}

    @functools.cached_property
    def _lifetimes(self) -> dict[StorageClass, tuple[int, int]]:
        """For each class, the first and last time at which one of its roots is defined."""
        spans: dict[StorageClass, tuple[int, int]] = {}
        for value in {*self._born, *self._uses}:
            if root(value) is value:
                time = self._born.get(value, (OUTSIDE,))[0]
                first, last = spans.get(self.find(value), (time, time))
                spans[self.find(value)] = min(first, time), max(last, time)
        for container, held in self._contents.items():  # what a list holds lives as long as it
            outer, inner = spans.get(self.find(container)), spans.get(self.find(held))
            if outer and inner:
                spans[self.find(held)] = min(*outer, *inner), max(*outer, *inner)
        return spans

    @functools.cached_property
    def _shared(self) -> set[StorageClass]:
        shared: set[StorageClass] = set()
        successors = collections.defaultdict(list)
        for source, target, op, time in self._flows:
            if self.is_written(source) and not self._is_move(source, op, time):
                shared.add(self.find(source))
            if target is not None:
                successors[root(source)].append(target)
        borrowed: list[Value] = []  # a list keeps its own reference to these
        for op in self.start:
            if op.is_a(ops.Shadow):
                shared.update((self.find(op.args[1]), self.find(op.result)))
            elif op.is_a(ops.ListGet) and is_memory(op.result):
                borrowed.append(op.result)
            elif op.is_a(ops.Callback):
                shared.update(map(self.find, op.primitive.written(op)))
        reached = set(borrowed)
        while borrowed:
            fresh = [value for value in successors[borrowed.pop()] if value not in reached]
            reached.update(fresh)
            borrowed += fresh
        for group, writers in self._writers.items():
            if any(root(t) in reached for op in writers for t in op.primitive.written(op)):
                shared.add(group)
        return shared

    def _is_move(self, value: Value, op: Op, time: int) -> bool:
        if value not in self._born or root(value) is not value:
            return False
        home = self._born[value][1]
        horizon = time
        for holder in self.ancestors(op if time > self.start[op] else self.parent[op]):
            if holder is home:
                break
            if holder.is_a(ops.Loop):
                return False
            if holder.is_a(ops.Branch) and horizon <= self._middle[holder]:
                if self._uses_between(value, horizon, self._middle[holder]):
                    return False
                horizon = self.end[holder]  # the other branch does not run
        uses = self._uses[value]
        return self._uses_between(value, time - 1, time) == 1 and uses[-1] <= horizon

    def _uses_between(self, value: Value, after: int, until: int) -> int:
        uses = self._uses[value]
        return bisect.bisect_right(uses, until) - bisect.bisect_right(uses, after)

    def _union(self, a: StorageClass, b: StorageClass) -> None:
        a, b = self.find(a), self.find(b)
        if a is b:
            return
        self._leader[a] = b
        held = self._contents.pop(a, None)
        if held is not None:
            self._union(held, self._contents.setdefault(b, held))

    def _use(self, values: Sequence[Value], user: Op | None, time: int) -> None:
        for value in values:
            if is_memory(value):
                self._uses[root(value)].append(time)
                self._users[value].append(user)

    def _flow(self, source: Value, target: Value, op: Op, into_list: bool = False) -> None:
        if is_memory(source) and not isinstance(source, Const):
            self._union(source, self.contents(target) if into_list else target)
            self._flows.append((source, None if into_list else target, op, self._clock))

    def _scan(self, operations: Sequence[Op], parent: Op | None) -> None:
        for op in operations:
            self._clock += 1
            self.start[op], self.parent[op] = self._clock, parent
            self._use(op.args, op, self._clock)
            for value in filter(is_memory, definitions(op)):
                self._born[value] = self._clock, parent if value.op is op else op
            flows = op.primitive.flows(op)
            self._link_operands(op)
            self._link_flows(op, flows, None)
            for region in op.regions:
                self._scan(region.ops, op)
                self._clock += 1
                self._middle.setdefault(op, self._clock)
                self._use(region.results, op, self._clock)
                self._link_flows(op, flows, region)
            self.end[op] = self._clock

    def _link_operands(self, op: Op) -> None:
        match op.aliasing:
            case Aliasing.KEEPS_ITEM:
                self._flow(op.args[1], op.args[0], op, into_list=True)
            case Aliasing.TAKES_ITEM if is_memory(op.result):
                self._union(op.result, self.contents(op.args[0]))
            case Aliasing.ESCAPES:
                for value in filter(is_memory, [*op.args, *op.results]):
                    self._union(value, _ESCAPED)

    def _link_flows(self, op: Op, flows: Sequence[Flow], region: Block | None) -> None:
        for flow in flows:
            if flow.region is region:
                self._flow(flow.source, flow.target, op, flow.passage is Passage.COLLECTS)
