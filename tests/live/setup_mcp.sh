#!/bin/sh
# Put the official MCP servers where the live tests look for them. Does only what is missing.
# The git server comes with the `live` extra.
# With the argument `conformance`, also the official conformance suite, which needs Node 22.
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
live=${TIERCRON_LIVE_DIR:-$root/.live}
mkdir -p "$live"

oldest=20
packages="@modelcontextprotocol/server-filesystem@2026.8.31 @modelcontextprotocol/server-everything@2026.8.31"
last=mcp-server-everything
if [ "${1:-}" = conformance ]; then
    oldest=22 packages="$packages @modelcontextprotocol/conformance@0.1.16" last=conformance
fi

PATH="$live/node/bin:$PATH"
if ! command -v npm >/dev/null || ! node -e "process.exit(+(parseInt(process.versions.node) < $oldest))"; then
    installer=$(command -v micromamba || command -v conda) || {
        echo "Put Node $oldest or later on PATH, or install micromamba or conda to fetch it." >&2
        exit 1
    }
    rm -rf "$live/node"
    "$installer" create --yes --quiet --prefix "$live/node" \
        --override-channels --channel conda-forge nodejs=22
    hash -r
fi

if [ ! -x "$live/mcp/node_modules/.bin/$last" ]; then
    # shellcheck disable=SC2086
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$live/mcp" $packages
fi
