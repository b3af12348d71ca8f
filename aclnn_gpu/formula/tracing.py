"""Runs a formula once, on values that only record what is done to them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.dtypes import I64, PART_OF, U64, DType
from .complex import Element, joined, parts
from .value import Value, select

Positions = tuple[int, ...]  # in a list of instructions
Index = Value | tuple[Value, ...]

_CHECK_BITS = 8
_GREATEST_REPORTED = 2 ** (63 - _CHECK_BITS) - 1


class Instruction(NamedTuple):
    primitive: str
    dtype: DType
    operands: Positions
    detail: Any


class Effects(NamedTuple):
    """What a formula decides beside its values."""

    mask: Value | None = None  # whether to store them
    shift: Value | None = None  # how many elements further on
    fault: Value | None = None  # if not 0, for the host


@dataclass(frozen=True, eq=False)
class Formula:
    """A traced function. Tracing is cached, so these compare by identity."""

    instructions: tuple[Instruction, ...]
    parameters: tuple[Positions, ...]  # two each for complex numbers, and none for tables
    results: tuple[Positions, ...]
    effects: tuple[int | None, ...]
    is_partial: bool = False  # whether it may leave some of its outputs unstored, even if no index is bad
    is_masked: bool = False  # whether it may leave some of its results unused, even if no index is bad

    def __call__(self, *arguments: Any) -> list[Any]:
        return self.run(arguments)[0]

    def run(self, arguments: Sequence[Any]) -> tuple[list[Any], Effects]:
        """Repeats the formula on another tracer's values. A table's argument is a function of an offset and a mask."""
        values: dict[int, Value] = {}
        for positions, argument in zip(self.parameters, arguments, strict=True):
            values.update(zip(positions, parts(argument), strict=False))
        tracer = next(iter(values.values())).tracer
        for position, (primitive, dtype, operands, detail) in enumerate(self.instructions):
            if primitive == "load":
                values[position] = arguments[detail](*(values[k] for k in operands))
            elif primitive != "parameter":
                values[position] = tracer.apply(primitive, dtype, *(values[k] for k in operands), detail=detail)
        results = [joined(*(values[k] for k in positions)) for positions in self.results]
        return results, Effects(*(None if k is None else values[k] for k in self.effects))

    def pruned(self) -> "Formula":
        """This formula without the instructions on which nothing depends."""
        roots = [k for positions in (*self.parameters, *self.results, self.effects) for k in positions if k is not None]
        moved = {old: new for new, old in enumerate(sorted(_reachable(self.instructions, roots)))}

        def renumbered(positions: Positions) -> Positions:
            return tuple(moved[k] for k in positions)

        return Formula(
            tuple(self.instructions[k]._replace(operands=renumbered(self.instructions[k].operands)) for k in moved),
            tuple(map(renumbered, self.parameters)),
            tuple(map(renumbered, self.results)),
            tuple(None if k is None else moved[k] for k in self.effects),
            self.is_partial,
        )

    @functools.cached_property
    def addressing(self) -> list[int]:
        """The parameters on which its effects depend."""
        found = _reachable(self.instructions, [position for position in self.effects if position is not None])
        tables = {self.instructions[k].detail for k in found if self.instructions[k].primitive == "load"}
        return [k for k, positions in enumerate(self.parameters) if k in tables or found.intersection(positions)]

    @functools.cached_property
    def used(self) -> set[int]:
        """The parameters on which anything depends. Another may stand for an empty tensor, which must not be read."""
        roots = [k for positions in (*self.results, self.effects) for k in positions if k is not None]
        found = _reachable(self.instructions, roots)
        return {k for k, positions in enumerate(self.parameters) if found.intersection(positions)}

    @functools.cached_property
    def widest(self) -> int:
        """The largest value, in bytes, leaving out addressing. Positions count as 4 until they are computed with."""
        stored = _reachable(self.instructions, [k for positions in self.results for k in positions], "load")
        results = {k for positions in self.results for k in positions}
        values = ((self.instructions[k], k in results) for k in stored)
        return max(4 if x[:2] == ("parameter", I64) and not is_result else x.dtype.itemsize for x, is_result in values)


def _reachable(instructions: Sequence[Instruction], roots: Sequence[int], last: str = "") -> set[int]:
    found = set(roots)
    for position in reversed(range(len(instructions))):
        if position in found and instructions[position].primitive != last:
            found.update(instructions[position].operands)
    return found


class Recorder:
    """The tracer that makes Formulas. Equal instructions are recorded once."""

    def __init__(self) -> None:
        self._positions: dict[Instruction, int] = {}
        self.checks: list[tuple[Value, Value | None]] = []  # whether an index is bad, and what to report then
        self.folds: list[Any] = []

    def apply(self, primitive: str, dtype: DType, *operands: Value, detail: Any = None) -> Value:
        instruction = Instruction(primitive, dtype, tuple(value.handle for value in operands), detail)
        return Value(self, dtype, self._positions.setdefault(instruction, len(self._positions)))

    def parameter(self, dtype: DType) -> Any:
        dtypes = [PART_OF[dtype]] * 2 if dtype in PART_OF else [dtype]
        return joined(*(self.apply("parameter", part, detail=len(self._positions)) for part in dtypes))

    def formula(
        self, parameters: Sequence[Element | None], results: Sequence[Element], effects: Effects | None = None
    ) -> Formula:
        """The formula from `parameters` to `results`, with only the instructions that it needs."""
        groups = (() if x is None else parts(x) for x in (*parameters, *results))
        positions = tuple(tuple(value.handle for value in group) for group in groups)
        places = tuple(None if value is None else value.handle for value in effects or Effects())
        whole = Formula(tuple(self._positions), positions[: len(parameters)], positions[len(parameters) :], places)
        return whole.pruned()

    def guard(self, mask: Value | None, shift: Value | None) -> Effects:
        """The effects that keep elements with a bad index from being stored, and report one."""
        fault = None
        for is_bad, report in self.checks:
            if report is not None:
                fault = select(is_bad if mask is None else is_bad & mask, report, 0 if fault is None else fault)
        for is_bad, _ in self.checks:
            mask = ~is_bad if mask is None else ~is_bad & mask
        return Effects(mask, shift, fault)


@functools.lru_cache(4096)
def trace(function: Callable[..., Any], *dtypes: DType) -> Formula:
    recorder = Recorder()
    parameters = [recorder.parameter(dtype) for dtype in dtypes]
    return recorder.formula(parameters, as_results(function(*parameters)))


def as_results(returned: Element | Sequence[Element]) -> Sequence[Element]:
    return returned if isinstance(returned, Sequence) else [returned]


class Store(NamedTuple):
    """What a formula returns to leave some elements as they are, or to choose where they go."""

    values: Element | Sequence[Element]
    where: Value | None = None
    at: Index | None = None


class Table:
    """A tensor that a formula indexes. There is no way around the check: see `Recorder.guard`."""

    def __init__(
        self, recorder: Recorder, operand: int, dtype: DType, reported: Sequence[bool], first_check: int
    ) -> None:
        """`reported` tells for each dimension whether the host is to hear of a bad index."""
        self._recorder, self._operand, self._dtype = recorder, operand, dtype
        self._reported, self._first_check = reported, first_check
        self.geometry: list[Value] = [recorder.parameter(I64) for _ in range(2 * len(reported))]  # size, stride, ...

    def __getitem__(self, index: Index) -> Value:
        return self._recorder.apply("load", self._dtype, *self.locate(index), detail=self._operand)

    def locate(self, index: Index) -> tuple[Value, Value]:
        """The offset of an index in the table, and whether the index is inside."""
        indices = [i.cast(I64) for i in (index if isinstance(index, tuple) else (index,))]
        offsets, fits = [], []
        for dim, (i, size, stride) in enumerate(zip(indices, self.geometry[::2], self.geometry[1::2], strict=True)):
            offsets.append(i * stride)
            fits.append(i.view(U64) < size.view(U64))
            report = _fault(self._first_check + dim, i) if self._reported[dim] else None
            self._recorder.checks.append((~fits[-1], report))
        return sum(offsets[1:], offsets[0]), functools.reduce(Value.__and__, fits)


def _fault(check: int, index: Value) -> Value:
    shown = select(index > _GREATEST_REPORTED, _GREATEST_REPORTED, index)
    shown = select(index < -_GREATEST_REPORTED, -_GREATEST_REPORTED, shown)
    return shown << _CHECK_BITS | check + 1


def read_fault(fault: int) -> tuple[int, str]:
    """Which check failed, and the index in words."""
    index, check = divmod(fault, 2**_CHECK_BITS)
    return check - 1, f"{index}{' or beyond' * (abs(index) == _GREATEST_REPORTED)}"
