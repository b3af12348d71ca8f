"""Runs test-backend-ops, less the cases that llama.cpp itself gets wrong. docs/llama-cpp.md explains those."""

import csv
import re
import sys
from collections import Counter
from pathlib import Path

from building import SUITE, output_of, run

# Patterns of parameters, since the suite can leave nothing out by its name.
_FAULTS = {
    "SET_ROWS": r"type_src=f16,type_dst=f32,type_idx",
    "GET_ROWS": r"type=q8_0,n=.*vs0=1",
    "CONCAT": r"type=q\w+,ne_a=.*,ne_b_d=",
    "POOL_2D": r"pool_type=max,type_input=f32,.*k1=.*(p0=1|p1=1)",
    "GROUP_NORM": r"type=f32,ne=.*,num_groups=",
    "MUL_MAT_ID": r"type_a=q8_0,.*amax=100000",
}
# These pass, unless earlier cases have left the back end's caches for rotary embedding stale.
_NEED_FRESH_CACHES = (r"ne=\[128,4,7,2\].*rope=1", r"type=f32,ne_a=\[(256|512),8,512,1\],n_dims=(256|128),mode=2,")
LEFT_OUT = "|".join([*_FAULTS.values(), *_NEED_FRESH_CACHES])
_USUAL = f"^(?!{LEFT_OUT})"

# What a dense Llama or a mixture of experts needs, in small sizes.
_SLICE_OPERATORS = "^MUL_MAT$,^MUL_MAT_ID$,^FLASH_ATTN_EXT$,^ROPE$,^RMS_NORM$,^SOFT_MAX$,^SWIGLU$,^GET_ROWS$"
_SLICE = (
    r"type_a=(f16|q8_0|q4_0),type_b=f32,(m=16,n=(1|4|16),k=256,|n_mats=4,n_used=2,b=0,m=512,n=1,)",
    r"hsk=64,hsv=64,nh=4,nr23=\[4,1\],kv=512,nb=(1|3),",
    r"type=f32,ne_a=\[128,32,2,1\].*fs=1.0+,ef=0.0+,",
    r"type=f32,ne(_a)?=\[(64,5,4,3|16,16,1,1|128,2,2,2)\]|type=q8_0,n=256,",
)


def _passes(tree: Path, name: str, *filters: str, runner: tuple[str, ...] = (), **variables: object) -> bool:
    done = run(*runner, "stdbuf", "-oL", tree / "bin" / SUITE, "-b", "CANN0", *filters, **variables)
    (log := tree / f"suite-{name}.log").write_text(done.stdout + done.stderr)
    counts = Counter(re.findall(r"\): \S*(OK|FAIL)", done.stdout))
    if done.returncode:
        print(*(line for line in done.stdout.splitlines() if "FAIL" in line), done.stderr[-3000:], sep="\n")
    print(f"{SUITE}, {name}: {counts['OK']} passed, {counts['FAIL']} failed, status {done.returncode}; see {log}")
    return counts["OK"] > 0 and not done.returncode


def passes(tree: Path) -> bool:
    return _passes(tree, "usual", "-p", _USUAL) & _passes(tree, "fresh", "-p", f"^({'|'.join(_NEED_FRESH_CACHES)})")


def slice_passes(tree: Path) -> bool:
    filters = ("-o", _SLICE_OPERATORS, "-p", f"{_USUAL}({'|'.join(_SLICE)})")
    checked = (sys.executable, "-m", "aclnn_gpu", "run", "--check", "--")
    return _passes(tree, "checked", *filters, runner=checked) & _passes(
        tree, "graphs", *filters, GGML_CANN_ACL_GRAPH="on"
    )


def faults_remain(tree: Path) -> bool:
    """Runs the first case of each, which must still fail."""
    program = tree / "bin" / SUITE
    table = output_of(program, "support", "-b", "CANN0", "--output", "csv").splitlines()
    claimed = [(row["op_name"], row["op_params"]) for row in csv.DictReader(table) if row["supported"] == "1"]
    statuses = []
    for operator, pattern in _FAULTS.items():
        cases = [f"{name}({parameters})" for name, parameters in claimed if re.match(pattern, parameters)]
        assert all(case.startswith(f"{operator}(") for case in cases), f"{pattern} leaves out other operators too"
        done = run(program, "-b", "CANN0", "-o", cases[0])
        reason = re.search(rf"CANN error: .{{,120}}|\[{operator}\] .*?(?=  )", done.stdout + done.stderr)
        print(f"{len(cases)} left out, such as {cases[0]}: {reason[0] if reason else 'it passes'}")
        statuses.append(done.returncode)
    return all(statuses)
