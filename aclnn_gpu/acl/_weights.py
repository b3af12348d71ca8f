"""The room that aclnnTransMatmulWeight needs."""

from __future__ import annotations

import math

from ..core.descriptors import IntArray
from ..core.division import round_up
from ..core.enums import aclDataType
from ..core.status import invalid
from ..ops.arguments import MOST_ELEMENTS
from ._boundary import OK, Handle, export
from ._descriptors import descriptor

_BLOCK = 16


@export("aclnnStatus aclnnCalculateMatmulWeightSize(const aclIntArray *tensorShape, uint64_t *weightTensorSize)")
def aclnnCalculateMatmulWeightSize(tensorShape: Handle) -> tuple[int, int]:
    """As aclnnCalculateMatmulWeightSizeV2, for f16."""
    return _padded_size(tensorShape, _BLOCK), OK


@export(
    "aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray *tensorShape, aclDataType dataType, "
    "uint64_t *weightTensorSize)"
)
def aclnnCalculateMatmulWeightSizeV2(tensorShape: Handle, dataType: int) -> tuple[int, int]:
    """The elements of a weight that is padded to whole blocks, as on Ascend."""
    is_half = dataType in (aclDataType.ACL_FLOAT16, aclDataType.ACL_BF16)
    return _padded_size(tensorShape, _BLOCK if is_half else 2 * _BLOCK), OK


def _padded_size(handle: int | None, block_width: int) -> int:
    shape = descriptor(handle, IntArray, "tensorShape")
    if not 2 <= len(shape) <= 6 or min(shape) < 1 or math.prod(shape) > MOST_ELEMENTS:
        raise invalid(f"tensorShape is {list(shape)}; it must be 2 to 6 positive sizes, of at most 2^40 elements")
    *batch, rows, columns = shape
    return math.prod(batch) * round_up(rows, _BLOCK) * round_up(columns, block_width)
