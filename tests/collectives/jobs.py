"""Jobs that go wrong, a process for each rank. All are forked from this one, so that PyTorch is imported once."""

import atexit
import contextlib
import gc
import json
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import numpy as np
import torch.distributed  # noqa: F401
from harness import PATIENCE, ok
from ranks import FP32, SUM, Rank

from aclnn_gpu import acl
from aclnn_gpu.backends.cpu import backend  # noqa: F401
from aclnn_gpu.diagnostics.checker import start_checker
from aclnn_gpu.diagnostics.findings import Findings
from aclnn_gpu.runtime.device import wind_down

JOBS = {}


def job(size, exits=False):
    """Unless it `exits` in full, it is spared the time that PyTorch takes to end."""
    return lambda function: JOBS.setdefault(function.__name__, (function, size, exits))


class Process(Rank):
    def __init__(self, rank, size, folder):
        super().__init__(rank, size, device=0)
        self.folder = folder

    def tell(self, name, data=b""):
        (draft := self.folder / f"{name}.{self.rank}").write_bytes(data)
        draft.rename(self.folder / name)

    def hear(self, name):
        while not (self.folder / name).exists():
            time.sleep(0.01)
        return (self.folder / name).read_bytes()

    def root(self):
        """Once all have started, which on a busy machine takes longer than the limits that are tested."""
        self.tell(f"started {self.rank}")
        for rank in range(self.size):
            self.hear(f"started {rank}")
        if self.rank == 0:
            self.tell("root", bytes(ok(acl.HcclGetRootInfo())))
        return self.hear("root")

    def join(self, **fields):
        super().join(self.root(), **fields)
        self.down(self.add_up(), 1)

    def report(self):
        print(*self.failure())


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def lose(p, victim):
    p.join()
    if p.rank == victim:
        for rank in set(range(p.size)) - {victim}:
            p.hear(f"waiting {rank}")
        die()
    p.add_up()
    p.tell(f"waiting {p.rank}")
    p.report()
    assert p.call("Barrier") == acl.HCCL_E_REMOTE


@job(3, exits=True)
def a_rank_dies(p):
    lose(p, 2)


@job(3)
def the_root_dies(p):
    lose(p, 0)


@job(2)
def a_rank_with_children_dies(p):
    p.join()
    if p.rank:
        heir = f"timeout {PATIENCE} sh -c 'until [ -e \"{p.folder}/ended 0\" ]; do sleep 0.1; done' &"
        os.system(heir)
        if not os.fork():
            signal.alarm(PATIENCE)
            p.hear("ended 0")
            os._exit(0)
        p.hear("waiting")
        die()
    p.add_up()
    p.tell("waiting")
    start = time.monotonic()
    p.report()
    assert time.monotonic() - start < PATIENCE / 2


@job(2)
def a_rank_leaves(p):
    p.join()
    if p.rank:
        ok(acl.HcclCommDestroy(p.comm))
        p.hear("over")
    else:
        p.do("Recv", p.up([0]), 1, FP32, 1)
        p.report()
        p.tell("over")


@job(3)
def a_rank_never_arrives(p):
    os.environ["HCCL_CONNECT_TIMEOUT"], root = "2", p.root()
    if p.rank != 1:
        print(acl.HcclCommInitRootInfo(3, root, p.rank)[1], acl.aclGetRecentErrMsg())
        p.tell(f"over {p.rank}")
        p.hear(f"over {2 - p.rank}")


@job(2)
def the_root_is_gone(p):
    root = p.root()
    if p.rank:
        p.hear("ended 0")
        print(acl.HcclCommInitRootInfo(2, root, 1)[1], acl.aclGetRecentErrMsg())


@job(3)
def a_rank_is_late(p):
    os.environ["HCCL_EXEC_TIMEOUT"] = "2"
    p.join()
    if p.rank == 1:
        p.hear("ended 0"), p.hear("ended 2")
    p.add_up()
    p.report()


@job(2, exits=True)
def a_rank_freezes(p):
    p.join(hcclExecTimeOut=2)
    if p.rank:
        p.tell("pid", b"%d" % os.getpid())
        os.kill(os.getpid(), signal.SIGSTOP)
    else:
        p.add_up()
        p.report()
        os.kill(int(p.hear("pid")), signal.SIGKILL)


@job(3)
def ranks_disagree(p):
    if p.rank:
        start_checker(Findings())
    p.join()
    if p.rank == 2:
        p.do("Barrier")
    else:
        p.add_up(4 + p.rank)
    p.report()


