"""FlashAttentionScore and its gradient. One plan of each serves all lengths and prefixes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from operator import mul
from typing import TypeVar

from ...core.division import ceil_div
from ...core.dtypes import F32, U8
from ...core.scalars import Scalar
from ...core.signature import parse_parameters
from ...core.status import declined, invalid
from ...formula import Value
from ...steps import LateIntegers, LateObject, LateScalar, Step, View, copy, dense_input, dense_output, fill, mapping
from ...steps.attending import Extent, Number
from ...steps.late_scalars import derived
from ...steps.storing import stored
from ..arguments import TensorArgument
from ..by_name import Argument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from .arguments import (
    MOST_FEATURES,
    as_term,
    band_of,
    by_heads,
    misfit,
    pointers,
    require_matching,
    require_visible_band,
    result_by_heads,
    spans,
    statistic_by_heads,
)
from .extents import MODES_WITH_TOKENS, Extents, late_extent, members_of_band
from .packing import PackedBias, regroup
from .problem import Problem, Scoring, Statistics, extent_of
from .training_checks import (
    modes_of_sequences,
    packed_bias_shape,
    require_bias_shape,
    require_keys_for_every_query,
    require_mask_shape,
    require_packed_mask_shape,
    require_prefixes,
)

_ZERO = Scalar(U8, 0)
_MODES_THAT_READ_THE_MASK = (0, 1, 5)  # in the others it only stands for a band

_MASKS = "dropMaskOptional paddingMaskOptional attenMaskOptional"
_SAVED = "softmaxMaxOptional softmaxSumOptional softmaxInOptional attentionInOptional"
_SETTINGS = (
    "double scaleValue, double keepProb, int64_t preTokens, int64_t nextTokens, int64_t headNum, char *inputLayout, "
    "int64_t innerPrecise, int64_t sparseMode"
)
_ALIASES = {
    "keyIn": "key",
    "keyInRope": "keyRope",
    "realShift": "pseShift",
    "softmaxInLayout": "softmaxLayout",
    "softmaxOutLayout": "softmaxLayout",
}
_VARYING = (
    "prefixOptional actualSeqQLenOptional actualSeqKvLenOptional qStartIdxOptional kvStartIdxOptional "
    "preTokens nextTokens"
)
_NOTES_ON_PACKING = """
In layout TND, the lengths are given as running totals. They must end in the number of tokens, or else in 0, which
leaves the remaining tokens out.

As on a card, each sequence's statistics lie with the heads first, although their tensors have the shape [T, N, 8]. V4
puts the tokens first if its layout for the softmax is "same_as_input".

