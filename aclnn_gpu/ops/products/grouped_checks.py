"""The checks that the forms of GroupedMatmul share."""

import itertools
from collections.abc import Sequence

from ...core.dtypes import BF16, F16, F32
from ...core.layout import Shape
from ...core.status import invalid
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_rank, require_same_dtype, require_shape
from ..lists import Tensors
from .grouped_terms import MaybeTensors, require_absent

_LONGEST_DENSE_DIMENSION = 65535


def require_lists(*lists: Tensors) -> None:
    for tensors in lists:
        for tensor in tensors:
            require_same_dtype(tensor, tensors[0])


def require_split(split: int, are_outs_separate: bool) -> None:
    if split not in (allowed := (0, 1) if are_outs_separate else (2, 3)):
        form = "an output for each group" if are_outs_separate else "one output for all groups"
        raise invalid(f"splitItem is {split}; with {form} it must be {allowed[0]} or {allowed[1]}")


def require_ends(ends: Sequence[int], count: int, length: int) -> list[int]:
    """The sizes of the groups."""
    sizes = [end - start for start, end in itertools.pairwise((0, *ends))]
    if len(ends) != count or min(sizes, default=0) < 0:
        raise invalid(f"groupListOptional is {list(ends)}; it must rise from 0, in {count} entries")
    if sum(sizes) != length:
        raise invalid(f"groupListOptional is {list(ends)}; it must cover just the {length} rows or columns of x")
    return sizes


def _is_transposed(tensor: TensorArgument) -> bool:
    return tensor.view.layout.strides[-2:] == (1, *tensor.shape[-2:-1]) and min(tensor.shape[-2:]) > 1


def require_transposed(is_wanted: bool, *tensors: TensorArgument) -> None:
    for tensor in tensors:
        if len(tensor.shape) > 1 and min(tensor.shape) > 1 and _is_transposed(tensor) != is_wanted:
            raise invalid(
                f"{tensor.name} is {tensor.view.layout}; for these groups it must {'' if is_wanted else 'not '}be "
                "the transpose of a dense matrix"
            )


def product_shape(left: TensorArgument, weight: TensorArgument) -> Shape:
    if left.shape[-1] != weight.shape[-2]:
        raise invalid(
            f"{left.name} has shape {list(left.shape)} and {weight.name} has shape {list(weight.shape)}; "
            "the columns of the first must be as many as the rows of the second"
        )
    for factor in (left, weight):
        if factor.shape[-2 if _is_transposed(factor) else -1] > _LONGEST_DENSE_DIMENSION:
            raise invalid(
                f"{factor.name} has shape {list(factor.shape)}; "
                f"its dense dimension may be at most {_LONGEST_DENSE_DIMENSION} long"
            )
    return (*left.shape[:-1], weight.shape[-1])


def require_rows(left: TensorArgument, weights: Tensors, out: TensorArgument) -> int:
    """The number of groups, for a stack of weights or a list of them."""
    require_rank(left, 2)
    for weight in weights:
        require_rank(weight, 3 if len(weights) == 1 else 2)
        require_shape(out, product_shape(left, weight))
    return weights[0].shape[0] if len(weights) == 1 else len(weights)


def require_depths(lefts: Tensors, weights: Tensors, outs: Tensors, *absent: MaybeTensors) -> int:
    """The number of groups."""
    require_absent("for a groupType of 2", *absent)
    if (counts := [len(lefts), len(weights), len(outs)]) != [1, 1, 1]:
        raise invalid(f"x, weight and the output have {counts} members; for a groupType of 2 each has one")
    (left,), (weight,), (out,) = lefts, weights, outs
    require_dtypes((F16, BF16, F32), left)
    for tensor, rank in ((left, 2), (weight, 2), (out, 3)):
        require_rank(tensor, rank)
    require_transposed(False, weight)
    require_shape(out, (out.shape[0], *product_shape(left, weight)))
    return out.shape[0]
