"""The two phases of any operator. They are the hot path, and check their own arguments."""

from collections.abc import Callable
from typing import Any

from ..core import handles
from ..core.descriptors import IntArray, Tensor, TensorList, TensorTypes
from ..core.scalars import Scalar
from ..core.signature import Parameter
from ..core.status import AclError, Status, invalid
from ..ops import OPERATORS
from ..runtime.context import this_thread
from ..runtime.executor import Executor
from ..runtime.observer import note_creation, observers
from ..runtime.stream import Stream
from ._boundary import EXPORTS, OK, Export, converter, report
from ._descriptors import descriptor
from ._lookup import own_stream

_DESCRIPTORS: dict[str, type] = {f"acl{kind.__name__}": kind for kind in (Tensor, Scalar, IntArray, TensorList)}


def annotation_of(parameter: Parameter) -> str:
    if parameter.base_type in _DESCRIPTORS or parameter.base_type in ("aclOpExecutor", "aclrtStream"):
        return "Handle"
    return {"void": "Address", "double": "float", "bool": "bool"}.get(parameter.base_type, "int")


def _converters(parameters: tuple[Parameter, ...]) -> list[Callable[[Any], Any]]:
    return [converter(p, annotation_of(p), Status.ACLNN_ERR_PARAM_INVALID) for p in parameters]


def _members(listed: TensorList, name: str) -> list[Tensor]:
    return [descriptor(handle, Tensor, f"{name}[{position}]") for position, handle in enumerate(listed)]


def first_phase(name: str) -> Callable[..., tuple[int, int, int]]:
    operator = OPERATORS[name]
    kinds = [_DESCRIPTORS.get(parameter.base_type) for parameter in operator.parameters]
    converters = _converters(operator.parameters)
    plan, find, publish = operator.plan, handles.live.get, handles.publish

    def prepare(*arguments: Any) -> tuple[int, int, int]:
        values: list[Any] = []
        tensors = []
        try:
            for argument, kind, convert in zip(arguments, kinds, converters):  # noqa: B905
                if kind is None:
                    values.append(convert(argument))
                elif type(thing := find(argument)) is not kind:
                    raise TypeError
                elif type(thing) is Tensor:
                    tensors.append(thing)
                    values.append(thing.type)
                elif type(thing) is TensorList:
                    tensors += (members := _members(thing, "list"))  # `bad_handle` knows its name
                    values.append(TensorTypes(member.type for member in members))
                else:
                    values.append(thing)
            executor = Executor(plan(*values), tensors)
        except Exception as error:
            return 0, 0, report(f"{name}GetWorkspaceSize", bad_handle(arguments) or error)
        if observers:
            note_creation(executor)
        return executor.workspace_bytes, publish(executor), OK

    def bad_handle(arguments: tuple[Any, ...]) -> AclError | None:
        """CANN checks for NULL before anything else."""
        errors = []
        for argument, kind, convert, parameter in zip(arguments, kinds, converters, operator.parameters, strict=True):
            try:
                thing: object = kind and descriptor(convert(argument), kind, parameter.name)
                if type(thing) is TensorList:
                    _members(thing, parameter.name)
            except AclError as error:
                errors.append(error)
        return min(errors, key=lambda error: error.status != Status.ACLNN_ERR_PARAM_NULLPTR, default=None)

    return prepare


def second_phase(name: str) -> Callable[[Any, Any, Any, Any], int]:
    operator = OPERATORS[name]
    as_address, as_size, as_handle, as_stream = _converters(operator.signatures[1].parameters)
    find = handles.live.get

    def launch(workspace: Any, workspace_bytes: Any, handle: Any, stream_handle: Any) -> int:
        try:
            executor = find(handle) if type(handle) is int else None
            stream = find(stream_handle) if type(stream_handle) is int else None
            if type(executor) is not Executor:
                executor = descriptor(as_handle(handle), Executor, "executor")
            if executor.plan.family != operator.family:
                raise invalid(f"executor is one of {executor.plan.operator}; it must be one of {name}")
            if type(stream) is not Stream or stream.context is not this_thread.context:
                stream = own_stream(as_stream(stream_handle))
            if executor.workspace_bytes:
                executor.launch(as_address(workspace), as_size(workspace_bytes), stream)
            else:
                executor.launch(0, 0, stream)
        except Exception as error:
            return report(name, error)
        if not executor.is_repeatable:
            handles.withdraw(handle)
        return OK

    return launch


def export_phases(name: str, first: Callable[..., Any], second: Callable[..., Any]) -> None:
    for signature, function in zip(OPERATORS[name].signatures, (first, second), strict=True):
        EXPORTS[signature.name] = Export(signature, function)
