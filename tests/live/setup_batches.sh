#!/bin/sh
# Put llmock, a server with batch APIs, in an environment of its own. Does only what is missing.
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
live=${TIERCRON_LIVE_DIR:-$root/.live}
python=${PYTHON:-$root/.venv/bin/python}

if [ ! -x "$live/llmock/bin/llmock" ]; then
    "$python" -m venv --without-pip "$live/llmock"
    "$python" -m pip --python "$live/llmock/bin/python" install --quiet --no-compile llmock==0.2.2
fi
