"""Jobs over items, night after night: what is asked, delivered, remembered and told."""

import asyncio
import json
import signal
import subprocess
import time

import pytest

from tests.support.hand import Hand
from tests.support.homes import until
from tests.support.night import DAY, HOUR, START, run_now, virtual
from tiercron.core.errors import UsageError
from tiercron.core.messages import Usage
from tiercron.core.redaction import remember
from tiercron.drill.simulator import Response
from tiercron.runs.preview import dry_run
from tiercron.store import retention, run_details, runs

CARD = " ".join(["4111", "1111", "1111", "1111"])
ROWS = [{"file": "out.csv", "append": True}]


def tickets(night, *ids, **texts):
    rows = [{"id": id, "body": texts.get(f"t{id}", f"ticket {id}")} for id in ids]
    night.write("in.json", json.dumps(rows))


def triage(night, source=(), delay=0, **fields):
    """The model refuses a ticket that says "poison", and repeats any other."""

    def answer(got):
        error = {"error": {"message": "Invalid input.", "type": "invalid_request_error"}}
        return Response(error, 400) if "poison" in got.text else got.text

    night.sim.answer(answer, delay=delay, usage=Usage(10, 10))
    inputs = {"t": {"file": "in.json", "key": "id", "only_new": True} | dict(source)}
    job = {"inputs": inputs, "for_each": "t", "prompt": "{{ item.body }}", "deliver": ROWS}
    night.job(**{"schedule": "0 1 * * *"} | job | fields)


def add_local_model(night):
    night.settings(
        providers={"lab": {"base_url": night.sim.url("lab"), "local": True}},
        sensitivity={"local_only_model": "lab/l"},
    )


def keys(night):
    path = night.root / "out.csv"
    lines = path.read_text(encoding="utf-8-sig").splitlines()[1:] if path.exists() else []
    return [int(line.partition(",")[0]) for line in lines]


def asked(night):
    return [got.text for got in night.sim.requests if got.api]


def statuses(night):
    return [run["status"] for run in night.runs()]


@virtual
async def test_each_night_does_only_what_is_new(night):
    triage(night, schedule="30 * * * *")
    tickets(night, 3, 1, 2)
    async with night.daemon():
        await night.until(2 * HOUR)
        tickets(night, 4, 3, 1)
        await night.until(3 * HOUR)
    assert statuses(night) == ["ok", "skipped", "ok"]
    assert keys(night) == [3, 1, 2, 4] and len(asked(night)) == 4
    first = night.runs()[0]
    assert json.loads(first["output"]) == [
        {"key": str(id), "output": f"ticket {id}"} for id in (3, 1, 2)
    ]
    assert (first["items_ok"], first["items_failed"], first["model"]) == (3, 0, "a/m")
    assert night.messages == []


@virtual
async def test_a_bad_item_is_tried_in_three_runs_and_told_of_once(night):
    triage(night, schedule="30 * * * *")
    async with night.daemon():
        for day in range(5):
            tickets(night, *range(day + 3), t0="poison", t1=f"My card is {CARD}")
            await night.until((day + 1) * HOUR)
            if day == 0:
                (alert,) = night.messages
    assert statuses(night) == ["partial"] * 3 + ["ok"] * 2
    assert keys(night) == [2, 3, 4, 5, 6]
    assert asked(night).count("poison") == 3 and not any(CARD in text for text in asked(night))
    assert "2 of 3 items are not done.\n1 " in alert.body
    assert "1 failed: " in alert.body and "1 blocked: " in alert.body and CARD not in alert.body
    assert "2 items are set aside" in night.runs()[-1]["reason"]
    assert night.titles[-1].endswith("recovered")
    assert "But 2 items are set aside: see `tiercron items job`" in night.messages[-1].body


