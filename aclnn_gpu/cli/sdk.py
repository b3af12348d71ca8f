"""`aclnn-gpu sdk`."""

import shlex
import sys
from pathlib import Path

from ..core.status import AclError, Status
from ..sdk import shim, tree


def run(directory: Path) -> int:
    root = directory.absolute()
    try:
        tree.write(root)
    except OSError as error:
        raise AclError(Status.ACL_ERROR_FAILURE, f"DIR is {root}, which cannot be written: {error.strerror}") from None
    if not shim.libpython().exists():
        print(f"aclnn-gpu: warning: {shim.no_libpython()}", file=sys.stderr)
    print(f"Wrote the SDK. To use it:\n  . {shlex.quote(str(root / 'set_env.sh'))}")
    return 0
