"""The templates that `python_programs.py` puts together. Its `Writer` explains their holes."""

from typing import NamedTuple

PRELUDE = """
import collections, contextlib, copy, dataclasses, enum, functools, itertools, types, typing
import numpy as np

class Log:
    def __init__(self):
        self.total, self.gain = 0.0, 1.0
    def note(self, value):
        self.total = 0.7 * self.total + self.gain * np.sin(value)

class Boost:
    def __init__(self, log, swallows=False):
        self.log, self.swallows = log, swallows
    def __enter__(self):
        self.before, self.log.gain = self.log.gain, 2.0
        return self
    def __exit__(self, kind, error, trace):
        self.log.gain = self.before
        self.log.note(0.1 if kind is None else 0.2)
        return self.swallows

@contextlib.contextmanager
def damped(log):
    before, log.gain = log.gain, 0.5
    try:
        yield before
    finally:
        log.gain = before

def noting(log, values):
    for value in values:
        log.note(value)
        yield log.total

class Countdown:
    def __init__(self, count, value):
        self.count, self.value = count, value
    def __iter__(self):
        return self
    def __next__(self):
        if self.count == 0:
            raise StopIteration
        self.count -= 1
        return self.value * self.count

class Failure(ValueError):
    def __init__(self, value):
        super().__init__("failed")
        self.value = value

class Halved:
    def __set_name__(self, owner, name):
        self.name = name
    def __get__(self, instance, owner=None):
        return self if instance is None else instance.__dict__.get(self.name, 0.4)
    def __set__(self, instance, value):
        instance.__dict__[self.name] = 0.5 * value

class Base:
    p, r = 0.6, Halved()
    def __init__(self, q):
        self.q = q
    @property
    def both(self):
        return self.p * self.q
    @both.setter
    def both(self, value):
        self.p = self.q = value
    def mix(self, value):
        return self.q + value
    def __add__(self, other):
        return type(self)(self.q + other.q) if isinstance(other, Base) else NotImplemented
    def __rmul__(self, factor):
        return Base(factor * self.q)

class Derived(Base):
    p = 0.9
    def mix(self, value):
        return 0.5 * super().mix(value)
    def __radd__(self, other):
        return Derived(self.q - other.q)
    def __iadd__(self, other):
        self.q = self.q * other.q
        return self
    def __bool__(self):
        return bool(self.q > 0.1)

class Hooked(Base):
    def __setattr__(self, name, value):
        super().__setattr__(name, np.sin(value))
    def __getattr__(self, name):
        if name == "spare":
            return self.q
        raise AttributeError(name)

@dataclasses.dataclass(order=True)
class Record:
    p: float
    q: float = 0.2
    r: list = dataclasses.field(default_factory=list, compare=False)
    def __post_init__(self):
        self.r = [*self.r[:1], self.p]

@dataclasses.dataclass(eq=False, slots=True)
class Slotted:
    p: float
    q: float = 0.3
    r: list = dataclasses.field(default_factory=lambda: [0.5])

class Pair(typing.NamedTuple):
    p: float
    q: float = 0.8
    def __add__(self, other):
        return Pair(self.p + other[0], self.q * other[1])
    def __neg__(self):
        return Pair(self.q, self.p)

class Mode(enum.Enum):
    SOFT, HARD = 0.5, 1.5
    def __call__(self, value):
        return self.value * value
    @property
    def other(self):
        return Mode.HARD if self is Mode.SOFT else Mode.SOFT

class Settings(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None
    def __missing__(self, key):
        return 0.7

class Stack(list):
    def append(self, value):
        super().append(0.5 * value)

SHARED, LIMITS = Derived(0.35), Settings(p=0.45)
"""


class Kind(NamedTuple):
    setups: list
    reads: list
    changes: list
    tests: list


