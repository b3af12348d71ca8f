"""`aclnn-gpu run`: starts a program with the SDK set up, and gathers what the checkers or the tracer found."""

import json
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from ..core.status import AclError, Status
from ..diagnostics import CHECK_VARIABLE, NAN_VARIABLE, TRACE_VARIABLE, records
from ..diagnostics.records import Record
from ..sdk.choice import sdk_variables
from .jobs import run_job

FOUND_AN_ERROR = 66
_CANNOT_RUN, _NOT_FOUND, _KILLED = 126, 127, 128  # as shells have them


def run(check: bool, check_nan: bool, report: Path | None, trace: Path | None, command: list[str]) -> int:
    command, check = command[command[:1] == ["--"] :], check or bool(report and not check_nan)
    if not command:
        raise AclError(Status.ACL_ERROR_INVALID_PARAM, "COMMAND is missing; it must follow `--`")
    for option, path in (("--report", report), ("--trace", trace)):
        if path and (path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)):
            raise AclError(Status.ACL_ERROR_INVALID_FILE, f"{option} is {path}; it must be a file that can be written")

    with tempfile.TemporaryDirectory() as folder:
        wanted = {CHECK_VARIABLE: check, NAN_VARIABLE: check_nan, TRACE_VARIABLE: trace}
        files = {variable: Path(folder, variable) for variable in wanted if wanted[variable]}
        for file in files.values():
            file.touch()
        variables = {variable: str(file) for variable, file in files.items()}
        no_sdk = None
        try:
            variables |= sdk_variables()
        except AclError as error:
            if os.path.isdir(os.environ.get("ASCEND_HOME_PATH", "")):  # the program would crash on it
                raise
            no_sdk = error.message  # which a program that uses our Python package alone will not miss
        status = _wait_for(command, variables)
        if status and no_sdk:  # last, or a traceback would bury it
            print(f"aclnn-gpu: torch_npu and C programs need the SDK, which was not built: {no_sdk}", file=sys.stderr)
        if trace:
            _write_trace(records.read(files[TRACE_VARIABLE]), trace)
        found = [line for name, file in files.items() if name != TRACE_VARIABLE for line in records.read(file)]
        if _write_report(found, report):
            return FOUND_AN_ERROR
    return status


def _wait_for(command: list[str], variables: dict[str, str]) -> int:
    try:
        status = run_job(command, os.environ | variables)
    except OSError as error:
        print(f"aclnn-gpu: COMMAND is {command[0]!r}, which cannot be run: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    return _KILLED - status if status < 0 else status


def _write_report(lines: list[Record], path: Path | None) -> int:
    """Reports the findings, and returns the number of errors.

    A process writes a finding again, at its end, with the count of repeats.
    """
    folded: dict[str, Record] = {}
    for line in lines:
        finding = folded.setdefault(json.dumps(line | {"count": 0}), line | {"count": 0})
        finding["count"] += line["count"]
    if path:
        path.write_text("".join(json.dumps(finding) + "\n" for finding in folded.values()))
    errors = sum(finding["severity"] == "error" for finding in folded.values())
    repeats = sum(finding["count"] - 1 for finding in folded.values())
    if folded:
        print(f"aclnn-gpu: errors: {errors}, warnings: {len(folded) - errors}, repeats: {repeats}", file=sys.stderr)
    return errors


def _write_trace(events: list[Record], path: Path) -> None:
    origin = min((event["ts"] for event in events if "ts" in event), default=0)
    tasks: dict[str, list[Record]] = defaultdict(list)
    for event in events:
        if "ts" in event:
            event["ts"] -= origin
        if event.get("cat") == "device" and "bytes" in event["args"]:
            tasks[event["name"]].append(event)
    path.write_text(json.dumps({"traceEvents": events}))

    totals = {name: sum(event["dur"] for event in group) for name, group in tasks.items()}
    lines = [f"{'Operator':32}{'Calls':>8}{'Total ms':>12}{'Mean us':>12}{'GB/s':>10}"]
    for name, total in sorted(totals.items(), key=lambda item: -item[1]):
        calls, moved = len(tasks[name]), sum(event["args"]["bytes"] for event in tasks[name])
        lines.append(f"{name:32}{calls:8}{total / 1e3:12.3f}{total / calls:12.1f}{moved / 1e3 / (total or 1):10.2f}")
    print(*lines, f"aclnn-gpu: wrote {path}; open it in Perfetto", sep="\n", file=sys.stderr)
