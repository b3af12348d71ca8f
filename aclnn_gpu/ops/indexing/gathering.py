"""Reading at the indices in one tensor."""

from ...core.status import invalid
from ...steps import Step, View, dense_input
from ..arguments import TensorArgument
from ..checks import require_dimension, require_exact_shape, require_result
from ..declaration import operator
from ..results import is_left_alone
from .places import Places
from .rules import elements_along, slices_along, slices_at

_ALONG = "const aclTensor *self, int64_t dim, const aclTensor *index, aclTensor *out"


@operator("IndexSelect", _ALONG)
def index_select(self: TensorArgument, dim: int, index: TensorArgument, out: TensorArgument) -> list[Step]:
    """A slice of self for each element of a 1-dim index."""
    places = slices_along(self, dim, index)
    if is_left_alone(places.shape, out) and self.shape:
        return []
    return places.read(require_result(out, self, places.shape), self.view)


@operator("Gather", _ALONG.replace("int64_t", "const int64_t"))
def gather(self: TensorArgument, dim: int, index: TensorArgument, out: TensorArgument) -> list[Step]:
    """An element of self for each of index, which gives its position along a dimension.

    Negative indices count from the end, as in PyTorch's indexing.
    """
    if not index.size:
        if len(index.shape) != max(len(self.shape), 1):
            raise invalid(f"index has shape {list(index.shape)}; it must have the rank of self, {list(self.shape)}")
        require_dimension("dim", dim, self)
        require_result(out, self, index.shape)
        return []
    places = elements_along(self, dim, index, wraps=True)
    return places.read(require_result(out, self, index.shape).broadcast_to(places.shape), self.view)


@operator("GatherV2", _ALONG)
def gather_v2(self: TensorArgument, dim: int, index: TensorArgument, out: TensorArgument) -> list[Step]:
    """A slice of self for each element of an index of any shape.

    Negative indices count from the end, as in PyTorch's indexing.
    """
    return _slices(self, dim, index.view.broadcast_to(index.shape or (1,)), out, wraps=True)


def _slices(self: TensorArgument, dim: int, index: View, out: TensorArgument, wraps: bool) -> list[Step]:
    places = Places.of_slices(self.shape, {require_dimension("dim", dim, self): index}, "index", wraps)
    return places.read(require_result(out, self, places.shape), self.view)


@operator(
    "GatherV3",
    "const aclTensor *self, int64_t dim, const aclTensor *index, int64_t batchDims, int64_t mode, aclTensor *out",
)
def gather_v3(
    self: TensorArgument, dim: int, index: TensorArgument, _batch_dims: int, _mode: int, out: TensorArgument
) -> list[Step]:
    """GatherV2 along the first dimension."""
    return _slices(self, dim, index.view, out, wraps=False)


@operator("GatherNd", "const aclTensor *self, const aclTensor *indices, bool negativeIndexSupport, aclTensor *out")
def gather_nd(self: TensorArgument, indices: TensorArgument, wraps: bool, out: TensorArgument) -> list[Step]:
    """A slice of self for each row of indices, which gives its first few positions.

    Negative indices count from the end only if `negativeIndexSupport` is set.
    """
    places = slices_at(self, indices, wraps)
    require_exact_shape(out, places.shape)
    return places.read(require_result(out, self, places.shape), self.view)


@operator("Take", "const aclTensor *self, const aclTensor *index, aclTensor *out")
def take(self: TensorArgument, index: TensorArgument, out: TensorArgument) -> list[Step]:
    """The elements at these places in row-major order.

    Negative indices count from the end, as in PyTorch's indexing.
    """
    target, (dense, steps) = require_result(out, self, index.shape), dense_input(self.view)
    places = Places.of_slices((self.size,), {0: index.view}, "index", wraps=True)
    return steps + places.read(target, dense.reshaped(self.size))
