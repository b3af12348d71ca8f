"""Attention and its gradient, whose sequences have lengths that a plan need not know."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Generic, NamedTuple, Self, TypeVar

from ..core.division import ceil_div
from ..core.dtypes import BOOL, I8, I64, U8
from ..core.layout import Axis
from ..core.scalars import reader
from ..formula.tracing import Formula
from .building import Function, scores_formula
from .kinds import Scalars, Step
from .late_scalars import Arguments, LateIntegers, LateScalar
from .storing import stored
from .views import View

N = TypeVar("N")
Number = int | LateScalar | LateIntegers  # the same for every sequence, or one for each


class Extent(NamedTuple, Generic[N]):
    """A sequence's tokens, and which of its keys each of its queries sees.

    Counting from the first of each, query i sees the keys from i - before, up to i + after or to the last one below
    `prefix`, whichever is further. None of those three is larger than all the queries and keys together.
    """

    first_query: N
    queries: N
    first_key: N
    keys: N
    before: N
    after: N
    prefix: N
    first_bit: N  # in a term that is a vector of bits


class _RowKind(Enum):
    """What an operand has a row for."""

    QUERIES = auto()
    KEYS = auto()
    SCORES = auto()  # a row for each query, and a column for each key


@dataclass(eq=False)
class Attention(Step):
    """Each query's mean of the values, weighted by the softmax of its scores; 0 if all of those are -inf.

    Nothing outside a sequence's extent is read or written. Views start (sequences, key heads, heads of each), and
    packed sequences share a view whose first size is 1. The outputs are the means, and each query's greatest score and
    sum of exponentials. The inputs are, in this order:

    - The factors: queries, keys and values, and with `has_rope` further features of the queries and of the keys.
      These are dense along their last dimension. If `is_paged`, keys and values start with pages, not sequences.
    - The terms, which end (queries, keys) and count those from each sequence's first. A term may instead be a vector
      of bits, which holds each sequence's from its `first_bit` on, in row-major order of (heads, queries, keys). A term
      of bytes is a mask: the score must be -inf wherever it is not 0.
    - A vector for each member of `extent` that is an array, which holds that array.
    - If `is_paged`, the page table: (sequences, pages of each). Page 0 stands in for one that does not exist.

    The formula takes a product, a weight and the terms. It gives the product's score, and what dropout makes of the
    weight, which must be linear in that. Each score is then multiplied by the last scalar, which is positive.

    With several `splits`, the keys that some neighbouring queries see are divided into so many parts when the step
    runs. Each part has outputs of its own, and those lie side by side along the last dimension.
    """

    scalars: Scalars
    formula: Formula
    extent: Extent[Number]
    has_rope: bool
    is_paged: bool
    splits: int = field(default=1, kw_only=True)

    @property
    def _rows_of_outs(self) -> list[_RowKind]:
        return [_RowKind.QUERIES] * 3

    @property
    def _rows_of_factors(self) -> list[_RowKind]:
        return [_RowKind.QUERIES, _RowKind.KEYS, _RowKind.KEYS] + [_RowKind.QUERIES, _RowKind.KEYS] * self.has_rope

    @property
    def _rows(self) -> list[_RowKind]:
        return self._rows_of_outs + self._rows_of_factors + [_RowKind.SCORES] * len(self.terms)

    @property
    def factors(self) -> tuple[View, ...]:
        return self.inputs[: len(self._rows_of_factors)]

    @property
    def terms(self) -> tuple[View, ...]:
        tables = sum(self.arrays) + self.is_paged
        return self.inputs[len(self.factors) : len(self.inputs) - tables]

    @property
    def page_table(self) -> View | None:
        return self.inputs[-1] if self.is_paged else None

    @property
    def walked(self) -> tuple[View, ...]:
        """The operands that `axes` has strides for."""
        return self.outs + self.factors + self.terms

    @property
    def bits_operand(self) -> int | None:
        """The place in `walked` of the term that is a vector of bits."""
        return next((k for k, view in enumerate(self.walked) if len(view.shape) == 1), None)

    @property
    def mask(self) -> View | None:
        return next((view for view in self.terms if view.dtype in (BOOL, U8, I8)), None)

    @property
    def arrays(self) -> tuple[bool, ...]:
        """Which members of the extent differ from sequence to sequence."""
        return tuple(isinstance(number, LateIntegers) for number in self.extent)

    @property
    def extent_operands(self) -> list[int | LateScalar | View]:
        """The extent, with the input that holds each array in place of that array."""
        vectors = iter(self.inputs[len(self.factors) + len(self.terms) :])
        return [next(vectors) if isinstance(number, LateIntegers) else number for number in self.extent]

    @property
    def is_packed(self) -> bool:
        """Whether several sequences lie end to end, in order."""
        return isinstance(self.extent.first_query, LateIntegers)

    @property
    def sequence_count(self) -> int:
        starts = self.extent.first_query
        return len(starts) if isinstance(starts, LateIntegers) else self.outs[0].shape[0]

    @property
    def planes(self) -> int:
        """The key heads of all the sequences, of which packed ones count as one."""
        return self.outs[0].shape[1] * (1 if self.is_packed else self.sequence_count)

    @property
    def usual_rows(self) -> int:
        """The queries of all the heads that share keys, in a full sequence or in a packed one of the mean length."""
        _, _, heads, queries, _ = self.outs[0].shape
        return heads * ceil_div(queries, self.sequence_count if self.is_packed else 1)

    def tiles_of_a_plane(self, height: int) -> int:
        """How many tiles of so many rows cover a plane, with a spare for the ragged end of each packed sequence."""
        _, _, heads, queries, _ = self.outs[0].shape
        rows = heads * queries
        return rows // height + self.sequence_count if self.is_packed else ceil_div(rows, height)

    @property
    def most_keys(self) -> int:
        """The keys that a sequence has room for."""
        return self.inputs[1].shape[3] * (self.page_table.shape[1] if self.page_table else 1)

    @property
    def axes(self) -> list[Axis]:
        """The keys, the queries, the heads that share keys, the key heads, the sequences and the pages."""
        strides = []
        for (_, (_, shape, own)), rows in zip(self.walked, self._rows, strict=True):
            if len(shape) == 1:
                strides.append((1, 0, 0, 0, 0, 0))
                continue
            outer, is_cache = own[0] * (shape[0] > 1), rows is _RowKind.KEYS
            tokens = (own[4], own[3]) if rows is _RowKind.SCORES else (own[3], 0) if is_cache else (0, own[3])
            strides.append((*tokens, own[2], own[1], *((0, outer) if is_cache and self.is_paged else (outer, 0))))
        _, groups, heads, queries, _ = self.outs[0].shape
        pages = min(view.shape[0] for view, rows in zip(self.walked, self._rows, strict=True) if rows is _RowKind.KEYS)
        sizes = (self.most_keys, queries, heads, groups, self.sequence_count, pages)
        return list(map(Axis, sizes, zip(*strides, strict=True)))

    @property
    def has_late_views(self) -> bool:
        return not all(isinstance(number, int) for number in self.extent)

    def with_exact_views(self, arguments: Arguments) -> Sequence[Step]:
        def value(number: Number, sequence: int) -> int:
            if isinstance(number, LateIntegers):
                return number.find(arguments)[sequence]
            return number if isinstance(number, int) else int(reader(I64)(number.find_bits(arguments)).real)

        sequences = range(self.sequence_count) if any(self.arrays) else [None]
        extents = {k: Extent(*(value(number, k or 0) for number in self.extent)) for k in sequences}
        return [self._narrowed(k, extent) for k, extent in extents.items() if extent.queries]

    def _narrowed(self, sequence: int | None, extent: Extent[int]) -> Self:
        """The step with its views cut to the extent of one sequence, or of all."""

        def own(view: View) -> View:
            return view if sequence is None or view.shape[0] == 1 else view.narrowed(0, sequence, 1)

        def of_queries(view: View) -> View:
            return own(view).narrowed(3, extent.first_query, extent.queries)

        def of_keys(view: View) -> View:
            return view if self.is_paged else own(view).narrowed(3, extent.first_key, extent.keys)

        def of_scores(view: View) -> View:
            if len(view.shape) > 1:
                return own(view).narrowed(3, 0, extent.queries).narrowed(4, 0, extent.keys)
            _, groups, heads, *_ = self.outs[0].shape
            return view.narrowed(0, extent.first_bit, groups * heads * extent.queries * extent.keys)

        cut = {_RowKind.QUERIES: of_queries, _RowKind.KEYS: of_keys, _RowKind.SCORES: of_scores}
        views = [cut[rows](view) for view, rows in zip(self.walked, self._rows, strict=True)]
        outs, inputs = views[: len(self.outs)], views[len(self.outs) :]
        if table := self.page_table:
            inputs.append(own(table).narrowed(1, 0, ceil_div(extent.keys, self.inputs[1].shape[3])))
        return replace(self, outs=tuple(outs), inputs=tuple(inputs), extent=Extent(*extent))


@dataclass(eq=False)
class AttentionGradient(Attention):
    """The gradients of an Attention step that has no rope and no pages, from weights that are found again.

    The outputs are those of the queries, keys and values, which are dense along their last dimension, and perhaps that
    of a bias. Those of keys outside every extent may be set to 0. The bias's is a term of f32 that is dense along the
    keys, and must hold zeros. It gets the sum of the scores' gradients along each dimension in which it repeats.

    The factors are the queries, keys and values, the gradients of the means, the two statistics, and with `has_means`
    the means. The softmax takes a shared term from the gradient of each of a query's weights. That comes from the
    means, which may be over more keys than these; or else from the weights, whose roundings then cancel.

    The formula is an Attention step's, but that its scores are whole. What it does to a weight, it does to that
    weight's gradient. The last scalar is the derivative of a score by its product.
    """

    has_means: bool

    @property
    def has_bias_gradient(self) -> bool:
        return len(self.outs) > 3

    @property
    def _rows_of_outs(self) -> list[_RowKind]:
        return [_RowKind.QUERIES, _RowKind.KEYS, _RowKind.KEYS] + [_RowKind.SCORES] * self.has_bias_gradient

    @property
    def _rows_of_factors(self) -> list[_RowKind]:
        return [_RowKind.QUERIES, _RowKind.KEYS, _RowKind.KEYS] + [_RowKind.QUERIES] * (3 + self.has_means)

    @property
    def sharing_bias(self) -> tuple[int, int, int]:
        """How many sequences, heads and queries add to one element of the bias's gradient. Each is all, or 1."""
        if not self.has_bias_gradient:
            return 1, 1, 1
        _, queries, heads, groups, sequences = (1 if axis.strides[3] else axis.size for axis in self.axes[:5])
        return sequences, groups * heads, queries


