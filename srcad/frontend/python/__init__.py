"""Python's statements, expressions and data model."""

# It derives a class from one in `expressions`, so it has to be the first into their cycle.
from srcad.frontend.python import statements

__all__ = ["statements"]
