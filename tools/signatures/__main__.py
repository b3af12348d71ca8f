"""Compares our operators' C parameters and headers with the vendor's. Run it as `make signatures`.

It only reads the vendor's repositories: nothing in them is built or run.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from aclnn_gpu.sdk.choice import cached_sdk

from . import comparison, vendor
from .headers import SdkHeaders


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser("python -m tools.signatures", description=__doc__)
    add = made.add_argument
    add("checkouts", nargs="*", type=Path, help="the vendor's repositories; by default they are cloned")
    add("--folder", type=Path, default=Path("build/signatures"), help="where to clone them")
    add("--sdk", type=Path, help="an SDK that is already written")
    add("--page", type=Path, help="the page into which to write the counts")
    return made


def summary(differences: comparison.Differences, checkouts: Sequence[Path]) -> str:
    same, unknown = (sum(found == kind for found in differences.values()) for kind in ([], None))
    commits = [f"{checkout.name} `{commit[:12]}`" for checkout in checkouts if (commit := vendor.commit(checkout))]
    return (
        f"Of our {len(differences)} operators, {same} have the vendor's C parameters and headers, "
        f"{len(differences) - same - unknown} differ, and {unknown} are not in these repositories.\n"
    ) + f"The commits are {', '.join(commits)}.\n" * bool(commits)


def write_into(page: Path, text: str) -> None:
    pattern = r"(?s)(<!-- signatures -->\n).*?(<!-- end -->)"
    page.write_text(re.sub(pattern, lambda match: match[1] + text + match[2], page.read_text()))


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if any signature differs."""
    options = parser().parse_args(arguments)
    checkouts = [path.resolve() for path in options.checkouts or vendor.clone(options.folder.absolute())]
    if absent := [path for path in checkouts if not path.is_dir()]:
        parser().error(f"{absent[0]} is not a folder")
    differences = comparison.compare(checkouts, SdkHeaders(options.sdk.absolute() if options.sdk else cached_sdk()))
    print(*(f"{name}: {line}\n" for name, lines in differences.items() for line in lines or ()), sep="")
    print(text := summary(differences, checkouts), end="")
    if options.page:
        write_into(options.page, text)
    return int(any(differences.values()))


if __name__ == "__main__":
    sys.exit(main())
