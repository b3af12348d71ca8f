"""Attention's gradient, with no atomics: a kernel for each result finds the weights again, and sums in registers.

The kernels have one signature. The operands are the queries, keys and values, the gradients of the means, the two
statistics and each query's shared term; then the kernel's own; and from FIRST_TERM on, the terms. `features` are those
of a key and of a value. TILE is the queries, the keys, and so many of those features; a head that IS_WIDE has more, and
a program for each slice of them. `extent` has a pointer where ARRAYS says so. `packed_count` is None unless sequences
are packed. `heads` is how many share keys, as a divisor, and `grid` has the divisors that take a program's number
apart. `strides` are by operand, along the step's axes.
"""

import triton
import triton.language as tl

from .attention import extent_of_sequence, packed_program, with_more_products
from .elements import load_all, store
from .integers import divide


@triton.jit
def of_queries(
    pointers: tl.tuple,
    scalars: tl.tuple,
    features: tl.tuple,
    extent: tl.tuple,
    packed_count: tl.tensor,
    heads: tl.tuple,
    grid: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    ARRAYS: tl.tuple,
    FIRST_TERM: tl.constexpr,
    BITS_OPERAND: tl.constexpr,
    IS_WIDE: tl.constexpr,
) -> None:
    """Own operands: the queries' gradients, and the means if they are given. This kernel stores the shared terms.

    `grid` is the slices, the programs of a plane, and all the heads.
    """
    rest, part = divide(tl.program_id(0).to(features[0].dtype), grid[0])
    plane, down = divide(rest, grid[1])
    down = grid[1][0] - 1 - down  # under a causal mask the last queries take longest
    sequence, head = divide(plane, grid[2])
    if packed_count is not None:
        sequence, down = packed_program(extent[0], packed_count, 1, down, TILE[0])
    own = extent_of_sequence(extent, sequence, ARRAYS)
    _, query_count, _, key_count, before, after, prefix, _ = own
    starts = _starts(strides, own, sequence, head, heads, FIRST_TERM, BITS_OPERAND)
    call, first = (pointers, scalars, features, strides, starts, own), down * TILE[0]
    query = (first + tl.arange(0, TILE[0]))[:, None]
    exists, begin = query < query_count, tl.maximum(first - before, 0)
    end = tl.where(first < query_count, tl.minimum(tl.maximum(first + TILE[0] + after, prefix), key_count), 0)

    shared = tl.zeros((TILE[0], 1), tl.float32)
    if FIRST_TERM > 8:
        for done in range(0, features[1], TILE[3]):
            wide = (done + tl.arange(0, TILE[3]))[None, :]
            of_means = _rows(pointers[3] + starts[3], strides[3][1], query, exists, wide, features[1])
            means = _rows(pointers[8] + starts[8], strides[8][1], query, exists, wide, features[1])
            shared += tl.sum(of_means.to(tl.float32) * means.to(tl.float32), 1, keep_dims=True)
    else:
        weighted, whole = shared, shared
        for start in range(begin, end, TILE[1]):
            found = _block(call, query, start, shared, FORMULA, DTYPES, TILE, FIRST_TERM, BITS_OPERAND, IS_WIDE)
            whole += tl.sum(found[0], 1, keep_dims=True)
            weighted += tl.sum(found[2], 1, keep_dims=True)
        shared = tl.where(whole == 0, 0, tl.div_rn(weighted, whole))
    tl.store(pointers[6] + starts[6] + query * strides[6][1], shared, exists & (part == 0))

    deep, sums = (part * TILE[2] + tl.arange(0, TILE[2]))[None, :], tl.zeros((TILE[0], TILE[2]), tl.float32)
    for start in range(begin, end, TILE[1]):
        of_scores = _block(call, query, start, shared, FORMULA, DTYPES, TILE, FIRST_TERM, BITS_OPERAND, IS_WIDE)[2]
        key = (start + tl.arange(0, TILE[1]))[:, None]
        keys = _rows(pointers[1] + starts[1], strides[1][0], key, key < key_count, deep, features[0])
        sums = tl.dot(of_scores.to(keys.dtype), keys, sums, input_precision="ieee")
    places = starts[7] + query * strides[7][1] + deep
    store(pointers[7], places, sums * scalars[len(scalars) - 1], exists & (deep < features[0]), DTYPES[7])


