"""Dropout, with masks of one bit per element."""

import math

from ...core import dtypes
from ...core.division import round_up
from ...core.dtypes import BF16, F16, F32, U8, U32, DType
from ...core.layout import Shape, require_short
from ...core.scalars import Scalar
from ...core.settings import product
from ...core.status import AclError, Status, invalid
from ...formula import Value, where
from ...steps import LateScalar, RandomBits, Step, View, copy, dense_input, dense_output, fill, mapping
from ...steps.kinds import NO_SEED
from ..arguments import TensorArgument
from ..checks import (
    require_same_shape,
)
from ..declaration import operator
from .bounds import DIGITS

_BITS_PER_BLOCK = 128
_EPSILON = 2.0**-52


def mask_bytes(shape: Shape) -> int:
    return round_up(math.prod(shape), _BITS_PER_BLOCK) // 8


@operator(
    "DropoutGenMaskV2Tensor",
    "const aclIntArray *shape, double prob, const aclTensor *seedTensor, const aclTensor *offsetTensor, "
    "int64_t offset, aclDataType probDataType, aclTensor *out",
    family="dropout_gen_mask",
    varying="seed offset",
)
def dropout_gen_mask_v2_tensor(
    shape: Shape,
    prob: LateScalar,
    seed: TensorArgument,
    base_offset: TensorArgument,
    offset: LateScalar,
    prob_dtype_code: int,
    out: TensorArgument,
) -> list[Step]:
    """A dropout mask of one bit per element, 1 to keep, from a seed and offset in device memory.

    `prob` is the probability of dropping an element. `out` is u8, and must have exactly enough bytes for a bit for each
    element of `shape`, rounded up to a multiple of 128 bits.

    `seedTensor` and `offsetTensor` hold one 64-bit integer each. They are read on the device, when the stream reaches
    the call, and are never changed. docs/random.md defines the bits.
    """
    state = (seed.view, base_offset.view)
    return _generate(shape, prob, state, NO_SEED, offset, prob_dtype_code, out)


@operator(
    "DropoutGenMaskV2",
    "const aclIntArray *shape, double prob, int64_t seed, int64_t offset, aclDataType probDataType, aclTensor *out",
    family="dropout_gen_mask",
    varying="seed offset",
)
def dropout_gen_mask_v2(
    shape: Shape, prob: LateScalar, seed: LateScalar, offset: LateScalar, prob_dtype_code: int, out: TensorArgument
) -> list[Step]:
    """DropoutGenMaskV2Tensor, with the seed and offset as numbers.

    For the same seed and offset, the bits are the same. See aclnnDropoutGenMaskV2Tensor.
    """
    return _generate(shape, prob, (), seed, offset, prob_dtype_code, out)


@operator(
    "DropoutGenMask",
    "const aclIntArray *shape, double prob, int64_t seed, int64_t offset, aclTensor *out",
    family="dropout_gen_mask",
    varying="seed offset",
)
def dropout_gen_mask(
    shape: Shape, prob: LateScalar, seed: LateScalar, offset: LateScalar, out: TensorArgument
) -> list[Step]:
    """DropoutGenMaskV2 with `prob` in f32.

    For the same seed and offset, the bits are the same. See aclnnDropoutGenMaskV2Tensor.
    """
    return dropout_gen_mask_v2(shape, prob, seed, offset, F32.code, out)


def _generate(
    shape: Shape,
    prob: LateScalar,
    state: tuple[View, ...],
    seed: Scalar | LateScalar,
    offset: LateScalar,
    prob_dtype_code: int,
    out: TensorArgument,
) -> list[Step]:
    out.suggest(U8)
    certainty = prob.decide(_certainty)
    require_short("shape", len(shape))
    if min(shape, default=0) < 0:
        raise invalid(f"shape is {list(shape)}; sizes must not be negative")
    out.suggest(shape=(mask_bytes(shape),))
    if out.size != mask_bytes(shape):
        raise invalid(
            f"{out.name} has {out.size} elements; for shape {list(shape)} it must have exactly {_needed(shape)}"
        )
    if not out.size or certainty is not None:
        return [fill(out.view, Scalar(U8, 0 if certainty else 0xFF))]
    # CANN looks at this only once it has a mask to draw, so the contract cannot hold it.
    prob_dtype, prob_dtypes = dtypes.from_code(prob_dtype_code), (F16, *[BF16] * product().is_a2_or_later, F32)
    if prob_dtype not in prob_dtypes:
        raise AclError(
            Status.ACLNN_ERR_INNER_NULLPTR,
            f"probDataType is {prob_dtype}; it must be one of {', '.join(map(str, prob_dtypes))}",
        )

    dense, afterwards = dense_output(out.view)
    return [draw_mask(dense, prob, prob_dtype, state, seed, offset), *afterwards]


def _certainty(prob: float) -> bool | None:
    """True if all are dropped, and False if none is."""
    return None if _EPSILON < prob < 1 - _EPSILON else prob > _EPSILON


