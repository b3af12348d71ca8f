"""Masked fills."""

from ...steps import LateScalar, Step, copy, fill
from ..arguments import TensorArgument
from ..checks import require_broadcasts_into
from ..declaration import operator


@operator(
    "InplaceMaskedFillScalar",
    "aclTensor *selfRef, const aclTensor *mask, const aclScalar *value",
    family="masked_fill_scalar",
)
def masked_fill_scalar(self: TensorArgument, mask: TensorArgument, value: LateScalar) -> list[Step]:
    """Stores a scalar wherever a broadcast mask is true.

    `mask` is broadcast to the shape of `selfRef`, and the elements that it does not choose keep their bits. `value` is
    converted to the dtype of `selfRef`, which never fails: -1e9 becomes -inf in f16, and 300 becomes 44 in i8.
    """
    require_broadcasts_into(mask, self)
    return [fill(self.view, value, mask.view)]


@operator(
    "InplaceMaskedFillTensor",
    "aclTensor *selfRef, const aclTensor *mask, const aclTensor *value",
    family="masked_fill_tensor",
)
def masked_fill_tensor(self: TensorArgument, mask: TensorArgument, value: TensorArgument) -> list[Step]:
    """Stores a 0-dim tensor's value wherever a broadcast mask is true.

    `value` is read on the device, when the stream reaches the call.
    """
    require_broadcasts_into(mask, self)
    return [copy(self.view, value.view, mask.view)]
