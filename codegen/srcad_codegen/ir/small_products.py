"""The product of two small matrices of constant shape, which only the CPU has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from srcad_codegen.ir.commands import Routine
from srcad_codegen.ir.expressions import Affine, Index, View
from srcad_codegen.ir.operations import kind
from srcad_codegen.ir.statements import Access

LONGEST_SMALL_AXIS = 16  # `SR_MOST_SMALL`


@dataclasses.dataclass(eq=False, kw_only=True)
class SmallProduct(Routine):
    """`small_product(c, a, b)` sets `c = a @ b`, for batches of one and contiguous rows of `c`.

    If `masked` is 0 or 1, a zero in that factor wins over an infinity or a NaN in the other.
    """

    masked: int | None
    header = "small_products.h"

    def access(self, position: int) -> Access:
        return Access.READ if position > 0 else Access.WRITE

    def work(self) -> Index:
        c, a, _ = self.views
        return (*a.shape, c.shape[2])

    def in_c(self, integer: Callable[[Affine], str], strided: Callable[[View], str]) -> str:
        """A call of a function for these constants, which all products like this one share."""
        c, a, b = self.views
        matrices = ", ".join(f"(sr_matrix){strided(view)}" for view in (a, b, c))
        product = f"{self._name}({matrices})"
        if self.masked is None:
            return f"{product};"
        redo = f"sr_masked_product_{self._real}({self.masked}, {self._sizes}, {matrices});"
        return f"if (SR_UNLIKELY({product})) {redo}"

    def definition(self) -> str:
        _, a, b = self.views
        constants = f"{self._sizes}, {int(_has_contiguous_rows(b))}"
        return "\n".join(
            [
                f"SR_KERNEL SR_FUSED int {self._name}(sr_matrix a, sr_matrix b, sr_matrix c) {{",
                *(["    a.column = 1;"] if _has_contiguous_rows(a) else []),
                f"    return sr_small_product_{self._real}({constants}, a, b, c);",
                "}",
            ]
        )

    @property
    def _real(self) -> str:
        return "float" if self.views[0].dtype in ("float32", "complex64") else "double"

    @property
    def _sizes(self) -> str:
        c, a, _ = self.views
        extents = (extent.offset for extent in (*c.shape[1:], a.shape[2]))
        return ", ".join(map(str, (2 if kind(c.dtype) == "c" else 1, *extents)))

    @property
    def _name(self) -> str:
        orders = "".join("c" if _has_contiguous_rows(view) else "f" for view in self.views[1:])
        return f"sr_product_{self._real}_{self._sizes.replace(', ', '_')}_{orders}"


def _has_contiguous_rows(view: View) -> bool:
    *others, last = view.steps[-1]
    return view.buffer.strides is None and last == 1 and not any(others)
