"""Batches of copies."""

from __future__ import annotations

import ctypes
import struct
from itertools import pairwise

from ..backends.interface import Rows
from ..core.enums import aclrtMemLocationType as Location
from ..core.settings import product, settings
from ..core.soc import Product
from ..core.status import AclError, Status
from ..core.structures import aclrtMemcpyBatchAttr, aclrtMemLocation
from ..runtime import sites, transfers
from ..runtime.places import locate
from ._boundary import LONGEST_SEQUENCE, OK, Handle, HostAddress, export
from ._lookup import host_bytes, host_numbers, invalid_parameter, not_null, own_stream, write_host_bytes

_INVALID = Status.ACL_ERROR_RT_PARAM_INVALID
_NO_INDEX = 2**64 - 1


# There is no aclrtMemcpyBatch on purpose. Without it, torch_npu copies lists one by one, and converts their dtypes.
@export(
    "aclError aclrtMemcpyBatchAsync(void **dsts, size_t *destMaxs, void **srcs, size_t *sizes, size_t numBatches, "
    "aclrtMemcpyBatchAttr *attrs, size_t *attrsIndexes, size_t numAttrs, size_t *failIndex, aclrtStream stream)"
)
def aclrtMemcpyBatchAsync(
    dsts: HostAddress,
    destMaxs: HostAddress,
    srcs: HostAddress,
    sizes: HostAddress,
    numBatches: int,
    attrs: HostAddress,
    attrsIndexes: HostAddress,
    numAttrs: int,
    failIndex: HostAddress,
    stream: Handle,
) -> int:
    """As aclrtMemcpyAsync, for copies between the host and a device. Only the A2 and the A3 have it."""
    _tell(failIndex, _NO_INDEX)
    if copies := _copies(dsts, destMaxs, srcs, sizes, numBatches):
        _check(copies, _attributes(attrs, attrsIndexes, numAttrs, numBatches), failIndex)
        queue = own_stream(stream)
        for rows in copies:
            transfers.copy_later("aclrtMemcpyBatchAsync", rows, queue)
    return OK


def _tell(fail_index: int, index: int) -> None:
    if fail_index:
        write_host_bytes(fail_index, struct.pack("Q", index), "failIndex")


def _words(address: int, count: int, name: str) -> list[int]:
    return host_numbers(not_null(address, name), count, "Q", name)


def _copies(dsts: int, dest_maxs: int, srcs: int, sizes: int, count: int) -> list[Rows]:
    """There are none if all the sizes are 0, and CANN then checks nothing else."""
    if not 0 < count <= LONGEST_SEQUENCE:
        raise invalid_parameter(f"numBatches is {count}; it must be from 1 to {LONGEST_SEQUENCE}")
    if not any(widths := _words(sizes, count, "sizes")):
        return []
    for k, (width, most) in enumerate(zip(widths, _words(dest_maxs, count, "destMaxs"), strict=True)):
        if width > most:
            raise invalid_parameter(f"sizes[{k}] is {width}; it must be at most destMaxs[{k}], which is {most}")
        if width < most and sites.is_called_by_framework():
            raise invalid_parameter(
                f"source {k} has {width} bytes and its target {most}; they must have one dtype and shape, since "
                "torch._foreach_copy_ does not convert or broadcast between the host and a device, and on a card "
                "silently gives wrong values"
            )
    if product() not in (Product.A2, Product.A3):
        raise AclError(
            Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
            f"the chip is {settings().soc}; batches of copies need an Atlas A2 or A3",
        )
    ends = zip(_words(dsts, count, "dsts"), _words(srcs, count, "srcs"), widths, strict=True)
    return [Rows(target, width, source, width, width, 1) for target, source, width in ends]


def _attributes(attrs: int, indexes: int, count: int, copies: int) -> list[aclrtMemcpyBatchAttr]:
    """The attribute of each copy. One applies from its index up to the next one's."""
    if not 0 < count <= copies:
        raise AclError(_INVALID, f"numAttrs is {count}; it must be from 1 to numBatches, which is {copies}")
    kind = aclrtMemcpyBatchAttr * count
    given = kind.from_buffer_copy(host_bytes(not_null(attrs, "attrs"), ctypes.sizeof(kind), "attrs"))
    for k, attribute in enumerate(given):
        if any(attribute.rsv):
            raise invalid_parameter(f"attrs[{k}].rsv is {list(attribute.rsv)}; it must be all zeros")
    starts = _words(indexes, count, "attrsIndexes")
    lengths = [end - start for start, end in pairwise([*starts, copies])]
    if starts[0] or min(lengths) < 1:
        raise AclError(
            _INVALID,
            f"attrsIndexes is {starts}; it must start at 0, rise, and stay below numBatches, which is {copies}",
        )
    return [attribute for attribute, length in zip(given, lengths, strict=True) for _ in range(length)]


def _check(copies: list[Rows], attributes: list[aclrtMemcpyBatchAttr], fail_index: int) -> None:
    """Comes before the first copy, so that a batch with a bad range changes nothing."""
    for k, (rows, attribute) in enumerate(zip(copies, attributes, strict=True)):
        try:
            if not rows.width:
                raise AclError(_INVALID, f"sizes[{k}] is 0; it must be positive, unless all the sizes are 0")
            _require_location(f"dsts[{k}]", rows.target, rows.width, attribute.dstLoc)
            _require_location(f"srcs[{k}]", rows.source, rows.width, attribute.srcLoc)
            if attribute.dstLoc.type == attribute.srcLoc.type:
                rule = "one must be device memory, and the other host memory"
                raise AclError(_INVALID, f"dsts[{k}] and srcs[{k}] are of one kind; {rule}")
        except AclError:
            _tell(fail_index, k)
            raise


def _require_location(name: str, address: int, size: int, claimed: aclrtMemLocation) -> None:
    """The id of a location on the host does not count, and torch_npu leaves it unset."""
    if device := locate(name, address, address, address + size, _INVALID).device:
        if (claimed.type, claimed.id) == (Location.ACL_MEM_LOCATION_TYPE_DEVICE, device.index):
            return
    elif claimed.type == Location.ACL_MEM_LOCATION_TYPE_HOST:
        return
    raise AclError(
        _INVALID,
        f"{name} is on {f'device {device.index}' if device else 'the host'}, "
        f"but its attribute has the location of type {claimed.type} and id {claimed.id}; they must agree",
    )
