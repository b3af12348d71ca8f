"""The tool that runs the vendor's samples, on a repository that is made up."""

import pytest

from tools.samples.__main__ import main

pytestmark = [pytest.mark.slow, pytest.mark.backend("cpu")]

PROGRAM = """#include <stdio.h>
#include "acl/acl.h"
#include "aclnnop/level2/aclnn_abs.h"
int main() {
    int64_t shape = 0;
    uint64_t size;
    aclOpExecutor *executor;
    aclInit(nullptr), aclrtSetDevice(0);
    aclTensor *x = aclCreateTensor(&shape, 1, ACL_FLOAT, &shape, 0, ACL_FORMAT_ND, &shape, 1, nullptr);
    aclnnAbsGetWorkspaceSize(x, x, &size, &executor);
    puts("1 passed, 0 failed");
}
"""
DECLARATION = "aclnnStatus aclnn{}GetWorkspaceSize({}* self, aclTensor* out, uint64_t* size, aclOpExecutor** executor);"
FILES = {
    "test_aclnn_good.cpp": PROGRAM,
    "aclnnAbs.md": f"# Abs\n```Cpp\n// The same program\n{PROGRAM}```\n",
    "test_aclnn_careless.cpp": PROGRAM.replace("(x, x,", "(x, nullptr,"),
    "test_aclnn_complaining.cpp": PROGRAM.replace("0 failed", "10 failed"),
    "test_aclnn_missing.cpp": PROGRAM.replace("aclnnAbs", "aclnnLevitate"),
    "test_aclnn_reaching.cpp": PROGRAM.replace("puts", "system"),
    "test_aclnn_internals.cpp": "TEST(abs, shapes) {}",
    "experimental/test_aclnn_theirs.cpp": PROGRAM,
    "aclnn_abs.h": DECLARATION.format("Abs", "const aclTensor"),
    "aclnn_negate.h": DECLARATION.format("Neg", "aclTensor"),
}


def test_programs_and_signatures_are_judged(sdk, tmp_path, capsys):
    for name, text in FILES.items():
        (path := tmp_path / "ops" / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
    (page := tmp_path / "page.md").write_text("<!-- samples -->\n<!-- end -->\n")
    assert main([f"{tmp_path}/ops", f"--folder={tmp_path}/build", f"--sdk={sdk.root}", f"--page={page}"])

    assert page.read_text().splitlines()[3:9] == [
        "| Programs | 6 | 6 | 5 |",
        "| Runs | 2 | 2 | 1 |",
        "| Needs files, sockets or other programs | 1 | 1 | 1 |",
        "| Needs another operator that we lack | 1 | 1 | 1 |",
        "| Makes a call that we refuse | 1 | 1 | 1 |",
        "| Prints a failure, or exits with one | 1 | 1 | 1 |",
    ]
    assert [line for line in capsys.readouterr().out.splitlines() if line.startswith("aclnn")] == [
        "aclnnNeg: `const aclTensor *self` stands for `aclTensor *self`",
        "aclnnNeg: aclnnop/aclnn_negate.h does not declare it",
    ]


@pytest.mark.parametrize("name", ["test_aclnn_good.cpp", "test_aclnn_careless.cpp"])
def test_a_slice_fails_if_its_programs_do(sdk, tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    assert main([str(tmp_path), f"--folder={tmp_path}/build", f"--sdk={sdk.root}", "--most=1"]) == ("careless" in name)
