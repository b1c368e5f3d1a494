"""Where a plugin written for Hermes keeps its files."""

import os
import sys
from pathlib import Path


def get_hermes_home() -> Path:
    if chosen := os.environ.get("HERMES_HOME"):
        return Path(chosen)
    state = Path(sys.orig_argv[-2], "state")  # A plugin's process is given the home and its file.
    for folder in state, state / "plugins":
        folder.mkdir(mode=0o700, exist_ok=True)
    return state / "plugins"


def display_hermes_home() -> str:
    return str(get_hermes_home())
