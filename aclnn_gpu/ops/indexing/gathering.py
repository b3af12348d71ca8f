"""Reading at the indices in one tensor."""

from ...core.dtypes import C128, WIDE_UNSIGNED
from ...core.status import invalid
from ...steps import Step, dense_input
from ..arguments import TensorArgument
from ..checks import require_dimension, require_dtypes, require_rank_within_limit, require_result
from ..declaration import operator
from ..support import A2_ON, ALL, BUT_310, BUT_310B, INDICES, REAL, STANDARD, Support
from .places import Places
from .rules import elements_along, slices_along, slices_at

_ALONG = "const aclTensor *self, int64_t dim, const aclTensor *index, aclTensor *out"
_OF_INDEX_SELECT, _OF_TAKE = ALL.on(*BUT_310B), ALL.on(*BUT_310)
_OF_GATHER = Support(REAL.dtypes + WIDE_UNSIGNED, A2_ON)
_OF_GATHER_V2, _OF_GATHER_V3 = STANDARD.on(*BUT_310B), STANDARD.without(C128).on(*A2_ON)


@operator("IndexSelect", _ALONG, _OF_INDEX_SELECT)
def index_select(self: TensorArgument, dim: int, index: TensorArgument, out: TensorArgument) -> list[Step]:
    """A slice of self for each element of a 1-dim index."""
    require_dtypes(_OF_INDEX_SELECT.here, self)
    places = slices_along(self, dim, index)
    return places.read(require_result(out, self, places.shape), self.view)


@operator("Gather", _ALONG.replace("int64_t", "const int64_t"), _OF_GATHER)
def gather(self: TensorArgument, dim: int, index: TensorArgument, out: TensorArgument) -> list[Step]:
    """An element of self for each of index, which gives its position along a dimension."""
    require_dtypes(_OF_GATHER.here, self)
    if not index.size:  # then CANN does not look at its dtype
        require_rank_within_limit(self, index)
        require_dimension("dim", dim, self)
        require_result(out, self, index.shape)
        return []
    places = elements_along(self, dim, index, wraps=True)
    return places.read(require_result(out, self, index.shape).broadcast_to(places.shape), self.view)


@operator("GatherV2", _ALONG, _OF_GATHER_V2)
def gather_v2(self: TensorArgument, dim: int, index: TensorArgument, out: TensorArgument) -> list[Step]:
    """A slice of self for each element of an index of any shape."""
    return _slices(self, dim, index, out, wraps=True)


def _slices(self: TensorArgument, dim: int, index: TensorArgument, out: TensorArgument, wraps: bool) -> list[Step]:
    require_dtypes(_OF_GATHER_V2.here, self)
    require_dtypes(INDICES, index)
    require_rank_within_limit(index)
    places = Places.of_slices(self.shape, {require_dimension("dim", dim, self): index.view}, "index", wraps)
    return places.read(require_result(out, self, places.shape), self.view)


@operator(
    "GatherV3",
    "const aclTensor *self, int64_t dim, const aclTensor *index, int64_t batchDims, int64_t mode, aclTensor *out",
    _OF_GATHER_V3,
)
def gather_v3(
    self: TensorArgument, dim: int, index: TensorArgument, batch_dims: int, mode: int, out: TensorArgument
) -> list[Step]:
    """GatherV2 along the first dimension."""
    require_dtypes(_OF_GATHER_V3.here, self)
    if require_dimension("dim", dim, self) or batch_dims:
        raise invalid(f"dim is {dim} and batchDims is {batch_dims}; on this product both must be 0")
    if mode not in (0, 1):
        raise invalid(f"mode is {mode}; it must be 0 or 1, which give the same result")
    return _slices(self, dim, index, out, wraps=False)


@operator(
    "GatherNd", "const aclTensor *self, const aclTensor *indices, bool negativeIndexSupport, aclTensor *out", _OF_GATHER
)
def gather_nd(self: TensorArgument, indices: TensorArgument, wraps: bool, out: TensorArgument) -> list[Step]:
    """A slice of self for each row of indices, which gives its first few positions."""
    require_dtypes(_OF_GATHER.here, self)
    places = slices_at(self, indices, wraps)
    return places.read(require_result(out, self, places.shape), self.view)


@operator("Take", "const aclTensor *self, const aclTensor *index, aclTensor *out", _OF_TAKE)
def take(self: TensorArgument, index: TensorArgument, out: TensorArgument) -> list[Step]:
    """The elements at these places in row-major order."""
    require_dtypes(_OF_TAKE.here, self)
    require_dtypes(INDICES, index)
    target, (dense, steps) = require_result(out, self, index.shape), dense_input(self.view)
    places = Places.of_slices((self.size,), {0: index.view}, "index", wraps=True)
    return steps + places.read(target, dense.reshaped(self.size))
