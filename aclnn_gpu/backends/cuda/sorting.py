"""The launches that sort rows of keys."""

from ...core.division import ceil_div
from ...core.dtypes import I64
from ...steps import Sort
from ..interface import Launch
from .arguments import SEARCHES, KernelArgument, divisor, integer, launch, pointer, smallest_of

_RUNS = (32, 256, 1024)  # a program sorts the last of these, in all


def lower_sort(step: Sort) -> list[Launch]:
    out, keys = (pointer(view.buffer, I64) for view in (*step.outs, *step.inputs))
    length = step.outs[0].shape[-1]
    return sort_into(out, keys, step.outs[0].layout.size // length, length, step.wanted)


def sort_into(out: KernelArgument, keys: KernelArgument, rows: int, length: int, wanted: int) -> list[Launch]:
    """Brings each row's `wanted` least keys to the front of its row in `out`. `keys` is spoilt."""
    run = smallest_of(_RUNS, length)
    row_length, runs, together = integer(length, 32), ceil_div(length, run), _RUNS[-1] // run
    target, spare = (keys, out) if (runs - 1).bit_length() % 2 else (out, keys)
    sorting = (target, keys, row_length, divisor(runs), integer(rows * runs), together, run)
    launches = [launch("sorting.sort_runs", ceil_div(rows * runs, together), *sorting, warps=8)]
    while runs > 1:
        kept = min(run, wanted)
        count = rows * runs * kept
        sizes = (row_length, integer(run, 32), integer(wanted, 32), divisor(kept), divisor(runs), integer(count))
        launches.append(launch("sorting.merge_runs", ceil_div(count, SEARCHES), spare, target, *sizes, SEARCHES))
        target, spare, run, runs = spare, target, 2 * run, ceil_div(runs, 2)
    return launches
