"""Rotary position embedding. Features pair up as neighbours or across the halves, and a pair is turned in one go."""

import itertools

from ...core.layout import Shape, broadcasts_into
from ...core.status import declined
from ...formula import Table, Value, where
from ...steps import Indexed, Step, View, copy, mapping, reduction
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_exact_shape, require_view
from ..declaration import operator
from ..formulas import sums_of
from ..indexing.places import size
from .arguments import misfit, pointers

_ANGLES = "const aclTensor *cos, const aclTensor *sin"
_BOTH = f"aclTensor *queryRef, aclTensor *keyRef, {_ANGLES}, int64_t layout"
_CACHED = (
    f"{pointers('Tensor', 'positions queryIn keyIn cosSinCache')}, const aclIntArray *mropeSection, int64_t headSize, "
    "bool isNeoxStyle"
)
_TURNED = "aclTensor *queryOut, aclTensor *keyOut"

Pair = list[View]


def _pairs(view: View, is_interleaved: bool) -> Pair:
    """The first and the second features of the pairs."""
    last, count = len(view.shape) - 1, view.shape[-1] // 2
    if is_interleaved:
        return [view.stepped(last, k, 2, count) for k in range(2)]
    return [view.narrowed(last, k * count, count) for k in range(2)]


@found_in_tiling()
def _angles(x: TensorArgument, cos: TensorArgument, sin: TensorArgument, is_interleaved: bool) -> list[View]:
    """The pair of views of cos and then that of sin. A card broadcasts them only in some ways."""
    if not broadcasts_into(cos.shape, x.shape) or cos.shape[-1] != x.shape[-1]:
        raise misfit(cos, f"it must broadcast to {list(x.shape)}, and have its last size")
    outer, of_x = cos.shape[:-1], x.shape[:-1]
    is_one_axis = any(outer == (1,) * k + (n,) + (1,) * (len(outer) - k - 1) for k, n in enumerate(of_x))
    if is_interleaved and not is_one_axis:
        raise misfit(
            cos, f"to be interleaved with {list(x.shape)}, it must have that sequence's length and other sizes 1"
        )
    if len(outer) == 3 and outer[0] != of_x[0] and outer[1:] == of_x[1:] and 1 not in outer[1:]:
        raise misfit(cos, f"if it repeats along the first dimension of {list(x.shape)}, it must along another too")
    return _pairs(cos.view, is_interleaved) + _pairs(sin.view, is_interleaved)


@operator("RotaryPositionEmbedding", f"const aclTensor *x, {_ANGLES}, int64_t mode, aclTensor *out")
def rotate(x: TensorArgument, cos: TensorArgument, sin: TensorArgument, mode: int, out: TensorArgument) -> list[Step]:
    """x * cos + rotated(x) * sin.

    In mode 0 a feature is paired with the one half a row away, and in mode 1 with its neighbour. Modes 2 and 3, which
    rotate within quarters of a row or move neighbours into the two halves, exist only on the Ascend 950 and are
    refused.
    """
    out.suggest(shape=x.shape)
    return [_turn(out.view, x.view, _angles(x, cos, sin, bool(mode)), bool(mode))] if x.size else []


def _turn(out: View, x: View, angles: list[View], is_interleaved: bool) -> Step:
    return mapping(_turned, _pairs(out, is_interleaved), *_pairs(x, is_interleaved), *angles)


def rotation(out: View, x: View, cos: View, sin: View) -> Step:
    """RotaryPositionEmbedding in the mode "half"."""
    return _turn(out, x, _pairs(cos, False) + _pairs(sin, False), False)


def rotation_into_halves(out: View, x: View, cos: View, sin: View) -> Step:
    """`rotation` of x with its even features moved before its odd ones."""
    return mapping(_turned, _pairs(out, False), *_pairs(x, True), *_pairs(cos, False), *_pairs(sin, False))


@found_in_tiling()
def require_angles_of_tokens(x: TensorArgument, cos: TensorArgument) -> None:
    """For x of shape (batch, heads, sequence, features). A sequence may have one row of angles."""
    batch, _, length, _ = x.shape
    require_exact_shape(cos, *((batch, 1, rows, cos.shape[3]) for rows in (length, 1)))


