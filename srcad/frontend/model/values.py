"""What the interpreter computes with, besides IR values and plain immutable Python objects.

Tuples, NamedTuples and slices stand for themselves, and may hold any of these.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import operator
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from srcad.frontend.model.payloads import DICTS, LISTS
from srcad.frontend.model.signature import Step
from srcad.ir.nodes import Const, Value
from srcad.ir.types import OBJECT, Array, Scalar, Type, scalar_type

LONG_LIST = 32  # a longer list of numbers is passed as an array, whatever its length
Place = tuple[Hashable, ...]  # in the program, by the calls and unrolled turns that reach it


class Missing(enum.Enum):
    UNBOUND = enum.auto()  # a variable that has no value
    UNUSED = enum.auto()  # one that nothing reads on this path, so that any value will do


UNBOUND, UNUSED = Missing.UNBOUND, Missing.UNUSED


@dataclasses.dataclass(frozen=True, eq=False)
class Poison:
    """What the compiler has lost track of. Reading it is refused."""

    reason: str
    way_out: str
    branches: frozenset[Place] = frozenset()  # it would not be lost, were these decided
    stand_in: Place | None = None  # nor were the object that is made here NumPy's or SciPy's own


@dataclasses.dataclass(eq=False)
class Ref:
    """A mutable object. The heap holds its contents: a tuple for a list, and otherwise a dict."""

    cls: type
    site: Place = ()
    origin: Step | None = None  # where to find it, if it exists outside the function
    # The objects that it may be at run time, if control flow has merged several into it.
    candidates: frozenset[Ref] = frozenset()
    branches: frozenset[Place] = frozenset()  # those that have merged them
    factory: Any = UNBOUND  # of a defaultdict that the function makes
    is_parameter: bool = False  # a plain object that is differentiated, attribute by attribute
    keepers: tuple[Place, ...] = ()  # logs and caches, which would miss a change to it
    copied_from: Ref | None = None  # the argument that it stands for in a differentiated call


@dataclasses.dataclass(eq=False)
class Frame(Ref):
    """The variables of one activation, or of a real function's closure."""

    closure: Closure | None = None
    captured: bool = False
    arguments: tuple[Any, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Closure:
    """A Python function: a real one, or one that the interpreter has defined."""

    node: ast.FunctionDef | None  # None until a real one is first called
    home: Any  # the Source of the real function that it is, or is nested in
    function: types.FunctionType
    origin: Step | None  # of `function`; None for library code, which needs no guards
    parent: Frame | None = None
    defaults: dict[str, Any] | None = None
    attributes: Ref | None = None  # of one that the interpreter has defined

    @property
    def is_real(self) -> bool:
        return self.parent is None

    @property
    def qualified_name(self) -> str:
        around = self.parent.closure if self.parent else None
        if around is None or self.node is None:
            return self.function.__code__.co_qualname
        return f"{around.qualified_name}.<locals>.{self.node.name}"


@dataclasses.dataclass(frozen=True, eq=False)
class Host:
    """An object from outside that the compiler does not look into, such as a random generator."""

    origin: Step


@dataclasses.dataclass(frozen=True)
class Bound:
    """A callable with its leading arguments filled in."""

    function: Datum
    args: tuple[Datum, ...]


@dataclasses.dataclass(frozen=True)
class Wrapper(Bound):
    """A partial or a cached function from outside: what it does, and where the real one is."""

    origin: Step
    keywords: Ref | None = None


@dataclasses.dataclass(frozen=True)
class Method:
    """The method `name` of whatever it is bound to, looked up when it is called."""

    name: str


@dataclasses.dataclass(frozen=True)
class Range:
    start: Any
    stop: Any
    step: Any
    state: Ref | None = None  # of a reversed one, which can be run over only once


@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
    """One of several values that share no type. The integer `tag` says which."""

    tag: Value
    options: tuple[Datum, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class DynamicList:
    """A list whose length only the running program knows: one IR list for each leaf of an item."""

    site: Place
    layout: Layout
    columns: tuple[Value, ...]


@dataclasses.dataclass(frozen=True)
class ListLayout:
    site: Place
    item: Layout


@dataclasses.dataclass(frozen=True)
class NumberLayout:
    """Numbers of several kinds in a dynamic list, such as integers among floats."""

    wide: Scalar  # which can stand for any of them
    narrow: tuple[Scalar, ...]


@dataclasses.dataclass(frozen=True)
class ChoiceLayout:
    """Arrays in a dynamic list whose dtype the path decides. The tag is in the second column."""

    options: tuple[Array, ...]


@dataclasses.dataclass(frozen=True)
class RecordLayout:
    """A dict or an object in a dynamic list. The list keeps its fields, so it must not change."""

    cls: type
    keys: tuple[Any, ...]
    fields: tuple[Any, ...]
    sites: frozenset[Place]  # where such items are made


@dataclasses.dataclass(frozen=True, eq=False)
class Items:
    """Anything with a length and an item at each position."""

    length: Any
    at: Callable[[Any], Any]
    is_static: bool = False  # `at` needs a constant, so a loop over it is unrolled
    lists: tuple[Any, ...] = ()  # or dicts, that it reads and whose lengths it takes to be fixed
    snapshot: Callable[[], Items] | None = None  # a quicker way than to make a list of them


@dataclasses.dataclass(frozen=True, eq=False)
class Changes:
    """Among `Items.lists`: a number that must stay as it is while `owner` is read."""

    owner: Datum
    count: Callable[[], Any]
    complaint: str | None = None  # of Python's RuntimeError. Without one, a change is refused.


@dataclasses.dataclass(frozen=True, eq=False)
class Iterator:
    """A one-shot iterator over `Items`, or over a generator's frame. `state` holds its progress."""

    source: Items | Frame
    state: Ref
    kind: type  # the class that it behaves like
    real_class: type | None = None  # where Python has one of its own for what it runs over


@dataclasses.dataclass(frozen=True, eq=False)
class Intrinsic:
    """A function of the compiler's that works on the interpreter's values directly."""

    function: Callable[..., Any]
    other_way: str | None = None  # what to offer, if it would have to be passed out
    real: Any = None  # the method of a class that it stands for


@dataclasses.dataclass(frozen=True, eq=False)
class Super:
    after: type
    instance: Datum


@dataclasses.dataclass(frozen=True, eq=False)
class Thrown:
    """An exception that has been made but not yet raised."""

    cls: type[BaseException]
    args: tuple[Datum, ...]
    kwargs: dict[str, Datum]
    state: Ref | None = None  # the attributes that its class's own `__init__` gave it
    cause: Datum = None
    # A cause keeps it. A merge of several errors has all of theirs.
    identities: frozenset[object] = dataclasses.field(default_factory=lambda: frozenset([object()]))


@dataclasses.dataclass(frozen=True, eq=False)
class OwnKey:
    """An object with its own `__hash__`, as a real dict holds it while compiling."""

    instance: Any  # a Ref, or the real object
    hashed: int
    equals: Callable[[Any], bool]

    def __hash__(self) -> int:
        return self.hashed

    def __eq__(self, other: object) -> bool:
        return self.equals(other)


@dataclasses.dataclass(frozen=True, eq=False)
class Local:
    """One of the interpreter's values, as a member of a real class."""

    value: Datum
    __isabstractmethod__: bool = False


class View(Items):
    """The keys, values or items of a dict. It shows the dict as that is when it is read."""

    cls: type
    keys: Callable[[], list[Any]]
    entry: Callable[[Any], Any]
    is_static = True
    snapshot = None

    def __init__(
        self, cls: type, holder: Ref, keys: Callable[[], list[Any]], entry: Callable[[Any], Any]
    ) -> None:
        vars(self).update(cls=cls, lists=(holder,), keys=keys, entry=entry)

    @property
    def length(self) -> int:
        return len(self.keys())

    def at(self, position: int) -> Any:
        return self.entry(self.keys()[position])


# An object that stands for itself, because it is the same on every call.
Static: TypeAlias = (
    int
    | float
    | complex
    | np.generic
    | str
    | bytes
    | range
    | frozenset[Any]
    | np.dtype[Any]
    | enum.Enum
    | type
    | types.ModuleType
    | Callable[..., Any]
    | types.EllipsisType
    | None
)
# One that stands for something that only the running program has.
Abstract: TypeAlias = (
    Value
    | Ref
    | Closure
    | Host
    | Bound
    | Method
    | Range
    | Choice
    | DynamicList
    | Items
    | Iterator
    | Intrinsic
    | Super
    | Thrown
    | Step
    | OwnKey
    | Poison
)
Datum: TypeAlias = Static | Abstract | tuple["Datum", ...] | slice
Contents: TypeAlias = tuple[Datum, ...] | dict[Any, Datum]  # of a Ref
Heap: TypeAlias = dict[Ref, Any]  # the Contents of each, or a Poison
# What a dynamic list holds. A string says that it has no item yet.
Layout: TypeAlias = (
    Type | ListLayout | NumberLayout | ChoiceLayout | RecordLayout | tuple["Layout", ...] | str
)


def is_static(value: object) -> bool:
    """Whether `value` is the very object that the running function would have."""
    if isinstance(value, tuple):
        return all(map(is_static, tuple.__iter__(value)))
    if isinstance(value, slice):
        return is_static((value.start, value.stop, value.step))
    return not isinstance(value, Abstract)


def is_object(value: object) -> TypeGuard[Value]:
    return isinstance(value, Value) and value.type == OBJECT


def is_numeric(value: object) -> bool:
    """A number or an array, static or not."""
    return value.type != OBJECT if isinstance(value, Value) else scalar_type(value) is not None


def is_array(value: object) -> TypeGuard[Value]:
    return isinstance(value, Value) and value.is_array


def is_integer(value: object) -> bool:
    if isinstance(value, Value):
        return isinstance(value.type, Scalar) and value.dtype.kind in "iu"
    return isinstance(value, int | np.integer)


def is_list(value: object) -> TypeGuard[Ref | DynamicList]:
    return isinstance(value, DynamicList) or is_fixed_list(value)


def is_fixed_list(value: object) -> TypeGuard[Ref]:
    """A list whose length is known while compiling."""
    return isinstance(value, Ref) and value.cls in LISTS


def is_dict(value: object) -> TypeGuard[Ref]:
    return isinstance(value, Ref) and value.cls in DICTS


def is_instance(value: object) -> TypeGuard[Ref]:
    """An object of a class whose methods the interpreter follows."""
    return isinstance(value, Ref) and value.cls not in LISTS + DICTS


def plain(value: Datum) -> Any:
    """A constant as the Python number that it is."""
    return value.value if isinstance(value, Const) else value


def items_in(held: tuple[Any, ...]) -> tuple[Any, ...]:
    """What a tuple holds, whatever methods its class overrides."""
    return held if type(held) is tuple else tuple(tuple.__iter__(held))


def same_tuple(like: tuple[object, ...], items: Iterable[object]) -> tuple[Any, ...]:
    cls, parts = type(like), tuple(items)
    if cls is tuple:
        return parts
    if hasattr(cls, "n_fields"):  # such as `sys.float_info`, which only C code can make
        return like if all(map(operator.is_, like, parts)) else parts
    made = tuple.__new__(cls, parts)
    if cls.__dictoffset__:
        vars(made).update(vars(like))
    return made


def with_items(like: tuple[object, ...], items: Iterable[object]) -> tuple[Any, ...]:
    """The same, but `like` itself if it holds these very items."""
    parts = tuple(items)
    return like if all(map(operator.is_, items_in(like), parts)) else same_tuple(like, parts)


def values_held(held: object) -> Iterable[Value]:
    if isinstance(held, Value):
        yield held
    elif isinstance(held, dict):
        yield from values_held(tuple(held.values()))
    elif isinstance(held, tuple):
        for item in tuple.__iter__(held):
            yield from values_held(item)
    elif isinstance(held, slice):
        yield from values_held((held.start, held.stop, held.step))
    elif isinstance(held, Choice | DynamicList | Range | Bound | Closure | Thrown | Local):
        yield from values_held(vars(held))
