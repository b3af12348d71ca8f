"""A profile as msprof exports it: a timeline and three tables, under the names and headings that its readers expect."""

import csv
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from .profiler import Activity, TaskType, TensorShape
from .records import Record

# Ids of the timeline's processes, to which a device's number is added. No real process has one so high.
_HOST, _HARDWARE, _OVERLAP = 1 << 23, 2 << 23, 3 << 23
_PHASES = ("Computing", "Communication", "Communication(Not Overlapped)", "Free")


def export(folder: Path, activities: Sequence[Activity]) -> Path:
    """Returns the folder of the reports, whose earlier ones are replaced."""
    output, stamp = folder / "mindstudio_profiler_output", time.strftime("%Y%m%d%H%M%S")
    output.mkdir(exist_ok=True)
    for earlier in output.glob("*_" + "[0-9]" * len(stamp) + ".*"):
        earlier.unlink()
    (output / f"msprof_{stamp}.json").write_text(json.dumps(list(_timeline(activities))))
    operators = [activity for activity in activities if activity.type is not TaskType.TRANSFER]
    tables = {"op_summary": _summary(operators), "op_statistic": _totals(operators), "task_time": _times(activities)}
    for name, rows in tables.items():
        with (partial := output / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        partial.rename(output / f"{name}_{stamp}.csv")  # torch_npu reads on as soon as it sees a table
    return output


def _microseconds(nanoseconds: int) -> str:
    """As text, since a double cannot hold a date to the nanosecond."""
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"


def _span(name: str, pid: int, tid: int, start: int, end: int) -> Record:
    return {"name": name, "ph": "X", "pid": pid, "tid": tid, "ts": _microseconds(start), "dur": (end - start) / 1000}


def _label(kind: str, pid: int, tid: int = 0, **labels: str) -> Record:
    return {"name": kind, "ph": "M", "pid": pid, "tid": tid, "args": labels}


def _timeline(activities: Sequence[Activity]) -> Iterator[Record]:
    for device in sorted({activity.device for activity in activities}):
        own = [activity for activity in activities if activity.device == device]
        for pid, name in ((_HARDWARE + device, "Ascend Hardware"), (_OVERLAP + device, "Overlap Analysis")):
            yield _label("process_name", pid, name=name)
            yield _label("process_labels", pid, labels=f"NPU {device}")
        for stream in sorted({activity.stream for activity in own}):
            yield _label("thread_name", _HARDWARE + device, stream, name=f"Stream {stream}")
        for tid, phase in enumerate(_PHASES):
            yield _label("thread_name", _OVERLAP + device, tid, name=phase)
        for phase, start, end in _phases(own):
            yield _span(phase, _OVERLAP + device, _PHASES.index(phase), start, end)
    yield _label("process_name", _HOST, name="Submissions")
    for number, activity in enumerate(activities):
        task = _span(activity.name, _HARDWARE + activity.device, activity.stream, activity.start, activity.end)
        yield task | {"args": {"Task Type": activity.type, "Task Id": number, "Input Shapes": _shapes(activity.inputs)}}
        yield (call := _span(activity.name, _HOST, activity.thread, activity.submitted, activity.submitted))
        for phase, event in (("s", call), ("f", task)):
            arrow = {"name": f"HostToDevice{number}", "cat": "HostToDevice", "id": number, "ph": phase, "bp": "e"}
            yield arrow | {key: event[key] for key in ("pid", "tid", "ts")}


def _phases(activities: Sequence[Activity]) -> Iterator[tuple[str, int, int]]:
    """When a device computes, communicates or does neither, from its first task to its last."""
    changes: defaultdict[int, Counter[TaskType]] = defaultdict(Counter)
    for activity in activities:
        changes[activity.start][activity.type] += 1
        changes[activity.end][activity.type] -= 1
    running: Counter[TaskType] = Counter()
    for start, end in pairwise(sorted(changes)):
        running.update(changes[start])
        computes, communicates = running[TaskType.KERNEL], running[TaskType.COLLECTIVE]
        holds = (computes, communicates, communicates and not computes, not (computes or communicates))
        yield from ((phase, start, end) for phase, is_on in zip(_PHASES, holds, strict=True) if is_on)


def _shapes(tensors: Iterable[TensorShape]) -> str:
    return ";".join(",".join(map(str, tensor.shape)) for tensor in tensors)


def _type_name(activity: Activity) -> str:
    return activity.name.removeprefix("aclnn").removeprefix("Inplace")


def _summary(operators: Sequence[Activity]) -> Iterator[Sequence[object]]:
    yield (
        *("Device_id", "Stream ID", "Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)"),
        *("Task Wait Time(us)", "Input Shapes", "Input Data Types", "Output Shapes", "Output Data Types"),
    )
    ends: dict[int, int] = {}  # of each stream's last operator
    for each in operators:
        waited, ends[each.stream] = max(each.start - ends.get(each.stream, each.start), 0), each.end
        times = map(_microseconds, (each.start, each.end - each.start, waited))
        sides = [(f'"{_shapes(side)}"', ";".join(x.dtype for x in side)) for side in (each.inputs, each.outputs)]
        yield each.device, each.stream, each.name, _type_name(each), each.type, *times, *sides[0], *sides[1]


def _totals(operators: Sequence[Activity]) -> Iterator[Sequence[object]]:
    yield (
        *("Device_id", "OP Type", "Core Type", "Count"),
        *("Total Time(us)", "Min Time(us)", "Avg Time(us)", "Max Time(us)", "Ratio(%)"),
    )
    durations: defaultdict[tuple[int, str, TaskType], list[int]] = defaultdict(list)
    of_device: Counter[int] = Counter()
    for each in operators:
        durations[each.device, _type_name(each), each.type].append(each.end - each.start)
        of_device[each.device] += each.end - each.start
    for key, all_calls in sorted(durations.items(), key=lambda item: -sum(item[1])):
        total, count = sum(all_calls), len(all_calls)
        times = map(_microseconds, (total, min(all_calls), total // count, max(all_calls)))
        yield *key, count, *times, f"{100 * total / (of_device[key[0]] or 1):.3f}"


def _times(activities: Sequence[Activity]) -> Iterator[Sequence[object]]:
    yield (
        *("Device_id", "kernel_name", "kernel_type", "stream_id", "task_id"),
        *("task_time(us)", "task_start(us)", "task_stop(us)"),
    )
    for number, each in enumerate(activities):
        times = map(_microseconds, (each.end - each.start, each.start, each.end))
        yield each.device, each.name, each.type, each.stream, number, *times
