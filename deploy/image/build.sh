#!/bin/sh
# `make image`: builds deploy/Dockerfile with the example plug-in, and runs check.sh in the result.
set -eu
cd "$(dirname "$0")/../.."
set -- --file deploy/Dockerfile --tag cltheory:check --build-arg PLUGINS=./examples/plugin .
check=$(cat deploy/image/check.sh)

if docker info >/dev/null 2>&1; then
  docker build --build-arg "TORCH=${TORCH:-cpu}" "$@"
  exec docker run --rm --init --network none --cap-drop ALL --shm-size 1g cltheory:check sh -c "$check"
fi

PATH=$PATH:/usr/sbin
for program in buildah debootstrap ip; do
  if [ "$(id -u)" != 0 ] || ! command -v $program >/dev/null; then
    echo "error: with no Docker engine, this needs root, buildah, debootstrap and iproute2" >&2
    exit 1
  fi
done
umask 022
work=$(mktemp -d "${TMPDIR:-/var/tmp}/cltheory-image.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
trap 'exit 130' INT TERM
buildah="buildah --root $work/root --runroot $work/run --storage-driver vfs"

# Debian with its own Python stands in for the Python image. Its pip trusts what this machine does.
base=$($buildah from scratch)
root=$($buildah mount "$base")
debootstrap --variant=minbase --include=ca-certificates,python3-venv,python-is-python3 bookworm "$root"
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/builder.crt"
$buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
  --env PIP_CERT=/etc/ssl/builder.crt --env SSL_CERT_FILE=/etc/ssl/builder.crt "$base"
$buildah commit --quiet --rm "$base" localhost/python-stand-in

$buildah bud --isolation chroot --pull-never --build-arg BASE=localhost/python-stand-in \
  --build-arg "TORCH=${TORCH:-cuda}" "$@"
$buildah images
container=$($buildah from --pull-never cltheory:check)
unshare --net --pid --fork --kill-child --mount-proc sh -c 'ip link set lo up && exec "$@"' - \
  $buildah run --isolation chroot "$container" sh -c "$check"
