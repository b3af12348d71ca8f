"""How an operator is declared, and how a declaration turns arguments into a plan."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from ..core.descriptors import TensorType, TensorTypes
from ..core.dtypes import F32, F64, I64, INT4, U64, DType
from ..core.enums import aclFormat
from ..core.settings import product, settings
from ..core.signature import Parameter, Signature, parse_parameters
from ..core.soc import Product
from ..core.status import AclError, DeclinedError, invalid
from ..steps import LENGTH, LateIntegers, LateScalar, Step, View
from ..steps.late_scalars import Arguments, Planning
from ..steps.plan import Operand, Plan
from .arguments import MOST_ELEMENTS, MissingOutput, TensorArgument
from .checks import require_bounded_work, require_within_storage
from .contracts import Contract, contract_of
from .formats import TensorUse, TiledArgument, may_be_tiled, through_tiles
from .plan_cache import PlanCache

Planner = Callable[..., Sequence[Step]]
TileHandling = Literal["listed", "all", "own"]
P = TypeVar("P", bound=Planner)

OPERATORS: dict[str, "Operator"] = {}
MISSING = object()  # stands for an output whose dtype and shape the plan is to give

_PHASE_1_OUTPUTS = parse_parameters("uint64_t *workspaceSize, aclOpExecutor **executor")
_PHASE_2 = parse_parameters("void *workspace, uint64_t workspaceSize, aclOpExecutor *executor, aclrtStream stream")
NUMBERS = {"double": F64, "float": F32, "int64_t": I64, "uint64_t": U64}


class Roles(NamedTuple):
    """What CANN's names for the parameters do not tell. `operator` explains each field."""

    reads: str = ""
    writes: str = ""
    updates: str = ""
    optional: str = ""
    varying: str = ""
    tiles: TileHandling = "listed"
    overwrites: bool = False


