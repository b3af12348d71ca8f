"""Ray's actors, each with one NPU."""

import os
import tempfile
from pathlib import Path

import pytest
from launching import JOBS, assert_trained_as_on_the_cpu, launch


def kept_on_loopback(home):
    """Variables for a Ray that aims no socket at another host. Read its source again before changing its version."""
    # Without this file it asks the clouds' metadata services where it runs, even when usage statistics are off.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "RAY_USAGE_STATS_ENABLED": "0",
        # On Linux too, this makes it take loopback. Otherwise it aims a socket at a public address to learn its own.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@pytest.mark.parametrize("is_counting", [False, True])
def test_two_actors(tmp_path, is_counting):
    """Unless it is told how many there are, Ray counts devices with `import acl`, which `aclnn-gpu run` provides."""
    devices = {"ACLNN_GPU_CPU_DEVICES": "2"} if is_counting else {"RAY_OVERRIDE_RESOURCES": '{"NPU": 2}'}
    with tempfile.TemporaryDirectory() as sockets:  # pytest's folder has too long a path for them
        command = "aclnn-gpu", "run", "--", "python", JOBS / "actors.py", sockets
        reports = launch(tmp_path, *command, **devices, **kept_on_loopback(tmp_path))
    assert sorted((found["visible"], found["count"]) for found in reports) == [("0", 1), ("1", 1)]
    assert_trained_as_on_the_cpu(reports)
