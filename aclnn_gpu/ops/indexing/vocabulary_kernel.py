"""The rows that tokens have in one rank's share of an embedding, as vllm-ascend's get_masked_input_and_mask has them.

This is no operator of CANN's, so it is not listed.
"""

from ...core.dtypes import I64
from ...core.scalars import Scalar
from ...core.signature import parse_parameters
from ...formula import Value, where
from ...steps import Step, mapping
from ..arguments import TensorArgument
from ..declaration import Operator, Roles


def _locate(
    tokens: TensorArgument,
    start: int,
    end: int,
    padding: int,
    added_start: int,
    added_end: int,
    rows: TensorArgument,
    mask: TensorArgument,
) -> list[Step]:
    """The share holds the tokens from start to end, then padding, and then those from added_start to added_end."""
    bounds = [Scalar.of(bound, I64) for bound in (start, end, padding, added_start, added_end)]
    return [mapping(_row_and_absence, [rows.view, mask.view], tokens.view, *bounds)]


def _row_and_absence(
    token: Value, start: Value, end: Value, padding: Value, added_start: Value, added_end: Value
) -> tuple[Value, Value]:
    token = token.cast(I64)
    is_original, is_added = (token >= start) & (token < end), (token >= added_start) & (token < added_end)
    added_row = where(is_added, token - added_start + (end - start + padding), 0)
    return where(is_original, token - start, added_row), ~(is_original | is_added)


LOCATE = Operator(
    "get_masked_input_and_mask",
    parse_parameters(
        "const aclTensor *input, int64_t start, int64_t end, int64_t padding, int64_t addedStart, int64_t addedEnd, "
        "aclTensor *rowsOut, aclTensor *maskOut"
    ),
    _locate,
    "vocabulary",
    Roles(),
)
