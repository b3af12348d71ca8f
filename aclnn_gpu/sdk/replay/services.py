"""The functions that the C library offers to Python for replaying. bridge.py sets them when the library starts."""

from collections.abc import Callable

# A descriptor's or an executor's letter and words; None if the library does not hold that handle.
read_handle: Callable[[int], tuple[str, bytes] | None]
drop_handle: Callable[[int], None]
executors_of: Callable[[int], list[int]]  # the library's executors that were given a tensor

forget_calls: Callable[[], None]
switch_context: Callable[[int], None]  # of this thread

port_address: Callable[[int], int]
# Does the part of `Port.take` that needs the port's lock. Gives the records, their nanoseconds, and `is_used`.
take_from_port: Callable[[int], tuple[bytes, int, bytes] | None]