@virtual
async def test_an_edit_to_the_job_gives_set_aside_items_another_try(night):
    triage(night)
    tickets(night, 1, t1="poison")
    async with night.engine() as engine:
        ended = [(await run_now(engine)).status for _ in range(4)]
        triage(night, prompt="{{ item.id }}")
        ended.append((await run_now(engine)).status)
    assert ended == ["failed"] * 3 + ["skipped", "ok"] and keys(night) == [1]


@virtual
async def test_a_new_local_model_gets_the_items_that_were_blocked(night):
    triage(night)
    tickets(night, 1, t1=CARD)
    async with night.engine() as engine:
        assert [(await run_now(engine)).status for _ in range(4)] == ["blocked"] * 3 + ["skipped"]
    add_local_model(night)
    async with night.engine() as engine:
        assert (await run_now(engine)).model == "lab/l"


@virtual
async def test_a_block_of_the_whole_job_sets_no_item_aside(night):
    triage(night, budget={"daily_usd": 1})  # The model has no price.
    tickets(night, 1)
    async with night.engine() as engine:
        assert [(await run_now(engine)).status for _ in range(4)] == ["blocked"] * 4


@pytest.mark.parametrize("only_new", [True, False])
@virtual
async def test_a_retry_does_and_delivers_only_what_failed_even_after_an_edit(night, only_new):
    triage(night, {"only_new": only_new})
    night.job("summary", after="job", command="true")
    tickets(night, 1, 2, 3, t2="poison")
    async with night.engine() as engine:
        hand = Hand(engine)
        assert (await hand.run()).status == "partial"
        triage(night, {"only_new": only_new}, prompt="number {{ item.id }}")
        run = await hand.retry(1)
    assert (run.status, run.items_ok, keys(night)) == ("ok", 3, [1, 3, 2])
    assert asked(night)[3:] == ["number 2"]
    assert [each["output"] for each in json.loads(run.output)] == [
        "ticket 1",
        "number 2",
        "ticket 3",
    ]
    assert len(night.runs("job = 'summary'")) == 2


@virtual
async def test_a_partial_run_that_has_lost_its_steps_does_not_deliver_twice(night):
    triage(night, {"only_new": False}, keep_inputs=0)
    tickets(night, 1, 2, t2="poison")
    async with night.engine() as engine:
        await Hand(engine).run()
        with pytest.raises(UsageError, match="which items it has delivered"):
            await Hand(engine).retry(1)


@virtual
async def test_twenty_alike_fail_the_run_at_once_and_hold_up_no_later_item(night):
    triage(night, delay=1)
    tickets(night, *range(100), **{f"t{id}": "poison" for id in range(20)})
    async with night.engine() as engine:
        first = await run_now(engine)
        assert (first.status, len(asked(night))) == ("failed", 20)
        assert "the first 20 all failed alike" in first.reason
        assert (await run_now(engine)).status == "partial"
    assert keys(night) == list(range(20, 100))


@virtual
async def test_a_wrong_column_is_found_before_the_rest_is_paid_for(night):
    triage(night, deliver=[{"file": "out.csv", "columns": {"x": "item.nothing"}}])
    tickets(night, *range(100))
    async with night.engine() as engine:
        result = await run_now(engine)
    assert (result.status, len(asked(night))) == ("failed", 20) and "nothing" in result.reason


@virtual
async def test_an_outage_makes_the_run_wait_and_nothing_is_asked_twice(night):
    triage(night, delay=10)
    tickets(night, *range(300))
    async with night.daemon():
        await night.until(HOUR + 25)
        night.sim.fail("server")
        await night.until(2 * HOUR)
        assert (statuses(night), keys(night)) == (["waiting"], [])
        night.sim.heal()
        await night.until(4 * HOUR)
    assert (statuses(night), keys(night)) == (["ok"], list(range(300)))
    assert len(night.rows("SELECT 1 FROM attempts WHERE outcome = 'ok'")) == 300


