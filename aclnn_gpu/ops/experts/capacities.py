"""Grouping the tokens by expert, where some experts may be left out or have a capacity, and rows may be quantised."""

from ...core.dtypes import F32, I8, I32, I64, DType
from ...core.layout import Shape
from ...core.status import invalid
from ...formula import Store, Table, Value, minimum, where
from ...steps import Indexed, Step, View, copy, dense_output, fill, mapping, reduction, scatter
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from ..formulas import difference
from ..indexing.places import size
from ..quantisation.levels import filling_levels
from ..sorting.order import sort_rows
from .rows import count_below, for_each_row, gather_tokens, level_in_f16, rows_of, sort_choices

_UNQUANTISED, _STATIC, _DYNAMIC = -1, 0, 1
_INPUTS = "const aclTensor *x, const aclTensor *expertIdx"
_SCALES = "const aclTensor *scaleOptional, const aclTensor *offsetOptional"
_SIZES = "int64_t activeNum, int64_t expertCapacity, int64_t expertNum, int64_t dropPadMode"
_ROWS = "const aclTensor *expandedXOut, const aclTensor *expandedRowIdxOut"
_COUNTS = (
    "const aclTensor *expertTokensCountOrCumsumOutOptional, const aclTensor *expertTokensBeforeCapacityOutOptional"
)
_IN_RANGE = (
    f"{_INPUTS}, {_SCALES}, {_SIZES}, int64_t expertTokensNumType, bool expertTokensNumFlag, int64_t quantMode, "
    f"const aclIntArray *activeExpertRangeOptional, int64_t rowIdxType, {_ROWS}, "
    "const aclTensor *expertTokensCountOrCumsumOut, const aclTensor *expandedScaleOut"
)


