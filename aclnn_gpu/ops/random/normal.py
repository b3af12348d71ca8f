"""Normal and exponential variates."""

import itertools
import math

from ...core.dtypes import F32, DType, widened
from ...core.status import invalid
from ...formula import Value, cos, log, sqrt
from ...steps import LateScalar, Step
from ..arguments import TensorArgument
from ..checks import require_broadcasts_into, require_common_shape, require_dtypes, require_rank_within_limit
from ..declaration import operator
from ..support import A2_ON, ALL_FLOATS, BUT_310, FLOATS
from .drawing import PhiloxBlock, Source, filler

_OF_NORMAL = ALL_FLOATS.on(*BUT_310)
_OF_EXPONENTIAL = FLOATS.on(*A2_ON)


@filler("Normal", "float mean, float std", _OF_NORMAL)
def normal(
    out: TensorArgument, source: Source, mean: TensorArgument | LateScalar, std: TensorArgument | LateScalar
) -> list[Step]:
    """Fills with normal variates."""
    if isinstance(std, LateScalar):
        std.decide(_require_deviation)
    moments = [x if isinstance(x, LateScalar) else x.view for x in (mean, std)]
    return [source.mapping(_normal, [out.view], *moments, widened(out.dtype))]


def _require_deviation(std: float) -> None:
    if not std >= 0:
        raise invalid(f"std is {std}; it must be at least 0")


def _normal(block: PhiloxBlock, mean: Value, std: Value, dtype: DType) -> Value:
    variate = sqrt(-2 * log(block.tail(dtype))) * cos(math.tau * block.fraction(dtype, half=1))
    return mean.cast(dtype) + std.cast(dtype) * variate


def _normal_of(
    mean: TensorArgument | LateScalar,
    std: TensorArgument | LateScalar,
    seed: LateScalar,
    offset: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """Normal variates with the given means and standard deviations."""
    tensors = [x for x in (mean, std) if isinstance(x, TensorArgument)]
    require_dtypes(_OF_NORMAL.here, *tensors, out)
    out.suggest(shape=require_common_shape(*tensors) if tensors else None)
    require_rank_within_limit(out)
    for tensor in tensors:
        require_broadcasts_into(tensor, out)
    return normal(out, Source(seed, offset), mean, std)


_FORMS = {"Float": "float ", "Tensor": "const aclTensor *"}
for _mean, _std in itertools.product(_FORMS, repeat=2):
    operator(
        f"Normal{_mean}{_std}",
        f"{_FORMS[_mean]}mean, {_FORMS[_std]}std, int64_t seed, int64_t offset, aclTensor *out",
        _OF_NORMAL,
        family="normal_out",
        varying="seed offset",
    )(_normal_of)


@operator(
    "SimThreadExponential",
    "aclTensor *selfRef, int64_t count, double lambda, int64_t seed, int64_t offset",
    _OF_EXPONENTIAL,
    varying="seed offset",
    overwrites=True,
)
def exponential(self: TensorArgument, count: int, rate: LateScalar, seed: LateScalar, offset: LateScalar) -> list[Step]:
    """Fills with exponential variates of a given rate."""
    require_dtypes(_OF_EXPONENTIAL.here, self)
    require_rank_within_limit(self)
    rate.decide(_require_rate)
    if count != self.size:
        raise invalid(f"count is {count}; it must be the number of elements of selfRef, {self.size}")
    return [Source(seed, offset).mapping(_exponential, [self.view], rate.to(F32))]


def _require_rate(rate: float) -> None:
    if not rate > 0:
        raise invalid(f"lambda is {rate}; it must be above 0")


def _exponential(block: PhiloxBlock, rate: Value) -> Value:
    return -log(block.tail(F32)) / rate
