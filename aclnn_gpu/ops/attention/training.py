"""FlashAttentionScore and its gradient. One plan of the first serves all lengths; the gradient has one for each."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import TypeVar

from ...core.division import ceil_div
from ...core.dtypes import F32, U8
from ...core.scalars import Scalar
from ...core.signature import parse_parameters
from ...core.status import invalid
from ...formula import Value
from ...steps import LateIntegers, LateScalar, Step, View, copy, dense_input, fill, mapping
from ...steps.attending import Extent
from ...steps.late_scalars import derived
from ..arguments import TensorArgument
from ..by_name import Argument
from ..checks import require_dtypes, require_exact_dtype, require_same_dtype, require_same_shape
from ..declaration import operator
from ..optional import present
from ..support import A2_ON, FLOATS
from .arguments import (
    as_term,
    band_of,
    by_heads,
    pointers,
    require_layout,
    require_mask,
    require_matching,
    require_room_for_scores,
    result_by_heads,
    spans,
    spread_over_scores,
    tokens_of,
)
from .extents import MODES_WITH_TOKENS, late_extent, members_of_band
from .problem import Band, Problem, Scoring, Statistics, extent_of

_SUPPORT = FLOATS.on(*A2_ON)
_COPIES = 8  # of each statistic
_ZERO = Scalar(U8, 0)


_MASKS = "dropMaskOptional paddingMaskOptional attenMaskOptional"
_FORWARD = f"query key value realShiftOptional {_MASKS}", "softmaxMaxOut softmaxSumOut softmaxOutOut attentionOutOut"
_SAVED = "softmaxMaxOptional softmaxSumOptional softmaxInOptional attentionInOptional"
_BACKWARD = f"query keyIn value dy pseShiftOptional {_MASKS} {_SAVED}", "dqOut dkOut dvOut dpseOut"
_SETTINGS = (
    "double scaleValue, double keepProb, int64_t preTokens, int64_t nextTokens, int64_t headNum, char *inputLayout, "
    "int64_t innerPrecise, int64_t sparseMode"
)
_ALIASES = {"keyIn": "key", "realShift": "pseShift"}
_VARYING = (
    "prefixOptional actualSeqQLenOptional actualSeqKvLenOptional qStartIdxOptional kvStartIdxOptional "
    "preTokens nextTokens"
)

Integers = Sequence[int] | None


@dataclass(kw_only=True)
class _TrainingArguments:
    """The parameters that are used, under their C names less `Optional`. A form may lack those with a default."""

    is_packed: bool
    query: TensorArgument
    key: TensorArgument
    value: TensorArgument
    pseShift: TensorArgument | None
    dropMask: TensorArgument | None
    attenMask: TensorArgument | None
    scaleValue: LateScalar
    keepProb: LateScalar
    headNum: int
    inputLayout: str | None
    sparseMode: int
    pseType: int = 1


@dataclass(kw_only=True)
class _ForwardArguments(_TrainingArguments):
    prefix: LateIntegers | None
    actualSeqQLen: LateIntegers | None = None
    actualSeqKvLen: LateIntegers | None = None
    preTokens: LateScalar
    nextTokens: LateScalar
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
    prefix: Integers
    actualSeqQLen: Integers = None
    actualSeqKvLen: Integers = None
    preTokens: int
    nextTokens: int
    dqOut: TensorArgument
    dkOut: TensorArgument
    dvOut: TensorArgument
    dpseOut: TensorArgument | None


A = TypeVar("A", bound=_TrainingArguments)


def _forms(
    plain: str, packed: str, tensors: tuple[str, str], family: str, record: type[A], varying: str = ""
) -> Callable[[Callable[[A], list[Step]]], Callable[[A], list[Step]]]:
    """Declares two versions each of the form for a batch and of that for packed sequences."""
    inputs, outputs = (pointers("Tensor", names) for names in tensors)
    used = {field.name for field in fields(record)}

    def declare_one(name: str, parameters: str, planner: Callable[[A], list[Step]], is_packed: bool) -> None:
        bare = [parameter.name.removesuffix("Optional") for parameter in parse_parameters(parameters)]
        names = [_ALIASES.get(own, own) for own in bare]

        def plan(*arguments: Argument) -> list[Step]:
            named = {own: argument for own, argument in zip(names, arguments, strict=True) if own in used}
            return planner(record(is_packed=is_packed, **named))  # type: ignore[arg-type]

        plan.__doc__ = f"{planner.__doc__}{' Sequences are packed end to end.' * is_packed}"
        operator(name, parameters, _SUPPORT, family=family, optional="softmaxOutOut dpseOut", varying=varying)(plan)

    def declare(planner: Callable[[A], list[Step]]) -> Callable[[A], list[Step]]:
        for name, lengths in ((plain, ""), (packed, "actualSeqQLen actualSeqKvLen")):
            for suffix, starts, pse_type in (("", "", ""), ("V2", "qStartIdx kvStartIdx", "int64_t pseType, ")):
                arrays = pointers("IntArray", f"prefix {lengths} {starts}", "Optional")
                parameters = f"{inputs}, {arrays}, {_SETTINGS}, {pse_type}{outputs}"
                declare_one(name + suffix, parameters, planner, bool(lengths))
        return planner

    return declare


class _TrainingInputs:
    """The inputs, checked but for the lengths and prefixes, which `find_extents` checks."""

    def __init__(self, given: _TrainingArguments) -> None:
        self.is_packed, self.bias = given.is_packed, given.pseShift
        require_dtypes(_SUPPORT.here, given.query)
        for tensor in present(given.key, given.value, self.bias):
            require_same_dtype(tensor, given.query)
        self.layout = require_layout(given.inputLayout, ["TND"] if self.is_packed else ["BSH", "SBH", "BSND", "BNSD"])
        self.query = by_heads(given.query, self.layout, given.headNum)
        self.key = by_heads(given.key, self.layout, features=self.query.shape[3])
        self.value = by_heads(given.value, self.layout, self.key.shape[1])
        require_matching(self.query, self.key, self.value)
        self.out_shape = (*self.query.shape[:3], self.value.shape[3])

        modes = (0, 1, 2, 3, 4, 6, 7, 8) if self.is_packed else range(7)
        self.mask = given.attenMask if require_mask(given.attenMask, given.sparseMode, modes) else None
        self.mode = given.sparseMode if given.attenMask else 1
        self.are_alike = not self.is_packed and self.mode != 6  # so that one extent stands for all the sequences
        if given.pseType not in (0, 1):
            raise invalid(f"pseType is {given.pseType}; it must be 0 or 1, as biases are not generated here")
        given.keepProb.decide(_require_probability)
        scale = given.scaleValue.to(F32)
        gain = given.keepProb.derive(lambda share: share and 1 / share, F32)
        self.scoring = Scoring(scale, scale if given.pseType else Scalar.of(1, F32), gain)
        self.steps: list[Step] = []
        self.dropout_bytes = self._dropout_bytes(given.dropMask)

    def _dropout_bytes(self, mask: TensorArgument | None) -> View | None:
        if not mask:
            return None
        require_dtypes([U8], mask)
        dense, self.steps = dense_input(mask.view)
        return dense.reshaped(mask.size)

    def statistic(self, tensor: TensorArgument) -> View:
        require_exact_dtype(F32, tensor)
        return result_by_heads(tensor, "TND" if self.is_packed else "BNSD", (*self.out_shape[:3], _COPIES))

    def find_extents(
        self, query_ends: Integers, key_ends: Integers, prefixes: Integers, before: int, after: int
    ) -> list[Extent[int]]:
        """The extent of each sequence, or one for all if they are alike. It refuses lengths that do not fit."""
        (batch, heads, queries, _), keys, mode = self.query.shape, self.key.shape[2], self.mode
        pieces = [(range(queries), range(keys))]
        if self.is_packed:
            of_queries = spans("actualSeqQLenOptional", query_ends, queries)
            of_keys = spans("actualSeqKvLenOptional", key_ends, keys)
            if len(of_queries) != len(of_keys):
                raise invalid(f"actualSeqKvLenOptional has {len(of_keys)} sequences; it must have {len(of_queries)}")
            pieces = list(zip(of_queries, of_keys, strict=True))
        prefixes, sequences = prefixes or (), len(pieces) if self.is_packed else batch
        if mode == 6 and (len(prefixes) != sequences or min(prefixes, default=0) < 0):
            raise invalid(f"prefixOptional is {list(prefixes)}; for sparseMode 6 it must have {sequences} lengths")
        if mode == 6 and not self.is_packed:
            pieces *= batch

        filled, extents, bits = [k for k, (rows, _) in enumerate(pieces) if rows], [], 0
        for number, (rows, columns) in enumerate(pieces):
            shape = (batch, heads, len(rows), len(columns))
            own = {7: 4 if [number] == filled[-1:] else 3, 8: 4 if [number] == filled[:1] else 2}.get(mode, mode)
            band = band_of(own, before, after, *shape[2:])._replace(prefix=prefixes[number] if mode == 6 else 0)
            if self.mask:
                require_room_for_scores(self.mask, self.mask.view, shape)
            if self.bias:
                require_room_for_scores(self.bias, self.bias_of(self.bias.view, number), shape)
            extents.append(extent_of(rows, columns, band, bits // 8 * 8))
            bits += math.prod(shape if self.are_alike else shape[1:])
            if self.dropout_bytes and (size := self.dropout_bytes.shape[0]) < (end := ceil_div(bits, 8)):
                raise invalid(f"dropMaskOptional has {size} bytes; it must have {end} or more, for the scores")
        # Zeros that pad the running totals stand for sequences with no tokens.
        return extents + [extent_of(range(queries, queries), range(0))] * (len(query_ends or ()) - len(extents))

    def bias_of(self, view: View, sequence: int) -> View:
        is_own = self.is_packed and len(view.shape) == 4 and 1 < view.shape[0] > sequence
        return view.narrowed(0, sequence, 1) if is_own else view

    def problems(self, extents: list[Extent[int]]) -> Iterator[tuple[int, Problem, range, range, int | None]]:
        """For each extent: its number, its problem, its queries, its keys, and its place if it has one in the batch."""
        batch, heads, _, _ = self.query.shape
        for number, (first_query, queries, first_key, keys, before, after, prefix, first_bit) in enumerate(extents):
            if not queries:
                continue
            rows, columns = range(first_query, first_query + queries), range(first_key, first_key + keys)
            place, shape = None if self.is_packed or self.are_alike else number, (batch, heads, queries, keys)
            key, value = (tokens_of(view, columns, place) for view in (self.key, self.value))
            problem = Problem(tokens_of(self.query, rows, place), key, value, self.scoring, Band(before, after, prefix))
            if self.mask:
                problem.hidden = tokens_of(spread_over_scores(self.mask, self.mask.view, shape), range(queries), place)
            if self.bias:
                bias = spread_over_scores(self.bias, self.bias_of(self.bias.view, number), shape)
                problem.bias = tokens_of(bias, range(queries), place)
            if self.dropout_bytes:
                problem.kept = self.dropout_bytes.narrowed(0, first_bit // 8, 0).as_bits((key.shape[0], *shape[1:]))
            yield number, problem, rows, columns, place


def _require_probability(share: float) -> None:
    if not 0 <= share <= 1:
        raise invalid(f"keepProb is {share}; it must be from 0 to 1")


@_forms(
    "FlashAttentionScore", "FlashAttentionVarLenScore", _FORWARD, "flash_attention_score", _ForwardArguments, _VARYING
)
def forward(given: _ForwardArguments) -> list[Step]:
    """Attention with a bias, a mask and dropout; and the statistics that its gradient takes."""
    call = _TrainingInputs(given)
    require_same_dtype(given.attentionOutOut, given.query)
    out = result_by_heads(given.attentionOutOut, call.layout, call.out_shape)
    statistics = [call.statistic(given.softmaxMaxOut), call.statistic(given.softmaxSumOut)]
    if given.softmaxOutOut:  # which CANN reserves
        given.softmaxOutOut.suggest(shape=(0,))
    arrays = given.actualSeqQLen, given.actualSeqKvLen, given.prefix if call.mode == 6 else None
    tokens = (given.preTokens, given.nextTokens) if call.mode in MODES_WITH_TOKENS else (0, 0)
    extents = derived(call.find_extents, *arrays, *tokens)
    if not out.layout.size:
        return []

    _, _, queries, keys = shape = (*call.query.shape[:3], call.key.shape[2])
    count = len(given.actualSeqQLen or ()) if call.is_packed else 1 if call.are_alike else shape[0]
    varying = members_of_band(call.mode) + ["first_query", "queries", "first_key", "keys"] * call.is_packed
    problem = Problem(call.query, call.key, call.value, call.scoring)
    problem.hidden, problem.bias = (as_term(x.view, shape) if x else None for x in (call.mask, call.bias))
    if bits := call.dropout_bytes:
        problem.kept = bits.as_bits(shape if call.are_alike else (8 * bits.shape[0],))
        varying += [] if call.are_alike else ["first_bit"]
    usual = extent_of(range(queries), range(keys), band_of(call.mode, 0, 0, queries, keys))
    attending, found = problem.forward(out, late_extent(extents, range(count), varying, usual))
    return [*call.steps, *attending, mapping(_both, statistics, *found)]


def _both(peak: Value, total: Value) -> list[Value]:
    return [peak, total]


@_forms(
    "FlashAttentionScoreGrad",
    "FlashAttentionUnpaddingScoreGrad",
    _BACKWARD,
    "flash_attention_score_grad",
    _BackwardArguments,
)
def backward(given: _BackwardArguments) -> list[Step]:
    """The gradients of FlashAttentionScore."""
    call, saved = _TrainingInputs(given), present(given.attentionIn, given.softmaxMax, given.softmaxSum)
    is_saved = len(saved) == 3
    require_same_dtype(given.dy, given.query)
    gradient, outs = result_by_heads(given.dy, call.layout, call.out_shape), []
    for tensor, model in ((given.dqOut, call.query), (given.dkOut, call.key), (given.dvOut, call.value)):
        require_same_dtype(tensor, given.query)
        outs.append(result_by_heads(tensor, call.layout, model.shape))
    if is_saved:
        require_same_dtype(saved[0], given.query)
        out = result_by_heads(saved[0], call.layout, call.out_shape)
        statistics = [call.statistic(tensor).narrowed(3, 0, 1) for tensor in saved[1:]]
    # Packed sequences may leave tokens over, and no query sees the keys of a sequence that has none.
    clears = call.is_packed or not call.query.shape[2]
    steps, of_bias = call.steps + [fill(view, _ZERO) for view in outs if clears], None
    if given.dpseOut:
        given.dpseOut.suggest(shape=call.bias.shape if call.bias else (0,))
        if call.bias and given.dpseOut.size:
            require_same_dtype(given.dpseOut, given.query)
            require_same_shape(given.dpseOut, call.bias)
            steps.append(fill(of_bias := View.scratch(F32, (1, 1, *call.bias.shape)[-4:]), _ZERO))

    arrays = given.actualSeqQLen, given.actualSeqKvLen, given.prefix
    extents = call.find_extents(*arrays, given.preTokens, given.nextTokens)
    for number, problem, rows, columns, place in call.problems(extents):
        own, means = tokens_of(gradient, rows, place), None
        if is_saved:
            means, found = tokens_of(out, rows, place), Statistics(*(tokens_of(x, rows, place) for x in statistics))
        else:
            attending, found = problem.forward(View.scratch(own.dtype, own.shape))
            steps += attending
        targets = [tokens_of(x, span, place) for x, span in zip(outs, (rows, columns, columns), strict=True)]
        part = of_bias and call.bias_of(of_bias, number)
        if part and place is not None and part.shape[0] > 1:
            part = part.narrowed(0, place, 1)
        steps += problem.backward(own, means, found, targets, part)
    if of_bias and given.dpseOut:
        steps.append(copy(given.dpseOut.view, of_bias.reshaped(*given.dpseOut.shape)))
    return steps
