"""Runs commands as from a user's shell."""

import os
import subprocess

# conftest.py imports this before torch_npu has added our SDK to the environment, which commands must not inherit.
VARIABLES = dict(os.environ)


def run(folder, *command, **variables):
    """`timeout` ends the command's whole process group, so no rank outlives a test."""
    log = folder / "output.log"
    with log.open("w") as output:
        line = ["timeout", "--kill-after=10", "400", *map(str, command)]
        done = subprocess.run(line, cwd=folder, env=VARIABLES | variables, stdout=output, stderr=output)
    assert done.returncode == 0, log.read_text()
