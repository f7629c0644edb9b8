"""The typed, structured SSA form that every stage of the compiler shares."""