@operator("InterleaveRope", f"const aclTensor *x, {_ANGLES}, aclTensor *out")
def rotate_into_halves(x: TensorArgument, cos: TensorArgument, sin: TensorArgument, out: TensorArgument) -> list[Step]:
    """RotaryPositionEmbedding of x with its even features moved before its odd ones."""
    require_angles_of_tokens(x, cos)
    out.suggest(shape=x.shape)
    return [rotation_into_halves(out.view, x.view, cos.view, sin.view)]


def _turned(a: Value, b: Value, cos_a: Value, cos_b: Value, sin_a: Value, sin_b: Value) -> list[Value]:
    return [a * cos_a - b * sin_a, b * cos_b + a * sin_b]


@operator("ApplyRotaryPosEmb", _BOTH)
@operator("ApplyRotaryPosEmbV2", f"{_BOTH}, char *rotaryMode", family="apply_rotary_pos_emb_v2")
def rotate_both(
    query: TensorArgument,
    key: TensorArgument,
    cos: TensorArgument,
    sin: TensorArgument,
    _layout: int,
    _mode: str | None = None,
) -> list[Step]:
    """RotaryPositionEmbedding of queries and keys, in place. Features past those of cos stay as they are.

    A feature is always paired with the one half a rotation's width away. The other values of `rotaryMode` in V2 exist
    only on the Ascend 950, and are refused.
    """
    *tokens, _, features = query.shape
    with found_in_tiling():
        require_view(key, (*tokens, key.shape[-2], features))
        require_view(cos, (*tokens, 1, turned := min(cos.shape[-1], features)))
    views = [x.view.narrowed(len(x.shape) - 1, 0, turned) for x in (query, key)]
    return [rotation(view, view, cos.view, sin.view) for view in views]


@operator(
    "RotaryPositionEmbeddingGrad",
    f"const aclTensor *dy, {_ANGLES}, const aclTensor *xOptional, int64_t mode, const aclTensor *dxOut, "
    "const aclTensor *dcosOut, const aclTensor *dsinOut",
    optional="dcosOut dsinOut",
)
def rotate_backward(
    gradient: TensorArgument,
    cos: TensorArgument,
    sin: TensorArgument,
    x: TensorArgument | None,
    mode: int,
    of_x: TensorArgument,
    of_cos: TensorArgument | None,
    of_sin: TensorArgument | None,
) -> list[Step]:
    """The gradient of RotaryPositionEmbedding; and if x is given, those of cos and sin.

    See aclnnRotaryPositionEmbedding.
    """
    of_x.suggest(shape=gradient.shape)
    is_interleaved = bool(mode)
    angles, given = _angles(gradient, cos, sin, is_interleaved), _pairs(gradient.view, is_interleaved)
    steps: list[Step] = []
    for out, is_sine in ((of_cos, False), (of_sin, True)):
        if out:
            out.suggest(shape=cos.shape if x else (0,))
        if out and x:
            outs, arguments = _pairs(out.view, is_interleaved), (given[1], *_pairs(x.view, is_interleaved), is_sine)
            dims = [dim for dim, length in enumerate(cos.shape) if length != x.shape[dim]]
            steps.append(
                reduction(_summed, outs, dims, given[0], *arguments)
                if dims
                else mapping(_of_angles, outs, given[0], *arguments)
            )
    return [*steps, mapping(_turned_back, _pairs(of_x.view, is_interleaved), *given, *angles)]


def _turned_back(p: Value, q: Value, cos_a: Value, cos_b: Value, sin_a: Value, sin_b: Value) -> list[Value]:
    return [p * cos_a + q * sin_b, q * cos_b - p * sin_a]


def _of_angles(p: Value, q: Value, a: Value, b: Value, is_sine: bool) -> list[Value]:
    return [-(p * b), q * a] if is_sine else [p * a, q * b]


def _summed(p: Value, q: Value, a: Value, b: Value, is_sine: bool) -> list[Value]:
    return sums_of(*_of_angles(p, q, a, b, is_sine))


