"""Holds our operators' C parameters and headers against the vendor's."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from aclnn_gpu.ops import OPERATORS

from . import vendor
from .sdk import Sdk

_PHASE_1 = re.compile(r"aclnnStatus\s+(acl\w+)GetWorkspaceSize\s*\(([^()]*)\)")


class Declaration(NamedTuple):
    path: Path
    parameters: list[str]


Declarations = dict[str, list[Declaration]]  # by operator


def declarations(checkouts: Sequence[Path], pattern: str) -> Declarations:
    found = defaultdict(list)
    for path in (path for checkout in checkouts for path in vendor.shipped(checkout, pattern)):
        text = vendor.read(path)
        for name, parameters in _PHASE_1.findall(vendor.without_comments(text) if path.suffix == ".h" else text):
            found[name].append(Declaration(path, _own_parameters(vendor.without_comments(parameters).split(","))))
    return found


def _own_parameters(parameters: Sequence[object]) -> list[str]:
    """Less the two that all have, and with one way of spacing."""
    return [" ".join(re.findall(r"\w+|\S", str(parameter))).replace("* ", "*") for parameter in parameters[:-2]]


def compare(
    headers: Declarations, pages: Declarations, programs: Sequence[vendor.Program], sdk: Sdk
) -> dict[str, list[str] | None]:
    """How each of our operators differs, or None if the vendor does not declare it."""
    included = defaultdict(set)
    for program in programs:
        # Only then is it certain which header is meant to declare which operator.
        named = [path for path in program.includes if path.startswith("aclnnop/")]
        for name in program.operators if len(named) == 1 and program.path.suffix == ".md" else ():
            included[name].add(named[0])
    differences: dict[str, list[str] | None] = dict.fromkeys(OPERATORS)
    for name, operator in OPERATORS.items():
        # The vendor's build generates some headers, and then only the page shows what they hold.
        if theirs := headers.get(name) or pages.get(name):
            ours = _own_parameters(operator.signatures[0].parameters)
            paths = included[name] | {f"aclnnop/{header.path.name}" for header in headers.get(name, ())}
            differences[name] = [
                *min((list(_differences(ours, declaration.parameters)) for declaration in theirs), key=len),
                *(f"{path} does not declare it" for path in sorted(paths) if name not in sdk.declared_by(path)),
            ]
    return differences


def _differences(ours: list[str], theirs: list[str]) -> Iterator[str]:
    for mine, wanted in zip_longest(ours, theirs, fillvalue="nothing"):
        if mine != wanted:
            yield f"`{mine}` stands for `{wanted}`"
