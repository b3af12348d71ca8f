"""What the kernels of attention share: finding a sequence, the blocks that a tile of rows sees, and their terms.

A program holds a tile of rows, which are queries or keys, and walks the other kind a block of columns at a time. An
inner block is one of which every row sees all, so it needs no tests. The others are edge blocks.

TERMS is the first operand that is a term, the one that is a vector of bits, the mask if `spans` describe it, and for
each operand how many neighbouring keys it loads together. An operand that is absent is -1.
"""

import triton
import triton.language as tl

from .elements import load

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def exp2(x: tl.tensor) -> tl.tensor:
    """One instruction. Triton's own takes four, to keep subnormal results, which are too small to count as weights."""
    return tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1)


@triton.jit
def extent_of_sequence(extent: tl.tuple, sequence: tl.tensor, ARRAYS: tl.tuple) -> tl.tuple:
    own = ()  # type: tl.tuple
    for k in tl.static_range(len(extent)):
        if ARRAYS[k]:
            own += (tl.load(extent[k] + sequence).to(sequence.dtype),)
        else:
            own += (extent[k],)
    return own


@triton.jit
def packed_program(
    first_tokens: tl.tensor, sequences: tl.tensor, heads: tl.tensor, program: tl.tensor, ROWS: tl.constexpr
) -> tl.tuple:
    """The sequence that a program serves, and which of its programs that is. Each has a spare, for its ragged end."""
    low, high, origin = program * 0, sequences, program * 0
    while low + 1 < high:
        middle = (low + high) >> 1
        first = tl.load(first_tokens + middle).to(program.dtype) * heads // ROWS + middle
        is_reached = first <= program
        low, high = tl.where(is_reached, middle, low), tl.where(is_reached, high, middle)
        origin = tl.where(is_reached, first, origin)
    return low, program - origin


@triton.jit
def keys_seen(extent: tl.tuple, query: tl.tensor) -> tl.tuple:
    """The first key in each query's band, and the one after the last. A query that does not exist sees none."""
    _, query_count, _, key_count, before, after, prefix, _ = extent
    high = tl.minimum(tl.maximum(query + after + 1, prefix), key_count)
    return tl.maximum(query - before, 0), tl.where(query < query_count, high, 0)


@triton.jit
def queries_seeing(extent: tl.tuple, key: tl.tensor) -> tl.tuple:
    """The first query whose band has each key, and the one after the last. None has a key that does not exist."""
    _, query_count, _, key_count, before, after, prefix, _ = extent
    low = tl.where(key < prefix, 0, tl.maximum(key - after, 0))
    return low, tl.where(key < key_count, tl.minimum(key + before + 1, query_count), 0)


@triton.jit
def blocks_seen(
    band: tl.tuple, exists: tl.tensor, spans: tl.tuple, place: tl.tuple, BLOCK: tl.constexpr, HAS_INNER: tl.constexpr
) -> tl.tuple:
    """The numbers of the first block that any row sees, of the first inner one, and of the ones after the last of each;
    and then the first column that any row sees, and the one after the last.

    `spans` is empty, or a pointer to what `steps.masks.visible_spans` finds and its strides. `place` has the rows'
    indices along those: the token, the head in its group, the group and the sequence.
    """
    low, high = band
    solid = high
    if len(spans) > 0:
        found = spans[0] + place[0] * spans[1] + place[1] * spans[2] + place[2] * spans[3] + place[3] * spans[4]
        low = tl.maximum(low, tl.load(found, exists, other=0))
        solid = tl.minimum(high, tl.load(found + 2, exists, other=0))
        high = tl.minimum(high, tl.load(found + 1, exists, other=0))
    stop = tl.max(tl.where(low < high, high, 0))
    first = tl.min(tl.where(low < high, low, stop))
    begin, end = first // BLOCK, tl.cdiv(stop, BLOCK)
    inner_begin, inner_end = end, end
    if HAS_INNER:
        inner_begin = tl.cdiv(tl.max(tl.where(exists, low, 0)), BLOCK)
        inner_end = tl.min(tl.where(exists, solid, end * BLOCK)) // BLOCK
    return within((begin, inner_begin, inner_end, end, first, stop), begin, end)


