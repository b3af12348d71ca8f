"""Normalising and turning the keys of DeepSeek's latent attention, on their way into its caches."""

from ...core.division import ceil_div
from ...core.dtypes import F32, I8, I64
from ...core.status import declined
from ...formula import Table, Value, where
from ...steps import Indexed, LateScalar, Step, View, copy, mapping
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_dtypes, require_exact_shape, require_view
from ..declaration import operator
from ..indexing.places import size
from ..norm.rms import rms_normalised
from ..optional import MaybeTensor
from ..quantisation.levels import saturated
from ..slices import Slices
from .arguments import misfit, pointers
from .pages import STRIP_BYTES, store_at_slots, store_in_pages
from .rotary import require_angles_of_tokens, rotation_into_halves

_INPUTS = (
    f"{pointers('Tensor', 'kv gamma cos sin index')}, aclTensor *kCacheRef, aclTensor *ckvCacheRef, "
    f"{pointers('Tensor', 'kRopeScale cKvScale kRopeOffset cKvOffset', 'Optional')}"
)
_REST = f"double epsilon, char *cacheModeOptional, bool isOutputKv, {pointers('Tensor', 'kRopeOut cKvOut')}"
_BY_TOKEN = (0, 2, 1, 3)  # swaps the heads and the sequence


@operator("KvRmsNormRopeCacheV2", f"{_INPUTS}, const aclTensor *vOptional, {_REST}")
@found_in_tiling()
def cache_keys_and_values(
    x: TensorArgument,
    gamma: TensorArgument,
    cos: TensorArgument,
    sin: TensorArgument,
    index: TensorArgument,
    key_cache: TensorArgument,
    value_cache: TensorArgument,
    key_scale: MaybeTensor,
    value_scale: MaybeTensor,
    key_offset: MaybeTensor,
    value_offset: MaybeTensor,
    given_values: MaybeTensor,
    epsilon: LateScalar,
    mode: str | None,
    keeps: bool,
    keys_out: TensorArgument,
    values_out: TensorArgument,
) -> list[Step]:
    """KvRmsNormRopeCache; or with v, caches v and the RmsNorm of kv, whose first features are turned.

    A negative `index` stores nothing. If one is past the end of the cache, the stream's next synchronise fails.
    """
    require_angles_of_tokens(x, cos)
    (batch, heads, length, _), normed, turned = x.shape, gamma.size, cos.shape[3]

    def room(features: int, is_exact: MaybeTensor) -> View:
        return View.scratch(F32 if is_exact else x.dtype, (batch, length, heads, features)).permuted(_BY_TOKEN)

    def normalising(out: View) -> list[Step]:
        rows = Slices(x.view.narrowed(3, 0, normed), [3])
        return rows.reduce(rms_normalised, [out, None], gamma.view, rows.count, epsilon.to(F32))

    if given_values:
        require_view(given_values, (batch, heads, length, given_values.shape[3]))
        plain, keys, values = room(normed, x), room(normed, key_scale), room(given_values.shape[3], None)
        steps = [
            *normalising(plain),
            rotation_into_halves(keys.narrowed(3, 0, turned), plain.narrowed(3, 0, turned), cos.view, sin.view),
            copy(*(view.narrowed(3, turned, normed - turned) for view in (keys, plain))),
            copy(values, given_values.view),
        ]
    else:
        keys, values = room(turned, key_scale), room(normed, value_scale)
        steps = [
            *normalising(values),
            rotation_into_halves(keys, x.view.narrowed(3, normed, turned), cos.view, sin.view),
        ]
    for rows, cache, scale, offset, out in (
        (keys, key_cache, key_scale, key_offset, keys_out),
        (values, value_cache, value_scale, value_offset, values_out),
    ):
        require_dtypes([I8 if scale else x.dtype], cache)
        out.suggest(x.dtype, rows.shape if keeps else (0,))
        steps += [copy(require_view(out, rows.shape), rows)] if keeps else []
        stored = rows.permuted(_BY_TOKEN)
        if scale:
            terms = (each and require_exact_shape(each, stored.shape[3:], stored.shape[2:]) for each in (scale, offset))
            steps.append(mapping(_level, levels := View.scratch(I8, stored.shape), stored, *terms))
            stored = levels
        steps += _stored(cache, stored, index, mode or "Norm")
    return steps


@operator("KvRmsNormRopeCache", f"{_INPUTS}, {_REST}")
def cache_latents(
    x: TensorArgument,
    gamma: TensorArgument,
    cos: TensorArgument,
    sin: TensorArgument,
    index: TensorArgument,
    key_cache: TensorArgument,
    value_cache: TensorArgument,
    key_scale: MaybeTensor,
    value_scale: MaybeTensor,
    key_offset: MaybeTensor,
    value_offset: MaybeTensor,
    epsilon: LateScalar,
    mode: str | None,
    keeps: bool,
    keys_out: TensorArgument,
    values_out: TensorArgument,
) -> list[Step]:
    """Caches the RmsNorm of each token's first features, and the InterleaveRope of the others.

    A negative `index` stores nothing. If one is past the end of the cache, the stream's next synchronise fails.
    """
    return cache_keys_and_values(
        *(x, gamma, cos, sin, index, key_cache, value_cache, key_scale, value_scale, key_offset, value_offset),
        *(None, epsilon, mode, keeps, keys_out, values_out),
    )


def _stored(cache: TensorArgument, rows: View, index: TensorArgument, mode: str) -> list[Step]:
    """The steps that store dense rows of shape (batch, sequence, heads, features)."""
    batch, length, heads, features = rows.shape
    if mode == "Norm":
        table = require_view(cache, (batch, heads, cache.shape[2], features)).moved_last(2).repeated(1)
        return [store_at_slots(table, rows, require_view(index, (batch, length)), index.name)]
    (blocks, block_size), width = cache.shape[:2], STRIP_BYTES // cache.dtype.itemsize
    pages, steps = require_view(cache, (blocks, block_size, heads, features)), list[Step]()
    if block_size % width:
        raise misfit(cache, f"the tokens of a block must be a multiple of {width}")
    if mode.endswith("NZ"):
        if not pages.layout.is_row_major:
            raise declined(f"{cache.name} is {pages.layout}; in mode {mode}, aclnn-gpu needs it to be contiguous")
        pages = pages.reshaped(blocks, heads * features // width, block_size, width).permuted(_BY_TOKEN)
    if "BLK" in mode:
        count, slots = ceil_div(length, block_size), View.scratch(I64, (batch, length))
        starts = Indexed(require_view(index, (batch * count,)).split(0, batch, count).repeated(1))
        steps.append(mapping(_slot, slots, starts, View.positions(slots.shape, 1), size(block_size)))
        slots = slots.reshaped(batch * length)
    else:
        slots = require_view(index, (batch * length,))
    return [*steps, store_in_pages(pages, rows.reshaped(batch * length, *pages.shape[2:]), slots, index.name)]


def _slot(starts: Table, position: Value, block_size: Value) -> Value:
    """A run of tokens fills the block that its index lies in."""
    run = position.quotient(block_size)
    return where(starts[run] < 0, -1, (starts[run].quotient(block_size) - run) * block_size + position)


def _level(x: Value, scale: Value, offset: Value | None) -> Value:
    return saturated(x * scale if offset is None else x * scale + offset)
