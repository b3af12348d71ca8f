"""Results as tables and as a chart."""

import importlib.util
import json
import math
from pathlib import Path
from typing import Any

Result = dict[str, Any]

COLUMNS = ("Case", "Ours", "Peer", "Ratio", "Target", "Of a copy")
ON_A_CARD = "operators timed with events"  # the label of such a run

# The manual's tables, by how their cases' names start. All other cases are operators.
_SECTIONS = {
    "Whole models": ("model",),
    "Host time of a call": ("host time", "through torch_npu", "the wheel alone"),
    "Collectives": ("two ranks",),
    "Start-up and compiling": ("the demo", "first use"),
    "Sweeps": ("sweep", "families"),
}
_OPERATORS = "Operators"
_MOST_NAMED = 8  # of the families in a row; the record has them all


def duration(seconds: float, /) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def memory(size: float, /) -> str:
    return f"{size / 2**20:,.0f} MiB"


def ratio(result: Result) -> float | None:
    return result["peer"] / result["ours"] if "peer" in result else None


def setback(result: Result) -> str | None:
    """Such a result has the reason under this key."""
    return next((key for key in ("failed", "unfinished", "skipped") if key in result), None)


def cells(result: Result) -> tuple[str, ...]:
    if "ours" not in result:
        return result["case"], setback(result) or "checked", "", "", "", ""
    speedup, target, bandwidth = ratio(result), result["target"], ""
    if "copy" in result:
        share = result["copy"] / result["ours"]
        bandwidth = f"{share:.0%}" + " (missed)" * (share < (result["bandwidth_target"] or 0))
    if "share_of_peak" in result:
        bandwidth = f"{result['share_of_peak']:.0%} of peak"
    if "aim" in result:
        aim, show = result["aim"] + " (missed)" * (result["ours"] > result.get("most", math.inf)), duration
        if result.get("unit") == "B":
            show = memory
        return (
            result["case"],
            show(result["ours"]),
            show(result["baseline"]) if "baseline" in result else "",
            "",
            aim,
            "",
        )
    if speedup is None:
        return result["case"], duration(result["ours"]), "", "", "", bandwidth
    aim = f"{target:.3g}x" + " (missed)" * (speedup < target) if target else ""
    return (
        result["case"],
        duration(result["ours"]),
        duration(result["peer"]),
        f"{speedup:.3g}x",
        aim,
        bandwidth,
    )


def line(row: tuple[str, ...]) -> str:
    return f"{row[0]:58}" + "".join(f"{cell:>{width}}" for cell, width in zip(row[1:], (9, 10, 9, 16, 14), strict=True))


def shown(result: Result) -> str:
    if key := setback(result):
        return f"{result['case']:58}{key.upper() if key == 'failed' else key}: {result[key]}"
    return line(cells(result)).rstrip()


def save(record: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n")


def markdown(record: dict[str, Any]) -> str:
    """A table for each section, with a further column of ratios for each run after the first."""
    first, *others = record["runs"]
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    text = f"### {record['hardware']}, {first['label']}\n\nMeasured at commit {record['commit']}, with {versions}.\n"
    ratios = [{result["case"]: cells(result)[3] for result in run["results"]} for run in others]
    for section in (*_SECTIONS, _OPERATORS):
        if results := [result for result in first["results"] if _section(result) == section]:
            if section == _OPERATORS and first["label"] != ON_A_CARD:  # the CPU's chart has the other ratios
                results = _weakest(results)
            share = "Of a copy" if section == _OPERATORS else "Arithmetic rate"
            header = [*COLUMNS[:-1], share, *(f"Ratio, {run['label']}" for run in others)]
            rows = [[*cells(result), *(found.get(result["case"], "") for found in ratios)] for result in results]
            text += f"\n#### {section}\n\n{_table(header, rows)}" + "".join(map(_families, results))
    return text


def _section(result: Result) -> str:
    return next((title for title, starts in _SECTIONS.items() if result["case"].startswith(starts)), _OPERATORS)


def _weakest(results: list[Result]) -> list[Result]:
    """Each operator's case with the lowest ratio, and all that miss a target or have no ratio."""
    timed = sorted((result for result in results if "peer" in result), key=lambda each: each["ours"] / each["peer"])
    lowest = {result["case"].split()[0].rstrip(",:"): result for result in timed}
    return [
        result
        for result in results
        if "peer" not in result or result in lowest.values() or any("missed" in cell for cell in cells(result))
    ]


def _table(header: list[str], rows: list[list[str]]) -> str:
    """Leaves out the columns that no row fills."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    kept_header, *kept_rows = zip(*columns, strict=True)
    rule = ("---", *["--:"] * (len(columns) - 1))
    return "".join(f"| {' | '.join(row)} |\n" for row in (kept_header, rule, *kept_rows))


def _families(result: Result) -> str:
    if "slow" not in result:
        return ""
    slow = [f"{family} ({ratio:g}x)" for family, ratio in result["slow"].items()]
    lists = {
        "The ratio is below 0.5x": slow,
        "Time or workspace grows too fast": result["outgrowing"],
        "No benchmark of this run times the family": result["untimed"],
        "The enlarged example differs from the peer, and is not timed": result.get("differing"),
    }
    rows = [
        f"| {title} | {len(names)} | {', '.join(names[:_MOST_NAMED])}{' and others' * (len(names) > _MOST_NAMED)} |\n"
        for title, names in lists.items()
        if names is not None
    ]
    return "".join(["\n| Finding among the families | Count | Names |\n| --- | --: | --- |\n", *rows])


def draw_chart(record: dict[str, Any], path: Path) -> None:
    run = record["runs"][0]
    results = [result for result in run["results"] if "peer" in result][::-1]
    if not results or not importlib.util.find_spec("matplotlib"):
        return
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.24 * len(results)), layout="constrained")
    axes, ratios = figure.subplots(), [result["peer"] / result["ours"] for result in results]
    bars = axes.barh([result["case"] for result in results], [r - 1 for r in ratios], left=1, color="#2a7ab9")
    axes.bar_label(bars, [f"{r:.3g}x" for r in ratios], padding=3, fontsize=8)
    targets = [(result["target"], row) for row, result in enumerate(results) if result["target"]]
    axes.scatter(
        [x for x, _ in targets], [y for _, y in targets], marker="|", color="#d1495b", label="target", zorder=3
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="PyTorch's time over ours", title=f"{record['hardware']}, {run['label']}")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.margins(x=0.08, y=0.01)
    axes.tick_params(axis="y", labelsize=8)
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=110)
