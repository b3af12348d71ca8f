"""Multinomial sampling."""

from ...core.dtypes import I64
from ...core.scalars import Scalar
from ...core.status import invalid
from ...steps import LateScalar, Sample, Step, View
from ...steps.kinds import NO_SEED
from ..arguments import TensorArgument
from ..declaration import operator


@operator(
    "MultinomialTensor",
    "const aclTensor *self, int64_t numsamples, bool replacement, const aclTensor *seedTensor, "
    "const aclTensor *offsetTensor, int64_t offset, aclTensor *out",
    family="multinomial",
    varying="seed offset",
)
def multinomial_tensor(
    self: TensorArgument,
    samples: int,
    replacement: bool,
    seed: TensorArgument,
    base_offset: TensorArgument,
    offset: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """Draws indices in proportion to each row's weights, from a seed and offset in device memory.

    `self` has the shape [C] or [R, C], and its weights need not add up to 1. With replacement, an index whose weight is
    0 is never drawn. Without replacement, the indices come in the order in which they were drawn, and those of weight 0
    follow when the others run out. docs/random.md defines the indices.

    A row that has a negative, NaN or infinite weight, or whose sum is 0, still gets indices that are in range. The
    stream's next synchronise then returns 507018, with a message that names the row. A `numsamples` of 0 succeeds,
    although CANN and PyTorch refuse it.

    The workspace is under 1 byte for each weight if a few samples are drawn from long rows, and about 24 bytes at most.
    """
    return _sample(self, samples, replacement, (seed.view, base_offset.view), NO_SEED, offset, out)


@operator(
    "Multinomial",
    "const aclTensor *self, int64_t numsamples, bool replacement, int64_t seed, int64_t offset, aclTensor *out",
    family="multinomial",
    varying="seed offset",
)
def multinomial(
    self: TensorArgument, samples: int, replacement: bool, seed: LateScalar, offset: LateScalar, out: TensorArgument
) -> list[Step]:
    """MultinomialTensor, with the seed and offset as numbers.

    For the same seed and offset, the indices are the same. See aclnnMultinomialTensor.
    """
    return _sample(self, samples, replacement, (), seed, offset, out)


def _sample(
    self: TensorArgument,
    samples: int,
    replacement: bool,
    state: tuple[View, ...],
    seed: Scalar | LateScalar,
    offset: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    out.suggest(I64)
    *rows, categories = self.shape
    out.suggest(shape=(*rows, samples))
    if list(out.shape) != [*rows, samples]:
        raise invalid(
            f"out has shape {list(out.shape)}; for self of shape {list(self.shape)} "
            f"and numsamples {samples} it must be {[*rows, samples]}"
        )
    if samples > categories and not replacement:
        raise invalid(
            f"numsamples is {samples}; without replacement it must be at most the {categories} categories of self"
        )
    draws = ((_as_matrix(out),), (_as_matrix(self), *state), seed, offset, bool(state), replacement or samples == 1)
    return [Sample(*draws)] if self.size else []


def _as_matrix(tensor: TensorArgument) -> View:
    return tensor.view.broadcast_to((1, *tensor.shape)[-2:])
