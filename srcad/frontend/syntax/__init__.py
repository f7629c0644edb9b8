"""A function's syntax tree, and what follows from that alone."""
