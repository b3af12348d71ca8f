"""A convolution and its two gradients, as matrix products with a column for each window.

Here `x` is what the windows slide over and `y` has an element for each, so a transposed convolution goes from y to x.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.dtypes import F32
from ...formula import Value, multiply_add, total
from ...steps import Step, View, copy, dense_input, mapping, matmul, reduction
from .images import clear, joined, joined_input, part, pieces, sums_for
from .windows import Slide, add_patches, padded_scratch, patches_of, windows_in

_FEWEST_COLUMNS = 512  # that repay a pass over the weights
_MOST_DEPTHWISE_TAPS = 128
_TAPS_PER_STEP = 10


class Convolution(NamedTuple):
    slides: Sequence[Slide]
    groups: int

    def forward(self, y: View, x: View, weight: View, bias: View | None) -> list[Step]:
        rank = len(self.slides)
        patches, steps = patches_of(x, self.slides)
        if self.groups > 1 and weight.shape[1] == 1 and math.prod(weight.shape[2:]) <= _MOST_DEPTHWISE_TAPS:
            return steps + self._depthwise(y, patches, weight, bias)
        filters, gathering = joined_input(self._grouped(weight), (1, 1, 1 + rank))
        bias = bias and self._grouped(bias).repeated(2)
        if self.groups == 1 and math.prod(y.shape[2:]) > 1:
            columns, products = joined(patches, (1, 1 + rank, rank)), joined(y, (1, 1, rank))
            if columns and products:  # as when the kernel is a point
                return [*steps, *gathering, matmul(_biased, products, filters, columns, bias)]
        steps += gathering
        for some_patches, some_y in self._pieces(patches, y):
            columns, gathering = self._as_columns(some_patches)
            products, afterwards = joined(some_y, (1, 1, 1 + rank)), []
            if not products:
                dense = View.scratch(y.dtype, some_y.shape)
                products, afterwards = dense.reshaped(*dense.shape[:2], columns.shape[2]), [copy(some_y, dense)]
            steps += [*gathering, matmul(_biased, products, filters, columns, bias), *afterwards]
        return steps

    def transposed(self, x: View, y: View, weight: View, bias: View | None) -> list[Step]:
        rank = len(self.slides)
        sums, inside = padded_scratch(F32, x.shape[:2], self.slides)
        dense, steps = dense_input(self._grouped(weight).moved_last(1))
        filters = dense.reshaped(self.groups, math.prod(weight.shape[1:]), dense.shape[-1])
        steps.append(clear(sums))
        for windows, some_y in self._pieces(windows_in(sums, self.slides), y):
            factors, gathering = joined_input(some_y, (1, 1, 1 + rank))
            patches = View.scratch(F32, windows.shape)
            columns = patches.reshaped(*filters.shape[:2], factors.shape[2])
            steps += [*gathering, matmul(_biased, columns, filters, factors, None), add_patches(windows, patches)]
        for _ in self.slides:
            bias = bias and bias.repeated(1)
        return [*steps, mapping(_biased, x, inside, bias)]

    def weight_gradient(self, weight: View, x: View, y: View) -> list[Step]:
        patches, steps = patches_of(x, self.slides)
        sums, clearing, afterwards = sums_for(weight)
        filters = sums.reshaped(self.groups, weight.shape[0] // self.groups, math.prod(weight.shape[1:]))
        steps.append(clearing)
        for some_patches, some_y in self._pieces(patches, y):
            columns, gathering = self._as_columns(some_patches)
            factors, more = joined_input(some_y, (1, 1, 1 + len(self.slides)))
            steps += [*gathering, *more, matmul(_biased, filters, factors, columns.moved_last(1), filters)]
        return steps + afterwards

    def _depthwise(self, y: View, patches: View, weight: View, bias: View | None) -> list[Step]:
        """No patch serves enough filters to repay gathering it, so a few taps at a time are added where they lie."""
        channels = (self.groups, weight.shape[0] // self.groups)
        y, per_filter = y.unflattened(1, channels), (*channels, *[1] * len(self.slides))
        taps = []
        for place in itertools.product(*map(range, weight.shape[2:])):
            terms, factors = patches, weight
            for index in place:
                terms, factors = terms.selected(2, index), factors.selected(2, index)
            taps += [terms.repeated(2), factors.selected(1, 0).unflattened(0, per_filter)]
        *earlier, last = (taps[k : k + 2 * _TAPS_PER_STEP] for k in range(0, len(taps), 2 * _TAPS_PER_STEP))
        sums = y if y.dtype is F32 else View.scratch(F32, y.shape)
        starts = [bias and bias.unflattened(0, per_filter), *[sums] * len(earlier)]
        steps: list[Step] = [mapping(_plus_products, sums, x, *some) for x, some in zip(starts, earlier, strict=False)]
        return [*steps, mapping(_plus_products, y, starts[-1], *last)]

    def _grouped(self, view: View) -> View:
        return view.split(0, self.groups, view.shape[0] // self.groups)

    def _pieces(self, patches: View, y: View) -> Iterator[tuple[View, View]]:
        """Pieces of the patches and of `y`, both as (group, channel, ..., image, windows...)."""
        rank = len(self.slides)
        cost, places = max(math.prod(patches.shape[1:-rank]), y.shape[1]), (y.shape[0], *y.shape[2:])
        patches = self._grouped(patches.permuted([*range(1, 2 + rank), 0, *range(2 + rank, 2 + 2 * rank)]))
        y = self._grouped(y.permuted([1, 0, *range(2, 2 + rank)]))
        for piece in pieces(places, cost, _FEWEST_COLUMNS):
            yield part(patches, piece, 2 + rank), part(y, piece, 2)

    def _as_columns(self, patches: View) -> tuple[View, list[Step]]:
        return joined_input(patches, (1, 1 + len(self.slides), 1 + len(self.slides)))


def bias_gradient(bias: View, gradient: View) -> Step:
    by_channel = gradient.moved_last(1)
    others = range(len(by_channel.shape) - 1)
    return reduction(_sum, bias.broadcast_to((*(1 for _ in others), *bias.shape)), others, by_channel)


def _biased(product: Value, bias: Value | None) -> Value:
    return product if bias is None else product + bias


def _plus_products(start: Value | None, *factors: Value) -> Value:
    for a, b in zip(factors[::2], factors[1::2], strict=True):
        start = a * b if start is None else multiply_add(a, b, start)
    assert start is not None
    return start


def _sum(x: Value) -> Value:
    return total(x) + 0  # +0.0 for no terms
