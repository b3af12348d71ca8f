"""Reads the vendor's repositories: their programs, and the operators that they declare."""

import functools
import hashlib
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

REPOSITORIES = ("ops-math", "ops-nn", "ops-transformer", "ops-cv")

_STRING = r'"(?:\\.|[^"\\\n])*"'
_COMMENT = re.compile(rf"({_STRING}|'(?:\\.|[^'\\\n])')|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LISTING = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
_MAIN = re.compile(r"\bint(32_t)?\s+main\s*\(")


def clone(folder: Path) -> list[Path]:
    for name in REPOSITORIES:
        if not (folder / name).exists():
            subprocess.run(
                ["git", "clone", "--depth=1", f"https://github.com/hicann/{name}", folder / name], check=True
            )
    return [folder / name for name in REPOSITORIES]


def commit(checkout: Path) -> str | None:
    if not (checkout / ".git").exists():
        return None
    return subprocess.check_output(["git", "-C", checkout, "rev-parse", "HEAD"], text=True).strip()


def shipped(checkout: Path, pattern: str) -> list[Path]:
    """experimental/ holds users' own operators, which are no part of CANN and often reuse its names."""
    return sorted(path for path in checkout.rglob(pattern) if path.relative_to(checkout).parts[0] != "experimental")


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def without_comments(source: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or " ", source)


@dataclass(frozen=True)
class Program:
    name: str
    path: Path  # of its file, or its page
    source: str

    @functools.cached_property
    def code(self) -> str:
        return without_comments(self.source)

    @functools.cached_property
    def digest(self) -> str:
        """The same for programs that differ only in comments and spacing."""
        tokens = re.findall(rf"{_STRING}|\w+|\S", self.code)
        return hashlib.sha256(" ".join(tokens).encode()).hexdigest()[:16]

    @functools.cached_property
    def includes(self) -> list[str]:
        return re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', self.code, re.MULTILINE)

    @functools.cached_property
    def calls(self) -> set[str]:
        return set(re.findall(r"\b(\w+)\s*\(", re.sub(_STRING, '""', self.code)))

    @functools.cached_property
    def operators(self) -> set[str]:
        return set(re.findall(r"\b(acl\w+)GetWorkspaceSize\b", re.sub(_STRING, '""', self.code)))


def programs(checkout: Path) -> Iterator[Program]:
    """Files with no `main` are unit tests of the vendor's internals."""
    for path in [*shipped(checkout, "test_aclnn_*.cpp"), *shipped(checkout, "acl*.md")]:
        listings = _LISTING.findall(read(path)) if path.suffix == ".md" else [read(path)]
        for number, source in enumerate(filter(_MAIN.search, listings)):
            name = f"{checkout.name}/{path.relative_to(checkout)}" + f"#{number + 1}" * bool(number)
            yield Program(name, path, source)


def is_absent_from_a2(page: Path) -> bool:
    """By the list of products with which a page begins."""
    line = re.search(r"Atlas A2.*", read(page))
    return not line or "不支持" in line[0] or "×" in line[0]  # noqa: RUF001
