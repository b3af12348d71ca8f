"""Uniform reals, integers and permutations."""

import math

from ...core.dtypes import BOOL, F64, I64, U64, Category, DType, widened
from ...core.scalars import Scalar
from ...core.status import declined, invalid
from ...formula import Value, ceil, clamp, floor, high_half, maximum, where
from ...formula.complex import convert_real
from ...steps import MOST_SORTED, LateScalar, Step, View, sort
from ..arguments import TensorArgument
from ..checks import require_shape
from ..declaration import operator
from .bounds import integer_above, integer_below, most_consecutive, require_integers
from .drawing import PhiloxBlock, Source, filler


@filler("Uniform", "double from, double to", integer="uint64_t")
def uniform(self: TensorArgument, source: Source, low: LateScalar, high: LateScalar) -> list[Step]:
    """Fills with real numbers that are uniform in [from, to).

    docs/random.md defines the numbers.
    """
    dtype = self.dtype
    wide = widened(dtype) if dtype.category is Category.FLOATING else F64

    def require_interval(low: float, high: float) -> None:
        if low > high:
            raise invalid(f"from is {low} and to is {high}; they must be in order")
        if not (all(math.isfinite(abs(Scalar.of(x, wide).value)) for x in (low, high, high - low))):
            raise declined(f"from is {low} and to is {high}; they must be a finite distance apart")
        if dtype.category is not Category.FLOATING:
            require_integers(low, math.floor(high) + 1 if low == high else high, dtype)
        elif not all(math.isfinite(abs(Scalar.of(x, dtype).value)) for x in (low, high)):
            raise declined(f"from is {low} and to is {high}; both must be finite in {dtype}")

    low.decide(require_interval, high)
    return [source.mapping(_uniform, [self.view], low.to(wide), high.to(wide), dtype)]


def _uniform(block: PhiloxBlock, low: Value, high: Value, dtype: DType) -> Value:
    x = low + block.fraction(low.dtype) * (high - low)
    if dtype.category is not Category.FLOATING:
        return maximum(floor(where(x < high, x, low)), ceil(low))
    rounded, limit = (convert_real(convert_real(value, dtype), low.dtype) for value in (x, high))
    return where(rounded < limit, x, low)


@filler("Random", "int64_t from, int64_t to")
def integers(self: TensorArgument, source: Source, low: LateScalar, high: LateScalar) -> list[Step]:
    """Fills with integers that are uniform in [from, to).

    docs/random.md defines the numbers.
    """
    dtype = self.dtype

    def require_choice(low: int, high: int) -> None:
        if low >= high:
            raise invalid(f"from is {low}; it must be less than to, {high}")
        require_integers(low, high, dtype)

    low.decide(require_choice, high)
    if dtype is BOOL:  # CANN rounds a real number, so [0, 1) gives both values, as torch_npu's `random_()` expects
        high = high.derive(lambda _: 2, I64)
    if dtype.category <= Category.INTEGER:
        return [source.mapping(_integer, [self.view], low, high)]
    least = low.derive(lambda low: integer_above(low, dtype), I64)
    greatest = high.derive(lambda high: integer_below(high - 1, dtype), I64)
    return [source.mapping(_rounded_inwards, [self.view], low, high, least, greatest)]


def _integer(block: PhiloxBlock, low: Value, high: Value) -> Value:
    return low + high_half(block.integer(), (high - low).view(U64)).view(I64)


def _rounded_inwards(block: PhiloxBlock, low: Value, high: Value, least: Value, greatest: Value) -> Value:
    return clamp(_integer(block, low, high), least, greatest)


@operator("Randperm", "int64_t n, int64_t seed, int64_t offset, aclTensor *out", varying="seed offset")
def permutation(count: int, seed: LateScalar, offset: LateScalar, out: TensorArgument) -> list[Step]:
    """The integers below n, in a random order.

    `n` may be at most 2^30. docs/random.md defines the order.
    """
    out.suggest(I64)
    if count > MOST_SORTED:
        raise declined(f"n is {count}; here it must be at most 2^30")
    if count > (most := most_consecutive(out.dtype)):
        raise declined(f"n is {count}; for out of {out.dtype} it must be at most {most}, or numbers would repeat")
    require_shape(out, shape := (count,))
    keys = View.scratch(U64, shape)
    return [Source(seed, offset).mapping(PhiloxBlock.integer, [keys]), *sort(keys, None, out.view.broadcast_to(shape))]
