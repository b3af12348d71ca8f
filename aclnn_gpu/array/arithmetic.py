"""The functions behind Tensor's operators, which give an operand where `functions` gives a Tensor."""

from typing import Literal

from ..core.dtypes import F32, Category
from ..core.scalars import Number
from .calls import (
    A,
    Array,
    as_operand,
    compare,
    form,
    operand_or_scalar,
    output,
    pair,
    result_shape,
    unary,
    update,
    with_scalar_,
)
from .dispatch import run
from .storage import StorageView
from .values import as_scalar, refusal

RoundingMode = Literal["trunc", "floor"] | None

_MODES = (None, "trunc", "floor")


def _arithmetic(
    name: str, input: Array | Number, other: Array | Number, alphas: tuple[Number, ...], out: Array
) -> StorageView:
    x, y, dtype = pair(input, other, out)
    scalars = [as_scalar(alpha, "alpha", dtype) for alpha in alphas]
    return run(form(name, y), x, y, *scalars, output(out, dtype, result_shape(x, y)))


def _arithmetic_(name: str, input: A, other: Array | Number, *alphas: Number, mode: tuple[int, ...] = ()) -> A:
    x = as_operand(input, "input", is_written=True)
    y = operand_or_scalar(other, x)
    run(form(name, y), x, y, *[as_scalar(alpha, "alpha", x.layout.dtype) for alpha in alphas], *mode)
    return input


def _mode(rounding_mode: RoundingMode) -> int:
    if rounding_mode is not None and not (isinstance(rounding_mode, str) and rounding_mode in _MODES):
        raise refusal("rounding_mode", rounding_mode, "None, 'trunc' or 'floor'")
    return _MODES.index(rounding_mode)


def div(
    input: Array | Number, other: Array | Number, *, rounding_mode: RoundingMode = None, out: Array = None
) -> StorageView:
    mode = _mode(rounding_mode)
    x, y, dtype = pair(input, other, out)
    if not mode and dtype.category <= Category.INTEGER:
        dtype = F32
    return run(form("aclnnDivMod", y), x, y, mode, output(out, dtype, result_shape(x, y)))


def div_(input: A, other: Array | Number, *, rounding_mode: RoundingMode = None) -> A:
    return _arithmetic_("aclnnInplaceDivMod", input, other, mode=(_mode(rounding_mode),))


def add(input: Array | Number, other: Array | Number, *, alpha: Number = 1, out: Array = None) -> StorageView:
    return _arithmetic("aclnnAdd", input, other, (alpha,), out)


def add_(input: A, other: Array | Number, *, alpha: Number = 1) -> A:
    return _arithmetic_("aclnnInplaceAdd", input, other, alpha)


def sub(input: Array | Number, other: Array | Number, *, alpha: Number = 1, out: Array = None) -> StorageView:
    return _arithmetic("aclnnSub", input, other, (alpha,), out)


def sub_(input: A, other: Array | Number, *, alpha: Number = 1) -> A:
    return _arithmetic_("aclnnInplaceSub", input, other, alpha)


def mul(input: Array | Number, other: Array | Number, *, out: Array = None) -> StorageView:
    return _arithmetic("aclnnMul", input, other, (), out)


def mul_(input: A, other: Array | Number) -> A:
    return _arithmetic_("aclnnInplaceMul", input, other)


def neg(input: Array, *, out: Array = None) -> StorageView:
    return unary("aclnnNeg", input, out)


def abs(input: Array, *, out: Array = None) -> StorageView:
    return unary("aclnnAbs", input, out)


def lt(input: Array, other: Number, *, out: Array = None) -> StorageView:
    return compare("aclnnLtScalar", input, other, out)


def gt(input: Array, other: Number, *, out: Array = None) -> StorageView:
    return compare("aclnnGtScalar", input, other, out)


def eq(input: Array, other: Number, *, out: Array = None) -> StorageView:
    return compare("aclnnEqScalar", input, other, out)


def fill_(input: A, value: Number) -> A:
    return with_scalar_("aclnnInplaceFillScalar", input, value, "value")


def copy_(input: A, src: Array) -> A:
    """Copies `src`, broadcast and converted."""
    return update("aclnnInplaceCopy", input, as_operand(src, "src"))
