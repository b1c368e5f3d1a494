"""Replies that misbehave, and the ways to a server: TLS, proxies and kept connections."""

import asyncio
import contextlib
import gzip
import json
import socket
import ssl
import threading
import time
from functools import partial

import httpx
import pyqwest
import pytest
import trustme

from tests.core.network import AnyProxy, serving
from tests.providers.calls import FORMATS, KEY, NOW, Caller, ask, provider
from tests.support.guard import loopback_only
from tiercron.core import http
from tiercron.core.outcomes import Outcome, Scope
from tiercron.drill.simulator import ANSWER, Response, Simulator
from tiercron.providers.client import Client

BODY = json.dumps({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}).encode()
WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKED_WITH_A_LENGTH = (
    b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n"
    + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (BODY[:5], BODY[5:], b""))
)


@pytest.fixture(params=["socket", "memory"])
def either(request, sim, call):
    if request.param == "socket":
        return call
    return Caller(Client(lambda: NOW, sim.transport()), sim.url())


@contextlib.asynccontextmanager
async def bare_server(*replies):
    """Gives each connection these replies in turn, then hangs up. Yields its URL and its log."""
    connections = []

    async def serve(reader, writer):
        connections.append(writer)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            for reply in replies:
                await reader.readuntil(b"}]")
                writer.write(reply)

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", connections
        for writer in connections:
            writer.close()


@pytest.mark.parametrize(
    ("reply", "outcome", "status", "billed"),
    [
        (Response.gzip_bomb(33), Outcome.MALFORMED, 200, True),
        (Response(b"junk", headers={"content-encoding": "gzip"}), Outcome.MALFORMED, 200, True),
        (Response.html(200), Outcome.MALFORMED, 200, True),
        (Response.html(502), Outcome.SERVER, 502, False),
        (Response(BODY, cut=True), Outcome.NETWORK, 200, True),
        (Response({"error": "Slow"}, 429, cut=True), Outcome.RATE_LIMIT, 429, False),
        (Response(drop=True), Outcome.NETWORK, None, True),
    ],
)
async def test_a_broken_reply_is_never_an_answer(sim, either, reply, outcome, status, billed):
    sim.raw(reply, times=1)
    failure = await either()
    assert (failure.outcome, failure.status, failure.billed) == (outcome, status, billed)
    assert (await either()).text == ANSWER
    assert len(sim.requests) == 2


@pytest.mark.parametrize("reply", [Response.hang(), Response(BODY, trickle=0.01)])
async def test_the_timeout_is_wall_clock(sim, either, reply):
    sim.raw(reply)
    failure = await either(timeout=0.1)
    assert (failure.outcome, failure.status, failure.billed) == (Outcome.TIMEOUT, None, True)


@pytest.mark.parametrize("api", [api for api, streamed in FORMATS if streamed])
async def test_a_stream_cut_in_half(sim, either, api):
    sim.answer("word " * 50, cut=True)
    failure = await either(api=api, stream=True)
    assert (failure.outcome, failure.billed) == (Outcome.NETWORK, True)


async def test_a_plain_reply_over_the_cap(sim, call):
    sim.raw(Response(BODY + b" " * 32 * 2**20))
    assert "32 MiB" in (await call()).detail


async def test_a_large_prompt_and_a_compressed_answer(sim, call):
    sim.raw(Response(gzip.compress(BODY), headers={"content-encoding": "gzip"}))
    assert (await call(ask("x" * 2**21))).text == "Hi"
    assert len(sim.requests[0].text) == 2**21


async def test_redirects_and_cookies_are_ignored(sim, call, client):
    elsewhere = sim.route("/elsewhere", {})
    sim.raw(Response(status=307, headers={"location": elsewhere, "set-cookie": "a=b"}), times=1)
    failure = await call()
    assert (failure.outcome, failure.billed) == (Outcome.MALFORMED, False)
    await call()
    assert "cookie" not in sim.requests[1].headers
    token_url = sim.route("/token", Response.redirect(elsewhere))
    assert await client.post(provider(), token_url, data={"a": "b c"}) == (307, b"")
    assert [(got.path, got.body) for got in sim.visits] == [("/token", {"a": "b c"})]


async def test_a_closed_port_is_not_billed(call, client):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{unused.getsockname()[1]}/v1?key=hunter2"
        failure = await call(base_url=url)
        with pytest.raises(httpx.HTTPError):
            await client.post(provider(), url, json={})
    assert (failure.outcome, failure.billed) == (Outcome.NETWORK, False)
    assert "hunter2" not in failure.detail


async def test_cancelling_a_call_leaves_no_reply_for_the_next(sim, call):
    sim.answer("Late", delay=0.05, times=1)
    first = asyncio.create_task(call())
    while not sim.requests:
        await asyncio.sleep(0.001)
    first.cancel()
    await asyncio.wait([first])
    assert (await call()).text == ANSWER


