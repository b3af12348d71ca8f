"""Which functions each header of our SDK declares."""

import functools
import os
import re
from pathlib import Path


class SdkHeaders:
    def __init__(self, root: Path) -> None:
        self.include_path = [root / "include", root / "include/aclnnop"]  # as the vendor's build.sh has it
        self.declared_by = functools.cache(self._declared_by)

    def find(self, header: str) -> Path | None:
        return next((folder / header for folder in self.include_path if (folder / header).exists()), None)

    def _declared_by(self, header: str) -> set[str]:
        """The functions that `header` declares, itself or through the headers that it includes."""
        if not (path := self.find(header)):
            return set()
        text = path.read_text()
        included = [os.path.normpath(path.parent / other) for other in re.findall(r'#include "(.+)"', text)]
        return set(re.findall(r"\b(acl\w+)\(", text)).union(*map(self.declared_by, included))
