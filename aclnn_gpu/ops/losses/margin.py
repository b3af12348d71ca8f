"""The margin loss of samples that each have several classes."""

from ...core.dtypes import F32, I32, U8
from ...core.scalars import Scalar
from ...formula import Store, Value, fold, maximum, total, where
from ...steps import Indexed, Step, View, fill, mapping, reduction, scan, scatter
from ...steps.building import identity
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_same_shape, require_shape
from ..declaration import operator
from .reducing import reduced, reduction_of


@operator(
    "MultilabelMarginLoss",
    "const aclTensor *self, const aclTensor *target, int64_t reduction, aclTensor *out, aclTensor *isTarget",
    writes="isTarget",
)
def multilabel_margin(
    self: TensorArgument, target: TensorArgument, code: int, out: TensorArgument, is_target: TensorArgument
) -> list[Step]:
    """How far a row's other classes come within 1 of those that its target lists before a -1; and which those are.

    The sums are kept in f32. If a listed target is not a class, the stream's next synchronise fails. As in CANN, any
    `reduction` other than 0 (none) and 1 (the mean) gives the sum.
    """
    scores = self.view if self.shape else self.view.repeated(0)
    *rows, classes = shape = scores.shape
    require_shape(target, self.shape)
    if self.size or is_target.size:
        require_same_shape(is_target, target)

    last, losses = len(rows), View.scratch(F32, tuple(rows))
    reducing = reduced(identity, out, reduction_of(code), losses)
    if not self.size:
        return [reducing]
    targets, is_listed = (with_unit_dimensions(tensor.view, shape) for tensor in (target, is_target))
    has_ended, counts = View.scratch(U8, shape), View.scratch(F32, shape)
    pairs = (
        scores.repeated(last, classes),
        counts.repeated(last),
        *(v.repeated(last + 1) for v in (scores, counts)),
    )
    return [
        scan(_has_ended, has_ended, last, targets),
        fill(counts, Scalar(U8, 0)),
        scatter(_counted, [Indexed(counts.repeated(last), ("target",))], targets, has_ended, adds=True),
        mapping(_is_counted, is_listed, counts),
        reduction(_margins, losses.repeated(last).repeated(last), [last, last + 1], *pairs, Scalar.of(classes, F32)),
        reducing,
    ]


def _has_ended(target: Value) -> Value:
    return fold(maximum, [0], (target < 0).cast(I32))[0]


def _counted(target: Value, has_ended: Value) -> Store:
    return Store(target.like(1, F32), where=has_ended == 0, at=target)


def _is_counted(count: Value) -> Value:
    return count > 0


def _margins(other: Value, other_count: Value, wanted: Value, count: Value, classes: Value) -> Value:
    return total(where((other_count == 0) & (count > 0), count * maximum(1 - wanted + other, 0), 0)) / classes
