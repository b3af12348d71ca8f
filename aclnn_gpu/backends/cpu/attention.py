"""Cuts attention and its gradient into units of work."""

from dataclasses import replace

from ...core.division import ceil_div, round_up
from ...core.dtypes import F32
from ...core.scalars import Scalar
from ...formula import Value
from ...kernels.cpu import attention, attention_few_rows, attention_gradient
from ...kernels.cpu.attention_panels import ROWS_MULTIPLE
from ...kernels.cpu.attention_units import Form
from ...kernels.cpu.operands import Strides
from ...kernels.cpu.tiles import panel_columns
from ...steps import Attention, AttentionGradient, Step, View, fill, mapping
from ...steps.masks import visible_spans
from ...steps.splitting import split_keys
from ..interface import Argument, Launch, Part
from .arguments import flat, operands_of
from .compiler import CpuKernel, host
from .products import NANOSECONDS_PER_PRODUCT, PACKING_IN_ROWS

_FEWEST_FEATURES = 128  # to make room for
_WANTED_UNITS = 16  # not the number of threads, so that sums are in one order however many there are
_MOST_SHARES = 8
_FEWEST_KEYS_OF_A_SPLIT = 1024


def lower_attention(step: Attention) -> list[Part]:
    """One launch for all the sequences, among the steps that must run before and after it.

    Nothing that is compiled in depends on the sequences' lengths.
    """
    if isinstance(step, AttentionGradient):
        return _gradient(step)
    (query, key, value, *ropes), table = step.factors, step.page_table
    depth, rope_depth, breadth = query.shape[-1], ropes[0].shape[-1] if ropes else 0, value.shape[-1]
    room, rows = round_up(max(depth + rope_depth, breadth), _FEWEST_FEATURES), step.usual_rows
    has_few_rows = _has_few_rows(step)
    function, height = attention_few_rows.attend_few_rows, attention_few_rows.MOST_ROWS
    if not has_few_rows:
        wanted = ceil_div(_WANTED_UNITS, step.planes)
        function, height = (
            attention.attend,
            min(round_up(ceil_div(rows, wanted), ROWS_MULTIPLE), attention.most_rows(room)),
        )
    spans, finding = _spans(None if has_few_rows else step.mask)
    tiles = step.sequence_count * query.shape[1] * ceil_div(rows, height)
    before, step, after = split_keys(step, min(_WANTED_UNITS // tiles, step.most_keys // _FEWEST_KEYS_OF_A_SPLIT))

    arguments, dtypes, scalar_dtypes = operands_of(replace(step, inputs=step.factors + step.terms))
    per_plane = step.tiles_of_a_plane(height)
    arguments += [height, per_plane, step.splits, depth, rope_depth, breadth, *_extent(step)]
    arguments += [table.buffer, *table.layout.strides, key.shape[3]] if table else [0] * 4
    flags = (step.is_packed, step.is_paged, step.has_rope)
    form = Form(dtypes, scalar_dtypes, _key_strides(step), step.arrays, *flags, step.bits_operand, _mask_term(step))
    # Lengths that vary are not known here, so this is the time for full sequences.
    usual_keys = step.most_keys / (step.sequence_count if step.is_packed and not table else 1)
    products = step.sequence_count * query.shape[1] * (rows + PACKING_IN_ROWS) * usual_keys
    cost = products * (depth + rope_depth + breadth) * NANOSECONDS_PER_PRODUCT
    kernel, units = CpuKernel(function, (step.formula, form, room)), step.planes * per_plane * step.splits
    return [*finding, *before, Launch(kernel, units, [*arguments, *spans, *flat(step.axes)], cost), *after]


def _gradient(step: AttentionGradient) -> list[Part]:
    """A step that clears sums for the keys and values, the launch that adds to them, and steps that store them.

    Where there are few heads and sequences, units take shares of the queries, and each share has sums of its own.
    """
    (of_query, of_key, of_value, *of_bias), width = step.outs, panel_columns(host().processor)
    keys, queries, heads, groups, sequences, _ = step.axes
    depth, breadth, packed = of_key.shape[4], of_value.shape[4], sequences.size if step.is_packed else 1
    room = round_up(max(depth, breadth), _FEWEST_FEATURES)
    height, (spans, finding) = attention_gradient.most_queries(room), _spans(step.mask)
    own_sequences, own_heads, sharing_queries = step.sharing_bias
    own_heads = max(own_heads, heads.size)
    planes = sequences.size // own_sequences * (groups.size * heads.size // own_heads)
    # One of several packed sequences may have most of the work.
    wanted = ceil_div(_WANTED_UNITS, groups.size * heads.size // own_heads if step.is_packed else planes)
    shares = 1 if sharing_queries > 1 else max(min(wanted, _MOST_SHARES, queries.size // packed // (2 * height)), 1)

    middle = round_up(depth, width)
    sums = View.scratch(F32, (shares, *of_key.shape[:2], 1, keys.size, middle + round_up(breadth, width)))
    parts = [sums.narrowed(5, 0, depth), sums.narrowed(5, middle, breadth)]
    targets = [part.selected(0, 0).broadcast_to(x.shape) for part, x in zip(parts, (of_key, of_value), strict=True)]
    adding = replace(step, outs=(of_query, *targets, *of_bias))
    arguments, dtypes, scalar_dtypes = operands_of(replace(adding, inputs=step.factors + step.terms))
    arguments += [
        height,
        shares,
        sums.layout.strides[0],
        own_sequences,
        own_heads,
        depth,
        breadth,
        *_extent(step),
        *spans,
    ]
    form = attention_gradient.GradientForm(
        step.arrays, _has_few_rows(step), step.has_means, step.has_bias_gradient, step.bits_operand, _mask_term(step)
    )
    description = (step.formula, dtypes, scalar_dtypes, _key_strides(step), form, room)
    rows = sequences.size // packed * groups.size * heads.size * (queries.size + packed * PACKING_IN_ROWS)
    cost = rows * keys.size / packed * (3 * depth + 2 * breadth) * NANOSECONDS_PER_PRODUCT
    kernel = CpuKernel(attention_gradient.differentiate, description)
    summing: list[Step] = [
        mapping(_scaled_sum, out.narrowed(2, 0, 1), scale, *(part.selected(0, k) for k in range(shares)))
        for out, part, scale in ((of_key, parts[0], step.scalars[-1]), (of_value, parts[1], Scalar.of(1, F32)))
    ]
    launch = Launch(kernel, planes * shares, arguments + flat(adding.axes[:5]), cost)
    return [*finding, fill(sums, Scalar(F32, 0)), launch, *summing]


def _scaled_sum(scale: Value, first: Value, *others: Value) -> Value:
    return sum(others, first) * scale


def _has_few_rows(step: Attention) -> bool:
    """Whether most lanes of a panel would go unused."""
    return 2 * step.usual_rows <= panel_columns(host().processor)


def _extent(step: Attention) -> list[Argument]:
    return [number.buffer if isinstance(number, View) else number for number in step.extent_operands]


def _spans(mask: View | None) -> tuple[list[Argument], list[Step]]:
    """The arguments that `MaskSpans.read` reads, and the steps that find those spans."""
    if not mask:
        return [0] * 5, []
    spans, finding = visible_spans(mask)
    return [spans.buffer, *spans.layout.strides[:4]], [] if finding.is_empty else [finding]


def _mask_term(step: Attention) -> int | None:
    return step.terms.index(step.mask) if step.mask else None


def _key_strides(step: Attention) -> Strides:
    """The operands' strides along the keys, of which those of dense terms are compiled in."""
    of_terms = [1 if view.layout.strides[-1] == 1 or view.shape[-1] == 1 else None for view in step.terms]
    return (None,) * (len(step.walked) - len(of_terms)) + tuple(of_terms)
