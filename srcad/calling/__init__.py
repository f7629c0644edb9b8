"""From a call to a result: finds or compiles the program that fits, and runs it."""
