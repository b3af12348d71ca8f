"""Whether a scalar is among a tensor's elements."""

from ...core.dtypes import BOOL, I64, Category, promote
from ...formula import Element, Value, convert, total
from ...steps import LateScalar, Step, mapping, reduction
from ..arguments import TensorArgument
from ..checks import require_same_shape
from ..declaration import operator

_FEWEST_PROMOTED = 10  # elements, for a scalar's own dtype to count


@operator(
    "IsInScalarTensor",
    "const aclScalar *element, const aclTensor *testElements, bool assumeUnique, bool invert, aclTensor *out",
    family="isin",
)
def is_in_scalar_tensor(
    element: LateScalar, tests: TensorArgument, _: bool, inverts: bool, out: TensorArgument
) -> list[Step]:
    """Whether any element of a tensor equals a scalar.

    `out` has no dimensions, which is how torch_npu passes it. The vendor's page gives it the shape of `testElements`.
    """
    element = _comparable(element, tests, tests.size >= _FEWEST_PROMOTED)
    out.suggest(BOOL, ())
    x = tests.view.broadcast_to(tests.shape or (1,))
    target = out.view.reshaped(*[1] * len(x.shape))
    return [reduction(_any_equal, target, range(len(x.shape)), x, element, inverts, compute=element.dtype)]


@operator(
    "IsInTensorScalar",
    "const aclTensor *element, const aclScalar *testElement, bool assumeUnique, bool invert, aclTensor *out",
    family="isin_tensor_scalar",
)
def is_in_tensor_scalar(
    element: TensorArgument, test: LateScalar, _: bool, inverts: bool, out: TensorArgument
) -> list[Step]:
    """Whether each element equals a scalar."""
    test = _comparable(test, element)
    out.suggest(BOOL)
    require_same_shape(out, element)
    return [mapping(_equal, out.view, element.view, test, inverts, compute=test.dtype)]


def _comparable(scalar: LateScalar, tensor: TensorArgument, is_promoted: bool = False) -> LateScalar:
    """The scalar in the dtype in which CANN compares, which is the tensor's unless only the scalar is floating."""
    is_promoted |= scalar.dtype.category >= Category.FLOATING > tensor.dtype.category
    return scalar.to((is_promoted and promote(tensor.dtype, scalar.dtype)) or tensor.dtype)


def _equal(x: Element, scalar: Element, inverts: bool) -> Value:
    is_equal = x == convert(scalar, x.dtype)  # type: ignore[arg-type, operator]
    return ~is_equal if inverts else is_equal


def _any_equal(x: Element, scalar: Element, inverts: bool) -> Value:
    matches = total(_equal(x, scalar, False).cast(I64))
    return matches == 0 if inverts else matches != 0
