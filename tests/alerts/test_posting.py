"""`http` deliveries: what is sent, what is tried again, and what is never kept."""

import sqlite3
from collections import Counter
from contextlib import closing
from urllib.parse import parse_qs

import pytest

from tests.runs.test_retry import Hand
from tests.support.deliveries import deliver, item_job, result
from tests.support.homes import KEYS
from tests.support.night import DAY, HOUR, virtual
from tiercron.core.errors import Failed
from tiercron.drill.simulator import Response
from tiercron.engine.assembly import open_engine

MANY = [result(f"T-{number}") for number in range(300)]


async def test_values_stay_values_in_the_url_and_the_body(folder, sim):
    text = '../a?b#c&d=e "},{{ 7 * 7 }} ${A1}\n'
    sim.route("/t/..%2Fa%3Fb/x", "")
    url = sim.origin + "/t/{{ key }}/x?q={{ item.text }}"
    body = {"a": ["is {{ item.text }}", "{{ output.score }}", "{{ output }}"], "b": 2}
    item_job(folder, deliver_each={"http": url, "method": "PUT", "json": body})
    async with open_engine(folder.load()) as engine:
        await deliver(engine, result("../a?b", {"score": -1.5}, text=text))
    (got,) = sim.visits
    assert (got.method, parse_qs(got.query)) == ("PUT", {"q": [text]})
    assert got.body == {"a": [f"is {text}", -1.5, {"score": -1.5}], "b": 2}


@pytest.mark.parametrize("value", ["", ".", "..", None])
@virtual
async def test_a_value_cannot_climb_or_drop_a_segment(night, value):
    item_job(night, deliver_each={"http": night.sim.origin + "/t/{{ item.to }}/x"})
    async with night.engine() as engine:
        with pytest.raises(Failed, match="path is empty"):
            await deliver(engine, result("1", to=value))


def test_secrets_are_sent_after_a_restart_and_are_never_stored(folder, sim):
    written, status = "tok_" + "x7Kq2Lm9Pz4Rt8Vw", [401]
    url = sim.route("/x", lambda _: Response(status=status[0], headers={"retry-after": "600"}))
    headers = {"Authorization": f"Bearer {written}", "X-Api-Key": "${B1}"}
    folder.job(command="echo hello", deliver={"http": url + "?key=${A3}", "headers": headers})
    said = folder.cli("run", "job").stderr + folder.cli("alerts").stdout
    assert f"{sim.origin}: not sent yet: HTTP 401" in said and "/x" not in said
    stored = b"".join(path.read_bytes() for path in (folder.root / "state").glob("*.db*"))
    assert not any(secret.encode() in stored for secret in (written, KEYS["B1"], KEYS["A3"]))
    status[0] = 200
    with closing(sqlite3.connect(folder.root / "state/tiercron.db")) as db, db:
        db.execute("UPDATE outbox SET next_at = 0")
    folder.cli("run", "job")
    assert {(got.query, got.key, got.headers["x-api-key"]) for got in sim.visits} == {
        (f"key={KEYS['A3']}", written, KEYS["B1"])
    }
    assert sorted(Counter(got.headers["idempotency-key"] for got in sim.visits).values()) == [1, 2]
    assert list(sim.visits[0].body) == ["job", "slot", "output"]


@virtual
async def test_refused_items_hold_up_no_other_and_give_one_alert(night):
    refusals = {"T-0": 400, "T-7": 404, "T-299": 307}
    elsewhere = {"location": night.sim.route("/elsewhere", "")}

    def desk(got):
        return Response(status=refusals.get(got.body["key"], 200), headers=elsewhere)

    item_job(night, deliver_each={"http": night.sim.route("/x", desk)})
    async with night.daemon() as daemon:
        await deliver(daemon.engine, *MANY)
        await night.until(HOUR)
        assert len({got.headers["idempotency-key"] for got in night.sim.visits}) == 300
        assert [got.path for got in night.sim.visits] == ["/x"] * 300
        (alert,) = night.messages
        assert "3 of 300 requests" in alert.body and "HTTP 400; HTTP 404" in alert.body
        await deliver(daemon.engine, MANY[1])
        await night.until(3 * HOUR)
    assert len(night.messages) == 2 and night.titles[1].endswith("recovered")


@virtual
async def test_a_command_waits_out_limits_and_passing_errors(night):
    taken, tried = {}, set()

    def desk(got):
        key = got.headers["idempotency-key"]
        if sum(at > night.now() - 5 for at in taken.values()) >= 100:
            return Response(status=429, headers={"retry-after": "5"})
        if got.body["key"].endswith("7") and key not in tried:
            tried.add(key)
            return Response(status=503)
        assert key not in taken
        taken[key] = night.now()
        return Response()

    item_job(night, deliver_each={"http": night.sim.route("/x", desk)})
    async with night.engine() as engine:
        await deliver(engine, *MANY)
    assert len(taken) == 300 and len(night.sim.visits) < 370 and night.messages == []


