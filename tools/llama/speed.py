"""llama-bench on our CPU back end and on llama.cpp's own, in one run and with the same threads."""

import itertools
import json
import os
import re
import statistics
import subprocess
from pathlib import Path
from typing import Any

from building import ROOT, VERSION, model, output_of
from models import KINDS

from bench.machine import processor_name

PROMPT, GENERATED, REPEATS = 512, 64, 5
TARGETS = {"prompt": 1.0, "generation": 0.7}

_TABLE = re.compile(r"(?<=<!-- speed -->\n).*(?=<!-- end -->)", re.DOTALL)


def _measure(tree: Path, kind: str, threads: int, graphs: str) -> list[dict[str, Any]]:
    """Graphs are not used for prompts."""
    options = ["-m", model(kind), "-dev", "none,CANN0", "-fa", "on", "-t", threads, "-r", REPEATS, "-o", "json"]
    options += ["-p", PROMPT if graphs == "off" else 0, "-n", GENERATED]
    variables = {"ACLNN_GPU_BACKEND": "cpu", "ACLNN_GPU_THREADS": threads, "GGML_CANN_ACL_GRAPH": graphs}
    results: dict[str, dict[str, Any]] = {}
    for test in json.loads(output_of(tree / "bin/llama-bench", *options, **variables)):
        phase = "prompt" if test["n_prompt"] else "generation"
        result = results.setdefault(phase, {"weights": kind, "phase": phase, "graphs": graphs, "threads": threads})
        result["peer" if test["devices"] == "none" else "ours"] = round(statistics.median(test["samples_ts"]), 1)
    return list(results.values())


def _table(record: dict[str, Any]) -> str:
    lines = [f"**{record['hardware']}**, commit {record['commit']}, in tokens a second.", ""]
    lines += ["| Phase | Weights | Graphs | Threads | Ours | llama.cpp's CPU | Ratio | Target |", "|---" * 8 + "|"]
    for result in sorted(record["results"], key=lambda result: (result["phase"], result["graphs"])):
        ratio, target = result["ours"] / result["peer"], TARGETS[result["phase"]]
        cells = [result[key] for key in ("phase", "weights", "graphs", "threads", "ours", "peer")]
        cells += [f"{ratio:.2f}x", f"{target}x" + " (missed)" * (ratio < target)]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join([*lines, ""])


def rewrite_figures(tree: Path) -> bool:
    runs = itertools.product(KINDS, sorted({1, len(os.sched_getaffinity(0))}), ("off", "on"))
    record = {
        "hardware": processor_name(),
        "commit": subprocess.getoutput("git rev-parse --short HEAD"),
        "llama-cpp-python": VERSION,
        "results": [result for choice in runs for result in _measure(tree, *choice)],
    }
    name = re.sub(r"\W+", "-", record["hardware"].lower()).strip("-")
    (path := ROOT / f"bench/results/llama/{name}.json").parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n")
    page = ROOT / "docs/llama-cpp.md"
    page.write_text(_TABLE.sub(lambda _: _table(record), page.read_text()))
    print(_table(record))
    return True
