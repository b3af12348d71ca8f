"""Finding places in a sorted sequence."""

from ...core.dtypes import I64, DType, widened
from ...formula import Table, Value, clamp, where
from ...formula.complex import convert_real
from ...formula.ordering import rank
from ...steps import Indexed, Step, View, fill, mapping
from .places import size

_HALVINGS = 6  # in one step, so that no length is compiled in


def search(out: View, x: View, sequence: View, right: bool, dtype: DType, sorter: View | None = None) -> list[Step]:
    """Counts the elements of `sequence` that are less than each of `x`, or with `right` no greater."""
    length, last = sequence.shape[-1], len(sequence.shape) - 1
    if not length:
        return [fill(out, size(0))]
    named = ((sequence, sorter and "sorter"), (sorter, None))
    tables = [view and Indexed(view.repeated(last) if last else view, (name,)) for view, name in named]
    steps: list[Step] = []
    found = None
    for bit in range(length.bit_length() - 1, -1, -_HALVINGS):
        better = out if bit < _HALVINGS else View.scratch(I64, out.shape)
        steps.append(mapping(_narrowed, better, x, found, *tables, size(length), size(1 << bit), right, dtype))
        found = better
    return steps


def _narrowed(
    x: Value,
    found: Value | None,
    sequence: Table,
    sorter: Table | None,
    length: Value,
    leap: Value,
    right: bool,
    dtype: DType,
) -> Value:
    def ranked(value: Value) -> Value:
        return rank(convert_real(convert_real(value, dtype), widened(dtype)))

    count = length.like(0) if found is None else found
    for halving in range(_HALVINGS):
        trial = count + (leap >> halving)
        place = clamp(trial - 1, 0, length - 1)
        probe = ranked(sequence[place if sorter is None else sorter[place]])
        count = where((trial <= length) & (probe <= ranked(x) if right else probe < ranked(x)), trial, count)
    return count