def draw_mask(
    out: View, prob: LateScalar, dtype: DType, state: tuple[View, ...], seed: Scalar | LateScalar, offset: LateScalar
) -> Step:
    levels = 2 ** (DIGITS[dtype] - 1)
    threshold = prob.to(dtype).derive(lambda rounded: math.ceil(rounded * levels), U32)
    return RandomBits((out,), state, seed, offset, bool(state), levels - 1, threshold)


def _needed(shape: Shape) -> str:
    return f"{mask_bytes(shape)} (a bit per element, rounded up to {_BITS_PER_BLOCK} bits)"


@operator(
    "DropoutDoMask",
    "const aclTensor *self, const aclTensor *mask, double prob, aclTensor *out",
)
def dropout_do_mask(self: TensorArgument, mask: TensorArgument, prob: LateScalar, out: TensorArgument) -> list[Step]:
    """Applies a dropout mask: zero where its bit is 0, else scaled by 1 / (1 - prob).

    A bit of 1 gives x * (1 / k), where k is 1 - prob rounded to the dtype of `self`. A bit of 0 gives +0.0, even for
    NaN. `mask` must have at least the bytes that aclnnDropoutGenMask makes, and is not read if `prob` is 0 or 1.
    """
    return _apply(self, mask, out, prob.decide(_certainty), _scale(prob, self.dtype))


@operator("DropoutBackward", "const aclTensor *gradOutput, const aclTensor *mask, double scale, aclTensor *out")
def dropout_backward(
    gradient: TensorArgument, mask: TensorArgument, scale: LateScalar, out: TensorArgument
) -> list[Step]:
    """DropoutDoMask, given the scale."""
    if mask.size > mask_bytes(gradient.shape):
        raise invalid(f"mask has {mask.size} elements; it must have exactly {_needed(gradient.shape)}")
    return _apply(gradient, mask, out, scale.decide(_certainty_of_scale), scale.to(F32))


def _certainty_of_scale(scale: float) -> bool | None:
    return None if scale > 1 else not scale


@operator(
    "Dropout",
    "const aclTensor *input, double p, bool train, int64_t seed, int64_t offset, aclTensor *out, aclTensor *maskOut",
    varying="seed offset",
)
def dropout(
    x: TensorArgument,
    prob: LateScalar,
    trains: bool,
    seed: LateScalar,
    offset: LateScalar,
    out: TensorArgument,
    mask: TensorArgument,
) -> list[Step]:
    """DropoutGenMask and DropoutDoMask in one.

    `maskOut` is not written if `train` is false, or if `p` is 0 or 1.
    """
    mask.suggest(U8, (mask_bytes(x.shape),))
    certainty = prob.decide(_certainty)
    applying = _apply(x, mask, out, certainty if trains else False, _scale(prob, F32))
    if certainty is not None or not trains:
        return applying
    return _generate(x.shape, prob, (), seed, offset, F32.code, mask) + applying


@operator(
    "DropoutV3",
    "const aclTensor *input, const aclTensor *optionalNoiseShape, double p, int64_t seed, int64_t offset, "
    "aclTensor *out, aclTensor *maskOut",
    optional="optionalNoiseShape",
    varying="seed offset",
)
def dropout_v3(
    x: TensorArgument,
    _noise_shape: TensorArgument | None,
    prob: LateScalar,
    seed: LateScalar,
    offset: LateScalar,
    out: TensorArgument,
    mask: TensorArgument,
) -> list[Step]:
    """Dropout, while training.

    This works here on the products listed below, although the vendor's page names only the Ascend 950.
    """
    return dropout(x, prob, True, seed, offset, out, mask)


def _scale(prob: LateScalar, dtype: DType) -> LateScalar:
    return prob.derive(lambda p: 1 - p, dtype).derive(lambda kept: 1 / kept if kept else math.inf, F32)


def _apply(
    x: TensorArgument, mask: TensorArgument, out: TensorArgument, certainty: bool | None, scale: LateScalar
) -> list[Step]:
    require_same_shape(out, x)
    if mask.size < mask_bytes(x.shape):
        raise invalid(
            f"{mask.name} has {mask.size} elements; for {x.name} of shape {list(x.shape)} it needs {_needed(x.shape)}"
        )
    if certainty is not None:
        return [fill(out.view, Scalar.of(0, F32)) if certainty else copy(out.view, x.view)]

    bits, steps = dense_input(mask.view)
    rounded = out.view if out.dtype is x.dtype or x.dtype is F32 else View.scratch(x.dtype, x.shape)
    steps.append(mapping(_scale_or_zero, rounded, x.view, bits.as_bits(x.shape), scale))
    return steps if rounded is out.view else [*steps, copy(out.view, rounded)]


def _scale_or_zero(x: Value, is_kept: Value, scale: Value) -> Value:
    return where(is_kept, x * scale, 0)
