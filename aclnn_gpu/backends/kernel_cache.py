"""Compiled kernels on disk, each under a key that says all that it was made from.

A cache that is missing, damaged, read-only or open to other users only costs time. Any number of processes may share
one, and its folder may hold other files too.
"""

import contextlib
import hashlib
import os
import uuid
import zlib
from pathlib import Path
from time import time, time_ns

from ..core.cache_folder import cache_folder, is_trusted
from ..core.settings import settings

_ENTRY, _DRAFT = ".aclnn-gpu", ".aclnn-gpu-draft"  # the suffixes by which we know our own files
_ABANDONED_AFTER_SECONDS = 3600
_TRIMS_PER_FILL = 16

_room = 0  # the bytes that this process may store before it looks at the whole again


def load(key: str) -> bytes | None:
    path = _path(key)
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if not is_trusted(status := os.fstat(file.fileno())):
                return None
            name, _, data = zlib.decompress(file.read()).partition(b"\n")
    except (OSError, zlib.error):
        return None
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time_ns(), status.st_mtime_ns))  # file systems often keep no access times
    return data if name == path.name.encode() else None  # whoever can write to the folder can rename entries


def store(key: str, data: bytes) -> None:
    global _room
    path = _path(key)
    draft = path.with_name(uuid.uuid4().hex + _DRAFT)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
                _room -= file.write(zlib.compress(f"{path.name}\n".encode() + data))
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        if _room < 0:
            _room = settings().cache_limit // _TRIMS_PER_FILL
            _trim(path.parent, settings().cache_limit - _room)


def _trim(folder: Path, most_bytes: int) -> None:
    """Removes what was used longest ago, and the drafts of processes that were killed."""
    entries = []
    for entry in os.scandir(folder):
        if entry.name.endswith((_ENTRY, _DRAFT)):
            with contextlib.suppress(FileNotFoundError):
                entries.append((entry.stat().st_atime, entry.stat().st_size, entry.path))
    for used, size, path in sorted(entries, reverse=True):
        most_bytes -= size
        if time() - used > _ABANDONED_AFTER_SECONDS if path.endswith(_DRAFT) else most_bytes < 0:
            with contextlib.suppress(OSError):  # as for another user's
                os.unlink(path)


def _path(key: str) -> Path:
    return cache_folder() / "kernels" / (hashlib.sha256(key.encode()).hexdigest()[:32] + _ENTRY)