class _Routing:
    """The tokens' choices in order of expert, and the row that each gets. Its methods add to `steps`.

    Only the choices of the `active` experts get rows, or all if that is empty. With a `capacity`, each expert has so
    many rows. Otherwise the rows follow one another, and there are at most `most_rows` unless that is 0 or less.
    """

    def __init__(
        self, x: TensorArgument, experts: TensorArgument, active: range, capacity: int | None, most_rows: int
    ) -> None:
        self.x, self.active, self.capacity = x, active, capacity
        self.k, choices = experts.size // (x.shape[0] or 1), experts.size
        given = require_view(experts, (x.shape[0], *experts.shape[1:]))
        if capacity and capacity > x.shape[0]:
            raise invalid(f"expertCapacity is {capacity}; it must be at most the {x.shape[0]} rows of x")
        self.shape = (len(active), capacity) if capacity else (min(most_rows, choices) if most_rows > 0 else choices,)
        self.row_count = len(active) * capacity if capacity else self.shape[0]

        # Experts count from the first active one, and those before it come after all others.
        self.limit = size(len(active) or 2**31)
        keys, self.in_order = View.scratch(I64, given.shape), View.scratch(I64, (choices,))
        self.order, sorting = sort_choices(keys, self.in_order)
        self.starts = View.scratch(I64, (len(active) + 1,))
        self.steps: list[Step] = [mapping(_key, keys, given, size(active.start)), *sorting]
        self.steps += count_below(self.starts, self.in_order, inclusive=False)

        # For each row, the choice that fills it or -1, and the expert.
        self.choices, self.owners = View.scratch(I64, (self.row_count,)), View.scratch(I64, (self.row_count,))
        tables = Indexed(self.order), Indexed(self.in_order), Indexed(self.starts)
        sizes = size(choices), self.limit, size(capacity) if capacity else None
        outs = [self.choices, self.owners]
        if choices:
            self.steps.append(mapping(_source, outs, *tables, View.ordinals(self.choices.shape), *sizes))
        else:
            self.steps += [fill(self.choices, size(-1)), fill(self.owners, size(0))]

    def write_places(self, places: TensorArgument, by_row: bool = False) -> None:
        """The row of each choice or -1, or with `by_row` the choice of each row."""
        target = require_view(places, self.order.shape, I32)
        if by_row:
            self.steps.append(copy(target, self.order))
            return
        sizes = self.limit, size(self.capacity) if self.capacity else None
        terms = self.in_order, View.ordinals(self.order.shape), Indexed(self.starts)
        self.steps.append(scatter(_destination, [Indexed(target)], self.order, *terms, *sizes))

    def write_counts(self, out: TensorArgument, dtype: DType, is_running: bool) -> None:
        target = require_view(out, (len(self.active),), dtype)
        self.steps.append(copy(target, self._ends) if is_running else self._counting(target))

    def write_pairs(self, out: TensorArgument, experts: int) -> None:
        """Each expert that has tokens, and how many; and then zeros."""
        target, count = require_view(out, (experts, 2), I64), len(self.active)
        counts, ranks, order = (View.scratch(I64, (count,)) for _ in range(3))
        columns = [target.narrowed(0, 0, count).selected(1, k) for k in range(2)]
        self.steps += [
            self._counting(counts),
            mapping(_is_idle, ranks, counts),
            *sort_rows(ranks, None, order),
            mapping(_pair, columns, Indexed(counts), order, size(self.active.start)),
            fill(target.narrowed(0, count, experts - count), size(0)),
        ]

    @property
    def _ends(self) -> View:
        return self.starts.narrowed(0, 1, len(self.active))

    def _counting(self, out: View) -> Step:
        return mapping(difference, out, self._ends, self.starts.narrowed(0, 0, len(self.active)))

    def write_rows(
        self,
        out: TensorArgument,
        mode: int = _UNQUANTISED,
        scale: TensorArgument | None = None,
        offset: TensorArgument | None = None,
        scales_out: TensorArgument | None = None,
    ) -> None:
        """The tokens, quantised as `mode` says. Rows that no choice fills get zeros."""
        x, (tokens, width) = self.x.view, self.x.shape
        whole = require_view(out, (*self.shape, width), x.dtype if mode == _UNQUANTISED else I8)
        dense, afterwards = dense_output(whole) if self.capacity else (whole, [])
        target = dense.reshaped(self.row_count, width) if self.capacity else dense
        if scales_out:
            scales_out.suggest(F32, (self.row_count,))
        if mode == _DYNAMIC:
            self._quantise_rows(target, scale, scales_out)
        elif mode == _STATIC and scale:
            levels = View.scratch(I8, x.shape)
            self.steps += [
                mapping(level_in_f16, levels, x, scale.view, offset and offset.view),
                self._gather(target, levels),
            ]
        else:
            self.steps.append(self._gather(target, x))
            if scale and scales_out:
                of_rows = require_view(scales_out, (self.row_count,))
                self.steps.append(self._gather(of_rows, require_view(scale, (tokens,))))
        self.steps += afterwards

    def _gather(self, out: View, source: View) -> Step:
        return gather_tokens(out, source, self.choices, self.k) if source.shape[0] else fill(out, size(0))

    def _quantise_rows(self, out: View, smoothing: TensorArgument | None, scales_out: TensorArgument | None) -> None:
        rows = View.scratch(self.x.dtype, out.shape)
        self.steps.append(self._gather(rows, self.x.view))
        if smoothing:
            count = 1 if smoothing.shape[0] == 1 else len(self.active)
            factors = rows_of(require_view(smoothing, (count or 1, out.shape[1])))
            rows, plain = View.scratch(F32, out.shape), rows
            self.steps.append(
                mapping(_smoothed, rows, plain, factors, for_each_row(self.owners, out), size(count or 1))
            )
        scales = require_view(scales_out, out.shape[:1]) if scales_out else View.scratch(F32, out.shape[:1])
        self.steps.append(reduction(filling_levels, [out, scales.repeated(1)], [1], rows, -128, 127))


def _key(expert: Value, first: Value) -> Value:
    own = expert.cast(I64) - first
    return where(own < 0, 2**32, own)


def _source(
    order: Table, in_order: Table, starts: Table, row: Value, choices: Value, limit: Value, capacity: Value | None
) -> list[Value]:
    if capacity is None:
        return [where(in_order[row] < limit, order[row], -1), in_order[row]]
    expert = row.quotient(capacity)
    place = starts[expert] + row - expert * capacity
    return [where(place < starts[expert + 1], order[minimum(place, choices - 1)], -1), expert]


def _destination(
    choice: Value, expert: Value, place: Value, starts: Table, limit: Value, capacity: Value | None
) -> Store:
    if capacity is None:
        return Store(where(expert < limit, place, -1), at=choice)
    turn = place - starts[minimum(expert, limit)]
    return Store(where((expert < limit) & (turn < capacity), expert * capacity + turn, -1), at=choice)


def _is_idle(count: Value) -> Value:
    return count == 0


def _pair(counts: Table, expert: Value, first: Value) -> list[Value]:
    return [where(counts[expert] > 0, first + expert, 0), counts[expert]]


def _smoothed(x: Value, factors: Table, expert: Value, count: Value) -> Value:
    return x * factors[minimum(expert, count - 1)]


