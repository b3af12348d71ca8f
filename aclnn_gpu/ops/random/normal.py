"""Normal and exponential variates."""

import itertools
import math

from ...core.dtypes import F32, F64, DType
from ...core.status import invalid
from ...formula import Value, cos, log, sqrt
from ...steps import LateScalar, Step
from ..arguments import TensorArgument
from ..checks import require_common_shape, require_exact_shape
from ..declaration import operator
from .drawing import PhiloxBlock, Source, filler


@filler("Normal", "float mean, float std")
def normal(
    out: TensorArgument, source: Source, mean: TensorArgument | LateScalar, std: TensorArgument | LateScalar
) -> list[Step]:
    """Fills with normal variates.

    docs/random.md defines the numbers.
    """
    moments = [x if isinstance(x, LateScalar) else x.view for x in (mean, std)]
    return [source.mapping(_normal, [out.view], *moments, F64 if out.dtype is F64 else F32)]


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
    """Normal variates with the given means and standard deviations.

    This works here on the products listed below, although the vendor's page names only the Ascend 950.
    """
    tensors = [x for x in (mean, std) if isinstance(x, TensorArgument)]
    if tensors:
        require_exact_shape(out, require_common_shape(*tensors))
    return normal(out, Source(seed, offset), mean, std)


_FORMS = {"Float": "float ", "Tensor": "const aclTensor *"}
for _mean, _std in itertools.product(_FORMS, repeat=2):
    operator(
        f"Normal{_mean}{_std}",
        f"{_FORMS[_mean]}mean, {_FORMS[_std]}std, int64_t seed, int64_t offset, aclTensor *out",
        family="normal_out",
        varying="seed offset",
    )(_normal_of)


@operator(
    "SimThreadExponential",
    "aclTensor *selfRef, int64_t count, double lambda, int64_t seed, int64_t offset",
    varying="seed offset",
    overwrites=True,
)
def exponential(self: TensorArgument, count: int, rate: LateScalar, seed: LateScalar, offset: LateScalar) -> list[Step]:
    """Fills with exponential variates of a given rate.

    docs/random.md defines the numbers.
    """
    if count != self.size:
        raise invalid(f"count is {count}; it must be the number of elements of selfRef, {self.size}")
    return [Source(seed, offset).mapping(_exponential, [self.view], rate.to(F32))]


def _exponential(block: PhiloxBlock, rate: Value) -> Value:
    return -log(block.tail(F32)) / rate
