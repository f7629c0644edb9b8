"""The disk cache of built libraries, and of the plans that they were built from.

An entry is one file, named by its key and a checksum of both. A library is just as it was linked,
since macOS signs it. An entry appears by an atomic rename and is checked before every use, so
processes need no lock between them.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import platformdirs

from srcad_codegen.toolchain.compilers import CompilerError

SIZE_LIMIT = 256 * 2**20
ABANDONED_AFTER_SECONDS = 3600
_ENTRY = re.compile(r"[0-9a-f]{40}(-[0-9a-f]{32})?\.(so|plan)")  # older ones have no checksum
_WORKSPACE_PREFIX = "srcad-build-"


def make_key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:40]


def directory() -> Path | None:
    """The folder of entries, or None if there is none that only this user can write to."""
    root = os.environ.get("SRCAD_CACHE_DIR") or platformdirs.user_cache_dir("srcad")
    # The setting may name a shared folder, so each user has a private one within it.
    path = Path(os.path.abspath(os.path.expanduser(root)), f"native-{os.getuid()}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
        status = path.lstat()
    except OSError:
        return None
    return path if stat.S_ISDIR(status.st_mode) and _is_private(status) else None


def fetch(
    key: str, build: Callable[[Path], Path], load: Callable[[Path], ctypes.PyDLL]
) -> ctypes.PyDLL:
    """Load the entry for `key`. If need be, `build` first makes a library in the folder given."""
    folder = directory()
    if folder is not None:
        try:
            if entry := _sound_entry(folder, key):
                with contextlib.suppress(OSError):
                    os.utime(entry)
            else:
                entry = _store(folder, key, build)
                trim(folder, keep=entry)
            return load(entry)
        except OSError:
            pass  # The folder is read-only or full, or libraries may not be run from it.
        except CompilerError as error:
            if not re.search(r"No space left|quota exceeded", str(error)):
                raise
    try:
        with tempfile.TemporaryDirectory(prefix=_WORKSPACE_PREFIX) as workspace:
            # The system loader knows libraries by path, so no two may ever have the same one.
            return load(build(Path(workspace)).rename(Path(workspace, f"{key}.so")))
    except OSError as error:
        raise CompilerError(f"cannot build or load native code: {error}") from error


def read(key: str) -> bytes | None:
    """What `write` has kept for `key`, if that is still there and sound."""
    folder = directory()
    with contextlib.suppress(OSError):
        if folder is not None and (entry := _sound_entry(folder, key)):
            with contextlib.suppress(OSError):
                os.utime(entry)
            return entry.read_bytes()
    return None


def write(key: str, data: bytes) -> None:
    """Keep `data` if the folder allows it."""

    def build(workspace: Path) -> Path:
        (workspace / "program.plan").write_bytes(data)
        return workspace / "program.plan"

    if (folder := directory()) is not None:
        with contextlib.suppress(OSError):
            trim(folder, keep=_store(folder, key, build))


def trim(folder: Path, keep: Path | None = None) -> None:
    """Remove the least recently used entries beyond the limit, and what killed builds left."""
    entries = []
    abandoned = time.time() - ABANDONED_AFTER_SECONDS
    for item in os.scandir(folder):
        with contextlib.suppress(OSError):
            status = item.stat()
            if _ENTRY.fullmatch(item.name):
                entries.append((status.st_mtime, status.st_size, Path(item.path)))
            elif item.name.startswith(_WORKSPACE_PREFIX) and status.st_mtime < abandoned:
                shutil.rmtree(item.path)
    excess = sum(size for _, size, _ in entries) - SIZE_LIMIT
    for _, size, path in sorted(entries):
        if excess > 0 and path != keep:
            excess -= size
            with contextlib.suppress(OSError):
                path.unlink()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _entry_name(key: str, file: Path) -> str:
    checksum = hashlib.sha256(key.encode() + file.read_bytes()).hexdigest()[:32]
    return f"{key}-{checksum}{file.suffix}"


def _sound_entry(folder: Path, key: str) -> Path | None:
    """There may be several for one key, if the compiler's output varies from run to run."""
    for name in os.listdir(folder):
        if name.startswith(key):
            with contextlib.suppress(OSError):
                if name == _entry_name(key, folder / name):
                    return folder / name
    return None


def _store(folder: Path, key: str, build: Callable[[Path], Path]) -> Path:
    with tempfile.TemporaryDirectory(prefix=_WORKSPACE_PREFIX, dir=folder) as workspace:
        library = build(Path(workspace))
        library.chmod(0o700)
        return library.replace(folder / _entry_name(key, library))
