#!/usr/bin/env bash
# Builds and runs targets of the Dockerfile with no Docker engine and no registry: buildah, on a base image from
# debootstrap. It needs root on Debian, and installs those two.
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

# The build trusts what this machine trusts. The mount leaves nothing in the image.
certificates=/etc/ssl/certs/ca-certificates.crt
for target in "${@:-cpu}"; do
    b build --quiet --pull-never --target "$target" --build-arg BASE_IMAGE=localhost/base \
        --volume "$certificates:$certificates:ro" --tag "localhost/$target" .
    b images "localhost/$target"
    container=$(b from --pull-never "localhost/$target")
    read -ra default_command < <(b inspect --type image --format '{{range .OCIv1.Config.Cmd}}{{.}} {{end}}{{println}}' "localhost/$target")

    test "$(b run "$container" -- id -u)" != 0
    stranger=(--user 12345:12345 --env HOME=/usr)
    b run "${stranger[@]}" "$container" -- "${default_command[@]}"
    b run "${stranger[@]}" --volume "$PWD/examples/c:/project:ro" "$container" -- make -s -j2 BUILD=/tmp/build
    has_triton=$(b run "$container" -- python -c 'import importlib.util as u; print(bool(u.find_spec("triton")))')
    test "$has_triton" = "$([ "$target" = cpu ] && echo False || echo True)"
    b rm "$container" >/dev/null
    b rmi "localhost/$target" >/dev/null
    echo "The $target image works."
done
