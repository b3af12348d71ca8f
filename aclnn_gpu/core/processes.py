"""Other processes of this machine."""

from pathlib import Path


def name_if_running(pid: int) -> str | None:
    """None for a process that has ended, even if its parent has yet to notice."""
    try:
        head, _, fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields.startswith("Z") else head.partition("(")[2]