A bias is a vector that holds each sequence's bias in turn. The dropout masks of the sequences lie end to end too, but
each is read from the start of the byte that holds its first bit. An attention mask with a row for each packed token is
refused.
"""

Integers = Sequence[int] | None


@dataclass(kw_only=True)
class _TrainingArguments:
    """The parameters that are used, under their C names less `Optional`. A form may lack those with a default."""

    query: TensorArgument
    key: TensorArgument
    value: TensorArgument
    queryRope: TensorArgument | None = None
    keyRope: TensorArgument | None = None
    pseShift: TensorArgument | None
    dropMask: TensorArgument | None
    attenMask: TensorArgument | None
    scaleValue: LateScalar
    keepProb: LateScalar
    headNum: int
    inputLayout: str
    softmaxLayout: str | None = None
    sparseMode: int
    pseType: int = 1
    prefix: LateIntegers | None
    actualSeqQLen: LateIntegers | None = None
    actualSeqKvLen: LateIntegers | None = None
    preTokens: LateScalar
    nextTokens: LateScalar


@dataclass(kw_only=True)
class _ForwardArguments(_TrainingArguments):
    softmaxMaxOut: TensorArgument
    softmaxSumOut: TensorArgument
    softmaxOutOut: TensorArgument | None
    attentionOutOut: TensorArgument


@dataclass(kw_only=True)
class _BackwardArguments(_TrainingArguments):
    dy: TensorArgument
    softmaxMax: TensorArgument | None
    softmaxSum: TensorArgument | None
    attentionIn: TensorArgument | None
    dqOut: TensorArgument
    dkOut: TensorArgument
    dvOut: TensorArgument
    dpseOut: TensorArgument | None
    dqRopeOut: TensorArgument | None = None
    dkRopeOut: TensorArgument | None = None


A = TypeVar("A", bound=_TrainingArguments)


def _declare(name: str, parts: Sequence[str], family: str, record: type[A], planner: Callable[[A], list[Step]]) -> None:
    parameters, used = ", ".join(filter(None, parts)), {field.name for field in fields(record)}
    bare = [parameter.name.removesuffix("Optional") for parameter in parse_parameters(parameters)]
    names = [_ALIASES.get(own, own) for own in bare]

    def plan(*arguments: Argument) -> list[Step]:
        named = {own: argument for own, argument in zip(names, arguments, strict=True) if own in used}
        return planner(record(**named))  # type: ignore[arg-type]

    plan.__doc__ = planner.__doc__
    if "actualSeqQLen" in names:
        summary, _, notes = (planner.__doc__ or "").partition("\n\n")
        plan.__doc__ = f"{summary} Sequences are packed end to end.\n\n{notes}\n\n{_NOTES_ON_PACKING}"
    operator(name, parameters, family=family, optional="softmaxOutOut dpseOut", varying=_VARYING)(plan)


class _TrainingInputs:
    """The inputs, checked but for the lengths and prefixes, which `find_extents` checks."""

    def __init__(self, given: _TrainingArguments) -> None:
        self.given, self.layout, self.is_packed = given, given.inputLayout, given.inputLayout == "TND"
        self.query = by_heads(given.query, self.layout, given.headNum)
        self.key = by_heads(given.key, self.layout, features=self.query.shape[3])
        self.value = by_heads(given.value, self.layout, self.key.shape[1])
        require_matching(self.query, self.key, self.value)
        self.ropes = self._ropes(given.queryRope, given.keyRope)
        self.out_shape = (*self.query.shape[:3], self.value.shape[3])
        self.scores_shape = (*self.query.shape[:3], self.key.shape[2])
        self.has_heads_first = self.is_packed and given.softmaxLayout != "same_as_input"  # in the statistics

        self.mode = given.sparseMode if given.attenMask else 1
        self.are_alike = not self.is_packed and self.mode != 6  # so that one extent stands for all the sequences
        if not self.is_packed and 0 not in self.scores_shape:
            self._require_terms_of_a_batch()
        self.steps: list[Step] = []
        self.dropout_bytes = given.dropMask and self._as_vector(given.dropMask)
        arrays = given.actualSeqQLen, given.actualSeqKvLen, given.prefix if self.mode == 6 else None
        tokens = (given.preTokens, given.nextTokens) if self.mode in MODES_WITH_TOKENS else (0, 0)
        self.extents: Extents = derived(self.find_extents, *arrays, *tokens)
        self.packed_bias: PackedBias | None = None
        if self.is_packed and given.pseShift and 0 not in self.scores_shape:
            self.packed_bias = self._packed_bias(given.pseShift)

    def _ropes(self, of_query: TensorArgument | None, of_key: TensorArgument | None) -> list[View]:
        """Further features of the queries and the keys, in tensors of their own."""
        if not (of_query and of_key):
            return []
        if (features := of_query.shape[2]) > self.query.shape[3]:
            raise misfit(of_query, f"it may have as many features as query has, {self.query.shape[3]}")
        pairs = (of_query, self.query), (of_key, self.key)
        return [result_by_heads(tensor, self.layout, (*model.shape[:3], features)) for tensor, model in pairs]

    @found_in_tiling()
    def _require_terms_of_a_batch(self) -> None:
        mask, bias, prefixes, batch = self.given.attenMask, self.given.pseShift, self.given.prefix, self.query.shape[0]
        if bias:
            require_bias_shape(bias, self.scores_shape)
        if mask:
            require_mask_shape(mask, self.scores_shape, self.mode not in _MODES_THAT_READ_THE_MASK)
        if mask and prefixes and self.mode == 5 and batch > 1 and mask.shape[:-3] != (batch,):
            raise misfit(mask, f"for sparseMode 5 it must have a part for each of the {batch} sequences")

    def _as_vector(self, tensor: TensorArgument) -> View:
        dense, steps = dense_input(tensor.view)
        self.steps += steps
        return dense.reshaped(tensor.size)

    def _packed_bias(self, bias: TensorArgument) -> PackedBias:
        @found_in_tiling()
        def padded_shape(extents: list[Extent[int]]) -> tuple[int, ...]:
            return packed_bias_shape(bias, self.query.shape[1], [(x.queries, x.keys) for x in extents])

        assert isinstance(self.extents, LateObject)
        return PackedBias(self.extents, self.extents.decide(padded_shape))

    @found_in_tiling()
    def find_extents(
        self, query_ends: Integers, key_ends: Integers, prefixes: Integers, before: int, after: int
    ) -> list[Extent[int]]:
        """The extent of each sequence, or one for all if they are alike. It refuses lengths that do not fit."""
        (batch, heads, queries, keys), mode, mask = self.scores_shape, self.mode, self.given.attenMask
        if mode == 6 and len(prefixes or ()) != (count := len(query_ends) if query_ends else batch):
            raise invalid(f"prefixOptional is {list(prefixes or ())}; for sparseMode 6 it must have {count} lengths")
        if query_ends and key_ends:
            of_queries = spans("actualSeqQLenOptional", query_ends, queries, may_close=True)
            pieces = list(zip(of_queries, spans("actualSeqKvLenOptional", key_ends, keys, may_close=True), strict=True))
        else:
            pieces = [(range(queries), range(keys))] * (1 if self.are_alike else batch)
        lengths = [(len(rows), len(columns)) for rows, columns in pieces]
        if prefixes:
            require_prefixes(prefixes, lengths)
        if not self.is_packed:
            require_visible_band(mode, before, after, queries, keys)
        elif mask and queries and keys:
            require_packed_mask_shape(mask, heads, lengths, mode not in _MODES_THAT_READ_THE_MASK)
            require_keys_for_every_query(mode, before, after, lengths)

        extents, bits = [], 0
        for number, own in enumerate(modes_of_sequences(mode, lengths)):
            band = band_of(own, before, after, *lengths[number])._replace(prefix=prefixes[number] if prefixes else 0)
            extents.append(extent_of(*pieces[number], band, bits // 8 * 8))
            bits += (batch if self.are_alike else 1) * heads * math.prod(lengths[number])
        if self.dropout_bytes and (size := self.dropout_bytes.shape[0]) < (end := ceil_div(bits, 8)):
            raise invalid(f"dropMaskOptional has {size} bytes; it must have {end} or more, for the scores")
        return extents

    def problem(self) -> tuple[Problem, Extent[Number]]:
        """The problem of all the sequences together, and their extent. `steps` must run before it."""
        given, (batch, _, queries, keys), shape = self.given, self.scores_shape, self.scores_shape
        count = len(given.actualSeqQLen or ()) if self.is_packed else 1 if self.are_alike else batch
        varying = members_of_band(self.mode) + ["first_query", "queries", "first_key", "keys"] * self.is_packed
        scale, gain = given.scaleValue.to(F32), given.keepProb.derive(lambda share: 1 / share, F32)
        scoring = Scoring(scale, scale if given.pseType else Scalar.of(1, F32), gain)
        problem = Problem(self.query, self.key, self.value, scoring)
        if given.attenMask and self.mode in _MODES_THAT_READ_THE_MASK:
            problem.hidden = as_term(given.attenMask.view, shape)
        if given.pseShift:
            problem.bias = as_term(self._padded(given.pseShift), shape)
        if bits := self.dropout_bytes:
            problem.kept = bits.as_bits(shape if self.are_alike else (8 * bits.shape[0],))
            varying += [] if self.are_alike else ["first_bit"]
        usual = extent_of(range(queries), range(keys), band_of(self.mode, 0, 0, queries, keys))
        return problem, late_extent(self.extents, range(count), varying, usual)

    def _padded(self, bias: TensorArgument) -> View:
        if not self.packed_bias:
            return bias.view
        vector, padded = self._as_vector(bias), View.scratch(bias.dtype, self.packed_bias.shape)
        self.steps += [*self.packed_bias.steps, self.packed_bias.pad(padded, vector)]
        return padded

    def move_statistics(self, outs: Sequence[View], sources: Sequence[View], is_saving: bool) -> list[Step]:
        """Copies statistics to the tensors in which CANN saves them, or from those."""
        if not self.has_heads_first:
            return [mapping(_both, list(outs), *sources)]
        assert isinstance(self.extents, LateObject)
        count = len(self.given.actualSeqQLen or ())
        ends, steps = stored(self.extents.derive_array(lambda found: [x.first_query + x.queries for x in found], count))
        outs, sources = [x.permuted([2, 1, 3]) for x in outs], [x.permuted([2, 1]) for x in sources]
        return steps + regroup(outs, sources, ends, to_heads_first=is_saving)


def _both(peak: Value, total: Value) -> list[Value]:
    return [peak, total]


def _forward(given: _ForwardArguments) -> list[Step]:
    """Attention with a bias, a mask and dropout; and the statistics that its gradient takes.

    A query's statistics are its greatest score and the sum of its exponentials. The workspace grows in proportion to
    the length of the sequences, unless packed sequences have a bias. New lengths and prefixes reuse the cached plan,
    and the same launches serve all the sequences.

    For a `sparseMode` of 2 to 4 or 6 to 8, the mask must have the shape of CANN's compressed mask, but it is not read.
    `pseType` must be 0 or 1: we neither generate an ALiBi bias nor read one in its compressed form. The forms of this
    operator that take attention sinks are absent.
    """
    call = _TrainingInputs(given)
    out = result_by_heads(given.attentionOutOut, call.layout, call.out_shape)
    statistics = [statistic_by_heads(x, call.layout, call.query) for x in (given.softmaxMaxOut, given.softmaxSumOut)]
    if given.softmaxOutOut:  # which CANN reserves
        given.softmaxOutOut.suggest(shape=(0,))
    if not out.layout.size:
        return []
    problem, extent = call.problem()
    attending, found = problem.forward(out, extent, call.ropes)
    return [*call.steps, *attending, *call.move_statistics(statistics, found, is_saving=True)]


def _backward(given: _BackwardArguments) -> list[Step]:
    """The gradients of FlashAttentionScore.

    If `attentionInOptional`, `softmaxMaxOptional` and `softmaxSumOptional` are all given, they are used as they are.
    Otherwise all three are computed again. The sums are added in a fixed order, so the result is the same on every run.

    See aclnnFlashAttentionScore for masks, biases and the cost.
    """
    call, of_bias = _TrainingInputs(given), None
    gradient = result_by_heads(given.dy, call.layout, call.out_shape)
    tensors = given.dqOut, given.dkOut, given.dvOut, given.dqRopeOut, given.dkRopeOut
    models = zip(filter(None, tensors), (call.query, call.key, call.value, *call.ropes), strict=True)
    outs = [result_by_heads(tensor, call.layout, model.shape) for tensor, model in models]
    saved = _saved(call, given)
    if given.dpseOut:
        given.dpseOut.suggest(shape=given.pseShift.shape if given.pseShift else (0,))
        if given.pseShift and given.dpseOut.size:
            of_bias = require_view(given.dpseOut, given.pseShift.shape)
    if 0 in call.scores_shape:
        return [fill(view, _ZERO) for view in (*outs, of_bias) if view]
    problem, extent = call.problem()
    if call.ropes:
        return call.steps + _backward_with_ropes(problem, call.ropes, gradient, saved, extent, outs)
    if not of_bias:
        return call.steps + problem.backward(gradient, saved, extent, outs, None)

    sums = View.scratch(F32, call.packed_bias.shape if call.packed_bias else of_bias.shape)
    steps = [*call.steps, fill(sums, _ZERO)]
    steps += problem.backward(gradient, saved, extent, outs, as_term(sums, call.scores_shape))
    if not call.packed_bias:
        return [*steps, mapping(mul, of_bias, sums, problem.scoring.bias_scale)]
    dense, afterwards = dense_output(of_bias)
    steps.append(mapping(mul, sums, sums, problem.scoring.bias_scale))
    return [*steps, call.packed_bias.pack(dense.reshaped(dense.layout.size), sums), *afterwards]


def _saved(call: _TrainingInputs, given: _BackwardArguments) -> tuple[View, Statistics] | None:
    """The result and the statistics of the forward pass, if all are given."""
    if not (given.attentionIn and given.softmaxMax and given.softmaxSum):
        return None
    out = result_by_heads(given.attentionIn, call.layout, call.out_shape)
    views = [statistic_by_heads(x, call.layout, call.query) for x in (given.softmaxMax, given.softmaxSum)]
    statistics = Statistics(*(view.narrowed(3, 0, 1) for view in views))
    if not call.has_heads_first:
        return out, statistics
    by_token = Statistics(*(View.scratch(F32, view.shape) for view in statistics))
    call.steps += call.move_statistics(by_token, statistics, is_saving=False)
    return out, by_token


def _backward_with_ropes(
    problem: Problem,
    ropes: Sequence[View],
    gradient: View,
    saved: tuple[View, Statistics] | None,
    extent: Extent[Number],
    outs: Sequence[View],
) -> list[Step]:
    """Joins the ropes to the queries and the keys, and then parts their gradients."""
    own, more = problem.query.shape[3], ropes[0].shape[3]
    if own + more > MOST_FEATURES:
        raise declined(f"query and queryRope have {own} and {more} features; aclnn-gpu takes {MOST_FEATURES} together")

    def joined(model: View) -> tuple[View, list[View]]:
        whole = View.scratch(model.dtype, (*model.shape[:3], own + more))
        return whole, [whole.narrowed(3, 0, own), whole.narrowed(3, own, more)]

    factors, targets = (problem.query, ropes[0], problem.key, ropes[1]), (outs[0], outs[3], outs[1], outs[4])
    wholes, parts = zip(*map(joined, (problem.query, problem.key) * 2), strict=True)
    problem.query, problem.key = wholes[:2]
    return [
        *map(copy, parts[0] + parts[1], factors),
        *problem.backward(gradient, saved, extent, [*wholes[2:], outs[2]], None),
        *map(copy, targets, parts[2] + parts[3]),
    ]


def _declare_version(version: str, is_packed: bool) -> None:
    """V2 adds the type of the bias, and V3 ropes too. V4 adds the layout of the statistics to the first version."""
    has_type, has_ropes, has_layout = version in ("V2", "V3"), version == "V3", version == "V4"
    arrays = f"prefix {'actualSeqQLen actualSeqKvLen' * is_packed} {'qStartIdx kvStartIdx' * has_type}"
    settings = [pointers("IntArray", arrays, "Optional"), _SETTINGS, "int64_t pseType" * has_type]

    def tensors(names: str) -> str:
        return pointers("Tensor", " ".join(name for name in names.split() if has_ropes or "Rope" not in name))

    parts = [
        tensors(f"query queryRope key keyRope value realShiftOptional {_MASKS}"),
        *settings,
        "char *softmaxOutLayout" * has_layout,
        tensors("softmaxMaxOut softmaxSumOut softmaxOutOut attentionOutOut"),
    ]
    name = f"FlashAttention{'VarLen' * is_packed}Score{version}"
    _declare(name, parts, "flash_attention_score", _ForwardArguments, _forward)
    parts = [
        tensors(f"query queryRope keyIn keyInRope value dy pseShiftOptional {_MASKS} {_SAVED}"),
        *settings,
        tensors("dqOut dqRopeOut dkOut dkRopeOut dvOut dpseOut"),
        "char *softmaxInLayout" * has_layout,
    ]
    name = f"FlashAttention{'Unpadding' * is_packed}ScoreGrad{version}"
    _declare(name, parts, "flash_attention_score_grad", _BackwardArguments, _backward)


for _version in ("", "V2"):
    _declare_version(_version, is_packed=False)
for _version in ("", "V2", "V3", "V4"):
    _declare_version(_version, is_packed=True)
