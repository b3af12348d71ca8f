"""The counts, for docs/coverage.md, and every cause, for whoever would raise them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from .judging import Outcome, Verdict
from .vendor import Program


def counts(programs: Mapping[str, Sequence[Program]], verdicts: Mapping[str, Verdict]) -> str:
    """`programs` is by repository."""
    everything = [program for listed in programs.values() for program in listed]
    columns = {name: [program.digest for program in listed] for name, listed in programs.items()}
    columns["All"] = [program.digest for program in everything]
    columns["Distinct"] = list(set(columns["All"]))
    tallies = [Counter(verdicts[digest].outcome for digest in digests) for digests in columns.values()]
    rows = [["", *columns], ["---", *["--:"] * len(columns)], ["Programs", *map(len, columns.values())]]
    rows += [[outcome, *(tally[outcome] for tally in tallies)] for outcome in Outcome if tallies[-1][outcome]]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def signatures(differences: Mapping[str, list[str] | None]) -> str:
    same, unknown = (sum(found == kind for found in differences.values()) for kind in ([], None))
    return (
        f"Of our {len(differences)} operators, {same} have the vendor's C parameters and headers, "
        f"{len(differences) - same - unknown} differ, and {unknown} are not in these repositories.\n"
    )


def causes(programs: Sequence[Program], verdicts: Mapping[str, Verdict]) -> str:
    rows = sorted((*verdicts[program.digest], program.name) for program in programs)
    return "".join("\t".join(row) + "\n" for row in rows if row[0] != Outcome.PASSED)


def write_into(page: Path, text: str) -> None:
    pattern = r"(?s)(<!-- samples -->\n).*?(<!-- end -->)"
    page.write_text(re.sub(pattern, lambda match: match[1] + text + match[2], page.read_text()))
