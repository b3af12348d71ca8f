"""The Attention step, whose sequences have lengths that a plan need not know."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from ..core.division import ceil_div
from ..core.dtypes import I64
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


@dataclass(eq=False)
class Attention(Step):
    """Each query's mean of the values, weighted by the softmax of its scores; 0 if all of those are -inf.

    Nothing outside a sequence's extent is read or written. Views start (sequences, key heads, heads of each), and
    packed sequences share a view whose first size is 1. The outputs are the means, and each query's greatest score and
    sum of exponentials. The inputs are, in this order:

    - The factors: queries, keys and values, and with `has_rope` further features of the queries and of the keys.
      These are dense along their last dimension. If `is_paged`, keys and values start with pages, not sequences.
    - The terms, which end (queries, keys) and count those from each sequence's first. A term may instead be a vector
      of bits, which holds each sequence's from its `first_bit` on, in row-major order of (heads, queries, keys).
    - A vector for each member of `extent` that is an array, which holds that array.
    - If `is_paged`, the page table: (sequences, pages of each). Page 0 stands in for one that does not exist.

    The formula takes a product and the terms, and gives its score and a factor for its weight.
    """

    scalars: Scalars
    formula: Formula
    extent: Extent[Number]
    has_rope: bool
    is_paged: bool

    @property
    def factors(self) -> tuple[View, ...]:
        return self.inputs[: 5 if self.has_rope else 3]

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
    def most_keys(self) -> int:
        """The keys that a sequence has room for."""
        return self.inputs[1].shape[3] * (self.page_table.shape[1] if self.page_table else 1)

    @property
    def axes(self) -> list[Axis]:
        """The keys, the queries, the heads that share keys, the key heads, the sequences and the pages."""
        strides = []
        for position, (_, (_, shape, own)) in enumerate(self.walked):
            if len(shape) == 1:
                strides.append((1, 0, 0, 0, 0, 0))
                continue
            outer, is_cache = own[0] * (shape[0] > 1), self._is_cache(position - len(self.outs))
            is_term = position >= len(self.outs) + len(self.factors)
            tokens = (own[4], own[3]) if is_term else (own[3], 0) if is_cache else (0, own[3])
            strides.append((*tokens, own[2], own[1], *((0, outer) if is_cache and self.is_paged else (outer, 0))))
        _, groups, heads, queries, _ = self.outs[0].shape
        pages = min(view.shape[0] for k, view in enumerate(self.factors) if self._is_cache(k))
        sizes = (self.most_keys, queries, heads, groups, self.sequence_count, pages)
        return list(map(Axis, sizes, zip(*strides, strict=True)))

    def _is_cache(self, position: int) -> bool:
        """Whether that input has a row for each key."""
        return position in (1, 2) or (position == 4 and self.has_rope)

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

    def _narrowed(self, sequence: int | None, extent: Extent[int]) -> "Attention":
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

        inputs = [of_keys(view) if self._is_cache(k) else of_queries(view) for k, view in enumerate(self.factors)]
        inputs += map(of_scores, self.terms)
        if table := self.page_table:
            inputs.append(own(table).narrowed(1, 0, ceil_div(extent.keys, self.inputs[1].shape[3])))
        return replace(self, outs=tuple(map(of_queries, self.outs)), inputs=tuple(inputs), extent=Extent(*extent))


def attention(
    function: Function,
    outs: Sequence[View],
    factors: Sequence[View],
    extent: Extent[Number],
    page_table: View | None,
    *arguments: Hashable,
) -> list[Step]:
    """An Attention step, after those that store its extent's arrays. The views among `arguments` are its terms."""
    heads = factors[0].shape[1:3]
    factors = [view.broadcast_to((view.shape[0], *heads, *view.shape[3:])) for view in factors]
    formula, terms, scalars = scores_formula(function, arguments)
    arrays = [number for number in extent if isinstance(number, LateIntegers)]
    members, steps = stored(member for array in arrays for member in array)
    vectors = [members.narrowed(0, k * len(array), len(array)) for k, array in enumerate(arrays)]
    inputs = (*factors, *terms, *vectors, *([page_table] if page_table else []))
    return [*steps, Attention(tuple(outs), inputs, scalars, formula, extent, len(factors) > 3, bool(page_table))]
