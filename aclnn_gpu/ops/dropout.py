"""aclnnDropoutGenMaskV2Tensor."""

import math

from ..core import dtypes
from ..core.division import round_up
from ..core.dtypes import BF16, F16, F32, U8
from ..core.layout import Shape
from ..core.scalars import Scalar
from ..core.soc import Product
from ..core.status import AclError, Status, invalid
from ..core.steps import RandomBits, Step, View, copy, fill
from .checks import TensorArgument, require_dtypes, require_random_state
from .declaration import Support, operator

SUPPORT = Support((F16, BF16, F32), (Product.A2, Product.A3))

_FRACTION_BITS = {F16: 10, BF16: 7, F32: 23}
_BITS_PER_BLOCK = 128
_EPSILON = 2.0**-52


def mask_bytes(shape: Shape) -> int:
    return round_up(math.prod(shape), _BITS_PER_BLOCK) // 8


@operator(
    "DropoutGenMaskV2Tensor",
    "const aclIntArray *shape, double prob, const aclTensor *seedTensor, const aclTensor *offsetTensor, "
    "int64_t offset, aclDataType probDataType, aclTensor *out",
    family="dropout_gen_mask",
    support=SUPPORT,
)
def dropout_gen_mask_v2_tensor(
    shape: Shape,
    prob: float,
    seed: TensorArgument,
    base_offset: TensorArgument,
    offset: int,
    prob_dtype_code: int,
    out: TensorArgument,
) -> list[Step]:
    """A dropout mask of one bit per element, 1 to keep, from a seed and offset in device memory."""
    prob_dtypes = SUPPORT.here()
    require_dtypes([U8], out)
    if not 0 <= prob <= 1:
        raise invalid(f"prob is {prob}; it must be from 0 to 1")
    if min(shape, default=0) < 0:
        raise invalid(f"shape is {list(shape)}; sizes must not be negative")
    if out.size != mask_bytes(shape):
        raise invalid(
            f"out has {out.size} elements; for shape {list(shape)} it must have exactly {mask_bytes(shape)} "
            f"(a bit per element, rounded up to {_BITS_PER_BLOCK} bits)"
        )
    require_random_state(seed, base_offset)
    if not out.size:
        return []
    if prob <= _EPSILON or prob >= 1 - _EPSILON:
        return [fill(out.view, Scalar(U8, 0xFF if prob <= _EPSILON else 0))]
    prob_dtype = dtypes.from_code(prob_dtype_code)
    if prob_dtype not in prob_dtypes:
        raise AclError(
            Status.ACLNN_ERR_INNER_NULLPTR,
            f"probDataType is {prob_dtype}; it must be one of {', '.join(map(str, prob_dtypes))}",
        )

    levels = 2 ** _FRACTION_BITS[prob_dtype]
    threshold = math.ceil(Scalar.of(prob, prob_dtype).value.real * levels)
    dense = out.view if out.view.layout.is_row_major else View.scratch(U8, out.shape)
    bits = RandomBits(dense, (seed.view, base_offset.view), offset, levels - 1, threshold)
    return [bits] if dense is out.view else [bits, copy(out.view, dense)]
