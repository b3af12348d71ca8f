"""Merges neighbouring Maps into one, whose formula hands values from the first to the second.

Every tensor is still written, with the same bits, as each value passes through its stored dtype. The views here are
of ORIGIN, so that their offsets are addresses.
"""

import functools
import itertools
import operator
from collections.abc import Sequence

from ..core.dtypes import BOOL, INDEX, PART_OF, DType
from ..core.layout import Axis, Layout
from ..formula import Element, Value
from ..formula.tracing import Formula, Recorder
from .building import LOADED_AS
from .kinds import Map, Step
from .views import View

# So that a kernel's values fit in registers.
_MOST_VIEWS = 10
_MOST_INSTRUCTIONS = 400


def merged(first: Step, second: Step) -> Map | None:
    """One step that does both, if they share a tensor and no element depends on another."""
    if not (type(first) is Map and type(second) is Map and _is_plain(first) and _is_plain(second)):
        return None
    if len(first.formula.instructions) + len(second.formula.instructions) > _MOST_INSTRUCTIONS:
        return None
    if not (sizes := _common_sizes(first.axes, second.axes)):
        return None
    (outs, inputs), (later_outs, later_inputs) = _on_axes(first, sizes), _on_axes(second, sizes)
    written = [*itertools.product(outs, later_outs + later_inputs), *itertools.product(inputs, later_outs)]
    if any(_overlap(a, b) and not _coincide(a, b) for a, b in written):
        return None
    if not any(_coincide(a, b) for a in outs + inputs for b in later_outs + later_inputs):
        return None

    known, sources = outs + inputs, []
    for view in later_inputs:
        source = next((k for k, other in enumerate(known) if _coincide(view, other)), len(known))
        if source == len(known):
            known.append(view)
        elif not _may_stand_for(known[source].dtype, view.dtype, is_loaded=source >= len(outs)):
            return None
        sources.append(source)
    kept = tuple(k for k, out in enumerate(outs) if not any(_coincide(out, other) for other in later_outs))
    all_outs, all_inputs = (*(outs[k] for k in kept), *later_outs), tuple(known[len(outs) :])
    if len(all_outs) + len(all_inputs) > _MOST_VIEWS:
        return None
    scalars = first.scalars + second.scalars
    formula = _composed(
        first.formula,
        second.formula,
        tuple(view.dtype for view in all_inputs),
        tuple(scalar.dtype for scalar in scalars),
        len(inputs),
        tuple(zip(sources, (view.dtype for view in later_inputs), strict=True)),
        kept,
    )
    return Map(all_outs, all_inputs, scalars, formula, tuple(reversed(sizes)))


def _is_plain(step: Map) -> bool:
    return not step.index_names and all(effect is None for effect in step.formula.effects)


def _common_sizes(first: Sequence[Axis], second: Sequence[Axis]) -> list[int]:
    """The sizes of axes into which those of both loops can be split, innermost first; none if there are no such."""
    ours, theirs = (list(itertools.accumulate((x.size for x in axes), operator.mul)) for axes in (first, second))
    pairs = list(itertools.pairwise([1, *sorted({*ours, *theirs})]))
    if ours[-1] != theirs[-1] or any(outer % inner for inner, outer in pairs):
        return []
    return [outer // inner for inner, outer in pairs]


def _on_axes(step: Map, sizes: Sequence[int]) -> tuple[list[View], list[View]]:
    """The outputs and the inputs, with the axes of the step's loop split into `sizes`."""
    axes, steps, covered = step.axes, [], 1
    for size in sizes:
        steps.append([stride * covered for stride in axes[0].strides])
        covered *= size
        if covered == axes[0].size:
            axes, covered = axes[1:], 1
    views = [
        View(view.buffer, Layout(view.dtype, tuple(reversed(sizes)), strides))
        for view, strides in zip(step.outs + step.inputs, zip(*reversed(steps), strict=True), strict=True)
    ]
    return views[: len(step.outs)], views[len(step.outs) :]


def _coincide(a: View, b: View) -> bool:
    is_alike = a.dtype is b.dtype or not LOADED_AS.keys() & {a.dtype, b.dtype}
    return is_alike and a.buffer.offset_bytes == b.buffer.offset_bytes and a.layout.coincides_with(b.layout)


def _may_stand_for(known: DType, wanted: DType, is_loaded: bool) -> bool:
    """Whether a value tells what its bytes are in another dtype. A loaded bool does not, as any byte but 0 is true."""
    return known is wanted or not (known in PART_OF or wanted in PART_OF or (is_loaded and known is BOOL))


def _overlap(a: View, b: View) -> bool:
    (low, high), (other_low, other_high) = a.layout.extent(), b.layout.extent()
    distance = b.buffer.offset_bytes - a.buffer.offset_bytes
    return INDEX not in (a.dtype, b.dtype) and low - other_high < distance < high - other_low


@functools.lru_cache(4096)
def _composed(
    first: Formula,
    second: Formula,
    input_dtypes: tuple[DType, ...],
    scalar_dtypes: tuple[DType, ...],
    first_inputs: int,
    sources: tuple[tuple[int, DType], ...],
    kept: tuple[int, ...],
) -> Formula:
    """The formula that gives the `kept` results of the first, and then those of the second.

    Each of the second's inputs has a dtype, and a place among the first's results followed by all the inputs.
    """
    recorder = Recorder()
    inputs = [recorder.parameter(LOADED_AS.get(dtype, dtype)) for dtype in input_dtypes]
    scalars, first_scalars = list(map(recorder.parameter, scalar_dtypes)), len(first.parameters) - first_inputs
    results = first(*inputs[:first_inputs], *scalars[:first_scalars])
    given = [_reloaded((results + inputs)[place], LOADED_AS.get(dtype, dtype)) for place, dtype in sources]
    return recorder.formula(inputs + scalars, [*(results[k] for k in kept), *second(*given, *scalars[first_scalars:])])


def _reloaded(x: Element, dtype: DType) -> Element:
    """What a load of `dtype` gives where `x` is stored."""
    if not isinstance(x, Value) or x.dtype is dtype:
        return x
    return x != 0 if dtype is BOOL else x.cast(dtype) if x.dtype is BOOL else x.view(dtype)