@pytest.mark.parametrize("why", ["outage", "slow"])
@virtual
async def test_at_its_deadline_a_run_delivers_what_it_has_paid_for(night, why):
    triage(night, delay=500 if why == "slow" else 10, deadline="30m", schedule="0 1,3 * * *")
    tickets(night, *range(300))
    async with night.daemon():
        await night.until(HOUR + 25)
        if why == "outage":
            night.sim.fail("server")
        await night.until(2 * HOUR)
        assert statuses(night) == ["partial"] and 0 < len(keys(night)) < 300
        assert "the deadline came" in night.runs()[0]["reason"]
        night.sim.heal()
        night.sim.answer("Done.")
        await night.until(4 * HOUR)
    assert statuses(night) == ["partial", "ok"] and sorted(keys(night)) == list(range(300))
    assert len(night.rows("SELECT 1 FROM attempts WHERE outcome = 'ok'")) == 300


@virtual
async def test_a_run_by_hand_that_cannot_wait_delivers_what_it_has(night):
    triage(night, delay=10)
    tickets(night, *range(300))
    async with night.engine() as engine:
        running = asyncio.create_task(run_now(engine))
        await asyncio.sleep(25)
        night.sim.fail("server")
        result = await running
    assert result.status == "partial" and len(keys(night)) == result.items_ok > 0


@virtual
async def test_items_that_a_budget_stops_are_neither_lost_nor_set_aside(night):
    night.settings(models={"a/m": {"price": {"input": 1000, "output": 1000}}})
    triage(night, delay=1, budget={"daily_usd": 0.5}, params={"max_tokens": 10})
    tickets(night, *range(110))
    async with night.engine() as engine:
        for day in range(1, 8):
            await run_now(engine)
            night.offset = START + day * DAY
    assert statuses(night)[:4] == ["partial"] * 4 and "ok" in statuses(night)
    assert sorted(keys(night)) == list(range(110)) and len(asked(night)) == 110
    daily = night.rows("SELECT sum(cost_usd) AS usd FROM attempts GROUP BY run_id")
    assert max(day["usd"] for day in daily) <= 0.5 + 1e-9
    assert night.runs()[0]["items_blocked"] == 110 - night.runs()[0]["items_ok"]


@virtual
async def test_max_items_leaves_the_rest_for_later_or_is_an_error(night):
    triage(night, max_items=2, prompt="{{ item.id }} since {{ last_ok }}")
    tickets(night, *range(5))
    async with night.engine() as engine:
        first, _, last = [await run_now(engine) for _ in range(3)]
        triage(night, {"only_new": False}, max_items=2)
        refused = await run_now(engine)
    assert "3 items are left for later runs" in first.reason and last.reason is None
    # A source that is asked for what came after `last_ok` must list the rest again.
    assert asked(night) == [f"{id} since None" for id in range(5)]
    assert refused.status == "failed" and "more than `max_items`, which is 2" in refused.reason


@virtual
async def test_a_sensitive_item_goes_to_the_local_model_alone(night):
    add_local_model(night)
    triage(night, deliver=["ops", *ROWS])
    night.job("reader", after="job", inputs={"all": {"job": "job"}})
    tickets(night, 1, 2, 3, t2="Diagnosis: pox.\nCONFIDENTIAL")
    async with night.daemon():
        await night.until(2 * HOUR)
    assert statuses(night) == ["ok", "ok"]
    assert {got.provider for got in night.sim.requests if "pox" in got.text} == {"lab"}
    assert sorted(got.text for got in night.sim.requests if got.provider == "a") == [
        "ticket 1",
        "ticket 3",
    ]
    (message,) = night.messages
    assert "ticket 3" in message.body and "pox" not in message.body and "Left out" in message.body
    assert "pox" in (night.root / "out.csv").read_text()


@virtual
async def test_a_secret_of_the_home_in_an_item_is_not_stored_or_sent(night):
    secret = night.load().env["B1"]
    triage(night)
    tickets(night, 1, 2, t1=f"Is {secret} mine?")
    async with night.engine() as engine:
        result = await run_now(engine)
    assert (result.items_ok, result.items_blocked, asked(night)) == (1, 1, ["ticket 2"])
    assert secret not in night.cli("show", 1, "--step", "input/t").stdout


