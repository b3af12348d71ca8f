"""Scalars and arrays of integers that may change from call to call, so that a plan does not depend on them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from ..core.dtypes import I64, PART_OF, UNSIGNED_OF_SIZE, DType
from ..core.scalars import Number, Scalar, reader, writer

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)
Arguments = Sequence[Any]  # all of a call's


class Guard(NamedTuple):
    """A plan serves the calls of which `ask` gives `answer`."""

    ask: Callable[[Arguments], Hashable]
    answer: Hashable


class Planning(NamedTuple):
    """The call for which a plan is being made, and what the plan has come to depend on."""

    arguments: Arguments
    guards: list[Guard]


class Late:
    """A value that a planner does not see. It gives functions, which are applied to the value of each call."""

    __slots__ = ("_planning",)
    _planning: Planning

    def _finder(self) -> Callable[[Arguments], Any]:
        raise NotImplementedError

    def _asker(self, function: Callable[..., T], others: Sequence["Late"]) -> Callable[[Arguments], T]:
        find, more = self._finder(), [other._finder() for other in others]
        if more:
            return lambda arguments: function(find(arguments), *[finder(arguments) for finder in more])
        return lambda arguments: function(find(arguments))

    def derive(self, function: Callable[..., Number], dtype: DType, *others: "Late") -> "LateScalar":
        """`function` of the value and those of `others`, found again for each call. It must not fail."""
        ask, write = self._asker(function, others), writer(dtype)
        return LateScalar(self._planning, dtype, lambda arguments: write(ask(arguments)))

    def derive_array(self, function: Callable[..., Sequence[int]], length: int, *others: "Late") -> "LateIntegers":
        """The `length` integers that `function` gives for the value and those of `others`. It must not fail."""
        find_sources = self._asker(lambda *values: values, others)
        latest: tuple[Any, Sequence[int]] = (None, ())

        def find(arguments: Arguments) -> Sequence[int]:
            nonlocal latest  # each member asks, and the function is to run once for all of them
            sources, (earlier, members) = find_sources(arguments), latest
            if sources != earlier:
                members = function(*sources)
            latest = sources, members
            return members

        return LateIntegers(self._planning, length, find)

    def decide(self, function: Callable[..., H], *others: "Late") -> H:
        """`function` of the value and those of `others`, now. It may refuse the call, by raising.

        Each answer gets a plan of its own, so there must be few.
        """
        ask = self._asker(function, others)
        answer = ask(self._planning.arguments)
        self._planning.guards.append(Guard(ask, answer))
        return answer


class LateScalar(Late):
    """A planner sees its dtype, and not its value. It has the methods of a Scalar."""

    __slots__ = ("_value", "dtype", "find_bits")

    def __init__(
        self,
        planning: Planning,
        dtype: DType,
        find_bits: Callable[[Arguments], int],
        find_value: Callable[[Arguments], Number] | None = None,
    ) -> None:
        self._planning, self.dtype, self.find_bits, self._value = planning, dtype, find_bits, find_value

    @classmethod
    def of_scalar(cls, planning: Planning, position: int) -> "LateScalar":
        return cls(planning, planning.arguments[position].dtype, lambda arguments: arguments[position].bits)

    @classmethod
    def of_member(cls, planning: Planning, position: int, member: int) -> "LateScalar":
        return cls(planning, planning.arguments[position][member].dtype, lambda given: given[position][member].bits)

    @classmethod
    def of_number(cls, planning: Planning, position: int, dtype: DType) -> "LateScalar":
        write = writer(dtype)
        return cls(planning, dtype, lambda arguments: write(arguments[position]), lambda given: given[position])

    def _finder(self) -> Callable[[Arguments], Any]:
        read, find_bits = reader(self.dtype), self.find_bits
        return self._value or (lambda arguments: read(find_bits(arguments)))

    def to(self, dtype: DType) -> "LateScalar":
        if dtype is self.dtype:
            return self
        read, write, find_bits = reader(self.dtype), writer(dtype), self.find_bits
        return LateScalar(self._planning, dtype, lambda arguments: write(read(find_bits(arguments))))

    def parts(self) -> tuple["LateScalar", ...]:
        if not (part := PART_OF.get(self.dtype)):
            return (self,)
        find_bits, width = self.find_bits, part.bits
        real = LateScalar(self._planning, part, lambda arguments: find_bits(arguments) % 2**width)
        return real, LateScalar(self._planning, part, lambda arguments: find_bits(arguments) >> width)

    def as_unsigned(self) -> "LateScalar":
        return LateScalar(self._planning, UNSIGNED_OF_SIZE[self.dtype.itemsize], self.find_bits)


class LateIntegers(Late):
    """An array of int64s. A planner sees its length, and the functions that it gives get a sequence of ints."""

    __slots__ = ("_find", "_length")

    def __init__(self, planning: Planning, length: int, find: Callable[[Arguments], Sequence[int]]) -> None:
        self._planning, self._length, self._find = planning, length, find

    @classmethod
    def of_array(cls, planning: Planning, position: int) -> "LateIntegers":
        return cls(planning, len(planning.arguments[position]), lambda arguments: arguments[position])

    def _finder(self) -> Callable[[Arguments], Sequence[int]]:
        return self._find

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> LateScalar:
        find, place = self._find, range(self._length)[index]
        return LateScalar(self._planning, I64, lambda arguments: find(arguments)[place] % 2**64)

    def __iter__(self) -> Iterator[LateScalar]:
        return (self[index] for index in range(self._length))


def bits_of(scalar: Scalar | LateScalar) -> int | LateScalar:
    """As an argument of a launch."""
    return scalar.bits if isinstance(scalar, Scalar) else scalar


def bits_in(scalar: Scalar | LateScalar, arguments: Arguments) -> int:
    return scalar.bits if isinstance(scalar, Scalar) else scalar.find_bits(arguments)