@operator(
    "MoeInitRoutingQuantV2",
    f"{_INPUTS}, {_SCALES}, {_SIZES}, int64_t expertTokensCountOrCumsumFlag, bool expertTokensBeforeCapacityFlag, "
    f"int64_t quantMode, {_ROWS}, {_COUNTS}, const aclTensor *dynamicQuantScaleOutOptional",
    family="moe_init_routing_quant_v2",
)
@found_in_tiling()
def route_and_quantise(
    x: TensorArgument,
    experts: TensorArgument,
    scale: TensorArgument | None,
    offset: TensorArgument | None,
    most_rows: int,
    capacity: int,
    count: int,
    drops: int,
    kind_of_counts: int,
    counts_before_drops: bool,
    mode: int,
    out: TensorArgument,
    places: TensorArgument,
    counts: TensorArgument | None,
    demands: TensorArgument | None,
    scales_out: TensorArgument | None,
) -> list[Step]:
    """MoeInitRoutingV2, with rows that are quantised to i8 by a fixed scale or by one for each.

    A fixed scale and offset are applied in f16, as on a card. Rows that no choice of an expert fills get zeros, where a
    card may leave them as they were.
    """
    routing = _Routing(x, experts, range(count), capacity if drops else None, most_rows)
    routing.write_rows(out, mode, scale, offset, scales_out)
    routing.write_places(places)
    for tensor, is_wanted in ((counts, kind_of_counts and not drops), (demands, counts_before_drops and drops)):
        if tensor and is_wanted:
            routing.write_counts(tensor, I32, is_running=kind_of_counts == 1 and not drops)
        elif tensor:
            tensor.suggest(I32, (0,))
    return routing.steps


@operator(
    "MoeInitRoutingV2",
    f"{_INPUTS}, int64_t activeNumOptional, int64_t expertCapacityOptional, int64_t expertNumOptional, "
    "int64_t dropPadModeOptional, int64_t expertTokensCountOrCumsumFlagOptional, "
    f"bool expertTokensBeforeCapacityFlagOptional, {_ROWS}, {_COUNTS}",
    family="moe_init_routing_v2",
)
def route_within_capacities(
    x: TensorArgument,
    experts: TensorArgument,
    most_rows: int,
    capacity: int,
    count: int,
    drops: int,
    kind_of_counts: int,
    counts_before_drops: bool,
    out: TensorArgument,
    places: TensorArgument,
    counts: TensorArgument | None,
    demands: TensorArgument | None,
) -> list[Step]:
    """A row of x for each choice, by expert and perhaps up to a capacity; where each went; and the experts' counts.

    A choice is one of a token's experts. Rows that no choice fills get zeros, where a card may leave them as they were.
    """
    options = most_rows, capacity, count, drops, kind_of_counts, counts_before_drops
    return route_and_quantise(x, experts, None, None, *options, _UNQUANTISED, out, places, counts, demands, None)


@operator("MoeInitRoutingV3", _IN_RANGE, family="moe_init_routing_v3")
@operator("MoeInitRoutingCustom", _IN_RANGE)  # vllm-ascend's
@found_in_tiling()
def route_to_active_experts(
    x: TensorArgument,
    experts: TensorArgument,
    scale: TensorArgument | None,
    offset: TensorArgument | None,
    most_rows: int,
    capacity: int,
    count: int,
    drops: int,
    kind_of_counts: int,
    keeps_counts: bool,
    mode: int,
    bounds: Shape | None,
    by_row: int,
    out: TensorArgument,
    places: TensorArgument,
    counts: TensorArgument,
    scales_out: TensorArgument,
) -> list[Step]:
    """MoeInitRoutingQuantV2 for a range of the experts, with optional quantising (the Custom form is vllm-ascend's).

    CANN does not have aclnnMoeInitRoutingCustom. See aclnnMoeInitRoutingQuantV2.
    """
    active = range(*bounds) if bounds else range(count)
    if bounds and (not active or active.stop > count or (drops and active != range(count))):
        rule = f"be [0, {count}] in dropPadMode 1" if drops else f"rise, up to expertNum, {count}"
        raise invalid(f"activeExpertRangeOptional is {list(bounds)}; it must {rule}")
    routing = _Routing(x, experts, active, capacity if drops else None, most_rows)
    routing.write_rows(out, mode, scale, offset, scales_out)
    routing.write_places(places, bool(by_row))
    if not keeps_counts:
        counts.suggest(I64, (0,))
    elif kind_of_counts == 2 and not drops:
        routing.write_pairs(counts, count)
    else:
        routing.write_counts(counts, I64, is_running=not (kind_of_counts or drops))
    return routing.steps
