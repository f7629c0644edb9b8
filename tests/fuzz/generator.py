"""Random NumPy programs with loops, branches, early exits, views, overlapping writes and helpers.

Shapes are tracked symbolically, so a program is valid for any sizes n, m >= 3. An extent is a
size and the part of it that is taken: ("n", "") is n, ("n", "-1") is n - 1, ("n", "half") is
every second element, and ("n", "i0") is as many as the loop variable i0 has visited.
"""

import dataclasses
import itertools

from hypothesis import strategies

N, M, ONE = ("n", ""), ("m", ""), ("1", "")
PARTS = {
    "": [":", ":", ":", "::-1"],
    "-1": ["1:", ":-1", "1:", ":-1", ":0:-1"],
    "-2": ["2:", "1:-1", ":-2", "-2:0:-1"],
    "half": ["::2", "::-2"],
}
ARGUMENTS = {"x": (N,), "y": (N,), "a": (N, M), "w": (M,), "s": (), "c": (N,)}
PARAMETERS = [*ARGUMENTS, "picks", "k"]
HEADER = "import math\n\nimport numpy as np\n\nimport srcad\n"

UNARY = [
    "np.sin({})",
    "np.cos({})",
    "np.tanh({})",
    "np.arctan({})",
    "np.exp(np.sin({}))",
    "np.exp(-({}) ** 2)",
    "np.sqrt(1.0 + ({}) ** 2)",
    "np.log1p(np.square({}))",
    "np.abs({})",
    "(-{})",
    "(0.5 * {})",
    "({} + 1)",
    "(1 / (1 + np.exp(-{})))",
    "np.clip({}, -0.4, 0.7)",
    "np.maximum({}, 0.0)",
]
BINARY = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} * {})",
    "(0.3 * {} * {})",
    "({} * np.cos({}))",
    "({} / (1.5 + np.sin({})))",
    "np.maximum({}, {})",
    "np.minimum({}, {})",
    "np.logaddexp({}, {})",
]
SCALAR_FUNCTIONS = ["math.sin({})", "math.tanh({})", "abs({})", "float({})", "max({}, 0.1)"]
REDUCTIONS = ["np.sum({}{})", "np.sum({}{})", "np.mean({}{})", "np.max({}{})", "np.min({}{})"]


@dataclasses.dataclass
class Scope:
    variables: dict  # name: shape
    counters: dict = dataclasses.field(default_factory=dict)  # name: the size that it stays below
    lists: dict = dataclasses.field(default_factory=dict)  # name: shape of the items
    in_loop: bool = False
    may_return: bool = True
    depth: int = 0

    def nested(self, **changes):
        copies = {"variables": dict(self.variables), "counters": dict(self.counters)}
        return dataclasses.replace(self, **copies, depth=self.depth + 1, **changes)


