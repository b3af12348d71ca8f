"""Dropout, with masks of one bit per element."""

import math

from ..core import dtypes
from ..core.division import round_up
from ..core.dtypes import BF16, BIT, F16, F32, F64, U8, DType
from ..core.layout import Shape, require_short
from ..core.scalars import Scalar
from ..core.soc import Product
from ..core.status import AclError, Status, invalid
from ..core.steps import Map, RandomBits, Step, View, copy, dense_input, dense_output, fill
from .checks import (
    TensorArgument,
    require_castable,
    require_dtype,
    require_dtypes,
    require_probability,
    require_public_format,
    require_random_state,
    require_rank_within_limit,
    require_same_shape,
)
from .declaration import Support, operator

SUPPORT = Support((F16, BF16, F32), (Product.A2, Product.A3))
EVERYWHERE = Support(SUPPORT.dtypes)

_FRACTION_BITS = {F16: 10, BF16: 7, F32: 23}
_BITS_PER_BLOCK = 128
_EPSILON = 2.0**-52


def mask_bytes(shape: Shape) -> int:
    return round_up(math.prod(shape), _BITS_PER_BLOCK) // 8


@operator(
    "DropoutGenMaskV2Tensor",
    "const aclIntArray *shape, double prob, const aclTensor *seedTensor, const aclTensor *offsetTensor, "
    "int64_t offset, aclDataType probDataType, aclTensor *out",
    family="dropout_gen_mask",
    support=SUPPORT,
)
def dropout_gen_mask_v2_tensor(
    shape: Shape,
    prob: float,
    seed: TensorArgument,
    base_offset: TensorArgument,
    offset: int,
    prob_dtype_code: int,
    out: TensorArgument,
) -> list[Step]:
    """A dropout mask of one bit per element, 1 to keep, from a seed and offset in device memory."""
    prob_dtypes, state = SUPPORT.here(), require_random_state(seed, base_offset)
    return _generate(prob_dtypes, shape, prob, state, 0, offset, prob_dtype_code, out)


@operator(
    "DropoutGenMaskV2",
    "const aclIntArray *shape, double prob, int64_t seed, int64_t offset, aclDataType probDataType, aclTensor *out",
    family="dropout_gen_mask",
    support=EVERYWHERE,
)
def dropout_gen_mask_v2(
    shape: Shape, prob: float, seed: int, offset: int, prob_dtype_code: int, out: TensorArgument
) -> list[Step]:
    """DropoutGenMaskV2Tensor, with the seed and offset as numbers."""
    return _generate(EVERYWHERE.here(), shape, prob, (), seed, offset, prob_dtype_code, out)


@operator(
    "DropoutGenMask",
    "const aclIntArray *shape, double prob, int64_t seed, int64_t offset, aclTensor *out",
    family="dropout_gen_mask",
    support=Support((F32,)),
)
def dropout_gen_mask(shape: Shape, prob: float, seed: int, offset: int, out: TensorArgument) -> list[Step]:
    """DropoutGenMaskV2 with `prob` in f32."""
    return dropout_gen_mask_v2(shape, prob, seed, offset, F32.code, out)


def _generate(
    prob_dtypes: tuple[DType, ...],
    shape: Shape,
    prob: float,
    state: tuple[View, ...],
    seed: int,
    offset: int,
    prob_dtype_code: int,
    out: TensorArgument,
) -> list[Step]:
    require_dtypes([U8], out)
    require_probability(prob)
    require_short("shape", len(shape))
    if min(shape, default=0) < 0:
        raise invalid(f"shape is {list(shape)}; sizes must not be negative")
    if out.size != mask_bytes(shape):
        raise invalid(f"out has {out.size} elements; for shape {list(shape)} it must have exactly {_needed(shape)}")
    if not out.size or prob <= _EPSILON or prob >= 1 - _EPSILON:
        return [fill(out.view, Scalar(U8, 0xFF if prob <= _EPSILON else 0))]
    prob_dtype = dtypes.from_code(prob_dtype_code)
    if prob_dtype not in prob_dtypes:
        raise AclError(
            Status.ACLNN_ERR_INNER_NULLPTR,
            f"probDataType is {prob_dtype}; it must be one of {', '.join(map(str, prob_dtypes))}",
        )

    dense, afterwards = dense_output(out.view)
    return [_draw_mask(dense, prob, prob_dtype, state, seed, offset), *afterwards]


def _draw_mask(out: View, prob: float, prob_dtype: DType, state: tuple[View, ...], seed: int, offset: int) -> Step:
    levels = 2 ** _FRACTION_BITS[prob_dtype]
    threshold = math.ceil(Scalar.of(prob, prob_dtype).value.real * levels)
    return RandomBits(out, state, seed, offset, bool(state), levels - 1, threshold)


def _needed(shape: Shape) -> str:
    return f"{mask_bytes(shape)} (a bit per element, rounded up to {_BITS_PER_BLOCK} bits)"


@operator(
    "DropoutDoMask",
    "const aclTensor *self, const aclTensor *mask, double prob, aclTensor *out",
    family="dropout_do_mask",
    support=EVERYWHERE,
)
def dropout_do_mask(self: TensorArgument, mask: TensorArgument, prob: float, out: TensorArgument) -> list[Step]:
    """Applies a dropout mask: zero where its bit is 0, else scaled by 1 / (1 - prob)."""
    if not (self.size and mask.size):
        return []
    require_dtypes(EVERYWHERE.here(), self)
    require_dtypes(dtypes.STANDARD, out)
    require_castable("self", self.dtype, out)
    require_dtypes([U8], mask)
    require_probability(prob)
    require_same_shape(out, self)
    require_rank_within_limit(mask)
    if mask.size < mask_bytes(self.shape):
        raise invalid(
            f"mask has {mask.size} elements; for self of shape {list(self.shape)} it needs {_needed(self.shape)}"
        )
    if prob <= _EPSILON:
        return [copy(out.view, self.view)]
    if prob >= 1 - _EPSILON:
        return [fill(out.view, Scalar.of(0, F32))]

    kept = Scalar.of(1 - prob, self.dtype).value.real
    scale = Scalar.of(1 / kept if kept else math.inf, F32)
    bits, steps = dense_input(mask.view)
    rounded = out.view if out.dtype is self.dtype or self.dtype is F32 else View.scratch(self.dtype, self.shape)
    steps.append(Map(rounded, (self.view, bits), "scale_or_zero", (F32, BIT), (scale,)))
    return steps if rounded is out.view else [*steps, copy(out.view, rounded)]


_OF_BERNOULLI = Support(dtypes.STANDARD_REAL, (Product.TRAINING_910, Product.A2, Product.A3))


@operator(
    "InplaceBernoulli",
    "const aclTensor *selfRef, const aclScalar *prob, int64_t seed, int64_t offset",
    family="bernoulli",
    support=_OF_BERNOULLI,
    overwrites=True,
)
def bernoulli(self: TensorArgument, prob: Scalar, seed: int, offset: int) -> list[Step]:
    """Stores 1 with a given probability, else 0."""
    require_dtypes(_OF_BERNOULLI.here(), self)
    require_dtype("prob", prob.dtype, Support((F16, BF16, F32, F64)).here())
    require_probability(chance := prob.value.real)
    if offset % 4:
        raise invalid(f"offset is {offset}; it must be a multiple of 4")
    require_public_format(self)
    require_rank_within_limit(self)
    bits = View.scratch(U8, (mask_bytes(self.shape),))
    return [_draw_mask(bits, 1 - chance, F32, (), seed, offset), Map(self.view, (bits,), "identity", (BIT,))]
