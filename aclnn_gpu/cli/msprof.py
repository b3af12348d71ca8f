"""`msprof`, as far as it turns the folders that aclprofStop leaves into reports. torch_npu's profiler runs it."""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ..diagnostics import profile_folders, profile_reports

# torch_npu polls for the tables ten times a second, and gives up its analysis if this ends before it has seen them.
_SECONDS_TO_BE_NOTICED = 0.6


def main(arguments: Sequence[str] | None = None) -> int:
    # torch_npu searches the help for an option that exports databases, so none may be mentioned.
    parser = argparse.ArgumentParser(
        prog="msprof",
        description="Exports profiles. To profile a whole program, use `aclnn-gpu run --trace FILE -- COMMAND`.",
        allow_abbrev=False,
    )
    actions = parser.add_mutually_exclusive_group(required=True)
    actions.add_argument("--export", choices=["on"], help="write a timeline and tables of the operators")
    actions.add_argument("--analyze", choices=["on"], help="write nothing, as there are no links to analyse")
    parser.add_argument("--output", type=Path, required=True, help="a folder PROF_*, or one that holds such folders")
    options, others = parser.parse_known_args(arguments)
    if others := [word for word in others if word != "--type=text"]:
        parser.error(f"{others[0]} is not provided; only text is exported, and only from a finished profile")
    if not (folders := profile_folders.find(options.output)):
        parser.error(f"--output is {options.output}; it must hold a profile that aclnn-gpu has written")
    for folder in folders if options.export else ():
        print(f"msprof: wrote {profile_reports.export(folder, profile_folders.read(folder))}")
        if folder == options.output:
            time.sleep(_SECONDS_TO_BE_NOTICED)
    return 0


if __name__ == "__main__":
    sys.exit(main())
