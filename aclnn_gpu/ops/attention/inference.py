"""Attention for inference, over caches that may be padded or paged. One plan serves all lengths."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from ...core.division import ceil_div
from ...core.dtypes import F32, I32, I64
from ...core.scalars import Scalar
from ...core.signature import parse_parameters
from ...core.status import invalid
from ...formula import Store, Table, Value
from ...steps import Indexed, LateIntegers, LateScalar, Step, View, fill, mapping
from ...steps.attending import Attention, Extent
from ...steps.late_scalars import derived
from ..arguments import TensorArgument
from ..by_name import Argument
from ..checks import found_in_tiling
from ..declaration import operator
from .arguments import (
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
from .inference_checks import KernelFamily, require_features, require_heads, require_pages, require_room
from .problem import Problem, Scoring, extent_of, log_sum

_QUANTISING = "deqScale1 quantScale1 deqScale2 quantScale2 quantOffset2"
_CACHES = "const aclTensor *query, const aclTensorList *key, const aclTensorList *value"
_BAND = (
    "int64_t numHeads, double scaleValue, int64_t preTokens, int64_t nextTokens, char *inputLayout, "
    "int64_t numKeyValueHeads, int64_t sparseMode, int64_t innerPrecise"
)
_COMPRESSED_MASK = (2048, 2048)
_VARYING = ("actualSeqLengths", "actualSeqLengthsKv", "actualSharedPrefixLen", "preTokens", "nextTokens")
_NOTES = """
A card also takes quantised attention, left padding, shared prefixes and attention sinks. Those are refused here. For a
`sparseMode` of 2 to 4, the mask must have the shape of CANN's compressed mask, but it is not read.

Pages are read where they lie, and keys past a sequence's length are never read. One launch serves the whole batch,
unless each sequence has a key tensor of its own. If there are few queries and room for 1,024 keys or more, the keys may
be split, and one more launch merges the parts in a fixed order.

