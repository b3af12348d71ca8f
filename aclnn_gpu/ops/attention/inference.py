"""Attention for inference, over caches that may be padded or paged. The forms' parameters go by name."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from ...core.division import ceil_div
from ...core.dtypes import BF16, F16, F32, I32, U8
from ...core.scalars import Scalar
from ...core.signature import parse_parameters
from ...core.status import invalid
from ...formula import Value, log, where
from ...steps import Indexed, Step, View, copy, fill, mapping
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_exact_dtype, require_rank, require_same_dtype
from ..declaration import operator
from ..formulas import look_up
from ..support import A2_ON, Support
from .arguments import (
    band_of,
    by_heads,
    misfit,
    pointers,
    require_layout,
    require_mask,
    require_matching,
    result_by_heads,
    spans,
    spread_over_scores,
    tokens_of,
)
from .problem import Problem, Scoring

_SUPPORT = Support((F16, BF16), A2_ON)
_LAYOUTS = (
    "BSH",
    "BSND",
    "BNSD",
    "NSD",
    "TND",
    "BNSD_BSND",
    "BSH_NBSD",
    "BSND_NBSD",
    "BNSD_NBSD",
    "TND_NTD",
    "NTD_TND",
)
_QUANTISING = "deqScale1 quantScale1 deqScale2 quantScale2 quantOffset2"
_CACHES = "const aclTensor *query, const aclTensorList *key, const aclTensorList *value"
_BAND = (
    "int64_t numHeads, double scaleValue, int64_t preTokens, int64_t nextTokens, char *inputLayout, "
    "int64_t numKeyValueHeads, int64_t sparseMode, int64_t innerPrecise"
)
# The tensors that are used. Any other is refused.
_USED = (
    "query",
    "key",
    "value",
    "pseShift",
    "attenMask",
    "blockTable",
    "queryRope",
    "keyRope",
    "attentionOut",
    "softmaxLse",
)
_MOST_PIECES = 2**16  # which bounds a plan
_LENGTHS = ("actualSeqLengths", "actualSeqLengthsKv")
_DEFAULTS = {"preTokens": 2**31, "nextTokens": 2**31, "sparseMode": 0, "softmaxLseFlag": False}


def _declare(name: str, summary: str, *parts: str, family: str, aliases: dict[str, str] | None = None) -> None:
    parameters = parse_parameters(text := ", ".join(parts))
    names = [(aliases or {}).get(p.name, p.name.removesuffix("Optional")) for p in parameters]
    required = ("query", "key", "value", "attentionOut")
    optional = " ".join(p.name for p in parameters if p.base_type.startswith("acl") and p.name not in required)

    def plan(*arguments: Any) -> list[Step]:
        for own, argument in zip(names, arguments, strict=True):
            if isinstance(argument, TensorArgument) and own not in _USED:
                raise invalid(f"{argument.name} is given; it must be NULL, as that feature is not supported")
        return _attend(
            SimpleNamespace(**dict.fromkeys(_USED + _LENGTHS) | _DEFAULTS | dict(zip(names, arguments, strict=True)))
        )

    plan.__doc__ = summary
    operator(name, text, _SUPPORT, family=family, optional=optional, writes="softmaxLse")(plan)


def _attend(given: Any) -> list[Step]:
    keys, values = (x if isinstance(x, list) else [x] for x in (given.key, given.value))
    require_dtypes(_SUPPORT.here, given.query)
    for tensor in filter(None, (*keys, *values, given.pseShift, given.queryRope, given.keyRope, given.attentionOut)):
        require_same_dtype(tensor, given.query)
    layout, _, out_layout = require_layout(given.inputLayout, _LAYOUTS).partition("_")
    query = by_heads(given.query, layout, given.numHeads)
    batch, heads, queries, _ = query.shape
    if len(keys) != len(values) or len(keys) not in (1, batch) or not keys:
        raise invalid(
            f"key has {len(keys)} tensors and value {len(values)}; both must have 1, or one for each of {batch}"
        )
    caches = [[_Cache(given, tensor, layout) for tensor in group] for group in (keys, values)]
    features = caches[1][0].features
    for tensor, cache in zip(values, caches[1], strict=True):
        if cache.features != features:
            raise misfit(tensor, f"its heads must have {features} features, as those of {values[0].name} have")
    out = result_by_heads(given.attentionOut, out_layout or layout, (batch, heads, queries, features))
    lse = _log_sums(given, layout, query)
    # A lone query takes its mask as it is, whatever the mode.
    is_decoding = queries == 1 and "T" not in layout
    mask, mode = given.attenMask, 1 if is_decoding or not given.attenMask else given.sparseMode
    reads_mask = require_mask(mask, mode, range(5))
    scoring, steps = Scoring(given.scaleValue.to(F32), Scalar.of(1, F32)), list[Step]()

    pieces = list(_pieces(given, layout, query, caches[0]))
    if sum(len(rows) * (batch if number is None else 1) for number, rows, _ in pieces) < batch * queries:
        steps += [fill(out, Scalar(U8, 0)), *([fill(lse, Scalar.of(math.inf, F32))] if lse else [])]
    for number, rows, columns in pieces:
        place = None if "T" in layout else number
        own = tokens_of(query, rows, place)
        key, value = (group[(number or 0) % len(group)].read(number, columns, len(group), steps) for group in caches)
        if given.queryRope or given.keyRope:
            own, key = _with_rope(given, layout, own, key, (number, place, rows, columns), steps)
        require_matching(own, key, value)
        problem = Problem(
            own, key, value, scoring, band_of(mode, given.preTokens, given.nextTokens, len(rows), len(columns))
        )
        shape = (batch, heads, len(rows), len(columns))
        if reads_mask:
            view = mask.view.repeated(1) if len(mask.shape) == 2 and is_decoding else mask.view
            view = view.repeated(1) if len(view.shape) == 3 else view
            problem.hidden = tokens_of(spread_over_scores(mask, view, shape), range(len(rows)), place)
        if bias := given.pseShift:
            problem.bias = tokens_of(spread_over_scores(bias, bias.view, shape), range(len(rows)), place)
        attending, statistics = problem.forward(tokens_of(out, rows, place))
        steps += [*attending, *([mapping(_log_sum, tokens_of(lse, rows, place), *statistics)] if lse else [])]
    return steps


def _log_sums(given: Any, layout: str, query: View) -> View | None:
    if not given.softmaxLseFlag:
        if given.softmaxLse:
            given.softmaxLse.suggest(F32, (0,))
        return None
    if not given.softmaxLse:
        raise invalid("softmaxLse is NULL; it must be a tensor, as softmaxLseFlag is set")
    require_exact_dtype(F32, given.softmaxLse)
    return result_by_heads(given.softmaxLse, "TND" if "T" in layout else "BNSD", (*query.shape[:3], 1))


def _log_sum(peak: Value, total: Value) -> Value:
    return where(total == 0, math.inf, peak + log(total))


class _Cache:
    """Keys or values: whole sequences, or pages of them."""

    def __init__(self, given: Any, tensor: TensorArgument, layout: str) -> None:
        self._tensor = tensor
        self._table: TensorArgument | None = given.blockTable
        if self._table:
            require_dtypes([I32], self._table)
            require_rank(self._table, 2)
            layout = "BSH" if len(tensor.shape) == 3 else "BNSD"
        self._view = by_heads(tensor, layout, given.numKeyValueHeads or given.numHeads)
        self._is_packed, self.features = "T" in layout, self._view.shape[3]
        if self._table and not 0 < given.blockSize == self._view.shape[2]:
            raise invalid(f"blockSize is {given.blockSize}; it must be the {self._view.shape[2]} tokens of a page")
        self.tokens = self._view.shape[2] * (self._table.shape[1] if self._table else 1)

    def read(self, sequence: int | None, span: range, caches: int, steps: list[Step]) -> View:
        """Pages are first gathered."""
        if span.stop > self.tokens:
            raise misfit(self._tensor, f"it must have the {span.stop} tokens that are read of key")
        sequences = self._table.shape[0] if self._table else self._view.shape[0]
        is_whole = sequence is None or self._is_packed or (caches > 1 and not self._table)
        if sequence is not None and not is_whole and sequence >= sequences:
            raise invalid(
                f"{'blockTable' if self._table else 'key or value'} has {sequences} sequences; query has more"
            )
        if not self._table:
            return tokens_of(self._view, span, None if is_whole else sequence)
        (_, heads, page, features), pages = self._view.shape, ceil_div(len(span), self._view.shape[2])
        gathered = View.scratch(self._view.dtype, (1, heads, pages * page, features))
        numbers = self._table.view.selected(0, sequence or 0).narrowed(0, 0, pages).repeated(1).repeated(1)
        table = Indexed(self._view.as_unsigned().moved_last(0).repeated(1), (self._table.name,))
        steps.append(mapping(look_up, gathered.as_unsigned().reshaped(heads, pages, page, features), table, numbers))
        return tokens_of(gathered, span)


def _pieces(given: Any, layout: str, query: View, keys: list[_Cache]) -> Iterator[tuple[int | None, range, range]]:
    """The number of each sequence, or None for all at once; its queries; and its keys."""
    batch, _, queries, _ = query.shape
    of_queries = given.actualSeqLengths if queries > 1 else None
    is_one_cache = len(keys) == 1 and not given.blockTable
    if is_one_cache and max(len(of_queries or ()), len(given.actualSeqLengthsKv or ())) <= 1:
        batch = min(batch, 1)  # which stands for all
    if batch > _MOST_PIECES:
        raise misfit(given.query, "with pages, or with lengths of their own, there may be at most 2^16 sequences")
    if "T" in layout:
        rows = spans("actualSeqLengths", given.actualSeqLengths, queries)
    else:
        rows = _lengths("actualSeqLengths", of_queries, [queries] * batch)
    if given.blockTable and not given.actualSeqLengthsKv:
        raise invalid("actualSeqLengthsKv is empty; it must be given with blockTable")
    if "T" in layout and not given.blockTable:
        columns = spans("actualSeqLengthsKv", given.actualSeqLengthsKv, keys[0].tokens)
        if len(columns) != len(rows):
            raise invalid(f"actualSeqLengthsKv has {len(columns)} sequences; it must have {len(rows)}")
    else:
        limits = [keys[k % len(keys)].tokens for k in range(len(rows))]
        columns = _lengths("actualSeqLengthsKv", given.actualSeqLengthsKv, limits)
    pairs = list(zip(rows, columns, strict=True))
    if is_one_cache and len(set(pairs)) == 1:
        yield None, *pairs[0]
    else:
        yield from ((number, *pair) for number, pair in enumerate(pairs))


def _lengths(name: str, given: tuple[int, ...] | None, limits: list[int]) -> list[range]:
    lengths = list(given * len(limits) if given and len(given) == 1 else given or limits)[: len(limits)]
    if len(lengths) < len(limits) or any(not 0 <= n <= limit for n, limit in zip(lengths, limits, strict=True)):
        raise invalid(
            f"{name} is {list(given or ())}; it must have 1 or {len(limits)} lengths, from 0 to {max(limits)}"
        )
    return list(map(range, lengths))


def _with_rope(
    given: Any, layout: str, query: View, key: View, piece: tuple[Any, Any, range, range], steps: list[Step]
) -> list[View]:
    """Latent attention has further features of queries and keys in tensors of their own."""
    if not (given.queryRope and given.keyRope):
        raise invalid("one of queryRope and keyRope is NULL; both must be given, or neither")
    number, place, rows, columns = piece
    ropes, cache = by_heads(given.queryRope, layout, given.numHeads), _Cache(given, given.keyRope, layout)
    if ropes.shape[:3] != by_heads(given.query, layout, given.numHeads).shape[:3]:
        raise misfit(given.queryRope, "but for its features, it must be that of query")
    joined = []
    for main, rest in ((query, tokens_of(ropes, rows, place)), (key, cache.read(number, columns, 1, steps))):
        if main.shape[:3] != rest.shape[:3]:
            raise misfit(given.keyRope, "but for its features, it must be that of key")
        joined.append(both := View.scratch(main.dtype, (*main.shape[:3], main.shape[3] + rest.shape[3])))
        steps += [
            copy(both.narrowed(3, 0, main.shape[3]), main),
            copy(both.narrowed(3, main.shape[3], rest.shape[3]), rest),
        ]
    return joined


for _version, _more, _mode in (
    ("V2", "", ""),
    ("V3", "queryRope keyRope keyRopeAntiquantScale", ""),
    ("V4", "queryRope keyRope keyRopeAntiquantScale dequantScaleQuery learnableSink", ", int64_t queryQuantMode"),
):
    _declare(
        f"FusedInferAttentionScore{_version}",
        "Attention for prompts and for decoding, over a cache that may be paged.",
        _CACHES,
        pointers("Tensor", "pseShift attenMask", "Optional"),
        pointers("IntArray", "actualSeqLengths actualSeqLengthsKv", "Optional"),
        pointers(
            "Tensor",
            f"{_QUANTISING} antiquantScale antiquantOffset blockTable queryPaddingSize kvPaddingSize keyAntiquantScale "
            "keyAntiquantOffset valueAntiquantScale valueAntiquantOffset keySharedPrefix valueSharedPrefix",
            "Optional",
        ),
        pointers("IntArray", "actualSharedPrefixLenOptional"),
        *filter(None, [pointers("Tensor", _more, "Optional")]),
        _BAND,
        "int64_t blockSize, int64_t antiquantMode, bool softmaxLseFlag",
        f"int64_t keyAntiquantMode, int64_t valueAntiquantMode{_mode}",
        pointers("Tensor", "attentionOut softmaxLse"),
        family=f"fused_infer_attention_score_{_version.lower()}",
    )

_declare(
    "PromptFlashAttentionV3",
    "Attention for prompts.",
    pointers("Tensor", "query key value pseShift attenMask"),
    pointers("IntArray", "actualSeqLengths actualSeqLengthsKv"),
    pointers("Tensor", _QUANTISING),
    _BAND,
    pointers("Tensor", "attentionOut"),
    family="prompt_flash_attention_v3",
)
_declare(
    "IncreFlashAttentionV4",
    "Attention for decoding, over a cache that may be paged.",
    _CACHES,
    pointers("Tensor", "pseShift attenMask"),
    pointers("IntArray", "actualSeqLengths"),
    pointers(
        "Tensor", f"{_QUANTISING.replace('deq', 'dequant')} antiquantScale antiquantOffset blocktable kvPaddingSize"
    ),
    "int64_t numHeads, double scaleValue, char *inputLayout, int64_t numKeyValueHeads",
    "int64_t blockSize, int64_t innerPrecise, const aclTensor *attentionOut",
    family="incre_flash_attention_v4",
    aliases={"actualSeqLengths": "actualSeqLengthsKv", "blocktable": "blockTable"},
)
