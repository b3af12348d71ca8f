"""Runs one part at a time, each in processes of its own that end with it."""

import contextlib
import importlib.util
import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.pool import Pool
from bench.processes import Child, descendants, kill
from bench.report import Result

from .parts import Part
from .records import Records

ROOT = Path(__file__).parent.parent.parent
_WORKER_BYTES = 4 << 30  # of the card's memory
_PATIENCE = 100  # seconds for one case, with its compiling, on a card that others are using too
_SLOW_PATIENCE = 1800  # on a simulator, or where there is no hurry
_NO_TESTS = {"failed": "exit status 5"}  # from pytest, also if whole modules were skipped
_HAS_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


class Session:
    def __init__(self, records: Records, scratch: Path, wheels: list[Path], is_offline: bool, is_hurried: bool) -> None:
        self._records, self._scratch, self._wheels, self._is_offline = records, scratch, wheels, is_offline
        self._is_hurried, self._site = is_hurried, scratch / "site"
        self._npu_python = os.environ.get("NPU_PYTHON") or sys.executable
        self.cards, self._workers = 0, len(os.sched_getaffinity(0))

    def environment(self, through_npu: bool = False) -> dict[str, str]:
        """Only what goes through torch_npu sees the wheels, since with them every `import torch` loads it."""
        paths = [ROOT, ROOT / "tests", ROOT / "tests/operators", *[self._site] * through_npu, os.getenv("PYTHONPATH")]
        found = os.environ | {
            "ACLNN_GPU_BACKEND": "cuda",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
            "PYTHONUNBUFFERED": "1",
            "OMP_NUM_THREADS": "1",  # the workers fill the cores
            "OPENBLAS_NUM_THREADS": "1",
        }
        found.pop("NPU_PYTHON", None)  # or the benchmarks would take in the models again
        if not through_npu:
            found["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        if self._is_offline:
            found["HF_HUB_OFFLINE"] = "1"  # so that a test that downloads is skipped at once
        if not _has_bytecode("torch"):  # each of a hundred processes would then compile its source again
            found.pop("PYTHONDONTWRITEBYTECODE", None)
            found["PYTHONPYCACHEPREFIX"] = str(self._scratch / "bytecode")
        return found

    def start(self, deadline: float) -> bool:
        """Whether the CUDA back end starts."""
        child = Child([sys.executable, "-m", "bench.machine"], self.environment(), self._records.log)
        with contextlib.suppress(EOFError):
            if child.connection.poll(min(deadline - time.monotonic(), _PATIENCE)):
                self._records.machine, self.cards, memory = child.connection.recv()
                self._workers = min(self._workers, max(memory // _WORKER_BYTES, 1))
        child.end()
        return bool(self._records.machine)

    def run(self, name: str, part: Part, deadline: float) -> Iterator[Result]:
        try:
            if obstacle := self._obstacle(part, deadline):
                yield {"case": name} | obstacle
            elif part.kind == "cases":
                yield from self._cases(part, deadline)
            elif part.kind == "tests":
                yield from self._tests(name, part, deadline)
            else:
                yield {"case": name} | self._call([*self._python(part), *part.arguments], part, deadline)
        finally:
            kill(descendants(os.getpid()))  # which would disturb the next part's timings

    def _obstacle(self, part: Part, deadline: float) -> Result:
        if self.cards < part.cards:
            return {"skipped": f"it needs {'two cards' if part.cards > 1 else 'a card'}"}
        if part.downloads and self._is_offline:
            return {"skipped": "it downloads, and this run is offline"}
        python = self._npu_python if part.through_npu else sys.executable
        for tool in (python, *part.launcher[:1], *part.tools):
            if not shutil.which(tool, path=self.environment()["PATH"]):
                return {"skipped": f"there is no {tool}"}
        if part.through_npu and self._wheels and not self._site.exists():
            options = ["--quiet", "--no-index", "--no-deps", "--no-cache-dir", f"--target={self._site}"]
            if setback := self._call(
                [python, "-m", "pip", "install", *options, *map(str, self._wheels)], part, deadline
            ):
                return {key: f"installing the wheels: {reason}" for key, reason in setback.items()}
            (self._site / "sitecustomize.py").write_text("import aclnn_gpu_autoload\n")  # as our .pth would
        for module in (*["torch_npu"] * part.through_npu, *["pytest"] * (part.kind == "tests"), *part.modules):
            if "failed" in self._call([python, "-c", _HAS_MODULE, module], part, deadline):
                return {"skipped": f"{module} is not installed" + "; see --wheels" * part.through_npu}
        return {}

    def _python(self, part: Part) -> list[str]:
        python = self._npu_python
        return [
            *part.launcher,
            *([python, "-m", "aclnn_gpu", "run", "--", python] if part.through_npu else [sys.executable]),
        ]

    @property
    def _patience(self) -> int:
        return _PATIENCE if self.cards and self._is_hurried else _SLOW_PATIENCE

    def _call(self, command: list[str], part: Part, deadline: float) -> Result:
        """The setback, if any."""
        environment = self.environment(part.through_npu) | ({"SOAK": "1"} if part.is_whole and self.cards else {})
        log = self._records.log
        child = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            status = child.wait(deadline - time.monotonic() if deadline < math.inf else None)
        except subprocess.TimeoutExpired:
            kill([child.pid, *descendants(child.pid)])
            child.poll()
            return {"unfinished": "the time ran out"}
        return {"failed": f"exit status {status}"} if status else {}

    def _cases(self, part: Part, deadline: float) -> Iterator[Result]:
        command, size = [*self._python(part), *part.arguments], min(part.workers, self._workers)
        pool = Pool(command, self.environment(part.through_npu), size, self._patience, deadline, self._records.log)
        for result in pool.results():
            self._records.add_case(result)
            yield result

    def _tests(self, name: str, part: Part, deadline: float) -> Iterator[Result]:
        (outcomes := self._scratch / f"{name}.jsonl").write_text("")
        options = ["-q", "--tb=short", "--no-summary", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
        options += ["-p", "tools.gpu_check.plugin", f"--outcomes={outcomes}", f"--patience={self._patience}"]
        if not self._call(
            [self._npu_python if part.through_npu else sys.executable, "-c", _HAS_MODULE, "xdist"], part, deadline
        ):
            options += [f"-n{min(part.workers, self._workers)}", "--dist=worksteal", "--max-worker-restart=100"]
        setback = self._call([*self._python(part), "-m", "pytest", *options, *part.arguments], part, deadline)

        lines = [json.loads(line) for line in outcomes.read_text().split("\n")[:-1]]  # the last may be cut short
        results: dict[str, Result] = {}
        for line in lines:
            if "case" in line and "failed" not in results.get(line["case"], ()):  # it may pass, and fail to tear down
                results[line["case"]] = line
        yield from results.values()
        missing = max((line.get("collected", 0) for line in lines), default=0) - len(results)
        if "unfinished" in setback or missing > 0:
            yield {"case": name, "unfinished": "not reached", "count": max(missing, 1)}
        is_explained = any("failed" in result for result in results.values()) or setback == _NO_TESTS
        if "failed" in setback and not is_explained:
            yield {"case": "pytest"} | setback


def _has_bytecode(module: str) -> bool:
    spec = importlib.util.find_spec(module)
    return not spec or os.path.exists(spec.cached or "")
