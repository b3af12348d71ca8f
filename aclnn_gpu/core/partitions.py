"""When neighbouring launches may run part by part: part 0 of each, then part 1 of each, with the parts in any order."""

from typing import Any, NamedTuple, Self

from .dtypes import BIT, INDEX
from .layout import Layout
from .settings import settings

# Set for good once some memory is mapped at two addresses. From then on, addresses do not tell which tensors overlap.
has_double_mappings = False


def may_fuse() -> bool:
    return settings().fuses and not has_double_mappings


class PartitionedRange(NamedTuple):
    """The bytes of an operand, of a launch that is cut into parts.

    The members are integers. A CPU's kernel asks the same questions of its own values, so no method branches.
    """

    low: Any
    high: Any
    part_high: Any  # the end of the first part's bytes
    pitch: Any  # from one part's bytes to the next's; 0 if the parts do not lie apart
    is_written: Any

    @classmethod
    def of(cls, layout: Layout, address: int, size: int, stride: int, part: int, is_written: bool) -> Self:
        """For a view that is cut along an axis of `size` and `stride`, into parts of `part` elements of that axis."""
        if layout.dtype is INDEX:  # which takes no memory
            return cls(0, 0, 0, 0, 0)
        low, high = (address + end for end in layout.extent())
        step = 0 if layout.dtype is BIT else stride * layout.dtype.itemsize
        part_high = high - (size - part) * step
        if step > 0 and part_high - low <= part * step:
            return cls(low, high, part_high, part * step, int(is_written))
        return cls(low, high, high, 0, int(is_written))

    def overlaps(self, other: "PartitionedRange") -> Any:
        return (self.low < other.high) & (other.low < self.high)

    def conflicts_with(self, other: "PartitionedRange") -> Any:
        return (self.is_written | other.is_written != 0) & self.overlaps(other)

    def keeps_pace_with(self, other: "PartitionedRange") -> Any:
        """Whether each part meets only the other's part of the same number, given that the two overlap."""
        is_within_a_pitch = (self.part_high - other.low <= self.pitch) & (other.part_high - self.low <= self.pitch)
        return (self.pitch == other.pitch) & is_within_a_pitch