KINDS = [
    Kind(
        [f"o = {cls}(<e>); o2 = Derived(<e>)" for cls in ("Base", "Derived", "Hooked")],
        "o.p|o.q|o2.r|o.both|o.mix(<e>)|(o + o2).q|(0.5 * o).q|getattr(o, 'spare', 0.1)|o2.q"
        "|len(vars(o))|vars(o).get(<k>, 0.2)|SHARED.mix(o.r)".split("|"),
        "o.p = <e>|o.r = <e>|o2.both = <e>|o += o2|o2 += o|o, o2 = o2, o|o2 = o|o.q *= <e>"
        "|setattr(o, <k>, <e>)|o.__dict__[<k>] = <e>|o = copy.copy(o2)|o.spare = <e>"
        "|vars(o2).pop('p', None)|o = type(o2)(<e>)".split("|"),
        ["o", "o is o2", "o != o2", "isinstance(o, Derived)", "hasattr(o, 'spare')"],
    ),
    Kind(
        ["r = Record(<e>); r2 = Record(<e>, q=<e>)", "r = Slotted(<e>); r2 = Slotted(<e>, <e>)"],
        "r.p|r2.q|r.r[-1]|sum(r2.r)|dataclasses.astuple(r)[1]|dataclasses.asdict(r2)['p']".split(
            "|"
        ),
        "r.p = <e>|r2.q += <e>|r.r[0] = <e>|r2 = dataclasses.replace(r, q=<e>)|r2 = copy.copy(r)"
        "|r = copy.deepcopy(r2)|r2.r.append(<e>)|r = r2".split("|"),
        ["r == r2", "r in [r2]", "r.r is r2.r", "isinstance(r, Record) and r < r2"],
    ),
    Kind(
        ["t = Pair(<e>)", "t = Pair(q=<e>, p=<e>)"],
        "t.p|t[-1]|sum(t)|(-t).p|len(t + t)|t._asdict()['q']|max(t)|np.sum(np.array(t))".split("|"),
        "t = t + (<e>, <e>)|t += t|t = -t|t = t._replace(q=<e>)|a, b = t"
        "|t = Pair._make([<e>, <e>])".split("|"),
        ["t < (0.1, 0.2)", "t == Pair(*t)", "type(t) is tuple"],
    ),
    Kind(
        ["m = Mode.SOFT", "m = Mode(1.5)"],
        ["m.value", "m(<e>)", "len(m.name)", "m.other(<e>)", "{Mode.SOFT: a, Mode.HARD: b}[m]"],
        ["m = m.other", "m = Mode['HARD']", "m = list(Mode)[<i>]"],
        ["m is Mode.SOFT", "m in (Mode.HARD,)"],
    ),
    Kind(
        [
            f"d = {maker}p=<e>, q=<e>); keys = d.keys()"
            for maker in (
                *("dict(", "Settings(", "collections.OrderedDict("),
                *("collections.defaultdict(float, ", "collections.UserDict("),
            )
        ],
        "d.get(<k>, 0.1)|sum(d.values())|len(keys)|d['p']|list(d.values())[-1]|LIMITS[<k>]"
        "|sum(k * v for k, v in enumerate(d.values()))|{**d}['p']|getattr(d, 'q', 0.6)".split("|"),
        [
            *"d[<k>] = <e>;d['p'] += <e>;d.setdefault(<k>, <e>);d.pop('q', None)".split(";"),
            *"d.update(r=<e>);d = d.copy();d |= {<k>: <e>};d = d | {<k>: <e>}".split(";"),
            "d['p'] = d.pop('p')",
            "try:\n    a = d['r']\nexcept KeyError:\n    b = <e>",
        ],
        ["<k> in d", "keys == {'q', 'p'}", "isinstance(d, dict)", "d == dict(d)"],
    ),
    Kind(
        [
            f"s = {maker}([<e>, <e>]); s2 = s"
            for maker in ("list", "Stack", "collections.deque", "collections.UserList")
        ],
        "s[<i>]|s2[-1]|len(s2)|sum(s)|next(reversed(s))|np.sum(np.array(list(s)) ** 2)|min(s)"
        "|sorted(s)[0]".split("|"),
        "s.append(<e>)|s[<i>] = <e>|s += [<e>]|s.reverse()|s2 = copy.copy(s)|s.extend(x[:2])"
        "|s.append(<e>); a = s.pop()|s = s + s2|a, *_, b = s".split("|"),
        ["s is s2", "s", "isinstance(s, list)", "len(s) > 2"],
    ),
    Kind(
        ["u = {0}; u2 = u", "u = set(range(3)); u2 = {1, 3}", "u = frozenset([1]); u2 = {2}"],
        ["len(u)", "sum(x[k] for k in u2)", "len(u & u2)", "len(u.union([3]))", "1.0 * (1 in u)"],
        "u2.add(<i>);u2.discard(<i>);u |= {2};u ^= {<i>};u = u - u2;u2 = set(u)".split(";"),
        ["u <= u2", "u == u2", "isinstance(u, set)", "u2"],
    ),
    Kind(
        [
            f"it = {source}"
            for source in (
                *("iter(x)", "noting(log, x)", "Countdown(3, <e>)", "map(np.sin, x)"),
                *("(log.total + v for v in x)", "itertools.chain([<e>], noting(log, x[:2]))"),
                *("itertools.accumulate(x)", "iter([<e>, <e>, <e>])"),
            )
        ],
        ["next(it, 0.2)", "sum(it)", "sum(itertools.islice(it, 1))", "len(list(it))"],
        [
            "a = next(it, b)",
            "for <n> in it:\n    log.note(<n>)\n    if <c>:\n        break",
            "for _, <n> in zip(range(2), it):\n    b = np.sin(b + <n>)",
            "log.note(<e>)",
        ],
        ["any(v > 0.2 for v in it)"],
    ),
    Kind(
        ["w = x * <e>; n = types.SimpleNamespace(w=w, f=np.sin)"],
        ["w[<i>]", "np.sum(n.w)", "n.f(<e>)", "w @ n.w"],
        [
            *"n.w += <e>|w[<i>] = <e>|n.w = n.w + 1.0|n = copy.deepcopy(n)|w = w[::-1]".split("|"),
            "n.f = functools.partial(np.multiply, <e>)",
            "n.f = lambda v, s=<e>: v * s + a",
        ],
        ["w[0] > n.w[1]"],
    ),
]

