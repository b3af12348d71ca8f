"""Writing single elements at indices."""

from enum import IntEnum
from operator import mul

from ...core.dtypes import I32
from ...formula import Store, Value, maximum, minimum
from ...steps import LateScalar, Step, View, dense_input, mapping
from ..arguments import TensorArgument
from ..checks import require_like
from ..declaration import operator
from .places import Places, size
from .rules import elements_along, require_within
from .writing import add, begin, combine, scalar_view, start_of, store, tally

Reduction = IntEnum("Reduction", "replace add multiply maximum minimum mean", start=0)

_OPERATIONS = {Reduction.multiply: mul, Reduction.maximum: maximum, Reduction.minimum: minimum}


@operator(
    "Scatter",
    "const aclTensor *self, int64_t dim, const aclTensor *index, const aclTensor *src, int64_t reduce, aclTensor *out",
    inplace="aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclTensor *src, int64_t reduce",
)
def scatter(
    self: TensorArgument, dim: int, index: TensorArgument, source: TensorArgument, code: int, out: TensorArgument
) -> list[Step]:
    """self, with each element of src stored at its index along a dimension, or combined with what is there.

    `reduce` is 0 to store, 1 to add or 2 to multiply. It may also be 3 for maxima or 4 for minima. With those two,
    every repeat of an index counts here, while a card first picks one of the repeats. A card takes any other value as
    0, and we refuse it.

    For products, maxima and minima, and to store c128, `index` may have at most 2^30 elements, and `self` must have
    fewer than 2^32.
    """
    places, reduction = _checked(self, dim, index, out), Reduction(code)
    return _reduce(places, out.view, start_of(out, self), _matching(source, index), reduction)


@operator(
    "ScatterValue",
    "const aclTensor *self, int64_t dim, const aclTensor *index, const aclScalar *value, int64_t reduce, "
    "aclTensor *out",
    family="scatter",
    inplace="aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclScalar *value, int64_t reduce",
)
def scatter_value(
    self: TensorArgument, dim: int, index: TensorArgument, value: LateScalar, code: int, out: TensorArgument
) -> list[Step]:
    """Scatter with one value for every index.

    See aclnnScatter.
    """
    places, reduction = _checked(self, dim, index, out), Reduction(code)
    source, steps = scalar_view(value, self.dtype)
    return steps + _reduce(places, out.view, start_of(out, self), source, reduction)


@operator(
    "ScatterAdd", "const aclTensor *self, int64_t dim, const aclTensor *index, const aclTensor *src, aclTensor *out"
)
def scatter_add(
    self: TensorArgument, dim: int, index: TensorArgument, source: TensorArgument, out: TensorArgument
) -> list[Step]:
    """self, with each element of src added at its index along a dimension."""
    return scatter(self, dim, index, source, Reduction.add, out)


@operator(
    "ScatterReduce",
    "const aclTensor *self, int64_t dim, const aclTensor *index, const aclTensor *src, int64_t reduce, "
    "bool includeSelf, aclTensor *out",
    inplace="aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclTensor *src, int64_t reduce, "
    "bool includeSelf",
)
def scatter_reduce(
    self: TensorArgument,
    dim: int,
    index: TensorArgument,
    source: TensorArgument,
    code: int,
    keeps: bool,
    out: TensorArgument,
) -> list[Step]:
    """Scatter with maxima, minima and means too, which may leave self's own elements out.

    CANN 9.1.0 does not export this operator, so with that version torch_npu computes it on the CPU. On an A2, later
    versions take only sums that include `self`. We take every reduction.

    For products, maxima and minima, `index` may have at most 2^30 elements, and `self` must have fewer than 2^32.
    """
    places, reduction = _checked(self, dim, index, out), Reduction(code)
    return _reduce(places, out.view, start_of(out, self), _matching(source, index), reduction, keeps)


@operator(
    "InplacePut", "aclTensor *selfRef, const aclTensor *index, const aclTensor *source, bool accumulate", family="put"
)
def put(self: TensorArgument, index: TensorArgument, source: TensorArgument, adds: bool) -> list[Step]:
    """Stores or adds at these places in row-major order.

    Negative indices count from the end, as in PyTorch's indexing.
    """
    (dense, steps), (given, gathering) = dense_input(self.view), dense_input(source.view)
    places, flat = Places.of_slices((self.size,), {0: index.view}, "index", wraps=True), dense.reshaped(self.size)
    steps += gathering + _reduce(places, flat, flat, given.reshaped(*index.shape), Reduction(adds))
    return steps + begin(self.view, dense)


def _checked(self: TensorArgument, dim: int, index: TensorArgument, out: TensorArgument) -> Places:
    require_like(self, out)
    return elements_along(self, dim if index.size else 0, index)


def _matching(source: TensorArgument, index: TensorArgument) -> View:
    """The corner of the source that has the index's shape."""
    view = source.view.broadcast_to(source.shape or (1,))
    if index.size:
        require_within(index, source)
        view = View(view.buffer, view.layout._replace(shape=index.shape or (1,)))
    return view


def _reduce(
    places: Places, target: View, start: View, source: View, reduction: Reduction, keeps: bool = True
) -> list[Step]:
    if 0 in places.shape:
        return begin(target, start)
    if reduction is Reduction.replace:
        return begin(target, start) + store(places, target, source)
    if operation := _OPERATIONS.get(reduction):
        return begin(target, start) + combine(places, target, source, operation, keeps)
    steps: list[Step] = []
    if not keeps:
        zero, steps = scalar_view(size(0), target.dtype)
        steps, start = steps + begin(target, start) + store(places, target, zero), target
    steps += add(places, target, source, start)
    if reduction is Reduction.mean:
        counts = View.scratch(I32, target.shape)
        steps += [*tally(places, counts), mapping(_mean, target, target, counts, keeps)]
    return steps


def _mean(total: Value, count: Value, keeps: bool) -> Store:
    return Store(total / (count + int(keeps)).cast(total.dtype), where=count != 0)
