"""`npu-smi info`, laid out as an Atlas A2's is, since scripts parse it. NA stands for what is not measured."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import __version__
from ..backends.interface import Sensors
from ..core.settings import settings
from ..core.status import AclError
from ..runtime.device import capacity_of, system
from ..runtime.monitoring import state_of
from ..runtime.usage import ProcessUsage, usage_of_processes
from ..sdk.choice import uses_real_cann

_WIDTHS, _PROCESS_WIDTHS = (27, 15, 52), (27, 15, 26, 25)
Fields = dict[str, object]


class Card(NamedTuple):
    id: int
    sensors: Sensors
    capacity: int
    users: list[ProcessUsage]

    @property
    def used_percent(self) -> int | None:
        return None if (used := self.sensors.used_bytes) is None else round(100 * used / self.capacity)


def _cards() -> list[Card]:
    """The back end's devices, and any more that a launcher has asked for, here or in a running process."""
    users, started = usage_of_processes(), system()
    ids = {*range(len(started.backend.devices)), *(user.physical_id for user in users)}
    ids |= {device.physical_id for device in started.devices}
    cards = []
    for id in sorted(ids):
        native, own = started.native(id), [user for user in users if user.physical_id == id]
        capacity = max((user.capacity for user in own), default=capacity_of(native))
        if native.ordinal is not None:  # a GPU's figure of used memory is that of all its programs
            capacity = native.total_memory
        cards.append(Card(id, state_of(native, own), capacity, own))
    return cards


def _chip_name() -> str:
    return settings().soc.removeprefix("Ascend")


def _shown(value: object) -> str:
    return "NA" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)


def _megabytes(count: int | None) -> int | None:
    return None if count is None else round(count / 2**20)


def _rule(widths: Sequence[int], stroke: str) -> str:
    return f"+{'+'.join(stroke * width for width in widths)}+"


def _row(widths: Sequence[int], *cells: object) -> str:
    return "".join(f"| {cell!s:{width - 1}}" for cell, width in zip(cells, widths, strict=True)) + "|"


def _overview(cards: Sequence[Card]) -> Iterator[str]:
    whole = [sum(_WIDTHS) + 2]
    yield _rule(whole, "-")
    yield _row(whole, f"{f'npu-smi {__version__}':32} Version: {__version__} (aclnn-gpu, {system().backend.name})")
    yield _rule(_WIDTHS, "-")
    yield _row(_WIDTHS, "NPU   Name", "Health", "Power(W)    Temp(C)           Hugepages-Usage(page)")
    yield _row(_WIDTHS, "Chip", "Bus-Id", "AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)")
    yield _rule(_WIDTHS, "=")
    for id, (bus_id, busy, used, watts, celsius), capacity, _ in cards:
        yield _row(_WIDTHS, f"{id:<6}{_chip_name()}", "OK", f"{_shown(watts):12}{_shown(celsius):18}0    / 0")
        memory = f"{_shown(_megabytes(used)):5}/ {_megabytes(capacity)}"
        yield _row(_WIDTHS, 0, bus_id, f"{_shown(busy):12}{'0    / 0':18}{memory}")
        yield _rule(_WIDTHS, "=")
    yield _rule(_WIDTHS, "-")
    yield _row(_PROCESS_WIDTHS, "NPU     Chip", "Process id", "Process name", "Process memory(MB)")
    yield _rule(_WIDTHS, "=")
    for card in cards:
        for user in card.users:
            yield _row(_PROCESS_WIDTHS, f"{card.id:<8}0", user.pid, user.name, _megabytes(user.live_bytes))
        if not card.users:
            yield _row(whole, f"No running processes found in NPU {card.id}")
        yield _rule(_WIDTHS, "=")


def _fields(fields: Fields) -> Iterator[str]:
    return (f"\t{name:31}: {_shown(value)}" for name, value in fields.items())


def _listing(cards: Sequence[Card]) -> Iterator[str]:
    yield from _fields({"Total Count": len(cards)})
    for card in cards:
        yield from ("", *_fields({"NPU ID": card.id, "Chip Count": 1}))


def _mapping(cards: Sequence[Card]) -> Iterator[str]:
    rows = [(card.id, 0, card.id, f"Ascend {_chip_name()}") for card in cards]
    for row in [("NPU ID", "Chip ID", "Chip Logic ID", "Chip Name"), *rows]:
        yield "\t" + "".join(f"{cell!s:31}" for cell in row)


