"""Python's statements, expressions and data model."""
