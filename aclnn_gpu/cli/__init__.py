"""The `aclnn-gpu` command."""

import argparse
import sys
from collections.abc import Sequence

from .. import __version__
from ..core.status import AclError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="aclnn-gpu", description="Ascend's aclnn API on NVIDIA GPUs and CPUs.")
    parser.add_argument("--version", action="version", version=f"aclnn-gpu {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show the back end and why it was chosen, the devices and the versions")
    commands.add_parser("demo", help="run the five core operators on two streams, and check the results")
    options = parser.parse_args(arguments)

    from . import demo, info

    try:
        return demo.run() if options.command == "demo" else info.run()
    except AclError as error:
        print(f"aclnn-gpu: {error.message}", file=sys.stderr)
        return 1
