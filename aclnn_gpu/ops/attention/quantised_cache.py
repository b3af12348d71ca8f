"""Rotary embedding of a fused projection, whose keys and values go quantised into a cache."""

from collections.abc import Sequence

from ...core.division import ceil_div
from ...core.dtypes import F16, F32, I32
from ...core.status import invalid
from ...steps import Step, View, copy, mapping
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_exact_shape
from ..declaration import operator
from ..optional import MaybeTensor
from ..quantisation.caches import write_runs, write_slots
from ..quantisation.levels import require_elements
from ..quantisation.products import restored
from .rotary import rotation

_BUFFER_BYTES = 192 * 1024  # of a vector core


@operator(
    "DequantRopeQuantKvcache",
    "const aclTensor *x, const aclTensor *cos, const aclTensor *sin, aclTensor *kCacheRef, aclTensor *vCacheRef, "
    "const aclTensor *indices, const aclTensor *scaleK, const aclTensor *scaleV, const aclTensor *offsetKOptional, "
    "const aclTensor *offsetVOptional, const aclTensor *weightScaleOptional, "
    "const aclTensor *activationScaleOptional, const aclTensor *biasOptional, const aclIntArray *sizeSplits, "
    "char *quantModeOptional, char *layoutOptional, bool kvOutput, char *cacheModeOptional, const aclTensor *qOut, "
    "const aclTensor *kOut, const aclTensor *vOut",
)
def rotate_and_cache(
    x: TensorArgument,
    cos: TensorArgument,
    sin: TensorArgument,
    key_cache: TensorArgument,
    value_cache: TensorArgument,
    indices: TensorArgument,
    key_scale: TensorArgument,
    value_scale: TensorArgument,
    key_offset: MaybeTensor,
    value_offset: MaybeTensor,
    column_scale: MaybeTensor,
    row_scale: MaybeTensor,
    bias: MaybeTensor,
    widths: Sequence[int],
    _mode: str | None,
    _layout: str | None,
    gives_all: bool,
    cache_mode: str | None,
    query_out: TensorArgument,
    key_out: TensorArgument,
    value_out: TensorArgument,
) -> list[Step]:
    """Splits x, or a product's sums, into queries, keys and values. Rotates the first two, and caches the last two.

    Keys and values are quantised by dividing by `scaleK` and `scaleV`. A token whose index is outside the cache is not
    stored, and the stream's next synchronise fails.
    """
    *tokens, width = x.shape
    heads, features = key_cache.shape[2:]
    is_paged, steps = cache_mode == "page", list[Step]()
    with found_in_tiling():
        if sum(widths) != width or widths[0] % features or set(widths[1:]) != {heads * features}:
            raise invalid(
                f"sizeSplits is {list(widths)}; it must add up to the last size of x, {width}, and be a multiple of "
                f"{features} and then {heads * features} twice, for kCacheRef of shape {list(key_cache.shape)}"
            )
        require_exact_shape(cos, (*tokens, 1, features) if len(tokens) == 2 else (*tokens, features))
        require_exact_shape(indices, (x.size // width if is_paged else tokens[0],))
        if not is_paged and key_cache.shape[0] < tokens[0]:
            raise invalid(f"kCacheRef has shape {list(key_cache.shape)}; it must have {tokens[0]} batches, as x has")
        _require_room(x, cos, key_cache, bool(key_offset), bool(bias), bool(row_scale))
        key_channels, value_channels = (
            [require_elements(tensor, (heads, features), steps) if tensor else None for tensor in pair]
            for pair in ((key_scale, key_offset), (value_scale, value_offset))
        )
    whole = x.view
    if x.dtype is I32:
        terms = ((column_scale, (width,)), (row_scale, (*tokens, 1)), (bias, (width,)))
        whole, scales = View.scratch(F32, x.shape), [t and require_elements(t, shape, steps) for t, shape in terms]
        steps.append(mapping(restored, whole, x.view, *scales))

    def in_four_dimensions(view: View) -> View:
        return view if len(tokens) == 2 else view.repeated(1)

    def result(out: TensorArgument, part: View, is_wanted: bool) -> View:
        out.suggest(cos.dtype, (0,))
        if not is_wanted:
            return View.scratch(cos.dtype, part.shape)
        return in_four_dimensions(require_exact_shape(out, (*tokens, *part.shape[2:])))

    query, key, value = (
        in_four_dimensions(whole).narrowed(2, sum(widths[:k]), size).split(2, size // features, features)
        for k, size in enumerate(widths)
    )
    queries = result(query_out, query, True)
    keys, values = result(key_out, key, gives_all), result(value_out, value, gives_all)
    angles = [each.view if len(tokens) == 2 else each.view.repeated(1).repeated(1) for each in (cos, sin)]
    steps += [rotation(queries, query, *angles), rotation(keys, key, *angles), copy(values, value)]
    for cache, rows, channels in ((key_cache, keys, key_channels), (value_cache, values, value_channels)):
        if is_paged:
            steps.append(write_slots(cache.view, indices, rows, *channels))
        else:
            steps.append(write_runs(cache.view, 1, indices, rows, *channels))
    return steps


def _require_room(
    x: TensorArgument, cos: TensorArgument, cache: TensorArgument, has_offsets: bool, has_bias: bool, has_scale: bool
) -> None:
    """A card works on at least one whole token at a time."""
    (heads, features), width, is_of_sums = cache.shape[2:], x.shape[-1], x.dtype is I32
    itemsize = 2 if cos.dtype is F16 and not is_of_sums else 4
    of_keys = heads * (64 * ceil_div(features, 32) + features * (12 + 8 * has_offsets))
    of_token = 2 * itemsize * (width - heads * features + features) + 4 * width * (has_bias + is_of_sums)
    if (needed := of_keys + of_token + 548 + 4 * has_scale) > _BUFFER_BYTES:
        raise invalid(
            f"x has shape {list(x.shape)}, for which a token takes {needed} bytes of a core's buffer; "
            f"it must fit in {_BUFFER_BYTES}"
        )
