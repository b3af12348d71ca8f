"""From the arguments of runtime functions to the runtime's objects."""

from enum import IntEnum
from typing import TypeVar

from ..core import handles
from ..core.status import AclError, Status
from ..runtime import context
from ..runtime.stream import Stream

T = TypeVar("T")
E = TypeVar("E", bound=IntEnum)


def invalid_parameter(message: str) -> AclError:
    return AclError(Status.ACL_ERROR_INVALID_PARAM, message)


def resolve(handle: int | None, kind: type[T], name: str) -> T:
    return handles.resolve(handle, kind, name, Status.ACL_ERROR_INVALID_PARAM, Status.ACL_ERROR_RT_INVALID_HANDLE)


def resolve_in_context(handle: int | None, kind: type[T], name: str) -> T:
    """As `resolve`, for the many calls that need the thread to have a context."""
    if handle:
        context.current()
    return resolve(handle, kind, name)


def any_stream(handle: int | None) -> Stream:
    """A stream of any context; NULL is the current one's default stream."""
    default = context.current().default_stream
    return resolve(handle, Stream, "stream") if handle else default


def own_stream(handle: int | None) -> Stream:
    """A stream to queue work on."""
    return context.require_current(any_stream(handle))


def member(value: int, enumeration: type[E], name: str, status: int = Status.ACL_ERROR_INVALID_PARAM) -> E:
    try:
        return enumeration(value)
    except ValueError:
        choices = ", ".join(f"{item.name} ({item.value})" for item in enumeration)
        raise AclError(status, f"{name} is {value}; it must be one of {choices}") from None


def not_null(value: T | None, name: str) -> T:
    if not value:
        raise invalid_parameter(f"{name} is NULL; it must not be")
    return value
