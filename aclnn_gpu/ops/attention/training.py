"""FlashAttentionScore and its gradient. One plan of each serves all lengths and prefixes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import TypeVar

from ...core.division import ceil_div
from ...core.dtypes import F32, U8
from ...core.scalars import Scalar
from ...core.signature import parse_parameters
from ...core.status import invalid
from ...formula import Value
from ...steps import LateIntegers, LateScalar, Step, View, dense_input, fill, mapping
from ...steps.attending import Extent, Number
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
)
from .extents import MODES_WITH_TOKENS, Extents, late_extent, members_of_band
from .problem import Problem, Scoring, Statistics, extent_of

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


A = TypeVar("A", bound=_TrainingArguments)


def _forms(
    plain: str, packed: str, tensors: tuple[str, str], family: str, record: type[A]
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
        operator(name, parameters, _SUPPORT, family=family, optional="softmaxOutOut dpseOut", varying=_VARYING)(plan)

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
        self.scores_shape = (*self.query.shape[:3], self.key.shape[2])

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

    def extents(self, given: _TrainingArguments) -> Extents:
        """What `find_extents` gives for each call."""
        arrays = given.actualSeqQLen, given.actualSeqKvLen, given.prefix if self.mode == 6 else None
        tokens = (given.preTokens, given.nextTokens) if self.mode in MODES_WITH_TOKENS else (0, 0)
        return derived(self.find_extents, *arrays, *tokens)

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
        return extents + [extent_of(range(queries, queries), range(keys, keys))] * (
            len(query_ends or ()) - len(extents)
        )

    def bias_of(self, view: View, sequence: int) -> View:
        is_own = self.is_packed and len(view.shape) == 4 and 1 < view.shape[0] > sequence
        return view.narrowed(0, sequence, 1) if is_own else view

    def problem(self, given: _TrainingArguments, extents: Extents) -> tuple[Problem, Extent[Number]]:
        """The problem of all the sequences together, and their extent."""
        batch, _, queries, keys = shape = self.scores_shape
        count = len(given.actualSeqQLen or ()) if self.is_packed else 1 if self.are_alike else batch
        varying = members_of_band(self.mode) + ["first_query", "queries", "first_key", "keys"] * self.is_packed
        problem = Problem(self.query, self.key, self.value, self.scoring)
        problem.hidden, problem.bias = (as_term(x.view, shape) if x else None for x in (self.mask, self.bias))
        if bits := self.dropout_bytes:
            problem.kept = bits.as_bits(shape if self.are_alike else (8 * bits.shape[0],))
            varying += [] if self.are_alike else ["first_bit"]
        usual = extent_of(range(queries), range(keys), band_of(self.mode, 0, 0, queries, keys))
        return problem, late_extent(extents, range(count), varying, usual)


def _require_probability(share: float) -> None:
    if not 0 <= share <= 1:
        raise invalid(f"keepProb is {share}; it must be from 0 to 1")


@_forms("FlashAttentionScore", "FlashAttentionVarLenScore", _FORWARD, "flash_attention_score", _ForwardArguments)
def forward(given: _ForwardArguments) -> list[Step]:
    """Attention with a bias, a mask and dropout; and the statistics that its gradient takes."""
    call = _TrainingInputs(given)
    require_same_dtype(given.attentionOutOut, given.query)
    out = result_by_heads(given.attentionOutOut, call.layout, call.out_shape)
    statistics = [call.statistic(given.softmaxMaxOut), call.statistic(given.softmaxSumOut)]
    if given.softmaxOutOut:  # which CANN reserves
        given.softmaxOutOut.suggest(shape=(0,))
    extents = call.extents(given)
    if not out.layout.size:
        return []
    problem, extent = call.problem(given, extents)
    attending, found = problem.forward(out, extent)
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
    call, saved, of_bias = _TrainingInputs(given), None, None
    require_same_dtype(given.dy, given.query)
    gradient, outs = result_by_heads(given.dy, call.layout, call.out_shape), []
    for tensor, model in ((given.dqOut, call.query), (given.dkOut, call.key), (given.dvOut, call.value)):
        require_same_dtype(tensor, given.query)
        outs.append(result_by_heads(tensor, call.layout, model.shape))
    if given.attentionIn and given.softmaxMax and given.softmaxSum:
        require_same_dtype(given.attentionIn, given.query)
        out = result_by_heads(given.attentionIn, call.layout, call.out_shape)
        saved = out, Statistics(*(call.statistic(x).narrowed(3, 0, 1) for x in (given.softmaxMax, given.softmaxSum)))
    if given.dpseOut:
        given.dpseOut.suggest(shape=call.bias.shape if call.bias else (0,))
        if call.bias and given.dpseOut.size:
            require_same_dtype(given.dpseOut, given.query)
            require_same_shape(given.dpseOut, call.bias)
            of_bias = given.dpseOut.view
    extents = call.extents(given)
    if 0 in call.scores_shape:
        return [fill(view, _ZERO) for view in (*outs, of_bias) if view]
    problem, extent = call.problem(given, extents)
    if not of_bias:
        return call.steps + problem.backward(gradient, saved, extent, outs, None)
    sums = View.scratch(F32, of_bias.shape)
    steps = problem.backward(gradient, saved, extent, outs, as_term(sums, call.scores_shape))
    return [*call.steps, fill(sums, _ZERO), *steps, mapping(_product, of_bias, sums, call.scoring.bias_scale)]


def _product(x: Value, scale: Value) -> Value:
    return x * scale
