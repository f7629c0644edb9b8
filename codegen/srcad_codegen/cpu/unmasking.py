"""Drops the masks of a recurrence's products, by guessing that their factors are finite.

A reverse sweep multiplies with `where(seed == 0, 0, seed * factor)`, so that a zero seed beats an
infinite factor. Turn by turn, that is three times the work. A sum of the factors is finite only if
they all are, and costs little, since nothing waits for it.
"""

from __future__ import annotations

from srcad_codegen.ir.dependence import summarise
from srcad_codegen.ir.expressions import BOOL, Apply, Buffer, Expr, Load, Var, cell, constant
from srcad_codegen.ir.statements import Alloc, Block, Check, For, Let, Store, blocks, walk
from srcad_codegen.passes.simplify import simplify

_DTYPE = "float64"
_ZERO = constant(0, _DTYPE)
_FEWEST_MASKS = 6  # that repay the risk of compiling twice


def unmask(loop: For, site: int) -> tuple[Block, Block]:
    """Changes an innermost loop. Returns what goes before it, and the check that goes after."""
    # An index is all that may be checked, for no error must come of a NaN that a mask would stop.
    if loop.until or any(isinstance(s, Check) and not s.details for s in walk(loop.body)):
        return [], []
    products = _masked_products(loop.body)
    if len(products) < _FEWEST_MASKS:
        return [], []
    total, local = cell(_DTYPE, "factors"), summarise(loop.body).defined
    fixed = [factor for _, factor in products.values() if factor not in local]
    before: Block = [Alloc(total), Store(total, (), _ZERO), *_added(total, fixed)]

    def rewrite(block: Block) -> None:
        factors = []
        for statement in block:
            for inner in blocks(statement):
                rewrite(inner)
            if isinstance(statement, Let) and statement in products:
                statement.value, factor = products[statement]
                factors += [factor] if factor in local else []
        block += _added(total, [*factors])

    rewrite(loop.body)
    loop.body = simplify(loop.body, closed=False)
    return before, [Check(Apply("isfinite", (Load(total),), BOOL), site, unordered=True)]


def _masked_products(block: Block) -> dict[Let, tuple[Var, Expr]]:
    """Each statement that masks a product, with the product and its factor."""
    values: dict[Expr, Expr] = {s.var: s.value for s in walk(block) if isinstance(s, Let)}
    found = {}
    for statement in walk(block):
        match statement:
            case Let(_, Apply("where", (test, zero, Var() as product))) if zero == _ZERO:
                match values.get(test), values.get(product):
                    case Apply("equal", (seed, other)), Apply("multiply", (first, factor)):
                        if first == seed and other == _ZERO:
                            found[statement] = product, factor
    return found


def _added(total: Buffer, terms: list[Expr]) -> Block:
    """In pairs, so that the additions do not wait for each other."""
    block: Block = []
    terms = list(dict.fromkeys(terms))
    while len(terms) > 1:
        block.append(Let(pair := Var(_DTYPE), Apply("add", (terms[0], terms[1]), _DTYPE)))
        terms = [*terms[2:], pair]
    return [*block, *(Store(total, (), term, "add") for term in terms)]
