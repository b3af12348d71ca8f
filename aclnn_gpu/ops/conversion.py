"""Operators that store a tensor in another format."""

from ..core.dtypes import INT4, U8
from ..core.enums import aclFormat
from ..core.formats import PRIVATE_FORMATS, Tiles
from ..core.layout import Layout
from ..core.status import declined, invalid
from ..formula import Value
from ..steps import Step, View, copy, mapping
from ..steps.formats import packed, storage_layout, unpacked
from .arguments import TensorArgument
from .checks import require_shape, require_within_storage
from .declaration import operator
from .formats import require_tiles

_NZ = aclFormat.ACL_FORMAT_FRACTAL_NZ
_PER_WORD = 8  # numbers of 4 bits in an i32


@operator("TransMatmulWeight", "aclTensor *mmWeightRef")
def tile_weight(weight: TensorArgument) -> list[Step]:
    """Stores a weight as FRACTAL_NZ where it is, which needs room for the padding.

    The weight's memory must have the room that aclnnCalculateMatmulWeightSizeV2 gives. The first phase changes the
    descriptor's format and storage shape. On the default stream, the second phase waits for the result.
    """
    _require_descriptor(weight)
    require_within_storage(weight)
    view, tiles = weight.view, tiles_of_weight(weight.view.layout)
    spanned = max(tiles.storage_size, view.layout.extent()[1] // view.dtype.itemsize)
    weight.count_in_bytes(Layout.row_major(view.dtype, (spanned,)), weight.offset)
    rows = View.scratch(view.dtype, view.shape)
    return [copy(rows, view), *packed(view.buffer, tiles, rows)]


def _require_descriptor(tensor: TensorArgument) -> None:
    if tensor.type.is_array:
        raise declined(f"{tensor.name} is an array, which cannot hold tiles; it must be a tensor from aclCreateTensor")


def tiles_of_weight(layout: Layout) -> Tiles:
    tiles = PRIVATE_FORMATS[_NZ].tiles(layout.shape, PRIVATE_FORMATS[_NZ].c0_of(layout.dtype))
    assert tiles
    return tiles


@operator("NpuFormatCast", "const aclTensor *srcTensor, aclTensor *dstTensor", writes="dstTensor", tiles="own")
def cast_format(source: TensorArgument, out: TensorArgument) -> list[Step]:
    """Copies a tensor from a public format to a private one, or back.

    aclnnNpuFormatCastCalculateSizeAndFormat gives the storage shape that the tensor in the private format must have.
    """
    _require_descriptor(source)
    is_packing = out.format in PRIVATE_FORMATS
    plain, tiled = (source, out) if is_packing else (out, source)
    if not plain.size:
        return []
    # As in CANN, the tensor in the public format gives the shape, and the order of the dimensions.
    tiles = require_tiles(tiled.name, tiled.type._replace(layout=plain.view.layout, origin_format=plain.format))
    _require_c0(tiled, tiles)
    tiled.count_in_bytes(storage_layout(plain.view.layout, tiles), tiled.offset)
    if is_packing:
        return packed(out.view.buffer, tiles, source.view)
    return unpacked(out.view, source.view.buffer, tiles)


def _require_c0(tensor: TensorArgument, tiles: Tiles) -> None:
    """An A2 cuts 32 bytes to a block, or 16 elements if they have 4 bytes and the storage shape says so."""
    usual = PRIVATE_FORMATS[tensor.format].c0_of(tensor.dtype)
    if tiles.storage_shape[-1] not in (usual, max(usual, 16)):
        raise declined(
            f"{tensor.name} has dtype {tensor.dtype} and storage shape {list(tiles.storage_shape)}; that must end in "
            f"{usual}{' or 16' * (usual < 16)}. A card would cut such blocks, whatever the storage shape says"
        )


@operator(
    "ConvertWeightToINT4Pack",
    "const aclTensor *weight, aclTensor *weightInt4Pack",
    family="convert_weight_to_int4_pack",
    writes="weightInt4Pack",
)
def pack_weight(weight: TensorArgument, out: TensorArgument) -> list[Step]:
    """Packs the low 4 bits of each i32, two to a byte along the rows.

    The second phase does the work, in the order of its stream. CANN does it in the first phase, on the host.
    `weightInt4Pack` may be in the format FRACTAL_NZ.
    """
    *outer, length = weight.shape
    per_element = 1 if out.dtype is INT4 else _PER_WORD
    if length % max(per_element, 2):
        raise invalid(
            f"weight has shape {list(weight.shape)}; for a {out.name} of {out.dtype}, "
            f"its last size must be a multiple of {max(per_element, 2)}"
        )
    require_shape(out, (*outer, length // per_element))
    in_bytes = Layout.row_major(U8, (*outer, length // 2))
    if out.dtype is INT4:
        out.count_in_bytes(in_bytes, out.offset // 2)
    pairs, last = weight.view.split(len(outer), length // 2, 2), len(weight.shape)
    return [mapping(_paired, View(out.view.buffer, in_bytes), pairs.selected(last, 0), pairs.selected(last, 1))]


def _paired(low: Value, high: Value) -> Value:
    return low & 15 | (high & 15) << 4
