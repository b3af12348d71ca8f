"""How an operator is declared, and how a declaration turns arguments into a plan."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..core.descriptors import TensorType, TensorTypes
from ..core.dtypes import BF16, DType
from ..core.plan import Operand, Plan
from ..core.settings import settings
from ..core.signature import Parameter, Signature, parse_parameters
from ..core.soc import PRODUCT_OF_SOC, Product
from ..core.status import invalid
from ..core.steps import Step
from .checks import TensorArgument, require_bounded_work, require_within_storage

Planner = Callable[..., Sequence[Step]]
P = TypeVar("P", bound=Planner)

OPERATORS: dict[str, "Operator"] = {}

_PLANS_KEPT = 1024  # per operator
_PHASE_1_OUTPUTS = parse_parameters("uint64_t *workspaceSize, aclOpExecutor **executor")
_PHASE_2 = parse_parameters("void *workspace, uint64_t workspaceSize, aclOpExecutor *executor, aclrtStream stream")


def product() -> Product:
    return PRODUCT_OF_SOC[settings().soc]


@dataclass(frozen=True)
class Support:
    """The dtypes that an operator takes, and the products that have it. Older products lack bf16."""

    dtypes: tuple[DType, ...]
    products: tuple[Product, ...] = tuple(Product)

    def here(self) -> tuple[DType, ...]:
        """The dtypes on the product being imitated."""
        if product() not in self.products:
            examples = ", ".join(f"Ascend{other.value[0]}" for other in self.products)
            raise invalid(
                f"{settings().soc} does not have this operator; set ACLNN_GPU_SOC to one that does: {examples}"
            )
        return tuple(dtype for dtype in self.dtypes if dtype is not BF16 or product().is_a2_or_later)


@dataclass(eq=False)
class Operator:
    name: str
    parameters: tuple[Parameter, ...]
    family: str  # names the header, aclnnop/aclnn_FAMILY.h
    support: Support
    planner: Planner
    explain_status: Callable[[int], str] | None
    is_inplace_twin: bool = False
    overwrites: bool = False
    takes_empty: bool = False
    # Takes a TensorType for each tensor, a Scalar for each scalar, a tuple for each array or list, and plain values.
    plan: Callable[..., Plan] = field(init=False)

    def __post_init__(self) -> None:
        self.plan = functools.lru_cache(_PLANS_KEPT)(self._plan)

    @property
    def summary(self) -> str:
        return (self.planner.__doc__ or "").partition("\n")[0]

    @property
    def signatures(self) -> tuple[Signature, Signature]:
        return (
            Signature("aclnnStatus", f"{self.name}GetWorkspaceSize", self.parameters + _PHASE_1_OUTPUTS),
            Signature("aclnnStatus", self.name, _PHASE_2),
        )

    def _plan(self, *values: Hashable) -> Plan:
        arguments = [_argument(p.name, value) for p, value in zip(self.parameters, values, strict=True)]
        flattened = [
            (parameter.name, item)
            for parameter, argument in zip(self.parameters, arguments, strict=True)
            for item in (argument if type(argument) is list else [argument])
        ]
        tensors = [item for _, item in flattened if isinstance(item, TensorArgument)]
        updates_first = self.parameters[0].name.endswith("Ref")
        out = tensors[0] if updates_first else tensors[-1]
        steps = self.planner(*arguments, out) if self.is_inplace_twin else self.planner(*arguments)
        if not all(tensor.size for tensor in ([out] if self.takes_empty else tensors)):
            steps = []
        else:
            require_bounded_work(out)
            for tensor in tensors:
                if tensor.size and (tensor is not out or (updates_first and not self.overwrites)):
                    require_within_storage(tensor)
        operands = tuple(
            Operand(t.name, t.view, t.offset * t.dtype.itemsize, updates_first or t is not out, t is out)
            for t in tensors
        )
        described = tuple(
            (item.name, "") if isinstance(item, TensorArgument) else (name, str(getattr(item, "value", item)))
            for name, item in flattened
        )
        return Plan(self.name, self.family, described, operands, tuple(steps), self.explain_status)


def _argument(name: str, value: Hashable) -> object:
    if isinstance(value, TensorTypes):
        return [TensorArgument(f"{name}[{position}]", member) for position, member in enumerate(value)]
    return TensorArgument(name, value) if isinstance(value, TensorType) else value


def operator(
    name: str,
    parameters: str,
    *,
    family: str,
    support: Support,
    inplace: str | None = None,
    overwrites: bool = False,
    takes_empty: bool = False,
    explain_status: Callable[[int], str] | None = None,
) -> Callable[[P], P]:
    """Declares aclnn`name` by the C `parameters` of its first phase, less the two outputs.

    The decorated function checks those arguments and returns the steps, which are dropped if any tensor is empty,
    or with `takes_empty`, only if the output is.

    The result goes to the last tensor, or to the first if its name ends in "Ref"; with `overwrites`, CANN does not
    read that one. `inplace` gives the parameters of the twin, aclnnInplace`name`, which is the same function with
    `out` set to the first argument.
    """

    def declare(planner: P) -> P:
        forms = [(f"aclnn{name}", parameters, False)]
        if inplace:
            forms.append((f"aclnnInplace{name}", inplace, True))
        for full_name, text, is_twin in forms:
            parsed = parse_parameters(text)
            OPERATORS[full_name] = Operator(
                full_name, parsed, family, support, planner, explain_status, is_twin, overwrites, takes_empty
            )
        return planner

    return declare
