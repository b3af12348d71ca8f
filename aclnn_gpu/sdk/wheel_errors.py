"""Says what is missing where torch_npu's own error blames the installed CANN.

The wheel probes for operators and falls back, so a symbol that only refused would change its route. Its errors are
added to instead, as they are raised (c/pytorch.c). Each line of probed_operators.txt is a function of the wheel's, and
the operators that it looks for before it gives such an error.
"""

import functools
import os
import re
import time
from pathlib import Path

from ..core.version import CANN_VERSION_TEXT
from ..ops import OPERATORS

PHRASES = ("CANN", "cann ", "libopapi.so", "Failed to find function")  # an error with none of these is left alone


@functools.cache
def _probed_operators() -> dict[str, list[str]]:
    lines = map(str.split, Path(__file__).with_name("probed_operators.txt").read_text().splitlines())
    return {function: [f"aclnn{name}" for name in names] for function, *names in lines}


def explain(function: str, message: str) -> str | None:
    """The message of an error that the wheel's `function` raises, with its cause last. None if we are not that."""
    if "aclnn-gpu" in message or " NPU function error: " in message or not (missing := _missing(function, message)):
        return None
    if not re.search(r"\) ERR\d{5}", message):  # without such a line, the wheel prints one of its own at exit
        place = f"PID:{os.getpid()}, Device:-1, RankID:-1"
        message += f"\n[ERROR] {time.strftime('%F-%T')} ({place}) ERR00007 PTA feature not supported"
    return f"{message.rstrip()}\naclnn-gpu, which stands in for CANN {CANN_VERSION_TEXT} here, does not have {missing}."


def _missing(function: str, message: str) -> str | None:
    if found := re.match(r"Failed to find function ?([A-Za-z]\w+)", message):
        return f"the function {found[1]}"
    if not re.search(
        r"(?i)not in libopapi|\bcann\b.{0,3}(version|package)|(up(date|grade)|version of) .*cann", message
    ):
        return None
    named = [name.removesuffix("GetWorkspaceSize") for name in re.findall(r"\baclnn[A-Z]\w+", message)]
    for candidates in (named, _probed_operators().get(function, [])):
        if lacking := [name for name in dict.fromkeys(candidates) if name not in OPERATORS]:
            return "the operator " + " or ".join(lacking)
    return None
