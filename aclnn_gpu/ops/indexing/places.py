"""The elements of a tensor that indices pick, and reading them. Every indexing operator is put in these terms."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from ...core.dtypes import C128, I64, PART_OF
from ...core.layout import Layout, Shape, broadcast_shape
from ...core.scalars import Scalar
from ...formula import Table, Value, where
from ...steps import Indexed, Step, View, mapping


class Places(NamedTuple):
    """A place in a tensor for each element of `shape`. A 0-dim tensor counts as having shape [1]."""

    shape: Shape
    walked: tuple[int | None, ...]  # for each of those dimensions, the tensor's that moves with it, if any
    indices: Mapping[int, View]  # for the tensor's other dimensions; they broadcast to `shape`
    name: str | None  # of the argument that is blamed for a bad index; None if no input can make one bad
    wraps: bool = False  # whether a negative index counts from the end
    chosen: View | None = None  # where this is false, nothing is written and the indices may be anything

    @classmethod
    def of_slices(
        cls, shape: Shape, indices: Mapping[int, View], name: str | None = None, wraps: bool = False
    ) -> "Places":
        """The places of the slices that `indices` choose.

        As in NumPy, the indices' common shape replaces their dimensions, or goes first if those are apart.
        """
        common, first = broadcast_shape(*(index.shape for index in indices.values())), min(indices)
        assert common is not None
        kept = [dim for dim in range(len(shape) or 1) if dim not in indices]
        cut = first if max(indices) - first < len(indices) else 0
        before, after = kept[:cut], kept[cut:]
        return cls(
            (*(shape[dim] for dim in before), *common, *(shape[dim] for dim in after)),
            (*before, *[None] * len(common), *after),
            {dim: followed_by(index, len(after)) for dim, index in indices.items()},
            name,
            wraps,
        )

    @classmethod
    def of_elements(
        cls, indices: Mapping[int, View], shape: Shape, name: str | None = None, wraps: bool = False
    ) -> "Places":
        """The places of single elements.

        Along the dimensions that are not indexed, each element of `shape` keeps its position.
        """
        return cls(shape, tuple(None if dim in indices else dim for dim in range(len(shape))), indices, name, wraps)

    def table(self, view: View) -> Indexed:
        dtype, sizes, strides = view.layout if view.shape else view.layout.broadcast_to((1,))
        shape = (*self.shape, *(sizes[dim] for dim in self.indices))
        pitches = tuple(0 if dim is None else strides[dim] for dim in (*self.walked, *self.indices))
        return Indexed(View(view.buffer, Layout(dtype, shape, pitches)), (self.name,) * len(self.indices))

    def arguments(self, view: View) -> list[Hashable]:
        """The arguments that a formula hands to `located`."""
        sizes = view.shape or (1,)
        return [x for dim, index in self.indices.items() for x in (index, size(sizes[dim]) if self.wraps else None)]

    def read(self, out: View, source: View) -> list[Step]:
        return [
            mapping(_look_up, target, self.table(part), *self.arguments(source))
            for target, part in zip(words_of(out), words_of(source), strict=True)
        ]


def located(arguments: Sequence[Value]) -> tuple[Value, ...]:
    """The indices of a place, from the values of `Places.arguments`.

    An index that is too negative stays as it is, for the error to show.
    """
    pairs = zip((index.cast(I64) for index in arguments[::2]), arguments[1::2], strict=True)
    return tuple(i if end is None else where((i < 0) & (i + end >= 0), i + end, i) for i, end in pairs)


def _look_up(table: Table, *indices: Value) -> Value:
    return table[located(indices)]


def size(number: int) -> Scalar:
    return Scalar.of(number, I64)


def followed_by(view: View, count: int) -> View:
    """The view with `count` more dimensions at its end, of size 1."""
    dtype, shape, strides = view.layout
    return View(view.buffer, Layout(dtype, shape + (1,) * count, strides + (0,) * count))


def parts_of(view: View) -> list[View]:
    """The real and imaginary parts, or the view itself if it is real."""
    if not (part := PART_OF.get(view.dtype)):
        return [view]
    layout = Layout(part, view.shape, tuple(2 * stride for stride in view.layout.strides))
    return [View(view.buffer, layout), View(view.buffer + part.itemsize, layout)]


def words_of(view: View) -> list[View]:
    """The view's bytes as unsigned integers, of which a c128 needs two."""
    return [part.as_unsigned() for part in (parts_of(view) if view.dtype is C128 else [view])]