def _topology(cards: Sequence[Card]) -> Iterator[str]:
    """All devices are reached through the host, and none is nearer to some cores."""
    cores = sorted(os.sched_getaffinity(0))
    affinity = f"0-{cores[-1]}" if cores[-1] == len(cores) - 1 else ",".join(map(str, cores))
    yield "\t   " + "".join(f"{f'NPU{card.id}':11}" for card in cards) + "CPU Affinity"
    for card in cards:
        yield f"{f'NPU{card.id}':11}" + "".join(f"{'X' if other is card else 'SYS':11}" for other in cards) + affinity


def _board(card: Card) -> Fields:
    """A chip of an A3 has the generation as its name, and the model as that of its NPU."""
    generation, _, model = _chip_name().partition("_")
    names = {"Chip Type": "Ascend", "Chip Name": generation}
    return {
        "Manufacturer": "aclnn-gpu",
        "Software Version": __version__,
        "PCIe Bus Info": card.sensors.bus_id,
        **({"NPU Name": model, "Chip Name": f"Ascend{generation}"} if model else names),
    }


def _usages(card: Card) -> Fields:
    rates = dict.fromkeys(["Aicore Usage Rate(%)", "Aivector Usage Rate(%)"], card.sensors.busy_percent)
    return _memory(card) | {"HBM Usage Rate(%)": card.used_percent} | rates


def _memory(card: Card) -> Fields:
    return {"HBM Capacity(MB)": _megabytes(card.capacity)}


def _temperature(card: Card) -> Fields:
    return {"NPU Temperature (C)": card.sensors.celsius}


def _power(card: Card) -> Fields:
    return {"NPU Real-time Power(W)": card.sensors.watts}


_TYPES: dict[str, Callable[[Card], Fields]] = {
    "board": _board,
    "common": lambda card: _usages(card) | _temperature(card) | _power(card),
    "health": lambda card: {"Health": "OK"},
    "memory": _memory,
    "power": _power,
    "proc-mem": lambda card: {},
    "temp": _temperature,
    "usages": _usages,
}


def _details(card: Card, type: str) -> Iterator[str]:
    yield from (*_fields({"NPU ID": card.id, "Chip Count": 1}), "", *_fields(_TYPES[type](card)))
    if type == "proc-mem":
        for _, pid, name, live_bytes, *_ in card.users:
            yield f"\tProcess id:{pid:<7} Process name:{name:17} Process memory(MB):{_megabytes(live_bytes)}"
        if not card.users:
            yield "\tNo process in device."
    yield from _fields({"Chip ID": 0})


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="npu-smi", description="Shows the devices of aclnn-gpu.")
    parser.add_argument("-v", action="version", version=f"npu-smi version: {__version__} (aclnn-gpu)")
    info = parser.add_subparsers(dest="command", required=True).add_parser("info", help="devices and their processes")
    forms = info.add_mutually_exclusive_group()
    forms.add_argument("-l", action="store_true", help="list the devices")
    forms.add_argument("-m", action="store_true", help="map devices and chips to logical ids")
    forms.add_argument("-t", choices=[*_TYPES, "topo"], help="the details to show of the device that -i names")
    info.add_argument("-i", type=int, metavar="ID", help="a device")
    info.add_argument("-c", type=int, choices=[0], help="a chip, of which each device has one")
    return parser


def _real_command() -> str | None:
    """Huawei's, which this one hides if it comes first on the path."""
    found = filter(None, (shutil.which("npu-smi", path=folder) for folder in os.get_exec_path()))
    return next((path for path in found if b"aclnn_gpu" not in Path(path).read_bytes()), None)


def main(arguments: Sequence[str] | None = None) -> int:
    if uses_real_cann() and (real := _real_command()):
        os.execv(real, [real, *(sys.argv[1:] if arguments is None else arguments)])
    options = (parser := _parser()).parse_args(arguments)
    try:
        cards = _cards()
    except AclError as error:
        parser.exit(1, f"npu-smi: {error.message}\n")
    chosen = [card for card in cards if options.i in (None, card.id)]
    if not chosen or (options.t in _TYPES and options.i is None):
        given = "missing" if options.i is None else options.i
        parser.error(f"-i is {given}; it must be one of {', '.join(str(card.id) for card in cards)}")
    if options.t in _TYPES:
        lines = _details(chosen[0], options.t)
    else:
        lines = (_listing if options.l else _mapping if options.m else _topology if options.t else _overview)(chosen)
    print(*lines, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
