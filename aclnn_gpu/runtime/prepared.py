"""A prepared call: launches that lack only addresses and scalars. Python and the C library both launch from it."""

import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..backends.interface import Starter
from ..steps.late_scalars import Arguments


class Patch(NamedTuple):
    """An argument that is an address."""

    position: int  # in the records
    source: int  # which of the call's addresses: the tensors' first elements, the workspace, then the host's words
    distance: int  # to add to that address


class PreparedCall(NamedTuple):
    records: "array.array[int]"  # for each launch, its LaunchHeader and its arguments
    patches: Sequence[Patch]
    scalars: Sequence[tuple[int, Callable[[Arguments], int]]]  # a position in the records, and what finds its bits
    start: Starter
    is_native: bool  # whether every launch is a call of machine code

    def with_scalars(self, arguments: Arguments) -> "array.array[int]":
        """A copy of the records in which only the patches remain to be made."""
        records = self.records[:]
        for position, find_bits in self.scalars:
            records[position] = find_bits(arguments)
        return records

    def filled_in(self, arguments: Arguments, addresses: Sequence[int]) -> "array.array[int]":
        records = self.with_scalars(arguments) if self.scalars else self.records[:]
        for position, source, distance in self.patches:
            records[position] = addresses[source] + distance
        return records
