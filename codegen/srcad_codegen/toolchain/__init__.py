"""Builds, caches and loads native code."""