@triton.jit
def of_keys_and_values(
    pointers: tl.tuple,
    scalars: tl.tuple,
    features: tl.tuple,
    extent: tl.tuple,
    packed_count: tl.tensor,
    heads: tl.tuple,
    grid: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    ARRAYS: tl.tuple,
    FIRST_TERM: tl.constexpr,
    BITS_OPERAND: tl.constexpr,
    IS_WIDE: tl.constexpr,
) -> None:
    """Own operands: the gradients of the keys and of the values.

    `grid` is the slices, the programs of a plane, and the key heads.
    """
    rest, part = divide(tl.program_id(0).to(features[0].dtype), grid[0])
    plane, across = divide(rest, grid[1])
    sequence, group = divide(plane, grid[2])
    if packed_count is not None:
        sequence, across = packed_program(extent[2], packed_count, 1, across, TILE[1])
    own = extent_of_sequence(extent, sequence, ARRAYS)
    _, query_count, _, key_count, before, after, prefix, _ = own
    start = across * TILE[1]
    begin = tl.where(start < prefix, 0, tl.maximum(start - after, 0))
    end = tl.where(start < key_count, tl.minimum(start + TILE[1] + before, query_count), 0)

    deep, wide = (part * TILE[2] + tl.arange(0, TILE[2]))[None, :], (part * TILE[3] + tl.arange(0, TILE[3]))[None, :]
    of_keys, of_values = tl.zeros((TILE[1], TILE[2]), tl.float32), tl.zeros((TILE[1], TILE[3]), tl.float32)
    for head in range(group * heads[0], (group + 1) * heads[0]):
        starts = _starts(strides, own, sequence, head, heads, FIRST_TERM, BITS_OPERAND)
        call = (pointers, scalars, features, strides, starts, own)
        for first in range(begin, end, TILE[0]):
            query = (first + tl.arange(0, TILE[0]))[:, None]
            exists = query < query_count
            shared = tl.load(pointers[6] + starts[6] + query * strides[6][1], exists, other=0)
            found = _block(call, query, start, shared, FORMULA, DTYPES, TILE, FIRST_TERM, BITS_OPERAND, IS_WIDE)
            of_means = _rows(pointers[3] + starts[3], strides[3][1], query, exists, wide, features[1])
            of_values = tl.dot(tl.trans(found[1].to(of_means.dtype)), of_means, of_values, input_precision="ieee")
            queries = _rows(pointers[0] + starts[0], strides[0][1], query, exists, deep, features[0])
            of_keys = tl.dot(tl.trans(found[2].to(queries.dtype)), queries, of_keys, input_precision="ieee")

    corner = _starts(strides, own, sequence, group * heads[0], heads, FIRST_TERM, BITS_OPERAND)
    key, of_keys = (start + tl.arange(0, TILE[1]))[:, None], of_keys * scalars[len(scalars) - 1]
    is_key = key < key_count
    store(pointers[7], corner[7] + key * strides[7][0] + deep, of_keys, is_key & (deep < features[0]), DTYPES[7])
    store(pointers[8], corner[8] + key * strides[8][0] + wide, of_values, is_key & (wide < features[1]), DTYPES[8])


@triton.jit
def of_bias(
    pointers: tl.tuple,
    scalars: tl.tuple,
    features: tl.tuple,
    extent: tl.tuple,
    sharing: tl.tuple,
    heads: tl.tuple,
    grid: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    ARRAYS: tl.tuple,
    FIRST_TERM: tl.constexpr,
    BITS_OPERAND: tl.constexpr,
    IS_WIDE: tl.constexpr,
) -> None:
    """Own operand: the bias's gradient. A program sums a tile of it over all that share that tile.

    `sharing` takes the place of `packed_count`: how many sequences, heads and queries share a tile, and the gradient's
    rows and columns. `grid` is the tiles across and down, and the heads that have a bias of their own.
    """
    sequence_count, head_count, query_span, rows, columns = sharing
    rest, across = divide(tl.program_id(0).to(features[0].dtype), grid[0])
    plane, down = divide(rest, grid[1])
    first_sequence, first_head = divide(plane, grid[2])
    top, start, sums = down * TILE[0], across * TILE[1], tl.zeros((TILE[0], TILE[1]), tl.float32)
    for sequence in range(first_sequence, first_sequence + sequence_count):
        own = extent_of_sequence(extent, sequence, ARRAYS)
        _, query_count, _, key_count, before, after, prefix, _ = own
        end = tl.where(start < key_count, tl.minimum(start + TILE[1] + before, query_count), 0)
        end = tl.where((start < prefix) | (start < top + query_span + after), tl.minimum(end, top + query_span), 0)
        for head in range(first_head, first_head + head_count):
            starts = _starts(strides, own, sequence, head, heads, FIRST_TERM, BITS_OPERAND)
            call = (pointers, scalars, features, strides, starts, own)
            for first in range(top, end, TILE[0]):
                query = (first + tl.arange(0, TILE[0]))[:, None]
                shared = tl.load(pointers[6] + starts[6] + query * strides[6][1], query < query_count, other=0)
                sums += _block(call, query, start, shared, FORMULA, DTYPES, TILE, FIRST_TERM, BITS_OPERAND, IS_WIDE)[2]

    row, column = (top + tl.arange(0, TILE[0]))[:, None], (start + tl.arange(0, TILE[1]))[None, :]
    group, member = divide(first_head, heads)
    corner = first_sequence * strides[7][4] + group * strides[7][3] + member * strides[7][2]
    sums = tl.where(rows == 1, tl.sum(sums, 0, keep_dims=True), sums)
    tl.store(pointers[7] + corner + row * strides[7][1] + column, sums, (row < rows) & (column < columns))


