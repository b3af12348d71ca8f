"""Compiled kernels on disk, each under a key that says all that it was made from.

A cache that is missing, damaged or read-only only costs time, and any number of processes may share one.
"""

import contextlib
import hashlib
import os
import time
import uuid
import zlib
from pathlib import Path

from ..core.settings import settings

_ABANDONED_AFTER_SECONDS = 3600
_TRIMS_PER_FILL = 16

_room = 0  # the bytes that this process may store before it looks at the whole again


def load(key: str) -> bytes | None:
    try:
        data = zlib.decompress((path := _path(key)).read_bytes())
    except (OSError, zlib.error):
        return None
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))  # file systems often keep no access times
    return data


def store(key: str, data: bytes) -> None:
    global _room
    path = _path(key)
    draft = path.with_name(f"{uuid.uuid4().hex}.partial")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _room -= draft.write_bytes(zlib.compress(data))
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        if _room < 0:
            _room = settings().cache_limit // _TRIMS_PER_FILL
            _trim(settings().cache_limit - _room)


def _trim(most_bytes: int) -> None:
    """Removes what was used longest ago, and the drafts of processes that were killed."""
    entries = []
    # Earlier releases kept a folder of kernels for each version, named by 16 hexadecimal digits.
    for folder in (_path("").parent, *settings().cache_dir.glob("[0-9a-f]" * 16)):
        for entry in os.scandir(folder):
            with contextlib.suppress(FileNotFoundError):
                entries.append((entry.stat().st_atime, entry.stat().st_size, entry.path))
    for used, size, path in sorted(entries, reverse=True):
        most_bytes -= size
        if time.time() - used > _ABANDONED_AFTER_SECONDS if path.endswith(".partial") else most_bytes < 0:
            Path(path).unlink(missing_ok=True)


def _path(key: str) -> Path:
    return settings().cache_dir / "kernels" / hashlib.sha256(key.encode()).hexdigest()[:32]