@operator(
    "RopeWithSinCosCacheV2",
    f"{_CACHED}, int64_t cacheMode, {_TURNED}",
    family="rope_with_sin_cos_cache_v2",
    optional="mropeSection",
)
def rotate_from_cache(
    positions: TensorArgument,
    query: TensorArgument,
    key: TensorArgument,
    cache: TensorArgument,
    sections: Shape | None,
    features: int,
    is_in_halves: bool,
    alternates: int,
    query_out: TensorArgument,
    key_out: TensorArgument,
) -> list[Step]:
    """Turns queries and keys by the angles that a cache holds for each token's position, or for its several.

    If a position is outside `cosSinCache`, the stream's next synchronise fails.
    """
    tokens, turned = query.shape[0], cache.shape[1]
    require_view(key, (tokens, key.shape[1]))
    sections = sections if sections and any(sections) else ()
    _require_fit_of_cache(positions, query, key, cache, sections, features)
    of_tokens = positions.view.transposed() if sections else positions.view.repeated(1)
    cos, sin = (View.scratch(cache.dtype, (tokens, 1, turned // 2)) for _ in range(2))
    bounds = [3 * count for count in sections[1:]] if alternates else list(itertools.accumulate(sections[:-1]))
    tables = [Indexed(half, (positions.name, None)) for half in _pairs(cache.view, False)]
    rows, pairs = Indexed(of_tokens.repeated(1).repeated(1)), View.positions(cos.shape, 2)
    steps: list[Step] = [mapping(_cached, [cos, sin], *tables, rows, pairs, bool(alternates), *map(size, bounds))]
    for x, out in ((query, query_out), (key, key_out)):
        out.suggest(x.dtype, x.shape)
        target, source = (each.view.split(1, x.shape[1] // features, features) for each in (out, x))
        angles = [cos, cos, sin, sin]
        steps.append(_turn(target.narrowed(2, 0, turned), source.narrowed(2, 0, turned), angles, not is_in_halves))
        steps.append(copy(*(view.narrowed(2, turned, features - turned) for view in (target, source))))
    return steps


@operator("RopeWithSinCosCache", f"{_CACHED}, {_TURNED}", optional="mropeSection")
def rotate_from_cache_by_sections(
    positions: TensorArgument,
    query: TensorArgument,
    key: TensorArgument,
    cache: TensorArgument,
    sections: Shape | None,
    features: int,
    is_in_halves: bool,
    query_out: TensorArgument,
    key_out: TensorArgument,
) -> list[Step]:
    """RopeWithSinCosCacheV2 in cacheMode 0, where each of a token's positions serves a run of features.

    If a position is outside `cosSinCache`, the stream's next synchronise fails.
    """
    return rotate_from_cache(positions, query, key, cache, sections, features, is_in_halves, 0, query_out, key_out)


def _require_fit_of_cache(
    positions: TensorArgument,
    query: TensorArgument,
    key: TensorArgument,
    cache: TensorArgument,
    sections: Shape,
    features: int,
) -> None:
    """The vendor's page asks for all this, and its code checks none of it."""
    shape, turned = (len(sections), query.shape[0]) if sections else query.shape[:1], cache.shape[1]
    if positions.shape != shape:
        fault = f"positions has shape {list(positions.shape)}; for query and mropeSection it must be {list(shape)}"
    elif query.shape[1] % features or key.shape[1] % features or turned > features:
        fault = f"headSize is {features}; it must divide the widths of queryIn and keyIn, and be at least {turned}"
    elif sections and 2 * sum(sections) != turned:
        fault = f"mropeSection is {list(sections)}; it must add up to half the width of cosSinCache, {turned // 2}"
    else:
        return
    raise declined(f"{fault}. A card may report nothing, and give wrong results")


def _cached(cos: Table, sin: Table, positions: Table, pair: Value, alternates: bool, *bounds: Value) -> list[Value]:
    row = pair.like(0)
    for number, bound in enumerate(bounds, 1):
        is_its = (pair - pair.quotient(3) * 3 == number) & (pair < bound) if alternates else pair >= bound
        row = where(is_its, number, row)
    return [table[positions[row], pair] for table in (cos, sin)]
