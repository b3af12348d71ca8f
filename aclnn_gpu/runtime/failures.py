"""Errors of queued work, which are kept until the program waits for that work."""

from collections.abc import Callable

from ..core.status import AclError, Status
from .sites import Site


class ContextErrors:
    """The failure that has halted a context for good, if there is one."""

    def __init__(self) -> None:
        self.failure: AclError | None = None
        self.on_halt: set[Callable[[], None]] = set()

    def halt(self, error: AclError) -> None:
        self.failure = self.failure or error
        for listener in list(self.on_halt):
            listener()


class StreamErrors:
    """The first failure of a stream since the program last asked."""

    def __init__(self, stream_name: str, context: ContextErrors) -> None:
        self.stream_name, self.context = stream_name, context
        self.stops_on_failure = False  # whether any failure halts the context
        self.first: AclError | None = None

    def fail(self, cause: BaseException, task_name: str, site: Site) -> None:
        if not isinstance(cause, AclError):
            cause = AclError(Status.ACL_ERROR_RT_INTERNAL_ERROR, f"{type(cause).__name__}: {cause}")
        self.add(cause.within(f"{task_name}, queued on {self.stream_name} at {site}, failed"))

    def add(self, error: AclError) -> None:
        self.first = self.first or error
        if self.stops_on_failure or error.status == Status.ACL_ERROR_RT_AICORE_EXCEPTION:
            self.context.halt(error)

    def take(self) -> AclError | None:
        error, self.first = self.first, None
        return self.context.failure or error

    def raise_first(self) -> None:
        if error := self.take():
            raise AclError(error.status, error.message)
