"""The tools that watch the runtime. observer.py declares what they are told."""

from collections.abc import Callable
from typing import Any

on_add: list[Callable[[], None]] = []  # called once a tool has started to watch


class _Observers(list[Any]):
    def append(self, observer: Any) -> None:
        self.insert(len(self), observer)

    def insert(self, position: Any, observer: Any) -> None:
        super().insert(position, observer)
        for listener in on_add:
            listener()


observers = _Observers()


def awaiting(point: object) -> list[Callable[[], None]]:
    """Tells the observers that the host asks after a stream or a mark. Give the result to `confirm` if that is done."""
    return [observer.awaiting(point) for observer in observers]


def confirm(answers: list[Callable[[], None]]) -> None:
    for answer in answers:
        answer()


def note_creation(resource: object) -> None:
    for observer in observers:
        observer.created(resource)
