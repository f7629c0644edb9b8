"""The scalar operations, by NumPy name: their C spellings, and constant folding."""

from __future__ import annotations

import math

import numpy as np

from srcad_codegen.ir.expressions import (
    BOOL,
    FALSE,
    INT,
    TRUE,
    ZERO,
    Affine,
    Apply,
    Const,
    Expr,
    constant,
)

C_TYPES = {
    "bool": "sr_bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "sr_int",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "sr_uint",
    "float32": "float",
    "float64": "double",
    "complex64": "sr_c64",
    "complex128": "sr_c128",
}

REDUCTIONS = ("add", "multiply", "maximum", "minimum", "logical_and", "logical_or")

# Calls into the maths library: too slow to compute twice, and worth vectorising.
LIBRARY_CALLS = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p cbrt erf erfc".split()},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "power": "pow",
    **{f"math_{name}": name for name in ("erf", "erfc", "lgamma")},
    **{"gammaln": "lgamma", "gamma": "tgamma", "math_gamma": "tgamma"},
}

_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}

# Operands are {0}, {1} and {2}. {f} is "f" in single precision, and {c} names a complex type.
# Each template is listed under the kinds of operand that it serves: b, i, u, f and c, as in NumPy.
_SPELLINGS: dict[str, dict[str, str]] = {
    **{name: {"biuf": f"{{0}} {sign} {{1}}"} for name, sign in _COMPARISONS.items()},
    "equal": {"biuf": "{0} == {1}", "c": "{c}_equal({0}, {1})"},
    "not_equal": {"biuf": "{0} != {1}", "c": "!{c}_equal({0}, {1})"},
    "add": {"iuf": "{0} + {1}", "b": "{0} | {1}", "c": "{c}_add({0}, {1})"},
    "subtract": {"iuf": "{0} - {1}", "c": "{c}_subtract({0}, {1})"},
    "multiply": {"iuf": "{0} * {1}", "b": "{0} & {1}", "c": "{c}_multiply({0}, {1})"},
    "divide": {"f": "{0} / {1}", "c": "{c}_divide({0}, {1})"},
    "reciprocal": {"c": "{c}_reciprocal({0})"},
    "negative": {"iuf": "-{0}", "c": "{c}_make(-{0}.re, -{0}.im)"},
    "positive": {"iufc": "{0}"},
    "floor_divide": {
        "i": "sr_floor_divide_int({0}, {1})",
        "u": "{1} ? {0} / {1} : 0",
        "f": "sr_floor_divide{f}({0}, {1})",
    },
    "remainder": {
        "i": "sr_remainder_int({0}, {1})",
        "u": "{1} ? {0} % {1} : 0",
        "f": "sr_remainder{f}({0}, {1})",
    },
    "fmod": {"f": "sr_fmod({0}, {1})"},
    "absolute": {
        "bu": "{0}",
        "i": "{0} < 0 ? -{0} : {0}",
        "f": "SR_MATH(fabs{f})({0})",
        "c": "sr_modulus{f}({0}.re, {0}.im)",
    },
    "fabs": {"f": "SR_MATH(fabs{f})({0})"},
    "sign": {"iu": "({0} > 0) - ({0} < 0)", "f": "sr_sign{f}({0})"},
    "maximum": {"biu": "{0} > {1} ? {0} : {1}", "f": "sr_maximum{f}({0}, {1})"},
    "minimum": {"biu": "{0} < {1} ? {0} : {1}", "f": "sr_minimum{f}({0}, {1})"},
    "fmax": {"biuf": "({0} > {1}) | ({1} != {1}) ? {0} : {1}"},
    "fmin": {"biuf": "({0} < {1}) | ({1} != {1}) ? {0} : {1}"},
    "sqrt": {"f": "SR_MATH(sqrt{f})({0})"},
    "floor": {"f": "SR_MATH(floor{f})({0})", "biu": "{0}"},
    "ceil": {"f": "SR_MATH(ceil{f})({0})", "biu": "{0}"},
    "trunc": {"f": "SR_MATH(trunc{f})({0})", "biu": "{0}"},
    "rint": {"f": "SR_MATH(rint{f})({0})"},
    "copysign": {"f": "SR_MATH(copysign{f})({0}, {1})"},
    "signbit": {"f": "SR_MATH(copysign{f})(1.0{f}, {0}) < 0"},
    "isnan": {"biuf": "{0} != {0}"},
    "isinf": {"f": "SR_MATH(fabs{f})({0}) == SR_INFINITY"},
    "isfinite": {"f": "SR_MATH(fabs{f})({0}) < SR_INFINITY"},
    "logical_and": {"b": "{0} & {1}"},
    "logical_or": {"b": "{0} | {1}"},
    "logical_xor": {"b": "{0} ^ {1}"},
    "logical_not": {"b": "!{0}"},
    "bitwise_and": {"biu": "{0} & {1}"},
    "bitwise_or": {"biu": "{0} | {1}"},
    "bitwise_xor": {"biu": "{0} ^ {1}"},
    "invert": {"iu": "~{0}", "b": "!{0}"},
    "left_shift": {"iu": "(sr_uint){1} < 64 ? (sr_uint){0} << {1} : 0"},
    "right_shift": {
        "i": "(sr_int){0} >> ((sr_uint){1} < 64 ? {1} : 63)",
        "u": "{1} < 64 ? (sr_uint){0} >> {1} : 0",
    },
    "conjugate": {"biuf": "{0}", "c": "{c}_make({0}.re, -{0}.im)"},
    "real": {"biuf": "{0}", "c": "{0}.re"},
    "imag": {"c": "{0}.im"},
    "complex": {"f": "{c}_make({0}, {1})"},
    "where": {"biufc": "{0} ? {1} : {2}"},
}
for _name, _function in LIBRARY_CALLS.items():
    _arguments = "{0}, {1}" if _function in ("pow", "atan2", "hypot") else "{0}"
    _SPELLINGS[_name] = {"f": f"{_function}{{f}}({_arguments})"}
