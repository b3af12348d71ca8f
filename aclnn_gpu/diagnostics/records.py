"""Files of JSON lines that several processes append to."""

import contextlib
from collections.abc import Iterable
from io import FileIO
from json import dumps, loads
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def append(path: str, records: Iterable[Record]) -> None:
    """Appends records in one write, so that lines do not mix.

    A process that outlives the launcher finds the folder gone.
    """
    with contextlib.suppress(FileNotFoundError), FileIO(path, "a") as file:
        file.write("".join(dumps(record) + "\n" for record in records).encode())


def read(path: Path) -> list[Record]:
    """The records in a file. A last line with no end is that of a process that was killed."""
    return [loads(line) for line in path.read_text().split("\n")[:-1]]
