"""Moving tokens' rows by computed indices."""

from ...core.dtypes import I64
from ...formula import Store, Table, Value, clamp, maximum, nearest, where
from ...steps import Indexed, Step, View, dense_input, mapping, scatter
from ..formulas import rounded_to_f16
from ..indexing.bisection import search
from ..indexing.places import followed_by, size
from ..sorting.order import sort_rows


def rows_of(view: View, index_name: str | None = None) -> Indexed:
    return Indexed(view.moved_last(0), (index_name,))


def for_each_row(indices: View, target: View) -> View:
    """The first of the indices, one for each row of `target`."""
    return followed_by(indices.narrowed(0, 0, target.shape[0]), len(target.shape) - 1)


def sort_choices(experts: View, in_order: View | None = None) -> tuple[View, list[Step]]:
    """The places of the tokens' choices in row-major order, sorted by expert. `in_order` gets the experts."""
    (keys, steps), order = dense_input(experts), View.scratch(I64, (experts.layout.size,))
    return order, steps + sort_rows(keys.reshaped(*order.shape), in_order, order)


def count_below(out: View, in_order: View, inclusive: bool) -> list[Step]:
    """For each expert that `out` has room for, how many of the sorted choices are of an earlier one."""
    return search(out, View.ordinals(out.shape), in_order, inclusive, I64)


def gather_tokens(out: View, x: View, choices: View, k: int) -> Step:
    """The token of each choice, where a token has `k`. A negative choice gives zeros."""
    return mapping(
        _token_or_zero, out.as_unsigned(), rows_of(x.as_unsigned()), for_each_row(choices, out), size(k or 1)
    )


def _token_or_zero(rows: Table, choice: Value, k: Value) -> Value:
    return where(choice < 0, 0, rows[maximum(choice, 0).quotient(k)])


def invert(out: View, order: View, name: str | None = None) -> Step:
    return scatter(_own_position, [Indexed(out, (name,))], order, View.positions(order.shape, 0), may_collide=True)


def _own_position(place: Value, position: Value) -> Store:
    return Store(position, at=place)


def level_in_f16(x: Value, scale: Value, offset: Value | None) -> Value:
    """A row's element by a fixed scale, which a card applies in f16."""
    scaled = rounded_to_f16(rounded_to_f16(x) * rounded_to_f16(scale))
    return clamp(nearest(scaled if offset is None else rounded_to_f16(scaled + rounded_to_f16(offset))), -128, 127)