@virtual
async def test_two_runs_at_once_give_each_item_one_row(night):
    triage(night, delay=10)
    tickets(night, 1, 2)
    async with night.daemon() as daemon:
        await night.until(HOUR - 5)
        by_hand = asyncio.create_task(run_now(daemon.engine))
        await night.until(HOUR - 4)
        tickets(night, 1, 2, 3)
        await by_hand
        await night.until(2 * HOUR)
    assert keys(night) == [1, 2, 3]


@virtual
async def test_a_retry_leaves_out_what_a_later_run_has_done(night):
    triage(night, approve="It is fine.")
    tickets(night, 1, 2)
    async with night.engine() as engine:
        hand = Hand(engine)
        assert (await hand.run()).status != "ok" and keys(night) == []
        triage(night)
        tickets(night, 2, 3)
        await hand.run()
        assert (await hand.retry(1)).items_ok == 1
    assert keys(night) == [2, 3, 1]


@virtual
async def test_a_replay_asks_again_and_remembers_nothing(night):
    triage(night)
    tickets(night, 1, 2)
    async with night.engine() as engine:
        hand = Hand(engine)
        run = await hand.run()
        before = night.rows("SELECT * FROM items")
        replayed = await hand.replay(run)
    assert (replayed.output, len(asked(night)), keys(night)) == (run.output, 4, [1, 2])
    assert night.rows("SELECT * FROM items") == before


@virtual
async def test_an_item_is_remembered_while_it_is_listed_and_for_retention_after(night):
    triage(night)
    async with night.engine() as engine:
        for listed in (1, 2, 3), (1,), (1, 2):
            tickets(night, *listed)
            await run_now(engine)
        await engine.runtime.store.write(retention.prune, START + DAY, "2027-01-01", {})
    assert keys(night) == [1, 2, 3]
    assert sorted(row["key"] for row in night.rows("SELECT key FROM items")) == ["1", "2"]


@virtual
async def test_a_digest_loses_no_line_to_a_failed_run_and_repeats_none(night):
    night.sim.answer(lambda got: got.text)
    inputs = {"log": {"command": "cat log", "only_new": True}}
    night.job(inputs=inputs, prompt="{{ inputs.log }}")
    async with night.engine() as engine:
        night.write("log", "a\nb\n")
        night.sim.fail("content_policy", times=2)
        assert (await run_now(engine)).status == "failed"
        night.write("log", "b\nc\n")
        assert (await run_now(engine)).output.split() == ["a", "b", "c"]
        assert (await run_now(engine)).status == "skipped"
        night.write("log", "b\nc\nd\n")
        assert (await run_now(engine)).output.split() == ["d"]


@virtual
async def test_lines_left_for_later_are_done_though_their_source_drops_them(night):
    inputs = {"log": {"command": "cat log", "only_new": True}}
    triage(night, inputs=inputs, for_each="log", prompt="{{ item }}", max_items=2)
    async with night.engine() as engine:
        for lines in "1\n2\n3\n4\n5", "6", "6", "":
            night.write("log", lines)
            await run_now(engine)
    assert keys(night) == [1, 2, 3, 4, 5, 6] and statuses(night) == ["ok"] * 3 + ["skipped"]


@pytest.mark.parametrize("prompt", ["{{ item.body }}", "Edited: {{ item.body }}"])
@virtual
async def test_the_next_run_uses_the_answers_of_one_that_was_stopped(night, prompt):
    triage(night, delay=10)
    tickets(night, *range(200))
    async with night.engine() as engine:
        running = asyncio.create_task(run_now(engine))
        await asyncio.sleep(35)
        running.cancel()
        await asyncio.wait([running])
    answered = len(night.rows("SELECT 1 FROM attempts WHERE outcome = 'ok'"))
    triage(night, prompt=prompt)
    tickets(night, *reversed(range(200)))
    async with night.engine() as engine:
        result = await run_now(engine)
    paid = len(night.rows("SELECT 1 FROM attempts WHERE outcome = 'ok'"))
    assert 0 < answered < 200 and paid == 200 + answered * ("Edited" in prompt)
    assert all(
        each["output"].endswith(f"ticket {each['key']}") for each in json.loads(result.output)
    )


