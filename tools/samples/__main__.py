"""Builds and runs the vendor's samples, and checks our signatures against theirs. Run it as `make samples`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from aclnn_gpu.sdk.choice import cached_sdk

from . import judging, report, signatures, vendor
from .judging import Outcome, Runner, Verdict
from .sdk import Sdk

_LEAST_SHARE = 0.9  # of the programs whose operators we have; the vendor's repositories change


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser("python -m tools.samples", description=__doc__)
    add = made.add_argument
    add("checkouts", nargs="*", type=Path, help="the vendor's repositories; by default they are cloned")
    add("--folder", type=Path, default=Path("build/samples"), help="for clones, built programs and verdicts")
    add("--sdk", type=Path, help="one that is already written")
    add("--keep", choices=["none", "passed", "all"], default="none", help="which earlier verdicts stand")
    add("--most", type=int, help="run only so many programs, which are always the same ones")
    add("--seconds", type=float, default=60, help="the time limit of a program")
    add("--page", type=Path, help="where to write the counts, if every program was tried")
    return made


def kept_verdicts(path: Path, which: str) -> dict[str, Verdict]:
    saved = json.loads(path.read_text()) if path.exists() and which != "none" else {}
    verdicts = {digest: Verdict(Outcome[outcome], cause) for digest, (outcome, cause) in saved.items()}
    return {digest: each for digest, each in verdicts.items() if which == "all" or each.outcome is Outcome.PASSED}


def main(arguments: Sequence[str] | None = None) -> int:
    """Fails if a signature differs, or if too few of a slice run."""
    options = parser().parse_args(arguments)
    folder = options.folder.absolute()
    checkouts = [path.resolve() for path in options.checkouts or vendor.clone(folder)]
    if absent := [path for path in checkouts if not path.is_dir()]:
        parser().error(f"{absent[0]} is not a folder")
    sdk = Sdk(options.sdk.absolute() if options.sdk else cached_sdk())
    by_repository = {checkout.name: list(vendor.programs(checkout)) for checkout in checkouts}
    programs = [program for listed in by_repository.values() for program in listed]
    headers, pages = (signatures.declarations(checkouts, pattern) for pattern in ("acl*.h", "acl*.md"))
    absent_from_a2 = {name for name, (page, *_) in pages.items() if vendor.is_absent_from_a2(page.path)}

    runner, saved = Runner(sdk, folder / "programs", options.seconds), folder / "verdicts.json"
    distinct = dict(sorted({program.digest: program for program in programs}.items()))
    readings = {digest: judging.read(program, sdk, absent_from_a2) for digest, program in distinct.items()}
    runs = kept_verdicts(saved, options.keep)
    for digest in [digest for digest in distinct if not readings[digest] and digest not in runs][: options.most]:
        runs[digest] = verdict = runner.judge(distinct[digest])
        saved.write_text(json.dumps({key: (outcome.name, cause) for key, (outcome, cause) in runs.items()}))
        if verdict.outcome is not Outcome.PASSED:
            print(f"{distinct[digest].name}: {verdict.cause}", flush=True)
    verdicts = {digest: readings[digest] or runs.get(digest, Verdict(Outcome.PENDING)) for digest in distinct}
    (folder / "causes.tsv").write_text(report.causes(programs, verdicts))

    differences = signatures.compare(headers, pages, programs, sdk)
    print(*(f"{name}: {line}\n" for name, lines in differences.items() for line in lines or ()), sep="")
    commits = [f"{checkout.name} `{commit[:12]}`" for checkout in checkouts if (commit := vendor.commit(checkout))]
    summary = f"{report.counts(by_repository, verdicts)}\n{report.signatures(differences)}"
    summary += f"The commits are {', '.join(commits)}.\n" * bool(commits)
    print(f"{summary}Each program's cause is in {folder / 'causes.tsv'}")
    if options.page and Verdict(Outcome.PENDING) not in verdicts.values():
        report.write_into(options.page, summary)
    passed = sum(verdict.outcome is Outcome.PASSED for verdict in runs.values())
    return any(differences.values()) or bool(options.most and passed < _LEAST_SHARE * len(runs))


if __name__ == "__main__":
    sys.exit(main())
