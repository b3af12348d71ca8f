"""FlashAttentionScore and its gradient. Their many forms differ in which parameters they have, so those go by name."""

import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from ...core.division import ceil_div
from ...core.dtypes import F32, U8
from ...core.scalars import Scalar
from ...core.signature import parse_parameters
from ...core.status import invalid
from ...formula import Value
from ...steps import Step, View, copy, dense_input, fill, mapping
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_exact_dtype, require_same_dtype, require_same_shape
from ..declaration import operator
from ..optional import present
from ..support import A2_ON, FLOATS
from .arguments import (
    band_of,
    by_heads,
    pointers,
    require_layout,
    require_mask,
    require_matching,
    result_by_heads,
    spans,
    spread_over_scores,
    tokens_of,
)
from .problem import Problem, Scoring, Statistics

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
_ALIASES = {"keyIn": "key", "realShiftOptional": "pseShiftOptional"}


def _forms(plain: str, ragged: str, tensors: tuple[str, str], family: str) -> Callable[[Any], Any]:
    inputs, outputs = (pointers("Tensor", names) for names in tensors)

    def declare(planner: Callable[[Any], list[Step]]) -> Any:
        for name, lengths in ((plain, ""), (ragged, "actualSeqQLen actualSeqKvLen")):
            for suffix, starts, pse_type in (("", "", ""), ("V2", "qStartIdx kvStartIdx", "int64_t pseType, ")):
                arrays = pointers("IntArray", f"prefix {lengths} {starts}", "Optional")
                parameters = f"{inputs}, {arrays}, {_SETTINGS}, {pse_type}{outputs}"
                names = [_ALIASES.get(p.name, p.name) for p in parse_parameters(parameters)]

                def plan(*arguments: Any, names: list[str] = names) -> list[Step]:
                    return planner(SimpleNamespace(**{"pseType": 1, **dict(zip(names, arguments, strict=True))}))

                plan.__doc__ = f"{planner.__doc__}{' Sequences are packed end to end.' * bool(lengths)}"
                operator(name + suffix, parameters, _SUPPORT, family=family, optional="softmaxOutOut dpseOut")(plan)
        return planner

    return declare


class _TrainingInputs:
    """The inputs, checked."""

    def __init__(self, given: Any) -> None:
        self._given, self.is_ragged = given, hasattr(given, "actualSeqQLenOptional")
        self.bias: TensorArgument | None = given.pseShiftOptional
        require_dtypes(_SUPPORT.here, given.query)
        for tensor in present(given.key, given.value, self.bias):
            require_same_dtype(tensor, given.query)
        self.layout = require_layout(given.inputLayout, ["TND"] if self.is_ragged else ["BSH", "SBH", "BSND", "BNSD"])
        self.query = by_heads(given.query, self.layout, given.headNum)
        self.key = by_heads(given.key, self.layout, features=self.query.shape[3])
        self.value = by_heads(given.value, self.layout, self.key.shape[1])
        require_matching(self.query, self.key, self.value)
        self.out_shape = (*self.query.shape[:3], self.value.shape[3])

        modes = (0, 1, 2, 3, 4, 6, 7, 8) if self.is_ragged else range(7)
        self._reads_mask = require_mask(given.attenMaskOptional, given.sparseMode, modes)
        if given.pseType not in (0, 1):
            raise invalid(f"pseType is {given.pseType}; it must be 0 or 1, as biases are not generated here")
        given.keepProb.decide(_require_probability)
        scale = given.scaleValue.to(F32)
        gain = given.keepProb.derive(lambda share: share and 1 / share, F32)
        self._scoring = Scoring(scale, scale if given.pseType else Scalar.of(1, F32), gain)
        self.steps: list[Step] = []
        self._bits = self._dropout_bits(given.dropMaskOptional)

    def _dropout_bits(self, mask: TensorArgument | None) -> View | None:
        if not mask:
            return None
        require_dtypes([U8], mask)
        dense, self.steps = dense_input(mask.view)
        return dense.reshaped(mask.size)

    def statistic(self, tensor: TensorArgument) -> View:
        require_exact_dtype(F32, tensor)
        return result_by_heads(tensor, "TND" if self.is_ragged else "BNSD", (*self.out_shape[:3], _COPIES))

    def problems(self) -> Iterator[tuple[Problem, range, range, int | None]]:
        """Each with its queries, its keys, and its place in the batch if it has just one."""
        given, (batch, heads, queries, _), keys = self._given, self.query.shape, self.key.shape[2]
        mask, mode = given.attenMaskOptional, given.sparseMode if given.attenMaskOptional else 1
        pieces: list[tuple[range, range, int | None]] = [(range(queries), range(keys), None)]
        if self.is_ragged:
            of_queries = spans("actualSeqQLenOptional", given.actualSeqQLenOptional, queries)
            of_keys = spans("actualSeqKvLenOptional", given.actualSeqKvLenOptional, keys)
            if len(of_queries) != len(of_keys):
                raise invalid(f"actualSeqKvLenOptional has {len(of_keys)} sequences; it must have {len(of_queries)}")
            pieces = [(rows, columns, None) for rows, columns in zip(of_queries, of_keys, strict=True)]
        prefixes, sequences = given.prefixOptional or (), len(pieces) if self.is_ragged else batch
        if mode == 6 and (len(prefixes) != sequences or min(prefixes, default=0) < 0):
            raise invalid(f"prefixOptional is {list(prefixes)}; for sparseMode 6 it must have {sequences} lengths")
        if mode == 6 and not self.is_ragged:
            pieces = [(range(queries), range(keys), k) for k in range(batch)]

        filled, done = [k for k, (rows, _, _) in enumerate(pieces) if rows], 0
        for number, (rows, columns, place) in enumerate(pieces):
            views = (
                tokens_of(x, span, place)
                for x, span in ((self.query, rows), (self.key, columns), (self.value, columns))
            )
            problem = Problem(*views, self._scoring)  # type: ignore[call-arg, arg-type]
            shape = (batch, heads, len(rows), len(columns))
            own = {7: 4 if [number] == filled[-1:] else 3, 8: 4 if [number] == filled[:1] else 2}.get(mode, mode)
            problem.band = band_of(own, given.preTokens, given.nextTokens, *shape[2:])
            if mode == 6:
                problem.band = problem.band._replace(prefix=min(prefixes[number], len(columns)))
            if self._reads_mask:
                problem.hidden = tokens_of(spread_over_scores(mask, mask.view, shape), range(len(rows)), place)
            if self.bias:
                bias = spread_over_scores(self.bias, self.bias_of(self.bias.view, number), shape)
                problem.bias = tokens_of(bias, range(len(rows)), place)
            shape = (problem.query.shape[0], *shape[1:])
            problem.kept, done = self._kept(done, shape), done + math.prod(shape)
            yield problem, rows, columns, place

    def bias_of(self, view: View, sequence: int) -> View:
        is_own = self.is_ragged and len(view.shape) == 4 and 1 < view.shape[0] > sequence
        return view.narrowed(0, sequence, 1) if is_own else view

    def _kept(self, first: int, shape: tuple[int, ...]) -> View | None:
        if not self._bits:
            return None
        start, end = first // 8, ceil_div(first + math.prod(shape), 8)
        if end > self._bits.shape[0]:
            raise invalid(
                f"dropMaskOptional has {self._bits.shape[0]} bytes; it must have {end} or more, for the scores"
            )
        return self._bits.narrowed(0, start, end - start).as_bits(shape)

    def cleared(self, *outs: View) -> list[Step]:
        """Packed sequences may leave tokens over."""
        return [fill(out, _ZERO) for out in outs if self.is_ragged]


