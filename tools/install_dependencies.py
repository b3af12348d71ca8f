"""Installs the dependencies, and those of the extras named, from the pyproject.toml beside this file.

The Dockerfile uses it, because pip cannot do that without the project's source.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).with_name("pyproject.toml").read_text())["project"]
extras = [requirement for extra in sys.argv[1:] for requirement in project["optional-dependencies"][extra]]
subprocess.run(
    [sys.executable, "-m", "pip", "install", "--no-cache-dir", *project["dependencies"], *extras], check=True
)