def attention(
    function: Function,
    outs: Sequence[View],
    factors: Sequence[View],
    extent: Extent[Number],
    page_table: View | None,
    *arguments: Hashable,
) -> list[Step]:
    """An Attention step, after those that store its extent's arrays. The views among `arguments` are its terms."""
    formula, terms, scalars = scores_formula(function, arguments)
    vectors, steps = _stored_arrays(extent)
    inputs = (*_for_each_head(factors), *terms, *vectors, *([page_table] if page_table else []))
    return [*steps, Attention(tuple(outs), inputs, scalars, formula, extent, len(factors) > 3, bool(page_table))]


def attention_gradient(
    function: Function, outs: Sequence[View], factors: Sequence[View], extent: Extent[Number], *arguments: Hashable
) -> list[Step]:
    """An AttentionGradient step, after those that store its extent's arrays. Views among `arguments` are its terms."""
    formula, terms, scalars = scores_formula(function, arguments)
    vectors, steps = _stored_arrays(extent)
    inputs, targets = (*_for_each_head(factors), *terms, *vectors), tuple(_for_each_head(outs))
    return [*steps, AttentionGradient(targets, inputs, scalars, formula, extent, False, False, len(factors) > 6)]


def _for_each_head(views: Sequence[View]) -> list[View]:
    """The views, repeated for as many heads as the first has."""
    return [view.broadcast_to((view.shape[0], *views[0].shape[1:3], *view.shape[3:])) for view in views]


def _stored_arrays(extent: Extent[Number]) -> tuple[list[View], list[Step]]:
    arrays = [number for number in extent if isinstance(number, LateIntegers)]
    members, steps = stored(member for array in arrays for member in array)
    return [members.narrowed(0, k * len(array), len(array)) for k, array in enumerate(arrays)], steps
