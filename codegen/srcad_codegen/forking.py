"""Locks that `fork` waits for, so that no child inherits half of another thread's work."""

from __future__ import annotations

# These take locks of their own before a fork, which the work that is waited for may need. The
# handlers run in reverse order, so theirs must be registered first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading


def lock() -> threading.RLock:
    """A fork takes the latest lock first, so a holder may wait only for locks made earlier."""
    made = threading.RLock()
    if os.name == "posix":
        os.register_at_fork(
            before=made.acquire, after_in_parent=made.release, after_in_child=made.release
        )
    return made
