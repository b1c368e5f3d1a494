"""Other programs, each in an environment of its own under .bench/."""

import subprocess
import sys
from functools import cache
from pathlib import Path

BENCH = Path(__file__).parents[2] / ".bench"
SIDES = Path(__file__).with_name("sides")
RELEASED = "31f1f96"
PINS = {
    "peer": "litellm==1.115.1 apscheduler==3.11.4 apprise==2.5.0",
    "curator": "bespokelabs-curator==0.1.31",
    "langgraph": (
        "langgraph==1.3.6 langgraph-checkpoint-sqlite==3.2.0 langchain-openai==1.8.11 "
        "openai[aiohttp]==3.77.0"
    ),
    "hermes": "hermes-agent==0.19.0",
    "profiler": "py-spy",
}


@cache
def programs(name):
    """The environment's bin folder. pip compiles the bytecode of what it installs."""
    root = BENCH / name
    stamp = root / "pins"
    if not stamp.exists() or stamp.read_text() != PINS[name]:
        print(f"Installing {PINS[name]}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", root], check=True)
        subprocess.run([root / "bin/pip", "install", "-q", *PINS[name].split()], check=True)
        stamp.write_text(PINS[name])
    return root / "bin"


@cache
def released():
    """The `tiercron` command of version 0.1.0, with the versions of libraries that it had."""
    root = BENCH / RELEASED
    if not (root / "bin/tiercron").exists():
        print(f"Installing tiercron at {RELEASED}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", root], check=True)
        archive, pins = root / "source.tar.gz", root / "constraints.txt"
        git = ["git", "-C", BENCH.parent]
        subprocess.run([*git, "archive", "-o", archive, RELEASED], check=True)
        pins.write_bytes(subprocess.check_output([*git, "show", f"{RELEASED}:constraints.txt"]))
        subprocess.run([root / "bin/pip", "install", "-q", "-c", pins, archive], check=True)
    return root / "bin/tiercron"
