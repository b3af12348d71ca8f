"""A quantised grouped product whose rows are added to their tokens: the second half of a quantised expert."""

from collections.abc import Sequence
from operator import mul

from ...core.dtypes import F32, I64
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Value
from ...steps import Indexed, LateScalar, Step, View, fill, mapping, reduction, scatter
from ..arguments import TensorArgument
from ..checks import require_view
from ..declaration import operator
from ..formulas import sum_of
from ..optional import MaybeTensor, present
from .group_lists import ENDS
from .grouped_weights import QuantisedExperts

_OFFSETS = "offsetOptional antiquantScaleOptional antiquantOffsetOptional"
_OPTIONAL = "groupListOptional sharedInputOptional logitOptional rowIndexOptional"
_REQUIRED = "groupList sharedInput logit rowIndex"
_TUNING = "const aclIntArray *tuningConfigOptional"


def _parameters(factors: str, terms: str, routing: str, transposed: str = "X1 X2") -> str:
    tensors = ", ".join(f"const aclTensor *{name}" for name in f"{terms} pertokenScaleOptional {routing}".split())
    flags = ", ".join(f"bool transpose{name}" for name in transposed.split())
    return (
        f"{factors}, {tensors}, int64_t dtype, float sharedInputWeight, int64_t sharedInputOffset, {flags}, "
        "int64_t groupListType"
    )


_FACTORS = "const aclTensor *x1, aclTensor *x2"
_WITH_OFFSETS = _parameters(_FACTORS, f"scaleOptional biasOptional {_OFFSETS}", _OPTIONAL)


@operator("GroupedMatmulFinalizeRoutingV3", f"{_WITH_OFFSETS}, {_TUNING}, aclTensor *out")
@operator(
    "GroupedMatmulFinalizeRoutingWeightNzV2",
    f"{_parameters(_FACTORS, f'scale bias {_OFFSETS}', _REQUIRED)}, {_TUNING}, aclTensor *out",
    optional="bias sharedInput logit",
)
def mixed_experts(
    x: TensorArgument,
    weight: TensorArgument,
    scale: TensorArgument,
    bias: MaybeTensor,
    offset: MaybeTensor,
    _weight_scale: MaybeTensor,
    _weight_offset: MaybeTensor,
    row_scale: MaybeTensor,
    group_list: TensorArgument,
    shared: MaybeTensor,
    shares: MaybeTensor,
    tokens: TensorArgument,
    _dtype: int,
    shared_weight: LateScalar,
    first_shared: int,
    _turns_left: bool,
    _turns_right: bool,
    list_type: int,
    tuning: Sequence[int] | None,
    out: TensorArgument,
) -> list[Step]:
    """Adds each row of a quantised grouped product, times its logit, to its token's row of a shared expert's answer.

    Rows past the last group add nothing, and their row indices may be anything. A GPU adds a token's rows in any order,
    unless the program asks for determinism. See aclnnGroupedMatmulV5 for the group list and for weights of 4 bits.
    """
    experts = QuantisedExperts(x, [weight])
    rows, columns = experts.rows, experts.columns
    _require_sizes(experts, weight)
    if tuning and not 0 <= tuning[0] <= rows:
        raise invalid(f"tuningConfigOptional starts with {tuning[0]}; that must be from 0 to the rows of x, {rows}")
    target = require_view(out, (*out.shape[:1], columns), F32)
    if len(out.shape) != 2 or out.shape[0] > rows:
        raise invalid(f"{out.name} has shape {list(out.shape)}; it must be a matrix of at most the {rows} rows of x")
    answers, end = View.scratch(F32, (rows, columns)), group_list.view.narrowed(0, group_list.size - 1, 1)
    steps = experts.product(answers, group_list, list_type, row_scale, [scale], present(bias), present(offset))
    if list_type != ENDS:
        steps.append(reduction(sum_of, end := View.scratch(I64, (1,)), [0], group_list.view))
    steps.append(fill(target, Scalar.of(0, F32)))
    if shared:
        given = require_view(shared, (shared.shape[0], columns))
        if first_shared + shared.shape[0] > out.shape[0]:
            raise invalid(
                f"sharedInputOffset is {first_shared}; the {shared.shape[0]} rows of {shared.name} must then lie "
                f"within the {out.shape[0]} of {out.name}"
            )
        steps.append(mapping(mul, target.narrowed(0, first_shared, shared.shape[0]), given, shared_weight.to(F32)))
    terms = [each and require_view(each, (rows,)).repeated(1) for each in (tokens, shares)]
    table = Indexed(target.transposed(), (tokens.name,))
    return [*steps, scatter(_to_token, [table], answers, *terms, View.positions(answers.shape, 0), end, adds=True)]


