#!/usr/bin/env bash
# Installs the project, with no extras and outside the checkout, from a wheel that is built from the sdist, and then
# from a git URL. Each must run the demo and write an SDK. The argument is the Python to try.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source"
tar -C "$(dirname "$0")/.." --exclude-vcs --exclude='.venv*' --exclude=build --exclude='*.egg-info' -c . |
    tar -C "$work/source" -x
cd "$work"
unset PYTHONPATH

git -C source init --quiet
git -C source add --all
git -C source -c user.name=check -c user.email=check@localhost commit --quiet --message=check
"${1:-python3}" -m venv venv
venv/bin/pip install --quiet build twine
venv/bin/python -m build --outdir dist source >/dev/null
venv/bin/twine check --strict dist/*

for origin in dist/*.whl "git+file://$work/source"; do
    venv/bin/pip install --quiet "$origin"
    venv/bin/aclnn-gpu demo
    venv/bin/aclnn-gpu sdk sdk
    test -f venv/lib/python*/site-packages/aclnn_gpu/py.typed
    test "$(cat venv/lib/python*/site-packages/aclnn_gpu-*/top_level.txt)" = aclnn_gpu
    venv/bin/pip uninstall --quiet --yes aclnn-gpu
done
