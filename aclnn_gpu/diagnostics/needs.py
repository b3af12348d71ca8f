"""How much of each input a step's results depend on, as far as its formula and its scalars tell."""

import functools
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..core.scalars import Scalar
from ..formula.tracing import Formula, Instruction
from ..steps import Attention, GroupedMatmul, LateScalar, Step
from ..steps.convolving import Windowed
from ..steps.kinds import Map, Matmul, Reduce

IsZero = Callable[[Scalar | LateScalar], bool]


class Need(IntEnum):
    NOTHING = 0  # as of a term whose factor is 0
    PERHAPS = 1  # as of an arm of `where`
    SOME = 2  # as of a table that is read at indices
    ALL = 3


class _Dependencies(NamedTuple):
    """What a value comes from. The first four have a bit for each input, and each of three includes the one before."""

    all: int = 0
    some: int = 0
    perhaps: int = 0
    unchanged: int = 0  # the inputs whose element it may simply be
    scalar: Scalar | LateScalar | None = None  # which it is
    is_zero: bool | None = None  # if that is known, of a constant or a condition


def _input(position: int) -> _Dependencies:
    bit = 1 << position
    return _Dependencies(bit, bit, bit, bit)


def _joined(origins: Iterable[_Dependencies]) -> _Dependencies:
    every = some = perhaps = 0
    for origin in origins:
        every, some, perhaps = every | origin.all, some | origin.some, perhaps | origin.perhaps
    return _Dependencies(every, some, perhaps)


class _Reader:
    """`varying` has a bit for each input that holds the program's data, and not positions or the like."""

    def __init__(self, varying: int, is_zero: IsZero) -> None:
        self._varying, self._is_zero = varying, is_zero

    def read(self, formula: Formula, parameters: Sequence[_Dependencies]) -> _Dependencies:
        """What a formula's results and effects depend on. Parameters past those given come from nothing."""
        given = {k: origin for group, origin in zip(formula.parameters, parameters, strict=False) for k in group}
        values: list[_Dependencies] = []
        for position, instruction in enumerate(formula.instructions):
            operands = [values[k] for k in instruction.operands]
            values.append(given.get(position) or self._apply(instruction, operands, parameters))
        results = [values[k] for group in formula.results for k in group]
        effects = [values[k] for k in formula.effects if k is not None]
        if formula.is_masked:
            results = [self._chosen(effects[0], result, _Dependencies()) for result in results]
        return _joined(results + effects)

    def _apply(
        self, instruction: Instruction, operands: list[_Dependencies], parameters: Sequence[_Dependencies]
    ) -> _Dependencies:
        match instruction.primitive, operands:
            case "constant", _:
                return _Dependencies(is_zero=not instruction.detail)
            case "cast" | "view", [x]:
                return x
            case "select", [condition, a, b]:
                return self._chosen(condition, a, b)
            case "load", _:
                index, table = _joined(operands), parameters[instruction.detail]
                part = table._replace(all=0) if index.perhaps & self._varying else table
                return _joined([index, part])._replace(unchanged=table.unchanged)
            case "equal" | "unequal" as test, [_Dependencies(scalar=scalar), _Dependencies(is_zero=True)] if scalar:
                return _Dependencies(is_zero=self._is_zero(scalar) != (test == "equal"))
        return _joined(operands)

    def _chosen(self, condition: _Dependencies, a: _Dependencies, b: _Dependencies) -> _Dependencies:
        if condition.is_zero is not None:
            return (b if condition.is_zero else a)._replace(scalar=None, is_zero=None)
        either, unchanged = _joined([a, b]), a.unchanged | b.unchanged
        # One arm may go wholly unused if scalars choose, or if data choose among elements that are only moved.
        optional = unchanged if condition.perhaps & self._varying else 0 if condition.perhaps else either.some
        arms = _Dependencies(a.all & b.all, a.some & b.some | either.some & ~optional, either.perhaps)
        return _joined([condition, arms])._replace(unchanged=unchanged)


def needs_of(step: Step, varies: Sequence[bool], is_zero: IsZero) -> list[Need]:
    """How much of each input a step needs. `varies` says which inputs hold the program's data."""
    inputs = list(map(_input, range(len(step.inputs))))
    found = _origin(step, inputs, _Reader(sum(flag << k for k, flag in enumerate(varies)), is_zero))
    return [Need(sum(bits >> k & 1 for bits in found[:3])) for k in range(len(inputs))]


def _origin(step: Step, inputs: list[_Dependencies], reader: _Reader) -> _Dependencies:
    if isinstance(step, GroupedMatmul):  # whose groups may all be empty
        return _joined([_joined(inputs[:-1])._replace(all=0, some=0), inputs[-1]])
    if isinstance(step, Windowed) and not step.reads_whole_image:
        return _joined([inputs[0]._replace(all=0), *inputs[1:]])
    if not isinstance(step, Map | Matmul | Reduce | Attention):
        return _joined(inputs)
    scalars = [_Dependencies(scalar=scalar) for scalar in step.scalars]
    if isinstance(step, Map):
        return reader.read(step.formula, inputs + scalars)
    if isinstance(step, Matmul):
        factors = 2 + step.scale_count
        return reader.read(step.formula, [_joined(inputs[:factors]), *inputs[factors:], *scalars])
    if isinstance(step, Reduce):
        for fold in step.stages.folds:
            inputs = inputs + [reader.read(fold.terms, inputs + scalars)] * len(fold.identity)
        read = functools.partial(reader.read, parameters=inputs + scalars)
        return _joined(map(read, filter(None, (step.stages.spread, step.stages.summary))))
    query, key, value, *others = inputs
    rope_query, rope_key = others[:2] if step.has_rope else (query, key)
    cache, (_, queries, _, keys, before, after, _, _) = _joined([key, value, rope_key]), step.extent
    assert isinstance(queries, int) and isinstance(keys, int) and isinstance(before, int) and isinstance(after, int)
    may_hide_keys = step.terms or step.is_paged or before < 0 or queries + after < keys
    rest = others[2:] if step.has_rope else others
    return _joined([query, rope_query, cache._replace(all=0) if may_hide_keys else cache, *rest])
