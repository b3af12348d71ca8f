"""Runs what needs a card, the most valuable first. A part that fails, crashes or overruns does not stop the others.

NPU_PYTHON may name another interpreter, which has torch_npu.
"""

import argparse
import math
import os
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from bench.processes import adopt_orphans

from .parts import PARTS, ROUNDS, Part
from .records import FAILED, PASSED, SKIPPED, Records, verdict
from .session import ROOT, Session

_AT_LEISURE = 10  # times a part's seconds


def run(parts: Mapping[str, Part], session: Session, records: Records, end: float) -> None:
    """Each part keeps its share of the time until `end`, and also has what those before it did not use."""
    later = sum(part.seconds for part in parts.values())
    scale = (end - time.monotonic()) / later
    for name, part in parts.items():
        start, later = time.monotonic(), later - part.seconds
        deadline = end - later * scale if end < math.inf else end
        records.begin(name, deadline - start)
        results = list(session.run(name, part, deadline))
        outcome = verdict(results, is_timed=part.kind != "cases" or session.cards > 0)
        records.end(name, f"{outcome} ({time.monotonic() - start:.0f} s)", results)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_check", description=__doc__)
    listing = "; ".join(f"{name} ({', '.join(parts)})" for name, parts in ROUNDS.items())
    parser.add_argument("names", nargs="*", help=f"rounds or parts, by default all: {listing}")
    parser.add_argument("--output", type=Path, default=ROOT / "build/gpu-check", help="the folder for the results")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels, such as torch_npu's; it implies --offline")
    parser.add_argument("--offline", action="store_true", help="skip what downloads")
    parser.add_argument("--seconds", type=float, help="the limit for the whole; on a card, one round has 480")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ROUNDS | PARTS]:
        parser.error(f"there is no round or part {unknown[0]!r}; choose from {listing}")
    if options.wheels and not any(options.wheels.glob("*.whl")):
        parser.error(f"--wheels is {options.wheels}; it must be a folder that has .whl files")
    if options.seconds is not None and not options.seconds > 0:
        parser.error(f"--seconds is {options.seconds:g}; it must be more than 0")
    return options


def main() -> int:
    start, options = time.monotonic(), _options()
    parts = {part: PARTS[part] for name in options.names or ROUNDS for part in ROUNDS.get(name, [name])}
    is_one_round = len(options.names) == 1 and options.names[0] in ROUNDS
    seconds = options.seconds or sum(part.seconds for part in parts.values()) * (1 if is_one_round else _AT_LEISURE)
    wheels = sorted(options.wheels.absolute().glob("*.whl")) if options.wheels else []
    try:
        records = Records(options.output.absolute(), list(parts))
    except OSError as error:
        sys.exit(f"--output is {options.output}; it must be a folder that can be written ({error.strerror})")

    os.chdir(ROOT)
    adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are ended too
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        is_offline, is_hurried = options.offline or bool(wheels), is_one_round or bool(options.seconds)
        session = Session(records, Path(scratch), wheels, is_offline, is_hurried)
        if session.start(start + seconds):
            run(parts, session, records, start + seconds if session.cards or options.seconds else math.inf)
        else:
            records.end("start", f"{FAILED}: the CUDA back end did not start", [])
            print(Path(records.log.name).read_text()[-2000:])
    print(f"\n{records.summary()}\nThe results and the log are in {options.output}.")
    outcomes = {outcome.partition(":")[0] for outcome in records.verdicts.values()}
    return outcomes - {SKIPPED} != {PASSED}


if __name__ == "__main__":
    sys.exit(main())
