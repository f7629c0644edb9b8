"""Python's builtins and the standard library. Importing a module registers it."""

from srcad.library.python import (
    caches,
    combinators,
    containers,
    copying,
    float_objects,
    heaps,
    introspection,
    iterables,
    local_rules,
    managers,
    mappings,
    numbers,
    objects,
    sets,
    special,
    weak_references,
)

__all__ = [
    "caches",
    "combinators",
    "containers",
    "copying",
    "float_objects",
    "heaps",
    "introspection",
    "iterables",
    "local_rules",
    "managers",
    "mappings",
    "numbers",
    "objects",
    "sets",
    "special",
    "weak_references",
]
