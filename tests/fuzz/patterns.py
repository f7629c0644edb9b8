"""Random programs that are rich in what the optimiser rewrites: masks, products and nests.

Their recurrences contract, since rounding would otherwise decide the result.
"""

from generator import Generator, M, N


class PatternGenerator(Generator):
    def statement(self, scope):
        if scope.depth > 1 or self.chance(0.5):
            return super().statement(scope)
        name = self.name("v")
        lines = self.pick([self.masked, self.product, self.nest, self.steps])(scope, name)
        return [*lines.splitlines(), f"total += 0.2 * np.sum(np.sin({name}))"]

    def between(self, scope, indent=""):
        """Perhaps a write, which may spoil the pattern around it."""
        lines = self.store(scope) if self.chance(0.35) else ["pass"]
        return "\n".join(indent + line for line in lines)

    def masked(self, scope, v):
        shape = self.pick([(N,), (N, M)])
        p, q, r = (self.view(scope, shape) for _ in range(3))
        s, gap = self.expression(scope, (), 1), self.between(scope)
        start = f"{v} = {p}\n{v}_m = {q} > 0.1\n"
        return start + self.pick(
            [
                f"{v}_t = np.sqrt({q}[{v}_m]) * {s}\n{gap}\n{v}[{v}_m] = {v}_t + {v}[{v}_m]",
                f"{v}[{v}_m] *= np.cos({r}[{v}_m])\n{gap}\n{v}[~{v}_m] += {s}",
                f"{v}_t = {r}[{q} > 0.1]\n{gap}\n{v}_t *= {s}\n{v} = np.sum({v}_t**2) + len({v}_t)",
                f"{v}[{v}_m] -= np.cumsum({r}[{v}_m]) / 99\n{gap}\n{v}[{v}_m] += {r}[{v}_m]",
                f"{v}[{v} < 0] = np.log(1 - {v}[{v} < 0])",
                f"{v}_t = {r}[{v}_m]\n{v}[{v}_m] = {v}_t[::-1]",
            ]
        )

    def product(self, scope, v):
        a, b = self.view(scope, (N, M)), self.view(scope, (M, N))
        row, gap = self.view(scope, (M,)), self.between(scope, "    ")
        return self.pick(
            [
                f"{v} = np.sum({a}[:40, None] * {b}.T, axis=-1)",
                f"{v} = np.sum({a}[:40, :, None] * {b}, axis=1)\n{v} *= 0.5",
                f"{v} = ({a}[:40] @ {b}.T[..., None])[..., 0]",
                f"{v} = np.stack([{a}, np.sin({a})]) @ {b}[:, :40]",
                f"{v} = 0.0\nfor {v}_i in range({self.pick(['n', 'k % n', 'n - 1, 0, -2'])}):\n"
                f"    {v} += np.sum(np.sin({a} @ np.cos({b}[:, {v}_i])))\n{gap}",
                f"{v} = np.zeros((m, m))\nfor {v}_i in range(n):\n"
                f"    {v} += np.sin(total) * np.outer({a}[{v}_i], {b}[:, {v}_i] / n)\n{gap}",
                f"{v} = {row}\nfor {v}_i in range(n):\n"
                f"    {v} = np.tanh({b} @ np.sin({a} @ {v}) / (n * m) + {a}[{v}_i])\n{gap}",
            ]
        )

    def nest(self, scope, v):
        grid, other = self.view(scope, (N, M)), self.view(scope, (N, M))
        column, s = self.view(scope, (N,)), self.expression(scope, (), 1)
        start = f"{v} = {self.pick([grid, f'1.0 * {grid}'])}\n"
        i, j, up = f"{v}_i", f"{v}_j", self.pick([0, 0, 1])
        rows, columns = f"for {i} in range(n):\n    ", f"for {j} in range(1, m):\n    "
        return start + self.pick(
            [
                f"{columns}{v}[:, {j}] += np.sin({column} + {v}[:, {j} - 1] / 2)",
                f"{rows}{columns}    {v}[{i}, {j}] += np.sin({v}[{i} - {up}, {j} - 1] + {s})",
                f"{rows}{columns}    {v}[{i}, {j}] += {column}[:{i}] @ np.sin({other}[:{i}, {j}])",
                f"for {i} in range(k):\n    {v}[:] = (np.sin({v} + {s}) + {other}) / 2",
                f"for {i} in range(k % 3):\n    {v}[{i} : {i} + n - 2] *= np.cos({other}[2:])",
                f"{v} = np.zeros((n - 2, m - 2))\nfor {i} in range(k % 3 + 1):\n    {v} += "
                f"{column}[{i}] * {grid}[{i} : {i} + n - 2, {i} : {i} + m - 2]",
                f"{rows}{v}_t = 0.0\n    for {j} in range(m):\n"
                f"        {v}_t += np.sin({v}[{i} - 1, {j}] * {v}[{up}, {j}]) / m\n"
                f"    {v}[{i}, {up}] = {v}_t",
                f"{v} = np.sin({column}[:, None] * np.arange(6))\nfor {i} in range(k + 1):\n"
                f"    {v} += np.sin({v} * {s}) / (1 + np.sum({v}**2, axis=1, keepdims=True))\n"
                f"    {v}[{self.pick([':', f'{column} > 0'])}, {i}] *= np.cos({column}[0])",
                f"{v} = np.exp(-np.sum(({v}[:40, None] - {other}[:90]) ** 2, axis=-1))",
            ]
        )

    def steps(self, scope, v):
        vector, s = self.view(scope, (N,)), self.expression(scope, (), 1)
        grid, row = self.view(scope, (N, M)), self.view(scope, (M,))
        gap, each = self.between(scope, "    "), f"for {v}_i in range(k):\n    "
        return self.pick(
            [
                f"{v} = {vector}\n{each}{v}_d, {v}_e = {v}[2:] - {v}[:-2], {v}[2:] + {v}[1:-1]\n"
                f"{gap}\n    {v}[1:-1] += 0.1 * ({v}_d * {v}_e + {v}_d * ({v}[:-2] + {s}))",
                f"{v} = [np.array([{s}, {vector}[0]])]\n{each}{v}.append(np.sin({v}[-1]) * {s})\n"
                f"{gap}\n{v} = np.array({v})",
                f"{v} = {self.pick(['0', s])}\nfor {v}_i in range({self.pick(['k', '5'])}):\n"
                f"    {v} {self.pick(['+=', f'= 0.5 * {v} +'])} np.sin({vector} * {v}_i)\n{gap}",
                f"{v} = 1.0 * {row}\n{each}for {v}_j in range(n):\n"
                f"        {v} += np.sin({self.pick([f'{v}[0]', s])}) / n * {grid}[{v}_j]\n{gap}",
            ]
        )
