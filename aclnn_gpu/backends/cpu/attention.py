"""Cuts attention and its gradient into units of work."""

from dataclasses import replace

from ...core.division import ceil_div, round_up
from ...core.dtypes import F32
from ...core.scalars import Scalar
from ...formula import Value
from ...kernels.cpu import attention, attention_gradient
from ...kernels.cpu.operands import Strides
from ...kernels.cpu.tiles import TILE_ROWS, panel_columns
from ...steps import Attention, AttentionGradient, Step, View, fill, mapping
from ..interface import Launch
from .arguments import flat, operands_of
from .compiler import CpuKernel, host
from .products import NANOSECONDS_PER_PRODUCT, PACKING_IN_ROWS, block_height

_FEWEST_FEATURES = 128  # to make room for
_WANTED_UNITS = 16  # of a gradient; not the processor's to choose, so that all add in one order
_MOST_SHARES = 8


def lower_attention(step: Attention) -> Launch:
    """One launch for all the sequences. Nothing that is compiled in depends on their lengths."""
    arguments, dtypes, scalar_dtypes = operands_of(replace(step, inputs=step.factors + step.terms))
    (query, key, value, *ropes), table = step.factors, step.page_table
    keys, queries, heads, groups, sequences, _ = axes = step.axes
    depth, rope_depth, breadth = query.shape[-1], ropes[0].shape[-1] if ropes else 0, value.shape[-1]
    rows, room = queries.size * heads.size, round_up(max(depth + rope_depth, breadth), _FEWEST_FEATURES)
    height, packed = block_height(rows, attention.MOST_ROWS), sequences.size if step.is_packed else 1
    planes = groups.size * sequences.size // packed
    per_plane = rows // height + packed if step.is_packed else ceil_div(rows, height)
    usual_rows = ceil_div(queries.size, packed) * heads.size  # of a sequence

    form = attention.Form(step.arrays, step.is_packed, step.is_paged, step.has_rope, step.bits_operand)
    description = (step.formula, dtypes, scalar_dtypes, _key_strides(step), form, min(usual_rows, TILE_ROWS), room)
    arguments += [height, per_plane, depth, rope_depth, breadth]
    arguments += [number.buffer if isinstance(number, View) else number for number in step.extent_operands]
    arguments += [table.buffer, *table.layout.strides, key.shape[3]] if table else [0] * 4
    # Lengths that vary are not known here, so this is the time for full sequences.
    usual_keys = keys.size if table else keys.size / packed
    products = planes * (rows + packed * PACKING_IN_ROWS) * usual_keys * (depth + rope_depth + breadth)
    kernel = CpuKernel(attention.attend, description)
    return Launch(kernel, planes * per_plane, arguments + flat(axes), products * NANOSECONDS_PER_PRODUCT)


def lower_attention_gradient(step: AttentionGradient) -> tuple[Step, Launch, list[Step]]:
    """A step that clears sums for the keys and values, the launch that adds to them, and steps that store them.

    Where there are few heads and sequences, units take shares of the queries, and each share has sums of its own.
    """
    (of_query, of_key, of_value, *of_bias), width = step.outs, panel_columns(host().processor)
    keys, queries, heads, groups, sequences, _ = step.axes
    depth, breadth, packed = of_key.shape[4], of_value.shape[4], sequences.size if step.is_packed else 1
    room = round_up(max(depth, breadth), _FEWEST_FEATURES)
    most = attention_gradient.most_queries(room)
    height = most if step.is_packed else block_height(queries.size, most)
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
    arguments += [height, shares, sums.layout.strides[0], own_sequences, own_heads, depth, breadth]
    arguments += [number.buffer if isinstance(number, View) else number for number in step.extent_operands]
    form = attention_gradient.GradientForm(step.arrays, step.has_means, step.has_bias_gradient, step.bits_operand)
    description = (step.formula, dtypes, scalar_dtypes, _key_strides(step), form, room)
    rows = sequences.size // packed * groups.size * heads.size * (queries.size + packed * PACKING_IN_ROWS)
    cost = rows * keys.size / packed * (3 * depth + 2 * breadth) * NANOSECONDS_PER_PRODUCT
    kernel = CpuKernel(attention_gradient.differentiate, description)
    summing: list[Step] = [
        mapping(_scaled_sum, out.narrowed(2, 0, 1), scale, *(part.selected(0, k) for k in range(shares)))
        for out, part, scale in ((of_key, parts[0], step.scalars[-1]), (of_value, parts[1], Scalar.of(1, F32)))
    ]
    return fill(sums, Scalar(F32, 0)), Launch(kernel, planes * shares, arguments + flat(adding.axes[:5]), cost), summing


def _scaled_sum(scale: Value, first: Value, *others: Value) -> Value:
    return sum(others, first) * scale


def _key_strides(step: Attention) -> Strides:
    """The operands' strides along the keys, of which those of dense terms are compiled in."""
    of_terms = [1 if view.layout.strides[-1] == 1 or view.shape[-1] == 1 else None for view in step.terms]
    return (None,) * (len(step.walked) - len(of_terms)) + tuple(of_terms)
