"""Facts about the IR, each worked out by asking the primitives."""