@virtual
async def test_an_optional_input_is_left_out_and_raises_one_incident_after_three_runs(night):
    night.write("a", "Here.")
    inputs = {name: {"file": name, "optional": True} for name in "ab"}
    night.job(inputs=inputs, schedule="30 * * * *", deliver="ops")
    async with night.daemon():
        await night.until(2 * HOUR)
        assert night.titles == ["job", "job"]
        assert all("input b" in message.body for message in night.messages)
        await night.until(3 * HOUR)
        assert sum("keeps missing a source" in title for title in night.titles) == 1
        night.write("b", "Back.")
        await night.until(4 * HOUR)
        assert night.rows("SELECT subject FROM incidents WHERE healed_at IS NULL") == []
        for name in "ab":
            (night.root / name).unlink()
        await night.until(5 * HOUR)
    assert statuses(night) == ["ok"] * 4 + ["failed"]
    assert "left out: input b (no file matches b)" in night.runs()[0]["reason"]


@virtual
async def test_one_job_works_on_the_items_of_another(night):
    triage(night)
    inputs = {"done": {"job": "job"}}
    night.job("next", after="job", inputs=inputs, for_each="done", prompt="{{ item.output }}!")
    tickets(night, 1, 2)
    async with night.daemon():
        await night.until(2 * HOUR)
    assert json.loads(night.runs()[1]["output"])[1] == {"key": "2", "output": "ticket 2!"}


@virtual
async def test_each_picture_of_a_pattern_is_sent_once(night):
    for name in "ab":
        (night.root / f"{name}.png").write_bytes(b"\x89PNG" + name.encode())
    night.job(inputs={"scans": {"image": "*.png", "only_new": True}}, for_each="scans")
    async with night.engine() as engine:
        assert [(await run_now(engine)).status for _ in range(2)] == ["ok", "skipped"]
    assert [got.raw.count(b"data:image/png") for got in night.sim.requests] == [1, 1]


@virtual
async def test_a_model_that_cannot_see_gets_each_picture_in_words(night):
    night.settings(models={"a/m": {"vision": False}}, auxiliary={"vision": {"model": "b/m"}})
    night.sim.answer(lambda got: "A red barn." if got.provider == "b" else got.text)
    (night.root / "a.png").write_bytes(b"\x89PNG")
    night.job(inputs={"scans": {"image": "*.png"}}, for_each="scans")
    async with night.engine() as engine:
        result = await run_now(engine)
    assert "A red barn." in result.output and "described in words" in result.reason


@virtual
async def test_an_item_that_is_too_long_is_compressed_and_its_row_has_it_whole(night):
    night.settings(models={"a/m": {"context": 4000}}, auxiliary={"compression": {"model": "b/m"}})
    rows = [{"file": "out.csv", "columns": {"id": "key", "size": "item.body | length"}}]
    triage(night, overflow="compress", deliver=rows)
    night.sim.answer("In short.", provider="b")
    tickets(night, 1, 2, t1="word " * 8000)
    async with night.engine() as engine:
        result = await run_now(engine)
    assert (result.status, result.reason) == ("ok", "an item was compressed")
    assert json.loads(result.output)[0]["output"].startswith("In short.")
    assert "1,40000" in (night.root / "out.csv").read_text()


