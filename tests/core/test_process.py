import asyncio
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.processes import alive
from tiercron.core.errors import Failed
from tiercron.core.process import run_command

ENV = {"PATH": os.environ["PATH"]}
SLEEPER = "sleep 300 & echo $! > pid.new; mv pid.new pid"


async def run(folder, command, timeout=60, **more):
    return await run_command(command, cwd=folder, env=ENV, timeout=timeout, **more)


async def started(folder):
    async with asyncio.timeout(30):
        while not (folder / "pid").exists():
            await asyncio.sleep(0.01)
    return (folder / "pid").read_text().strip()


async def is_gone(pid):
    for _ in range(200):
        if not alive(pid):
            return True
        await asyncio.sleep(0.05)
    return False


async def test_stdin_is_passed_whole_and_only_stdout_is_returned(tmp_path):
    text = "\nfirst\n" + "é" * 300_000
    assert await run(tmp_path, "echo noise >&2; cat", stdin=text.encode()) == text


async def test_a_command_need_not_read_its_stdin(tmp_path):
    assert await run(tmp_path, "echo done", stdin=b"x" * 2**21) == "done\n"


async def test_a_failure_keeps_stderr_out_of_its_message(tmp_path):
    with pytest.raises(Failed) as caught:
        await run(tmp_path, "seq 100000 >&2; echo private >&2; exit 7")
    assert str(caught.value) == "the command exited with status 7"
    assert caught.value.output.endswith("100000\nprivate\n")
    assert len(caught.value.output) <= 4000


async def test_a_signal_is_a_failure(tmp_path):
    with pytest.raises(Failed, match="signal 9"):
        await run(tmp_path, "echo partial; kill -9 $$")


async def test_endless_output_is_refused(tmp_path):
    with pytest.raises(Failed, match="20 MiB"):
        await run(tmp_path, "yes")


async def test_a_missing_folder_is_a_failure(tmp_path):
    with pytest.raises(Failed, match="could not be started"):
        await run(tmp_path / "gone", "true")


async def test_a_background_child_neither_hangs_a_command_nor_outlives_it(tmp_path):
    assert await run(tmp_path, f"{SLEEPER}; echo done") == "done\n"
    assert await is_gone(await started(tmp_path))


async def test_a_timeout_leaves_no_child(tmp_path):
    with pytest.raises(Failed, match="did not end within 1s"):
        await run(tmp_path, f"trap '' TERM; {SLEEPER}; wait", timeout=1)
    assert await is_gone(await started(tmp_path))


@pytest.mark.parametrize("wrapper", ["", "timeout 300 "])
async def test_cancelling_leaves_no_child(tmp_path, wrapper):
    if wrapper and not (shutil.which("timeout") and sys.platform == "linux"):
        pytest.skip("only Linux can find a child in a group of its own")
    task = asyncio.create_task(run(tmp_path, f"{wrapper}sh -c '{SLEEPER}; wait'; true"))
    pid = await started(tmp_path)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await is_gone(pid)


async def test_a_daemon_that_keeps_the_pipe_does_not_hang_the_command(tmp_path):
    daemon = "import subprocess as s; print(s.Popen(['sleep', '60'], start_new_session=True).pid)"
    pid = int(await run(tmp_path, f'"{sys.executable}" -c "{daemon}"', timeout=30))
    assert os.getsid(pid) == pid
    os.kill(pid, 9)


async def test_children_die_when_tiercron_is_killed(tmp_path):
    program = (
        "import asyncio, os; from tiercron.core.process import run_command;"
        f"asyncio.run(run_command('{SLEEPER}; wait', cwd='.', env=os.environ, timeout=300))"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as parent:
        try:
            pid = await started(tmp_path)
        finally:
            parent.kill()
    assert await is_gone(pid)
