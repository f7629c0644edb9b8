"""The abstract interpreter: it evaluates what is static in a function, and emits IR for the rest.

Its modules call one another as freely as Python's own constructs nest, so they import each other as
modules and look names up late.
"""