@triton.jit
def _starts(
    strides: tl.tuple,
    extent: tl.tuple,
    sequence: tl.tensor,
    head: tl.tensor,
    heads: tl.tuple,
    FIRST_TERM: tl.constexpr,
    BITS_OPERAND: tl.constexpr,
) -> tl.tuple:
    """Each operand's offset at the first query and key of one head of a sequence."""
    first_query, query_count, first_key, key_count, _, _, _, first_bit = extent
    group, member = divide(head, heads)
    starts = ()  # type: tl.tuple
    for k in tl.static_range(len(strides)):
        place = sequence * strides[k][4] + group * strides[k][3] + member * strides[k][2]
        if k < FIRST_TERM:
            place += first_query * strides[k][1] + first_key * strides[k][0]
        if k == BITS_OPERAND:
            place += first_bit + head * query_count * key_count
        starts += (place,)
    return starts


@triton.jit
def _rows(
    origin: tl.tensor, pitch: tl.tensor, token: tl.tensor, exists: tl.tensor, feature: tl.tensor, count: tl.tensor
) -> tl.tensor:
    return tl.load(origin + token * pitch + feature, exists & (feature < count), other=0)


@triton.jit
def _products(
    lefts: tl.tensor,
    is_query: tl.tensor,
    rights: tl.tensor,
    is_key: tl.tensor,
    count: tl.tensor,
    DEPTH: tl.constexpr,
    IS_WIDE: tl.constexpr,
) -> tl.tensor:
    """`lefts` is a column of pointers, and `rights` a row of them. Each is to `count` features."""
    deep = tl.arange(0, DEPTH)
    lefts, rights = lefts + deep[None, :], rights + deep[:, None]
    if IS_WIDE:
        zeros = tl.zeros((lefts.shape[0], rights.shape[1]), tl.float32)
        products = with_more_products(zeros, lefts, is_query, rights, is_key, 0, count, DEPTH)
    else:
        left = tl.load(lefts, is_query & (deep[None, :] < count), other=0)
        products = tl.dot(left, tl.load(rights, is_key & (deep[:, None] < count), other=0), input_precision="ieee")
    return products


@triton.jit
def _block(
    call: tl.tuple,
    query: tl.tensor,
    start: tl.tensor,
    shared: tl.tensor,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    FIRST_TERM: tl.constexpr,
    BITS_OPERAND: tl.constexpr,
    IS_WIDE: tl.constexpr,
) -> tl.tuple:
    """The formula's results for a column of queries and the keys from `start` on. They are 0 outside the band."""
    pointers, scalars, features, strides, starts, extent = call
    _, query_count, _, key_count, before, after, prefix, _ = extent
    key = (start + tl.arange(0, TILE[1]))[None, :]
    exists, is_key = query < query_count, key < key_count
    queries, keys = pointers[0] + starts[0] + query * strides[0][1], pointers[1] + starts[1] + key * strides[1][0]
    products = _products(queries, exists, keys, is_key, features[0], TILE[2], IS_WIDE)
    of_means, values = pointers[3] + starts[3] + query * strides[3][1], pointers[2] + starts[2] + key * strides[2][0]
    of_weights = _products(of_means, exists, values, is_key, features[1], TILE[3], IS_WIDE)
    peak = tl.load(pointers[4] + starts[4] + query * strides[4][1], exists, other=0)
    total = tl.load(pointers[5] + starts[5] + query * strides[5][1], exists, other=0)

    inside = exists & is_key & (key >= query - before) & (key <= tl.maximum(query + after, prefix - 1))
    offsets = ()  # type: tl.tuple
    for k in tl.static_range(len(starts)):
        offsets += (starts[k] + query * (key_count if k == BITS_OPERAND else strides[k][1]) + key * strides[k][0],)
    terms = load_all(pointers, offsets, inside, DTYPES, FIRST_TERM)
    weights, kept, of_scores = FORMULA(*((products, of_weights, peak, total, shared) + terms + scalars))  # noqa: RUF005
    return tl.where(inside, weights, 0), tl.where(inside, kept, 0), tl.where(inside, of_scores, 0)
