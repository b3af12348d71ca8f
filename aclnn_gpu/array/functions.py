"""The operators that are not random. Names, keywords and the dtypes of new results are PyTorch's."""

from collections.abc import Hashable
from typing import Literal, TypeVar

from ..core import dtypes
from ..core.dtypes import BOOL, F32, PART_OF, Category, DType, widened
from ..core.layout import Shape, broadcast_shape
from ..core.scalars import Number, Scalar
from ..runtime.device import Device
from .dispatch import new, run
from .storage import Operand
from .tensor import Array, Tensor, as_operand, wrap
from .values import DTypeLike, as_dtype, as_integer, as_scalar, is_number, refusal

A = TypeVar("A")
RoundingMode = Literal["trunc", "floor"] | None

_MODES = (None, "trunc", "floor")


def compute(name: str, arguments: tuple[Operand | Hashable, ...], out: Array, dtype: DType, shape: Shape) -> Tensor:
    """Into `out`, which is returned as it came, or else into a new tensor of `dtype` and `shape`."""
    if out is None:
        return wrap(run(name, *arguments, new(dtype, shape)))
    run(name, *arguments, as_operand(out, "out", is_written=True))
    return out  # type: ignore[no-any-return]


def constant(value: Scalar, dtype: DType, device: Device | None) -> Operand:
    return run("aclnnInplaceFillScalar", new(dtype, ()), value, device=device)


def device_of(*operands: Operand) -> Device | None:
    return next((x.storage.device for x in operands if x.storage.device), None)


def home_of(*arrays: Array) -> Device | None:
    """The device of those of a call's other arguments that are on one."""
    return device_of(*(as_operand(array, "out") for array in arrays if array is not None))


def _unary(name: str, input: Array, out: Array) -> Tensor:
    x = as_operand(input, "input")
    dtype, shape, _ = x.type.layout
    return compute(name, (x,), out, PART_OF.get(dtype, dtype) if name == "aclnnAbs" else dtype, shape)


def _update(name: str, input: A, *arguments: Operand) -> A:
    run(name, as_operand(input, "input", is_written=True), *arguments)
    return input


def _pair(input: Array | Number, other: Array | Number, *others: Array) -> tuple[Operand, Operand | Scalar, DType]:
    """Two operands, of which the second may stay a scalar, and the dtype of their result."""
    if is_number(input) and not is_number(other):
        y = as_operand(other, "other")
        x, dtype = _beside(input, "input", y, others)
        return x, y, dtype
    x = as_operand(input, "input")
    second = _second(other, x)
    if isinstance(second, Scalar):
        return x, second, dtypes.promote_with_scalar(x.type.layout.dtype, second.dtype)
    return x, second, _result_dtype(x, second)


def _second(other: Array | Number, x: Operand) -> Operand | Scalar:
    return as_scalar(other, "other", x.type.layout.dtype) if is_number(other) else as_operand(other, "other")


def _beside(number: Number, name: str, other: Operand, others: tuple[Array, ...]) -> tuple[Operand, DType]:
    """A number as a tensor, for where an operator takes no scalar, and the dtype of its result with `other`."""
    scalar = as_scalar(number, name, other.layout.dtype)
    dtype = dtypes.promote_with_scalar(other.layout.dtype, scalar.dtype)
    is_too_large = dtype.category is Category.INTEGER and scalar.to(dtype).value != scalar.value
    return constant(
        scalar, scalar.dtype if is_too_large else widened(dtype), device_of(other) or home_of(*others)
    ), dtype


def _result_dtype(x: Operand, y: Operand) -> DType:
    """A 0-dim tensor counts only if its category is the higher."""
    (a, a_shape, _), (b, b_shape, _) = x.layout, y.layout
    if bool(a_shape) != bool(b_shape):
        major, minor = (a, b) if a_shape else (b, a)
        if minor.category <= major.category or major.category is Category.FLOATING:
            return dtypes.promote_with_scalar(major, minor)
    return dtypes.promote(a, b) or a


