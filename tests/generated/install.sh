#!/usr/bin/env bash
# Installs the two client generators in .cache/generators. It needs npm, and .venv from `make venv`.
# They stay out of .venv, where their limits on typer and ruff would hold back the project's.
set -euo pipefail
cd "$(dirname "$0")"
root=$PWD/../..
target=$root/.cache/generators
export UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS:-true}

"$root/.venv/bin/uv" venv --quiet --allow-existing --python "$root/.venv/bin/python" "$target"
"$root/.venv/bin/uv" pip sync --quiet --python "$target/bin/python" requirements.txt
cp package.json package-lock.json "$target"
npm ci --prefix "$target" --ignore-scripts --no-audit --no-fund --loglevel error
