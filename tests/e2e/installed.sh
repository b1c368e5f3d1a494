#!/bin/sh
# Install from a wheel, then from a git URL. Each install runs a job of each kind, outside the
# checkout, against the simulator's own process.
set -eu

checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
simulator='' daemon=''
trap 'kill $simulator $daemon 2>/dev/null || true; rm -rf "$scratch"' EXIT
cd "$scratch"

wait_for() {
    for _ in $(seq 600); do
        [ -s "$1" ] && return
        sleep 0.1
    done
    echo "$1 was not written" >&2
    cat ./*.log >&2
    exit 1
}

job() {
    printf '%s\nschedule: every 1s\ndeliver: {file: out/%s.txt}\n' "$2" "$1" >"$home/jobs/$1.yaml"
}

delivered() {
    wait_for "$home/out/$1.txt"
    grep -q "$2" "$home/out/$1.txt" || { cat "$home/out/$1.txt" serve.log; exit 1; }
}

works() {
    home=$1
    venv/bin/tiercron demo >demo.log || { cat demo.log; exit 1; }

    echo '[{"name": "read_file", "arguments": {"path": "note.txt"}}, "The note is read."]' >turns.json
    venv/bin/python -m tiercron.drill.simulator --script turns.json >"$home.address" &
    simulator=$!
    wait_for "$home.address"

    venv/bin/tiercron init "$home" --base-url "$(cat "$home.address")/sim/v1" --model m >init.log
    rm "$home"/jobs/*
    mkdir -p "$home/plugins" "$home/notes"
    echo 'Water the plants.' >"$home/notes/note.txt"
    printf 'id,subject\nT1,Crash\nT2,Refund\n' >"$home/tickets.csv"
    cat >"$home/plugins/shout.py" <<'PYTHON'
def register(ctx):
    ctx.register_command("shout", lambda text: ctx.llm.complete(text).text.upper())
PYTHON
    job prompt 'prompt: Say hello.'
    job command 'command: echo hello'
    job plugin 'plugin: shout
args: Say hello.'
    job items 'prompt: "Label {{ item.subject }}"
inputs: {tickets: {file: tickets.csv, key: id}}
for_each: tickets'
    job agent 'prompt: Read the note.
tools: {files: notes}'

    venv/bin/tiercron --home "$home" serve 2>serve.log &
    daemon=$!
    delivered prompt 'Simulated answer'
    delivered command hello
    delivered plugin 'SIMULATED ANSWER'
    delivered items T2
    delivered agent 'The note is read'
    kill $daemon
    wait $daemon
    kill $simulator
    wait $simulator
    simulator='' daemon=''

    run=$(venv/bin/tiercron --home "$home" runs --job agent --status ok --limit 1 --json |
        venv/bin/python -c 'import json, sys; print(json.load(sys.stdin)[0]["id"])')
    venv/bin/tiercron --home "$home" show "$run" | grep -q 'Water the plants'
    echo "from $home: demo works, and serve runs a prompt, a command, a plugin, items and an agent"
}

"$checkout/.venv/bin/python" -m venv venv
pip="venv/bin/python -m pip --quiet"
$pip wheel --no-deps --wheel-dir dist "$checkout"
$pip install --no-compile --constraint "$checkout/constraints.txt" dist/*.whl
works wheel
$pip uninstall --yes tiercron
$pip install --no-deps "git+file://$checkout"
works git
