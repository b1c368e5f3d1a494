"""What files, people and hosts get of a run's items."""

import json

import pytest

from tests.runs.test_items import tickets, triage
from tests.support.deliveries import deliver, end, item_job, result, start, table
from tests.support.hand import Hand
from tests.support.night import run_now, virtual
from tiercron.config.catalog import load_job
from tiercron.config.problems import ConfigError
from tiercron.core.errors import Failed
from tiercron.runs import template_checks, templates
from tiercron.runs.delivery.item_delivery import ItemDeliveries
from tiercron.runs.delivery.rows import cell

PRIVATE = {"label": "Ada's diagnosis came back, and it is a long story", "score": 2}


async def once(night, *results, **options):
    async with night.engine() as engine:
        return await deliver(engine, *results, **options)


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\tx", "\rx", "  =1", "\n=1", "-1+A1", "\uff1d1"]
)
def test_no_cell_is_a_formula(text):
    assert cell(text) == "'" + text


def test_numbers_and_ordinary_text_stay_as_they_are():
    values = [-3, -0.5, "-12.50", "a=b", None, True, ["é"]]
    assert list(map(cell, values)) == ["-3", "-0.5", "-12.50", "a=b", "", "true", '["é"]']


@virtual
async def test_rows_follow_the_schema_and_take_new_fields(night):
    files = [{"file": f"out/a.{ending}"} for ending in ("csv", "jsonl", "json", "md")]
    item_job(night, deliver=files, deliver_if="key != 'no'")
    first, second = {"score": -2, "label": 'a,"b"\nc'}, {"=x": {"y": 1}, "key": "own"}
    await once(night, result("=1", first), result("no"), result("2", second))
    out = night.root / "out"
    assert table(out / "a.csv") == [
        ["key", "label", "score", "'=x", "output.key"],
        ["'=1", 'a,"b"\nc', "-2", "", ""],
        ["2", "", "", '{"y": 1}', "own"],
    ]
    line = (out / "a.jsonl").read_text().splitlines()[0]
    assert list(json.loads(line).items()) == [("key", "=1"), ("label", 'a,"b"\nc'), ("score", -2)]
    listed = [{"key": "=1", "output": first}, {"key": "2", "output": second}]
    assert json.loads((out / "a.json").read_text()) == listed
    assert (out / "a.md").read_text().startswith('=1\nscore: -2\nlabel: a,"b"\n  c\n\n2\n')


@virtual
async def test_an_item_whose_template_fails_leaves_nothing_behind(night):
    columns = {"id": "key", "n": "item.items", "day": "{{ slot.date() }}"}
    each = [{"file": "out/{{ key }}.md"}, {"http": night.sim.route("/x", "") + "?n={{ item.n }}"}]
    item_job(night, deliver=[{"file": "a.csv", "columns": columns}, "ops"], deliver_each=each)
    async with night.engine() as engine:
        deliveries = ItemDeliveries(run := await start(engine))
        for bad in result("bad1", n=1), result("bad2", items=1), result("../bad", items=1, n=1):
            with pytest.raises(Failed):
                await deliveries.add(bad)
        await deliveries.add(result("good", items="{{ 7 * 7 }}", n=1))
        await end(run, deliveries)
    assert table(night.root / "a.csv")[1:] == [["good", "{{ 7 * 7 }}", "2027-06-01"]]
    assert [path.name for path in (night.root / "out").iterdir()] == ["good.md"]
    assert len(night.sim.visits) == 1 and "bad" not in night.messages[0].body


@virtual
async def test_nothing_is_sent_or_replaced_when_no_item_passes(night):
    item_job(night, deliver=[{"file": "a.csv"}, "ops"], deliver_if="output.score > 5")
    kept = night.write("a.csv", "last night")
    run = await once(night, result("1"))
    assert (kept.read_text(), night.messages) == ("last night", [])
    assert run.notes == ["not delivered: `deliver_if` is false"]


