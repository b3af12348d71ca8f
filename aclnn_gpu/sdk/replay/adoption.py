"""Turns the library's descriptors and executors into Python's, when a call needs more than a replay."""

from collections.abc import Callable
from typing import cast

from ...acl._boundary import OK
from ...acl._lookup import own_stream
from ...core import handles
from ...core.descriptors import AclTensor
from ...runtime.executor import Executor
from . import ports, services
from .calls import structure_of
from .keys import descriptor_from, words_of
from .layout import ExecutorHeader, Letter

_HEADER_BYTES = 8 * len(ExecutorHeader._fields)


def adopt(handle: int) -> object:
    """Moves what a handle stands for into `handles.live` for good, since Python may now change it."""
    if not (found := services.read_handle(handle)):
        return None
    letter, data = found
    is_executor = letter == Letter.EXECUTOR
    if is_executor:  # first, or adopting its tensors would adopt it again
        services.drop_handle(handle)
    thing = _executor(data, is_for_good=True) if is_executor else descriptor_from(letter, words_of(data))
    thing = handles.live.setdefault(handle, thing)
    services.drop_handle(handle)
    if letter == Letter.TENSOR:
        for executor in services.executors_of(handle):  # which must see the address that it is given next
            adopt(executor)
    return thing


def _executor(data: bytes, is_for_good: bool) -> Executor:
    header = ExecutorHeader(*words_of(data[:_HEADER_BYTES]))
    values_start = _HEADER_BYTES + 8 * header.structure_words
    values_end = values_start + 8 * header.value_words
    call, tail = structure_of(data[_HEADER_BYTES:values_start]), words_of(data[values_end:])
    arguments, pointers = call.arguments(data[values_start:values_end]), [n % 2**64 for n in tail[: header.tensors]]
    tensors = []
    for like, pointer, handle in zip(call.tensors, pointers, tail[header.tensors :], strict=True):
        live = cast(AclTensor | None, handles.find(handle)) if is_for_good else None
        tensors.append(live or AclTensor(like.type, like.storage_shape, pointer))
    executor = Executor(call.operator.plan(arguments), arguments, tensors, pointers, bool(header.is_deterministic))
    executor.is_repeatable = bool(header.is_repeatable)
    return executor


def launch_in_python(second_phase: Callable[..., int], workspace: int, size: int, handle: int, stream: int) -> int:
    """Makes a launch that the library could not. Its executor stays the library's, so that the next can be replayed."""
    if not (found := services.read_handle(handle)) or found[0] != Letter.EXECUTOR:
        return second_phase(workspace, size, handle, stream)
    executor = _executor(found[1], is_for_good=False)
    try:
        status = second_phase(workspace, size, stand_in := handles.publish(executor), stream)
    finally:
        handles.withdraw(stand_in)
    if status == OK:
        if not executor.is_repeatable:
            services.drop_handle(handle)
        ports.admit(own_stream(stream), executor, workspace)
    return status
