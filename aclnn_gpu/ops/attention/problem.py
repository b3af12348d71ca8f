"""Attention and its gradient, as steps. The gradient is over sequences of one length, which the plan knows."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...core.dtypes import F32, I64
from ...core.scalars import Scalar
from ...formula import Value, exp, total, where
from ...steps import LateScalar, Step, View, attention, copy, fill, mapping, matmul, reduction
from ...steps.attending import Extent, Number
from ..formulas import sum_of_products, sums_of

UNBOUNDED = 2**62

_FEWEST_ROWS = 128  # of a block of the gradient, whose scratch so grows with the sequence and not with its square
_WEIGHTS_PER_BLOCK = 2**20


class Band(NamedTuple):
    """Query i sees the keys from i - before to i + after, and those below `prefix`."""

    before: int = UNBOUNDED
    after: int = UNBOUNDED
    prefix: int = 0


_EVERYTHING = Band()


def extent_of(rows: range, keys: range, band: Band = _EVERYTHING, first_bit: int = 0) -> Extent[int]:
    """The extent of the sequence that has those queries and keys."""
    most = len(rows) + len(keys)
    before, after = max(min(band.before, most), -most), max(min(band.after, most), -most)
    return Extent(rows.start, len(rows), keys.start, len(keys), before, after, min(band.prefix, len(keys)), first_bit)


class Scoring(NamedTuple):
    """A score is `scale` times the product, plus `bias_scale` times the bias."""

    scale: LateScalar
    bias_scale: LateScalar | Scalar
    gain: LateScalar | Scalar = Scalar.of(1, F32)  # of the weights that dropout keeps


class Statistics(NamedTuple):
    """Each query's greatest score, and the sum of the exponentials of its scores less that one."""

    peaks: View
    totals: View


