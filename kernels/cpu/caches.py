"""A block of attention's keys or values, in one run of rows or in pages."""

from aclnn_gpu.core.dtypes import F32, I64, U64
from aclnn_gpu.formula import Value, minimum, where

from .code import Code, divide
from .memory import LINE_BYTES, Lanes, Pointer
from .tiles import ROWS_AHEAD, TILE_ROWS, clear


def widen(code: Code, target: Pointer, source: Pointer, count: Value) -> None:
    """Copies elements as f32, to a place that has room for whole vectors."""
    for at in code.vectors(count, code.lanes_for(F32.itemsize)):
        target[at.whole] = source[at].cast(F32)


class CacheBlock:
    """`count` rows, of which `row` finds the one with a number."""

    def __init__(self, code: Code, count: Value) -> None:
        self._code, self._count = code, count

    def row(self, number: Value) -> Pointer:
        raise NotImplementedError

    def _row_to_prefetch(self, number: Value) -> Pointer:
        """The number may be past the last."""
        return self.row(number)

    def prefetch(self, number: Value, features: Value) -> None:
        """Starts to load a row, which may be past the last."""
        row = self._row_to_prefetch(number)
        for feature in self._code.range(0, features, LINE_BYTES // row.dtype.itemsize):
            row.prefetch(Lanes(feature, 1), 0)

    def widen(self, target: Pointer, pitch: int, features: Value) -> None:
        """Copies the rows as f32, with zeros where tiles reach past them: subnormal garbage would slow those down."""
        code, lanes = self._code, self._code.lanes_for(F32.itemsize)
        for number in code.range(0, self._count):
            self.prefetch(number + ROWS_AHEAD, features)
            widen(code, target + number * pitch, self.row(number), features)
            (target + number * pitch)[Lanes(features, lanes)] = 0
        for number in code.range(self._count, self._count + TILE_ROWS // 2):
            clear(code, target + number * pitch, features + lanes - 1)


class StridedBlock(CacheBlock):
    """Rows that are `pitch` apart."""

    def __init__(self, code: Code, count: Value, first: Pointer, pitch: Value | int) -> None:
        super().__init__(code, count)
        self._first, self._pitch = first, pitch

    def row(self, number: Value) -> Pointer:
        return self._first + number * self._pitch


class PagedBlock(CacheBlock):
    """Rows that each lie at their own offset from `origin`. `locate_in_pages` finds those."""

    def __init__(self, code: Code, count: Value, origin: Pointer, most_rows: int) -> None:
        super().__init__(code, count)
        self._origin, self.offsets = origin, code.array(I64, most_rows)

    def row(self, number: Value) -> Pointer:
        offset: Value = self.offsets[number]
        return self._origin + offset

    def _row_to_prefetch(self, number: Value) -> Pointer:
        return self.row(minimum(number, self._count - 1))


def locate_in_pages(
    code: Code,
    caches: list[tuple[PagedBlock, Value | int, Value | int]],
    numbers: Pointer,
    page_size: Value,
    page_count: Value,
    first_token: Value,
    count: Value,
) -> None:
    """Fills in the offsets of `count` tokens. Each cache comes with its strides along the pages and within one."""
    slot, within = divide(first_token, page_size)
    page, origin = code.variable(slot), code.variable(-within)  # which row is the first of that page
    with code.repeat_while(lambda: origin.value < count):
        number = numbers[page.value].cast(I64)
        number = where(number.view(U64) < page_count.view(U64), number, 0)
        start = origin.value
        for row in code.range(where(start < 0, 0, start), minimum(start + page_size, count)):
            for rows, page_pitch, pitch in caches:
                rows.offsets[row] = number * page_pitch + (row - start) * pitch
        page.value += 1
        origin.value += page_size
