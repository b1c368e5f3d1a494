#!/bin/sh
# Put llama.cpp and two small models where the live tests look for them. Does only what is missing.
# The Python that runs it ($PYTHON, else the checkout's .venv) needs the `live` extra.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
root=$(dirname "$(dirname "$here")")
live=${TIERCRON_LIVE_DIR:-$root/.live}
python=${PYTHON:-$root/.venv/bin/python}
command -v "$python" >/dev/null || python=python3
mkdir -p "$live"

if ! command -v llama-server >/dev/null && [ ! -x "$live/llama/bin/llama-server" ]; then
    installer=$(command -v micromamba || command -v conda) || {
        echo "Put llama-server on PATH, or install micromamba or conda to fetch it." >&2
        exit 1
    }
    rm -rf "$live/llama"
    "$installer" create --yes --quiet --prefix "$live/llama" \
        --override-channels --channel conda-forge 'llama.cpp=*=cpu*'
fi

convert() {
    [ ! -f "$live/$2.gguf" ] || return 0
    "$python" "$here/convert.py" "$1" "$live/$2.part"
    mv "$live/$2.part" "$live/$2.gguf"
}

convert HuggingFaceTB/SmolLM2-135M-Instruct model
convert HuggingFaceTB/SmolLM2-360M-Instruct agent
