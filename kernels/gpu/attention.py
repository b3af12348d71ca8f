"""Attention, a block of keys at a time: a row's sums are rescaled whenever its greatest score grows."""

import triton
import triton.language as tl

from .elements import load_all, store
from .integers import divide


@triton.jit
def attend(
    pointers: tl.tuple,
    scalars: tl.tuple,
    features: tl.tuple,
    extent: tl.tuple,
    packed_count: tl.tensor,
    paging: tl.tuple,
    divisors: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    ARRAYS: tl.tuple,
    BITS_OPERAND: tl.constexpr,
    HAS_WIDE_KEYS: tl.constexpr,
) -> None:
    """The operands are those that the step walks. A row is a query of one head, and the heads that share their keys
    are neighbours.

    `features` are those of a key, of a value, and of a key's rope if it has one. TILE is the rows, the keys, and so
    many of those features. `extent` has a pointer where ARRAYS says so. `packed_count` is None unless sequences are
    packed. `paging` is empty, or the page table, its two strides, the number of pages, and their size as a divisor.
    `divisors` are the heads that share keys, the programs of a plane, and the key heads. `strides` are by operand,
    along the step's axes. Wide keys have more features than TILE, and the rest of each query is read again for each
    block.
    """
    FIRST_TERM: tl.constexpr = 2 + 2 * len(features)
    plane, down = divide(tl.program_id(0).to(features[0].dtype), divisors[1])
    down = divisors[1][0] - 1 - down  # under a causal mask the last rows take longest
    sequence, group = divide(plane, divisors[2])
    heads = divisors[0][0]
    if packed_count is not None:
        sequence, down = packed_program(extent[0], packed_count, heads, down, TILE[0])
    own = extent_of_sequence(extent, sequence, ARRAYS)
    first_query, query_count, first_key, key_count, before, after, prefix, first_bit = own

    row = (down * TILE[0] + tl.arange(0, TILE[0]))[:, None]
    query, head = divide(row, divisors[0])
    corner, starts = (), ()  # type: tl.tuple, tl.tuple
    for k in tl.static_range(len(pointers)):
        place = sequence * strides[k][4] + group * strides[k][3]
        if k < FIRST_TERM:
            place += first_query * strides[k][1] + first_key * strides[k][0]
        corner += (place,)
        if k == BITS_OPERAND:
            starts += (first_bit + ((group * heads + head) * query_count + query) * key_count,)
        else:
            starts += (place + head * strides[k][2] + query * strides[k][1],)
    exists, deep, wide = query < query_count, tl.arange(0, TILE[2]), tl.arange(0, TILE[3])[None, :]
    queries = tl.load(pointers[3] + starts[3] + deep[None, :], exists & (deep[None, :] < features[0]), other=0)

    peak = tl.full((TILE[0], 1), float("-inf"), tl.float32)
    total, sums = tl.zeros((TILE[0], 1), tl.float32), tl.zeros((TILE[0], TILE[3]), tl.float32)
    first, last = divide(down * TILE[0], divisors[0])[0], divide(down * TILE[0] + TILE[0] - 1, divisors[0])[0]
    end = tl.where(first < query_count, tl.minimum(tl.maximum(last + after + 1, prefix), key_count), 0)
    for start in range(tl.maximum(first - before, 0), end, TILE[1]):
        key = start + tl.arange(0, TILE[1])
        across, along = key[None, :], key[:, None]
        is_key = across < key_count
        page, token = _page_of(paging, sequence, across, is_key)
        places = pointers[4] + corner[4] + page * strides[4][5] + token * strides[4][0] + deep[:, None]
        keys = tl.load(places, is_key & (deep[:, None] < features[0]), other=0)
        offsets = ()
        for k in tl.static_range(len(starts)):
            offsets += (starts[k] + across * strides[k][0],)  # type: ignore[assignment]
        inside = exists & is_key & (across >= query - before) & (across <= tl.maximum(query + after, prefix - 1))
        products = tl.dot(queries, keys, input_precision="ieee")
        if HAS_WIDE_KEYS:
            lefts = pointers[3] + starts[3] + deep[None, :]
            products = with_more_products(products, lefts, exists, places, is_key, TILE[2], features[0], TILE[2])
        if len(features) > 2:
            some = tl.arange(0, TILE[4])
            lefts = pointers[6] + starts[6] + some[None, :]
            rights = pointers[7] + corner[7] + page * strides[7][5] + token * strides[7][0] + some[:, None]
            products = with_more_products(products, lefts, exists, rights, is_key, 0, features[2], TILE[4])
        terms = load_all(pointers, offsets, inside, DTYPES, FIRST_TERM)
        scores, kept = FORMULA(*((products,) + terms + scalars))  # noqa: RUF005
        scores = tl.where(inside, scores, float("-inf"))

        greatest = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        origin = tl.where(greatest == float("-inf"), 0, greatest)
        weights, fading = tl.exp(scores - origin), tl.exp(peak - origin)
        peak, total = greatest, total * fading + tl.sum(weights, 1, keep_dims=True)
        page_down, token_down = _page_of(paging, sequence, along, along < key_count)
        places = pointers[5] + corner[5] + page_down * strides[5][5] + token_down * strides[5][0] + wide
        values = tl.load(places, (along < key_count) & (wide < features[1]), other=0)
        sums = tl.dot((weights * kept).to(values.dtype), values, sums * fading, input_precision="ieee")

    means = tl.where(total == 0, 0, sums / total)
    store(pointers[0], starts[0] + wide, means, exists & (wide < features[1]), DTYPES[0])
    tl.store(pointers[1] + starts[1], peak, exists)
    tl.store(pointers[2] + starts[2], total, exists)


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
def _page_of(paging: tl.tuple, sequence: tl.tensor, key: tl.tensor, exists: tl.tensor) -> tl.tuple:
    """The page that holds each key, and its place there."""
    if len(paging) > 0:
        slot, token = divide(key, paging[4])
        number = tl.load(paging[0] + sequence * paging[1] + slot * paging[2], exists, other=0).to(key.dtype)
        page = tl.where((number >= 0) & (number < paging[3]), number, 0)
    else:
        page, token = 0, key
    return page, token


@triton.jit
def with_more_products(
    products: tl.tensor,
    queries: tl.tensor,
    is_query: tl.tensor,
    keys: tl.tensor,
    is_key: tl.tensor,
    first: tl.constexpr,
    count: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Adds the products of the features from `first` up to `count`. The pointers are to the first DEPTH of all."""
    deep = tl.arange(0, DEPTH)
    for done in range(first, count, DEPTH):
        left = tl.load(queries + done, is_query & (done + deep[None, :] < count), other=0)
        right = tl.load(keys + done, is_key & (done + deep[:, None] < count), other=0)
        products = tl.dot(left, right, products, input_precision="ieee")
    return products
