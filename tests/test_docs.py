"""The manual's blocks and the examples run, and its links lead somewhere. manual.py says what runs which block."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from manual import PAGES, ROOT, RUNNERS, blocks, follow, pages_with_commands

import aclnn_gpu

pytestmark = pytest.mark.slow


def on_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def program(page):
    return "\n".join(block.text for block in blocks(page, "") if block.language == "python" and not block.file)


def run(*arguments):
    checked = [sys.executable, "-m", "aclnn_gpu", "run", "--check", "--"]
    done = subprocess.run([*checked, sys.executable, *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def is_run(page, block, earlier, later):
    if block.runner not in RUNNERS:
        return False
    if RUNNERS[block.runner].endswith(".sh") and page.name not in (ROOT / RUNNERS[block.runner]).read_text():
        return False
    if block.runner == "ci":
        lines = [line.strip() for line in (ROOT / RUNNERS["ci"]).read_text().splitlines()]
        return all(line.partition("#")[0].strip() in lines for line in block.text.splitlines())
    if block.file:
        name = block.file.partition("/")[0]
        return any(name in other.commands.split() for other in later if other.runner == block.runner and not other.file)
    if block.language == "text":
        is_compared = block.runner in ("", "npu", "triton")
        return is_compared and [(other.language, other.runner) for other in earlier[-1:]] == [("sh", block.runner)]
    if block.language in ("py", "toml"):
        folders = (Path(aclnn_gpu.__file__).parent, ROOT / "tests", ROOT / "tools")
        sources = [path.read_text() for folder in folders for path in folder.rglob(f"*.{block.language}")]
        excerpts = block.text.split("\n\n") if block.language == "toml" else [block.text]
        return all(any(excerpt.strip() in source for source in sources) for excerpt in excerpts)
    if block.language == "yaml":
        return 0 < block.text.count("run:") == block.commands.count("\n")
    return block.language == "sh" or (block.language, block.runner) == ("python", "")


def unrun(page):
    found = blocks(page)
    return [block.text for k, block in enumerate(found) if not is_run(page, block, found[:k], found[k + 1 :])]


@on_each(PAGES)
def test_something_runs_each_block(page):
    assert not unrun(page)


@pytest.mark.parametrize(
    "fenced",
    [
        "```\nls\n```",
        "```bash\nls\n```",
        "```sh nobody\nls\n```",
        "```sh ci\nmake nothing\n```",
        "```cpp main.cpp\nint main() {}\n```",
        "```python npu\npass\n```",
        "```text\nok\n```",
        "```py\nfirst()\nsecond()\n```",
        "```sh install\nls\n```",
        "```yaml\n- run: |\n    ls\n```",
    ],
)
def test_a_block_that_nothing_runs_is_noticed(tmp_path, fenced):
    (page := tmp_path / "page.md").write_text(fenced)
    assert unrun(page)


def test_the_job_for_llama_cpp_is_what_we_run(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/llama")
    from building import NEEDED_OPTIONS
    from suite import LEFT_OUT

    page, options = (ROOT / "docs/llama-cpp.md").read_text(), [f"-D{name}={x}" for name, x in NEEDED_OPTIONS.items()]
    assert f"cmake -B build {' '.join(options)}\n" in page and f"LEFT_OUT: '{LEFT_OUT}'\n" in page


@pytest.mark.backend("cpu")
@on_each(pages_with_commands(""))
def test_the_commands_on_a_page(page, tmp_path):
    follow(page, "", tmp_path)


@on_each(list(filter(program, PAGES)))
def test_the_code_on_a_page(page):
    run("-c", program(page))


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example):
    if "torch" in example.read_text():
        pytest.importorskip("torch")
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=localhost:0",
    ]
    run(*torchrun * (example.stem == "data_parallel"), example)


@on_each(PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], name


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
