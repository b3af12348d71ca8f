"""Brings integers that vary from call to call to the device, where formulas and kernels can index them.

They travel as the arguments of launches. So nothing is allocated or copied from the host, and a graph captures them.
"""

from collections.abc import Iterable

from ..core.dtypes import I32, I64
from ..core.scalars import Scalar
from ..formula import Value, where
from .building import mapping
from .kinds import Step
from .late_scalars import LateScalar
from .views import View

_COUNTS = (4, 32, 256)  # that a launch takes, with a kernel for each; the last fills half of CUDA's 4 KiB of arguments
_PADDING = Scalar(I64, 0)


def stored(integers: Iterable[LateScalar | Scalar]) -> tuple[View, list[Step]]:
    """A vector of int64s in scratch, and the steps that fill it. `integers` may be a LateIntegers."""
    members = [member.to(I64) for member in integers]
    vector, steps = View.scratch(I64, (len(members),)), list[Step]()
    for first in range(0, len(members), _COUNTS[-1]):
        some = members[first : first + _COUNTS[-1]]
        padding = [_PADDING] * (next(count for count in _COUNTS if count >= len(some)) - len(some))
        out = vector.narrowed(0, first, len(some))
        steps.append(mapping(_member, out, View.positions(out.shape, 0), *some, *padding))
    return vector, steps


def _member(position: Value, *members: Value) -> Value:
    """Each bit of the position halves the candidates."""
    bit = 1
    while len(members) > 1:
        is_odd = position.cast(I32) & bit != 0
        members = tuple(where(is_odd, odd, even) for even, odd in zip(members[::2], members[1::2], strict=True))
        bit *= 2
    return members[0]
