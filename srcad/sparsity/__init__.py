"""Sparse Jacobians: which entries can be nonzero, and a few directions that give them all."""