@virtual
async def test_requests_outlast_days_of_outage(night):
    taken = []

    def desk(got):
        if night.now() < back:
            return Response(status=503)
        taken.append(got.body["key"])
        return Response()

    back = night.now() + 2 * DAY
    item_job(night, deliver_each={"http": night.sim.route("/x", desk)})
    async with night.daemon() as daemon:
        await deliver(daemon.engine, *MANY[:3])
        await night.until(2 * DAY + 1)
        await deliver(daemon.engine, MANY[3])
        await night.until(3 * DAY)
    assert sorted(taken) == ["T-0", "T-1", "T-2", "T-3"]
    assert night.titles[0].endswith("fails") and night.titles[-1].endswith("recovered")


def test_a_command_sums_up_its_requests_and_names_the_refused_item(folder, sim):
    url = sim.route("/x", lambda got: Response(status=400 if got.body["key"] == "7" else 200))
    folder.write("list.txt", "".join(f"{number}\n" for number in range(30)))
    inputs = {"list": {"file": "list.txt", "format": "lines"}}
    folder.job(inputs=inputs, for_each="list", deliver_each={"http": url})
    assert folder.cli("run", "job", code=1).stderr.splitlines()[-2:] == [
        f"delivery to {sim.origin}: sent (29 times)",
        f"delivery to {sim.origin}: dropped: HTTP 400 for item 7",
    ]
    assert ["1 of 30 requests" in message.body for message in sim.messages] == [True]


def test_an_old_put_does_not_replace_a_newer_one(folder, sim):
    status = [403]
    urls = [sim.route(path, lambda _: Response(status=status[0])) for path in ("/all", "/own")]
    deliver = [{"http": url, "method": "PUT"} for url in (urls[0], urls[1] + "?{{ output }}")]
    folder.job(command="cat in.txt", deliver=deliver)
    folder.write("in.txt", "old")
    folder.cli("run", "job", code=1)
    folder.cli("retry", 1, code=1)  # It is refused again.
    status[0], before = 200, len(sim.visits)
    folder.write("in.txt", "new")
    folder.cli("run", "job")
    assert "a later one went through" in folder.cli("retry", 1).stderr
    sent = [(got.path, got.body["output"]) for got in sim.visits[before:]]
    assert sent == [("/all", "new"), ("/own", "new"), ("/own", "old")]


def test_retry_sends_what_was_refused_with_the_mended_headers(folder, sim):
    def desk(got):
        return Response(status=200 if got.body["key"] == "1" or got.key == "right" else 403)

    def job(token):
        to = {"http": url + "?id={{ key }}", "headers": {"Authorization": f"Bearer {token}"}}
        folder.job(inputs={"t": {"command": "seq 3"}}, for_each="t", deliver_each=to)

    url = sim.route("/x", desk)
    job("wrong")
    folder.cli("run", "job", code=1)
    assert "`tiercron retry 1` sends them again" in sim.messages[0].body
    job("right")
    assert folder.cli("retry", 1).stderr.count(": sent") == 3
    sent = Counter((got.body["key"], got.headers["idempotency-key"]) for got in sim.visits)
    assert sorted((key, count) for (key, _), count in sent.items()) == [
        ("1", 1),
        ("2", 2),
        ("3", 2),
    ]
    assert folder.rows("SELECT 1 FROM outbox WHERE request IS NOT NULL OR body != ''") == []
    assert len(folder.rows("SELECT 1 FROM attempts")) == 3


@virtual
async def test_requests_to_a_dead_host_are_given_up_and_can_be_sent_again(night):
    status, night.poll = [503], 3600
    url = night.sim.route("/x", lambda _: Response(status=status[0]))
    item_job(night, deliver_each={"http": url})
    async with night.daemon() as daemon:
        await deliver(daemon.engine, *MANY[:2])
        await night.until(3.5 * DAY)
        assert night.rows("SELECT 1 FROM outbox WHERE sent_at IS NULL") == []
        assert any("`tiercron retry 1`" in message.body for message in night.messages)
        assert not any("recovered" in title for title in night.titles)
        status[0], before = 200, len(night.sim.visits)
        await Hand(daemon.engine).retry(1)
        await night.until(3.6 * DAY)
    assert len(night.sim.visits) == before + 2 and "recovered" in night.titles[-1]


def test_alerts_counts_like_requests_and_show_counts_each_file_once(folder, sim):
    url = sim.route("/x", lambda _: Response(status=429, headers={"retry-after": "600"}))
    each = [{"http": url}, {"file": "log.txt", "append": True}]
    inputs = {"t": {"command": "seq 30"}}
    folder.job(inputs=inputs, for_each="t", deliver=each[1], deliver_each=each)
    assert "delivery to log.txt: sent" in folder.cli("run", "job").stderr
    assert folder.json("show", 1)["omitted"]["deliveries"] == 0
    lines = [line for line in folder.cli("alerts").stdout.splitlines() if "not sent yet" in line]
    assert len(lines) <= 2 and " requests) is not sent yet" in lines[0] + lines[-1]
