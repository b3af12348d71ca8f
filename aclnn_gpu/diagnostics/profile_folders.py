"""The folder PROF_* that a profiling session leaves. Its layout is CANN's, and the activities in it are in our form."""

import json
import os
import time
from collections.abc import Iterable
from pathlib import Path

from . import records
from .profiler import Activity, Profiler, TaskType, TensorShape

_ACTIVITIES = "host/activities.jsonl"


def create(parent: Path, session: int, profiler: Profiler) -> Path:
    folder = parent / f"PROF_{session:06}_{time.strftime('%Y%m%d%H%M%S')}_{os.getpid()}"
    (folder / "host").mkdir(parents=True)
    (folder / _ACTIVITIES).touch()
    # By these, torch_npu brings its own events onto the same clock.
    microseconds, nanoseconds = divmod(profiler.wall_nanoseconds, 1000)
    clocks = {"collectionTimeBegin": microseconds, "clockMonotonicRaw": profiler.clock_nanoseconds - nanoseconds}
    (folder / "host/start_info").write_text(json.dumps({name: str(value) for name, value in clocks.items()}))
    return folder


def append(folder: Path, devices: Iterable[int], activities: Iterable[Activity]) -> None:
    for device in devices:
        (folder / f"device_{device}").mkdir(exist_ok=True)
    records.append(str(folder / _ACTIVITIES), (activity._asdict() for activity in activities))


def find(path: Path) -> list[Path]:
    """The profiles at `path`, or directly in it."""
    return [folder for folder in (path, *sorted(path.glob("PROF_*"))) if (folder / _ACTIVITIES).is_file()]


def read(folder: Path) -> list[Activity]:
    """In the order of their starts."""
    activities = []
    for record in records.read(folder / _ACTIVITIES):
        inputs, outputs = ([TensorShape(*tensor) for tensor in record[side]] for side in ("inputs", "outputs"))
        activities.append(Activity(**record)._replace(type=TaskType(record["type"]), inputs=inputs, outputs=outputs))
    return sorted(activities, key=lambda activity: activity.start)