@triton.jit
def within(blocks: tl.tuple, begin: tl.tensor, end: tl.tensor) -> tl.tuple:
    """Those of the blocks that are from `begin` up to `end`."""
    inner_begin = tl.minimum(tl.maximum(blocks[1], begin), end)
    return begin, inner_begin, tl.minimum(tl.maximum(blocks[2], inner_begin), end), end, blocks[4], blocks[5]


@triton.jit
def block_count(blocks: tl.tuple, IS_INNER: tl.constexpr) -> tl.tensor:
    inner = blocks[2] - blocks[1]
    return inner if IS_INNER else blocks[3] - blocks[0] - inner


@triton.jit
def block_start(blocks: tl.tuple, turn: tl.tensor, BLOCK: tl.constexpr, IS_INNER: tl.constexpr) -> tl.tensor:
    """The first column of an inner block or of an edge block. One loop takes the edges on both sides."""
    if IS_INNER:
        number = blocks[1] + turn
    else:
        number = blocks[0] + turn
        number += tl.where(number < blocks[1], 0, blocks[2] - blocks[1])
    return number * BLOCK


@triton.jit
def is_seen(column: tl.tensor, blocks: tl.tuple, IS_INNER: tl.constexpr) -> tl.tensor:
    """Which columns to read. Those before a window may be stale, and a weight of 0 would not cancel their NaN."""
    return tl.full(column.shape, 1, tl.int1) if IS_INNER else (column >= blocks[4]) & (column < blocks[5])


@triton.jit
def is_in_band(column: tl.tensor, band: tl.tuple) -> tl.tensor:
    """Which of a block's columns each row sees. A column before the band wraps around, so one test serves both ends."""
    low, width = band[0][:, None], tl.maximum(band[1] - band[0], 0)[:, None]
    return (column[None, :] - low).to(tl.uint32) < width.to(tl.uint32)


@triton.jit
def load_terms(
    pointers: tl.tuple,
    rows: tl.tuple,
    strides: tl.tuple,
    is_query: tl.tensor,
    key: tl.tensor,
    key_count: tl.tensor,
    DTYPES: tl.tuple,
    TERMS: tl.tuple,
    IS_INNER: tl.constexpr,
) -> tl.tuple:
    """`rows` has each operand's offsets for the queries. `key_count` is None if all the keys exist."""
    terms = ()  # type: tl.tuple
    for k in tl.static_range(TERMS[0], len(pointers)):
        if IS_INNER and k == TERMS[2]:
            terms += (tl.zeros((), tl.uint8),)
        else:
            is_read = is_query
            if key_count is not None:
                is_read = is_query & (key < tl.cdiv(key_count, TERMS[3][k]) * TERMS[3][k])
            terms += (load(pointers[k], rows[k] + key * strides[k][0], is_read, DTYPES[k]),)
    return terms


@triton.jit
def with_more_products(
    products: tl.tensor,
    lefts: tl.tensor,
    is_left: tl.tensor,
    rights: tl.tensor,
    is_right: tl.tensor,
    first: tl.constexpr,
    count: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Adds the products of the features from `first` up to `count`, between two vectors of pointers to tokens."""
    for done in range(first, count, DEPTH):
        deep = done + tl.arange(0, DEPTH)
        left, right = load_tokens(lefts, is_left, deep, count), load_tokens(rights, is_right, deep, count)
        products = tl.dot(left, tl.trans(right), products, input_precision="ieee")
    return products


@triton.jit
def load_tokens(tokens: tl.tensor, exists: tl.tensor, feature: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A row for each of a vector of pointers, with zeros for what does not exist."""
    return tl.load(tokens[:, None] + feature[None, :], exists[:, None] & (feature[None, :] < count), other=0)
