"""Colours generated Python and C for a terminal."""

from __future__ import annotations

import keyword
import re

_C_KEYWORDS = (
    "break case const continue default do double else enum extern float for goto if int long "
    "return sizeof static struct switch typedef unsigned void while"
)
_COLOURS = {"comment": 90, "string": 32, "keyword": 35, "number": 36}


def highlighted(text: str, is_python: bool) -> str:
    keywords = keyword.kwlist if is_python else _C_KEYWORDS.split()
    patterns = {
        "comment": r"#[^\n]*" if is_python else r"//[^\n]*|/\*.*?\*/",
        "string": r'""".*?"""|"(?:\\.|[^"\\\n])*"' + r"|'(?:\\.|[^'\\\n])*'",
        "keyword": rf"\b(?:{'|'.join(keywords)})\b|^#\w+",
        "number": r"\b\d[\w.]*",
    }
    token = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items())
    return re.sub(token, _painted, text, flags=re.DOTALL | re.MULTILINE)


def _painted(token: re.Match[str]) -> str:
    return f"\x1b[{_COLOURS[str(token.lastgroup)]}m{token[0]}\x1b[0m"
