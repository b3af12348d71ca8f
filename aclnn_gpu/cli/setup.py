"""The environment in which `run` and `info` start a program."""

import os
from pathlib import Path


def sdk_variables(spare_folder: Path) -> dict[str, str]:
    """Those of our own SDK, unless the user has set one up. Raises an AclError if it cannot be built."""
    if os.path.isdir(os.environ.get("ASCEND_HOME_PATH", "")):
        return {}
    from ..sdk import tree

    return tree.environment(tree.cached(spare_folder))
