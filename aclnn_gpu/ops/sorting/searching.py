"""Looking for values in a sorted sequence."""

from ...core.dtypes import F32, I32, I64, Category
from ...core.status import declined, invalid
from ...steps import LateScalar, Step
from ..arguments import TensorArgument
from ..checks import require_promotion, require_same_shape
from ..declaration import operator
from ..indexing.bisection import search
from ..indexing.writing import scalar_view
from ..results import require_copied_into


@operator(
    "SearchSorted",
    "const aclTensor *sortedSequence, const aclTensor *self, bool outInt32, bool right, const aclTensor *sorter, "
    "aclTensor *out",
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
    """Where each element would go in a sorted sequence, or in the matching row of several.

    NaN counts as greater than every number, as in aclnnSort, and as equal to NaN.
    """
    out.suggest(I32 if is_narrow else I64)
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
    family="searchsorted",
    optional="sorter",
)
def search_sorteds(
    sequence: TensorArgument,
    value: LateScalar,
    is_narrow: bool,
    right: bool,
    sorter: TensorArgument | None,
    out: TensorArgument,
) -> list[Step]:
    """Where a scalar would go in a sorted sequence.

    As on a card, the scalar is converted to f32 and then to the dtype of the sequence. If the sequence holds integers
    and that changes the scalar's value, we refuse the call. NaN counts as greater than every number, and as equal to
    NaN.
    """
    out.suggest(I32 if is_narrow else I64)
    target, converted = require_copied_into(out, out.dtype, ()), value.to(F32).to(sequence.dtype)
    if sequence.dtype.category is Category.INTEGER:
        value.decide(lambda given, kept: _require_exact(given, kept, sequence), converted)
    x, steps = scalar_view(converted, sequence.dtype)
    return steps + search(target, x, sequence.view, right, x.dtype, sorter.view if sorter else None)


def _require_exact(given: float, converted: int, sequence: TensorArgument) -> None:
    if given != converted:
        raise declined(
            f"self is {given}; it must keep its value in f32 and then in {sequence.dtype}, the dtype of "
            f"{sequence.name}. A card reports nothing, and searches for {converted}"
        )
