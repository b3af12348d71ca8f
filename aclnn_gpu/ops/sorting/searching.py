"""Looking for values: in a sorted sequence, or among any."""

from ...core.dtypes import BOOL, F64, I32, I64, U16, DType, promote_with_scalar, widened
from ...core.status import invalid
from ...formula import Element, Table, Value, clamp, convert, total, where
from ...formula.complex import convert_real
from ...formula.ordering import rank
from ...steps import Indexed, Step, View, Word, fill, mapping, reduction
from ..arguments import TensorArgument
from ..checks import (
    require_dtype,
    require_dtypes,
    require_numeric,
    require_promotion,
    require_rank,
    require_rank_within_limit,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..indexing.places import size
from ..indexing.writing import held
from ..support import A2_ON, BUT_310, REAL, STANDARD, Support

_OF_SEARCH = REAL.without(BOOL).on(*BUT_310)
_OF_BUCKETIZE = REAL.without(BOOL, F64).on(*A2_ON)
_OF_IS_IN = Support((*STANDARD.dtypes, U16), BUT_310)
_HALVINGS = 6  # in one step, so that no length is compiled in


@operator(
    "SearchSorted",
    "const aclTensor *sortedSequence, const aclTensor *self, bool outInt32, bool right, const aclTensor *sorter, "
    "aclTensor *out",
    _OF_SEARCH,
    family="searchsorted",
    optional="sorter",
)
def search_sorted(
    sequence: TensorArgument,
    self: TensorArgument,
    is_narrow: bool,
    right: bool,
    sorter: TensorArgument | None,
    out: TensorArgument,
) -> list[Step]:
    """Where each element would go in a sorted sequence, or in the matching row of several."""
    _require_search(sequence, sorter, is_narrow, out)
    require_dtypes(_OF_SEARCH.here, self)
    require_same_shape(out, self)
    if not sequence.shape or (len(sequence.shape) > 1 and sequence.shape[:-1] != self.shape[:-1]):
        raise invalid(
            f"{sequence.name} has shape {list(sequence.shape)}; it must have one dimension, "
            f"or but for the last the shape of self, {list(self.shape)}"
        )
    common = require_promotion(self, sequence.name, sequence.dtype)
    return search(out.view, self.view, sequence.view, right, common, sorter.view if sorter else None)


@operator(
    "SearchSorteds",
    "const aclTensor *sortedSequence, const aclScalar *self, const bool outInt32, const bool right, "
    "const aclTensor *sorter, aclTensor *out",
    _OF_SEARCH,
    family="searchsorted",
    optional="sorter",
)
def search_sorteds(
    sequence: TensorArgument,
    value: Word,
    is_narrow: bool,
    right: bool,
    sorter: TensorArgument | None,
    out: TensorArgument,
) -> list[Step]:
    """Where a scalar would go in a sorted sequence."""
    _require_search(sequence, sorter, is_narrow, out)
    require_dtype("self", value.dtype, REAL.dtypes)
    require_rank(sequence, 1)
    require_shape(out, ())
    x, steps = held(value, promote_with_scalar(sequence.dtype, value.dtype))
    return steps + search(out.view, x, sequence.view, right, x.dtype, sorter.view if sorter else None)


@operator(
    "Bucketize",
    "const aclTensor *self, const aclTensor *boundaries, const bool outInt32, const bool right, aclTensor *out",
    _OF_BUCKETIZE,
)
def bucketize(
    self: TensorArgument, boundaries: TensorArgument, is_narrow: bool, right: bool, out: TensorArgument
) -> list[Step]:
    """Between which of the sorted boundaries each element lies."""
    require_dtypes(_OF_BUCKETIZE.here, self, boundaries)
    require_rank(boundaries, 1)
    return search_sorted(boundaries, self, is_narrow, right, None, out)


def _require_search(
    sequence: TensorArgument, sorter: TensorArgument | None, is_narrow: bool, out: TensorArgument
) -> None:
    out.suggest(dtype := I32 if is_narrow else I64)
    require_dtypes(_OF_SEARCH.here, sequence)
    require_dtypes([dtype], out)
    require_rank_within_limit(sequence)
    if sorter:
        require_dtypes([I64], sorter)
        require_same_shape(sorter, sequence)


def search(out: View, x: View, sequence: View, right: bool, dtype: DType, sorter: View | None = None) -> list[Step]:
    """Counts the elements of `sequence` that are less than each of `x`, or with `right` no greater."""
    length, last = sequence.shape[-1], len(sequence.shape) - 1
    if not length:
        return [fill(out, size(0))]
    tables = [view and Indexed(view.repeated(last) if last else view, ("sorter",)) for view in (sequence, sorter)]
    steps: list[Step] = []
    found = None
    for bit in range(length.bit_length() - 1, -1, -_HALVINGS):
        better = out if bit < _HALVINGS else View.scratch(I64, out.shape)
        steps.append(mapping(_narrowed, better, x, found, *tables, size(length), size(1 << bit), right, dtype))
        found = better
    return steps


def _narrowed(
    x: Value,
    found: Value | None,
    sequence: Table,
    sorter: Table | None,
    length: Value,
    leap: Value,
    right: bool,
    dtype: DType,
) -> Value:
    def ranked(value: Value) -> Value:
        return rank(convert_real(convert_real(value, dtype), widened(dtype)))

    count = length.like(0) if found is None else found
    for halving in range(_HALVINGS):
        trial = count + (leap >> halving)
        place = clamp(trial - 1, 0, length - 1)
        probe = ranked(sequence[place if sorter is None else sorter[place]])
        count = where((trial <= length) & (probe <= ranked(x) if right else probe < ranked(x)), trial, count)
    return count


@operator(
    "IsInScalarTensor",
    "const aclScalar *element, const aclTensor *testElements, bool assumeUnique, bool invert, aclTensor *out",
    _OF_IS_IN,
    family="isin",
)
def is_in_scalar_tensor(
    element: Word, tests: TensorArgument, _: bool, inverts: bool, out: TensorArgument
) -> list[Step]:
    """Whether any element of a tensor equals a scalar."""
    element = _comparable("element", element, tests, out)
    require_shape(out, ())
    x = tests.view.broadcast_to(tests.shape or (1,))
    target = out.view.reshaped(*[1] * len(x.shape))
    return [reduction(_any_equal, target, range(len(x.shape)), x, element, inverts, compute=element.dtype)]


@operator(
    "IsInTensorScalar",
    "const aclTensor *element, const aclScalar *testElement, bool assumeUnique, bool invert, aclTensor *out",
    _OF_IS_IN,
    family="isin_tensor_scalar",
)
def is_in_tensor_scalar(element: TensorArgument, test: Word, _: bool, inverts: bool, out: TensorArgument) -> list[Step]:
    """Whether each element equals a scalar."""
    test = _comparable("testElement", test, element, out)
    require_same_shape(out, element)
    return [mapping(_equal, out.view, element.view, test, inverts, compute=test.dtype)]


def _comparable(name: str, scalar: Word, tensor: TensorArgument, out: TensorArgument) -> Word:
    out.suggest(BOOL)
    require_dtypes(_OF_IS_IN.here, tensor)
    require_dtypes([BOOL], out)
    require_numeric(name, scalar)
    require_rank_within_limit(tensor)
    return scalar.to(promote_with_scalar(tensor.dtype, scalar.dtype))


def _equal(x: Element, scalar: Element, inverts: bool) -> Value:
    is_equal = x == convert(scalar, x.dtype)  # type: ignore[arg-type, operator]
    return ~is_equal if inverts else is_equal


def _any_equal(x: Element, scalar: Element, inverts: bool) -> Value:
    matches = total(_equal(x, scalar, False).cast(I64))
    return matches == 0 if inverts else matches != 0
