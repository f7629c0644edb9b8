"""The interpreter's values and state, and how paths through a function merge them."""
