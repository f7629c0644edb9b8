"""The rewrites of the loop IR that every target runs."""
