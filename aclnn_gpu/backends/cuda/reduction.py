"""The launches of the steps whose output is smaller than their input."""

from ...core.division import ceil_div
from ...core.dtypes import I64
from ...core.steps import FOLD_TERMS, STATUS, Buffer, Compact, Fold
from ..interface import Launch
from .arguments import Formula, divisor, integer, launch, pointer

_FOLD_BLOCK = 256
_TILE = 1024


def lower_fold(step: Fold) -> Launch:
    (target, out), (source, x) = step.out, step.inputs[0]
    data = (pointer(target, out.dtype), pointer(source, x.dtype))
    walk = (integer(out.size), divisor(out.shape[1]), integer(x.shape[1]))
    formula = (Formula(step.formula), (x.dtype.short, step.compute.short, out.dtype.short))
    return launch("reduction.fold", ceil_div(out.size, _FOLD_BLOCK), *data, *walk, *formula, FOLD_TERMS, _FOLD_BLOCK)


def lower_compact(step: Compact) -> list[Launch]:
    out, x, mask = (pointer(view.buffer, view.layout.dtype) for view in (step.out, *step.inputs))
    _, (size,), (stride,) = step.out.layout
    tiles = ceil_div(size, _TILE)
    counts, walk = pointer(Buffer(8 * tiles), I64), (mask, integer(size), _TILE)
    return [
        launch("compaction.count_tiles", tiles, counts, *walk),
        launch("compaction.find_starts", 1, counts, pointer(STATUS, I64), integer(tiles), _TILE),
        launch("compaction.move_tiles", tiles, out, integer(stride), x, counts, *walk),
    ]
