"""A contract in words, for someone who is about to call the operator."""

from collections.abc import Iterator, Sequence
from typing import cast

from ...core.dtypes import DType
from .contract import Contract, Rule
from .limits import Limit

_NOUNS = {"dtypes": "its dtype", "formats": "its format", "shape": "its shape"}


def described(contract: Contract) -> Iterator[str]:
    """A line for each argument that has limits, then those of each further clause, indented under its scope."""
    first, *others = contract.clauses
    yield from _by_argument(first.rules)
    for clause in others:
        if lines := list(_by_argument(clause.rules)):
            harm = f", or else a card {clause.silently}" if clause.silently else ""
            ours = f", though not on a card, as aclnn-gpu lacks {clause.lacks}" if clause.lacks else ""
            yield f"Also{clause.scope}{harm}{ours}:"
            yield from (f"    {line}" for line in lines)
    if skipping := [*contract.skips_first, *contract.skips]:
        yield f"Nothing is done if {' or '.join(skipping)} is empty."


def _by_argument(rules: Sequence[Rule]) -> Iterator[str]:
    for names in dict.fromkeys(rule.names for rule in rules):
        yield f"{' with '.join(names)}: {'; '.join(_phrase(rule.limit) for rule in rules if rule.names == names)}."


def _phrase(limit: Limit) -> str:
    wanted = limit.wanted
    if limit.field == "dtypes" and not limit.model:
        wanted = " ".join(dtype.short or str(dtype) for dtype in cast(Sequence[DType], limit.allowed))
    return f"{_NOUNS.get(limit.field, limit.property.noun)} is {wanted}"