def _require_probability(share: float) -> None:
    if not 0 <= share <= 1:
        raise invalid(f"keepProb is {share}; it must be from 0 to 1")


@_forms("FlashAttentionScore", "FlashAttentionVarLenScore", _FORWARD, "flash_attention_score")
def forward(given: Any) -> list[Step]:
    """Attention with a bias, a mask and dropout; and the statistics that its gradient takes."""
    call = _TrainingInputs(given)
    require_same_dtype(given.attentionOutOut, given.query)
    out = result_by_heads(given.attentionOutOut, call.layout, call.out_shape)
    peaks, totals = call.statistic(given.softmaxMaxOut), call.statistic(given.softmaxSumOut)
    if given.softmaxOutOut:  # which CANN reserves
        given.softmaxOutOut.suggest(shape=(0,))
    steps = call.steps + call.cleared(out, peaks, totals)
    for problem, rows, _, place in call.problems():
        attending, found = problem.forward(tokens_of(out, rows, place))
        steps += [*attending, mapping(_both, [tokens_of(x, rows, place) for x in (peaks, totals)], *found)]
    return steps


def _both(peak: Value, total: Value) -> list[Value]:
    return [peak, total]


@_forms("FlashAttentionScoreGrad", "FlashAttentionUnpaddingScoreGrad", _BACKWARD, "flash_attention_score_grad")
def backward(given: Any) -> list[Step]:
    """The gradients of FlashAttentionScore."""
    call, saved = (
        _TrainingInputs(given),
        (given.attentionInOptional, given.softmaxMaxOptional, given.softmaxSumOptional),
    )
    require_same_dtype(given.dy, given.query)
    gradient, outs = result_by_heads(given.dy, call.layout, call.out_shape), []
    for tensor, model in ((given.dqOut, call.query), (given.dkOut, call.key), (given.dvOut, call.value)):
        require_same_dtype(tensor, given.query)
        outs.append(result_by_heads(tensor, call.layout, model.shape))
    if all(saved):
        require_same_dtype(saved[0], given.query)
        out = result_by_heads(saved[0], call.layout, call.out_shape)
        statistics = [call.statistic(tensor).narrowed(3, 0, 1) for tensor in saved[1:]]
    steps, of_bias = call.steps + call.cleared(*outs), None
    if given.dpseOut:
        given.dpseOut.suggest(shape=call.bias.shape if call.bias else (0,))
        if call.bias and given.dpseOut.size:
            require_same_dtype(given.dpseOut, given.query)
            require_same_shape(given.dpseOut, call.bias)
            steps.append(fill(of_bias := View.scratch(F32, (1, 1, *call.bias.shape)[-4:]), _ZERO))

    for number, (problem, rows, columns, place) in enumerate(call.problems()):
        own, means = tokens_of(gradient, rows, place), None
        if all(saved):
            means, found = tokens_of(out, rows, place), Statistics(*(tokens_of(x, rows, place) for x in statistics))
        else:
            attending, found = problem.forward(View.scratch(own.dtype, own.shape))
            steps += attending
        targets = [tokens_of(x, span, place) for x, span in zip(outs, (rows, columns, columns), strict=True)]
        part = of_bias and call.bias_of(of_bias, number)
        if part and place is not None and part.shape[0] > 1:
            part = part.narrowed(0, place, 1)
        steps += problem.backward(own, means, found, targets, part)
    return [*steps, copy(given.dpseOut.view, of_bias.reshaped(*given.dpseOut.shape))] if of_bias else steps
