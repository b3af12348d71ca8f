"""What the normalisations share."""

from ...core.dtypes import F32
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, maximum, sqrt
from ...steps import View
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_dtypes, require_rank_within_limit, require_shape
from ..formulas import mean_and_squares, sums_of
from ..optional import MaybeTensor, present
from ..slices import Slices
from ..support import A2_AND_310P, BUT_310B, FLOATS

OF_PLAIN = FLOATS.on(*BUT_310B)
OF_FUSED = FLOATS.on(*A2_AND_310P)
# Multiplying by one and adding the other change no bit, so they stand in for absent tensors.
ONE, ZERO = Scalar.of(1, F32), Scalar.of(-0.0, F32)


def require_as_wide(x: TensorArgument, *tensors: MaybeTensor) -> None:
    """Each tensor must have the dtype of `x`, or f32."""
    require_dtypes({x.dtype: None, F32: None}, *present(*tensors))


def rows_of(x: TensorArgument, name: str, shape: Shape) -> Slices:
    """The slices along the last dimensions of `x`, which must be `shape`."""
    require_rank_within_limit(x)
    if not shape or x.shape[-len(shape) :] != shape:
        raise invalid(f"{name} is {list(shape)}; it must be the end of the shape of {x.name}, {list(x.shape)}")
    return Slices(x.view, range(len(x.shape) - len(shape), len(x.shape)))


def require_shape_of_row(rows: Slices, *tensors: MaybeTensor) -> None:
    shape = rows.x.shape[rows.dims[0] :]
    for tensor in present(*tensors):
        tensor.suggest(shape=shape)
        if tensor.shape != shape:
            raise invalid(f"{tensor.name} has shape {list(tensor.shape)}; it must be normalizedShape, {list(shape)}")


def columns_of(rows: Slices) -> Slices:
    return Slices(rows.x, range(rows.dims[0]))


def per_row(rows: Slices, statistic: MaybeTensor) -> View | None:
    """The view of a statistic with an element for each row.

    Callers leave out some of the ones at the end of its shape, and give any empty tensor for no rows.
    """
    if not statistic:
        return None
    statistic.suggest(shape=(kept := rows.kept))
    if 0 in kept and not statistic.size:
        return statistic.view.reshaped(*kept)
    if statistic.shape + (1,) * (len(kept) - len(statistic.shape)) != kept:
        require_shape(statistic, kept)
    return with_unit_dimensions(statistic.view, kept)


def moments(x: Value, count: Value) -> tuple[Value, Value]:
    """The mean, which is 0 for no elements as in CANN, and the variance about it."""
    mean, squares = mean_and_squares(x, maximum(count, 1))
    return mean, squares / count


def reciprocal_root(variance: Value, epsilon: Value) -> Value:
    return 1 / sqrt(variance + epsilon)


def normalised(x: Value, mean: Value, rstd: Value, weight: Value, bias: Value) -> Value:
    return (x - mean) * rstd * weight + bias


def affine_gradients(dy: Value, normal: Value) -> list[Value]:
    """The gradients of the weight and the bias, where `normal` is what the weight multiplied."""
    return sums_of(dy * normal, dy)


def input_gradient(grad: Value, normal: Value, rstd: Value, mean_product: Value, mean_grad: Value) -> Value:
    """The gradient of a norm's input, where `grad` is that of `normal`.

    The means, over a slice, are of their product and of `grad`.
    """
    return (grad - mean_grad - normal * mean_product) * rstd
