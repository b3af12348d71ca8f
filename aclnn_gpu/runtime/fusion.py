"""Turns neighbouring work of a graph into fewer launches. A graph's addresses and scalars are all known."""

import functools
import itertools
from collections.abc import Iterable, Sequence

from ..backends.interface import Backend, Command, Launch
from ..steps.merging import merged
from .device import Device, system
from .programs import prepare
from .tasks import Work


def fused(works: Sequence[Work], device: Device) -> list[Command]:
    """Commands that leave in memory what those of the works would, run in order."""
    backend, commands = system().backend, list[Command]()
    for has_launches, run in itertools.groupby(works, lambda work: bool(work.find_launches)):
        if has_launches:
            launches = (launch for work in run if work.find_launches for launch in work.find_launches())
            prepared = prepare(backend.fuse(_with_maps_merged(launches, backend)), {}, device)
            commands.append(functools.partial(prepared.start, prepared.records))
        else:
            commands += [command for work in run for command in work.commands]
    return commands


def _with_maps_merged(launches: Iterable[Launch], backend: Backend) -> list[Launch]:
    found: list[Launch] = []
    for launch in launches:
        pair = (*found[-1].steps, *launch.steps) if found and len(found[-1].steps) == len(launch.steps) == 1 else ()
        if pair and (both := merged(*pair)):
            found[-1:] = backend.lower(both, frozenset())
        else:
            found.append(launch)
    return found