def _result_shape(x: Operand, *others: Operand | Scalar) -> Shape:
    """If there is none, the operator will say so."""
    shapes = [other.layout.shape for other in others if isinstance(other, Operand)]
    return (broadcast_shape(x.layout.shape, *shapes) if shapes else None) or x.type.layout.shape


def _form(name: str, other: Operand | Scalar) -> str:
    return name + "s" if isinstance(other, Scalar) else name


def _arithmetic(
    name: str, input: Array | Number, other: Array | Number, alphas: tuple[Number, ...], out: Array
) -> Tensor:
    x, y, dtype = _pair(input, other, out)
    scalars = [as_scalar(alpha, "alpha", dtype) for alpha in alphas]
    return compute(_form(name, y), (x, y, *scalars), out, dtype, _result_shape(x, y))


def _arithmetic_(name: str, input: A, other: Array | Number, *alphas: Number, mode: tuple[int, ...] = ()) -> A:
    x = as_operand(input, "input", is_written=True)
    y = _second(other, x)
    run(_form(name, y), x, y, *[as_scalar(alpha, "alpha", x.layout.dtype) for alpha in alphas], *mode)
    return input


def _mode(rounding_mode: RoundingMode) -> int:
    if not isinstance(rounding_mode, str | None) or rounding_mode not in _MODES:
        raise refusal("rounding_mode", rounding_mode, "None, 'trunc' or 'floor'")
    return _MODES.index(rounding_mode)


def div(
    input: Array | Number, other: Array | Number, *, rounding_mode: RoundingMode = None, out: Array = None
) -> Tensor:
    """input / other, left as it is, truncated or floored."""
    mode = _mode(rounding_mode)
    x, y, dtype = _pair(input, other, out)
    if not mode and dtype.category <= Category.INTEGER:
        dtype = F32
    return compute(_form("aclnnDivMod", y), (x, y, mode), out, dtype, _result_shape(x, y))


def div_(input: A, other: Array | Number, *, rounding_mode: RoundingMode = None) -> A:
    return _arithmetic_("aclnnInplaceDivMod", input, other, mode=(_mode(rounding_mode),))


def add(input: Array | Number, other: Array | Number, *, alpha: Number = 1, out: Array = None) -> Tensor:
    """input + alpha * other."""
    return _arithmetic("aclnnAdd", input, other, (alpha,), out)


def add_(input: A, other: Array | Number, *, alpha: Number = 1) -> A:
    return _arithmetic_("aclnnInplaceAdd", input, other, alpha)


def sub(input: Array | Number, other: Array | Number, *, alpha: Number = 1, out: Array = None) -> Tensor:
    """input - alpha * other."""
    return _arithmetic("aclnnSub", input, other, (alpha,), out)


def sub_(input: A, other: Array | Number, *, alpha: Number = 1) -> A:
    return _arithmetic_("aclnnInplaceSub", input, other, alpha)


def mul(input: Array | Number, other: Array | Number, *, out: Array = None) -> Tensor:
    return _arithmetic("aclnnMul", input, other, (), out)


def mul_(input: A, other: Array | Number) -> A:
    return _arithmetic_("aclnnInplaceMul", input, other)


def frac(input: Array, *, out: Array = None) -> Tensor:
    """x - trunc(x)."""
    return _unary("aclnnFrac", input, out)


def frac_(input: A) -> A:
    return _update("aclnnInplaceFrac", input)


def trunc(input: Array, *, out: Array = None) -> Tensor:
    return _unary("aclnnTrunc", input, out)


def trunc_(input: A) -> A:
    return _update("aclnnInplaceTrunc", input)


def floor(input: Array, *, out: Array = None) -> Tensor:
    return _unary("aclnnFloor", input, out)


def floor_(input: A) -> A:
    return _update("aclnnInplaceFloor", input)


