"""One loop nest for every Map and Scatter, of any dtypes and rank."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from aclnn_gpu.core.dtypes import I64, DType
from aclnn_gpu.formula import Value, minimum, where
from aclnn_gpu.formula.tracing import Formula

from .code import Code, divide, pieces_in
from .memory import LINE_BYTES, Lanes, Pointer, finish_streaming
from .operands import LoopAxis, Strides, at_outer_index, read_operands
from .primitives import lanes_of

_TABLE_PREFETCH_BYTES = 2048  # a row may be short


class Walk(NamedTuple):
    inner_strides: Strides
    most_lanes: int
    bypasses_cache: bool  # an output that is not also an input is written in whole lines, which need not be read first
    adds: bool


def apply_formula(
    code: Code, formula: Formula, dtypes: tuple[DType, ...], scalar_dtypes: tuple[DType, ...], walk: Walk
) -> None:
    """A unit of work is a tile of the three innermost axes. Own arguments: its three sizes, and the status.

    Between those is a flag, which chains.py clears to keep the output in the cache.
    """
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    (width, height, depth, may_bypass), status, unknown = code.integers(4), code.pointer(I64), (None,) * len(dtypes)
    columns, rows, layers = (LoopAxis(code, known) for known in (walk.inner_strides, unknown, unknown))
    lanes = min(code.lanes_for(formula.widest, registers=2), walk.most_lanes)
    across, down, deep = pieces_in(columns.size, width), pieces_in(rows.size, height), pieces_in(layers.size, depth)
    for unit in code.units():
        rest, column = divide(unit, across)
        rest, row = divide(rest, down)
        block, layer = divide(rest, deep)
        corner = columns.advance(at_outer_index(code, operands, block), column * width)
        count = minimum(width, columns.size - column * width)
        for z in code.range(layer * depth, minimum(layer * depth + depth, layers.size)):
            plane = layers.advance(corner, z)
            for y in code.range(row * height, minimum(row * height + height, rows.size)):
                starts = columns.along(rows.advance(plane, y))
                _Row(code, formula, starts, scalars, status, walk).visit(count, lanes, may_bypass != 0)
    if walk.bypasses_cache:
        finish_streaming(code)


class _Row:
    def __init__(
        self, code: Code, formula: Formula, operands: list[Pointer], scalars: list[Any], status: Pointer, walk: Walk
    ) -> None:
        self._code, self._formula, self._scalars, self._status, self._walk = code, formula, scalars, status, walk
        self._outs, self._inputs = operands[: len(formula.results)], operands[len(formula.results) :]

    def visit(self, count: Value, width: int, may_bypass: Value) -> None:
        code, out, parameters = self._code, self._outs[0], self._formula.parameters
        is_steady = [stride == 0 for stride in self._walk.inner_strides[len(self._outs) :]]
        steady = {
            k: x[0] if k in self._formula.used else code.unused
            for k, x in enumerate(self._inputs)
            if parameters[k] and (is_steady[k] or k not in self._formula.used)
        }
        streams = None
        if self._walk.bypasses_cache:
            streams = may_bypass & (out.address & LINE_BYTES - 1 == 0)
            for other in self._inputs:
                streams &= other.address != out.address
        for lanes in code.vectors(count, width):
            for k, x in enumerate(self._inputs):
                if parameters[k] and self._walk.bypasses_cache:
                    x.prefetch(lanes)
            arguments = [
                steady[k] if k in steady else x[lanes] if parameters[k] else functools.partial(self._look_up, x, lanes)
                for k, x in enumerate(self._inputs)
            ]
            results, (mask, shift, fault) = self._formula.run(arguments + self._scalars)
            if fault is not None and mask is not None:
                # An element with a fault is masked. LLVM moves the making of the report in here, where it is rare.
                with code.when(code.any_lane(lanes.only(~mask, mask.like(False)))):
                    self._report(lanes.only(fault, fault.like(0)))
            outs = self._outs if shift is None else [pointer + shift for pointer in self._outs]
            if mask is None:
                self._store(outs, lanes, results, streams)
            elif lanes_of(mask) == 1:
                with code.when(mask):
                    self._store(outs, lanes, results, streams)
            else:
                out.prefetch(lanes)
                self._store(outs, lanes, [where(mask, x, o[lanes]) for o, x in zip(outs, results, strict=True)], None)

    def _look_up(self, table: Pointer, lanes: Lanes, offset: Value, is_inside: Value) -> Any:
        code = self._code
        if lanes_of(offset, is_inside) > 1:
            mask = is_inside if lanes.mask is None else is_inside & lanes.mask
            return table.load(lanes.positions * table.stride + offset, lanes.width, mask)
        found = code.variable(code.constant(0, table.dtype), lanes.width)
        with code.when(is_inside):
            (table + offset).prefetch(lanes, _TABLE_PREFETCH_BYTES)
            found.value = (table + offset)[lanes]
        return found.value

    def _report(self, faults: Value) -> None:
        (fault,) = self._code.across_lanes(lambda a, b: where(a != 0, a, b), faults)
        with self._code.when(fault != 0):
            self._status[0] = fault

    def _store(self, outs: Sequence[Pointer], lanes: Lanes, results: list[Any], streams: Value | None) -> None:
        for position, (out, value) in enumerate(zip(outs, results, strict=True)):
            if position or streams is None or lanes.live is not None:
                out[lanes] = out[lanes] + value if self._walk.adds else value
                continue
            with self._code.when(streams):
                out.store(lanes, value, streams=True)
            with self._code.when(~streams):
                out[lanes] = value
