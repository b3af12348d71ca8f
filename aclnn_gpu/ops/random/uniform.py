"""Uniform reals, integers and permutations, and a ReLU with a uniform slope."""

import math

from ...core.dtypes import BOOL, F32, F64, I64, U32, U64, Category, DType, widened
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Table, Value, floor, high_half, where
from ...formula.complex import convert_real
from ...steps import Indexed, Sort, Step, View, Word, mapping
from ..arguments import TensorArgument
from ..checks import require_dtype, require_dtypes, require_same_dtype, require_same_shape, require_shape
from ..declaration import operator
from ..support import BUT_310, BUT_310B, FLOATS, REAL, STANDARD
from .drawing import Block, Source, filler

_OF_RANDPERM = REAL.without(BOOL).on(*BUT_310)
_OF_RRELU = FLOATS.on(*BUT_310)
_LONGEST_PERMUTATION = 2**30
_NOISE = (
    "const aclTensor *self, const aclTensor *noise, const aclScalar *lower, const aclScalar *upper, bool training, "
    "int64_t seed, int64_t offset"
)


@filler("Uniform", "double from, double to", REAL.without(BOOL).on(*BUT_310B), integer="uint64_t")
def uniform(self: TensorArgument, source: Source, low: Word, high: Word) -> list[Step]:
    """Fills with real numbers that are uniform in [from, to)."""
    wide = widened(self.dtype) if self.dtype.category is Category.FLOATING else F64

    def require_interval(low: float, high: float) -> None:
        if not (low <= high and all(math.isfinite(abs(Scalar.of(x, wide).value)) for x in (low, high, high - low))):
            raise invalid(f"from is {low} and to is {high}; they must be in order, and a finite distance apart")

    low.decide(require_interval, high)
    return [source.mapping(_uniform, [self.view], low.to(wide), high.to(wide), self.dtype)]


def _uniform(block: Block, low: Value, high: Value, dtype: DType) -> Value:
    x = low + block.fraction(low.dtype) * (high - low)
    if dtype.category is not Category.FLOATING:
        return floor(where(x < high, x, low))
    rounded, limit = (convert_real(convert_real(value, dtype), low.dtype) for value in (x, high))
    return where(rounded < limit, x, low)


@filler("Random", "int64_t from, int64_t to", STANDARD.on(*BUT_310))
def integers(self: TensorArgument, source: Source, low: Word, high: Word) -> list[Step]:
    """Fills with integers that are uniform in [from, to)."""
    low.decide(_require_choice, high)
    return [source.mapping(_integer, [self.view], low, high)]


def _require_choice(low: int, high: int) -> None:
    if low >= high:
        raise invalid(f"from is {low}; it must be less than to, {high}")


def _integer(block: Block, low: Value, high: Value) -> Value:
    return low + high_half(block.integer(), (high - low).view(U64)).view(I64)


@operator("Randperm", "int64_t n, int64_t seed, int64_t offset, aclTensor *out", _OF_RANDPERM, varying="seed offset")
def permutation(count: int, seed: Word, offset: Word, out: TensorArgument) -> list[Step]:
    """The integers below n, in a random order."""
    out.suggest(I64)
    require_dtypes(_OF_RANDPERM.here, out)
    if not 0 <= count <= _LONGEST_PERMUTATION:
        raise invalid(f"n is {count}; it must be from 0 to 2^30")
    require_shape(out, shape := (count,))
    source, positions = Source(seed, offset), View.positions(shape, 0)
    low_keys, by_low, order, high_keys, by_both = (View.scratch(I64, shape) for _ in range(5))
    return [  # a sort takes 32 bits at a time
        source.mapping(_key, [low_keys], positions, 0),
        Sort((by_low,), (low_keys,), 32, count),
        mapping(_position, order, by_low),
        source.mapping(_key, [high_keys], positions, 32, at=order),
        Sort((by_both,), (high_keys,), 32, count),
        mapping(_origin, out.view.broadcast_to(shape), by_both, Indexed(order, ("the order",))),
    ]


def _key(block: Block, position: Value, first_bit: int) -> Value:
    return (block.integer() >> first_bit).cast(U32).cast(I64) << Sort.POSITION_BITS | position


def _position(key: Value) -> Value:
    return key & (1 << Sort.POSITION_BITS) - 1


def _origin(key: Value, order: Table) -> Value:
    return order[_position(key)]


@operator(
    "RReluWithNoise",
    f"{_NOISE}, aclTensor *out",
    _OF_RRELU,
    family="rrelu_with_noise",
    updates="noise",
    varying="seed offset",
)
def random_relu(
    self: TensorArgument,
    noise: TensorArgument,
    lower: Word,
    upper: Word,
    trains: bool,
    seed: Word,
    offset: Word,
    out: TensorArgument,
) -> list[Step]:
    """A leaky ReLU. In training its slopes are uniform, and go to noise; else they are the mean of that."""
    require_dtypes(_OF_RRELU.here, self)
    require_dtype("lower", lower.dtype, REAL.here)
    require_dtype("upper", upper.dtype, REAL.here)
    require_same_dtype(noise, self)
    require_same_dtype(out, self)
    require_same_shape(out, self, any_rank=True)
    if not trains:
        return [mapping(_leaky, out.view, self.view, lower.derive(lambda low, high: (low + high) / 2, F32, upper))]
    require_same_shape(noise, self, any_rank=True)
    bounds = (lower.to(F32), upper.to(F32))
    return [Source(seed, offset).mapping(_randomly_leaky, [out.view, noise.view], self.view, *bounds, self.dtype)]


@operator(
    "InplaceRReluWithNoise", _NOISE, _OF_RRELU, family="rrelu_with_noise", updates="self noise", varying="seed offset"
)
def random_relu_in_place(
    self: TensorArgument, noise: TensorArgument, lower: Word, upper: Word, trains: bool, seed: Word, offset: Word
) -> list[Step]:
    """RReluWithNoise, in place."""
    return random_relu(self, noise, lower, upper, trains, seed, offset, self)


def _leaky(x: Value, slope: Value) -> Value:
    return where(x > 0, x, x * slope)


def _randomly_leaky(block: Block, x: Value, lower: Value, upper: Value, dtype: DType) -> list[Value]:
    slope = where(x <= 0, convert_real(lower + block.fraction(F32) * (upper - lower), dtype).cast(F32), 1)
    return [x * slope, slope]
