"""Multinomial sampling."""

from ..core import sampling
from ..core.dtypes import BF16, F16, F32, F64, I64
from ..core.soc import Product
from ..core.status import invalid
from ..core.steps import Sample, Step, View
from .checks import TensorArgument, require_dtypes, require_random_state
from .declaration import Support, operator

SUPPORT = Support((F16, BF16, F32, F64), (Product.A2, Product.A3))
EVERYWHERE = Support(SUPPORT.dtypes)


def _explain_status(status: int) -> str:
    row, reason = divmod(status, 4)
    fault = "sums to 0" if reason == sampling.ZERO_SUM else "has a negative, NaN or infinite weight"
    return f"row {row} of self {fault}; weights must be finite and non-negative, with a positive sum"


@operator(
    "MultinomialTensor",
    "const aclTensor *self, int64_t numsamples, bool replacement, const aclTensor *seedTensor, "
    "const aclTensor *offsetTensor, int64_t offset, aclTensor *out",
    family="multinomial",
    support=SUPPORT,
    explain_status=_explain_status,
)
def multinomial_tensor(
    self: TensorArgument,
    samples: int,
    replacement: bool,
    seed: TensorArgument,
    base_offset: TensorArgument,
    offset: int,
    out: TensorArgument,
) -> list[Step]:
    """Draws indices in proportion to each row's weights, from a seed and offset in device memory."""
    require_dtypes(SUPPORT.here(), self)
    return _sample(self, samples, replacement, require_random_state(seed, base_offset), 0, offset, out)


@operator(
    "Multinomial",
    "const aclTensor *self, int64_t numsamples, bool replacement, int64_t seed, int64_t offset, aclTensor *out",
    family="multinomial",
    support=EVERYWHERE,
    explain_status=_explain_status,
)
def multinomial(
    self: TensorArgument, samples: int, replacement: bool, seed: int, offset: int, out: TensorArgument
) -> list[Step]:
    """MultinomialTensor, with the seed and offset as numbers."""
    require_dtypes(EVERYWHERE.here(), self)
    return _sample(self, samples, replacement, (), seed, offset, out)


def _sample(
    self: TensorArgument,
    samples: int,
    replacement: bool,
    state: tuple[View, ...],
    seed: int,
    offset: int,
    out: TensorArgument,
) -> list[Step]:
    require_dtypes([I64], out)
    if len(self.shape) not in (1, 2):
        raise invalid(f"self has shape {list(self.shape)}; it must be [categories] or [rows, categories]")
    if samples < 0:
        raise invalid(f"numsamples is {samples}; it must not be negative")
    *rows, categories = self.shape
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
    return [Sample(_as_matrix(out), (_as_matrix(self), *state), seed, offset, bool(state), replacement or samples == 1)]


def _as_matrix(tensor: TensorArgument) -> View:
    return tensor.view.broadcast_to((1, *tensor.shape)[-2:])
