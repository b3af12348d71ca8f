"""Draws the streams of a trace as a picture, for the docs: draw_trace.py TRACE.json PICTURE.png."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

COLOURS = {"aclrtMemcpyAsync": "#edae49", "aclrtStreamWaitEvent": "#dddddd", "aclrtRecordEvent": "black"}

events = json.loads(Path(sys.argv[1]).read_text())["traceEvents"]
tasks = [event for event in events if event.get("cat") == "device"]
tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
rows = sorted({task["tid"] for task in tasks})
# The first operator waits for memory to be paged in, which would dwarf the rest.
origin = sorted(task["ts"] for task in tasks if task["name"].startswith("aclnn"))[1]


def place(event: dict) -> tuple[float, int]:
    return (event["ts"] - origin) / 1000, rows.index(event["tid"])


figure = Figure(figsize=(10, 2.4), layout="constrained")
axes, bars = figure.subplots(), {}
for task in tasks:
    (left, row), colour = place(task), COLOURS.get(task["name"], "#2a7ab9")
    bars[task["name"]] = axes.barh(row, task["dur"] / 1000, 0.45, left, color=colour, edgecolor="white", linewidth=0.5)
starts = {event["id"]: event for event in events if event["ph"] == "s"}
for end in (event for event in events if event["ph"] == "f"):
    axes.annotate("", place(end), place(starts[end["id"]]), arrowprops={"arrowstyle": "->", "linewidth": 0.7})
axes.set(
    xlabel="ms",
    xlim=(0, max(place(task)[0] + task["dur"] / 1000 for task in tasks)),
    yticks=range(len(rows)),
    yticklabels=[tracks[row] for row in rows],
)
figure.legend(bars.values(), bars, loc="outside upper center", ncols=len(bars), frameon=False)
figure.savefig(sys.argv[2], dpi=110)
