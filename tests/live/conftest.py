"""A real model server on loopback: llama.cpp with the models that setup.sh prepares."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

CONTEXT = 2048


class Llama(NamedTuple):
    base_url: str
    key: str


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    yield from _serve(tmp_path_factory, "model.gguf")


@pytest.fixture(scope="module")
def llama_with_tools(tmp_path_factory):
    """A larger model. Its own chat template has no place for tools, so it gets one that has."""
    template = Path(__file__).with_name("tools.jinja")
    yield from _serve(tmp_path_factory, "agent.gguf", "--jinja", "--chat-template-file", template)


def _serve(tmp_path_factory, model, *options):
    """The server takes any model name, and no key but `key`."""
    if os.environ.get("TIERCRON_LIVE") != "1":
        pytest.skip("needs a real model server: run `make test-live`")
    folder = Path(os.environ.get("TIERCRON_LIVE_DIR") or Path(__file__).parents[2] / ".live")
    program = shutil.which("llama-server") or shutil.which(folder / "llama/bin/llama-server")
    if not program or not (folder / model).exists():
        pytest.fail("llama.cpp or its model is missing: run tests/live/setup.sh")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    origin, key = f"http://127.0.0.1:{port}", secrets.token_hex(16)
    command = [program, "--model", folder / model, "--api-key", key, "--host", "127.0.0.1"]
    # One thread: several spin against each other on a busy machine.
    command += [
        "--port",
        str(port),
        "--ctx-size",
        str(CONTEXT),
        "--parallel",
        "1",
        "--threads",
        "1",
        *options,
    ]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            while not _ready(origin):
                if server.poll() is not None:
                    pytest.fail(f"llama-server stopped:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield Llama(f"{origin}/v1", key)
        finally:
            server.kill()


def _ready(origin):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{origin}/health", trust_env=False).is_success
    return False
