#!/usr/bin/env bash
# Installs the project outside the checkout, from a wheel that is built from the sdist, and then from a git URL. With no
# extras, each must run the demo and write an SDK. The first argument is the Python to try.
#
# The second, if any, is a virtual environment that has torch_npu, from which that is borrowed, as installing it is slow.
# Each must then run a script on it too, and so must the manual's recipes for installing.
set -euo pipefail
python=${1:-python3}
lender=${2:+$(realpath "$2"/lib/python*/site-packages)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
source=$work/project/aclnn-gpu
mkdir -p "$source"
tar -C "$(dirname "$0")/.." --exclude-vcs --exclude='.venv*' --exclude=build --exclude='*.egg-info' -c . |
    tar -C "$source" -x
cd "$work"
unset PYTHONPATH ASCEND_HOME_PATH

lend() { echo "$lender" >"$(echo "$1"/lib/python*/site-packages)/lent.pth"; }

git -C "$source" init --quiet
git -C "$source" add --all
git -C "$source" -c user.name=check -c user.email=check@localhost commit --quiet --message=check
"$python" -m venv venv
. venv/bin/activate
pip install --quiet build twine
python -m build --outdir dist "$source" >/dev/null
twine check --strict dist/*
cp "$source/examples/npu/train.py" .

for origin in dist/*.whl "git+file://$source"; do
    pip install --quiet "$origin"
    aclnn-gpu demo
    npu-smi info >/dev/null
    aclnn-gpu sdk sdk
    test -f venv/lib/python*/site-packages/aclnn_gpu/py.typed
    test "$(xargs <venv/lib/python*/site-packages/aclnn_gpu-*/top_level.txt)" = "aclnn_gpu aclnn_gpu_autoload"
    if [ "$lender" ]; then
        lend venv
        python train.py
        rm venv/lib/python*/site-packages/lent.pth
    fi
    pip uninstall --quiet --yes aclnn-gpu
    test -z "$(python -c pass 2>&1)"
done

if [ "$lender" ]; then
    follow() { commands=$(python "$source/tests/manual.py" install "$1") && PIP_QUIET=1 bash -ec "$commands"; }
    lend venv
    (cd project && follow docs/ci.md)
    cd "$source"
    python -m venv .venv-npu
    lend .venv-npu
    follow README.md
fi
