"""What the tools that run another project's tests have in common."""

import os
import re
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parent.parent / "build"
# Keeps our own settings of pytest, and the project's, out of the run.
PYTEST_OPTIONS = ("-c", os.devnull, "--rootdir", ".", "-p", "no:cacheprovider")

Failure = tuple[str, str, str]  # a pattern for the tests, a pattern for what their error says, and the cause


def downloaded(project: str, release: str, work: Path, *options: str, **variables: str) -> Path:
    """The folder of a project's source distribution. Pip runs with these further options and environment variables."""
    if not (root := work / f"{project.replace('-', '_')}-{release}").exists():
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", project, *options]
        subprocess.run([*command, "--dest", str(work), f"{project}=={release}"], check=True, env=os.environ | variables)
        with tarfile.open(f"{root}.tar.gz") as archive:
            archive.extractall(work, filter="data")
    return root


def expect_failures(items: list[pytest.Item], certain: Sequence[Failure], by_chance: Sequence[Failure] = ()) -> None:
    """The first row that matches a test counts. Another error fails the test, as does a pass of a certain failure."""
    for item in items:
        for row in (*certain, *by_chance):
            tests, error, cause = row
            if re.search(tests, item.nodeid):
                raises = pytest.RaisesExc(Exception, match=error)
                item.add_marker(pytest.mark.xfail(reason=cause, raises=raises, strict=row in certain))
                break