CONDITIONS = ["x[<i>] > 0.1", "<e> > 0.15", "x[2] < x[3]", "len(x) > 2"]

STATEMENTS = [
    "a = <e>",
    "b = <e> if <c> else <e>",
    "log.note(<e>)",
    "a, b = b, <e>",
    "b = sum(np.sin(v * a) for v in (<e>, <e>) if v > -0.25)",
    "def <n>(v):\n    nonlocal a\n    a = np.sin(a + v)\n<n>(<e>)",
]

BLOCKS = [
    "if <c>:\n    <s>",
    "if <c>:\n    <s>\nelse:\n    <s>",
    "for <n> in range(2):\n    <s>",
    "for <n> in x[1:]:\n    if <n> > 0.5:\n        continue\n    <s>",
    "for <n> in noting(log, x[:2]):\n    <s>\n    if <c>:\n        break\nelse:\n    b = <e>",
    "<n> = 0\nwhile <n> < 2:\n    <n> += 1\n    <s>",
    "with Boost(log):\n    <s>\n    log.note(<e>)",
    "with damped(log) as <n>:\n    <s>\n    log.note(<n>)",
    "with Boost(log, True):\n    if <c>:\n        raise Failure(a)\n    <s>",
    "with contextlib.suppress(KeyError):\n    <s>\n    a = {'p': b}[<k>]",
    "try:\n    <s>\nfinally:\n    log.note(<e>)",
    """
    try:
        with damped(log):
            <s>
            if <c>:
                raise Failure(<e>)
    except ValueError as <n>:
        log.note(<n>.value)
    else:
        <s>
    """,
    "match (<e>, <k>):\n    case (<n>, 'p'):\n        b = <n>\n    case _:\n        <s>",
]
