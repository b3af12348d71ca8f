"""One rank's wait for the others, at a rendezvous's store."""

from collections.abc import Callable, Sequence
from time import monotonic, sleep

from ..core.status import AclError, HcclResult
from .errors import first_line, ranks
from .rendezvous import Rendezvous
from .stores import Entries, KeyValueStore

LONGEST_NAP_SECONDS = 0.05


class Meeting:
    def __init__(self, rendezvous: Rendezvous, size: int, seconds: float, is_given_up: Callable[[], bool]) -> None:
        self.store, self.size, self.seconds = KeyValueStore(rendezvous.address, rendezvous.name), size, seconds
        self.missing: Sequence[int] = [0]  # as far as we know
        self.remark = ""  # on why they may be
        self._may_open_late, self._is_given_up = rendezvous.origin is not None, is_given_up
        self._start, self._has_answered = monotonic(), False

    @property
    def seconds_left(self) -> float:
        return 0 if self._is_given_up() else self._start + self.seconds - monotonic()

    def look(self, offers: Entries | None = None) -> Entries:
        """Calls the store's `look` until it answers."""
        while True:
            try:
                entries, self._has_answered = self.store.look(offers), True
                return entries
            except TimeoutError:
                pass
            except OSError as error:
                if self._has_answered:
                    raise AclError(HcclResult.HCCL_E_REMOTE, f"the root's process ended, and {self._lack()}") from None
                if not self._may_open_late:
                    raise AclError(
                        HcclResult.HCCL_E_TCP_CONNECT,
                        f"the root, at {self.store.address}, cannot be reached ({first_line(error)}); "
                        "its process must still be running",
                    ) from None
            self.nap()

    def nap(self) -> None:
        """Sleeps a little, and raises once the meeting's time is up."""
        if self.seconds_left <= 0:
            raise self.overdue(self._lack())
        sleep(min((monotonic() - self._start) / 8, LONGEST_NAP_SECONDS))

    def overdue(self, what: str) -> AclError:
        message = f"{what} within {self.seconds:g} s, which HCCL_CONNECT_TIMEOUT sets{self.remark}"
        return AclError(HcclResult.HCCL_E_TIMEOUT, message)

    def _lack(self) -> str:
        if not self.missing:
            return "the ranks were not connected"
        return f"{ranks(self.missing)} of {self.size} did not arrive at {self.store.address}"
