"""Tensors that may be NULL, and outputs that the caller may not want."""

from collections.abc import Sequence

from ..core.status import AclError, Status, invalid
from ..steps import View
from .arguments import TensorArgument

MaybeTensor = TensorArgument | None


def present(*tensors: MaybeTensor) -> list[TensorArgument]:
    return list(filter(None, tensors))


def view_of(tensor: MaybeTensor) -> View | None:
    return tensor.view if tensor else None


def asked_for(mask: Sequence[bool], **outs: MaybeTensor) -> list[MaybeTensor]:
    """The outputs, with None for those that the caller's flags leave out."""
    if len(mask) != len(outs):
        raise invalid(f"outputMask has {len(mask)} elements; it must have {len(outs)}")
    for is_wanted, (name, out) in zip(mask, outs.items(), strict=True):
        if is_wanted and not out:
            raise AclError(Status.ACLNN_ERR_PARAM_NULLPTR, f"{name} is NULL; the flags ask for it, so it must not be")
        if out and not is_wanted:
            out.suggest(shape=(0,))
    return [out if is_wanted else None for is_wanted, out in zip(mask, outs.values(), strict=True)]
