"""The weights that went through aclnnTransMatmulWeight.

On Ascend that call cuts a weight into tiles, and programs then tag it FRACTAL_NZ. Ours moves nothing, so the strides of
such a weight still hold. Those of one that the program tiled itself do not, and only the address tells the two apart.
"""

import weakref

from ..core import handles
from ..core.descriptors import AclTensor, TensorType
from ..core.enums import aclFormat
from ..core.status import invalid
from ..runtime.allocations import Allocation, block_at

PREPARER = "aclnnTransMatmulWeight"

_NZ = aclFormat.ACL_FORMAT_FRACTAL_NZ.value

# The addresses of their first elements, which are forgotten with the allocation.
_starts: weakref.WeakKeyDictionary[Allocation, set[int]] = weakref.WeakKeyDictionary()
_starts_in_foreign_memory: set[int] = set()


def note_prepared(weight: AclTensor) -> None:
    start = _start(weight.type, weight.data)
    _starts_near(start).add(start)
    for thing in tuple(handles.live.values()):  # descriptors may be made in advance
        if type(thing) is AclTensor:
            recognised(thing)


def recognised(tensor: AclTensor) -> AclTensor:
    """Marks its type if it is such a weight, since plans see no addresses."""
    if tensor.type.format == _NZ and _is_prepared(tensor.type, tensor.data):
        tensor.type = tensor.type._replace(is_prepared=True)
    return tensor


def holds_prepared_weights(allocation: Allocation) -> bool:
    return bool(_starts.get(allocation))


def rebind(tensor: AclTensor, data: int) -> None:
    """Gives any tensor a new data pointer."""
    if tensor.type.is_prepared and not _is_prepared(tensor.type, data):
        raise invalid(f"addr is {data:#x}; for a FRACTAL_NZ tensor it must be a weight that went through {PREPARER}")
    tensor.data = data
    recognised(tensor)


def _is_prepared(type: TensorType, data: int) -> bool:
    start = _start(type, data)
    return start in _starts_near(start)


def _start(type: TensorType, data: int) -> int:
    return data + type.offset * type.layout.dtype.itemsize


def _starts_near(address: int) -> set[int]:
    if not (block := block_at(address)):
        return _starts_in_foreign_memory if address else set()
    return _starts.setdefault(allocation, set()) if (allocation := block.allocation) else set()
