#!/bin/bash
# Builds the Dockerfile with buildah, then verifies, signs and loads a program through the image.
# It needs root, buildah, debootstrap, binutils, curl and python3, but no engine and no registry.
set -euo pipefail
cd "$(dirname "$0")/.."

for tool in buildah debootstrap as curl python3; do
    command -v "$tool" >/dev/null || { echo "$0: $tool is not installed" >&2; exit 2; }
done
[ "$(id -u)" = 0 ] || { echo "$0: debootstrap and chroot need root" >&2; exit 2; }

cache=$PWD/.cache/image
work=$(mktemp -d)
server=
storage=(--storage-driver vfs --root "$work/store" --runroot "$work/run")
buildah() { command buildah "${storage[@]}" "$@"; }
trap '[ -z "$server" ] || kill "$server" || true; wait; rm -rf --one-file-system "$work"' EXIT
step() { printf '\n== %s\n' "$*"; }
expect() { grep -o -- "$1" || { echo "$0: expected to see: $1" >&2; exit 1; }; }

step "A base image from debootstrap"
if [ ! -f "$cache/base.tar" ]; then
    debootstrap --variant=minbase bookworm "$work/base" >"$work/debootstrap.log"
    rm -f "$work"/base/var/cache/apt/archives/*.deb
    # The build reaches the package indexes as this machine does, behind a proxy too.
    for setting in /usr/local/share/ca-certificates /etc/pip.conf; do
        [ ! -e "$setting" ] || cp -r --parents "$setting" "$work/base"
    done
    mkdir -p "$cache"
    tar -C "$work/base" -cf "$cache/base.partial" .
    mv "$cache/base.partial" "$cache/base.tar"
fi
base=$(buildah from scratch)
buildah add --quiet "$base" "$cache/base.tar" /
buildah commit --quiet --rm "$base" localhost/base >/dev/null

step "The image"
buildah bud --isolation chroot --pull-never --build-arg BASE=localhost/base -t localhost/occlum .
container=$(buildah from --pull-never localhost/occlum)

install -d -o 10001 -g 10001 "$work/files" "$work/data"
run=(run --isolation chroot -v "$work/files:/files" -v "$work/data:/data" --workingdir /files)
inside() { buildah "${run[@]}" "$@"; }
status_of() { inside "$container" sh -c '"$@"; echo "status $?"' sh "$@"; }
python3 - "$work/files" <<'PYTHON'
import pathlib, sys
from tests.support import elf

EXIT_42 = """
    mov %rsp,%rsi
    confine rsi,esi
1:  mov (%rsi),%rax
    add $8,%rsi
    cmp $48,%rax        # the auxiliary vector's entry for the gate
    jne 1b
    mov (%rsi),%r10
    mov $231,%eax       # exit_group
    mov $42,%edi
    cfi_guard r10,r10d
    call *%r10
    cfi_label
"""
for name, code in {"good.elf": EXIT_42, "bad.elf": "syscall"}.items():
    path = pathlib.Path(sys.argv[1], name)
    path.write_bytes(elf.build(code, "gs"))
    path.chmod(0o644)
PYTHON

step "The commands, as a user with no privileges and no compiler"
inside "$container" id -u | expect '^10001$'
inside "$container" sh -c '! command -v cc && ! command -v cargo'
inside "$container" occlum-verify good.elf | expect approved
status_of occlum-verify bad.elf | expect '^status 1$'
inside "$container" occlum-key new release

step "The service, on loopback"
token=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
env buildah "${storage[@]}" "${run[@]}" -e "OCCLUM_SERVE_TOKEN=$token" "$container" \
    occlum-serve --host 127.0.0.1 --port 0 --workers 1 --key release.key \
    >"$work/serve.log" 2>&1 &
server=$!
for _ in $(seq 600); do
    url=$(grep -o 'http://127.0.0.1:[0-9]*' "$work/serve.log") && break
    kill -0 "$server" || { cat "$work/serve.log" >&2; exit 1; }
    sleep 0.2
done
ask() { curl -sSf --noproxy '*' -H "Authorization: Bearer $token" "$@"; }
ask "$url/static/page.js" >/dev/null
ask --data-binary "@$work/files/good.elf" "$url/v1/verify" | expect '"verdict": "approved"'
ask --data-binary "@$work/files/bad.elf" "$url/v1/verify" | expect forbidden-instruction
ask "$url/v1/keys" >"$work/files/trust"
inside -e "OCCLUM_VERIFY_TOKEN=$token" "$container" \
    occlum-verify --remote "$url" good.elf --sign remote -o good.signed

step "The loader"
status_of occlum-load --trust trust good.signed | expect '^status 42$'
status_of occlum-load --trust trust good.elf | expect '^status 126$'

step "SIGTERM"
service=$server # buildah does not pass signals on: go down its line of children
while [ "$(cat "/proc/$service/comm")" != occlum-serve ]; do
    service=$(cat "/proc/$service"/task/*/children | awk '{print $1; exit}')
done
kill "$service"
wait "$server"
server=
expect "INFO stopped" <"$work/serve.log"
echo "The image works: $(buildah images --format '{{.Size}}' localhost/occlum)"
