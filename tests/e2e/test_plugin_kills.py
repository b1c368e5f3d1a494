"""A plugin's process, and the server that it was forked from, do not outlive tiercron."""

import subprocess
from pathlib import Path

from tests.support.homes import until

PLUGIN = """
import os, subprocess, time
def register(ctx):
    def hang(args):
        subprocess.Popen(["sh", "-c", "echo $$ > started; sleep 300"])
        time.sleep(300)
    ctx.register_command("hang", hang)
"""


def working_in(root):
    """The processes whose current folder this is."""
    found = []
    for link in Path("/proc").glob("[0-9]*"):
        try:
            found += [link.name] * ((link / "cwd").readlink() == root.resolve())
        except OSError:
            continue
    return found


def test_a_kill_leaves_no_process_of_a_plugin(folder):
    folder.write("plugins/hang.py", PLUGIN)
    with subprocess.Popen(folder.argv("call", "hang"), env=folder.environ) as command:
        try:
            until((folder.root / "started").exists)
            assert len(working_in(folder.root)) >= 3
        finally:
            command.kill()
    until(lambda: not working_in(folder.root))
