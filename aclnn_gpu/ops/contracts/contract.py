"""An operator's contract on one product, and its enforcement."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from ...core import dtypes
from ...core.descriptors import PUBLIC_FORMATS
from ...core.dtypes import DType
from ...core.enums import aclFormat
from ...core.status import AclError, Status, declined
from ..arguments import MissingOutput, TensorArgument
from .limits import OF_WHOLE_LISTS, Arguments, Limit

_ND = aclFormat.ACL_FORMAT_ND.value
_CHANNELS_SECOND = {3: aclFormat.ACL_FORMAT_NCL, 4: aclFormat.ACL_FORMAT_NCHW, 5: aclFormat.ACL_FORMAT_NCDHW}


class Rule(NamedTuple):
    """A limit on an argument. With several `names`, it is on the dtype in which those arguments meet."""

    names: tuple[str, ...]
    limit: Limit

    def offenders(self, arguments: Arguments) -> Iterator[tuple[str, Any]]:
        """The argument, or the members of it, that break the limit, with their names."""
        name, argument, limit = self.names[0], arguments[self.names[0]], self.limit
        if len(self.names) > 1:
            name, argument = " together with ".join(self.names), _common_dtype([arguments[x] for x in self.names])
        if isinstance(argument, list) and limit.field not in OF_WHOLE_LISTS:
            members = [(f"{name}[{k}]", member) for k, member in enumerate(argument)]
        else:
            members = [(name, argument)] * (argument is not None or limit.field == "given")
        for name, member in members:
            is_settled = type(member) is not MissingOutput or limit.field == "given"
            if is_settled and not limit.holds(member, arguments):
                yield member.name if isinstance(member, TensorArgument) else name, member

    def holds(self, arguments: Arguments) -> bool:
        return not any(self.offenders(arguments))

    def is_met(self, arguments: Arguments) -> bool:
        """As a condition, which a NULL or an empty list meets only if the condition is about that."""
        argument, field = arguments[self.names[0]], self.limit.field
        is_there = field == "given" or (argument is not None and (field == "length" or argument != []))
        return is_there and self.holds(arguments)


class Clause(NamedTuple):
    """Rules for the calls that meet all the `conditions`, unless they meet all the `exceptions`."""

    rules: Sequence[Rule]
    conditions: Sequence[Rule]
    exceptions: Sequence[Rule]
    status: int
    silently: str  # what a card does with a call that breaks a rule, if it does not refuse it
    lacks: str = ""  # the feature of a card that such a call asks for, if the rule is only ours

    def enforce(self, arguments: Arguments) -> None:
        if not all(rule.is_met(arguments) for rule in self.conditions):
            return
        if self.exceptions and all(rule.is_met(arguments) for rule in self.exceptions):
            return
        for rule in self.rules:
            for name, offender in rule.offenders(arguments):
                message = rule.limit.complaint(name, offender, arguments) + self.scope
                if self.lacks:
                    raise declined(f"{message}. This limit is not a card's: aclnn-gpu lacks {self.lacks}")
                if self.silently:
                    raise declined(f"{message}. A card reports nothing, and {self.silently}")
                raise AclError(self.status, message)

    @property
    def scope(self) -> str:
        parts = ((" where ", self.conditions), (", unless ", self.exceptions))
        return "".join(word + " and ".join(map(_as_condition, rules)) for word, rules in parts if rules)


@dataclass(frozen=True)
class Contract:
    """What a product accepts of one operator. Arguments have the names of the plain operator's, in a twin too."""

    clauses: Sequence[Clause]  # the first has no conditions
    skips_first: Sequence[str]  # if one of these tensors is empty, nothing is checked or done
    skips: Sequence[str]  # if one of these is, nothing is done, and the clauses are all that is checked
    null_status: Status

    def admits(self, arguments: Arguments) -> bool:
        """Refuses a call that breaks a rule. Returns whether there is anything to plan."""
        if _any_is_empty(self.skips_first, arguments):
            return False
        for clause in sorted(self.clauses, key=lambda clause: not clause.lacks):
            clause.enforce(arguments)
        return not _any_is_empty(self.skips, arguments)

    def in_any_format(self) -> "Contract":
        """This contract without its rules on formats."""
        clauses = [x._replace(rules=[rule for rule in x.rules if rule.limit.field != "formats"]) for x in self.clauses]
        return replace(self, clauses=clauses)

    def listed(self, name: str, field: str) -> Sequence[Any]:
        """The dtypes or formats that an argument may ever have. There are none if the contract lists none."""
        for names, limit in self.clauses[0].rules:
            if names == (name,) and limit.field == field:
                return self.listed(limit.model, field) if limit.model else cast(Sequence[Any], limit.allowed)
        return ()

    def dtypes_of(self, *names: str) -> list[DType]:
        """Those that all the arguments may have at once, and in which the first may meet others."""
        rules = [rule for x in self.clauses if not (x.conditions or x.exceptions) for rule in x.rules]
        limits = [limit for subject, limit in rules if names[0] in subject and limit.field == "dtypes"]
        first, *others = (self.listed(name, "dtypes") for name in names)
        sets = [*filter(None, others), *(limit.allowed for limit in limits if not limit.model)]
        return [dtype for dtype in first if all(dtype in allowed for allowed in sets)]

    def usual_format(self, name: str, rank: int) -> int:
        """For a tensor that has no format: the first that is listed and suits its rank, or else the first of all."""
        listed = self.listed(name, "formats")
        if not listed or PUBLIC_FORMATS - {aclFormat.ACL_FORMAT_UNDEFINED} <= {*listed}:
            return _ND
        suitable = (_ND, _CHANNELS_SECOND.get(rank), aclFormat.ACL_FORMAT_FRACTAL_NZ if rank > 1 else None)
        return int(next((format for format in listed if format in suitable), listed[0]))

    def names_format(self, name: str, format: int) -> bool:
        """Whether any rule for that argument names the format."""
        rules = (rule for clause in self.clauses for rule in clause.rules)
        limits = (limit for names, limit in rules if names == (name,) and limit.field == "formats")
        return format in self.listed(name, "formats") or any(format in limit.allowed for limit in limits)


def _as_condition(rule: Rule) -> str:
    noun, name = rule.limit.property.noun, " with ".join(rule.names)
    noun = "its format" if rule.limit.field == "formats" else noun
    subject = name if noun == "it" else noun.replace("its", f"{name}'s")
    return f"{subject} is {rule.limit.wanted}"


def _any_is_empty(names: Sequence[str], arguments: Mapping[str, Any]) -> bool:
    """Never true while an output is missing, since only the planner can tell its shape."""
    if not names or any(type(x) is MissingOutput for x in arguments.values()):
        return False
    return any(x == [] or (type(x) is TensorArgument and not x.size) for x in map(arguments.get, names))


def _common_dtype(operands: Sequence[Any]) -> DType | None:
    """None if they have none, which is for the planner to refuse."""
    common: DType | None = None
    for operand in sorted(filter(None, operands), key=lambda x: not isinstance(x, TensorArgument)):
        meet = dtypes.promote if isinstance(operand, TensorArgument) else dtypes.promote_with_scalar
        if not (common := meet(common, operand.dtype) if common else operand.dtype):
            return None
    return common
