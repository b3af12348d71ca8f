"""A block of attention's keys or values, packed into a panel from one run of rows or from pages."""

from aclnn_gpu.core.dtypes import F32, I64, U64
from aclnn_gpu.formula import Value, minimum, where

from .code import Code, divide
from .memory import LINE_BYTES, Lanes, Pointer
from .tiles import ROWS_AHEAD, clear, panel_columns, transpose


class CacheBlock:
    """`count` rows, of which `row` finds the one with a number."""

    def __init__(self, code: Code, count: Value) -> None:
        self._code, self._count = code, count

    def row(self, number: Value) -> Pointer:
        raise NotImplementedError

    def _row_to_prefetch(self, number: Value) -> Pointer:
        """The number may be past the last."""
        return self.row(number)

    def pack_keys(self, panel: Pointer, first: Value, features: Value) -> None:
        """The rows from the `first` on become the columns of the panel."""
        code = self._code
        width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
        count = minimum(self._count - first, width)
        with code.when(count < width):  # or subnormal garbage could slow the products down
            clear(code, panel, features * width)
        for column in code.range(0, where(features >= lanes, count, 0), lanes):
            rows = [self.row(first + minimum(column + k, count - 1)) for k in range(lanes)]
            for number in code.range(first + column + lanes, first + column + 2 * lanes):
                ahead = self._row_to_prefetch(number)
                for feature in code.range(0, features, LINE_BYTES // ahead.dtype.itemsize):
                    ahead.prefetch(Lanes(feature, 1), 0)
            for feature in code.range(0, features, lanes):
                at = Lanes(minimum(feature, features - lanes), lanes)  # the last may overlap the one before
                for k, vector in enumerate(transpose(code, [row[at].cast(F32) for row in rows])):
                    (panel + (at.start + k) * width)[Lanes(column, lanes)] = vector
        for column in code.range(0, where(features < lanes, count, 0)):
            row = self.row(first + column)
            for feature in code.range(0, features):
                panel[feature * width + column] = row[feature].cast(F32)

    def pack_values(self, panel: Pointer, first: Value, features: Value) -> None:
        """Of all the `features`, those from the `first` on become the columns of the panel."""
        code = self._code
        width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
        columns = minimum(features - first, width)
        with code.when(columns < width):
            clear(code, panel, self._count * width)
        for number in code.range(0, self._count):
            row, ahead = self.row(number) + first, self._row_to_prefetch(number + ROWS_AHEAD) + first
            for at in code.vectors(columns, lanes):
                ahead.prefetch(at, 0)
                (panel + number * width)[at.whole] = row[at].cast(F32)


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
