"""A block of attention's keys or values, packed into a panel from one run of rows or from pages."""

from aclnn_gpu.core.dtypes import F32, I64, U64
from aclnn_gpu.formula import Value, minimum, where

from .code import Code, divide
from .memory import Lanes, Pointer
from .tiles import ROWS_AHEAD, clear, pack, panel_columns, transpose


class Run:
    """Rows that are `pitch` apart."""

    def __init__(self, code: Code, first: Pointer, pitch: Value | int) -> None:
        self._code, self._first, self._pitch = code, first, pitch

    def pack_keys(self, panel: Pointer, first: Value, count: Value, features: Value) -> None:
        """Each of `count` rows, from the `first`, becomes a column of the panel."""
        pack(self._code, panel, (self._first + first * self._pitch).by(self._pitch), 1, count, features)

    def pack_values(self, panel: Pointer, count: Value, first_feature: Value, features: Value) -> None:
        """Some features of each of `count` rows become a row of the panel."""
        pack(self._code, panel, self._first + first_feature, self._pitch, features, count)


class PagedRows:
    """Rows that each lie at their own offset from `origin`. It has the methods of a Run."""

    def __init__(self, code: Code, origin: Pointer, most_rows: int) -> None:
        self._code, self._origin, self.offsets = code, origin, code.array(I64, most_rows)

    def _row(self, number: Value) -> Pointer:
        offset: Value = self.offsets[number]
        return self._origin + offset

    def pack_keys(self, panel: Pointer, first: Value, count: Value, features: Value) -> None:
        code = self._code
        width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
        with code.when(count < width):  # or subnormal garbage could slow the products down
            clear(code, panel, features * width)
        for column in code.range(0, count, lanes):
            rows = [self._row(first + minimum(column + k, count - 1)) for k in range(lanes)]
            for at in code.whole_vectors(0, features, lanes):
                for k, vector in enumerate(transpose(code, [row[at].cast(F32) for row in rows])):
                    (panel + (at.start + k) * width)[Lanes(column, lanes)] = vector
        for feature in code.range(features & -lanes, features):
            for column in code.range(0, count):
                panel[feature * width + column] = self._row(first + column)[feature].cast(F32)

    def pack_values(self, panel: Pointer, count: Value, first_feature: Value, features: Value) -> None:
        code = self._code
        width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
        with code.when(features < width):
            clear(code, panel, count * width)
        for number in code.range(0, count):
            row, ahead = (self._row(k) + first_feature for k in (number, minimum(number + ROWS_AHEAD, count - 1)))
            for at in code.vectors(features, lanes):
                ahead.prefetch(at, 0)
                (panel + number * width)[at.whole] = row[at].cast(F32)


def locate_in_pages(
    code: Code,
    caches: list[tuple[PagedRows, Value | int, Value | int]],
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
