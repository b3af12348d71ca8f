"""Batches of planes: their checks, and how to work through them in pieces."""

import itertools
import math
from collections.abc import Sequence

from ...core.division import ceil_div
from ...core.dtypes import widened
from ...core.enums import aclFormat
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...steps import Indexed, Step, View, copy, fill
from ..arguments import TensorArgument
from ..checks import require_channels_second, require_dtypes, require_rank, require_same_dtype, require_shape
from ..support import Support

LONGEST = 2**31 - 1

_CHANNELS_LAST = {(aclFormat.ACL_FORMAT_NHWC.value, 4), (aclFormat.ACL_FORMAT_NDHWC.value, 5)}
_PIECE_ELEMENTS = 2**21  # of scratch, which then stays in a processor's cache
_USUAL_MOST_PIECES = 64

Piece = tuple[range, ...]


def _has_channels_last(tensor: TensorArgument) -> bool:
    return (tensor.format, len(tensor.shape)) in _CHANNELS_LAST


def order_of(tensor: TensorArgument) -> Sequence[int]:
    """The tensor's dimensions, with the channels before the spatial ones."""
    rank = len(tensor.shape)
    if _has_channels_last(tensor):
        return [0, rank - 1, *range(1, rank - 1)]
    require_channels_second(tensor)
    return range(rank)


def channels_first(tensor: TensorArgument) -> View:
    return tensor.view.permuted(order_of(tensor))


def require_images(support: Support, tensor: TensorArgument, rank: int, needs_batch: bool = False) -> View:
    """Checks a tensor of images. Returns its view, which ends with the channels and `rank` spatial dimensions."""
    require_dtypes(support.here, tensor)
    require_rank(tensor, *range(rank + 1 + needs_batch, rank + 3))
    view = channels_first(tensor)
    if not 0 < math.prod(view.shape[-rank:]) <= LONGEST:
        raise invalid(f"{tensor.name} has shape {list(tensor.shape)}; a plane must have from 1 to 2^31 - 1 elements")
    return view


def require_shaped(tensor: TensorArgument, shape: Shape, model: TensorArgument | None = None) -> View:
    """The tensor's view with the channels first, which must have `shape`, and the dtype of `model`."""
    if model:
        require_same_dtype(tensor, model)
    require_shape(tensor, (shape[0], *shape[2:], shape[1]) if _has_channels_last(tensor) else shape)
    return channels_first(tensor)


def require_sizes(name: str, values: Sequence[int], *lengths: int, least: int = 1) -> Shape:
    """Checks an array of sizes, which may have any of the `lengths`.

    One value stands for as many as the first length.
    """
    if len(values) not in lengths:
        choice = " or ".join(map(str, sorted(set(lengths))))
        raise invalid(f"{name} is {list(values)}; its length must be {choice}")
    if not all(least <= value <= LONGEST for value in values):
        raise invalid(f"{name} is {list(values)}; its values must be from {least} to 2^31 - 1")
    return tuple(values) * (lengths[0] if len(values) == 1 else 1)


def pieces(shape: Shape, cost: int) -> list[Piece]:
    """Runs of the elements of `shape`, each of which needs `cost` elements of scratch."""
    if not (size := math.prod(shape)):
        return []
    most = max(_PIECE_ELEMENTS // max(cost, 1), ceil_div(size, _USUAL_MOST_PIECES))
    dim = next(dim for dim in range(len(shape)) if math.prod(shape[dim + 1 :]) <= most)
    length = ceil_div(shape[dim], ceil_div(shape[dim], most // math.prod(shape[dim + 1 :])))
    lengths = (*[1] * dim, length, *shape[dim + 1 :])
    runs = ([range(k, min(k + n, end)) for k in range(0, end, n)] for end, n in zip(shape, lengths, strict=True))
    return list(itertools.product(*runs))


def part(view: View, piece: Piece, first_dim: int = 0) -> View:
    for dim, run in enumerate(piece, first_dim):
        view = view.narrowed(dim, run.start, len(run))
    return view


def by_place(dense: View, rank: int, name: str | None = None) -> Indexed:
    """A table of the planes in its last `rank` dimensions. `name` is that of the indices, if the caller gave them."""
    return Indexed(dense.reshaped(*dense.shape[:-rank], *[1] * rank, math.prod(dense.shape[-rank:])), (name,))


def sums_for(out: View) -> tuple[View, Step, list[Step]]:
    """A dense stand-in in which to add without rounding to 16 bits, the step that clears it, and those to run last."""
    if out.dtype is widened(out.dtype) and out.layout.is_row_major:
        return out, clear(out), []
    sums = View.scratch(widened(out.dtype), out.shape)
    return sums, clear(sums), [copy(out, sums)]


def clear(view: View) -> Step:
    return fill(view, Scalar.of(0, view.dtype))
