"""A batch against a server that we did not write: llmock, which setup_batches.sh installs."""

import asyncio
import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from tests.providers.calls import KEY, ask, provider
from tiercron.core.messages import Reply
from tiercron.providers import batches
from tiercron.providers.batches import Batches, BatchState
from tiercron.providers.client import Client


@pytest.fixture(scope="module")
def llmock():
    if os.environ.get("TIERCRON_LIVE") != "1":
        pytest.skip("needs llmock: run `make test-live`")
    folder = Path(os.environ.get("TIERCRON_LIVE_DIR") or Path(__file__).parents[2] / ".live")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [folder / "llmock/bin/llmock", "serve", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--response-style", "echo", "--log-level", "error"]
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(httpx.TransportError):
                    httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False)
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.parametrize(("api", "path"), [("chat", "/v1"), ("anthropic", "/anthropic")])
async def test_a_batch_from_upload_to_delete(llmock, api, path):
    to, since = provider(llmock + path, api=api), time.time()
    requests = {f"night-{number}": ask(f"ticket {number}") for number in range(5)}
    lines = [batches.line(to, "m", name, request) for name, request in requests.items()]
    calls = Batches(Client(time.time), to, KEY)
    batch = await calls.create(lines, await calls.upload(lines, "night"), "night")
    assert [found.id for found in await calls.find("night", since, 5)] == [batch.id]
    async with asyncio.timeout(30):
        while not (batch := await calls.status(batch.id)).ended:
            await asyncio.sleep(0.2)
    assert batch.state is BatchState.COMPLETED

    async def request_for(name):
        return requests.get(name)

    results = {name: each async for name, each in calls.results(batch, "m", request_for)}
    assert results.keys() == requests.keys()
    for name, reply in results.items():
        assert isinstance(reply, Reply) and reply.usage.input_tokens
        assert f"ticket {name[-1]}" in reply.text
    if api == "chat":  # It does not have Anthropic's delete.
        assert await calls.delete(batch) is None
        with pytest.raises(batches.ResultsIncomplete) as gone:
            await anext(calls.results(batch, "m", request_for))
        assert gone.value.failure.status == 404
