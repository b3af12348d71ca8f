"""`aclnn-gpu sdk`."""

import shlex
import sys
from pathlib import Path

from ..sdk import shim, tree


def run(directory: Path) -> int:
    root = directory.absolute()
    tree.write(root)
    if not shim.libpython().exists():
        print(f"aclnn-gpu: warning: {shim.no_libpython()}", file=sys.stderr)
    print(f"Wrote the SDK. To use it:\n  . {shlex.quote(str(root / 'set_env.sh'))}")
    return 0
