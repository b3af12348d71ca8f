"""Attention's gradient, with no atomics: a kernel for each result finds the weights again, and sums in registers.

The kernels have one signature. The operands are the queries, keys and values, and the gradients of the means; three
numbers for each query, which the first kernel stores: the score from which exponentials count, the reciprocal of their
sum, and the shared term; then the kernel's own; and last the terms. `features` are those of a key and of a value. TILE
is the rows, the columns, and so many of those features; a head that IS_WIDE has more, and a program for each slice of
them. A program takes its rows ROWS at a time. `extent` has a pointer where ARRAYS says so. `packed_count` is None
unless sequences are packed. `heads` is how many share keys, as a divisor, and `grid` has the divisors that take a
program's number apart. `strides` are by operand, along the step's axes.
"""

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
    queries_seeing,
    with_more_products,
)
from .elements import store
from .integers import divide


@triton.jit
def of_queries(
    pointers: tl.tuple,
    scalars: tl.tuple,
    features: tl.tuple,
    extent: tl.tuple,
    packed_count: tl.tensor,
    spans: tl.tuple,
    heads: tl.tuple,
    grid: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    ROWS: tl.constexpr,
    ARRAYS: tl.tuple,
    TERMS: tl.tuple,
    HAS_INNER: tl.constexpr,
    IS_WIDE: tl.constexpr,
) -> None:
    """Own operands: the queries' gradients, the two statistics, and the means if they are given.

    `grid` is the slices, the programs of a plane, and all the heads.
    """
    rest, part = divide(tl.program_id(0).to(features[0].dtype), grid[0])
    plane, down = divide(rest, grid[1])
    down = grid[1][0] - 1 - down  # under a causal mask the last queries take longest
    sequence, head = divide(plane, grid[2])
    if packed_count is not None:
        sequence, down = packed_program(extent[0], packed_count, 1, down, TILE[0])
    own = extent_of_sequence(extent, sequence, ARRAYS)
    group, member = divide(head, heads)
    starts = _starts(strides, own, sequence, group, member, heads, TERMS)
    call = (pointers, scalars, features, strides, starts, own)
    for piece in range(TILE[0] // ROWS):
        query = down * TILE[0] + piece * ROWS + tl.arange(0, ROWS)
        exists, band = query < own[1], keys_seen(own, query)
        blocks = blocks_seen(band, exists, spans, (query, member, group, sequence), TILE[1], HAS_INNER)
        rows = _tokens(call, query, exists, part, TILE, False)

        peak = tl.load(pointers[8] + starts[8] + query * strides[8][1], exists, other=0)
        total = tl.load(pointers[9] + starts[9] + query * strides[9][1], exists, other=0)
        # A sum that is NaN goes to the origin, from where it reaches no weight outside the band.
        is_usable = tl.abs(total) > 0
        origin, inverse = tl.where(is_usable, peak, total + float("inf")), tl.where(is_usable, tl.div_rn(1.0, total), 0)
        shared = tl.zeros((ROWS,), tl.float32)
        if TERMS[0] > 10:
            for done in range(0, features[1], TILE[3]):
                wide = done + tl.arange(0, TILE[3])
                of_means = load_tokens(pointers[3] + starts[3] + query * strides[3][1], exists, wide, features[1])
                means = load_tokens(pointers[10] + starts[10] + query * strides[10][1], exists, wide, features[1])
                shared += tl.sum(of_means.to(tl.float32) * means.to(tl.float32), 1)
        else:
            weighted, whole, known = shared, shared, (origin, inverse, shared)
            for IS_INNER in tl.static_range(1 + HAS_INNER):
                for turn in range(block_count(blocks, IS_INNER)):
                    key = block_start(blocks, turn, TILE[1], IS_INNER) + tl.arange(0, TILE[1])
                    keys = _tokens(call, key, is_seen(key, blocks, IS_INNER), part, TILE, True)
                    found = _block(call, rows, keys, band, known, FORMULA, DTYPES, TERMS, False, IS_INNER, IS_WIDE)
                    whole += tl.sum(found[0], 1)
                    weighted += tl.sum(found[2], 1)
            shared = tl.where(whole == 0, 0, tl.div_rn(weighted, whole))
        known = (origin, inverse, shared)
        for k in tl.static_range(3):
            tl.store(pointers[4 + k] + starts[4 + k] + query, known[k], exists & (part == 0))

        sums = tl.zeros((ROWS, TILE[2]), tl.float32)
        for IS_INNER in tl.static_range(1 + HAS_INNER):
            for turn in range(block_count(blocks, IS_INNER)):
                key = block_start(blocks, turn, TILE[1], IS_INNER) + tl.arange(0, TILE[1])
                keys = _tokens(call, key, is_seen(key, blocks, IS_INNER), part, TILE, True)
                found = _block(call, rows, keys, band, known, FORMULA, DTYPES, TERMS, False, IS_INNER, IS_WIDE)
                sums = tl.dot(found[2].to(keys[2].dtype), keys[2], sums, input_precision="ieee")
        sums *= scalars[len(scalars) - 1]
        _store_slice(pointers[7], starts[7] + query * strides[7][1], exists, sums, part, features[0], DTYPES[7])


@triton.jit
def of_keys_and_values(
    pointers: tl.tuple,
    scalars: tl.tuple,
    features: tl.tuple,
    extent: tl.tuple,
    packed_count: tl.tensor,
    spans: tl.tuple,
    heads: tl.tuple,
    grid: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    ROWS: tl.constexpr,
    ARRAYS: tl.tuple,
    TERMS: tl.tuple,
    HAS_INNER: tl.constexpr,
    IS_WIDE: tl.constexpr,
) -> None:
    """Own operands: the gradients of the keys and of the values. Rows are keys, so no weights have to be transposed.

    `grid` is the slices, the programs of a plane, and the key heads. `spans` must hold for all heads of a group.
    """
    rest, part = divide(tl.program_id(0).to(features[0].dtype), grid[0])
    plane, down = divide(rest, grid[1])
    sequence, group = divide(plane, grid[2])
    if packed_count is not None:
        sequence, down = packed_program(extent[2], packed_count, 1, down, TILE[0])
    own = extent_of_sequence(extent, sequence, ARRAYS)
    corner = _starts(strides, own, sequence, group, 0, heads, TERMS)
    for piece in range(TILE[0] // ROWS):
        key = down * TILE[0] + piece * ROWS + tl.arange(0, ROWS)
        exists, band = key < own[3], queries_seeing(own, key)
        rows = _tokens((pointers, scalars, features, strides, corner, own), key, exists, part, TILE, True)

        of_keys, of_values = tl.zeros((ROWS, TILE[2]), tl.float32), tl.zeros((ROWS, TILE[3]), tl.float32)
        blocks = blocks_seen(band, exists, spans, (key, 0, group, sequence), TILE[1], HAS_INNER)
        for IS_INNER in tl.static_range(1 + HAS_INNER):
            # A loop of their own over the heads would drain the pipeline for each, and spill.
            for index in range(block_count(blocks, IS_INNER) * _parts(TILE[1], IS_INNER) * heads[0]):
                turn, member = divide(index, heads)
                starts = _starts(strides, own, sequence, group, member, heads, TERMS)
                call = (pointers, scalars, features, strides, starts, own)
                query = _queries_of(blocks, turn, TILE[1], IS_INNER)
                queries = _tokens(call, query, is_seen(query, blocks, IS_INNER), part, TILE, False)
                known = _known_of(call, queries)
                found = _block(call, rows, queries, band, known, FORMULA, DTYPES, TERMS, True, IS_INNER, IS_WIDE)
                of_values = tl.dot(found[1].to(queries[3].dtype), queries[3], of_values, input_precision="ieee")
                of_keys = tl.dot(found[2].to(queries[2].dtype), queries[2], of_keys, input_precision="ieee")

        of_keys *= scalars[len(scalars) - 1]
        _store_slice(pointers[7], corner[7] + key * strides[7][0], exists, of_keys, part, features[0], DTYPES[7])
        _store_slice(pointers[8], corner[8] + key * strides[8][0], exists, of_values, part, features[1], DTYPES[8])


@triton.jit
def of_bias(
    pointers: tl.tuple,
    scalars: tl.tuple,
    features: tl.tuple,
    extent: tl.tuple,
    sharing: tl.tuple,
    spans: tl.tuple,
    heads: tl.tuple,
    grid: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    ROWS: tl.constexpr,
    ARRAYS: tl.tuple,
    TERMS: tl.tuple,
    HAS_INNER: tl.constexpr,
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
    key = start + tl.arange(0, TILE[1])
    for sequence in range(first_sequence, first_sequence + sequence_count):
        own = extent_of_sequence(extent, sequence, ARRAYS)
        _, query_count, _, key_count, before, after, prefix, _ = own
        end = tl.where(start < key_count, tl.minimum(start + TILE[1] + before, query_count), 0)
        end = tl.where((start < prefix) | (start < top + query_span + after), tl.minimum(end, top + query_span), 0)
        for head in range(first_head, first_head + head_count):
            group, member = divide(head, heads)
            starts = _starts(strides, own, sequence, group, member, heads, TERMS)
            call = (pointers, scalars, features, strides, starts, own)
            for first in range(top, end, TILE[0]):
                query = first + tl.arange(0, TILE[0])
                queries = _tokens(call, query, query < query_count, 0, TILE, False)
                keys = _tokens(call, key, key < key_count, 0, TILE, True)
                band, known = keys_seen(own, query), _known_of(call, queries)
                sums += _block(call, queries, keys, band, known, FORMULA, DTYPES, TERMS, False, False, IS_WIDE)[2]

    row, column = (top + tl.arange(0, TILE[0]))[:, None], key[None, :]
    first_group, first_member = divide(first_head, heads)
    corner = first_sequence * strides[7][4] + first_group * strides[7][3] + first_member * strides[7][2]
    sums = tl.where(rows == 1, tl.sum(sums, 0, keep_dims=True), sums)
    tl.store(pointers[7] + corner + row * strides[7][1] + column, sums, (row < rows) & (column < columns))


@triton.constexpr_function
def _parts(queries: int, is_inner: bool) -> int:
    """In how many parts a block of queries is taken. Two gradients leave no registers to test a whole edge block."""
    return 1 if is_inner or queries == 16 else 2


@triton.jit
def _queries_of(blocks: tl.tuple, turn: tl.tensor, BLOCK: tl.constexpr, IS_INNER: tl.constexpr) -> tl.tensor:
    PARTS: tl.constexpr = _parts(BLOCK, IS_INNER)
    first = block_start(blocks, turn // PARTS, BLOCK, IS_INNER) + turn % PARTS * (BLOCK // PARTS)
    return first + tl.arange(0, BLOCK // PARTS)


@triton.jit
def _starts(
    strides: tl.tuple,
    extent: tl.tuple,
    sequence: tl.tensor,
    group: tl.tensor,
    member: tl.tensor,
    heads: tl.tuple,
    TERMS: tl.tuple,
) -> tl.tuple:
    """Each operand's offset at the first query and key of one head of a sequence."""
    first_query, query_count, first_key, key_count, _, _, _, first_bit = extent
    starts = ()  # type: tl.tuple
    for k in tl.static_range(len(strides)):
        place = sequence * strides[k][4] + group * strides[k][3] + member * strides[k][2]
        if k < TERMS[0]:
            place += first_query * strides[k][1] + first_key * strides[k][0]
        if k == TERMS[1]:
            place += first_bit + (group * heads[0] + member) * query_count * key_count
        starts += (place,)
    return starts


@triton.jit
def _tokens(
    call: tl.tuple, token: tl.tensor, exists: tl.tensor, part: tl.tensor, TILE: tl.tuple, ARE_KEYS: tl.constexpr
) -> tl.tuple:
    """Some keys with their values, or some queries with their means' gradients.

    It gives their numbers, which of them exist, a slice of the features of both factors, and the pointers to both.
    """
    pointers, _, features, strides, starts, _ = call
    if ARE_KEYS:
        first, second = pointers[1] + starts[1] + token * strides[1][0], pointers[2] + starts[2] + token * strides[2][0]
    else:
        first, second = pointers[0] + starts[0] + token * strides[0][1], pointers[3] + starts[3] + token * strides[3][1]
    deep = load_tokens(first, exists, part * TILE[2] + tl.arange(0, TILE[2]), features[0])
    wide = load_tokens(second, exists, part * TILE[3] + tl.arange(0, TILE[3]), features[1])
    return token, exists, deep, wide, first, second


@triton.jit
def _known_of(call: tl.tuple, queries: tl.tuple) -> tl.tuple:
    """The three numbers that the first kernel stored for each query."""
    pointers, starts, known = call[0], call[4], ()  # type: tl.tuple, tl.tuple, tl.tuple
    for k in tl.static_range(4, 7):
        known += (tl.load(pointers[k] + starts[k] + queries[0], queries[1], other=0),)
    return known


@triton.jit
def _store_slice(
    pointer: tl.tensor,
    rows: tl.tensor,
    exists: tl.tensor,
    sums: tl.tensor,
    part: tl.tensor,
    count: tl.tensor,
    DTYPE: tl.constexpr,
) -> None:
    feature = (part * sums.shape[1] + tl.arange(0, sums.shape[1]))[None, :]
    store(pointer, rows[:, None] + feature, sums, exists[:, None] & (feature < count), DTYPE)


@triton.jit
def _products(
    rows: tl.tuple, columns: tl.tuple, features: tl.tuple, FACTOR: tl.constexpr, IS_WIDE: tl.constexpr
) -> tl.tensor:
    """The products between the first factors of two results of `_tokens`, or between the second ones."""
    left, right = rows[2 + FACTOR], columns[2 + FACTOR]
    if IS_WIDE:
        zeros = tl.zeros((left.shape[0], right.shape[0]), tl.float32)
        products = with_more_products(
            zeros, rows[4 + FACTOR], rows[1], columns[4 + FACTOR], columns[1], 0, features[FACTOR], left.shape[1]
        )
    else:
        products = tl.dot(left, tl.trans(right), input_precision="ieee")
    return products


@triton.jit
def _block(
    call: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    band: tl.tuple,
    known: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TERMS: tl.tuple,
    ROWS_ARE_KEYS: tl.constexpr,
    IS_INNER: tl.constexpr,
    IS_WIDE: tl.constexpr,
) -> tl.tuple:
    """The weights, what dropout makes of them, and the scores' gradients. All are 0 outside the rows' `band`."""
    pointers, scalars, features, strides, starts, extent = call
    products = _products(rows, columns, features, 0, IS_WIDE)
    ALONG_KEYS: tl.constexpr = 0 if ROWS_ARE_KEYS else 1
    queries, keys = (columns, rows) if ROWS_ARE_KEYS else (rows, columns)
    query, is_query = tl.expand_dims(queries[0], ALONG_KEYS), tl.expand_dims(queries[1], ALONG_KEYS)
    origin, inverse, shared = [tl.expand_dims(number, ALONG_KEYS) for number in known]
    offsets = ()  # type: tl.tuple
    for k in tl.static_range(len(starts)):
        offsets += (starts[k] + query * (extent[3] if k == TERMS[1] else strides[k][1]),)
    key, limit = tl.expand_dims(keys[0], 1 - ALONG_KEYS), None if IS_INNER and not ROWS_ARE_KEYS else extent[3]
    terms = load_terms(pointers, offsets, strides, is_query, key, limit, DTYPES, TERMS, IS_INNER)

    of_weights = _products(rows, columns, features, 1, IS_WIDE)
    scores, of_weights = FORMULA(*((products, of_weights) + terms + scalars))  # noqa: RUF005
    octaves, excess = (scores - origin) * LOG2_E, of_weights - shared
    if not IS_INNER:
        inside = is_in_band(columns[0], band)
        octaves, excess = tl.where(inside, octaves, float("-inf")), tl.where(inside, excess, 0)
    weights = exp2(octaves) * inverse
    return weights, FORMULA(*((products, weights) + terms + scalars))[1], weights * excess  # noqa: RUF005