class Operator:
    def __init__(
        self,
        name: str,
        parameters: tuple[Parameter, ...],
        planner: Planner,
        family: str,
        roles: Roles,
        plain: "Operator | None" = None,
    ) -> None:
        """`plain` is the operator of which this is the in-place twin."""
        twin_output = plain.outputs[0] if plain else None
        self._plain = plain or self
        self.name, self.parameters, self.family = name, parameters, family
        self.summary, *self.notes = (" ".join(text.split()) for text in (inspect.getdoc(planner) or "").split("\n\n"))
        told = self._named(f"{roles.reads} {roles.writes}")
        updated = self._named(roles.updates) + [k for k in self._named("", r"\w+Ref") if k not in told]
        self.updated = [0] if twin_output is not None else sorted(updated)
        written = {*self._named(roles.writes, r"out|result|\w+Out(Optional)?")} - {*self._named(roles.reads)}
        self.outputs: list[int] = sorted({*self.updated, *written})
        self.optional = self._named(roles.optional, r"\w+Optional")
        self.is_inplace_twin = twin_output is not None
        self._planner, self._roles, self._twin_output = planner, roles, twin_output
        kinds = [parameter.base_type for parameter in parameters]
        self._tensors = [k for k, kind in enumerate(kinds) if kind in ("aclTensor", "aclTensorList")]
        self._scalars = [k for k, kind in enumerate(kinds) if kind == "aclScalar"]
        self._scalar_lists = [k for k, kind in enumerate(kinds) if kind == "aclScalarList"]
        varying = self._named(roles.varying)
        self.varying_arrays = [k for k in varying if kinds[k] == "aclIntArray"]
        self.numbers = [k for k in varying if k not in self.varying_arrays]
        self.numbers += [k for k, kind in enumerate(kinds) if kind in ("double", "float")]
        self.needs_communicator = any(p.name == "group" and p.base_type == "char" for p in parameters)
        self._plans = PlanCache(self._plan_at_offsets)

    def _named(self, names: str, pattern: str = "") -> list[int]:
        return [k for k, p in enumerate(self.parameters) if p.name in names.split() or re.fullmatch(pattern, p.name)]

    @property
    def signatures(self) -> tuple[Signature, Signature]:
        return (
            Signature("aclnnStatus", f"{self.name}GetWorkspaceSize", self.parameters + _PHASE_1_OUTPUTS),
            Signature("aclnnStatus", self.name, _PHASE_2),
        )

    @functools.cache  # noqa: B019 (operators are never freed)
    def contract_on(self, product: Product) -> Contract | None:
        """None if the product lacks this operator."""
        names = dict.fromkeys(each.name.removeprefix("aclnn") for each in (self._plain, self))
        return contract_of(list(names), self._plain.parameters, product)

    @property
    def contract_names(self) -> list[str]:
        """The names by which the contract and the planner know the arguments."""
        return [parameter.name for parameter in self._plain.parameters]

    @property
    def products(self) -> list[Product]:
        return list(filter(self.contract_on, Product))

    @property
    def dtypes(self) -> Sequence[DType]:
        """Those of the first tensor, on an A2 or else on any product."""
        contract = self._first_contract(Product.A2)
        positions = [self._plain._tensors[0], *filter(None, [self._twin_output])]
        return contract.dtypes_of(*(self.contract_names[k] for k in positions)) if contract else ()

    def _first_contract(self, *preferred: Product) -> Contract | None:
        return next(filter(None, map(self.contract_on, (*preferred, *Product))), None)

    def _contract_name(self, position: int) -> str:
        return self.contract_names[position + (self._twin_output is not None and position >= self._twin_output)]

    @functools.cached_property
    def contract(self) -> Contract:
        """That on the product being imitated."""
        if not (contract := self.contract_on(product())):
            examples = ", ".join(f"Ascend{other.value[0]}" for other in self.products)
            remedy = f"set ACLNN_GPU_SOC to one that does: {examples}" if examples else "only the Ascend 950 does"
            raise invalid(f"{settings().soc} does not have this operator; {remedy}")
        return contract

    @functools.cache  # noqa: B019
    def usual_format(self, position: int, rank: int) -> int:
        """The format that a tensor takes as that argument, if it has none of its own."""
        contract = self.contract_on(product())
        return contract.usual_format(self._contract_name(position), rank) if contract else aclFormat.ACL_FORMAT_ND

    def plan(self, arguments: list[Any]) -> Plan:
        """Takes a TensorType or a TensorTypes for tensors, Scalars, tuples, None for NULL, and plain values."""
        try:
            return self.cached_plan(arguments)
        except DeclinedError:
            raise
        except AclError as error:
            raise AclError(error.status, f"{error.message}. A card ({settings().soc}) would refuse this too") from None

    def steps(self, arguments: Sequence[Any]) -> list[Step]:
        """The steps for arguments as a planner gets them, so that another operator can make them part of its plan.

        The rules on formats and products do not apply. The others do, since the planner relies on them.
        """
        given = list(arguments)
        if self._twin_output is not None:
            given.insert(self._twin_output, given[0])
        named = dict(zip(self.contract_names, given, strict=True))
        contract = self._first_contract(product(), Product.A2)
        assert contract, f"no product has {self.name}"
        return list(self._planner(*given)) if contract.in_any_format().admits(named) else []

    def cached_plan(self, arguments: list[Any]) -> Plan:
        """As `plan`, but a refusal does not claim that a card would refuse the call too."""
        known = arguments.copy()
        for position in self._scalars:
            known[position] = known[position] and known[position][0]
        for position in self._scalar_lists:
            known[position] = known[position] and tuple(scalar.dtype for scalar in known[position])
        for position in self.numbers:
            known[position] = None
        for position in self.varying_arrays:
            known[position] = None if known[position] is None else len(known[position])
        return self._plans.find(tuple(known), arguments)

    def _plan_at_offsets(self, arguments: Arguments) -> Plan:
        """A view that moves along its storage, as into a cache while decoding, shares the plan of one at the start."""
        at_start, offsets = list(arguments), []
        for position in self._tensors:
            if (value := arguments[position]) is MISSING:
                offsets.append(0)
            elif value is not None:
                members = value if type(value) is TensorTypes else [value]
                offsets += (shifts := [_free_offset(member) for member in members])
                if any(shifts):
                    moved = [x._replace(offset=x.offset - shift) for x, shift in zip(members, shifts, strict=True)]
                    at_start[position] = TensorTypes(moved) if members is value else moved[0]
        return self.cached_plan(at_start).shifted(offsets) if any(offsets) else self._make_plan(arguments)

    def _make_plan(self, arguments: Arguments) -> Plan:
        late = [*self._scalars, *self._scalar_lists, *self.numbers, *self.varying_arrays]
        planning, given = Planning(arguments, [], late), list(arguments)
        tensors: list[tuple[TensorArgument, int]] = []
        for position in self._tensors:
            name, value = self.parameters[position].name, given[position]
            if type(value) is TensorTypes:
                given[position] = [TensorArgument(f"{name}[{k}]", member) for k, member in enumerate(value)]
                tensors += [(member, position) for member in given[position]]
            elif value is not None:
                first = tensors[0][0].dtype if tensors else F32
                tensor = MissingOutput(name, first) if value is MISSING else TensorArgument(name, value)
                given[position] = tensor
                tensors.append((given[position], position))
        for position in self._scalars:
            given[position] = given[position] and LateScalar.of_scalar(planning, position)
        for position in self._scalar_lists:
            if given[position] is not None:
                given[position] = [LateScalar.of_member(planning, position, k) for k in range(len(given[position]))]
        for position in self.numbers:
            given[position] = LateScalar.of_number(planning, position, NUMBERS[self.parameters[position].base_type])
        for position in self.varying_arrays:
            if given[position] is not None:
                given[position] = LateIntegers.of_array(planning, position)
        if self._twin_output is not None:
            given.insert(self._twin_output, given[0].alias())

        named = dict(zip(self.contract_names, given, strict=True))
        steps, stored = self._steps_in_storage(given, tensors) if self.contract.admits(named) else ([], {})

        def memory_of(tensor: TensorArgument) -> TensorArgument:
            return stored[tensor].storage if tensor in stored else tensor

        if any(type(tensor) is MissingOutput for tensor, _ in tensors):
            _require_final_views(steps, [tensor.view for tensor, _ in tensors])
        operands = []
        for tensor, position in tensors:
            tensor = memory_of(tensor)
            buffer, layout = tensor.view
            is_output = position in self.outputs
            is_updated = position in self.updated
            if steps and is_output:
                require_bounded_work(tensor)
            if steps and tensor.outgrown_storage and (not is_output or (is_updated and not self._roles.overwrites)):
                require_within_storage(tensor)
            target = memory_of(given[self._twin_output]).view.buffer if is_output and self._twin_output else buffer
            sides = (buffer if is_updated or not is_output else None, target if is_output else None)
            offset_bytes = tensor.offset * tensor.dtype.itemsize
            operands.append(Operand(tensor.name, layout, offset_bytes, tensor.low, tensor.high, *sides))
        return Plan(self.name, self.family, self.parameters, operands, steps, planning.guards)

    def _steps_in_storage(
        self, given: Sequence[Any], tensors: Sequence[tuple[TensorArgument, int]]
    ) -> tuple[list[Step], dict[TensorArgument, TiledArgument]]:
        """The planner's steps with those that tiled tensors need, and the tiles of those tensors."""

        def planned() -> list[Step]:
            return [step for step in self._planner(*given) if not step.is_empty]

        if self._roles.tiles == "own" or not any(may_be_tiled(tensor) for tensor, _ in tensors):
            return planned(), {}
        uses = []
        for tensor, k in tensors:
            is_listed = self.contract.names_format(self._contract_name(k), tensor.format)
            is_read, is_written = k not in self.outputs or k in self.updated, k in self.outputs
            uses.append(TensorUse(tensor, is_read, is_written and self._twin_output is None, is_listed))
            if is_written and self._twin_output is not None:
                uses.append(TensorUse(given[self._twin_output], False, True, is_listed))
        return through_tiles(planned, uses, takes_all=self._roles.tiles == "all")