New lengths reuse the cached plan. A captured graph keeps its lengths, unless the call is in a task group that is
updated. The workspace does not depend on the lengths, so the GetMaxWorkspaceSize functions of
aclnnFusedInferAttentionScoreV3 and V4 are the first phase under another name.
"""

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
    innerPrecise: int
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
        return _attend(_InferenceArguments(**{own: named[own] for own in used & named.keys()}))  # type: ignore[arg-type]

    plan.__doc__ = f"{summary}\n\n{_NOTES}"
    operator(name, text, family=family, optional=optional, writes="softmaxLse", varying=varying)(plan)


class _Cache:
    """Keys or values: whole sequences, or pages of them."""

    def __init__(self, given: _InferenceArguments, tensor: TensorArgument, layout: str) -> None:
        self.tensor, table = tensor, given.blockTable
        if table:
            layout = "BSH" if len(tensor.shape) == 3 else "BNSD"
        self.view = by_heads(tensor, layout, given.numKeyValueHeads or given.numHeads)
        if table and not 0 < given.blockSize == self.view.shape[2]:
            raise invalid(f"blockSize is {given.blockSize}; it must be the {self.view.shape[2]} tokens of a page")
        self.tokens = self.view.shape[2] * (table.shape[1] if table else 1)


class _InferenceInputs:
    """The inputs, checked but for the lengths, which `find_extents` checks for each call."""

    def __init__(self, given: _InferenceArguments) -> None:
        keys, values = (x if isinstance(x, list) else [x] for x in (given.key, given.value))
        self.layout, _, self.out_layout = ("BSH" if given.inputLayout is None else given.inputLayout).partition("_")
        self.query, self.table = by_heads(given.query, self.layout, given.numHeads), given.blockTable
        self.is_packed, (batch, _, queries, _) = "T" in self.layout, self.query.shape
        if len(keys) > 1 and len(keys) != batch:
            raise invalid(f"key has {len(keys)} tensors; it must have 1, or one for each of {batch} sequences")
        self.keys, self.values = ([_Cache(given, tensor, self.layout) for tensor in each] for each in (keys, values))
        self.features = self.values[0].view.shape[3]
        for key, value in zip(self.keys, self.values, strict=True):
            if value.view.shape != (*key.view.shape[:3], self.features):
                rule = f"it must have the tokens of {key.tensor.name}, and heads of {self.features} features"
                raise misfit(value.tensor, rule)

        self.query_lengths = given.actualSeqLengths if queries > 1 or self.is_packed else None
        self.key_lengths = given.actualSeqLengthsKv
        longest = max(len(self.query_lengths or ()), len(self.key_lengths or ()))
        self.are_alike = len(keys) == 1 and longest <= 1  # so that one extent stands for all
        checked = min(batch, 1) if self.are_alike and not self.table else batch
        self.count = len(self.query_lengths or ()) if self.is_packed else checked
        self.query_rope, self.key_rope = self._ropes(given)

        # PromptFlashAttention takes one query as it takes many, and has no list of keys.
        is_listed = isinstance(given.key, list)
        self.form = (
            KernelFamily.PACKED
            if self.is_packed
            else KernelFamily.DECODING
            if queries == 1 and is_listed
            else KernelFamily.PROMPT
        )
        self._require_limits(given, is_listed)
        self.mode = self._mode(given.attenMask, given.sparseMode)
        self.terms = self._terms(given.attenMask, given.pseShift)

    def _ropes(self, given: _InferenceArguments) -> tuple[View | None, _Cache | None]:
        """Latent attention has further features of queries and keys in tensors of their own."""
        if not (given.queryRope and given.keyRope):
            return None, None
        view, cache = by_heads(given.queryRope, self.layout, given.numHeads), _Cache(given, given.keyRope, self.layout)
        for tensor, rope, model in (
            (given.queryRope, view, self.query),
            (given.keyRope, cache.view, self.keys[0].view),
        ):
            if rope.shape != (*model.shape[:3], 64):
                raise misfit(
                    tensor, f"it must be that of {tensor.name.partition('Rope')[0]}, with heads of 64 features"
                )
        return view, cache

    def _require_limits(self, given: _InferenceArguments, is_listed: bool) -> None:
        form, has_rope, key = self.form, bool(self.query_rope), self.keys[0]
        require_heads(form, self.query.shape, key.view.shape[1], has_rope)
        require_features(form, self.query.shape, self.features, has_rope, pads_heads=not is_listed)
        if self.table:
            require_pages(form, self.table, key.tensor, given.blockSize, self.query.shape[0], has_rope)
        if form is KernelFamily.DECODING and given.innerPrecise > 1:
            raise invalid(f"innerPrecise is {given.innerPrecise}; for a single query it must be 0 or 1")
        if form is KernelFamily.DECODING and given.inputLayout == "BNSD_BSND" and not has_rope:
            raise invalid("inputLayout is 'BNSD_BSND'; for a single query it must be another")

    def _mode(self, mask: TensorArgument | None, mode: int) -> int:
        """The sparse mode that takes effect. A lone query takes any mask but a compressed one as it is."""
        is_compressed = mask and mask.shape[-2:] == _COMPRESSED_MASK and mask.size == 2048**2
        if self.form is KernelFamily.DECODING and not self.query_rope:
            return mode if is_compressed and mode in (2, 3, 4) else 1
        if mode not in range(5):
            raise invalid(f"sparseMode is {mode}; it must be from 0 to 4")
        if mode and not mask:
            raise invalid(f"attenMask is NULL; for sparseMode {mode} it must be given")
        if mask and mode > 1 and not is_compressed:
            raise misfit(mask, f"for sparseMode {mode} it must be the compressed mask, {list(_COMPRESSED_MASK)}")
        return mode if mask and (mode or self.form is not KernelFamily.DECODING) else 1

    def _terms(
        self, mask: TensorArgument | None, bias: TensorArgument | None
    ) -> dict[str, tuple[TensorArgument, View]]:
        """The mask, if it is read, and the bias. Each is viewed as (batch, heads, queries, keys)."""
        terms, (batch, heads, _, _) = {}, self.query.shape
        if mask and self.mode < 2:
            view = mask.view
            if len(view.shape) == 2:
                if self.is_packed or self.query_rope:
                    raise misfit(mask, "in layout TND or with ropes, it must have 3 or 4 dimensions")
                view = view.repeated(1 if self.form is KernelFamily.DECODING else 0)
            terms["hidden"] = mask, view.repeated(1) if len(view.shape) == 3 else view
        if bias:
            terms["bias"] = bias, bias.view
        for name, (tensor, view) in terms.items():
            sequences = self.count if self.is_packed else batch
            if view.shape[0] not in (1, sequences) or view.shape[1] not in (heads, 1 if name == "hidden" else heads):
                counts = f"{'1 or ' * (name == 'hidden')}{heads} heads"
                raise misfit(tensor, f"it must be for 1 or {sequences} sequences, and for {counts}")
            if self._spans_the_cache(name):
                require_room(tensor, view, self.query.shape[2], max(cache.tokens for cache in self.keys))
        return terms

    def _spans_the_cache(self, term: str) -> bool:
        """Whether a card wants the term to cover all that the tensors have room for, and not just the lengths."""
        if self.form is KernelFamily.DECODING:
            return bool(self.table) or term == "bias"
        return self.form is KernelFamily.PROMPT and not self.table

    @found_in_tiling()
    def find_extents(self, query_lengths: Lengths, key_lengths: Lengths, before: int, after: int) -> list[Extent[int]]:
        """The extent of each of `count` sequences. It refuses lengths that the tensors have no room for."""
        batch, _, queries, _ = self.query.shape
        if self.is_packed:
            rows = spans("actualSeqLengths", query_lengths or (), queries)
        else:
            rows = _lengths("actualSeqLengths", query_lengths, [queries] * self.count)
        if self.is_packed and not self.table:
            columns = spans("actualSeqLengthsKv", key_lengths or (), self.keys[0].tokens)
        else:
            limits = [self.keys[k % len(self.keys)].tokens for k in range(len(rows))]
            columns = _lengths("actualSeqLengthsKv", key_lengths, limits)
        if self.table and self.table.shape[0] < (sequences := len(rows) if self.is_packed else batch):
            raise misfit(self.table, f"it must have a row for each of {sequences} sequences")
        if self.table and self.form is not KernelFamily.DECODING:
            pages, _, page_size, _ = self.keys[0].view.shape
            if pages < (used := sum(ceil_div(len(seen), page_size) for seen in columns)):
                raise misfit(self.keys[0].tensor, f"it must have the {used} pages that the lengths fill")
        most_queries, most_keys = (max(map(len, each), default=0) for each in (rows, columns))
        require_visible_band(self.mode, before, after, most_queries, most_keys)
        for tensor, view in self.terms.values():
            require_room(tensor, view, most_queries, most_keys)
        pieces = zip(rows, columns, strict=True)
        return [extent_of(own, seen, band_of(self.mode, before, after, len(own), len(seen))) for own, seen in pieces]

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


@found_in_tiling()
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
    require_matching(
        query, *(x.broadcast_to((query.shape[0], *x.shape[1:])) if inputs.table else x for x in (key, value))
    )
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
    return steps + ([mapping(log_sum, own(lse), *statistics)] if lse else [])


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
    if given.softmaxLse and given.softmaxLseFlag:
        return statistic_by_heads(given.softmaxLse, layout, query, copies=1)
    if given.softmaxLse:
        given.softmaxLse.suggest(F32, (0,))
    return None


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