def _require_sizes(experts: QuantisedExperts, weight: TensorArgument) -> None:
    depth, columns = experts.depth, experts.columns
    if experts.is_narrow and (depth % 64 or depth < 128 or columns < 64):
        rule = "of 4 bits, the rows must be a multiple of 64 from 128, and the columns at least 64"
    elif not experts.is_narrow and (depth % 16 or columns % 32 or columns < 256):
        rule = "of i8, the rows must be a multiple of 16, and the columns one of 32 from 256"
    else:
        return
    raise invalid(f"{weight.name} stands for matrices of {[depth, columns]}; in those {rule}")


def _to_token(x: Value, token: Value, share: Value | None, row: Value, end: Value) -> Store:
    return Store(x if share is None else x * share, where=row < end, at=token)


@operator("GroupedMatmulFinalizeRoutingV2", f"{_WITH_OFFSETS}, aclTensor *out")
def mixed_experts_untuned(
    x: TensorArgument,
    weight: TensorArgument,
    scale: TensorArgument,
    bias: MaybeTensor,
    offset: MaybeTensor,
    weight_scale: MaybeTensor,
    weight_offset: MaybeTensor,
    row_scale: MaybeTensor,
    group_list: TensorArgument,
    shared: MaybeTensor,
    shares: MaybeTensor,
    tokens: TensorArgument,
    dtype: int,
    shared_weight: LateScalar,
    first_shared: int,
    turns_left: bool,
    turns_right: bool,
    list_type: int,
    out: TensorArgument,
) -> list[Step]:
    """GroupedMatmulFinalizeRoutingV3 with no hint for tuning.

    See aclnnGroupedMatmulFinalizeRoutingV3.
    """
    routing = row_scale, group_list, shared, shares, tokens, dtype, shared_weight, first_shared
    return mixed_experts(
        x,
        weight,
        scale,
        bias,
        offset,
        weight_scale,
        weight_offset,
        *routing,
        turns_left,
        turns_right,
        list_type,
        None,
        out,
    )


@operator(
    "GroupedMatmulFinalizeRouting",
    f"{_parameters('const aclTensor *x, aclTensor *w', 'scaleOptional biasOptional', _OPTIONAL, 'X W')}, aclTensor *y",
    writes="y",
)
@operator(
    "GroupedMatmulFinalizeRoutingWeightNz",
    f"{_parameters('const aclTensor *x1, const aclTensor *x2', 'scale bias', _REQUIRED)}, aclTensor *out",
    optional="bias sharedInput logit",
)
def mixed_symmetric_experts(
    x: TensorArgument,
    weight: TensorArgument,
    scale: TensorArgument,
    bias: MaybeTensor,
    row_scale: MaybeTensor,
    group_list: TensorArgument,
    shared: MaybeTensor,
    shares: MaybeTensor,
    tokens: TensorArgument,
    dtype: int,
    shared_weight: LateScalar,
    first_shared: int,
    turns_left: bool,
    turns_right: bool,
    list_type: int,
    out: TensorArgument,
) -> list[Step]:
    """GroupedMatmulFinalizeRoutingV2 with no offsets.

    See aclnnGroupedMatmulFinalizeRoutingV3.
    """
    routing = row_scale, group_list, shared, shares, tokens, dtype, shared_weight, first_shared
    return mixed_experts(
        x, weight, scale, bias, None, None, None, *routing, turns_left, turns_right, list_type, None, out
    )
