"""The integers by which programs, in C and in Python, refer to our objects."""

import itertools
from collections.abc import Callable
from typing import TypeVar

from .status import AclError

T = TypeVar("T")

# Handles are never reused, so a stale one stays stale. They look like pointers but are never mapped.
next_handle = itertools.count(0x0AC1_0000_0000_0010, 16).__next__


class _Live(dict[int | None, object]):
    """Indexing gives None for a handle that is not live."""

    # The C library keeps some objects itself. It sets this, which brings one of those here if it has the handle.
    adopt: Callable[[int], object] | None = None

    def __missing__(self, handle: int | None) -> object:
        return self.adopt(handle) if self.adopt and isinstance(handle, int) and 0 < handle < 2**64 else None


live = _Live()
find = live.__getitem__


def publish(thing: object) -> int:
    handle = next_handle()
    live[handle] = thing
    return handle


def withdraw(handle: int | None) -> bool:
    """Returns whether the handle was live; of several racing callers, one is told so."""
    return find(handle) is not None and live.pop(handle, None) is not None


def resolve(handle: int | None, kind: type[T], name: str, if_null: int, if_stale: int) -> T:
    thing = find(handle)
    if isinstance(thing, kind):
        return thing
    raise refusal(handle, kind, name, if_null, if_stale)


def _name_of(kind: type) -> str:
    return kind.__name__.removeprefix("Acl")


def refusal(handle: int | None, kind: type, name: str, if_null: int, if_stale: int) -> AclError:
    rule = f"it must be a live {_name_of(kind)} handle"
    if not handle:
        return AclError(if_null, f"{name} is NULL; {rule}")
    thing = find(handle)
    what = "was never created, or is destroyed or used up" if thing is None else f"is a {_name_of(type(thing))}"
    shown = f"{handle:#x}" if isinstance(handle, int) else repr(handle)
    return AclError(if_stale, f"{name} is {shown}, which {what}; {rule}")
