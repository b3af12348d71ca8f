"""Sums up attention's mask in a few numbers for each row, from which a kernel can tell the blocks that need it."""

from ..core.dtypes import I32
from ..core.layout import Layout
from ..formula import Value, fold, maximum, minimum, where
from .building import reduction
from .kinds import Step
from .views import View

_FAR = 2**30  # past every position


def visible_spans(mask: View) -> tuple[View, Step]:
    """A view like the mask but with three dense i32s in each row, and the step that fills it.

    They are the row's first 0, the place after its last, and the place before which all from the first on are known to
    be 0. That is the second number if there is no gap, as with causal masks, windows and padding, and else the first.
    A dimension of size 1 has stride 0, as packed sequences share it.
    """
    *rows, _ = mask.layout.without_repeats().shape
    distinct, spans = (
        View(mask.buffer, mask.layout._replace(shape=(*rows, mask.shape[4]))),
        View.scratch(I32, (*rows, 3)),
    )
    outs = [spans.narrowed(4, k, 1) for k in range(3)]
    step = reduction(_span, outs, (4,), distinct, View.positions(distinct.shape, 4))
    strides = tuple(stride if size > 1 else 0 for size, stride in zip(spans.shape, spans.layout.strides, strict=True))
    return View(spans.buffer, Layout(I32, (*mask.shape[:4], 3), strides)), step


def _span(hidden: Value, position: Value) -> list[Value]:
    is_visible, place = hidden == 0, position.cast(I32)
    terms = where(is_visible, place, _FAR), where(is_visible, place + 1, 0), is_visible.cast(I32)
    low, high, count = fold(_joined, (_FAR, 0, 0), *terms)
    return [low, high, where(count == high - low, high, minimum(low, high))]


def _joined(low: Value, high: Value, count: Value, *other: Value) -> list[Value]:
    return [minimum(low, other[0]), maximum(high, other[1]), count + other[2]]
