"""Whether results must repeat from run to run. They must while the process asks, or any of its contexts does.

One answer for all contexts lets them share what is remembered of a call.
"""

from typing import Any

from .context import Context

askers: set[Context | None] = set()  # None is the process
caches: list[dict[Any, Any]] = []  # that hold for one answer only


def is_asked() -> bool:
    return any(asker is None or asker.is_live for asker in askers.copy())


def ask(asker: Context | None, wants: bool) -> None:
    before = is_asked()
    askers.difference_update([context for context in askers.copy() if context and not context.is_live])
    (askers.add if wants else askers.discard)(asker)
    if is_asked() != before:  # torch_npu may repeat its wish before every operator
        for cache in caches:
            cache.clear()
