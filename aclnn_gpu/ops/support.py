"""Which dtypes an operator takes, and which products have it."""

import functools
from dataclasses import dataclass

from ..core import dtypes
from ..core.dtypes import BF16, F16, F32, F64, I32, I64, DType
from ..core.settings import settings
from ..core.soc import PRODUCT_OF_SOC, Product
from ..core.status import invalid

A2_ON = (Product.A2, Product.A3)
A2_AND_310P = (*A2_ON, Product.INFERENCE_310P)
BUT_310 = (*A2_ON, Product.TRAINING_910)
BUT_310B = (*A2_ON, Product.TRAINING_910, Product.INFERENCE_310P)


def product() -> Product:
    return PRODUCT_OF_SOC[settings().soc]


@dataclass(frozen=True)
class Support:
    """The dtypes that an operator takes on an A2, and the products that have it. Older products lack bf16."""

    dtypes: tuple[DType, ...]
    products: tuple[Product, ...] = tuple(Product)

    def on(self, *products: Product) -> "Support":
        return Support(self.dtypes, products)

    def without(self, *excluded: DType) -> "Support":
        return Support(tuple(dtype for dtype in self.dtypes if dtype not in excluded), self.products)

    @functools.cached_property
    def here(self) -> tuple[DType, ...]:
        """The dtypes on the product being imitated."""
        if product() not in self.products:
            examples = ", ".join(f"Ascend{other.value[0]}" for other in self.products)
            raise invalid(
                f"{settings().soc} does not have this operator; set ACLNN_GPU_SOC to one that does: {examples}"
            )
        return self.dtypes if product().is_a2_or_later else self.without(BF16).dtypes


ALL = Support(dtypes.ALL)
STANDARD = Support(dtypes.STANDARD)
REAL = Support(dtypes.STANDARD_REAL)
FLOATS = Support((F16, BF16, F32))
ALL_FLOATS = Support((*FLOATS.dtypes, F64))
INDICES = (I32, I64)
