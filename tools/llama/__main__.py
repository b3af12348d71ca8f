"""Builds llama.cpp's unmodified CANN back end on our SDK, in build/llama, and puts it to the test."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import models
import speed
import suite
from building import WORK, build

PARTS: dict[str, Callable[[Path], bool]] = {
    "suite": suite.passes,
    "faults": suite.faults_remain,
    "logits": models.logits_agree,
    "check": models.checker_finds_nothing_new,
    "speed": speed.rewrite_figures,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/llama", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}, by default all; or quick alone, for CI")
    parts = parser.parse_args().parts or list(PARTS)
    if parts == ["quick"]:
        build(WORK / "quick", is_quick=True)
        return not suite.slice_passes(WORK / "quick")
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    build(WORK / "whole", is_quick=False)
    if failed := [part for part in parts if not PARTS[part](WORK / "whole")]:
        print(f"FAILED: {', '.join(failed)}")
    return bool(failed)


sys.exit(main())
