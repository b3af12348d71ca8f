"""Keeps the libraries, and the commands that tests start, off the network and away from the user's settings."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
import shell

pytest.register_assert_rewrite("fine_tuning", "launching")

# The libraries read these as they are imported, which is before any fixture.
CACHES = tempfile.TemporaryDirectory(prefix="stacks")
shell.VARIABLES |= {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "GLOO_SOCKET_IFNAME": "lo",
    "HCCL_EXEC_TIMEOUT": "120",
    "HF_HOME": f"{CACHES.name}/huggingface",
    "MODELSCOPE_CACHE": f"{CACHES.name}/modelscope",
    "TRITON_CACHE_DIR": f"{CACHES.name}/triton",
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "PYTHONPATH": str(Path(__file__).parent),
}
os.environ |= shell.VARIABLES


def pytest_unconfigure():
    CACHES.cleanup()
