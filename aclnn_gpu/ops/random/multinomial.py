"""Multinomial sampling."""

from ...core import sampling
from ...core.dtypes import I64
from ...core.scalars import Scalar
from ...core.status import invalid
from ...steps import LateScalar, Sample, Step, View
from ...steps.kinds import NO_SEED
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_exact_dtype, require_random_state
from ..declaration import operator
from ..support import A2_ON, ALL_FLOATS

SUPPORT = ALL_FLOATS.on(*A2_ON)


@operator(
    "MultinomialTensor",
    "const aclTensor *self, int64_t numsamples, bool replacement, const aclTensor *seedTensor, "
    "const aclTensor *offsetTensor, int64_t offset, aclTensor *out",
    SUPPORT,
    family="multinomial",
    varying="seed offset",
    takes_any_format=True,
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
    """Draws indices in proportion to each row's weights, from a seed and offset in device memory."""
    require_dtypes(SUPPORT.here, self)
    return _sample(self, samples, replacement, require_random_state(seed, base_offset), NO_SEED, offset, out)


@operator(
    "Multinomial",
    "const aclTensor *self, int64_t numsamples, bool replacement, int64_t seed, int64_t offset, aclTensor *out",
    ALL_FLOATS,
    family="multinomial",
    varying="seed offset",
)
def multinomial(
    self: TensorArgument, samples: int, replacement: bool, seed: LateScalar, offset: LateScalar, out: TensorArgument
) -> list[Step]:
    """MultinomialTensor, with the seed and offset as numbers."""
    require_dtypes(ALL_FLOATS.here, self)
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
    require_exact_dtype(I64, out)
    if len(self.shape) not in (1, 2):
        raise invalid(f"self has shape {list(self.shape)}; it must be [categories] or [rows, categories]")
    if samples < 0:
        raise invalid(f"numsamples is {samples}; it must not be negative")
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
    if categories > sampling.MOST_CATEGORIES:
        raise invalid(f"self has {categories} categories; it may have at most {sampling.MOST_CATEGORIES} (2^24)")
    draws = ((_as_matrix(out),), (_as_matrix(self), *state), seed, offset, bool(state), replacement or samples == 1)
    return [Sample(*draws)] if self.size else []


def _as_matrix(tensor: TensorArgument) -> View:
    return tensor.view.broadcast_to((1, *tensor.shape)[-2:])