@pytest.mark.parametrize("key", [KEY + "\nX-More: 1", KEY + "…"])
async def test_a_key_that_cannot_be_a_header_is_not_sent_or_shown(sim, call, key):
    failure = await call(key=key)
    assert (failure.outcome, failure.scope, sim.requests) == (Outcome.AUTH, Scope.KEY, [])
    assert KEY not in failure.detail


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, "Hi"),
        (b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: gzip\r\n\r\n" + WHOLE, "Hi"),
        (WHOLE + WHOLE.replace(b"Hi", b"No"), "Hi"),
        (CHUNKED_WITH_A_LENGTH, "Hi"),
        (WHOLE[:-1], ""),
        (b"SSH-2.0-OpenSSH\r\n", ""),
        (b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 100_000, ""),
    ],
    ids=["unframed", "hints", "doubled", "chunked", "short", "not-http", "endless-headers"],
)
async def test_http_as_servers_speak_it(call, reply, text):
    async with bare_server(reply) as (url, _):
        result = await call(base_url=url)
    assert result.text == text
    assert text or result.outcome is Outcome.NETWORK


async def test_a_connection_is_kept_until_its_server_closes_it(call):
    async with bare_server(WHOLE, WHOLE) as (url, connections):
        assert [(await call(base_url=url)).text for _ in range(5)] == ["Hi"] * 5
    assert len(connections) == 3


async def test_a_local_stream_leaves_no_connection_for_the_next_request(call):
    async with bare_server(WHOLE, WHOLE) as (url, connections):
        for _ in range(4):
            assert (await call(base_url=url, local=True, stream=True)).text == "Hi"
    assert len(connections) == 4


async def test_a_close_that_the_loop_has_not_yet_heard_of(call):
    answered, closed = threading.Event(), threading.Event()

    def serve():
        for _ in range(2):
            with listener.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(WHOLE)
                answered.wait(10)
            closed.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert (await call(base_url=url)).text == "Hi"
        answered.set()
        closed.wait(10)  # Blocks the loop, as a busy one is blocked.
        time.sleep(0.5)  # The transport's own thread needs a turn to see the close.
        assert (await call(base_url=url)).text == "Hi"


async def test_tls_is_verified_against_the_bundle(client, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    (junk := tmp_path / "junk.pem").write_text("junk")
    with Simulator(tls=context) as sim:
        sim.answer("long " * 100_000)
        call = Caller(client, sim.url().replace("127.0.0.1", "localhost"))
        for failure in (
            await call(),
            await call(ca_bundle=junk),
            await call(ca_bundle=bundle, base_url=sim.url()),
        ):
            assert (failure.outcome, failure.billed) == (Outcome.NETWORK, False)
        assert not sim.requests
        replies = [await call(ca_bundle=bundle)]
        replies += await asyncio.gather(*(call(ca_bundle=bundle) for _ in range(3)))
        assert [len(reply.text) for reply in replies] == [500_000] * 4


@pytest.mark.parametrize(
    ("host", "local", "no_proxy", "proxied"),
    [
        ("llm.corp.invalid", False, "", True),
        ("llm.corp.invalid", False, "other.invalid", True),
        ("llm.corp.invalid", False, "x, .corp.invalid", False),
        ("llm.corp.invalid", True, "", False),
        ("127.0.0.1", False, "", False),
        ("localhost", False, "", False),
    ],
)
async def test_who_goes_through_a_proxy(sim, monkeypatch, host, local, no_proxy, proxied):
    # The transport does not ask Python for addresses, so it is told where this name leads.
    here = partial(pyqwest.HTTPTransport, dns_overrides={"llm.corp.invalid": ["127.0.0.1"]})
    monkeypatch.setattr(pyqwest, "HTTPTransport", here)
    allowed = loopback_only.is_allowed
    monkeypatch.setattr(
        loopback_only, "is_allowed", lambda h: h == "llm.corp.invalid" or allowed(h)
    )
    http._pool.cache_clear()
    with serving(AnyProxy) as proxy:
        env = {"HTTP_PROXY": proxy.address, "NO_PROXY": no_proxy}
        call = Caller(Client(lambda: NOW, env=env), sim.url().replace("127.0.0.1", host))
        assert (await call(local=local)).text == ANSWER
    assert len(proxy.seen) == proxied


async def test_a_proxy_that_cannot_be_used_bills_nothing_and_can_be_mended(sim):
    env = {}
    call = Caller(Client(lambda: NOW, env=env), sim.url().replace("127.0.0.1", "a.invalid"))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for scheme in "ftp", "http", "socks5":
            env["ALL_PROXY"] = f"{scheme}://me:hunter2@127.0.0.1:{unused.getsockname()[1]}"
            call.client.use_variables(env)
            failure = await call()
            assert (failure.outcome, failure.billed) == (Outcome.NETWORK, False)
            assert "hunter2" not in failure.detail
    with serving(AnyProxy) as proxy:
        env["ALL_PROXY"] = f"socks5://{proxy.address}"
        call.client.use_variables(env)
        assert (await call()).text == ANSWER


async def test_a_provider_that_is_edited_is_sent_to_as_it_now_is(sim, call):
    await call(headers={"x-team": "old"})
    await call(headers={"x-team": "new"}, key=None)
    assert [(got.headers["x-team"], bool(got.key)) for got in sim.requests] == [
        ("old", True),
        ("new", False),
    ]
