#!/usr/bin/env bash
# Runs LocalStack's EC2 and STS on 127.0.0.1 without Docker, seeded by ready.d, until it is stopped.
#
#   localstack/start.sh [PORT]      the default is 4566
#
# The first run installs it in .cache/localstack. It needs Python 3.12 or later: LOCALSTACK_PYTHON,
# or one on PATH, or else conda-forge's through micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

port=${1:-4566}
url=http://127.0.0.1:$port
# The last release that needs no account. The date fixes the versions of all that it depends on.
version=4.14.0
released=2026-02-27
cache=$PWD/.cache/localstack
venv=$cache/$version

fail() {
    echo "localstack/start.sh: $*" >&2
    exit 1
}

find_python() {
    local each
    for each in ${LOCALSTACK_PYTHON:+"$LOCALSTACK_PYTHON"} "$cache/python/bin/python" python3.{12,13} python3; do
        if "$each" -c 'import sys; sys.version_info < (3, 12) and sys.exit(1); print(sys.executable)' 2>/dev/null; then
            return
        fi
    done
    command -v micromamba >/dev/null \
        || fail "needs Python 3.12 or later; set LOCALSTACK_PYTHON, or install micromamba"
    micromamba create --quiet --yes --prefix "$cache/python" --channel conda-forge python=3.12 >&2 \
        || fail "micromamba could not install Python 3.12"
    echo "$cache/python/bin/python"
}

install() {
    local python
    python=$(find_python)
    make --silent venv
    export UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS:-true}
    .venv/bin/uv venv --quiet --allow-existing --python "$python" "$venv"
    .venv/bin/uv pip install --quiet --python "$venv/bin/python" --only-binary :all: \
        --exclude-newer "$released" "localstack-core[base-runtime]==$version" 'moto-ext[ec2]'
    touch "$venv/installed"
}

# Left to itself LocalStack listens on every address, and looks for Docker and for its vendor.
launch() {
    cd "$root"
    exec env -i PATH="$venv/bin:/usr/bin:/bin" HOME="$root/home" FILESYSTEM_ROOT="$root" \
        SERVICES=ec2,sts LOCALSTACK_HOST="localhost:$port" GATEWAY_LISTEN="127.0.0.1:$port" \
        GATEWAY_SERVER=hypercorn DNS_ADDRESS=0 AWS_EC2_METADATA_DISABLED=true \
        DISABLE_EVENTS=1 SKIP_SSL_CERT_DOWNLOAD=1 SKIP_INFRA_DOWNLOADS=1 \
        API_ENDPOINT="$url/_off" ANALYTICS_API="$url/_off" \
        OVERRIDE_IN_DOCKER=0 DOCKER_BRIDGE_IP=127.0.0.1 DOCKER_CMD=/bin/false \
        "$venv/bin/python" -m localstack.runtime.main
}

[[ $# -le 1 && $port =~ ^[1-9][0-9]{0,4}$ && $port -le 65535 ]] || fail "usage: localstack/start.sh [PORT]"
[[ -e $venv/installed ]] || install
"$venv/bin/python" -c 'import socket, sys; socket.create_server(("127.0.0.1", int(sys.argv[1])))' \
    "$port" 2>/dev/null || fail "cannot listen on port $port; give another as the argument"

root=$(mktemp -d)
mkdir -p "$root/home" "$root/etc/localstack/init"
cp -R localstack/ready.d "$root/etc/localstack/init/"
# It keeps nothing, and it does not always end on SIGTERM.
trap '{ kill -KILL $(jobs -p); wait; } 2>/dev/null || true; rm -rf "$root"' EXIT
trap 'exit 0' INT TERM HUP
launch &
server=$!
tries=0

until "$venv/bin/python" localstack/seeded.py "$url" 2>"$root/why"; do
    kill -0 "$server" 2>/dev/null || fail "LocalStack ended before it was ready"
    ((++tries < 180)) || fail "gave up waiting: $(cat "$root/why")"
    sleep 1
done
echo "LocalStack is seeded and ready at $url"
wait "$server"
