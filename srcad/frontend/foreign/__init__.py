"""Code that the interpreter calls and does not follow."""
