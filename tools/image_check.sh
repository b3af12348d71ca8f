#!/usr/bin/env bash
# Builds and runs targets of the Dockerfile with no Docker engine and no registry: buildah, on a base image from
# debootstrap. It needs root on Debian, and installs those two. pip must find PyTorch's CPU build.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v buildah >/dev/null || ! command -v debootstrap >/dev/null; then
    apt-get update -qq
    apt-get install -qq -y --no-install-recommends buildah debootstrap >/dev/null
fi

work=$(mktemp -d)
chmod 755 "$work"
export BUILDAH_ISOLATION=chroot
b() { buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }
trap 'b rm --all >/dev/null; rm -rf --one-file-system "$work"' EXIT

debootstrap --variant=minbase --include=ca-certificates bookworm "$work/rootfs" >/dev/null
base=$(b from scratch)
b add --quiet "$base" "$work/rootfs" /
b commit --quiet --rm "$base" localhost/base

# An index with the one wheel, as the build cannot see how pip is set up here.
python3 -m pip download --quiet --no-deps --dest "$work/index/torch" "$(grep -om1 'torch==[0-9.]*' pyproject.toml)"
(cd "$work/index/torch" && printf '<!DOCTYPE html><a href="%s">torch</a>\n' *.whl >index.html)

# The manual's commands, for a user whom the image does not know.
stranger=12345
id() { echo "$stranger"; }
docker() { "docker_$1" "${@:2}"; }

docker_build() {
    # The build trusts what this machine trusts. The mounts leave nothing in the image.
    local certificates=/etc/ssl/certs/ca-certificates.crt
    b build --quiet --pull-never --target "$target" --build-arg BASE_IMAGE=localhost/base \
        --volume "$certificates:$certificates:ro" --volume "$work/index:/index:ro" "$@"
    b images aclnn-gpu
    b from --pull-never --name aclnn-gpu aclnn-gpu >/dev/null  # one for all runs, as each is a whole copy
}

docker_run() {
    local options=(--env HOME=/usr)
    while [ "$1" != aclnn-gpu ]; do
        [ "$1" = --rm ] || options+=("${1/#kernels:/$work/kernels:}")
        shift
    done
    b run "${options[@]}" aclnn-gpu -- "${@:2}"
}

mkdir "$work/clone" "$work/kernels"
tar --exclude-vcs --exclude='.venv*' --exclude=build -c . | tar -C "$work/clone" -x
chown -R "$stranger" "$work/clone" "$work/kernels"
cd "$work/clone"
TORCH_CPU_INDEX=file:///index

for target in "${@:-cpu}"; do
    if [ "$target" = test ]; then
        docker build --build-arg CUDA=cuda12-minimal --tag aclnn-gpu .
    else
        commands=$(python3 tests/manual.py docker docs/ci.md)
        eval "$commands"
    fi
    read -ra default_command < <(b inspect --type image --format '{{range .OCIv1.Config.Cmd}}{{.}} {{end}}{{println}}' aclnn-gpu)
    docker run --user "$stranger" aclnn-gpu "${default_command[@]}"
    test "$(docker run aclnn-gpu id -u)" != 0
    docker run aclnn-gpu sh -c 'npu-smi info && msprof --help' >/dev/null
    has_triton=$(docker run aclnn-gpu python -c 'import importlib.util as u; print(bool(u.find_spec("triton")))')
    test "$has_triton" = "$([ "$target" = cpu ] && echo False || echo True)"
    b rm aclnn-gpu >/dev/null
    b rmi aclnn-gpu >/dev/null
    rm -rf examples/c/build
    echo "The $target image works."
done
