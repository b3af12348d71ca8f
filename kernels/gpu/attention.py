"""Attention, a block of keys at a time: a row's sums are rescaled whenever its greatest score grows."""

import triton
import triton.language as tl

from .elements import load_all, store
from .integers import divide, offsets_at


@triton.jit
def attend(
    pointers: tl.tuple,
    scalars: tl.tuple,
    sizes: tl.tuple,
    band: tl.tuple,
    divisors: tl.tuple,
    outer_strides: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
    HAS_WIDE_KEYS: tl.constexpr,
) -> None:
    """The operands are the step's. A row is a query of one head, and the heads that share their keys are neighbours.

    `sizes` and TILE are the rows, the keys, and the features of a key and of a value. `divisors` are those heads, the
    programs of a plane, and the outer axes. `strides` are along the heads, the queries and the keys.
    Wide keys have more features than TILE, and the rest of each query is read again for each block.
    """
    plane, down = divide(tl.program_id(0).to(sizes[0].dtype), divisors[1])
    down = divisors[1][0] - 1 - down  # under a causal mask the last rows take longest
    row = (down * TILE[0] + tl.arange(0, TILE[0]))[:, None]
    query, head = divide(row, divisors[0])
    corner = offsets_at(plane, divisors[2:], outer_strides)
    starts = ()  # type: tl.tuple
    for k in tl.static_range(len(corner)):
        starts += (corner[k] + head * strides[k][0] + query * strides[k][1],)
    exists, deep, wide = row < sizes[0], tl.arange(0, TILE[2]), tl.arange(0, TILE[3])[None, :]
    queries = tl.load(pointers[3] + starts[3] + deep[None, :], exists & (deep[None, :] < sizes[2]), other=0)

    peak = tl.full((TILE[0], 1), float("-inf"), tl.float32)
    total, sums = tl.zeros((TILE[0], 1), tl.float32), tl.zeros((TILE[0], TILE[3]), tl.float32)
    first, last = divide(down * TILE[0], divisors[0])[0], divide(down * TILE[0] + TILE[0] - 1, divisors[0])[0]
    for start in range(tl.maximum(first - band[0], 0), tl.minimum(last + band[1] + 1, sizes[1]), TILE[1]):
        key = start + tl.arange(0, TILE[1])
        across, along = key[None, :], key[:, None]
        places = pointers[4] + corner[4] + across * strides[4][2] + deep[:, None]
        keys = tl.load(places, (across < sizes[1]) & (deep[:, None] < sizes[2]), other=0)
        offsets = ()
        for k in tl.static_range(len(starts)):
            offsets += (starts[k] + across * strides[k][2],)  # type: ignore[assignment]
        inside = exists & (across < sizes[1]) & (across >= query - band[0]) & (across <= query + band[1])
        products = tl.dot(queries, keys, input_precision="ieee")
        if HAS_WIDE_KEYS:
            for done in range(TILE[2], sizes[2], TILE[2]):
                left = done + deep[None, :]
                more_queries = tl.load(pointers[3] + starts[3] + left, exists & (left < sizes[2]), other=0)
                more_keys = tl.load(places + done, (across < sizes[1]) & (done + deep[:, None] < sizes[2]), other=0)
                products = tl.dot(more_queries, more_keys, products, input_precision="ieee")
        scores, kept = FORMULA(*((products,) + load_all(pointers, offsets, inside, DTYPES, 6) + scalars))  # noqa: RUF005
        scores = tl.where(inside, scores, float("-inf"))

        greatest = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        origin = tl.where(greatest == float("-inf"), 0, greatest)
        weights, fading = tl.exp(scores - origin), tl.exp(peak - origin)
        peak, total = greatest, total * fading + tl.sum(weights, 1, keep_dims=True)
        places = pointers[5] + corner[5] + along * strides[5][2] + wide
        values = tl.load(places, (along < sizes[1]) & (wide < sizes[3]), other=0)
        sums = tl.dot((weights * kept).to(values.dtype), values, sums * fading, input_precision="ieee")

    store(pointers[0], starts[0] + wide, tl.where(total == 0, 0, sums / total), exists & (wide < sizes[3]), DTYPES[0])
    tl.store(pointers[1] + starts[1], peak, exists)
    tl.store(pointers[2] + starts[2], total, exists)
