"""The arguments and the units of work of attention's two forward kernels.

The operands are those that the step walks. A row is a query of one head, and the heads that share their keys are
neighbours. A unit of work is some rows of one sequence, and one split of their keys. Own arguments: how many rows; the
tiles of a plane; the splits; the features of a key, of its rope and of a value; the extent, with an address for each
array; the page table, its two strides and the size of a page; and the mask's spans. The axes are the step's.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from aclnn_gpu.core.dtypes import F32, I32, I64, DType
from aclnn_gpu.formula import Value, maximum, minimum, where

from .attention_panels import MaskSpans
from .caches import CacheBlock, PagedBlock, StridedBlock, locate_in_pages, widen
from .code import Code, divide, pieces_in
from .memory import Pointer
from .operands import LoopAxis, Strides, read_operands


class Form(NamedTuple):
    """What is compiled in of an Attention step, mostly under the names that it has there."""

    dtypes: tuple[DType, ...]
    scalar_dtypes: tuple[DType, ...]
    key_strides: Strides
    arrays: tuple[bool, ...]
    is_packed: bool
    is_paged: bool
    has_rope: bool
    bits_operand: int | None
    mask_term: int | None

    @property
    def first_term(self) -> int:
        return 8 if self.has_rope else 6


class UnitWalk:
    """Reads the arguments. The methods concern the unit whose turn it is."""

    def __init__(self, code: Code, form: Form) -> None:
        self._code, self._form = code, form
        self._operands, self.scalars = read_operands(code, form.dtypes, form.scalar_dtypes)
        self._height, self._per_plane, self._splits, self.depth, self.rope_depth, self.breadth = code.integers(6)
        self._extent: list[Any] = [code.pointer(I64) if is_array else code.integers(1)[0] for is_array in form.arrays]
        self._page_table, self._paging, self._spans = code.pointer(I32), code.integers(3), MaskSpans.read(code)
        self._keys = LoopAxis(code, form.key_strides)
        axes = [LoopAxis(code, (None,) * len(form.dtypes)) for _ in range(5)]
        self._queries, self._heads, self._groups, self._sequences, self._pages = axes

    def units(self) -> Iterator[Value]:
        """The number of rows of each unit that has any."""
        code, form = self._code, self._form
        for unit in code.units():
            tile, self._split = divide(unit, self._splits)
            plane, down = divide(tile, self._per_plane)
            self._sequence, self._group = divide(plane, self._groups.size)
            if form.is_packed:
                self._sequence, down = self._packed_tile(down)
            own = [x[self._sequence] if is_array else x for x, is_array in zip(self._extent, form.arrays, strict=True)]
            first_query, self._query_count, first_key, self._key_count, *self._band, self._first_bit = own
            corner = self._groups.advance(self._sequences.advance(self._operands, self._sequence), self._group)
            at_tokens = self._keys.advance(self._queries.advance(corner, first_query), first_key)
            self._corner, self._first = at_tokens[: form.first_term] + corner[form.first_term :], down * self._height
            count = minimum(self._height, self._query_count * self._heads.size - self._first)
            with code.when(count > 0):
                yield count

    def _packed_tile(self, tile: Value) -> tuple[Value, Value]:
        """The sequence that a tile belongs to, and which of its tiles that is. Each has a spare, for its ragged end."""

        def first_tile(sequence: Value) -> Value:
            first_query: Value = self._extent[0][sequence]
            return (first_query * self._heads.size).quotient(self._height) + sequence

        low, high = self._code.variable(0), self._code.variable(self._sequences.size)
        with self._code.repeat_while(lambda: low.value + 1 < high.value):
            middle = low.value + high.value >> 1
            is_reached = first_tile(middle) <= tile
            low.value, high.value = where(is_reached, middle, low.value), where(is_reached, high.value, middle)
        return low.value, tile - first_tile(low.value)

    def _query_and_head(self, row: Value) -> tuple[Value, Value]:
        return divide(self._first + row, self._heads.size)

    def _pointers(self, row: Value) -> list[Pointer]:
        query, head = self._query_and_head(row)
        pointers = self._heads.advance(self._queries.advance(self._corner, query), head)
        if (k := self._form.bits_operand) is not None:
            rows = (self._group * self._heads.size + head) * self._query_count + query
            pointers[k] += self._first_bit + rows * self._key_count
        return pointers

    def band(self, row: Value) -> tuple[Value, Value]:
        """The first key in a row's band, and the one after the last."""
        query, (before, after, prefix) = self._query_and_head(row)[0], self._band
        return maximum(query - before, 0), minimum(maximum(query + after + 1, prefix), self._key_count)

    def span(self, row: Value) -> Pointer:
        query, head = self._query_and_head(row)
        return self._spans.of(self._sequence, self._group, head, query)

    def terms(self, row: Value) -> list[Pointer]:
        """A row's terms, along the keys."""
        return self._keys.along(self._pointers(row))[self._form.first_term :]

    def load_query(self, target: Pointer, row: Value) -> None:
        """Stores a row's features as f32, and then those of its rope."""
        pointers = self._pointers(row)
        widen(self._code, target, pointers[3], self.depth)
        if self._form.has_rope:
            widen(self._code, target + self.depth, pointers[6], self.rope_depth)

    def blocks(self, begin: Value, end: Value, most: int) -> Iterator[tuple[Value, Value, Sequence[CacheBlock]]]:
        """The first key, the size, and the keys, values and perhaps ropes of each block in this unit's split."""
        code, corner, strides = self._code, self._corner, self._keys.strides
        cached = (4, 5, 7) if self._form.has_rope else (4, 5)
        share = pieces_in(maximum(end - begin, 0), self._splits * most) * most
        begin += self._split * share
        end = minimum(end, begin + share)
        for start in code.range(begin, end, most):
            size = minimum(end - start, most)
            if self._form.is_paged:
                table_pitch, table_stride, page_size = self._paging
                paged = [(PagedBlock(code, size, corner[k], most), self._pages.strides[k], strides[k]) for k in cached]
                numbers = (self._page_table + self._sequence * table_pitch).by(table_stride)
                locate_in_pages(code, paged, numbers, page_size, self._pages.size, start, size)
                yield start, size, [rows for rows, _, _ in paged]
            else:
                yield (
                    start,
                    size,
                    [StridedBlock(code, size, corner[k] + start * strides[k], strides[k]) for k in cached],
                )

    def store(self, row: Value, sums: Pointer, peak: Value, total: Value) -> None:
        """Stores a row's results. `peak` lacks the last scalar."""
        means, peaks, totals = self._pointers(row)[:3]
        peaks[self._split], totals[self._split] = peak * self.scalars[-1], total
        for at in self._code.vectors(self.breadth, self._code.lanes_for(F32.itemsize)):
            (means + self._split * self.breadth)[at] = where(total == 0, 0, sums[at.whole] / total).cast(means.dtype)
