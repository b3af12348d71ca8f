"""Whether results must repeat from run to run. They must while the process asks, or any of its contexts does.

One answer for all contexts lets them share what is remembered of a call.
"""

from collections.abc import Callable, Hashable

askers: set[Hashable] = set()  # contexts, and None for the process
on_change: list[Callable[[], None]] = []


def ask(asker: Hashable, wants: bool) -> None:
    before = bool(askers)
    (askers.add if wants else askers.discard)(asker)
    if bool(askers) != before:  # torch_npu may repeat its wish before every operator
        for listener in on_change:
            listener()