def ceil(input: Array, *, out: Array = None) -> Tensor:
    return _unary("aclnnCeil", input, out)


def ceil_(input: A) -> A:
    return _update("aclnnInplaceCeil", input)


def neg(input: Array, *, out: Array = None) -> Tensor:
    return _unary("aclnnNeg", input, out)


def neg_(input: A) -> A:
    return _update("aclnnInplaceNeg", input)


def abs(input: Array, *, out: Array = None) -> Tensor:
    return _unary("aclnnAbs", input, out)


def sign(input: Array, *, out: Array = None) -> Tensor:
    return _unary("aclnnSign", input, out)


def _compare(name: str, input: Array, other: Number, out: Array) -> Tensor:
    x = as_operand(input, "input")
    return compute(name, (x, as_scalar(other, "other", x.layout.dtype)), out, BOOL, x.layout.shape)


def _with_scalar_(name: str, input: A, number: Number, number_name: str) -> A:
    x = as_operand(input, "input", is_written=True)
    run(name, x, as_scalar(number, number_name, x.layout.dtype))
    return input


def lt(input: Array, other: Number, *, out: Array = None) -> Tensor:
    return _compare("aclnnLtScalar", input, other, out)


def lt_(input: A, other: Number) -> A:
    return _with_scalar_("aclnnInplaceLtScalar", input, other, "other")


def gt(input: Array, other: Number, *, out: Array = None) -> Tensor:
    return _compare("aclnnGtScalar", input, other, out)


def gt_(input: A, other: Number) -> A:
    return _with_scalar_("aclnnInplaceGtScalar", input, other, "other")


def eq(input: Array, other: Number, *, out: Array = None) -> Tensor:
    return _compare("aclnnEqScalar", input, other, out)


def eq_(input: A, other: Number) -> A:
    return _with_scalar_("aclnnInplaceEqScalar", input, other, "other")


def where(condition: Array, input: Array | Number, other: Array | Number, *, out: Array = None) -> Tensor:
    """`input` where `condition` is true, else `other`."""
    mask = as_operand(condition, "condition")
    if is_number(input) and is_number(other):
        first = as_scalar(input, "input", BOOL)
        input = wrap(constant(first, dtypes.promote_with_scalar(BOOL, first.dtype), home_of(condition, out)))
    x, y, dtype = _pair(input, other, condition, out)
    if isinstance(y, Scalar):
        y, _ = _beside(other, "other", x, (condition, out))
    return compute("aclnnSWhere", (mask, x, y), out, dtype, _result_shape(mask, x, y))


def masked_fill_(input: A, mask: Array, value: Array | Number) -> A:
    """Stores `value`, a number or a 0-dim tensor, wherever the broadcast `mask` is true."""
    x, flags = as_operand(input, "input", is_written=True), as_operand(mask, "mask")
    if is_number(value):
        run("aclnnInplaceMaskedFillScalar", x, flags, as_scalar(value, "value", x.layout.dtype))
    else:
        run("aclnnInplaceMaskedFillTensor", x, flags, as_operand(value, "value"))
    return input


def fill_(input: A, value: Number) -> A:
    return _with_scalar_("aclnnInplaceFillScalar", input, value, "value")


def copy_(input: A, src: Array) -> A:
    """Copies `src`, broadcast and converted."""
    return _update("aclnnInplaceCopy", input, as_operand(src, "src"))


def softmax(input: Array, dim: int, dtype: DTypeLike = None, *, out: Array = None) -> Tensor:
    x = as_operand(input, "input")
    result = x.layout.dtype if dtype is None else as_dtype(dtype)
    if widened(result) is not widened(x.layout.dtype) or result.itemsize < x.layout.dtype.itemsize:
        x = run("aclnnCast", x, result.code, new(result, x.layout.shape), device=home_of(out))
    return compute("aclnnSoftmax", (x, as_integer(dim, "dim")), out, result, x.layout.shape)
