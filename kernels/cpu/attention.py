"""Attention for many rows, a block of keys at a time: a row's sums are rescaled whenever its greatest score grows."""

import math

from aclnn_gpu.core.dtypes import F32
from aclnn_gpu.formula import Value, minimum, where
from aclnn_gpu.formula.tracing import Formula

from .attention_panels import (
    LOG2_E,
    ROWS_MULTIPLE,
    SPARE,
    SeenKeys,
    exp2,
    keys_of_a_block,
    multiply_rows,
    transpose_into,
)
from .attention_units import Form, UnitWalk
from .code import Code
from .memory import Lanes, Pointer
from .tiles import TILE_ROWS, clear, panel_columns


def most_rows(most_features: int) -> int:
    """The rows of a unit, which all share its copies of the keys and values."""
    return (4 if most_features <= 256 else 1) * ROWS_MULTIPLE


def attend(code: Code, formula: Formula, form: Form, most_features: int) -> None:
    """attention_units.py describes the arguments. Queries, weights and sums lie in panels, with a lane for each row."""
    walk, width, lanes = UnitWalk(code, form), panel_columns(code.processor), code.lanes_for(F32.itemsize)
    height, most_keys, pitch = most_rows(most_features), keys_of_a_block(most_features), most_features + SPARE
    queries, sums = (code.array(F32, height * pitch) for _ in range(2))
    keys, values = (code.array(F32, (most_keys + TILE_ROWS) * pitch) for _ in range(2))
    weights, peaks, totals = (
        code.array(F32, (most_keys + TILE_ROWS) * width),
        *(code.array(F32, height) for _ in range(2)),
    )
    some_rows, depth = keys, walk.depth + walk.rope_depth  # on their way to or from a panel

    def column_of(panels: Pointer, row: Value) -> Pointer:
        return panels + ((row & -width) * pitch + (row & width - 1))

    for count in walk.units():
        seen = SeenKeys(code, form.dtypes[form.first_term :], form.mask_term, height, most_keys)
        for first in code.range(0, count + width - 1 & -width, lanes):
            for lane in code.range(0, lanes):
                row = minimum(first + lane, count - 1)  # which also fills the last panel
                seen.set(first + lane, *walk.band(row), walk.span(row))
                walk.load_query(some_rows + lane * pitch, row)
            transpose_into(code, column_of(queries, first), width, some_rows, pitch, lanes, depth)
        for first in code.range(0, count, width):
            peaks[Lanes(first, width)], totals[Lanes(first, width)] = -math.inf, 0
            clear(code, sums + first * pitch, (walk.breadth + TILE_ROWS) * width)

        for start, size, blocks in walk.blocks(seen.begin.value, seen.end.value, most_keys):
            blocks[0].widen(keys, pitch, walk.depth)
            if form.has_rope:
                blocks[2].widen(keys + walk.depth, pitch, walk.rope_depth)
            blocks[1].widen(values, pitch, walk.breadth)
            for first in code.range(0, count, width):
                begin, end = seen.choose(first, start, size)
                with code.when(begin < end):
                    own, scores, span = first * pitch, weights + begin * width, end - begin
                    multiply_rows(code, scores, width, keys + begin * pitch, pitch, span, queries + own, depth, False)
                    seen.stage(lambda lane: walk.terms(minimum(first + lane, count - 1)))  # noqa: B023
                    fading = _weigh(
                        code, formula, walk.scalars, seen, weights, (begin, end), peaks + first, totals + first
                    )
                    for at in code.whole_vectors(0, walk.breadth * width, width):
                        (sums + own)[at] *= fading
                    features = (values + begin * pitch).by(pitch)
                    multiply_rows(code, sums + own, width, features, 1, walk.breadth, scores, span, True)

        for first in code.range(0, count, lanes):
            transpose_into(code, some_rows, pitch, column_of(sums, first), width, walk.breadth, lanes)
            for row in code.range(first, minimum(first + lanes, count)):
                walk.store(row, some_rows + (row - first) * pitch, peaks[row], totals[row])


def _weigh(
    code: Code,
    formula: Formula,
    scalars: list[Value],
    seen: SeenKeys,
    panel: Pointer,
    keys: tuple[Value, Value],
    peaks: Pointer,
    totals: Pointer,
) -> Value:
    """Turns a panel's products with that range of keys into weights. Returns the factors for earlier weights."""
    width, octaves = panel_columns(code.processor), scalars[-1] * LOG2_E
    rows = Lanes(keys[0].like(0), width)
    greatest, total = code.variable(peaks[rows]), code.variable(octaves.like(0), width)
    for key, terms, in_band_or in seen.each_key():
        product = panel[at := Lanes(key * width, width)]
        panel[at] = score = in_band_or(formula(product, product, *terms, *scalars)[0], -math.inf)
        greatest.value = where(score > greatest.value, score, greatest.value)
    origin = where(greatest.value == -math.inf, 0, greatest.value)
    for key in code.range(*keys):
        weight = exp2((panel[at := Lanes(key * width, width)] - origin) * octaves)
        panel[at] = formula(weight, weight, *seen.terms(key), *scalars)[1]
        total.value += weight
    fading = exp2((peaks[rows] - origin) * octaves)
    peaks[rows], totals[rows] = greatest.value, totals[rows] * fading + total.value
    return fading
