"""A card is seldom at hand, so what would waste its time must show without one."""

from pathlib import Path

from tools.gpu_check import PARTS

ROOT = Path(__file__).parent.parent


def test_each_part_names_what_exists_and_takes_under_ten_minutes():
    for part in PARTS.values():
        assert part.seconds < 600
        for word in part.command:
            path, _, test = word.removeprefix("--ignore=").partition("::")
            if path.startswith(("tests", "tools")):
                assert (ROOT / path).exists()
                assert not test or f"def {test}(" in (ROOT / path).read_text()
