"""A plugin's process, and the server that it was forked from, do not outlive tiercron."""

import gzip
import subprocess
from pathlib import Path

import pytest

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


LEAVES_FILES_OPEN = """
import atexit, gzip, os, pathlib, typing
class Saver:
    def __del__(self):
        os.write(os.open("deleted", os.O_WRONLY | os.O_CREAT), b"kept")
SAVER, PLAIN, PACKED = Saver(), open("plain", "w"), gzip.open("packed", "wt")
def register(ctx):
    def write(cached):
        PLAIN.write("kept")
        PACKED.write("kept")
        atexit.register(pathlib.Path("at-exit").write_text, "kept")
        if cached:
            typing.Optional[Saver]
    ctx.register_command("write", write)
"""


@pytest.mark.parametrize("cached", ["", "yes"])
def test_what_a_plugin_has_left_open_is_written_when_it_ends(folder, cached):
    folder.write("plugins/write.py", LEAVES_FILES_OPEN)
    folder.cli("call", "write", cached)
    assert [(folder.root / name).read_text() for name in ("plain", "at-exit")] == ["kept"] * 2
    if not cached:  # Python ends the objects of a module that a cache holds in no useful order.
        assert gzip.decompress((folder.root / "packed").read_bytes()) == b"kept"
        assert (folder.root / "deleted").read_text() == "kept"
