"""Quantised numbers, and their scales. An i32 may stand for eight numbers of 4 bits, the first in its lowest."""

import functools
import operator
from typing import NamedTuple

from ...core.dtypes import I8, I32
from ...core.layout import Shape
from ...core.status import invalid
from ...formula import Value, clamp, fold, maximum, nearest
from ...steps import Step, View, mapping
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_dtypes, require_rank_within_limit, require_same_shape, require_shape

PER_WORD = 8


class Levels(NamedTuple):
    """Where to store quantised numbers, their range, and the steps to run after that."""

    view: View
    low: int
    high: int
    afterwards: list[Step]


def require_levels(out: TensorArgument, x: TensorArgument) -> Levels:
    """Checks the output that is to hold `x` quantised, in i8 or packed in i32. `x` must have dimensions."""
    require_dtypes((I8, I32), out)
    if out.dtype is I8:
        require_same_shape(out, x)
        return Levels(out.view, *I8.limits, [])
    require_rank_within_limit(x)
    last, (words, rest) = len(x.shape) - 1, divmod(x.shape[-1], PER_WORD)
    if rest:
        raise invalid(f"{x.name} has shape {list(x.shape)}; to be packed in i32, its rows must be multiples of 8")
    require_shape(out, shape := (*x.shape[:-1], words))
    loose = View.scratch(I8, x.shape)
    nibbles = [loose.split(last, words, PER_WORD).selected(last + 1, k) for k in range(PER_WORD)]
    return Levels(loose, -8, 7, [mapping(_packed, out.view.broadcast_to(shape), *nibbles)])


def filling_levels(x: Value, low: int, high: int) -> list[Value]:
    """In a Reduce: the levels, of which a slice's largest element takes the highest, and the scale."""
    scale = fold(maximum, [0], abs(x))[0] / high
    return [clamp(nearest(x / scale), low, high), scale]


def _packed(*nibbles: Value) -> Value:
    return functools.reduce(operator.or_, ((x.cast(I32) & 15) << 4 * k for k, x in enumerate(nibbles)))


def unpacked(word: Value, place: Value) -> Value:
    return word << 28 - 4 * place.cast(I32) >> 28


def require_per_channel(tensor: TensorArgument, shape: Shape, dim: int) -> View:
    """One number, or one for each index along `dim` of `shape`; with as many dimensions."""
    spread = tuple(tensor.size if other == dim else 1 for other in range(len(shape)))
    if tensor.size not in (1, *shape[dim : dim + 1]) or (len(tensor.shape) > 1 and tensor.shape != spread):
        raise invalid(
            f"{tensor.name} has shape {list(tensor.shape)}; "
            f"it must have one element, or one for each index along dimension {dim} of {list(shape)}"
        )
    return with_unit_dimensions(tensor.view, spread)
