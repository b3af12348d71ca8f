"""Quantised products in which each block of the depth has scales of its own."""

from typing import NamedTuple

from ...core.dtypes import F32, I32
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, total
from ...steps import Step, View, copy, fill, loop, mapping, matmul, per_iteration, reduction
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_exact_shape
from ..optional import MaybeTensor
from .parameters import scale_in

_SQUARE, _GROUP = 128, 256
# CANN multiplies 4 bits at a time, and takes this off to give the low ones a sign.
_BIAS_OF_LOW_HALF = Scalar.of(8, F32)

Term = View | Scalar | None


class BlockTerms(NamedTuple):
    """QuantMatmulV5's x1Scale, x2Scale, x2Offset, yOffset and bias."""

    row_scale: TensorArgument
    scale: TensorArgument
    offset: MaybeTensor
    out_offset: MaybeTensor
    bias: MaybeTensor


def require_blocks(out: View, a: View, b: View, terms: BlockTerms, is_transposed: bool, group: int) -> list[Step]:
    """The product of two matrices, in the form that the terms ask for. `is_transposed` is transposeX2."""
    if terms.out_offset and terms.out_offset.size:
        return _of_narrow_weights(out, a, b, terms, terms.out_offset)
    if terms.offset:
        return _asymmetric(out, a, b, terms, terms.offset, group)
    return _of_squares(out, a, b, terms, is_transposed, group)


def _of_narrow_weights(out: View, a: View, b: View, terms: BlockTerms, out_offset: TensorArgument) -> list[Step]:
    """((x1 - 8) @ (x2 * x2Scale) + yOffset) * x1Scale. The caller's yOffset makes up for the 8."""
    (m, n), is_grouped = out.shape, len(terms.scale.shape) == 2
    a, b = _blocks(a, b, _GROUP if is_grouped else b.shape[0])
    blocks = b.shape[0]
    scales = require_exact_shape(terms.scale, (blocks, n) if is_grouped else (n,))
    rows = with_unit_dimensions(require_exact_shape(terms.row_scale, (m, 1) if is_grouped else (m,)), (m, 1))
    column_sums = View.scratch(I32, (blocks, 1, n))
    sums, steps = _summed(a, b, None, with_unit_dimensions(scales, (blocks, 1, n)), _BIAS_OF_LOW_HALF, column_sums)
    last = mapping(_finished, out, sums, require_exact_shape(out_offset, (n,)), rows)
    return [reduction(total, column_sums, [1], b, compute=I32), *steps, last]


def _asymmetric(out: View, a: View, b: View, terms: BlockTerms, offset: TensorArgument, group: int) -> list[Step]:
    """x1 @ ((x2 - x2Offset) * x2Scale) * x1Scale."""
    _require_sizes(b, 1024, group, (0, 0, _GROUP))
    (m, n), (a, b) = out.shape, _blocks(a, b, _GROUP)
    scales, offsets = (require_exact_shape(each, (b.shape[0], n)).repeated(1) for each in (terms.scale, offset))
    row_sums = View.scratch(I32, (b.shape[0], m, 1))
    sums, steps = _summed(a, b, None, scales, row_sums, offsets)
    last = mapping(_finished, out, sums, None, require_exact_shape(terms.row_scale, (m, 1)))
    return [reduction(total, row_sums, [2], a, compute=I32), *steps, last]


def _of_squares(out: View, a: View, b: View, terms: BlockTerms, is_transposed: bool, group: int) -> list[Step]:
    """x1 has a scale for each 128 elements of a row, and x2 has one for each square of that side."""
    _require_sizes(b, 512, group, (1, _SQUARE, _SQUARE))
    (m, n), (a, b) = out.shape, _blocks(a, b, _SQUARE)
    blocks, squares = b.shape[0], n // _SQUARE
    rows = require_exact_shape(terms.row_scale, (m, blocks)).transposed().repeated(2)
    given = require_exact_shape(terms.scale, (squares, blocks) if is_transposed else (blocks, squares))
    scales = View.scratch(F32, (blocks, 1, n))
    source = (given.transposed() if is_transposed else given).repeated(1).repeated(3)
    sums, steps = _summed(a, b, rows, scales, None, None)
    last = mapping(_finished, out, sums, terms.bias and require_exact_shape(terms.bias, (n,)), None)
    return [copy(scales.split(2, squares, _SQUARE), source), *steps, last]


def sum_of_blocks(out: View, a: View, b: View, row_scales: View, scale: View) -> list[Step]:
    """The sum of a stack of products, each with its own `row_scales`, times `scale`."""
    sums, steps = _summed(a, b, row_scales, None, None, None)
    return [*steps, mapping(_finished, out, sums, None, scale)]


def _require_sizes(b: View, depth_multiple: int, group: int, sides: tuple[int, int, int]) -> None:
    if b.shape[0] % depth_multiple or b.shape[1] % 256:
        raise invalid(
            f"x2 stands for shape {list(b.shape)}; with these scales, its sizes must be multiples of {depth_multiple} "
            "and 256"
        )
    given = [group >> shift & 0xFFFF for shift in (32, 16, 0)]
    if any(side and size not in (0, side) for size, side in zip(given, sides, strict=True)):
        raise invalid(f"groupSize stands for sizes {given} along m, n and k; with these scales they must be {sides}")


def _blocks(a: View, b: View, depth: int) -> tuple[View, View]:
    """The factors as stacks, with a matrix for each block of the depth."""
    count, rest = divmod(b.shape[0], depth)
    if rest:
        raise invalid(f"x2 stands for shape {list(b.shape)}; with these scales, its rows must be a multiple of {depth}")
    return a.split(1, count, depth).permuted([1, 0, 2]), b.split(0, count, depth)


def _summed(a: View, b: View, *terms: Term) -> tuple[View, list[Step]]:
    """Adds up the stacks' products one at a time, so that only one needs room."""
    sums = View.scratch(F32, (a.shape[1], b.shape[2]))
    each = [per_iteration(term) if isinstance(term, View) else term for term in terms]
    product = matmul(_accumulated, sums, per_iteration(a), per_iteration(b), sums, *each)
    return sums, [fill(sums, Scalar.of(0, F32)), loop(a.shape[0], [product])]


def _accumulated(
    product: Value,
    sums: Value,
    row_scale: Value | None,
    scale: Value | None,
    by_row: Value | None,
    by_column: Value | None,
) -> Value:
    x = product.cast(F32)
    if by_row is not None and by_column is not None:
        x -= by_row.cast(F32) * by_column.cast(F32)
    for factor in (row_scale, scale):
        if factor is not None:
            x *= factor if factor.is_floating else scale_in(factor)
    return sums + x


def _finished(sums: Value, bias: Value | None, scale: Value | None) -> Value:
    x = sums if bias is None else sums + bias
    return x if scale is None else x * scale
