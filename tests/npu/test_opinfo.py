"""A seeded slice of PyTorch's operator suite. `make opinfo` runs all of it."""

import os
import subprocess
import sys
from pathlib import Path

from aclnn_gpu.runtime.device import system


def test_what_passed_still_passes():
    """In a new process, as the runner forks, and this one may have used the device."""
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "opinfo", "--check", "60" if system().backend.name == "cpu" else "8"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
