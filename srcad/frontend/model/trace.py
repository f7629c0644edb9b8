"""The state of one pass of the interpreter over a function, and how a pass is abandoned."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn

import numpy as np

from srcad.errors import Position, UnsupportedError
from srcad.frontend.model.signature import Path, Signature, Step
from srcad.frontend.model.values import (
    Contents,
    Datum,
    Frame,
    Heap,
    Place,
    Poison,
    Ref,
    Thrown,
    same_tuple,
)
from srcad.ir import builder
from srcad.ir.nodes import Block, Op, Value
from srcad.ir.types import Type
from srcad.runtime.support import describe, surprise

MAX_STEPS = 400_000  # statements interpreted in one pass, the library's included
MAX_CALL_DEPTH = 200
MAX_RECURSIVE_CALLS = 3_000  # that are inlined
MAX_LOOP_DEPTH = 17  # Python itself compiles at most 20 nested loops
MAX_REGION_DEPTH = 85  # and 100 levels of indentation

_SHORT_LOOP = 16  # turns, which are unrolled so that a branch in them can be decided

Purpose = Literal["type", "value", "depth", "reached"]  # what a run may stop to report
RAISING = -1  # the exit of an exception that is on its way to a handler


@dataclasses.dataclass
class Effort:
    """What the passes have met since a run last came to its end."""

    refusals: int = 0
    steps: int = 0


@dataclasses.dataclass
class Hints:
    """What earlier passes, and earlier runs, have found out. Each new fact restarts the pass."""

    volatile: set[Path] = dataclasses.field(default_factory=set)  # captured things that change
    static: set[Path] = dataclasses.field(default_factory=set)  # integers and shapes to specialise
    unrolled: set[Place] = dataclasses.field(default_factory=set)
    why_unrolled: dict[Place, tuple[str, str]] = dataclasses.field(default_factory=dict)
    recursive: set[Place] = dataclasses.field(default_factory=set)  # too long to inline
    # `static` and `unrolled` as they were before the attempt to inline a recursion.
    uninlined: dict[Place, tuple[frozenset[Any], ...]] = dataclasses.field(default_factory=dict)
    lists: dict[Place, Any] = dataclasses.field(default_factory=dict)  # dynamic lists' layouts
    changing: set[Place] = dataclasses.field(default_factory=set)  # objects unfit for those lists
    keeps_integers: bool = False  # a variable that is an int or a float is not just made a float
    unpromoted: set[Place] = dataclasses.field(default_factory=set)  # merges that keep types apart
    promotes_because: Position | None = None  # they do not, since this line is refused if they do
    packs_wide_because: Position | None = None  # the same, only for arrays made of such numbers
    live: set[Path] = dataclasses.field(default_factory=set)  # settings that opaque code changes
    shared: set[Place] = dataclasses.field(default_factory=set)  # results that opaque code holds
    read_later: set[Place] = dataclasses.field(default_factory=set)  # after a gradient's changes
    stores_early: bool = False  # changes to outside objects, since an operation is going to fail
    failure: type[BaseException] = Exception  # what that operation raises
    makes_real: bool = False  # `np.real_if_close` does, so it matters which parts are read
    keeps_variables: bool = False  # even dead ones, since an object's death can be noticed
    stepped: set[Place] = dataclasses.field(default_factory=set)  # iterators used after a loop
    stopped: set[object] = dataclasses.field(default_factory=set)  # code that StopIteration leaves
    closed: set[object] = dataclasses.field(default_factory=set)  # that GeneratorExit enters
    decided: set[Place] = dataclasses.field(default_factory=set)  # branches to specialise on
    left_real: dict[Place, Poison] = dataclasses.field(default_factory=dict)  # with no stand-in
    observable: set[Place] = dataclasses.field(default_factory=set)  # clean-ups with effects
    has_own_keys: bool = False  # an object with its own `__hash__` is made and used as a key
    unrolls_lists: bool = False  # even long ones
    is_final: bool = False  # the program cannot be compiled again, so it must have its rare paths
    observed: dict[Place, Any] = dataclasses.field(default_factory=dict)  # seen while running
    lessons: dict[Place, str] = dataclasses.field(default_factory=dict)  # the same, to compare
    refused: dict[Position, UnsupportedError] = dataclasses.field(default_factory=dict)
    # Those that differentiation has refused, and whether for an opaque call.
    refused_later: dict[Position, bool] = dataclasses.field(default_factory=dict)
    ways_taken: set[tuple[object, Position]] = dataclasses.field(default_factory=set)
    is_singular: bool = False  # a NaN in a derivative may stand for a slope of zero
    has_roots: bool = False  # as it often does then
    called: set[str] = dataclasses.field(default_factory=set)  # trails of the calls made so far
    costly: set[object] = dataclasses.field(default_factory=set)  # clauses that may be left out
    keeps_clauses: bool = False  # even those, since a refusal has followed from leaving them out
    wasted_steps: int = 0  # in the passes that were abandoned
    effort: Effort = dataclasses.field(default_factory=Effort)

    def copy(self) -> Hints:
        return Hints(*(copy.copy(getattr(self, f.name)) for f in dataclasses.fields(self)))

    def learn(self, place: Place, purpose: Purpose, seen: Any) -> None:
        """Expect from now on what a run has stopped at `place` to report."""
        if purpose == "type":
            kind = describe(seen)
            self.observed[place], self.lessons[place] = (kind, _without_arrays(seen)), repr(kind)
            return
        if purpose == "depth":
            seen += max(1, seen // 3)  # room to spare saves compilations
        self.observed[place], self.lessons[place] = seen, repr(seen)


def _without_arrays(value: object) -> object:
    """Only the containers and opaque objects of a result are needed to rebuild its like."""
    if isinstance(value, list):
        return [_without_arrays(item) for item in value]
    if isinstance(value, tuple) and not hasattr(value, "n_fields"):
        items = map(_without_arrays, value)
        return same_tuple(value, items) if hasattr(value, "_fields") else tuple(items)
    return None if isinstance(value, np.ndarray) and value.dtype.kind in "biufc" else value


CAREFUL: Place = ("careful",)  # observed once a run has given a NaN


class Restart(Exception):
    """The hints have changed."""


class FinalRefusal(UnsupportedError):
    """A refusal that calling the real function instead would not get around."""


class LimitReached(FinalRefusal):
    """The program is too large, whichever of its paths a run would take."""


class Raised(Exception):
    """The interpreted code raises here. With no `thrown`, the IR already does so."""

    def __init__(self, thrown: Datum = None, hides_context: bool = False) -> None:
        self.thrown, self.position = thrown, builder.cursor.position
        self.context, self.hides_context = trace.being_handled, hides_context
        self.frames = list(trace.frames)

    @property
    def is_emitted(self) -> bool:
        return self.thrown is None and not isinstance(self, Unwinding)


class Unwinding(Raised):
    """Every path that gets here has left by the exit RAISING."""


@dataclasses.dataclass(frozen=True)
class Handler:
    """A `try` or a `with` that is being interpreted. `unwinding.catching` explains the parts."""

    box: Ref
    lets_pass: Callable[[Datum], bool]
    handled_outside: tuple[type[BaseException], ...]


@dataclasses.dataclass
class Failures:
    """The errors of operations that the program is ready to catch. See `python/failures.py`."""

    met: tuple[tuple[type[Exception], object], ...] = ()  # each with where it was raised
    stop: int | None = None  # under which a run reports another

    def report(self, span: object, error: BaseException) -> None:
        if self.stop is not None and (type(error), span) not in self.met:
            surprise(self.stop, (type(error), span))


@dataclasses.dataclass(frozen=True)
class Exit:
    """Whether control is leaving for a `break`, `continue` or `return`, each of which has a number.

    `code` is that number, or 0 while execution goes on.
    """

    code: Any = 0
    possible: frozenset[int] = frozenset([0])

    @staticmethod
    def by(code: int) -> Exit:
        return Exit(code, frozenset([code]))

    def without(self, code: int) -> Exit:
        """The state of the paths that have not taken this exit."""
        others = self.possible - {code}
        return Exit(min(others) if len(others) == 1 else self.code, others)


@dataclasses.dataclass(frozen=True)
class LoopInfo:
    site: Place
    count: int | None


class Trace(threading.local):
    def start(self, signature: Signature, hints: Hints, bounds_integers: bool) -> None:
        self.signature, self.hints, self.bounds_integers = signature, hints, bounds_integers
        self.body = Block()
        self.heap: Heap = {}
        self.exit = Exit()
        self.lifted: dict[Step, Any] = {}  # what each outside object is to the interpreter
        self.outside_refs: dict[int, Ref] = {}  # mutable objects, by their ids
        self.namespaces: dict[int, Ref] = {}  # globals, cells, classes and functions, by their ids
        self.initial_contents: dict[Ref, Any] = {}  # of the outside containers that were read
        self.passed_whole: dict[Step, Value] = {}  # outside objects that callbacks receive
        self.unused_seeds: dict[Value | None, None] = {}  # zeros for derivatives that nothing needs
        self.sparse_entries: dict[Any, Any] = {}  # the library's notes on sparse matrices
        self.shown: dict[Value, Any] = {}  # what each copy shows, where NumPy has a view
        self.view_makers: dict[Value, Any] = {}  # recipes by which NumPy would take those views
        self.remade_views: dict[Value, Any] = {}  # the ones to use, as the call ends
        self.maybe_same: set[Value] = set()  # arrays that may be the object they were made from
        # Arrays of their own where NumPy has a view with gaps, and how many axes a field adds.
        self.gapped: dict[Value, int] = {}
        self.dtypes_if_empty: dict[Value, Any] = {}  # of arrays made from any number of items
        self.stand_ins: list[Any] = []  # see `foreign/handover.py`
        self.deep_copies: dict[Ref, Any] = {}  # see `foreign/split_copies.py`
        self.drawn: set[Ref] = set()  # see `foreign/untouched.py`
        self.addressed: set[Step] = set()  # objects from outside whose `id` has been taken
        self.logged: dict[Ref, Value | None] = {}  # see `logged.py`
        self.stored_early: Heap = {}  # outside objects, as `store_early` last saw them
        self.stored_names: dict[Ref, set[Any]] = {}  # attributes that outside objects have got
        self.lost_weakly: list[Any] = []  # what weak containers were given copies of
        self.unmergeable: set[Value] = set()  # objects whose derivative a merge would lose
        self.offers: dict[Position | None, dict[Place, bool]] = {}  # and whether all runs get there
        self.bases: dict[Value, Value | None] = {}  # what an array is a view of, where that is sure
        self.inputs: dict[Value, Step] = {}
        self.examples: dict[Value, Any] = {}  # stand-ins for run-time objects of a known class
        self.last_seen: dict[tuple[Value, Purpose], Any] = {}  # what runs have reported of these
        self.path: list[Any] = []
        self.node = 0  # the syntax being evaluated
        self.frames: list[tuple[Frame, int]] = []  # with the number of conditions around each call
        self.running: dict[Place, object] = {}  # each function's outermost activation
        self.conditions: list[Value] = []
        self.loops: list[LoopInfo] = []
        self.after_turn: list[list[Callable[[Block], None]]] = []  # checks of each loop's body
        self.loop_of: dict[Value, tuple[LoopInfo, Any]] = {}  # a loop's variables, and their starts
        self.merged: list[Ref] = []
        self.twins: dict[Any, list[Any]] = {}  # see `twins.py`
        self.surprises: list[tuple[Place, Purpose]] = []  # where a run may stop to report
        self.learning_sites: list[Place] = []
        self.frozen: dict[Ref, frozenset[Place]] = {}  # records of dynamic lists, by their makers
        self.promoted: dict[Value, Any] = {}  # the `Promotion` of numbers that merges have widened
        self.promoted_integer = self.rounds_integers = self.packs_narrowly = False
        self.entry: Any = None  # the function that a transformation is about to call
        self.factories: dict[Ref, Any] = {}  # of the defaultdicts that the function makes
        self.appended: set[Ref] = set()
        self.forgotten: list[tuple[Ref, tuple[Any, ...]]] = []  # entries that are stored already
        self.read_in_loops: set[tuple[Ref, LoopInfo]] = set()  # long lists, as arrays
        self.log_entries: set[Op] = set()  # the calls that append to those
        self.changed_sites: set[Place] = set()  # where the objects that have been changed are made
        self.loans: dict[Op, Any] = {}  # see `foreign/borrowing.py`
        self.handled: tuple[type[BaseException], ...] = ()
        self.failures = Failures()
        self.handlers: tuple[Handler, ...] = ()
        self.region: Block | None = None  # the block from which those handlers can be reached
        self.forks: list[Any] = []  # where paths have left for a handler, as `flow.Fork`
        self.raise_again: Callable[[], None] | None = None  # what a bare `raise` does
        self.leaves_out_clauses = False
        self.has_paths = False  # whether the data decides any branch or loop
        self.refused_on_paths: set[Position] = set()
        self.rolls_lists = False  # whether a long list's items are taken to be alike
        self.unordered: dict[Ref, set[Place | None]] = {}  # dicts, and the branches that order them
        self.reordered: set[Ref] = set()  # those for which no one order of keys serves all paths
        self.set_histories: dict[Ref, list[Any]] = {}  # see `set_orders.py`
        self.cleans_up_outside = False  # a clean-up that the program stops short of changes objects
        self.has_cleanups = False
        # In source that another compiler runs, its operators. There, `math` raises nothing.
        self.dialect: Any = None
        self.scratch: dict[Value, Any] = {}  # arrays that solvers' functions write to
        # Inside a solver, whether its function has been staged without them.
        self.owes_effects: bool | None = None
        self.named_generators: set[object] = set()  # which outlive a loop that leaves them
        self.eager_generators: set[object] = set()  # which stand for comprehensions
        # The one whose own code is running, and how many classes were handled when it began.
        self.generator: tuple[object, int] | None = None
        self.generator_result: Poison | None = None  # once one that returns a value has run
        self.suspending: frozenset[int] = frozenset()  # the exits that leave one of those
        self.being_handled: Datum = None  # the error, inside an `except` block
        self.changed_errors: set[type] = set()  # classes of those that a handler has assigned to
        self.key_owners: dict[int, tuple[object, Ref]] = {}  # real keys that stand for objects
        self.float_errors: dict[str, str] = {}  # the modes that the function has given NumPy
        self.heeds_warnings = False  # it has asked for them to be recorded or raised
        self.errstates: list[tuple[Datum, dict[str, Datum]]] = []  # the managers and their modes
        self.opaque_calls: set[Position | None] = set()  # on those paths
        self.open_blocks: list[Block] = []  # of the regions around the cursor
        self.attempts = 0  # how many callers have another way, should this one be refused
        self.last_return = builder.cursor.position
        self.widened: dict[Place, dict[tuple[Any, str], Type]] = {}  # what each loop last carried
        self.steps = self.exits = self.recursive_calls = self.set_fillings = 0

    def finish(self) -> None:
        """Let go of the caller's objects."""
        self.start(Signature((), {}), Hints(), bounds_integers=False)

    def is_in_library(self) -> bool:
        """Whether the code being interpreted is the library's or NumPy's own."""
        closure = self.frames[-1][0].closure if self.frames else None
        return closure is not None and closure.origin is None

    def site(self) -> Place:
        return (*self.path, self.node)

    @contextlib.contextmanager
    def within(self, part: object) -> Iterator[None]:
        node = self.node
        self.path.append(part)
        try:
            yield
        finally:
            self.path.pop()
            self.node = node

    def remember(self) -> Callable[[], None]:
        """A function that forgets the guards and inputs added from now on."""
        tables: list[Any] = [self.signature.steps, self.signature.known, self.lifted, self.inputs]
        tables += [self.outside_refs, self.namespaces, self.initial_contents, self.passed_whole]
        tables += [self.unused_seeds, self.sparse_entries, self.body.params, self.learning_sites]
        tables.append(self.forks)
        sizes = [len(table) for table in tables]

        def forget() -> None:
            for table, size in zip(tables, sizes):
                while len(table) > size:
                    table.pop() if isinstance(table, list) else table.popitem()
            for step in self.signature.steps:
                if step.input is not None and step.input >= len(self.body.params):
                    step.input = None

        return forget

    def doubt_promotion(self) -> None:
        """A float is where an integer should be. It may be one that a merge has promoted."""
        if self.promoted_integer and not self.hints.keeps_integers:
            self.hints.keeps_integers = True
            raise Restart

    def decidable(self) -> frozenset[Place]:
        """The branch that is being merged, if a program could be compiled for one side of it."""
        places: list[Place] = [(loop,) for loop in self.loops] or [self.site()]
        return frozenset(() if self.hints.is_final else places)

    def decide(self, branches: frozenset[Place], lost: Poison | None = None) -> None:
        """Start again, to compile only the sides of these branches that runs take.

        Loops around them are unrolled first: a long one only once nothing else has helped.
        """
        loops = [place[0] for place in branches if isinstance(place[0], LoopInfo)]
        is_cheap = all(loop.count in range(_SHORT_LOOP + 1) for loop in loops)
        if not branches <= self.hints.decided and (is_cheap or self.offer(branches)):
            self.hints.decided |= branches
            self.hints.unrolled |= {loop.site for loop in loops}
            if lost is not None:
                self.hints.why_unrolled |= {one.site: (lost.reason, lost.way_out) for one in loops}
            raise Restart

    def must_stay_itself(self, value: Datum) -> bool:
        """Whether a merge or a run-time list would lose a derivative that is needed."""
        is_noted = isinstance(value, Value) and (
            value in self.unmergeable or value in self.sparse_entries
        )
        return is_noted and self.offer("objects that carry derivatives", anywhere=True)

    def offer(self, topic: object, anywhere: bool = False) -> bool:
        """There is another way to compile this line. Says whether a refusal has called for it.

        That is a refusal of this line or, if the way changes what is done `anywhere`, of any.
        """
        line, is_certain = builder.cursor.position, not (self.conditions or self.loops)
        self.offers.setdefault(None if anywhere else line, {})[topic, "offered"] = is_certain
        hints, is_taken = self.hints, (topic, "offered") in self.hints.observed
        if is_taken and line is not None and (topic, line) not in hints.ways_taken:
            hints.ways_taken.add((topic, line))
            if hints.refused_later.pop(line, None) is not None:  # that was of the other way
                del hints.refused[line]
        return is_taken

    def offer_to_follow(self, topic: object) -> bool:
        """The same for code that is otherwise called whole, unless that has had its effects."""
        line = builder.cursor.position
        has_run = line is not None and line.trail() in self.hints.called
        return not has_run and self.offer(topic, anywhere=True)

    def new_exit(self) -> int:
        self.exits += 1
        return self.exits

    def new(self, cls: type, contents: Contents) -> Ref:
        ref = Ref(cls, self.site())
        if self.hints.left_real and (lost := self.hints.left_real.get(ref.site)):
            refuse(lost.reason, lost.way_out)  # and so the call that makes it is not followed
        self.heap[ref] = contents
        return ref

    def leave_real(self, lost: Poison) -> None:
        """If a stand-in has been lost, start again with NumPy's or SciPy's own object."""
        if lost.stand_in is not None and lost.stand_in not in self.hints.left_real:
            self.hints.left_real[lost.stand_in] = lost
            raise Restart

    def is_record(self, ref: Ref) -> bool:
        """Whether it may be one of the objects of which a dynamic list has only the fields."""
        return not self.frozen.keys().isdisjoint({ref, *ref.candidates})

    def keep_whole(self, ref: Ref) -> None:
        """If it is, start again, without taking objects like it apart."""
        for record in self.frozen.keys() & {ref, *ref.candidates}:
            self.hints.changing |= self.frozen[record]
            self.hints.lists.clear()
            raise Restart

    def tell_twins(self, changed: Datum, contents: Contents | Poison | None = None) -> None:
        """It is about to get these contents, or else some that the heap does not hold."""
        for pass_on in self.twins.get(changed, ()):
            pass_on(contents)

    def write(self, ref: Ref, contents: Contents | Poison) -> None:
        self.tell_twins(ref, contents)
        for candidate in ref.candidates - {ref}:
            self.tell_twins(candidate)
        self.changed_sites.update(one.site for one in (ref, *ref.candidates))
        self.keep_whole(ref)
        for other in self.merged:
            if ref in other.candidates or not other.candidates.isdisjoint(ref.candidates):
                self.heap[other] = _ambiguous(other.branches | ref.branches)
        if ref.candidates:
            self.heap.update(dict.fromkeys(ref.candidates, _ambiguous(ref.branches)))
        self.heap[ref] = contents


@functools.lru_cache
def _ambiguous(branches: frozenset[Place]) -> Poison:
    return Poison(
        "cannot tell whether this object was changed, because a branch or a loop chose between it "
        "and another that was changed afterwards",
        "Change the object inside each branch, or copy it before the choice.",
        branches,
    )


trace = Trace()


def refuse(reason: str, way_out: str = "") -> NoReturn:
    raise UnsupportedError(reason, way_out, builder.cursor.position)


def refuse_for_good(reason: str, way_out: str) -> NoReturn:
    raise FinalRefusal(reason, way_out, builder.cursor.position)


def refuse_size(reason: str, way_out: str) -> NoReturn:
    raise LimitReached(reason, way_out, builder.cursor.position)


def fail(cls: type[BaseException], *args: Datum) -> NoReturn:
    """The user's function raises this exception here."""
    raise Raised(Thrown(cls, args, {}))


def readable(value: Datum) -> Any:
    if isinstance(value, Poison):
        trace.decide(value.branches, value)
        trace.leave_real(value)
        refuse(value.reason, value.way_out)
    return value