def join_table(p, rank, table="shared", **variables):
    """Prints the sum of ones, or the refusal. Any process may be the first to write a table, or to choose the port."""

    def settle(name, text):
        (draft := p.folder / f"{name}.{os.getpid()}").write_text(text)
        with contextlib.suppress(FileExistsError):
            os.link(draft, p.folder / name)
        return p.folder / name

    servers = [{"host_ip": "127.0.0.1", "device": [{"rank_id": "0"}, {"rank_id": "1"}]}]
    path = settle(table, json.dumps({"status": "completed", "server_list": servers}))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        os.environ.update(variables, HCCL_IF_BASE_PORT=settle("port", str(spare.getsockname()[1])).read_text())
    p.root()
    p.comm, status = acl.HcclCommInitClusterInfo(path, rank)
    print(*([status, acl.aclGetRecentErrMsg()] if status else p.down(p.add_up(), 1)), flush=True)


def with_a_stranger(p, **differences):
    """Process 2 is rank 1 of another job, and comes before the true one."""
    if p.rank == 1:
        p.tell("started 1")
        p.hear("ended 2")
    join_table(p, min(p.rank, 1), **differences if p.rank == 2 else {})


@job(3)
def a_stranger_has_a_copy_of_the_table(p):
    with_a_stranger(p, table="copy")


@job(3)
def a_stranger_has_another_label(p):
    with_a_stranger(p, MASTER_PORT="1")


@job(3)
def a_stranger_has_another_name(p):
    with_a_stranger(p, ACLNN_GPU_JOB="other", HCCL_IF_IP="127.0.0.2")


@job(3)
def a_stranger_has_another_launcher(p):
    if p.rank == 2 and (child := os.fork()):
        os.waitpid(child, 0)
    else:
        with_a_stranger(Process(p.rank, p.size, p.folder))


@job(3)
def a_rank_comes_twice(p):
    join_table(p, min(p.rank, 1))


@job(3)
def a_root_comes_twice(p):
    join_table(p, p.rank % 2)


@job(2)
def ranks_are_started_by_hand(p):
    os.setsid()
    join_table(p, p.rank)


@job(2)
def machines_have_a_copy_each(p):
    join_table(p, p.rank, f"copy {p.rank}", HCCL_IF_IP=f"127.0.0.{p.rank + 1}", JOB_ID=str(p.rank))


@job(2)
def a_named_job_has_copies(p):
    join_table(p, p.rank, f"copy {p.rank}", ACLNN_GPU_JOB="ours")


@job(2, exits=True)
def both_exit_while_they_wait(p):
    p.join()
    p.do("Recv", p.up([0]), 1, FP32, 1 - p.rank)
    p.add_up()
    time.sleep(0.1)


@job(2, exits=True)
def an_exit_handler_uses_it(p):
    p.join()
    atexit.register(lambda: print(p.down(p.add_up(), 1)))
    atexit.register(wind_down)
    time.sleep(4 * p.rank)  # longer than an exit waits for a callback


@job(2)
def a_sender_exits_at_once(p):
    p.join()
    data = p.up(np.full(count := 2**22, p.rank))
    p.do("Broadcast", data, count, FP32, 1)
    p.wait()
    if p.rank == 0:
        print(p.download(data, count, np.float32).min())
    ok(acl.HcclCommDestroy(p.comm))


@job(2)
def ctrl_c(p):
    p.join()
    if p.rank:
        p.hear("interrupted")
    data = p.add_up()
    try:
        if p.rank == 0:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        p.wait()
    except KeyboardInterrupt:
        p.tell("interrupted")
    print(p.down(data, 1))


@job(2, exits=True)
def a_fork(p):
    p.join()
    data = p.add_up()
    if not (child := os.fork()):
        assert ok(acl.HcclGetCommAsyncError(p.comm)) == acl.HCCL_E_UNAVAIL
        ok(acl.HcclCommDestroy(p.comm))
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    p.do("AllReduce", data, data, 4, FP32, SUM)
    print(p.down(data, 1))


@job(2)
def listeners(p):
    p.join()
    own = {os.readlink(path) for path in Path("/proc/self/fd").iterdir() if path.exists()}
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    print(*{row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own})


def start(name, rank, folder):
    function, size, exits = JOBS[name]
    if child := os.fork():
        return child
    for number, which in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / f"{which} {rank}", os.O_WRONLY | os.O_CREAT), number)
    signal.alarm(2 * PATIENCE)
    function(Process(rank, size, folder))
    sys.stdout.flush()
    (sys.exit if exits else os._exit)(0)


def main(root):
    """Prints each rank's exit status and its two outputs."""
    os.setpgrp()  # if the leader of our group had left, launchers could not be told apart
    gc.freeze()  # or each child would copy all of PyTorch's objects as it exits
    children, results = {}, {name: [None] * size for name, (_, size, _) in JOBS.items()}
    waiting = list(JOBS)
    while children or waiting:
        while waiting and len(children) < 8:
            (root / (name := waiting.pop())).mkdir()
            children |= {start(name, rank, root / name): (name, rank) for rank in range(len(results[name]))}
        child, status = os.wait()
        name, rank = children.pop(child)
        (root / name / f"ended {rank}").touch()
        outputs = [(root / name / f"{which} {rank}").read_text() for which in ("out", "err")]
        results[name][rank] = [os.waitstatus_to_exitcode(status), *outputs]
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
