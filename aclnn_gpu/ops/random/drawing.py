"""What the operators share that give each element a block of the random stream."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from ...core.dtypes import F32, I32, U64, DType
from ...formula import Value, minimum
from ...formula.philox import Philox
from ...steps import LateScalar, Step, View, mapping
from ..arguments import TensorArgument
from ..declaration import operator
from ..formulas import Forwarded

P = TypeVar("P", bound=Callable[..., list[Step]])


class PhiloxBlock:
    """The four random words of one element."""

    def __init__(self, words: list[Value]) -> None:
        self._words = words

    def integer(self, half: int = 0) -> Value:
        """A random u64, from one half of the block."""
        return self._words[2 * half] << 32 | self._words[2 * half + 1]

    def fraction(self, dtype: DType, half: int = 0) -> Value:
        """A uniform number in [0, 1), with as many bits as f32 or f64 has."""
        if dtype is F32:
            return (self._words[2 * half] >> 8).cast(I32).cast(F32) * 2.0**-24
        return (self.integer(half) >> 11).cast(dtype) * 2.0**-53

    def tail(self, dtype: DType) -> Value:
        """A uniform number in (0, 1) that is fine near 0, where a logarithm needs it."""
        high, low = ((word >> 1).cast(I32) for word in self._words[:2])
        below_one = 1 - 2.0 ** (-24 if dtype is F32 else -53)
        return minimum(high.cast(dtype) * 2.0**-31 + (low | 1).cast(dtype) * 2.0**-62, below_one)


class Source(NamedTuple):
    """A call's seed and offset."""

    seed: LateScalar | View
    offset: LateScalar
    more_offset: View | None = None

    def mapping(
        self, formula: Callable[..., Any], outs: list[View], *arguments: Hashable, at: View | None = None
    ) -> Step:
        """A Map whose formula first gets a PhiloxBlock: the one that `at` numbers, or else the element's own."""
        return mapping(_drawn, outs, formula, at or View.ordinals(outs[0].shape), *self, *arguments)


def _drawn(
    formula: Callable[[PhiloxBlock, *Forwarded], Any],
    number: Value,
    seed: Value,
    offset: Value,
    more_offset: Value | None,
    *arguments: *Forwarded,
) -> Any:
    if more_offset is not None:
        offset = offset.view(U64) + more_offset.view(U64)
    return formula(PhiloxBlock(Philox(seed, offset).block(number)), *arguments)


def filler(name: str, parameters: str, integer: str = "int64_t") -> Callable[[P], P]:
    """Declares aclnnInplace`name`, and its twin whose seed and offset are tensors.

    The planner gets selfRef, a Source, and the two `parameters`. Seeds and offsets have the C type `integer`.
    """

    def declare(planner: P) -> P:
        def from_numbers(
            self: TensorArgument, first: LateScalar, second: LateScalar, seed: LateScalar, offset: LateScalar
        ) -> list[Step]:
            return planner(self, Source(seed, offset), first, second)

        def from_tensors(
            self: TensorArgument,
            first: LateScalar,
            second: LateScalar,
            seed_tensor: TensorArgument,
            offset_tensor: TensorArgument,
            offset: LateScalar,
        ) -> list[Step]:
            seed, more_offset = (tensor.view.permuted([]) for tensor in (seed_tensor, offset_tensor))
            return planner(self, Source(seed, offset, more_offset), first, second)

        from_numbers.__doc__ = planner.__doc__
        from_tensors.__doc__ = f"Inplace{name}, from a seed and offset in device memory.\n\nSee aclnnInplace{name}."
        for suffix, state, function in (
            ("", f"{integer} seed", from_numbers),
            ("Tensor", "const aclTensor *seedTensor, const aclTensor *offsetTensor", from_tensors),
        ):
            operator(
                f"Inplace{name}{suffix}",
                f"const aclTensor *selfRef, {parameters}, {state}, {integer} offset",
                family=name.lower(),
                varying="from to seed offset",
                overwrites=True,
            )(function)
        return planner

    return declare
