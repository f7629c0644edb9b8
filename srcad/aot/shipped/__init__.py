"""Definitions that are copied into compiled modules as they need them. None may use srcad."""
