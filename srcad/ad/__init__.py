"""Differentiation, from IR to IR. Both modes extend the operations they are given in place."""