def _free_offset(type: TensorType) -> int:
    """The tensor's offset if no planner or check needs it, and otherwise 0."""
    is_needed = type.outgrown_storage or type.tiled_storage or type.layout.dtype is INT4
    is_free = 0 < type.offset < MOST_ELEMENTS and not is_needed
    return type.offset if is_free else 0


def _require_final_views(steps: Sequence[Step], views: Sequence[View]) -> None:
    known = {LENGTH.buffer, *(view.buffer for view in views)}
    for out in (out for step in steps for out in step.outs):
        is_known = out.buffer.whole in known or out.buffer.whole.scratch_bytes or not out.layout.size
        assert is_known, "a step took an output's view before `suggest` had settled it"


def full_name(name: str) -> str:
    """CANN has a few operators whose names start with `acl` alone."""
    return name if name.startswith("acl") else f"aclnn{name}"


def operator(
    name: str,
    parameters: str,
    *,
    family: str | None = None,
    inplace: str | None = None,
    reads: str = "",
    writes: str = "",
    updates: str = "",
    optional: str = "",
    varying: str = "",
    tiles: TileHandling = "listed",
    overwrites: bool = False,
) -> Callable[[P], P]:
    """Declares aclnn`name` by the C `parameters` of its first phase, less the two that all have.

    The decorated function gets arguments that keep the operator's contract, checks that they fit one another, and
    returns the steps. It gets a LateScalar for each aclScalar, each floating number, and each integer that `varying`
    names; and a LateIntegers for each aclIntArray that it names.

    Its docstring is for users. The first paragraph is the operator's summary, and the others are the notes that
    `aclnn-gpu ops` prints.

    As in CANN, names tell the rest: `out`, `result` and `...Out` are written, `...Ref` is updated, and `...Optional`
    may be NULL. `reads`, `writes`, `updates` and `optional` name the exceptions. With `overwrites`, CANN does not read
    what it updates. `inplace` gives the parameters of the twin, aclnnInplace`name`, whose first argument is also the
    first output. The header is aclnnop/aclnn_`family`.h.

    A tensor in a private format that the contract names reaches the function as an ordinary one: it is unpacked before
    the steps, or packed after them. With `tiles="all"` that is so of every private format, and the function
    sees the tensor's origin format. With "own", it deals with tiles itself.
    """
    family = family or re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()

    def declare(planner: P) -> P:
        common = (planner, family, Roles(reads, writes, updates, optional, varying, tiles, overwrites))
        plain = OPERATORS[full_name(name)] = Operator(full_name(name), parse_parameters(parameters), *common)
        if inplace:
            twin = f"aclnnInplace{name}"
            OPERATORS[twin] = Operator(twin, parse_parameters(inplace), *common, plain)
        return planner

    return declare
