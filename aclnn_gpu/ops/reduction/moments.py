"""Variances and standard deviations."""

from collections.abc import Sequence

from ...core.dtypes import F32
from ...core.scalars import Scalar
from ...formula import Value, sqrt
from ...steps import LateScalar, Step
from ..arguments import TensorArgument
from ..declaration import operator
from ..formulas import mean_and_squares
from ..optional import MaybeTensor
from ..slices import Slices

_OVER = "const aclTensor *self, const aclIntArray *dim"


@operator("Var", f"{_OVER}, bool unbiased, bool keepdim, aclTensor *out", optional="dim")
def var(
    self: TensorArgument, dims: Sequence[int] | None, is_unbiased: bool, keeps: bool, out: TensorArgument
) -> list[Step]:
    """The variance over some dimensions; over all, if none is named.

    It is computed in f32, from the deviations about the mean. The divisor is the number of elements less the
    correction, which `unbiased` makes 1. If the correction is that number or more, the result is inf or NaN.
    """
    slices = Slices.over(self, "dim", dims, keeps)
    return _spread(slices, Scalar.of(max(slices.length - is_unbiased, 0), F32), False, out)


def _spread(
    slices: Slices,
    divisor: Scalar | LateScalar,
    takes_root: bool,
    out: TensorArgument,
    mean: MaybeTensor = None,
) -> list[Step]:
    exactly = not takes_root  # CANN checks the shapes of variances alone
    results = [slices.results(out, exactly), slices.results(mean, exactly) if mean else None]
    return slices.reduce(_spread_and_mean, results, slices.count, divisor, takes_root)


def _spread_and_mean(x: Value, count: Value, divisor: Value, takes_root: bool) -> list[Value]:
    mean, squares = mean_and_squares(x, count)
    variance = squares / divisor
    return [sqrt(variance) if takes_root else variance, mean]


def _declare(name: str, outputs: str, summary: str, family: str | None = None, qualifier: str = "") -> None:
    def plan(
        self: TensorArgument,
        dims: Sequence[int] | None,
        correction: LateScalar,
        keeps: bool,
        out: TensorArgument,
        mean: MaybeTensor = None,
    ) -> list[Step]:
        slices = Slices.over(self, "dim", dims, keeps)
        length = slices.length
        divisor = correction.derive(lambda value: max(length - value, 0), F32)
        return _spread(slices, divisor, name.startswith("Std"), out, mean)

    plan.__doc__ = f"{summary} over some dimensions, with the count lessened by the correction.\n\nSee aclnnVar."
    parameters = f"{_OVER}, {qualifier}int64_t correction, bool keepdim, {outputs}"
    operator(name, parameters, family=family, optional="dim", varying="correction")(plan)


_declare("VarCorrection", "aclTensor *out", "The variance", family="var")
_declare("VarMean", "aclTensor *varOut, aclTensor *meanOut", "The variance and the mean")
_declare("Std", "aclTensor *out", "The standard deviation", qualifier="const ")
_declare("StdMeanCorrection", "aclTensor *stdOut, aclTensor *meanOut", "The standard deviation and the mean")
