"""Sequences' extents as a step takes them: numbers that are found again for each call, from its lengths."""

from collections.abc import Collection

from ...core.dtypes import I64
from ...steps import LateObject
from ...steps.attending import Extent, Number

Extents = list[Extent[int]] | LateObject[list[Extent[int]]]

MODES_WITH_TOKENS = (0, 4, 7, 8)  # the sparse modes that read preTokens and nextTokens


def members_of_band(mode: int) -> list[str]:
    """The members of an Extent's band that vary in a sparse mode, with the lengths or preTokens and nextTokens."""
    return ["before", "after"] if mode in MODES_WITH_TOKENS else {3: ["after"], 6: ["after", "prefix"]}.get(mode, [])


def late_extent(extents: Extents, sequences: range, varying: Collection[str], usual: Extent[int]) -> Extent[Number]:
    """The extent of some sequences. Members that `varying` does not name are as in `usual`, at no cost to a call."""
    if isinstance(extents, list):
        return Extent(*extents[sequences.start])

    def member(k: int) -> Number:
        if len(sequences) == 1:
            return extents.derive(lambda found: found[sequences.start][k], I64)
        return extents.derive_array(lambda found: [found[number][k] for number in sequences], len(sequences))

    return Extent(*(member(k) if name in varying else usual[k] for k, name in enumerate(Extent._fields)))
