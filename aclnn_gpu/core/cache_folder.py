"""The folder of compiled kernels and SDKs. What it holds is executed, so it matters who could have written that."""

import os
import stat
from pathlib import Path

VARIABLE = "ACLNN_GPU_CACHE_DIR"


def cache_folder() -> Path:
    """The folder for caches.

    It is not among the settings, since `import torch` needs it, and a script may set the others after that.
    """
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get(VARIABLE) or Path(user_cache, "aclnn-gpu")).absolute()


def is_trusted(status: os.stat_result) -> bool:
    """Whether only this user and root can have written a file."""
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