@virtual
async def test_a_retry_repeats_nothing_that_adds_up(night):
    url = night.sim.route("/x", "")
    whole = [{"file": "all.csv"}, {"file": "log.csv", "append": True}, "ops", {"http": url}]
    item_job(
        night, deliver=whole, deliver_each=[{"http": url + "?each"}, {"file": "o/{{ key }}.md"}]
    )
    await once(night, result("old", delivered=True), result("new"))
    assert [row[0] for row in table(night.root / "all.csv")] == ["key", "old", "new"]
    assert [row[0] for row in table(night.root / "log.csv")] == ["key", "new"]
    assert "label of old" in night.messages[0].body
    assert [b"old" in got.raw for got in night.sim.visits] == [False, False]
    assert not (night.root / "o/old.md").exists()


@virtual
async def test_a_sensitive_item_reaches_only_trusted_places(night):
    sim = night.sim
    night.settings(targets={"safe": {"url": sim.target("safe"), "trusted": True}})
    hosts = [{"http": sim.route("/open", "")}, {"http": sim.route("/own", ""), "trusted": True}]
    deliver_to = ["ops", "safe", {"file": "a.csv", "append": True}, *hosts]
    item_job(night, deliver=deliver_to, deliver_each=["ops", *hosts], title="auto")
    both = result("ordinary"), result("hidden", PRIVATE, sensitive=True)
    run = await once(night, *both, notices=["1 of 3 items was not done."])
    outside = [m.title + m.body for m in night.messages if m.target == "ops"]
    outside += [got.raw.decode() for got in (*sim.visits, *sim.requests) if got.path != "/own"]
    assert len(outside) == 6 and not any("Ada" in text or "hidden" in text for text in outside)
    assert sum("Left out as sensitive: 1 item" in text for text in outside) == 2
    assert sum('"left_out": 1' in text for text in outside) == 1
    assert all(m.body.endswith("1 of 3 items was not done.") for m in night.messages)
    assert [m.target for m in night.messages if "Ada" in m.body] == ["safe"]
    assert sum(b"Ada" in got.raw for got in sim.visits) == 2
    assert len(run.notes) == 2 and not run.caller.sensitive_reason
    await once(night, result("later"))
    assert night.rows("SELECT path FROM sensitive_files") == [{"path": "a.csv"}]
    assert night.rows("SELECT * FROM sensitive_lines")
    assert (night.root / "a.csv").stat().st_mode & 0o077 == 0


@virtual
async def test_a_sensitive_item_never_goes_to_a_cloud_model_for_approval(night):
    item_job(night, deliver="ops", approve="It is polite.")
    with pytest.raises(Failed):
        await once(night, result("1"), result("2", PRIVATE, sensitive=True))
    assert night.sim.requests == []


@virtual
async def test_a_sensitive_run_sends_one_pointer_and_no_request(night):
    to = ["ops", {"http": night.sim.route("/x", "")}]
    item_job(night, deliver_each=to, deliver=to[1:], sensitive=True)
    run = await once(night, *(result(str(number)) for number in range(5)))
    assert night.titles == ["tiercron: job finished"] and night.sim.visits == []
    assert "5 sensitive items" in run.notes[0]


@virtual
async def test_a_target_gets_twenty_single_messages_and_one_for_the_rest(night):
    item_job(night, deliver_each="ops", json_schema=None)
    await once(night, *(result(f"T-{number}", f"Text {number}.") for number in range(50)))
    assert night.titles == [*(f"job: T-{number}" for number in range(20)), "job: 30 more"]
    assert all(f"Text {number}." in night.messages[-1].body for number in range(20, 50))


@virtual
async def test_two_items_that_name_one_file_both_keep_their_text(night):
    grouped = {"file": "by/{{ item.to }}.csv", "append": True}
    item_job(night, deliver_each=[{"file": "out/{{ item.to }}.md"}, grouped], json_schema=None)
    run = await once(night, result("1", "one", to="a"), result("2", "two", to="a"))
    assert sorted(path.read_text() for path in (night.root / "out").iterdir()) == ["one", "two"]
    assert table(night.root / "by/a.csv") == [["key", "output"], ["1", "one"], ["2", "two"]]
    assert "same file" in run.notes[0]


@virtual
async def test_an_items_key_cannot_replace_a_script(night):
    item_job(night, deliver_each={"file": "{{ key }}"})
    night.write("tool.py", "print(1)")
    with pytest.raises(Failed, match="may be a script"):
        await once(night, result("tool.py"))


