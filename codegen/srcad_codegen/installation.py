"""Whether the files of an installed package are still those that this process has imported."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

# srcad's import reaches this module within that time of its start, however busy the machine.
_IMPORT_BEGAN_NS = time.time_ns() - 5 * 10**9


def is_as_imported(path: str) -> bool:
    """For one of srcad's own files. When in doubt, it is not."""
    try:
        return os.stat(path).st_ctime_ns < _IMPORT_BEGAN_NS
    except OSError:
        return False


def stamps(folder: str) -> list[tuple[str, int, int, int]] | None:
    """What changes whenever a file in `folder` does, or None if one has since the import."""
    try:
        files = [(item.path, item.stat()) for item in _files(folder)]
    except OSError:
        return None
    if any(status.st_ctime_ns >= _IMPORT_BEGAN_NS for _, status in files):
        return None
    return sorted((path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in files)


def _files(folder: str) -> Iterator[os.DirEntry[str]]:
    for item in list(os.scandir(folder)):
        if not item.is_dir():
            yield item
        elif item.name != "__pycache__":
            yield from _files(item.path)
