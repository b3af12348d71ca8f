"""What tells two jobs apart when their rank tables are equal. On a card they would want the same devices."""

import contextlib
import itertools
import os
from json import dumps, loads
from pathlib import Path
from typing import NamedTuple

JOB = "ACLNN_GPU_JOB"
REMEDY = (
    f"give each job an HCCL_IF_BASE_PORT of its own, or if this is all one job, set {JOB} to one name for all its ranks"
)

# Scripts often fix these, so equal values prove nothing.
_LABELS = ("JOB_ID", "MASTER_PORT", "PMIX_NAMESPACE", "SLURM_JOB_ID", "TORCHELASTIC_RUN_ID")


class Origin(NamedTuple):
    rank: int
    job: str  # the name that the user gave it, if any
    host: str
    path: str  # of its table
    file: list[int]  # that table's device and inode
    labels: dict[str, str]
    lineage: list[int]  # the process, and then its ancestors
    group: int
    launcher: int  # the process that starts it among other ranks, or 0 if none is seen
    is_orphan: bool  # whoever started it has left

    @classmethod
    def of_this_process(cls, rank: int, host: str, path: str, table: os.stat_result) -> "Origin":
        processes, group = _processes(), os.getpgrp()
        lineage = [os.getpid()]
        while (process := processes.get(lineage[-1])) and process.parent:
            lineage.append(process.parent)
        labels = {name: os.environ.get(name, "") for name in _LABELS} | {"the user": str(os.getuid())}
        file, job = [table.st_dev, table.st_ino], os.environ.get(JOB, "")
        launcher = _launcher([processes[pid] for pid in lineage if pid in processes], processes)
        return cls(rank, job, host, os.path.abspath(path), file, labels, lineage, group, launcher, group not in lineage)

    @classmethod
    def parse(cls, text: str) -> "Origin":
        return cls(*loads(text))

    def text(self) -> str:
        return dumps(self)

    def __str__(self) -> str:
        return f"rank {self.rank} (process {self.lineage[0]} at {self.host})"

    def difference(self, other: "Origin") -> str | None:
        """Why the two processes may be of different jobs.

        Each machine has its own copy of the table, and its own launcher.
        """
        if self.job != other.job:
            return f"{JOB} is {self.job!r} for one and {other.job!r} for the other"
        if self.job or self.host != other.host:
            return None
        for name, value in self.labels.items():
            if value != (theirs := other.labels.get(name)):
                return f"{name} is {value!r} for one and {theirs!r} for the other"
        if self.file != other.file:
            return f"on one machine they read different files, {self.path!r} and {other.path!r}"
        if self._disowns(other) or other._disowns(self):
            return "different launchers started them"
        return None

    def _disowns(self, other: "Origin") -> bool:
        is_alike = other.group == self.group and (self.is_orphan or other.is_orphan)
        return bool(self.launcher) and self.launcher not in other.lineage and not is_alike


class _Process(NamedTuple):
    pid: int
    parent: int
    group: int
    program: str
    is_ours: bool  # as `aclnn-gpu run` is


def _processes() -> dict[int, _Process]:
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            _, parent, group, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            words = (folder / "cmdline").read_bytes().split(b"\0")[:4]
            is_ours = any(os.path.basename(word) in (b"aclnn-gpu", b"aclnn_gpu") for word in words)
            pid = int(folder.name)
            found[pid] = _Process(pid, int(parent), int(group), os.readlink(folder / "exe"), is_ours)
    return found


def _launcher(lineage: list[_Process], processes: dict[int, _Process]) -> int:
    """The nearest ancestor that runs our program, or several of one program. If that has left, our group stands for it.

    A shell gives each command that is typed a process group of its own, so a rank started by hand has none.
    """
    within = list(itertools.takewhile(lambda process: process.group == lineage[0].group, lineage))
    for child, parent in itertools.zip_longest(within, within[1:]):
        kind = child.parent, child.group, child.program
        has_twins = sum((other.parent, other.group, other.program) == kind for other in processes.values()) > 1
        starts_ranks = has_twins or (parent and parent.program == lineage[0].program)
        if starts_ranks and not (parent and parent.is_ours):
            return parent.pid if parent else child.group
    return 0