def test_the_command_counts_limits_and_takes_a_file_of_items(folder):
    folder.settings(models={"a/m": {"price": {"input": 1, "output": 1}}})
    triage(folder)
    tickets(folder, *range(10), t9="poison")
    whole, few = (folder.json("run", "job", "--dry-run", *more) for more in ([], ["--limit", 2]))
    assert (whole["items"], few["items"], asked(folder)) == (10, 2, [])
    assert whole["usage"]["cost_usd"] == pytest.approx(5 * few["usage"]["cost_usd"], rel=0.1)
    folder.cli("run", "job", "--limit", 2, "--no-deliver")
    assert "8 items are left for later runs" in folder.cli("run", "job", "--limit", 2).stderr
    other = folder.write("other.json", '[{"id": 1, "body": "again"}, {"id": 50, "body": "new"}]')
    folder.cli("run", "job", "--input", f"t={other}")
    assert keys(folder) == [0, 1, 50]
    done = folder.cli("run", "job", code=1)
    assert len(json.loads(done.stdout)) == 7 and ": partial" in done.stderr


@pytest.mark.parametrize(
    ("names", "told"),
    [
        (["a"], "1 failed: a.pdf: it is"),
        (["a", "b"], "2 failed: such as a.pdf: it is"),
        ([CARD], "1 failed: (not shown): it is"),
    ],
)
@virtual
async def test_an_alert_names_a_broken_file_unless_its_name_is_sensitive(night, names, told):
    for name in names:
        night.write(f"{name}.pdf", "Half a download")
    night.job(inputs={"t": {"file": "*.pdf"}}, for_each="t")
    async with night.engine() as engine:
        await run_now(engine)
    assert told in night.messages[0].body and CARD not in night.messages[0].body


@pytest.mark.parametrize(
    ("field", "least", "most"),
    [
        ({"enum": ["bug", "billing"]}, 7, 25),
        ({"type": "array", "items": {"type": "string", "maxLength": 30}, "maxItems": 5}, 50, 120),
        ({"type": "string"}, 500, 500),
    ],
)
@virtual
async def test_a_dry_run_sizes_answers_by_the_schema_and_later_by_real_ones(
    night, field, least, most
):
    triage(night, {"only_new": False}, json_schema={"properties": {"label": field}})
    night.sim.answer("{}", usage=Usage(10, 700))
    tickets(night, 1)
    async with night.engine() as engine:
        hand = Hand(engine)
        guess = await dry_run(engine.runtime, engine.gateway, hand.job())
        await hand.run(trial=True)
        measured = await dry_run(engine.runtime, engine.gateway, hand.job())
    assert least <= guess.usage.output_tokens <= most
    assert measured.usage.output_tokens == 700


@pytest.mark.parametrize(
    ("prompt", "fourth"),
    [("password: {{ item.body }}", "skipped"), (f"{CARD} {{{{ item.id }}}}", "blocked")],
)
@virtual
async def test_an_item_that_makes_its_prompt_sensitive_is_set_aside(night, prompt, fourth):
    triage(night, prompt=prompt)
    tickets(night, 1, t1="hunter2" + "-Xy9")
    async with night.engine() as engine:
        assert [(await run_now(engine)).status for _ in range(4)] == ["blocked"] * 3 + [fourth]
        first = await engine.runtime.store.read(runs.get, 1)
        (listed,) = (await engine.runtime.store.read(run_details.read, first)).not_done
    assert not asked(night)
    assert listed.sensitive == (fourth == "skipped")


@virtual
async def test_an_item_whose_key_has_a_secret_with_a_quote_is_done_once(night):
    remember(secret := 'open"' + "sesame-42")
    triage(night, sensitive=False)
    tickets(night, f"a {secret}", **{f"ta {secret}": "text"})
    async with night.engine() as engine:
        assert [(await run_now(engine)).status for _ in range(2)] == ["ok", "skipped"]
    assert asked(night) == ["text"]


