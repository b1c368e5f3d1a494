"""The dashboard as people deploy it: on two machines, open to a network, and behind a TLS proxy.

Every daemon is a process. The network is two namespaces of the test's own, joined to nothing else.
"""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import trustme
import yaml
from playwright.async_api import expect

from tests.support.examples import CHECKOUT
from tests.support.homes import until
from tests.support.postgres import SharedHome, free_port, postgres  # noqa: F401 (a fixture)
from tests.web.boards import PAGES, find_chromium, open_browser

TOKEN, HOOK_TOKEN = "open-" + "sesame-0123456789", "hook-" + "sesame-0123456789"
SERVER, CLIENT = "192.0.2.1", "192.0.2.2"  # Reserved for examples.
NAME = "tiercron.example.com"
SOON = {"timeout": 30_000}


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    return found or pytest.skip(f"there is no {name}")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def add_hook(home):
    home.write(".env", f"WEB_TOKEN={TOKEN}\nHOOK_TOKEN={HOOK_TOKEN}\n")
    home.job("hooked", webhook={"token": "${HOOK_TOKEN}"}, command="echo Heard you")


def url_of(home):
    return re.search(r"dashboard url=(\S+)/", home.log)[1]


def test_two_daemons_show_each_others_runs_and_the_truth_when_one_dies(postgres, tmp_path, sim):  # noqa: F811
    database, labels = postgres.create(), ("east", "west")
    homes = {label: SharedHome(tmp_path / label, sim, database) for label in labels}
    for home in homes.values():
        home.settings(web={"listen": "127.0.0.1:0"})
        home.write(".env", f"HOOK_TOKEN={HOOK_TOKEN}\n")
        hook = {"webhook": {"token": "${HOOK_TOKEN}"}}
        for label in labels:
            home.job(label, runs_on=label, command='echo "Made in $(basename "$PWD")"', **hook)
        # It ends when its daemon does.
        home.job("long", runs_on="west", command="while echo .; do sleep 0.2; done", **hook)
    with ExitStack() as stack:
        daemons = {k: stack.enter_context(home.daemon("--label", k)) for k, home in homes.items()}
        east, west = (
            stack.enter_context(httpx.Client(base_url=url_of(home), trust_env=False))
            for home in homes.values()
        )

        def start(board, job):
            return board.post(f"/hooks/{job}", headers=bearer(HOOK_TOKEN)).json()["run"]

        def headline(board):
            return re.search(r"<h1[^>]*>(.*?)</h1>", board.get("/").text, re.S)[1]

        runs = {"west": start(east, "west"), "east": start(west, "east")}
        for board in east, west:
            until(lambda board=board: headline(board) == "All is well")
            for label, run in runs.items():
                assert f"Made in {label}" in board.get(f"/runs/{run}").text
            assert 'runs_total{status="ok"} 2.0' in board.get("/metrics").text
            assert {board.get(path).status_code for path in PAGES} == {200}

        lost = start(east, "long")
        # Killed before its command has begun, the run would wait for another daemon.
        begun = "SELECT 1 FROM steps WHERE run_id = %s AND status = 'started'"
        until(lambda: homes["east"].rows(begun, lost))
        daemons["west"].kill()
        daemons["west"].wait()
        # This spares the test the 15 seconds that the dead daemon's lease has left.
        homes["east"].rows("UPDATE owners SET lease_until = 0 WHERE pid = %s", daemons["west"].pid)
        assert headline(east) != "All is well"
        until(lambda: headline(east) == "1 run failed")
        assert "interrupted" in east.get(f"/runs/{lost}").text
        assert "tiercron serve --label west" in east.get("/").text
        assert east.get("/healthz").text == "ok\n"
        status = homes["west"].json("status")
        assert (status["headline"], len(status["daemons"])) == ("1 run failed", 1)


