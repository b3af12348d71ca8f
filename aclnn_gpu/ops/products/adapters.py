"""Low-rank adapters, of which each row chooses its own."""

from ...core.dtypes import BOOL, F16, F32, I64
from ...core.status import declined, invalid
from ...formula import Store, Table, Value, total, where
from ...steps import Indexed, LateScalar, Step, View, check, mapping, reduction, sort
from ...steps.building import identity
from ...steps.grouped_products import Grouping, grouped_matmul
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_shape
from ..declaration import operator
from ..indexing.places import Places, size
from ..optional import MaybeTensor

_BY_ADAPTER = Grouping("indices", are_ends=False, is_of_depth=False)


@operator(
    "AddLora",
    "const aclTensor *y, const aclTensor *x, const aclTensor *weightB, const aclTensor *indices, "
    "const aclTensor *weightAOptional, int64_t layerIdx, double scale, int64_t yOffset, int64_t ySliceSize, "
    "const aclTensor *out",
    updates="y",
    reads="out",
)
def add_lora(
    y: TensorArgument,
    x: TensorArgument,
    up: TensorArgument,
    indices: TensorArgument,
    down: MaybeTensor,
    layer: int,
    scale: LateScalar,
    offset: int,
    slice_size: int,
    _out: TensorArgument,
) -> list[Step]:
    """Adds scale * (x @ weightA^T @ weightB^T) to y in place, with the weights that each row's index chooses.

    As a card's kernel does, it updates `y` and never writes `out`. It updates as many columns from `yOffset` on as a
    matrix of `weightB` has rows, whatever `ySliceSize` says. A row whose index is negative stays as it is.
    """
    (rows, features), (adapters, layers, width, rank) = x.shape, up.shape
    with found_in_tiling():
        require_shape(y, (rows, y.shape[1]))
        require_shape(indices, (rows,))
        if down:
            require_shape(down, (adapters, layers, rank, features))
        limits = (
            ("layerIdx", layer, layers - 1),
            ("yOffset", offset, y.shape[1] - width),
            ("ySliceSize", slice_size, width),
        )
        for name, value, most in limits:
            if value > most:
                shapes = f"for weightB of shape {list(up.shape)} and y of {list(y.shape)}"
                raise invalid(f"{name} is {value}; {shapes} it must be at most {most}")
    if not down and features != rank:
        raise declined(f"x has shape {list(x.shape)}; with no weightA it must have {rank} columns, as weightB has")

    keys, order, ranks = (View.scratch(I64, (rows,)) for _ in range(3))
    is_bad, counts = View.scratch(BOOL, (rows,)), View.scratch(I64, (adapters,))
    pairs, grouped = keys.repeated(0, adapters), View.scratch(F16, x.shape)
    steps = [
        mapping(_adapter, [keys, is_bad], indices.view, size(adapters)),
        check(is_bad, lambda row: f"indices[{row}] is no adapter; it must be below {adapters}"),
        reduction(_count, counts.repeated(1), [1], pairs, View.positions(pairs.shape, 0)),
        *sort(keys, None, order),
        *sort(order, None, ranks),
        *Places.of_slices(x.shape, {0: order}).read(grouped, x.view),
    ]
    for weight in filter(None, (down, up)):
        factor, product = weight.view.selected(1, layer).transposed(), View.scratch(F16, (rows, weight.shape[2]))
        steps.append(grouped_matmul(identity, product, grouped, factor, counts, _BY_ADAPTER))
        grouped = product
    part, deltas = y.view.narrowed(1, offset, width), Indexed(grouped.transposed())
    choices = (ranks.repeated(1), keys.repeated(1), size(adapters))
    return [*steps, mapping(_adapted, part, part, deltas, scale.to(F16), *choices)]


def _adapter(index: Value, adapters: Value) -> list[Value]:
    """A key that puts the rows with no adapter last, and whether the index is too great."""
    key = index.cast(I64)
    return [where((key < 0) | (key >= adapters), adapters, key), key >= adapters]


def _count(key: Value, adapter: Value) -> Value:
    return total((key == adapter).cast(I64))


def _adapted(y: Value, deltas: Table, scale: Value, rank: Value, key: Value, adapters: Value) -> Store:
    scaled = (deltas[rank].cast(F32) * scale.cast(F32)).cast(F16)
    return Store(y + scaled.cast(F32), where=key < adapters)
