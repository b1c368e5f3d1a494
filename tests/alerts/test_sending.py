"""Apprise, to a receiver on loopback."""

import os
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager

import pytest
import trustme

from tests.support.mail import mail_server
from tiercron.alerts import sending
from tiercron.alerts.progress import Recipients, SendProgress
from tiercron.alerts.sending import Content, NotSent, Reason, valid_url
from tiercron.config.settings import Target
from tiercron.core.files import replace_file
from tiercron.drill.simulator import Response, Simulator


def notify(url, title="Title", body="Body", **env):
    sending.notify(Target(url=url), Content(title, body), env)


def failure(url, **env):
    with pytest.raises(NotSent) as raised:
        notify(url, **env)
    return raised.value


def hook(sim, reply):
    return sim.route("/hook", reply).replace("http", "json", 1)


@contextmanager
def listener():
    """Keeps the first bytes of each connection, and hangs up."""
    heard = []
    with socketserver.TCPServer(("127.0.0.1", 0), lambda s, *_: heard.append(s.recv(99))) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", heard
        finally:
            server.shutdown()


def test_long_text_is_split_to_the_services_limit(sim):
    lines = [f"line {number}" for number in range(9000)]
    notify(sim.target(), "Report", "\n".join(lines))
    assert len(sim.messages) > 1
    assert "".join("".join(m.body.split()) for m in sim.messages) == "".join(lines).replace(" ", "")


@pytest.mark.parametrize("mention", ["@everyone", "@HERE", "<!channel>", "<@&123>", "@room"])
def test_a_models_text_calls_nobody(sim, mention):
    notify(sim.target(), f"{mention}\r\nBcc: x", f"Hello {mention}, write to a@all.example")
    (message,) = sim.messages
    assert mention not in message.title + message.body
    assert "\n" not in message.title
    assert message.body.replace("\u200b", "").startswith(f"Hello {mention}")
    assert message.body.endswith("a@all.example")


def test_a_refusal_raises_without_the_url(sim):
    sim.take_down("hidden-token")
    with pytest.raises(NotSent) as raised:
        notify(sim.target("hidden-token"), "Title", "Body")
    assert "hidden-token" not in str(raised.value)


def test_a_bad_url_is_known(sim):
    assert valid_url(sim.target())
    assert not valid_url("nonsense://x")
    assert not valid_url(f"{sim.target('one')}, {sim.target('two')}")


def test_a_file_is_replaced_whole_and_keeps_its_mode(tmp_path):
    path = tmp_path / "out/report.md"
    replace_file(path, b"old", 0o600)
    with path.open() as reader:
        replace_file(path, b"new")
        assert reader.read() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    assert list(path.parent.iterdir()) == [path]


def test_a_runaway_output_is_no_flood(sim):
    notify(sim.target(), "Report", "again and again\n" * 200_000)
    assert 50 <= len(sim.messages) <= 52
    assert "more characters" in sim.messages[-1].body


@pytest.mark.parametrize(
    ("reply", "reason", "retry_after"),
    [
        (Response(status=400), Reason.CONTENT, 0),
        (Response(status=404), Reason.REFUSED, 0),
        (Response(status=500), Reason.REFUSED, 0),
        (Response.html(502), Reason.REFUSED, 0),
        (Response(status=503, headers={"retry-after": "7"}), Reason.RATE_LIMIT, 7),
        (Response(status=429), Reason.RATE_LIMIT, 0),
        (Response({"parameters": {"retry_after": 9}}, 429), Reason.RATE_LIMIT, 9),
        (Response.html(504), Reason.DOUBT, 0),
        (Response(drop=True), Reason.DOUBT, 0),
        (Response.hang(), Reason.DOUBT, 0),
    ],
)
def test_a_failure_says_whether_the_message_may_have_arrived(sim, reply, reason, retry_after):
    error = failure(hook(sim, reply) + "?retry=3" + "&rto=0.5" * bool(reply.delay))
    assert (error.reason, error.retry_after, len(sim.visits)) == (reason, retry_after, 1)


def test_a_failure_to_connect_leaves_no_doubt():
    with socket.socket() as unused, listener() as (address, _):
        unused.bind(("127.0.0.1", 0))
        assert failure(f"json://127.0.0.1:{unused.getsockname()[1]}").reason is Reason.REFUSED
        assert failure(f"jsons://{address}").reason is Reason.REFUSED
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"jsons://127.0.0.1:{silent.getsockname()[1]}?cto=0.2&rto=0.2"
        assert failure(url).reason is Reason.REFUSED


def test_a_mail_server_that_hangs_up_leaves_doubt():
    with mail_server() as server:
        server.hangs_up = True
        assert failure(server.url).reason is Reason.DOUBT


def test_a_retry_goes_only_to_the_recipient_that_failed():
    with mail_server() as server:
        target, progress = Target(url=server.url + ",you@example.com"), SendProgress()
        (part,) = sending.prepare(target, Content("Title", "Body"))
        server.refuses = {"you@example.com"}
        with pytest.raises(NotSent, match="refused the address"):
            part.send({}, first := Recipients(progress, 0))
        first.record()
        server.refuses = set()
        part.send({}, Recipients(progress, 0))
    assert [address for address, _ in server.mails] == ["me@example.com", "you@example.com"]
    assert "example" not in str(progress.columns())


@pytest.mark.parametrize(
    ("variable", "scheme", "greeting"),
    [("HTTPS_PROXY", "http", b"CONNECT hook.invalid:443"), ("ALL_PROXY", "socks5", b"\x05")],
)
def test_the_homes_proxy_carries_tls_only(sim, variable, scheme, greeting):
    before = dict(os.environ)
    with listener() as (address, heard):
        env = dict.fromkeys([variable, "HTTP_PROXY"], f"{scheme}://{address}")
        assert failure("jsons://hook.invalid", **env).reason is Reason.REFUSED
        notify(sim.target(), **env)
    assert [first[: len(greeting)] for first in heard] == [greeting]
    assert len(sim.messages) == 1 and dict(os.environ) == before


def test_each_tls_connection_is_verified_though_the_authorities_are_read_once(monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Simulator(tls=tls) as sim, authority.cert_pem.tempfile() as bundle:
        monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
        notify(sim.target() + "?verify=no")
        assert failure(sim.target()).reason is Reason.REFUSED
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", bundle)
        notify(sim.target())
        notify(sim.target())
        assert failure(sim.target().replace("127.0.0.1", "localhost")).reason is Reason.REFUSED
    assert len(sim.messages) == 3
