"""`aclnn-gpu ops`."""

import fnmatch
import shutil
import subprocess
import textwrap
from pathlib import Path

from ..core.settings import product, settings
from ..core.status import AclError, Status
from ..ops import OPERATORS, Operator
from ..ops.contracts import described
from ..sdk.declarations import EXPORTS, WRITTEN_IN_C

_PREFIXES = ("acl", "Acl", "Hccl")
_WIDEST_NOTE = 100


def run(pattern: str, needed_by: Path | None) -> int:
    """Lists operators, or gives the notes and the contract of one. Returns 1 if the file needs what we lack."""
    if needed_by:
        needed = _matching(_imports(needed_by), pattern)
        lacking = [name for name in needed if name not in EXPORTS and name not in WRITTEN_IN_C]
        print(
            *lacking,
            f"aclnn-gpu has {len(needed) - len(lacking)} of the {len(needed)} that {needed_by} imports.",
            sep="\n",
        )
        return bool(lacking)
    named = [name for name in OPERATORS if pattern.lower() in (name.lower(), name.lower().removeprefix("aclnn"))]
    names = named or _matching(set(OPERATORS), pattern)
    for name in names:
        operator = OPERATORS[name]
        print(f"{name}({', '.join(parameter.name for parameter in operator.parameters)})")
        print(f"    {' '.join(dtype.short or str(dtype) for dtype in operator.dtypes)}: {operator.summary}")
        if len(names) == 1:
            _print_notes(operator)
            _print_contract(operator)
    if not names:
        raise AclError(Status.ACL_ERROR_INVALID_PARAM, f"PATTERN is {pattern!r}, which is in no operator's name")
    return 0


def _print_notes(operator: Operator) -> None:
    width = min(shutil.get_terminal_size().columns, _WIDEST_NOTE)
    for note in operator.notes:
        print("", *textwrap.wrap(note, width, break_long_words=False, break_on_hyphens=False), sep="\n")


def _print_contract(operator: Operator) -> None:
    print(f"\nProducts: {' '.join(each.label for each in operator.products) or 'none that can be imitated'}")
    if contract := operator.contract_on(product()):
        print(f"On {settings().soc}:", *described(contract), sep="\n    ")


def _matching(names: set[str], pattern: str) -> list[str]:
    return sorted(name for name in names if fnmatch.fnmatchcase(name.lower(), f"*{pattern.lower()}*"))


def _imports(path: Path) -> set[str]:
    """The functions that a program or library needs. An operator's two phases count as one."""
    if not shutil.which("nm"):
        raise AclError(
            Status.ACL_ERROR_FAILURE, "--needed-by uses nm, which was not found; on Debian, install binutils"
        )
    done = subprocess.run(["nm", "-DuP", path.absolute()], capture_output=True, text=True, errors="replace")
    if done.returncode:
        message = f"--needed-by is {path}; it must be a program or a shared library ({done.stderr.strip()})"
        raise AclError(Status.ACL_ERROR_INVALID_FILE, message)
    symbols = (word.partition("@")[0] for word in done.stdout.split())
    return {symbol.removesuffix("GetWorkspaceSize") for symbol in symbols if symbol.startswith(_PREFIXES)}
