#!/usr/bin/env bash
# Runs a slice of tests/npu beside PyPI's PyTorch, which is the CUDA build, for each release named; by default, all.
# Each needs an environment of about 6 GB, which is removed afterwards. PYTHON chooses the interpreter.
# If SIMULATOR is a command that stands in for a GPU, a real model also runs on the CUDA back end under it.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A pairs=(  # torch, then torch-npu
    [2.7]="2.7.1 2.7.1.post11"
    [2.10]="2.10.0 2.10.0.post7"
    [2.11]="2.11.0 2.11.0.post3"
    [2.13]="2.13.0 2.13.0"
    [2.14]="2.14.1 2.14.0"
    [2.15]="2.15.0 2.15.0.post1"
)
slice=(tests/npu/test_{installations,devices,tensors,layers,optimisers}.py)
for name in calls_that_wait_with_the_gil_held torch_compile_does_not_trace_us_after_a_graph_break the_example; do
    slice+=("tests/npu/test_programs.py::test_$name")
done
[ $# -gt 0 ] || set -- $(printf '%s\n' "${!pairs[@]}" | sort -V)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
failed=()
for release; do
    read -r torch wheel <<<"${pairs[$release]:?is not one of ${!pairs[*]}}"
    "${PYTHON:-python3}" -m venv --clear "$work"
    python=$work/bin/python
    # Three equals signs leave out the CPU build. Older wheels of torch-npu ask for that by name, hence --no-deps.
    "$python" -m pip install --quiet --editable ".[test]" "torch===$torch" torchvision transformers pyyaml
    "$python" -m pip install --quiet --no-deps "torch-npu==$wheel"
    "$python" -m pytest -q -n 2 --dist worksteal "${slice[@]}" || failed+=("$release")
    if [ "${SIMULATOR:-}" ]; then
        ACLNN_GPU_BACKEND=cuda $SIMULATOR "$python" examples/npu/sample.py || failed+=("$release on the simulator")
    fi
done
echo "Tried: $*. Failed: ${failed[*]:-none}."
[ ${#failed[@]} = 0 ]
