"""Products with weights that are kept in a form of their own."""

from ...core.division import ceil_div
from ...core.dtypes import I8, INT4
from ...core.enums import aclFormat
from ...core.layout import Layout
from ...core.status import declined, invalid
from ...steps import Step, View, mapping
from ...steps.building import identity, quantised_matmul
from ...steps.kinds import Matmul
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_exact_shape
from ..declaration import operator
from ..formulas import with_bias
from ..optional import present
from ..quantisation.levels import has_dense_columns, words_of
from ..quantisation.parameters import PACKED, scale_in
from ..quantisation.products import requantised_sums

_ARGUMENTS = (
    "const aclTensor *x, const aclTensor *weight, const aclTensor *antiquantScale, "
    "const aclTensor *antiquantOffsetOptional, const aclTensor *quantScaleOptional, "
    "const aclTensor *quantOffsetOptional, const aclTensor *biasOptional, int antiquantGroupSize"
)


@operator("WeightQuantBatchMatmulV2", f"{_ARGUMENTS}, const aclTensor *y", writes="y")
def weight_quant_matmul(
    x: TensorArgument,
    weight: TensorArgument,
    scale: TensorArgument,
    offset: TensorArgument | None,
    out_scale: TensorArgument | None,
    out_offset: TensorArgument | None,
    bias: TensorArgument | None,
    group: int,
    out: TensorArgument,
) -> list[Step]:
    """x @ ((weight + antiquantOffset) * antiquantScale) + bias, for weights of 8 or 4 bits.

    `weight` is i8, ACL_INT4, or i32 with eight numbers of 4 bits in each element. Numbers of 4 bits are packed along
    the dimension whose stride is 1. The kernel reads the weight as it is stored, and no dequantised copy is made.

    A weight is dequantised to f32 as it is read. On a GPU, if `x` has more than four rows, it is dequantised to the
    dtype of `x`, as it always is on a card.

    If `weight` is a transposed view, `antiquantScale` and `antiquantOffsetOptional` must be transposed too, because a
    card reads them so. The batches of matrices that a 310P takes are refused here.
    """
    if len(x.shape) > 2 or len(weight.shape) > 2:
        raise declined(
            f"x has shape {list(x.shape)} and weight {list(weight.shape)}; aclnn-gpu has no batches in this product"
        )
    is_transposed = _require_dense(weight)
    _require_dense(x)
    for tensor in present(scale, offset):
        _require_laid_out_as_weight(tensor, is_transposed)
    for read_in_place in present(weight, scale, offset):  # so CANN never looks at their storage shapes
        read_in_place.outgrown_storage = None
    levels = _levels(weight, is_transposed)
    (m, k), n = x.shape, levels.shape[1]
    if levels.shape[0] != k or max(k, n, m * has_dense_columns(x)) > Matmul.MOST_QUANTISED_DEPTH:
        raise invalid(
            f"x has shape {list(x.shape)} and weight holds {list(levels.shape)}; the columns of the first must be as "
            f"many as the rows of the second, and only rows of a dense x may number over {Matmul.MOST_QUANTISED_DEPTH}"
        )
    if group >= k:
        raise invalid(f"antiquantGroupSize is {group}; it must be below the number of columns of x, {k}")
    if weight.format == aclFormat.ACL_FORMAT_FRACTAL_NZ and levels.dtype is INT4 and group and (k % group or n % 64):
        raise invalid(
            f"weight holds {[k, n]} in tiles of 4 bits; with groups, its sizes must be multiples of {group} and 64"
        )
    steps: list[Step] = []
    scales = [_per_group(each, ceil_div(k, group or k), n) for each in present(scale, offset)]
    if scale.dtype in PACKED:
        given, scales = scales, [View.scratch(x.dtype, view.shape) for view in scales]
        steps += [mapping(scale_in if k == 0 else identity, view, given[k]) for k, view in enumerate(scales)]
    out.suggest(I8 if out_scale else x.dtype)
    factors = (require_exact_shape(out, (m, n)), x.view, levels, scales, group or k)
    biases = require_exact_shape(bias, (n,), (1, n)) if bias and bias.shape != (0,) else None
    if out_scale:
        words, offsets = (each and require_exact_shape(each, (n,), (1, n), (1,)) for each in (out_scale, out_offset))
        return [*steps, quantised_matmul(requantised_sums, *factors, words, biases, offsets)]
    return [*steps, quantised_matmul(with_bias, *factors, biases)]


@operator("WeightQuantBatchMatmulV3", f"{_ARGUMENTS}, int innerPrecise, const aclTensor *y", writes="y")
def weight_quant_matmul_v3(
    x: TensorArgument,
    weight: TensorArgument,
    scale: TensorArgument,
    offset: TensorArgument | None,
    out_scale: TensorArgument | None,
    out_offset: TensorArgument | None,
    bias: TensorArgument | None,
    group: int,
    _precision: int,
    out: TensorArgument,
) -> list[Step]:
    """WeightQuantBatchMatmulV2, with a hint that less precision would do.

    `innerPrecise` changes nothing here. See aclnnWeightQuantBatchMatmulV2.
    """
    return weight_quant_matmul(x, weight, scale, offset, out_scale, out_offset, bias, group, out)


def _require_dense(matrix: TensorArgument) -> bool:
    """Returns whether it is the transpose of a dense one."""
    (rows, columns), layout = matrix.shape, matrix.view.layout
    is_transposed = layout.strides == (1, rows) and (rows, columns) != (1, 1)
    if not (is_transposed or layout.is_row_major):
        raise invalid(f"{matrix.name} is {layout}; it must be contiguous, or the transpose of a contiguous matrix")
    return is_transposed


def _require_laid_out_as_weight(tensor: TensorArgument, is_transposed: bool) -> None:
    view = tensor.view.transposed() if is_transposed and len(tensor.shape) == 2 else tensor.view
    if view.layout.is_row_major:
        return
    if not is_transposed:
        raise invalid(f"{tensor.name} is {tensor.view.layout}; it must be contiguous, as weight is")
    raise declined(
        f"{tensor.name} is {tensor.view.layout}; it must be the transpose of a contiguous matrix, as weight is. "
        "A card reports nothing, and reads it as if it were"
    )


def _levels(weight: TensorArgument, is_transposed: bool) -> View:
    """The view of a weight's quantised numbers. Those of 4 bits are packed along the dense dimension."""
    if weight.dtype is I8:
        return weight.view
    buffer, (dtype, (lines, words), (pitch, _)) = words_of(weight, is_transposed)
    count = 2 * dtype.itemsize
    levels = View(buffer, Layout(INT4, (lines, count * words), (count * pitch * (lines > 1), 1)))
    return levels.transposed() if is_transposed else levels


def _per_group(tensor: TensorArgument, groups: int, columns: int) -> View:
    shapes = [(groups, columns)] if groups > 1 else [(1, columns), (columns,), (1, 1), (1,)]
    return with_unit_dimensions(require_exact_shape(tensor, *shapes), (groups, tensor.shape[-1])).broadcast_to(
        (groups, columns)
    )
