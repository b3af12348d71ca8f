"""The `aclnn-gpu` command."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__
from ..core.status import AclError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="aclnn-gpu", description="Ascend's aclnn API on NVIDIA GPUs and CPUs.")
    parser.add_argument("--version", action="version", version=f"aclnn-gpu {__version__}")
    commands = parser.add_subparsers(dest="subcommand", required=True)
    commands.add_parser("info", help="show the back end and why it was chosen, the devices and the versions")
    commands.add_parser("demo", help="run the five core operators on two streams, and check the results")
    ops = commands.add_parser("ops", help="list the operators, or the functions that a program needs and we lack")
    ops.add_argument(
        "pattern", nargs="?", default="", metavar="PATTERN", help="part of a name, in any case, with * and ?"
    )
    ops.add_argument("--needed-by", type=Path, metavar="FILE", help="a program or a shared library")
    sdk = commands.add_parser("sdk", help="write headers, libraries and set_env.sh, laid out as CANN's are")
    sdk.add_argument("directory", type=Path, metavar="DIR")
    run = commands.add_parser("run", help="run an Ascend program, perhaps under the checkers or the tracer")
    run.add_argument("--check", action="store_true", help="find races and memory faults; exit with 66 on an error")
    run.add_argument(
        "--check-nan",
        action="store_true",
        help="find operators that make a NaN or an infinity; exit with 66 on an error",
    )
    run.add_argument(
        "--report", type=Path, metavar="FILE", help="write the findings as JSON lines; alone, implies --check"
    )
    run.add_argument("--trace", type=Path, metavar="FILE", help="write a timeline for Perfetto")
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    subcommand = importlib.import_module(f".{options.pop('subcommand')}", __name__)
    try:
        status: int = subcommand.run(**options)
        print(end="", flush=True)
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would fail to flush
        return 128 + signal.SIGPIPE
    except AclError as error:
        print(f"aclnn-gpu: {error.message}", file=sys.stderr)
        return 1
    return status
