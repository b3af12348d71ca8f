"""Dropout, with masks of one bit per element."""

import math

from ...core import dtypes
from ...core.division import round_up
from ...core.dtypes import F32, U8, U32, DType
from ...core.layout import Shape, require_short
from ...core.scalars import Scalar
from ...core.status import AclError, Status, invalid
from ...formula import Value, where
from ...steps import LateScalar, RandomBits, Step, View, copy, dense_input, dense_output, fill, mapping
from ...steps.kinds import NO_SEED
from ..arguments import TensorArgument
from ..checks import (
    require_castable,
    require_dtypes,
    require_exact_dtype,
    require_random_state,
    require_rank_within_limit,
    require_same_shape,
)
from ..declaration import operator
from ..support import A2_ON, BUT_310, FLOATS, Support
from .bounds import DIGITS

SUPPORT = FLOATS.on(*A2_ON)
_OF_WHOLE = FLOATS.on(*BUT_310)

_BITS_PER_BLOCK = 128
_EPSILON = 2.0**-52


def mask_bytes(shape: Shape) -> int:
    return round_up(math.prod(shape), _BITS_PER_BLOCK) // 8


@operator(
    "DropoutGenMaskV2Tensor",
    "const aclIntArray *shape, double prob, const aclTensor *seedTensor, const aclTensor *offsetTensor, "
    "int64_t offset, aclDataType probDataType, aclTensor *out",
    SUPPORT,
    family="dropout_gen_mask",
    varying="seed offset",
    takes_any_format=True,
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
    """A dropout mask of one bit per element, 1 to keep, from a seed and offset in device memory."""
    prob_dtypes, state = SUPPORT.here, require_random_state(seed, base_offset)
    return _generate(prob_dtypes, shape, prob, state, NO_SEED, offset, prob_dtype_code, out)


@operator(
    "DropoutGenMaskV2",
    "const aclIntArray *shape, double prob, int64_t seed, int64_t offset, aclDataType probDataType, aclTensor *out",
    FLOATS,
    family="dropout_gen_mask",
    varying="seed offset",
)
def dropout_gen_mask_v2(
    shape: Shape, prob: LateScalar, seed: LateScalar, offset: LateScalar, prob_dtype_code: int, out: TensorArgument
) -> list[Step]:
    """DropoutGenMaskV2Tensor, with the seed and offset as numbers."""
    return _generate(FLOATS.here, shape, prob, (), seed, offset, prob_dtype_code, out)


@operator(
    "DropoutGenMask",
    "const aclIntArray *shape, double prob, int64_t seed, int64_t offset, aclTensor *out",
    Support((F32,)),
    family="dropout_gen_mask",
    varying="seed offset",
)
def dropout_gen_mask(
    shape: Shape, prob: LateScalar, seed: LateScalar, offset: LateScalar, out: TensorArgument
) -> list[Step]:
    """DropoutGenMaskV2 with `prob` in f32."""
    return dropout_gen_mask_v2(shape, prob, seed, offset, F32.code, out)


def _generate(
    prob_dtypes: tuple[DType, ...],
    shape: Shape,
    prob: LateScalar,
    state: tuple[View, ...],
    seed: Scalar | LateScalar,
    offset: LateScalar,
    prob_dtype_code: int,
    out: TensorArgument,
) -> list[Step]:
    require_exact_dtype(U8, out)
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
    prob_dtype = dtypes.from_code(prob_dtype_code)
    if prob_dtype not in prob_dtypes:
        raise AclError(
            Status.ACLNN_ERR_INNER_NULLPTR,
            f"probDataType is {prob_dtype}; it must be one of {', '.join(map(str, prob_dtypes))}",
        )

    dense, afterwards = dense_output(out.view)
    return [draw_mask(dense, prob, prob_dtype, state, seed, offset), *afterwards]


def require_probability(prob: float, name: str = "prob") -> None:
    if not 0 <= prob <= 1:
        raise invalid(f"{name} is {prob}; it must be from 0 to 1")


def require_whole_block(offset: int) -> None:
    if offset % 4:
        raise invalid(f"offset is {offset}; it must be a multiple of 4")


def _certainty(prob: float, name: str = "prob") -> bool | None:
    """True if all are dropped, and False if none is."""
    require_probability(prob, name)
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
    FLOATS,
)
def dropout_do_mask(self: TensorArgument, mask: TensorArgument, prob: LateScalar, out: TensorArgument) -> list[Step]:
    """Applies a dropout mask: zero where its bit is 0, else scaled by 1 / (1 - prob)."""
    out.suggest(shape=self.shape)
    if not (self.size and mask.size):
        return []
    return _apply(self, mask, out, prob.decide(_certainty), _scale(prob, self.dtype))


@operator(
    "DropoutBackward", "const aclTensor *gradOutput, const aclTensor *mask, double scale, aclTensor *out", _OF_WHOLE
)
def dropout_backward(
    gradient: TensorArgument, mask: TensorArgument, scale: LateScalar, out: TensorArgument
) -> list[Step]:
    """DropoutDoMask, given the scale."""
    require_dtypes(_OF_WHOLE.here, gradient, out)
    return _apply(gradient, mask, out, scale.decide(_certainty_of_scale), scale.to(F32))


def _certainty_of_scale(scale: float) -> bool | None:
    if not (scale == 0 or scale >= 1):
        raise invalid(f"scale is {scale}; it must be 0, or at least 1")
    return None if scale > 1 else not scale


@operator(
    "Dropout",
    "const aclTensor *input, double p, bool train, int64_t seed, int64_t offset, aclTensor *out, aclTensor *maskOut",
    _OF_WHOLE,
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
    """DropoutGenMask and DropoutDoMask in one."""
    mask.suggest(U8, (mask_bytes(x.shape),))
    require_dtypes(_OF_WHOLE.here, x, out)
    require_dtypes([U8], mask)
    certainty = prob.decide(lambda p: _certainty(p, "p"))
    applying = _apply(x, mask, out, certainty if trains else False, _scale(prob, F32))
    if certainty is not None or not trains:
        return applying
    return _generate((F32,), x.shape, prob, (), seed, offset, F32.code, mask) + applying


@operator(
    "DropoutV3",
    "const aclTensor *input, const aclTensor *optionalNoiseShape, double p, int64_t seed, int64_t offset, "
    "aclTensor *out, aclTensor *maskOut",
    SUPPORT,
    optional="optionalNoiseShape",
    varying="seed offset",
)
def dropout_v3(
    x: TensorArgument,
    noise_shape: TensorArgument | None,
    prob: LateScalar,
    seed: LateScalar,
    offset: LateScalar,
    out: TensorArgument,
    mask: TensorArgument,
) -> list[Step]:
    """Dropout, while training."""
    require_dtypes(SUPPORT.here, x)
    if noise_shape:
        raise invalid(f"optionalNoiseShape has shape {list(noise_shape.shape)}; it is reserved, and must be NULL")
    offset.decide(require_whole_block)
    return dropout(x, prob, True, seed, offset, out, mask)


def _scale(prob: LateScalar, dtype: DType) -> LateScalar:
    return prob.derive(lambda p: 1 - p, dtype).derive(lambda kept: 1 / kept if kept else math.inf, F32)


def _apply(
    x: TensorArgument, mask: TensorArgument, out: TensorArgument, certainty: bool | None, scale: LateScalar
) -> list[Step]:
    require_dtypes(FLOATS.here, x)
    require_dtypes(dtypes.STANDARD, out)
    require_castable(x.name, x.dtype, out)
    require_dtypes([U8], mask)
    require_same_shape(out, x)
    require_rank_within_limit(mask)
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
