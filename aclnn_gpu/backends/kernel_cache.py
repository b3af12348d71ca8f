"""Compiled kernels on disk. A cache that is missing, damaged or read-only only costs time."""

import contextlib
import functools
import hashlib
import os
import threading
import uuid
import zlib
from pathlib import Path

from ..core.settings import settings

_PACKAGE = Path(__file__).parent.parent

# Held while a kernel is compiled or loaded. A process must neither fork nor exit in the middle of that.
compiling = threading.RLock()
os.register_at_fork(before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release)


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
        draft.write_bytes(zlib.compress(data))
        os.replace(draft, path)  # atomic, so parallel jobs can share the cache


def _path(key: str) -> Path:
    return settings().cache_dir / _source_digest() / hashlib.sha256(key.encode()).hexdigest()[:32]


@functools.cache
def _source_digest() -> str:
    """Changes with any source that can reach a compiled kernel, so that no entry is ever stale."""
    patterns = ("kernels/*/*.py", "backends/*/compiler.py", "core/sampling.py", "core/dtypes.py")
    sources = [path for pattern in patterns for path in sorted(_PACKAGE.glob(pattern))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
