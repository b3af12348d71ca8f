"""`aclnn-gpu run`: the job's signals, and the SDK that it gets."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import PATIENCE

from aclnn_gpu.core.status import AclError
from aclnn_gpu.sdk import choice, tree

pytestmark = [pytest.mark.slow, pytest.mark.backend("cpu")]

COUNTING = """if True:
    import os, signal, sys, time
    heard = []
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, lambda number, _: heard.append(number))
    print(os.getpid(), flush=True)
    sys.stdin.read()
    print(*heard)
"""


def start_job():
    command = [sys.executable, "-m", "aclnn_gpu", "run", "--", sys.executable, "-c", COUNTING]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    wrapper = subprocess.Popen(command, env=os.environ | {"ASCEND_HOME_PATH": "/"}, process_group=0, **pipes)
    job = int(wrapper.stdout.readline())
    time.sleep(0.3)
    return wrapper, job


def test_each_signal_arrives_once_whether_sent_to_us_or_to_the_group():
    wrapper, _ = start_job()
    sent = [
        (os.kill, signal.SIGINT),
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGQUIT),
        (os.killpg, signal.SIGTERM),
    ]
    for send, number in sent:
        send(wrapper.pid, number)
        time.sleep(0.4)
    assert wrapper.communicate()[0].split() == [b"%d" % number for _, number in sent]


def test_the_job_does_not_outlive_us():
    wrapper, _ = start_job()
    with wrapper:
        wrapper.kill()
        signal.alarm(PATIENCE)
        assert wrapper.stdout.read() == b""  # which ends when the job has
        signal.alarm(0)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """With a compiler that is quick, as nothing is loaded."""
    monkeypatch.setenv("ACLNN_GPU_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    monkeypatch.setattr(tree, "_compile", lambda source, library, *_: library.write_text("sound"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "damage",
    [
        lambda root: os.truncate(root / "lib64/libascendcl.so", 2),
        lambda root: (root / "lib64/libhccl.so").unlink(),
        lambda root: (root / "aclnn-gpu.json").write_text("{"),
        lambda root: root.chmod(0o777),
    ],
)
def test_a_damaged_or_exposed_sdk_is_written_again(cache, damage):
    root = choice.cached_sdk()
    (root / "planted").touch()
    assert choice.cached_sdk() == root and (root / "planted").exists()
    damage(root)
    assert choice.cached_sdk() == root and not (root / "planted").exists()
    assert ((root / "lib64/libhccl.so").read_text(), root.stat().st_mode & 0o777) == ("sound", 0o700)


def test_a_damaged_sdk_of_the_users_is_named(cache, tmp_path, monkeypatch):
    tree.write(root := tmp_path / "sdk")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(root))
    assert choice.chosen_sdk() == root
    os.truncate(root / "lib64/libascendcl.so", 2)
    with pytest.raises(AclError, match=r"lib64/libascendcl\.so has changed; run `aclnn-gpu sdk`"):
        choice.chosen_sdk()


@pytest.mark.parametrize(("fault", "reason"), [("is a file", "File exists"), ("is open to all", "other users")])
def test_a_cache_that_cannot_hold_it_is_named(cache, capsys, fault, reason):
    cache.touch() if fault == "is a file" else (cache.mkdir(), cache.chmod(0o777))
    root = choice.cached_sdk()
    assert cache not in root.parents and (root / "set_env.sh").exists()
    message = capsys.readouterr().err
    assert f"{cache} cannot hold the SDK" in message and reason in message and "ACLNN_GPU_CACHE_DIR" in message


def test_only_our_own_old_sdks_are_removed(cache):
    folders = [cache / f"sdk-{number:016x}" for number in range(12)]
    for age, folder in enumerate(folders):
        folder.mkdir(parents=True)
        (folder / ("notes" if age == 11 else "aclnn-gpu.json")).touch()
        os.utime(folder, (1e9 - age, 1e9 - age))
    choice.cached_sdk()
    assert list(map(Path.exists, folders)) == [True] * 7 + [False] * 4 + [True]
