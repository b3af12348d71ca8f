"""What products are made of: a panel of the right matrix is packed, and tiles of the result are summed in registers.

A panel holds f32, or as u32 pairs of bf16 that are neighbours in depth, where the processor multiplies those.
"""

from aclnn_gpu.core.dtypes import F32, U16, U32
from aclnn_gpu.formula import Value, minimum, multiply_add

from .code import Code
from .factors import Widen, plainly
from .memory import Lanes, Pointer
from .primitives import Processor, typed

TILE_ROWS = 6
ROWS_AHEAD = 12  # to prefetch while packing, as each row may be on a page of its own


def panel_columns(processor: Processor) -> int:
    """The width of a panel, at which a tile takes three quarters of the registers."""
    return processor.registers // 8 * processor.register_bytes // F32.itemsize


def clear(code: Code, target: Pointer, count: Value) -> None:
    """Stores zeros in as many whole vectors as `count` elements hold."""
    for lanes in code.whole_vectors(0, count, code.lanes_for(F32.itemsize)):
        target[lanes] = 0


def pack(
    code: Code, panel: Pointer, right: Pointer, pitch: Value | int, columns: Value, depth: Value, widen: Widen = plainly
) -> None:
    """Copies part of the right factor into a panel.

    `right` steps along the columns, and `pitch` along the depth, which counts the panel's rows.
    """
    width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
    is_paired, done = panel.dtype is U32, depth.like(0)
    with code.when(columns < width):  # or subnormal garbage could slow the products down
        clear(code, panel, depth * width)
    if isinstance(pitch, int):  # dense along the depth, as a layer's weights are
        for column in code.range(0, columns, lanes):
            chosen = [minimum(column + k, columns - 1) for k in range(lanes)]
            sources = [((right + each * right.stride).by(1), each) for each in chosen]
            for at in code.whole_vectors(0, depth, lanes):
                vectors = [x.viewed(U32)[at] if is_paired else widen(x[at], each, at.start) for x, each in sources]
                for k, vector in enumerate(transpose(code, vectors)):
                    (panel + (at.start + k) * width)[Lanes(column, lanes)] = vector
        done = depth & -lanes
    for row in code.range(done, depth):
        for at in code.vectors(columns, lanes):
            if is_paired:
                low, high = ((right + (2 * row + k) * pitch)[at].view(U16).cast(U32) for k in range(2))
                (panel + row * width)[at.whole] = low | high << 16
            else:
                (right + (row + ROWS_AHEAD) * pitch).prefetch(at, 0)
                (panel + row * width)[at.whole] = widen((right + row * pitch)[at], at, row)


def transpose(code: Code, vectors: list[Value]) -> list[Value]:
    """Transposes a square of vectors. Each round interleaves the first half of the vectors with the second."""
    size, half = len(vectors), len(vectors) // 2
    zips = [[first + k // 2 + k % 2 * size for k in range(size)] for first in (0, half)]
    for _ in range(half.bit_length()):
        vectors = [code.shuffle(vectors[k], vectors[k + half], choices) for k in range(half) for choices in zips]
    return vectors


def multiply_tile(
    code: Code,
    sums: Pointer,
    pitch: Value | int,
    lefts: list[Pointer],
    panel: Pointer,
    depth: Value,
    adds: bool = True,
    panel_pitch: Value | int | None = None,
) -> None:
    """Each of `lefts`, which are rows of the panel's dtype, gives a row of `sums`.

    With a `panel_pitch`, the panel is part of a wider matrix.
    """
    width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
    places = [Lanes(depth.like(first), lanes) for first in range(0, width, lanes)]
    tile = [[code.variable(code.constant(0, F32), lanes) for _ in places] for _ in lefts]
    for k in code.range(0, depth):
        rights = [(panel + k * (width if panel_pitch is None else panel_pitch))[place] for place in places]
        for left, totals in zip(lefts, tile, strict=True):
            factor = code.spread(left[k], lanes)
            for right, total in zip(rights, totals, strict=True):
                is_paired = panel.dtype is U32
                total.value = (_add_pairs if is_paired else multiply_add)(factor, right, total.value)
    for row, totals in enumerate(tile):
        for place, total in zip(places, totals, strict=True):
            target = sums + row * pitch
            target[place] = target[place] + total.value if adds else total.value


def _add_pairs(a: Value, b: Value, total: Value) -> Value:
    """Adds products of bf16 pairs. Like tensor cores, this rounds in its own way, and it takes subnormals for 0."""
    code, halves = total.tracer, "<32 x bfloat>"
    assert isinstance(code, Code)
    factors = [f"{halves} {code.emit(f'bitcast {typed(x)} to {halves}')}" for x in (a, b)]
    return code.result(F32, 16, code.call("<16 x float>", "llvm.x86.avx512bf16.dpbf16ps.512", typed(total), *factors))
