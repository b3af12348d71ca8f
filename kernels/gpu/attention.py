"""Attention, a block of keys at a time: a row's sums are rescaled whenever its greatest score grows."""

import triton
import triton.language as tl

from .attention_blocks import (
    LOG2_E,
    block_count,
    block_start,
    blocks_seen,
    exp2,
    extent_of_sequence,
    is_in_band,
    is_seen,
    keys_seen,
    load_terms,
    load_tokens,
    packed_program,
    with_more_products,
    within,
)
from .elements import store
from .integers import divide


@triton.jit
def attend(
    pointers: tl.tuple,
    scalars: tl.tuple,
    features: tl.tuple,
    extent: tl.tuple,
    packed_count: tl.tensor,
    paging: tl.tuple,
    spans: tl.tuple,
    divisors: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    ROWS: tl.constexpr,
    ARRAYS: tl.tuple,
    TERMS: tl.tuple,
    HAS_INNER: tl.constexpr,
    HAS_WIDE_KEYS: tl.constexpr,
) -> None:
    """The operands are those that the step walks. A row is a query of one head, and the heads that share their keys
    are neighbours.

    `features` are those of a key, of a value, and of a key's rope if it has one. TILE is the rows, the keys, and so
    many of those features; a program takes its rows ROWS at a time. `extent` has a pointer where ARRAYS says so.
    `packed_count` is None unless sequences are packed. `paging` is empty, or the page table, its two strides, the
    number of pages, their size as a divisor, and whether that is whole blocks. `divisors` are the heads that share
    keys, the tiles of a plane, the key heads, and the splits if there are several. `strides` are by operand, along the
    step's axes. Wide keys have more features than TILE, and the rest of each query is read again for each block.
    """
    program, split = tl.program_id(0).to(features[0].dtype), 0
    if len(divisors) > 3:
        program, split = divide(program, divisors[3])
    plane, down = divide(program, divisors[1])
    down = divisors[1][0] - 1 - down  # under a causal mask the last rows take longest
    sequence, group = divide(plane, divisors[2])
    heads = divisors[0][0]
    if packed_count is not None:
        sequence, down = packed_program(extent[0], packed_count, heads, down, TILE[0])
    own = extent_of_sequence(extent, sequence, ARRAYS)
    first_query, query_count, first_key, key_count, _, _, _, first_bit = own

    for piece in range(TILE[0] // ROWS):
        query, head = divide(down * TILE[0] + piece * ROWS + tl.arange(0, ROWS), divisors[0])
        corner, rows = (), ()  # type: tl.tuple, tl.tuple
        for k in tl.static_range(len(pointers)):
            place = sequence * strides[k][4] + group * strides[k][3]
            if k < TERMS[0]:
                place += first_query * strides[k][1] + first_key * strides[k][0]
            corner += (place,)
            if k == TERMS[1]:
                rows += (first_bit + ((group * heads + head) * query_count + query) * key_count,)
            else:
                rows += (place + head * strides[k][2] + query * strides[k][1],)
        columns = [offsets[:, None] for offsets in rows]
        exists, deep, wide = query < query_count, tl.arange(0, TILE[2]), tl.arange(0, TILE[3])
        queries = load_tokens(pointers[3] + rows[3], exists, deep, features[0])

        band = keys_seen(own, query)
        blocks = blocks_seen(band, exists, spans, (query, head, group, sequence), TILE[1], HAS_INNER)
        if len(divisors) > 3:
            share = tl.cdiv(blocks[3] - blocks[0], divisors[3][0])
            begin = tl.minimum(blocks[0] + split * share, blocks[3])
            blocks = within(blocks, begin, tl.minimum(begin + share, blocks[3]))

        scale = scalars[len(scalars) - 1]
        octaves = scale * LOG2_E
        peak = tl.full((ROWS, 1), float("-inf"), tl.float32)
        total, sums = tl.zeros((ROWS, 1), tl.float32), tl.zeros((ROWS, TILE[3]), tl.float32)
        for IS_INNER in tl.static_range(1 + HAS_INNER):
            for turn in range(block_count(blocks, IS_INNER)):
                start = block_start(blocks, turn, TILE[1], IS_INNER)
                key = start + tl.arange(0, TILE[1])
                is_key = is_seen(key, blocks, IS_INNER)
                page, token = _pages_of(paging, sequence, start, is_key, TILE[1])
                places = pointers[4] + (corner[4] + page * strides[4][5] + token * strides[4][0])
                keys = load_tokens(places, is_key, deep, features[0])
                products = tl.dot(queries, tl.trans(keys), input_precision="ieee")
                if HAS_WIDE_KEYS:
                    lefts = pointers[3] + rows[3]
                    products = with_more_products(
                        products, lefts, exists, places, is_key, TILE[2], features[0], TILE[2]
                    )
                if len(features) > 2:
                    lefts = pointers[6] + rows[6]
                    rights = pointers[7] + (corner[7] + page * strides[7][5] + token * strides[7][0])
                    products = with_more_products(products, lefts, exists, rights, is_key, 0, features[2], TILE[4])
                across, limit = key[None, :], None if IS_INNER else key_count
                terms = load_terms(pointers, columns, strides, exists[:, None], across, limit, DTYPES, TERMS, IS_INNER)
                scores = FORMULA(*((products, products) + terms + scalars))[0]  # noqa: RUF005
                if not IS_INNER:
                    scores = tl.where(is_in_band(key, band), scores, float("-inf"))

                greatest = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
                origin = tl.where(greatest == float("-inf"), 0, greatest)
                # One fused multiply-add would leave the greatest score's rounding error, which can overflow its weight.
                weights, fading = exp2((scores - origin) * octaves), exp2((peak - origin) * octaves)
                peak, total = greatest, tl.fma(total, fading, tl.sum(weights, 1, keep_dims=True))
                kept = FORMULA(*((products, weights) + terms + scalars))[1]  # noqa: RUF005
                places = pointers[5] + (corner[5] + page * strides[5][5] + token * strides[5][0])
                values = load_tokens(places, is_key, wide, features[1])
                sums = tl.dot(kept.to(values.dtype), values, sums * fading, input_precision="ieee")

        means, is_row = tl.where(total == 0, 0, sums / total), exists[:, None]
        places = columns[0] + split * features[1] + wide[None, :]
        store(pointers[0], places, means, is_row & (wide[None, :] < features[1]), DTYPES[0])
        tl.store(pointers[1] + columns[1] + split, peak * scale, is_row)
        tl.store(pointers[2] + columns[2] + split, total, is_row)


@triton.jit
def _pages_of(
    paging: tl.tuple, sequence: tl.tensor, start: tl.tensor, exists: tl.tensor, KEYS: tl.constexpr
) -> tl.tuple:
    """The page that holds each key of a block, and its place there."""
    if len(paging) == 0:
        page, token = 0, start + tl.arange(0, KEYS)
    else:
        if paging[5]:
            slot, first = divide(start, paging[4])
            number, token = tl.load(paging[0] + sequence * paging[1] + slot * paging[2]), first + tl.arange(0, KEYS)
        else:
            slot, token = divide(start + tl.arange(0, KEYS), paging[4])
            number = tl.load(paging[0] + sequence * paging[1] + slot * paging[2], exists, other=0)
        page = tl.where((number >= 0) & (number < paging[3]), number, 0).to(start.dtype)
    return page, token