class Generator:
    """Writes one program, taking its decisions from a `random.Random`."""

    def __init__(self, random):
        self.random = random
        self.numbers = itertools.count()
        self.helpers = []
        self.definitions = []
        self.mixes_dtypes = self.chance(0.15)

    def chance(self, probability):
        return self.random.randrange(100) >= 100 * (1 - probability)

    def pick(self, options):
        return self.random.choice(list(options))

    def weighted(self, **weights):
        return self.pick(name for name, weight in weights.items() for _ in range(weight))

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def program(self):
        for _ in range(self.pick([0, 0, 1, 2])):
            self.helper()
        scope = Scope(ARGUMENTS | {"total": ()})
        body = ["n, m = a.shape", f"total = {self.pick(['0.0', '0', 's'])}"]
        body += self.block(scope, self.random.randint(2, 7))
        body.append(f"return {self.result(scope)}")
        self.define(f"def f({', '.join(PARAMETERS)}):", body)
        return "\n\n".join([HEADER, *self.definitions])

    def define(self, heading, body):
        self.definitions.append("\n".join([heading, *indented(body), ""]))

    def helper(self):
        """A function that may write to its arguments, and may return a view of one."""
        name, shape = self.name("helper"), self.pick([(), (N,), (N,)])
        variables = {"p": (N,), "q": (N,), "b": (N, M), "total": ()}
        scope = Scope(variables, may_return=shape == (), depth=1)
        body = ["n, m = b.shape", *self.block(scope, self.random.randint(0, 3))]
        result = self.view(scope, shape) if self.chance(0.3) else self.expression(scope, shape)
        self.define(f"def {name}(p, q, b, total, picks, k):", [*body, f"return {result}"])
        if self.chance(0.15):
            self.definitions[-1] = "@srcad.checkpoint\n" + self.definitions[-1]
        self.helpers.append((name, shape))

    def result(self, scope):
        """A scalar that tells the elements of most variables apart."""
        terms = ["total"]
        for name, shape in scope.variables.items():
            if name != "total" and self.chance(0.5 if name in ARGUMENTS else 0.8):
                weights = f"np.cos(np.arange({length(shape[-1])}))" if shape else "0.7"
                if len(shape) == 2:
                    weights += f" * np.arange(1, {length(shape[0])} + 1)[:, None]"
                value = self.pick([name, f"np.sin({name})"])
                terms.append(f"np.sum({value} * {weights})")
        for name in scope.lists:
            terms.append(f"np.sum(np.sin(np.cumsum(np.array({name}), axis=0)))")
        return " + ".join(terms)

    # Shapes and views

    def extent(self, scope, size, is_lasting):
        counters = [] if is_lasting else [c for c, s in scope.counters.items() if s == size]
        return size, self.pick(["", "", "", "", "-1", "-1", "-2", "half", *counters])

    def array_shape(self, scope, is_lasting=False):
        sizes = self.pick(["n", "n", "n", "n", "m", "nm", "nm", "mn"])
        return tuple(self.extent(scope, size, is_lasting) for size in sizes)

    def position(self, scope, extent):
        options = ["0", "-1"]
        if extent[1] == "":
            options += ["1", "2", "-2", f"k % {extent[0]}"]
            if extent == N:
                options.append("picks[0]")
            for counter in (c for c, size in scope.counters.items() if size == extent[0]):
                options += [counter] * 6 + [f"{counter} - 1"] * 3 + [f"-1 - {counter}"]
                options += [f"({counter} + 1) % {extent[0]}"] + [f"picks[{counter}]"] * (
                    extent == N
                )
        return self.pick(options)

    def slicing(self, wanted):
        part = wanted[1]
        return self.pick(PARTS.get(part, [f":{part} + 1", f"{part}::-1", f"-1 - {part}:"]))

    def view(self, scope, shape):
        """Part of a variable that has this shape: a view, or an element for the shape ()."""
        wanted = [extent for extent in shape if extent != ONE]
        candidates = []
        for name, have in scope.variables.items():
            for axes in itertools.permutations(range(len(have)), len(wanted)):
                fits = (have[i] in (extent, (extent[0], "")) for i, extent in zip(axes, wanted))
                if all(fits) and (have or not shape):
                    candidates += [(name, have, axes)] * (1 if name in ARGUMENTS else 2)
        name, have, axes = self.pick(candidates)
        index = [self.position(scope, extent) for extent in have]
        for axis, extent in zip(axes, wanted):
            index[axis] = self.slicing(extent if have[axis] != extent else (extent[0], ""))
        text = name if set(index) <= {":"} else f"{name}[{', '.join(index)}]"
        if axes == (1, 0):
            text += ".T"
        if ONE in shape:
            text += f"[{', '.join('None' if extent == ONE else ':' for extent in shape)}]"
        return text

    def broadcastable(self, shape):
        options = [shape, shape, shape, ()]
        if len(shape) == 2 and ONE not in shape:
            options += [shape[1:], (shape[0], ONE), (ONE, shape[1])]
        return self.pick(options)

    # Expressions

    def expression(self, scope, shape, depth=2):
        if depth == 0 or ONE in shape or self.chance(0.2):
            if not shape and self.chance(0.15):
                return self.pick(["0.5", "2", "(-1.25)", "(k / 4)", *scope.counters])
            return self.view(scope, shape)
        whole = self.expression(scope, shape, depth - 1)
        match self.weighted(unary=3, binary=6, where=1, structure=4, call=1):
            case "unary":
                if self.mixes_dtypes and shape and self.chance(0.4):
                    return f"{whole}.astype({self.pick(['np.float32', 'np.float64'])})"
                return self.pick(UNARY if shape else UNARY[:12] + SCALAR_FUNCTIONS).format(whole)
            case "binary":
                operands = [whole, self.expression(scope, self.broadcastable(shape), depth - 1)]
                return self.pick(BINARY).format(*operands[:: self.pick([1, -1])])
            case "where":
                other = self.expression(scope, shape, depth - 1)
                if shape and self.chance(0.7):
                    return f"np.where({self.mask(scope, shape)}, {whole}, {other})"
                return f"({whole} if {self.condition(scope)} else {other})"
            case "call":
                return self.call(scope, shape) or whole
        return self.structure(scope, shape, whole, lambda s: self.expression(scope, s, depth - 1))

    def structure(self, scope, shape, whole, operand):
        """An operation that is not element-wise."""
        inner = self.extent(scope, "m" if shape and shape[0][0] == "n" else "n", False)
        if not shape:
            other = self.array_shape(scope)
            match self.weighted(reduce=5, dot=2, masked=1, spread=1):
                case "reduce":
                    return f"(0.3 * {self.pick(REDUCTIONS).format(operand(other), '')})"
                case "dot":
                    return f"np.tanh({operand(other[:1])} @ {operand(other[:1])})"
                case "masked":
                    return f"(0.3 * {operand(other)}[{self.mask(scope, other)}].sum())"
            return self.pick(["np.var({})", "np.prod(np.cos({}))"]).format(operand(other))
        if len(shape) == 2:
            return self.pick(
                [
                    f"({operand(shape[:1])}[:, None] * {operand(shape[1:])})",
                    f"({whole} - np.max({operand(shape)}, axis=1, keepdims=True))",
                    f"({whole} - {operand(shape)}.mean(axis=0))",
                    f"{operand(shape[::-1])}.T",
                    f"np.cumsum(0.3 * {whole}, axis={self.pick([0, 1])})",
                    f"{whole}.reshape(-1)[::-1].reshape({length(shape[0])}, -1)",
                    f"np.tanh({whole} @ ({operand(shape[::-1])} @ {operand(shape)}) / 20)",
                ]
            )
        options = [
            self.pick(REDUCTIONS).format(operand((*shape, inner)), ", axis=1"),
            self.pick(REDUCTIONS).format(operand((inner, *shape)), ", axis=0"),
            f"np.tanh({operand((*shape, inner))} @ {operand((inner,))})",
            f"np.cumsum(0.3 * {whole})",
            f"np.roll({whole}, {self.pick(['1', '-1', 'k'])})",
            f"np.concatenate([{whole}[1:], {operand(shape)}[:1]])",
            f"np.full({length(shape[0])}, 1.0 * {operand(())})",
            f"{whole}.copy()",
        ]
        if shape == (N,):
            options += [f"{whole}[picks]", f"{whole}[picks]", f"(0.2 * picks * {whole})"]
        return self.pick(options)

    def call(self, scope, shape=None):
        names = [name for name, result in self.helpers if shape in (None, result)]
        if not names:
            return None
        arrays = ", ".join(self.view(scope, s) for s in [(N,), (N,), (N, M)])
        return f"{self.pick(names)}({arrays}, {self.view(scope, ())}, picks, k)"

    def mask(self, scope, shape):
        return f"{self.view(scope, shape)} {self.pick('<>')} {self.pick([0.13, -0.27, 0.41])}"

    def condition(self, scope):
        on_counts = [f"{c} % 2 == {self.pick('01')}" for c in ["k", *scope.counters]]
        options = [self.mask(scope, ()), self.mask(scope, ()), self.pick(on_counts)]
        options.append(f"{self.pick(options)} {self.pick(['and', 'or'])} {self.mask(scope, ())}")
        return self.pick(options)

    # Statements

    def block(self, scope, count):
        return [line for _ in range(count) for line in self.statement(scope)]

    def body(self, scope):
        return indented(self.block(scope, self.random.randint(1, 3)))

    def statement(self, scope):
        room = max(3 - scope.depth, 0)
        kind = self.weighted(
            accumulate=3,
            declare=5,
            alias=2,
            rebind=3,
            store=8,
            scatter=2,
            invoke=1,
            idiom=2,
            collect=1 + 2 * bool(scope.lists and scope.in_loop),
            loop=2 * room,
            branch=room,
            leave=2 * scope.in_loop + (scope.depth > 0),
        )
        return getattr(self, kind)(scope)

    def accumulate(self, scope):
        update = self.pick(["total += {}", "total += {}", "total = 0.5 * total + {}"])
        return [update.format(self.expression(scope, ()))]

    def declare(self, scope):
        shape = () if self.chance(0.25) else self.array_shape(scope, is_lasting=True)
        name, value = self.name("v"), self.expression(scope, shape, self.pick([1, 2, 3]))
        if shape and self.chance(0.15):
            dtype = ", dtype=np.float32" if self.mixes_dtypes and self.chance(0.5) else ""
            sizes = ", ".join(map(length, shape))
            value = f"np.{self.pick(['zeros', 'ones'])}(({sizes},){dtype})"
        scope.variables[name] = shape
        return [f"{name} = {value}"]

    def alias(self, scope):
        name, shape = self.name("v"), self.array_shape(scope, is_lasting=True)
        value = self.view(scope, shape)
        if self.chance(0.3):
            value += f" if {self.condition(scope)} else {self.view(scope, shape)}"
        scope.variables[name] = shape
        return [f"{name} = {value}"]

    def rebind(self, scope):
        name, shape = self.pick(scope.variables.items())
        twins = [other for other, s in scope.variables.items() if s == shape and other != name]
        if twins and self.chance(0.3):
            twin = self.pick(twins)
            return [f"{name}, {twin} = {twin}, {name}"]
        return [f"{name} = {self.expression(scope, shape)}"]

    def update(self, target, value):
        forms = ["{} = {}"] * 4 + ["{} += {}", "{} += 0.3 * {}", "{} -= {}", "{} *= np.cos({})"]
        return [self.pick([*forms, "{} *= {}", "{} /= 1.5 + np.sin({})"]).format(target, value)]

    def store(self, scope):
        shape = () if self.chance(0.5 if scope.counters else 0.25) else self.array_shape(scope)
        target = self.view(scope, shape)
        value = self.expression(scope, self.broadcastable(shape), self.pick([0, 1, 2, 2]))
        if shape and self.chance(0.08):
            ufunc = self.pick(["add", "multiply"])
            return [f"np.{ufunc}({self.view(scope, shape)}, {value}, out={target})"]
        return self.update(target + "[...]" * bool(shape and not target.endswith("]")), value)

    def scatter(self, scope):
        shape = self.pick([(N,), (N,), (N, M)])
        target, value = self.view(scope, shape), self.expression(scope, shape, 1)
        match self.weighted(picks=2, add_at=1, mask=2, both_masked=1):
            case "picks":
                return self.update(f"{target}[picks]", f"(1.0 * {value})")
            case "add_at":
                return [f"np.add.at({target}, picks, 0.5 * {value})"]
            case "mask":
                scalar = self.expression(scope, (), 1)
                return self.update(f"{target}[{self.mask(scope, shape)}]", scalar)
        mask = self.name("mask")
        update = self.update(f"{target}[{mask}]", f"{value}[{mask}]")
        return [f"{mask} = {self.mask(scope, shape)}", *update]

    def idiom(self, scope):
        """Statements whose meaning hangs on layout, emptiness, or a variable changing its type."""
        vector, matrix = self.view(scope, (N,)), self.view(scope, (N, M))
        scalar, row = self.expression(scope, (), 1), self.expression(scope, (N,), 1)
        name, i = self.name("v"), self.pick([*scope.counters, "k"])
        each = f"for {name}_i in range(k):"
        options = [
            f"{name} = np.sin({matrix}).copy()\n{name}.reshape(-1)[1::2] *= {scalar}",
            f"{name} = np.cos({matrix}).T.copy()\n{name}.ravel()[k] = {scalar}",
            f"{name} = {vector}[:{i}]\n{name} += {row}[:{i}]",
            f"{name} = {vector}[{i}:]\n{name}[:] = {name}[::-1] * {scalar}",
            f"{name} = np.empty(n)\n{name}[0] = {scalar}\n{name}[1:] = {row}[:-1]",
            f"{name} = 0\n{each}\n    {name} += np.sin({row} + {name})",
            f"{name} = np.stack([{row}, {vector}])\n{name}[0], {name}[1] = {name}[1], {name}[0]",
            f"{name} = {vector}\n{name}[0], {name}[-1] = {name}[-1], {scalar}",
            f"{name} = {vector}\n{name}[np.argmax({self.view(scope, (N,))}[::2])] += {scalar}",
            f"{name} = np.array([{scalar}, {self.view(scope, ())}, 1.0])\n{name}[k % 3] *= total",
            f"{name}_d = {{'u': {vector}, 'v': {row}}}\n{each}\n"
            f"    {name}_d['u'] += np.sin({name}_d['v'])\n"
            f"    {name}_d['v'] = {name}_d['u'][::-1] / 2\n"
            f"{name} = {name}_d['v']",
            f"{name} = None\n{each}\n    {name} = {row} if {name} is None else {name} * {scalar}\n"
            f"if {name} is None:\n    {name} = {vector}",
            f"{name} = sum(np.sin(e) * {scalar} for e in {vector}[:3] if e > 0.1)",
        ]
        return [*self.pick(options).splitlines(), f"total += 0.2 * np.sum(np.sin({name}))"]

    def invoke(self, scope):
        return [call] if (call := self.call(scope)) else self.store(scope)

    def collect(self, scope):
        if scope.lists and (scope.depth > 0 or self.chance(0.5)):
            name, shape = self.pick(scope.lists.items())
            return [f"{name}.append({self.expression(scope, shape, 1)})"]
        if scope.depth > 0:
            return self.store(scope)
        name, shape = self.name("items"), self.pick([(), (N,)])
        first = self.expression(scope, shape, 1)
        scope.lists[name] = shape
        return [f"{name} = [{first}]"]

    def loop(self, scope):
        inner, counter, size = scope.nested(in_loop=True), self.name("i"), self.pick("nnm")
        match self.weighted(indices=6, steps=3, items=1, until=2, checkpointed=1):
            case "indices":
                ranges = ["range({})", "range({})", "range(1, {})", "range(0, {}, 2)"]
                ranges += ["range({} - 1, -1, -1)", "reversed(range({}))"]
                for outer in (c for c, bound in scope.counters.items() if bound == size):
                    ranges += [f"range({outer})", f"range({outer} + 1, {{}})"]
                heading = [f"for {counter} in {self.pick(ranges).format(size)}:"]
                inner.counters[counter] = size
            case "steps":
                heading = [f"for {counter} in range({self.pick(['k', 'k', '3'])}):"]
            case "checkpointed":
                stride = self.pick(["", ", every=2"])
                heading = [f"for {counter} in srcad.checkpointed(range(k + 2){stride}):"]
                inner.in_loop = inner.may_return = False
            case "items":
                shape, item = self.pick([(N,), (N, M), (M, N)]), self.name("v")
                heading = [f"for {counter}, {item} in enumerate({self.view(scope, shape)}):"]
                inner.counters[counter], inner.variables[item] = shape[0][0], shape[1:]
            case "until":
                test = f"{counter} < 3 and ({self.condition(scope)} or {counter} < 1)"
                heading = [f"{counter} = 0", f"while {test}:", f"    {counter} += 1"]
        lines = heading + self.body(inner)
        return lines + (["else:", *self.body(scope.nested())] if self.chance(0.05) else [])

    def branch(self, scope):
        lines = [f"if {self.condition(scope)}:", *self.body(scope.nested())]
        return lines + (["else:", *self.body(scope.nested())] if self.chance(0.5) else [])

    def leave(self, scope):
        exits = ["break", "continue"] * scope.in_loop
        if scope.may_return:
            exits.append(f"return total + {self.expression(scope, ())}")
        if not exits:
            return self.store(scope)
        return [f"if {self.condition(scope)}:", f"    {self.pick(exits)}"]


def length(extent):
    size, part = extent
    lengths = {"": size, "-1": f"{size} - 1", "-2": f"{size} - 2", "half": f"({size} + 1) // 2"}
    return lengths.get(part, f"{part} + 1")


def indented(lines):
    return [f"    {line}" for line in lines]


def programs():
    """The Hypothesis strategy: the text of a module that defines `f`."""
    return strategies.randoms(use_true_random=True).map(lambda r: Generator(r).program())