@dataclass
class Problem:
    """Views are (batch, heads, sequence, features), or end (queries, keys). Keys and values may have fewer heads."""

    query: View
    key: View
    value: View
    scoring: Scoring
    band: Band = _EVERYTHING
    bias: View | None = None
    hidden: View | None = None
    kept: View | None = None

    def _grouped(self, view: View) -> View:
        if len(view.shape) == 1:  # the bits of sequences that each have their own size
            return view
        groups = self.key.shape[1]
        return view.split(1, groups, view.shape[1] // groups)

    def _terms(self, rows: range, keys: range) -> list[Hashable]:
        """What `_weight` takes after the statistics, for those queries and keys."""
        shape = (*self.query.shape[:3], self.key.shape[2])
        positions = [View.positions(shape, dim) for dim in (2, 3)]
        views = [x and self._grouped(_part(x, rows, keys)) for x in (self.bias, self.hidden, self.kept, *positions)]
        return [*views, *(Scalar.of(number, I64) for number in self.band), *self.scoring]

    def forward(
        self,
        out: View,
        extent: Extent[Number] | None = None,
        ropes: Sequence[View] = (),
        page_table: View | None = None,
        keeps_statistics: bool = True,
    ) -> tuple[list[Step], Statistics]:
        """The steps that fill `out`, and the statistics that they leave in scratch.

        `extent`, if given, stands for the views' lengths and for the band. Queries outside it get zeros.
        `ropes` are further features of the queries and of the keys. With a page table, keys and values are pages.
        """
        steps: list[Step] = []
        factors = []
        for view in (self.query, self.key, self.value, *ropes):
            if not _is_dense_in_features(view):
                steps.append(copy(dense := View.scratch(view.dtype, view.shape), view))
                view = dense
            factors.append(self._grouped(view))
        means = out if _is_dense_in_features(out) else View.scratch(out.dtype, out.shape)
        both = View.scratch(F32, (2, *out.shape[:3], 1))
        statistics = Statistics(both.selected(0, 0), both.selected(0, 1))
        extent = extent or Extent(*extent_of(range(out.shape[2]), range(self.key.shape[2]), self.band))
        if extent.queries != out.shape[2]:
            steps += [fill(view, Scalar(F32, 0)) for view in ((means, both) if keeps_statistics else (means,))]
        outs = list(map(self._grouped, (means, *statistics)))
        terms = [view and self._grouped(view) for view in (self.bias, self.hidden, self.kept)]
        steps += attention(_score_and_factor, outs, factors, extent, page_table, *terms, *self.scoring)
        return steps + [copy(out, means)] * (means is not out), statistics

    def backward(
        self, gradient: View, out: View | None, statistics: Statistics, of_inputs: list[View], of_bias: View | None
    ) -> list[Step]:
        """The weights are found again, a block of queries at a time. `of_bias` is f32, and is added to.

        The softmax takes a shared term from the gradient of each of a query's weights. It comes from `out`, which
        may be the result over more keys than these; or else from the weights, whose roundings then cancel.
        """
        of_query, of_key, of_value = of_inputs
        (batch, heads, queries, _), keys = self.query.shape, self.key.shape[2]
        sums = [View.scratch(F32, x.transposed().shape) for x in (of_key, of_value)]
        steps: list[Step] = [fill(x, Scalar(F32, 0)) for x in sums]
        shared = None
        if out:
            shared = View.scratch(F32, (batch, heads, queries, 1))
            steps.append(reduction(sum_of_products, shared, [3], gradient, out))
        height = max(_WEIGHTS_PER_BLOCK // max(batch * heads * keys, 1) // 8 * 8, _FEWEST_ROWS)
        for first in range(0, queries, height):
            rows = range(first, min(first + height, queries))
            views = [_part(x, rows) for x in (gradient, of_query, *statistics)]
            steps += self._block(rows, views, shared and _part(shared, rows), sums, of_bias)
        return [*steps, copy(of_key, sums[0].transposed()), copy(of_value, sums[1].transposed())]

    def _visible(self, rows: range) -> range:
        """The keys that those queries may see, from a multiple of 8 so that dropout's bits start at a byte."""
        before, after, prefix = self.band
        end = min(max(rows.stop + after, prefix, 0), self.key.shape[2])
        return range(min(max(rows.start - before, 0), end) // 8 * 8, end)

    def _block(
        self, rows: range, views: list[View], shared: View | None, sums: list[View], of_bias: View | None
    ) -> list[Step]:
        (gradient, of_query, peaks, totals), keys = map(self._grouped, views), self._visible(rows)
        query, dtype = self._grouped(_part(self.query, rows)), self.query.dtype
        key, value = (self._grouped(_part(x, keys)) for x in (self.key, self.value))
        whole = View.scratch(dtype, (*views[0].shape[:3], len(keys)))
        weights, of_scores = View.scratch(dtype, self._grouped(whole).shape), self._grouped(whole)
        terms, (scale, bias_scale, gain) = self._terms(rows, keys), self.scoring
        steps = [matmul(_weight, weights, query, key.transposed(), peaks, totals, *terms)]
        factors, dropout = (gradient, value.transposed()), (terms[2], gain)
        if shared:
            steps.append(matmul(_of_score, of_scores, *factors, weights, self._grouped(shared), *dropout))
        else:
            steps.append(matmul(_dropped, of_weights := View.scratch(F32, weights.shape), *factors, *dropout))
            steps.append(reduction(_of_scores, of_scores, [4], of_weights, weights))
        steps.append(matmul(_scaled, of_query, of_scores, key, scale))
        if self.kept:
            steps.append(mapping(_dropped, weights, weights, *dropout))
        for left, right, target, factor in ((query, of_scores, sums[0], scale), (gradient, weights, sums[1], None)):
            # The heads that share a key are more rows, so that the product sums over them.
            steps.append(copy(dense := View.scratch(dtype, left.shape), left))
            a, b = (x.reshaped(*x.shape[:2], x.shape[2] * x.shape[3], x.shape[4]) for x in (dense, right))
            part = target.narrowed(3, keys.start, len(keys))
            steps.append(matmul(_added, part, a.transposed(), b, part, factor))
        if of_bias:
            part = _part(of_bias, rows if of_bias.shape[2] > 1 else range(1), keys)
            dims = [dim for dim in range(3) if part.shape[dim] != whole.shape[dim]]
            arguments = (whole, part, bias_scale)
            steps.append(reduction(_total_added, part, dims, *arguments) if dims else mapping(_added, part, *arguments))
        return steps


def _part(view: View, rows: range, keys: range | None = None) -> View:
    view = view.narrowed(2, rows.start, len(rows))
    return view if keys is None else view.narrowed(3, keys.start, len(keys))


def _is_dense_in_features(view: View) -> bool:
    return view.layout.strides[3] == 1 or view.shape[3] == 1


def _score(product: Value, bias: Value | None, hidden: Value | None, scale: Value, bias_scale: Value) -> Value:
    score = product * scale if bias is None else product * scale + bias * bias_scale
    return score if hidden is None else where(hidden != 0, -math.inf, score)


def _score_and_factor(
    product: Value,
    bias: Value | None,
    hidden: Value | None,
    kept: Value | None,
    scale: Value,
    bias_scale: Value,
    gain: Value,
) -> list[Value]:
    return [_score(product, bias, hidden, scale, bias_scale), _dropped(product.like(1), kept, gain)]


def _dropped(x: Value, kept: Value | None, gain: Value) -> Value:
    return x if kept is None else where(kept, x * gain, 0)


def _weight(
    product: Value,
    peak: Value,
    whole: Value,
    bias: Value | None,
    hidden: Value | None,
    _kept: Value | None,
    query: Value,
    key: Value,
    before: Value,
    after: Value,
    prefix: Value,
    scale: Value,
    bias_scale: Value,
    _gain: Value,
) -> Value:
    is_seen = (query - before <= key) & (key <= query + after) | (key < prefix)
    score = where(is_seen, _score(product, bias, hidden, scale, bias_scale), -math.inf)
    return where(whole == 0, 0, exp(score - peak) / whole)


def _of_score(of_weight: Value, weight: Value, shared: Value, kept: Value | None, gain: Value) -> Value:
    return weight * (_dropped(of_weight, kept, gain) - shared)


def _of_scores(of_weight: Value, weight: Value) -> Value:
    weighted, whole = sums_of(weight * of_weight, weight)
    return weight * (of_weight - where(whole == 0, 0, weighted / whole))


def _scaled(x: Value, scale: Value | None) -> Value:
    return x if scale is None else x * scale


def _added(x: Value, earlier: Value, scale: Value | None) -> Value:
    return earlier + _scaled(x, scale)


def _total_added(x: Value, earlier: Value, scale: Value) -> Value:
    return _added(total(x), earlier, scale)
