"""Whether a scalar is among a tensor's elements."""

from ...core.dtypes import BOOL, I64, U16, promote_with_scalar
from ...formula import Element, Value, convert, total
from ...steps import LateScalar, Step, mapping, reduction
from ..arguments import TensorArgument
from ..checks import (
    require_dtypes,
    require_exact_dtype,
    require_numeric,
    require_rank_within_limit,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..support import BUT_310, STANDARD, Support

_OF_IS_IN = Support((*STANDARD.dtypes, U16), BUT_310)


@operator(
    "IsInScalarTensor",
    "const aclScalar *element, const aclTensor *testElements, bool assumeUnique, bool invert, aclTensor *out",
    _OF_IS_IN,
    family="isin",
)
def is_in_scalar_tensor(
    element: LateScalar, tests: TensorArgument, _: bool, inverts: bool, out: TensorArgument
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
def is_in_tensor_scalar(
    element: TensorArgument, test: LateScalar, _: bool, inverts: bool, out: TensorArgument
) -> list[Step]:
    """Whether each element equals a scalar."""
    test = _comparable("testElement", test, element, out)
    require_same_shape(out, element)
    return [mapping(_equal, out.view, element.view, test, inverts, compute=test.dtype)]


def _comparable(name: str, scalar: LateScalar, tensor: TensorArgument, out: TensorArgument) -> LateScalar:
    require_dtypes(_OF_IS_IN.here, tensor)
    require_exact_dtype(BOOL, out)
    require_numeric(name, scalar)
    require_rank_within_limit(tensor)
    return scalar.to(promote_with_scalar(tensor.dtype, scalar.dtype))


def _equal(x: Element, scalar: Element, inverts: bool) -> Value:
    is_equal = x == convert(scalar, x.dtype)  # type: ignore[arg-type, operator]
    return ~is_equal if inverts else is_equal


def _any_equal(x: Element, scalar: Element, inverts: bool) -> Value:
    matches = total(_equal(x, scalar, False).cast(I64))
    return matches == 0 if inverts else matches != 0