@pytest.mark.parametrize("new", [[], [100]])
@virtual
async def test_undone_rows_that_the_next_export_lacks_are_told_of(night, new):
    night.settings(models={"a/m": {"price": {"input": 1000, "output": 1000}}})
    triage(night, delay=1, budget={"daily_usd": 0.2}, params={"max_tokens": 10})
    tickets(night, *range(20))
    async with night.daemon():
        await night.until(3 * HOUR)
        tickets(night, *new)
        triage(night, params={"max_tokens": 10})
        await night.until(DAY + 3 * HOUR)
    undone = night.runs()[0]["items_blocked"]
    assert night.titles[-1] == "tiercron: job job has lost items from a source"
    assert f"{undone} items are no longer in input t" in night.messages[-1].body
    assert "`tiercron retry 1`" in night.messages[-1].body
    async with night.engine() as engine:
        await Hand(engine).retry(1)
    assert sorted(keys(night)) == [*range(20), *new]


def test_two_interrupts_at_once_end_a_run_by_hand_as_one_does(folder, sim):
    triage(folder, delay=60)
    tickets(folder, *range(30))
    with subprocess.Popen(folder.argv("run", "job"), env=folder.environ) as process:
        until(lambda: sim.requests)
        for _ in range(20):
            process.send_signal(signal.SIGINT)
            time.sleep(0.001)
        process.wait(30)
    assert folder.runs()[0]["reason"].startswith("interrupted")


@virtual
async def test_a_line_that_is_taken_as_a_footer_is_named(night):
    triage(night, {"file": "in.csv"})
    night.write("in.csv", "id,body\n1,Hello\n2,Help\n\n3 printer is broken\n")
    async with night.engine() as engine:
        assert "line 5 is taken as a footer" in (await run_now(engine)).reason


@pytest.mark.parametrize("count", [5, 30])
@virtual
async def test_rows_that_all_failed_and_are_gone_are_counted_and_are_no_recovery(night, count):
    triage(night, prompt="poison {{ item.body }}")
    tickets(night, *range(count))
    async with night.daemon():
        await night.until(3 * HOUR)
        tickets(night)
        await night.until(3 * DAY)
    assert any(f"{count} items are no longer in input t" in m.body for m in night.messages)
    assert not any("Over: job job failed" in message.body for message in night.messages)


@virtual
async def test_a_failed_row_that_the_next_export_lacks_is_told_of(night):
    triage(night)
    tickets(night, 1, 2, t2="poison")
    async with night.daemon():
        await night.until(3 * HOUR)
        tickets(night, 3, 4, t4="poison")
        await night.until(DAY + 3 * HOUR)
    told = ["left items undone", "has lost items from a source"]
    assert night.titles[:2] == [f"tiercron: job job {what}" for what in told]
    assert "`tiercron retry 1`" in night.messages[1].body


@pytest.mark.parametrize(
    "wrong", [{"title": "{{ output.label }}"}, {"deliver": [{"file": "{{ output.label }}.md"}]}]
)
@virtual
async def test_answers_that_could_not_be_delivered_are_not_paid_for_again(night, wrong):
    triage(night, **wrong)
    tickets(night, 1, 2, 3)
    async with night.daemon():
        await night.until(12 * DAY)
        triage(night)
        await night.until(13 * DAY)
    assert statuses(night) == ["failed"] * 12 + ["ok"]
    assert night.runs()[0]["reason"].startswith(("title: the template", "file: the template"))
    assert keys(night) == [1, 2, 3] and len(asked(night)) == 3


@pytest.mark.parametrize(("second", "lost"), [([7, 8, 9], True), ([3, 4, 9], False)])
@virtual
async def test_a_new_export_without_the_rows_left_for_later_is_told_of(night, second, lost):
    triage(night, max_items=2)
    tickets(night, *range(5))
    async with night.daemon():
        await night.until(3 * HOUR)
        tickets(night, *second)
        await night.until(DAY + 3 * HOUR)
    said = "no longer lists the items that run 1 left for later runs (3)"
    assert [said in message.body for message in night.messages] == [True] * lost
    assert lost or "no longer lists at least 1 of the items" in night.runs()[1]["reason"]