_SPELLINGS["power"]["iu"] = "sr_power_int({0}, {1})"
_SPELLINGS["exp"]["c"] = "{c}_exp({0})"


def kind(dtype: str) -> str:
    """NumPy's letter for the kind of a dtype."""
    return dtype[0]


def spell(op: str, dtype: str) -> str | None:
    """The C template for `op` on operands of `dtype`, if it has one."""
    single = dtype in ("float32", "complex64")
    for kinds, template in _SPELLINGS.get(op, {}).items():
        if kind(dtype) in kinds:
            template = template.replace("{f}", "f" if single else "")
            return template.replace("{c}", "sr_c64" if single else "sr_c128")
    return None


def identity(op: str, dtype: str) -> Const | Affine:
    """The value that a reduction starts from."""
    if op not in ("maximum", "minimum"):
        return constant(op in ("multiply", "logical_and"), dtype)
    if kind(dtype) in "iu":
        limits = np.iinfo(dtype)
        return constant(int(limits.min if op == "maximum" else limits.max), dtype)
    if dtype == BOOL:
        return constant(op == "minimum", dtype)
    return constant(-math.inf if op == "maximum" else math.inf, dtype)


def neutral(op: str, dtype: str) -> Const | Affine:
    """What a partial result starts from. For a sum that is -0.0, which keeps the sign of a zero."""
    if op == "add" and kind(dtype) in "fc":
        return constant(complex(-0.0, -0.0), dtype)
    return identity(op, dtype)


def literal_value(expr: Expr) -> bool | int | float | complex | None:
    if isinstance(expr, Affine):
        return expr.constant
    return expr.value if isinstance(expr, Const) else None


_EXACT = {*_COMPARISONS, "add", "subtract", "multiply", "divide", "negative", "sqrt", "absolute"}
_EXACT |= {"maximum", "minimum", "floor_divide", "remainder", "logical_not", "bitwise_and"}
_SMALL = 2**31  # larger factors are left to machine arithmetic, which wraps as NumPy's does


def fold(expr: Apply) -> Expr:
    """An equal expression, simpler where operands are constants."""
    op, operands = expr.op, expr.operands
    values = [literal_value(operand) for operand in operands]
    if op == "where":
        if values[0] is not None:
            return operands[1] if values[0] else operands[2]
        return operands[1] if operands[1] == operands[2] else expr
    if op == "cast" and operands[0].dtype == expr.dtype:
        return operands[0]
    if None not in values and (op in _EXACT or op == "cast"):
        return _evaluate(expr, values)
    if op in ("logical_and", "logical_or"):
        neutral, absorbing = (TRUE, FALSE) if op == "logical_and" else (FALSE, TRUE)
        if absorbing in operands:
            return absorbing
        if neutral in operands:
            return operands[operands[0] == neutral]
    if expr.dtype == INT and all(isinstance(operand, Affine) for operand in operands):
        return _fold_affine(op, [Affine.of(operand) for operand in operands]) or expr
    if kind(expr.dtype) == "f" and op in ("multiply", "divide"):
        if values[1] == 1:
            return operands[0]
        if values[0] == 1 and op == "multiply":
            return operands[1]
    return expr


def _evaluate(expr: Apply, values: list[bool | int | float | complex | None]) -> Expr:
    arrays = [np.array(value, operand.dtype) for value, operand in zip(values, expr.operands)]
    with np.errstate(all="ignore"):
        if expr.op != "cast":
            return constant(getattr(np, expr.op)(*arrays).item(), expr.dtype)
        source = arrays[0] if kind(expr.dtype) in "bc" else arrays[0].real
        return constant(source.astype(expr.dtype).item(), expr.dtype)


def _fold_affine(op: str, operands: list[Affine]) -> Affine | None:
    result = None
    if op == "add":
        result = operands[0] + operands[1]
    elif op == "subtract":
        result = operands[0] - operands[1]
    elif op == "negative":
        result = ZERO - operands[0]
    elif op == "multiply":
        left, right = operands
        if not (left.terms and right.terms):
            result = left * right.offset if left.terms else right * left.offset
    elif op == "floor_divide" and (divisor := operands[1].constant) and divisor == 1:
        result = operands[0]
    if result is None or abs(result.offset) >= _SMALL or len(result.terms) > 8:
        return None
    return result if all(abs(factor) < _SMALL for _, factor in result.terms) else None
