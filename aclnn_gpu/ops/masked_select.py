"""MaskedSelect."""

import math

from ..core.dtypes import BOOL, STANDARD_REAL, U8
from ..core.status import invalid
from ..core.steps import Compact, Step, dense_input
from .checks import TensorArgument, require_common_shape, require_dtypes, require_rank_within_limit
from .declaration import Support, operator

SUPPORT = Support(STANDARD_REAL)


@operator(
    "MaskedSelect",
    "const aclTensor *self, const aclTensor *mask, aclTensor *out",
    family="masked_select",
    support=SUPPORT,
)
def masked_select(self: TensorArgument, mask: TensorArgument, out: TensorArgument) -> list[Step]:
    """The elements at which a broadcast mask is non-zero."""
    require_dtypes(SUPPORT.here(), self, out)
    require_dtypes([BOOL, U8], mask)
    require_rank_within_limit(self, mask)
    shape = require_common_shape(self, mask)
    if out.shape != (size := math.prod(shape),):
        raise invalid(f"out has shape {list(out.shape)}; it must have room for every element, with shape [{size}]")
    values, for_values = dense_input(self.view.broadcast_to(shape), out.dtype)
    flags, for_flags = dense_input(mask.view.broadcast_to(shape))
    inputs = (values.reshaped(size).as_unsigned(), flags.reshaped(size).as_unsigned())
    return [*for_values, *for_flags, Compact(out.view.as_unsigned(), inputs)]
