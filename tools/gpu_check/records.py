"""The files of results. They are written as results come, since the machine may be taken away at any moment."""

from collections import Counter
from pathlib import Path
from typing import Any

from bench import report
from bench.report import Result

PASSED, SKIPPED, FAILED, UNFINISHED = "passed", "skipped", "FAILED", "UNFINISHED"
_MOST_LISTED = 8  # of a part's failures; the log has them all
_MOST_LOG_BYTES = 15 << 20


def verdict(results: list[Result], is_timed: bool = True) -> str:
    """A result with no setback has passed. One may stand for `count` cases."""
    counts: Counter[str] = Counter()
    for result in results:
        counts[report.setback(result) or "passed"] += result.get("count", 1)
    tally = ", ".join(f"{counts[key]} {key}" for key in ("passed", "failed", "unfinished", "skipped") if counts[key])
    if counts["failed"] or counts["unfinished"]:
        return f"{FAILED if counts['failed'] else UNFINISHED}: {tally}"
    if counts["passed"]:
        return f"{PASSED}: {tally}" + "; not timed, as there is no card" * (not is_timed)
    if counts["skipped"]:
        return f"{SKIPPED}: {'; '.join(dict.fromkeys(result['skipped'] for result in results))}"
    return f"{FAILED}: nothing was run"


class Records:
    def __init__(self, folder: Path, parts: list[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._summary, self._timings, self._log = (folder / name for name in ("summary.txt", "timings.json", "log.txt"))
        self._timings.unlink(missing_ok=True)
        self._log.write_text("")
        self.log = self._log.open("a", buffering=1)
        self.machine: dict[str, Any] = {}
        self.verdicts = dict.fromkeys(parts, f"{UNFINISHED}: not reached")
        self._cases: list[Result] = []
        self._details: list[str] = []
        self._write()

    def say(self, text: str) -> None:
        print(text, flush=True)
        print(text, file=self.log)

    def begin(self, part: str, seconds: float) -> None:
        self.say(f"\n== {part}, for at most {seconds:.0f} s")
        self.verdicts[part] = f"{UNFINISHED}: it was still running"
        self._write()

    def add_case(self, result: Result) -> None:
        self.say(report.shown(result))
        self._cases.append(result)
        if any("ours" in case for case in self._cases):
            report.save(self.machine | {"runs": [{"label": report.ON_A_CARD, "results": self._cases}]}, self._timings)
        self._write()

    def end(self, part: str, outcome: str, results: list[Result]) -> None:
        self.verdicts[part] = outcome
        tests = [result for result in results if result not in self._cases]
        failures = [f"{result['case']}: {result['failed']}" for result in tests if "failed" in result]
        reasons = Counter(result["skipped"] for result in tests if "skipped" in result)
        skips = [f"{count} skipped: {reason}" for reason, count in reasons.most_common()]
        self._details += [f"{part}: {line}" for line in failures[:_MOST_LISTED]]
        self.say("\n".join([*skips * (not outcome.startswith(SKIPPED)), f"{part}: {outcome}"]))
        self._write()
        if self._log.stat().st_size > _MOST_LOG_BYTES:  # a larger file might not be handed back
            text = self._log.read_bytes()
            self._log.write_bytes(b"\n[...]\n".join([text[: _MOST_LOG_BYTES // 3], text[-_MOST_LOG_BYTES // 3 :]]))

    def summary(self) -> str:
        """The verdicts come last, where the end of a terminal shows them."""
        versions = ", ".join(f"{name} {version}" for name, version in self.machine.get("versions", {}).items())
        sections = [
            [f"{self.machine['hardware']}; commit {self.machine['commit']}; {versions}"] if self.machine else [],
            [report.line(report.COLUMNS), *map(report.shown, self._cases)] if self._cases else [],
            self._details,
            [f"{part:14}{outcome}" for part, outcome in self.verdicts.items()],
        ]
        return "\n\n".join("\n".join(section) for section in sections if section) + "\n"

    def _write(self) -> None:
        self._summary.write_text(self.summary())