@virtual
async def test_a_job_without_items_gives_rows_only_when_it_asks_for_them(night):
    night.sim.answer(lambda _: '[{"b": "=x", "a": -1}, {"a": 2}]')
    to = [{"file": "raw.csv"}, {"file": "log.csv", "append": True}]
    to += [{"file": "own.csv", "columns": {"twice": "output.a * 2"}}]
    night.job(
        deliver=to, json_schema={"type": "array", "items": {"properties": {"a": {}, "b": {}}}}
    )
    for _ in range(2):
        async with night.engine() as engine:
            output = (await run_now(engine)).output
    assert (night.root / "raw.csv").read_text() == output
    assert (night.root / "log.csv").read_text() == "a,b\n" + "-1,'=x\n2,\n" * 2
    assert (night.root / "own.csv").read_text() == "twice\n-2\n4\n"


@pytest.mark.parametrize(
    ("item", "block"),
    [
        ("{{ 7 * 7 }}", "{{ 7 * 7 }}"),
        ({"path": "a.txt", "text": "x\ny"}, "a.txt\n\nx\ny"),
        ({"name": "Zoë"}, '{"name": "Zoë"}'),
    ],
)
def test_an_item_is_appended_unless_the_prompt_names_it(item, block):
    values = {"inputs": {}, "item": item, "key": "k"}
    assert templates.build_prompt("Do.", values) == f'Do.\n\n<input name="item">\n{block}\n</input>'
    assert "<input" not in templates.build_prompt("Do {{ item }}.", values)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"prompt": "{{ inputs.list }}"}, "write `item`"),
        ({"title": "{{ key }}"}, "exists only in prompt"),
        ({"deliver": {"http": "http://127.0.0.1/{{ item.id }}"}}, "exists only in prompt"),
        ({"deliver": {"file": "a.csv", "columns": {"a": "outpt.a"}}}, "did you mean `output`"),
        ({"deliver_each": {"http": "http://127.0.0.1/", "json": [{"a": "{{ x"}]}}, "syntax"),
        ({"deliver_each": {"file": "jobs/{{ key }}.yaml"}}, "tiercron's own"),
    ],
)
def test_check_finds_faults_in_the_templates_of_items(folder, fields, said):
    item_job(folder, **fields)
    ((_, message),) = template_checks.problems(load_job(folder.load(), "job"))
    assert said in message


def test_a_column_can_look_back(folder):
    item_job(folder, deliver={"file": "a.csv", "columns": {"since": "last_ok"}})
    assert templates.looks_back_at(load_job(folder.load(), "job")) == ("last_ok",)


@pytest.mark.parametrize(
    ("to", "said"),
    [
        ({"http": "http://{{ key }}/x"}, "only in the path"),
        ({"http": "http://127.0.0.1{{ key }}"}, "only in the path"),
        ({"http": "{{ item.url }}"}, "only in the path"),
        ({"http": "ftp://127.0.0.1/"}, "must be an address"),
        ({"http": "http://127.0.0.1/${UNSET}"}, "UNSET is not set"),
        ({"http": "http://127.0.0.1/", "headers": {"A": "{{ key }}"}}, "not a template"),
        ({"http": "http://127.0.0.1/", "json": {"a": "${A1}"}}, "only in the URL"),
        ({"http": "http://127.0.0.1/", "jsno": {}}, "'json'"),
        ({"file": "a.md", "columns": {"a": "key"}}, ".csv or .jsonl"),
        ({"file": "a.json", "append": True}, ".jsonl"),
    ],
)
def test_a_delivery_that_cannot_work_is_refused_with_its_file(folder, to, said):
    item_job(folder, deliver_each=[to])
    with pytest.raises(ConfigError, match=said):
        load_job(folder.load(), "job")


@virtual
async def test_a_retry_that_recovers_nothing_sends_nothing(night):
    triage(night, deliver=["ops", {"http": night.sim.route("/x", ""), "method": "PUT"}])
    tickets(night, 1, 2, t2="poison")
    async with night.engine() as engine:
        await run_now(engine)
        run = await Hand(engine).retry(1)
    assert (run.status, run.title, len(night.sim.visits)) == ("partial", "job", 1)
    assert night.titles.count("job") == 1
