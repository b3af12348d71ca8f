"""Compiled kernels on disk. A cache that is missing, damaged or read-only only costs time."""

import contextlib
import functools
import hashlib
import os
import time
import uuid
import zlib
from pathlib import Path

from ..core.settings import settings

_PACKAGE = Path(__file__).parent.parent
_ABANDONED_AFTER_SECONDS = 3600


def load(key: str) -> bytes | None:
    try:
        return zlib.decompress(_path(key).read_bytes())
    except (OSError, zlib.error):
        return None


def store(key: str, data: bytes) -> None:
    path = _path(key)
    draft = path.with_name(f"{uuid.uuid4().hex}.partial")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(zlib.compress(data))
            os.replace(draft, path)  # atomic, so parallel jobs can share the cache
        finally:
            draft.unlink(missing_ok=True)
            _remove_abandoned_drafts()


@functools.cache
def _remove_abandoned_drafts() -> None:
    """Those of processes that were killed."""
    for draft in settings().cache_dir.glob("*/*.partial"):
        if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
            draft.unlink()


def _path(key: str) -> Path:
    return settings().cache_dir / _source_digest() / hashlib.sha256(key.encode()).hexdigest()[:32]


@functools.cache
def _source_digest() -> str:
    """Changes with any source that can reach a compiled kernel, so that no entry is ever stale."""
    patterns = ("kernels/*/*.py", "backends/*/compiler.py", "core/sampling.py", "core/dtypes.py")
    sources = [path for pattern in patterns for path in sorted(_PACKAGE.glob(pattern))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
