"""The loop IR, and what its statements read and write."""