@contextmanager
def namespace(*command):
    """Gives the holder's pid and the words that run a command inside. It ends with its stdin."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*command, "sh", "-c", "echo; exec cat"], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"no network namespace can be made: {holder.stderr.read().decode()}")
        inside = "--user", "--net", "--preserve-credentials"
        yield holder.pid, [program("nsenter"), f"--target={holder.pid}", *inside]


@pytest.fixture
def network():
    """How to run a command on the server's machine, and on the client's."""
    ip, unshare = program("ip"), program("unshare")
    with (
        namespace(unshare, "--user", "--map-root-user", "--net") as (_, server),
        namespace(*server, unshare, "--net") as (pid, client),
    ):
        cable = f"link add eth0 type veth peer name eth0 netns {pid}\n"
        for machine, first, address in (server, cable, SERVER), (client, "", CLIENT):
            steps = f"{first}address add {address}/30 dev eth0\nlink set eth0 up\nlink set lo up\n"
            subprocess.run([*machine, ip, "-batch", "-"], input=steps, text=True, check=True)
        yield server, client


def test_beyond_loopback_everything_needs_its_own_token(folder, network):
    server, client = network
    argv = folder.argv
    folder.argv = lambda *args: [*server, *argv(*args)]

    def ask(path, *options):
        curl = program("curl"), "-q", "--silent", "--max-time", "30", "--write-out", "%{http_code}"
        command = [*client, *curl, *options, f"http://{SERVER}:8642{path}"]
        said = subprocess.run(command, env={}, capture_output=True, text=True).stdout
        return int(said[-3:]), said[:-3]

    def signed(token):
        return "--header", f"Authorization: Bearer {token}"

    add_hook(folder)
    folder.settings(web={"listen": "0.0.0.0:8642"})
    assert "token" in folder.cli("serve", code=2).stderr
    folder.settings(web={"token": "${WEB_TOKEN}"})
    with folder.daemon():
        for wrong in (), signed(TOKEN), signed(HOOK_TOKEN[:-1]):
            assert ask("/hooks/hooked", "--data", "x", *wrong)[0] == 401
        assert folder.runs() == []
        status, body = ask("/hooks/hooked", "--data", "x", *signed(HOOK_TOKEN))
        assert (status, json.loads(body)) == (202, {"run": 1})
        until(lambda: folder.runs("status = 'ok'"))

        for path in *PAGES, "/runs/1", "/metrics":
            for wrong in (), signed(HOOK_TOKEN), ("--user", f"{TOKEN}:wrong"):
                status, body = ask(path, *wrong)
                assert status == 401 and "hooked" not in body, path
            assert ask(path, *signed(TOKEN))[0] == 200
        assert "Heard you" in ask("/runs/1", "--user", f"anyone:{TOKEN}")[1]
        assert ask("/healthz") == (200, "ok\n")
        assert ask("/", "--header", f"Host: {NAME}", *signed(TOKEN))[0] == 421
    assert not any(token in folder.log for token in (TOKEN, HOOK_TOKEN))


def from_the_manual(pattern):
    manual = (CHECKOUT / "docs/how-to/deploy.md").read_text()
    section = manual.partition("## Behind a TLS proxy")[2]
    return re.search(pattern, section, re.S)[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder: Path, upstream, certificate):
    """The manual's configuration, with the test's ports and files. Gives the two ports."""
    folder.mkdir()
    certificate.cert_chain_pems[0].write_to_path(folder / "tiercron.crt")
    certificate.private_key_pem.write_to_path(folder / "tiercron.key")
    site, plain, secure = from_the_manual("```nginx\n(.*?)```"), free_port(), free_port()
    for theirs, ours in {
        "listen 80": f"listen 127.0.0.1:{plain}",
        "listen 443": f"listen 127.0.0.1:{secure}",
        "/etc/nginx/tls": str(folder),
        "http://127.0.0.1:8642": upstream,
    }.items():
        assert theirs in site
        site = site.replace(theirs, ours)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {paths}\n{site}}}"
    )
    command = program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"
    with subprocess.Popen(command) as process:
        try:
            until(lambda: listens(secure) or process.poll() is not None)
            assert process.poll() is None
            yield plain, secure
        finally:
            process.kill()


@pytest.mark.skipif(not find_chromium(), reason="there is no chromium on PATH")
async def test_behind_nginx_as_the_manual_sets_it_up(folder, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    certificate = authority.issue_cert(NAME, "127.0.0.1")
    add_hook(folder)
    folder.settings(**yaml.safe_load(from_the_manual("`(web: .*?)`")))
    folder.settings(web={"listen": "127.0.0.1:0"})
    with (
        folder.daemon() as daemon,
        nginx(tmp_path / "nginx", url_of(folder), certificate) as (plain, secure),
        httpx.Client(
            base_url=f"https://127.0.0.1:{secure}",
            headers={"Host": NAME},
            verify=trust,
            trust_env=False,
        ) as client,
    ):
        moved = client.get(f"http://127.0.0.1:{plain}/jobs?q=a")
        assert (moved.status_code, moved.headers["location"]) == (308, f"https://{NAME}/jobs?q=a")
        assert client.get("/").status_code == 401
        assert client.get("/healthz").status_code == 200
        assert client.get("/", headers=bearer(TOKEN) | {"Host": "other.example"}).status_code == 421
        # A redirect or a link of the daemon's own could name its inner address, or drop TLS.
        for path in *PAGES, "/jobs/", "/jobs/hooked/", "/healthz/":
            reply = client.get(path, headers=bearer(TOKEN))
            assert reply.status_code == 200 or (reply.status_code == 404 and path not in PAGES)
            assert not {"location", "set-cookie"} & reply.headers.keys()
            assert not re.search(r'(href|src|action)="(\w+:|//)', reply.text)

        async with open_browser(loopback_name=NAME) as browser:
            login = {"username": "me", "password": TOKEN}
            page = await browser.new_page(http_credentials=login, ignore_https_errors=True)
            await page.clock.install()
            await page.goto(f"https://{NAME}:{secure}/")
            assert await page.inner_text("h1") != "All is well"

            hook = {"url": "/hooks/hooked", "content": b"x" * 2**20}  # The most that it takes.
            assert client.post(**hook, headers=bearer(TOKEN)).status_code == 401
            assert client.post(**hook, headers=bearer(HOOK_TOKEN)).json() == {"run": 1}
            until(lambda: folder.runs("status = 'ok'"))
            await page.clock.run_for(2500)
            await expect(page.locator("h1")).to_have_text("All is well", **SOON)
            assert await page.context.cookies() == []

            daemon.terminate()
            daemon.wait(45)
            assert client.get("/healthz").status_code == 502
            await page.clock.run_for(2500)
            await expect(page.locator("#lost")).to_contain_text("Lost the daemon", **SOON)
