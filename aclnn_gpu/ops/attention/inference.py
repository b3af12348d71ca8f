"""Attention for inference, over caches that may be padded or paged. One plan serves all lengths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

from ...core.dtypes import BF16, F16, F32, I32, I64
from ...core.scalars import Scalar
from ...core.signature import parse_parameters
from ...core.status import invalid
from ...formula import Store, Table, Value, log, where
from ...steps import Indexed, LateIntegers, LateScalar, Step, View, fill, mapping
from ...steps.attending import Attention, Extent
from ...steps.late_scalars import derived
from ..arguments import TensorArgument
from ..by_name import Argument
from ..checks import require_dtypes, require_exact_dtype, require_rank, require_same_dtype
from ..declaration import operator
from ..optional import present
from ..support import A2_ON, Support
from .arguments import (
    as_term,
    band_of,
    by_heads,
    misfit,
    pointers,
    require_layout,
    require_mask,
    require_matching,
    require_room_for_scores,
    result_by_heads,
    spans,
)
from .extents import MODES_WITH_TOKENS, Extents, late_extent, members_of_band
from .problem import Problem, Scoring, extent_of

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
_MOST_SEQUENCES = 2**16  # which bounds a plan
_VARYING = ("actualSeqLengths", "actualSeqLengthsKv", "actualSharedPrefixLen", "preTokens", "nextTokens")

Lengths = Sequence[int] | None


@dataclass
class _InferenceArguments:
    """The parameters that are used, under their C names less `Optional`. A form may lack those with a default."""

    query: TensorArgument
    key: TensorArgument | list[TensorArgument]
    value: TensorArgument | list[TensorArgument]
    pseShift: TensorArgument | None
    attenMask: TensorArgument | None
    actualSeqLengthsKv: LateIntegers | None
    numHeads: int
    numKeyValueHeads: int
    scaleValue: LateScalar
    inputLayout: str | None
    attentionOut: TensorArgument
    actualSeqLengths: LateIntegers | None = None
    blockTable: TensorArgument | None = None
    blockSize: int = 0
    queryRope: TensorArgument | None = None
    keyRope: TensorArgument | None = None
    preTokens: LateScalar | int = 2**31
    nextTokens: LateScalar | int = 2**31
    sparseMode: int = 0
    softmaxLseFlag: bool = False
    softmaxLse: TensorArgument | None = None


def _declare(name: str, summary: str, *parts: str, family: str, aliases: dict[str, str] | None = None) -> None:
    parameters = parse_parameters(text := ", ".join(parts))
    names = [(aliases or {}).get(p.name, p.name.removesuffix("Optional")) for p in parameters]
    required, used = ("query", "key", "value", "attentionOut"), {field.name for field in fields(_InferenceArguments)}
    optional = " ".join(p.name for p in parameters if p.base_type.startswith("acl") and p.name not in required)
    varying = " ".join(p.name for p, own in zip(parameters, names, strict=True) if own in _VARYING)

    def plan(*arguments: Argument) -> list[Step]:
        named = dict(zip(names, arguments, strict=True))
        for own, argument in named.items():
            if isinstance(argument, TensorArgument) and own not in used:
                raise invalid(f"{argument.name} is given; it must be NULL, as that feature is not supported")
        return _attend(_InferenceArguments(**{own: named[own] for own in used & named.keys()}))  # type: ignore[arg-type]

    plan.__doc__ = summary
    operator(name, text, _SUPPORT, family=family, optional=optional, writes="softmaxLse", varying=varying)(plan)


class _Cache:
    """Keys or values: whole sequences, or pages of them."""

    def __init__(self, given: _InferenceArguments, tensor: TensorArgument, layout: str) -> None:
        self.tensor, table = tensor, given.blockTable
        if table:
            require_dtypes([I32], table)
            require_rank(table, 2)
            layout = "BSH" if len(tensor.shape) == 3 else "BNSD"
        self.view = by_heads(tensor, layout, given.numKeyValueHeads or given.numHeads)
        if table and not 0 < given.blockSize == self.view.shape[2]:
            raise invalid(f"blockSize is {given.blockSize}; it must be the {self.view.shape[2]} tokens of a page")
        self.tokens = self.view.shape[2] * (table.shape[1] if table else 1)


class _InferenceInputs:
    """The inputs, checked but for the lengths, which `find_extents` checks for each call."""

    def __init__(self, given: _InferenceArguments) -> None:
        keys, values = (x if isinstance(x, list) else [x] for x in (given.key, given.value))
        require_dtypes(_SUPPORT.here, given.query)
        for tensor in present(*keys, *values, given.pseShift, given.queryRope, given.keyRope, given.attentionOut):
            require_same_dtype(tensor, given.query)
        self.layout, _, self.out_layout = require_layout(given.inputLayout, _LAYOUTS).partition("_")
        self.query, self.table = by_heads(given.query, self.layout, given.numHeads), given.blockTable
        self.is_packed, (batch, _, queries, _) = "T" in self.layout, self.query.shape
        if len(keys) != len(values) or len(keys) not in (1, batch) or not keys:
            raise invalid(
                f"key has {len(keys)} tensors and value {len(values)}; both must have 1, or one for each of {batch}"
            )
        self.keys, self.values = ([_Cache(given, tensor, self.layout) for tensor in each] for each in (keys, values))
        self.features = self.values[0].view.shape[3]
        for cache in self.values:
            if cache.view.shape[3] != self.features:
                rule = f"its heads must have {self.features} features, as those of {values[0].name} have"
                raise misfit(cache.tensor, rule)

        # A lone query takes its mask as it is, whatever the mode.
        is_decoding, mask = queries == 1 and not self.is_packed, given.attenMask
        self.mode = 1 if is_decoding or not mask else given.sparseMode
        self.terms: dict[str, tuple[TensorArgument, View]] = {}
        if require_mask(mask, self.mode, range(5)) and mask:
            view = mask.view.repeated(1) if len(mask.shape) == 2 and is_decoding else mask.view
            self.terms["hidden"] = mask, view.repeated(1) if len(view.shape) == 3 else view
        if bias := given.pseShift:
            self.terms["bias"] = bias, bias.view

        self.query_lengths = given.actualSeqLengths if queries > 1 or self.is_packed else None
        self.key_lengths = given.actualSeqLengthsKv
        longest = max(len(self.query_lengths or ()), len(self.key_lengths or ()))
        self.are_alike = len(keys) == 1 and longest <= 1  # so that one extent stands for all
        if batch > _MOST_SEQUENCES and (self.table or not self.are_alike):
            raise misfit(given.query, "with pages, or with lengths of their own, there may be at most 2^16 sequences")
        checked = min(batch, 1) if self.are_alike and not self.table else batch
        self.count = len(self.query_lengths or ()) if self.is_packed else checked
        self.query_rope, self.key_rope = self._ropes(given)

    def _ropes(self, given: _InferenceArguments) -> tuple[View | None, _Cache | None]:
        """Latent attention has further features of queries and keys in tensors of their own."""
        if not (given.queryRope or given.keyRope):
            return None, None
        if not (given.queryRope and given.keyRope):
            raise invalid("one of queryRope and keyRope is NULL; both must be given, or neither")
        view, cache = by_heads(given.queryRope, self.layout, given.numHeads), _Cache(given, given.keyRope, self.layout)
        if view.shape[:3] != self.query.shape[:3]:
            raise misfit(given.queryRope, "but for its features, it must be that of query")
        if not self.table and self.are_alike and cache.view.shape[0] != self.keys[0].view.shape[0]:
            raise misfit(given.keyRope, "but for its features, it must be that of key")
        return view, cache

    def find_extents(self, query_lengths: Lengths, key_lengths: Lengths, before: int, after: int) -> list[Extent[int]]:
        """The extent of each of `count` sequences. It refuses lengths that the tensors have no room for."""
        batch, heads, queries, _ = self.query.shape
        if self.is_packed:
            rows = spans("actualSeqLengths", query_lengths, queries)
        else:
            rows = _lengths("actualSeqLengths", query_lengths, [queries] * self.count)
        if self.table and not key_lengths:
            raise invalid("actualSeqLengthsKv is empty; it must be given with blockTable")
        if self.is_packed and not self.table:
            columns = spans("actualSeqLengthsKv", key_lengths, self.keys[0].tokens)
            if len(columns) != len(rows):
                raise invalid(f"actualSeqLengthsKv has {len(columns)} sequences; it must have {len(rows)}")
        else:
            limits = [self.keys[k % len(self.keys)].tokens for k in range(len(rows))]
            columns = _lengths("actualSeqLengthsKv", key_lengths, limits)
        if self.table and self.table.shape[0] < (len(rows) if self.is_packed else batch):
            raise invalid(f"blockTable has {self.table.shape[0]} sequences; query has more")

        extents = []
        for number, (own, seen) in enumerate(zip(rows, columns, strict=True)):
            for cache in (self.values[number % len(self.values)], self.key_rope):
                if cache and seen.stop > cache.tokens:
                    raise misfit(cache.tensor, f"it must have the {seen.stop} tokens that are read of key")
            for tensor, view in self.terms.values():
                require_room_for_scores(tensor, view, (batch, heads, len(own), len(seen)))
            extents.append(extent_of(own, seen, band_of(self.mode, before, after, len(own), len(seen))))
        # Zeros that pad the running totals stand for sequences with no tokens.
        return extents + [extent_of(range(queries, queries), range(0))] * (self.count - len(extents))

    def varying_members(self) -> list[str]:
        """The names of the members of an Extent that depend on the lengths, or on preTokens and nextTokens."""
        names = members_of_band(self.mode) + ["queries"] * bool(self.query_lengths) + ["keys"] * bool(self.key_lengths)
        return names + ["first_query"] * self.is_packed + ["first_key"] * (self.is_packed and not self.table)

    def view_of(self, cache: _Cache, sequence: int | None = None) -> View:
        """All the pages; or else the keys or values of that sequence, or of all that query has."""
        batch, view = self.query.shape[0], cache.view
        if self.table or (self.are_alike and sequence is None):
            return view
        if view.shape[0] < batch:
            raise invalid(f"key or value has {view.shape[0]} sequences; query has more")
        return view.narrowed(0, 0, batch) if sequence is None else view.narrowed(0, sequence, 1)


def _attend(given: _InferenceArguments) -> list[Step]:
    inputs = _InferenceInputs(given)
    shape = (*inputs.query.shape[:3], inputs.features)
    out = result_by_heads(given.attentionOut, inputs.out_layout or inputs.layout, shape)
    lse = _log_sums(given, inputs.layout, inputs.query)
    tokens = (given.preTokens, given.nextTokens) if inputs.mode in MODES_WITH_TOKENS else (0, 0)
    extents = derived(inputs.find_extents, inputs.query_lengths, inputs.key_lengths, *tokens)
    if not inputs.count:
        return []
    scoring = Scoring(given.scaleValue.to(F32), Scalar.of(1, F32))
    sequences = range(len(inputs.keys)) if len(inputs.keys) > 1 else [None]
    return [step for number in sequences for step in _over_one_cache(inputs, number, extents, scoring, out, lse)]


def _over_one_cache(
    inputs: _InferenceInputs, sequence: int | None, extents: Extents, scoring: Scoring, out: View, lse: View | None
) -> list[Step]:
    """The steps for all the sequences, or for one whose keys and values are tensors of their own."""

    def own(view: View) -> View:
        return view if sequence is None else view.narrowed(0, sequence, 1)

    caches = inputs.keys[sequence or 0], inputs.values[sequence or 0]
    query, (key, value) = own(inputs.query), (inputs.view_of(c) if sequence is None else c.view for c in caches)
    ropes = []
    if inputs.query_rope and inputs.key_rope:
        ropes = [own(inputs.query_rope), inputs.view_of(inputs.key_rope, sequence)]
    _require_matching(query, key, value, ropes, bool(inputs.table))
    if not out.layout.size:
        return []

    (batch, heads, queries, _), capacity = inputs.query.shape, caches[0].tokens
    terms = {name: own(as_term(view, (batch, heads, queries, capacity))) for name, (_, view) in inputs.terms.items()}
    usual = extent_of(range(queries), range(capacity), band_of(inputs.mode, 0, 0, queries, capacity))
    numbers = range(1 if inputs.are_alike else inputs.count) if sequence is None else range(sequence, sequence + 1)
    extent, table = late_extent(extents, numbers, inputs.varying_members(), usual), inputs.table
    problem = Problem(query, key, value, scoring, bias=terms.get("bias"), hidden=terms.get("hidden"))
    pages = None if not table else table.view if inputs.is_packed else own(table.view.narrowed(0, 0, batch))
    steps, statistics = problem.forward(own(out), extent, ropes, pages, bool(lse))
    if table:
        steps = _with_pages_checked(steps, table.name)
    return steps + ([mapping(_log_sum, own(lse), *statistics)] if lse else [])


def _require_matching(query: View, key: View, value: View, ropes: list[View], is_paged: bool) -> None:
    """Checks the factors' shapes against each other, but for the tokens, which each call's lengths decide."""
    tokens = min(key.shape[2], value.shape[2])
    key, value = (
        view.broadcast_to((query.shape[0] if is_paged else view.shape[0], view.shape[1], tokens, view.shape[3]))
        for view in (key, value)
    )
    require_matching(query, key, value)
    if ropes and ropes[0].shape[3] != ropes[1].shape[3]:
        raise invalid(
            f"the heads of queryRope have {ropes[0].shape[3]} features, and those of keyRope {ropes[1].shape[3]}; "
            "they must have as many"
        )


def _with_pages_checked(steps: list[Step], name: str) -> list[Step]:
    """Adds the step that reports a number in the page table which a length reaches, and which no page has."""
    place, step = next((k, step) for k, step in enumerate(steps) if isinstance(step, Attention))
    assert step.page_table
    sequences, page_count = min(step.sequence_count, step.page_table.shape[0]), step.axes[-1].size
    table, lengths = step.page_table.narrowed(0, 0, sequences), Extent(*step.extent_operands).keys
    check = mapping(
        _if_used,
        View.scratch(I32, table.shape),
        Indexed(View.ordinals((page_count,)), (name,)),
        table,
        View.positions(table.shape, 1),
        Scalar.of(step.inputs[1].shape[3], I64),
        lengths.narrowed(0, 0, sequences).repeated(1) if isinstance(lengths, View) else lengths,
    )
    if not page_count:  # then no query sees a key, and not even page 0 can stand in for a bad one
        return [*steps[:place], check, *(fill(view, Scalar(F32, 0)) for view in step.outs), *steps[place + 1 :]]
    return [*steps[:place], check, *steps[place:]]


def _if_used(pages: Table, number: Value, slot: Value, page_size: Value, length: Value) -> Store:
    pages.locate(number)
    return Store(number, where=slot * page_size < length)


def _log_sums(given: _InferenceArguments, layout: str, query: View) -> View | None:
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


def _lengths(name: str, given: Lengths, limits: list[int]) -> list[range]:
    lengths = list([*given] * len(limits) if given and len(given) == 1 else given or limits)[: len(limits)]
    if len(lengths) < len(limits) or any(not 0 <= n <= limit for n, limit in zip(lengths, limits, strict=True)):
        raise invalid(
            f"{name} is {list(given or ())}; it must have 1 or {len(limits)} lengths, from 0 to {max(limits)}"
        )
    return list(map(range, lengths))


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
