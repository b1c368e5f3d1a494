"""The batch seam against the simulator, in each of the three formats."""

import json
import tracemalloc
from dataclasses import replace

import httpx
import pytest

from tests.providers.calls import KEY, NOW, ask, provider
from tests.support.night import virtual
from tiercron.config.presets import BatchLimits
from tiercron.core.messages import Reply
from tiercron.core.outcomes import Failure, Mode, Outcome, Scope
from tiercron.drill.simulator import BatchScript, Response, Simulator
from tiercron.providers import batches
from tiercron.providers.batches import Batches, BatchState, ResultsIncomplete
from tiercron.providers.client import Client

each_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
both_apis = pytest.mark.parametrize("api", ["chat", "anthropic"])
ALL = {f"t-{n}": f"Re: item {n} \u2028é" for n in range(10)}


class Night:
    """One provider, one key and a clock that the test moves."""

    def __init__(self, api, **fields):
        self.now = NOW
        self.sim = Simulator(clock=lambda: self.now)
        self.sim.answer(lambda got: f"Re: {got.text}")
        self.provider = provider(self.sim.url(), api=api, stream=True, **fields)
        self.client = Client(lambda: self.now, self.sim.transport())
        self.calls = self.with_key(KEY)
        self.requests = {f"t-{n}": ask(f"item {n} \u2028é") for n in range(10)}

    def with_key(self, key):
        return Batches(self.client, self.provider, key)

    def lines(self):
        return [batches.line(self.provider, "m", *each) for each in self.requests.items()]

    async def submit(self, tag="t", lines=None):
        lines = lines or self.lines()
        return await self.calls.create(lines, await self.calls.upload(lines, tag), tag)

    async def after(self, seconds, batch):
        self.now += seconds
        return await self.calls.status(batch.id)

    async def request_for(self, custom_id):
        return self.requests.get(custom_id)

    async def read(self, batch):
        pairs = [pair async for pair in self.calls.results(batch, "m", self.request_for)]
        assert len(pairs) == len(dict(pairs))
        return dict(pairs)

    async def finished(self):
        return await self.after(600, await self.submit())


def answers(results):
    return {name: each.text for name, each in results.items() if isinstance(each, Reply)}


@each_api
async def test_a_batch_gives_what_live_calls_give_for_half_the_bill(api):
    night = Night(api)
    batch = await night.after(599, await night.submit())
    assert (batch.state, batch.ended, batch.total) == (BatchState.RUNNING, False, 10)
    batch = await night.after(1, batch)
    assert (batch.state, batch.finished) == (BatchState.COMPLETED, 10)
    results = await night.read(batch)
    assert answers(results) == ALL
    for name, request in night.requests.items():
        live = await night.client.send(night.provider, "m", KEY, request, timeout=9, routing={})
        assert replace(results[name], service_tier=None) == live
    assert night.sim.bill(mode="batch") == pytest.approx(night.sim.bill(mode="live") / 2) != 0
    assert len(night.sim.sent(mode=Mode.BATCH)) == 10
    assert [await night.calls.delete(batch) for _ in range(2)] == [None, None]
    assert not night.sim.batches.files
    assert night.sim.batches.made[0].deleted == (api == "anthropic")


@each_api
@pytest.mark.parametrize(
    "outcome", ["truncated", "content_policy", "malformed", "context_too_long", "model_missing"]
)
async def test_a_line_fails_as_a_live_call_does(api, outcome):
    night = Night(api)
    night.sim.fail(outcome)
    failure = (await night.read(await night.finished()))["t-0"]
    plain, request = night.provider.model_copy(update={"stream": False}), night.requests["t-0"]
    live = await night.client.send(plain, "m", KEY, request, timeout=9, routing={})
    assert replace(failure, service_tier=None) == live
    assert failure.outcome == outcome


@both_apis
async def test_results_in_any_order_twice_foreign_damaged_missing_or_failed(api):
    night = Night(api)
    faults = {"missing": (1,), "damaged": (2,), "failed": (3,)}
    night.sim.batches.next(BatchScript(reversed=True, twice=True, foreign=True, **faults))
    results = await night.read(await night.finished())
    failed = results.pop("t-3")
    assert (failed.outcome, failed.billed) == (Outcome.SERVER, False)
    assert answers(results) == {k: v for k, v in ALL.items() if k not in ("t-1", "t-2", "t-3")}
    assert len(results) == 7


@both_apis
@pytest.mark.parametrize("ending", [BatchState.CANCELLED, BatchState.EXPIRED])
async def test_an_unfinished_batch_gives_and_bills_only_what_was_run(api, ending):
    night = Night(api)
    night.sim.batches.next(BatchScript(stalls_after=0.4, cancelling_takes=300))
    batch = await night.after(7200, await night.submit())
    if ending is BatchState.CANCELLED:
        assert (await night.calls.cancel(batch.id)).state is BatchState.CANCELLING
        assert not (await night.after(299, batch)).ended
    batch = await night.after(86_400, batch)
    assert batch.state is ending is (await night.calls.cancel(batch.id)).state
    results = await night.read(batch)
    assert [*answers(results)] == [*ALL][:4] and len(night.sim.sent()) == 4
    rest = {(results[name].outcome, results[name].billed) for name in [*ALL][4:]}
    assert rest == {(Outcome.INTERRUPTED, False)}


async def test_a_batch_that_fails_validation_says_why():
    night = Night("chat")
    twice = await night.after(1, await night.submit(lines=night.lines()[:1] * 2))
    assert twice.state is BatchState.FAILED and await night.read(twice) == {}
    assert twice.failure.detail.startswith("duplicate_custom_id: line 2")
    assert not batches.queue_full(twice.failure)
    night.sim.batches.most_tokens = 70
    first, second = await night.submit("a"), await night.submit("b")
    assert (await night.after(1, first)).failure is None
    assert batches.queue_full((await night.after(1, second)).failure)
    error = {"error": {"code": "token_limit_exceeded", "message": "Enqueued token quota reached."}}
    night.sim.batches.fail("create", Response(error, 400))
    refusal = await night.submit("c")
    assert batches.queue_full(refusal) and not batches.in_doubt(refusal)
    assert refusal.scope is Scope.REQUEST


@both_apis
@pytest.mark.parametrize(
    "instead", [None, Response.html(502), Response("OK"), Response({}, cut=True)]
)
async def test_a_create_whose_reply_is_lost_is_in_doubt_and_is_found(api, instead):
    night = Night(api)
    await night.submit("yesterday")
    night.now += 86_400
    since = night.now
    night.sim.batches.lose_reply("create", instead)
    assert batches.in_doubt(await night.submit())
    for number in range(3 if instead else 120):
        await night.submit(f"later{number}", night.lines()[:1])
    (found,) = await night.calls.find("t", since, 10)
    assert found.tag == (None if api == "anthropic" else "t")
    assert answers(await night.read(await night.after(600, found))) == ALL
    assert await night.calls.find("never", since, 7) == []


@both_apis
@pytest.mark.parametrize(
    ("outcome", "scope", "doubt"),
    [
        ("auth", Scope.KEY, False),
        ("quota", Scope.KEY, False),
        ("rate_limit", Scope.REQUEST, False),
        ("forbidden", Scope.REQUEST, False),
        ("model_missing", Scope.REQUEST, False),
        ("server", Scope.REQUEST, True),
    ],
)
async def test_a_refused_call_blames_only_what_live_calls_share(api, outcome, scope, doubt):
    night = Night(api)
    night.sim.batches.fail("create", outcome)
    failure = await night.submit()
    assert (failure.outcome, failure.scope, batches.in_doubt(failure)) == (outcome, scope, doubt)
    assert await night.calls.delete_uploads("t") is None
    assert not night.sim.batches.files and not night.sim.batches.made


@both_apis
async def test_a_batch_belongs_to_the_account_and_outlives_its_key(api):
    night = Night(api)
    night.sim.accounts.update({KEY: "ours", "second": "ours"})
    batch = await night.submit()
    night.sim.revoked.add(KEY)
    assert (await night.after(600, batch)).outcome is Outcome.AUTH
    assert (await night.with_key("stranger").status(batch.id)).status == 404
    assert (await night.with_key("bad\nkey").status(batch.id)).outcome is Outcome.AUTH
    night.calls = night.with_key("second")
    assert answers(await night.read(await night.after(0, batch))) == ALL


@both_apis
@pytest.mark.parametrize(
    "reply",
    [
        Response.html(200),
        Response.html(503),
        Response.redirect("http://elsewhere.invalid/file"),
        Response(b"{}" * 50, cut=True),
        Response(drop=True),
    ],
)
async def test_results_that_cannot_be_fetched_are_not_taken_for_none(api, reply):
    night = Night(api)
    batch = await night.finished()
    night.sim.batches.fail("results", reply, times=1)
    with pytest.raises(ResultsIncomplete) as raised:
        await night.read(batch)
    assert raised.value.failure.scope is Scope.REQUEST
    assert answers(await night.read(batch)) == ALL


async def test_the_key_goes_only_to_the_providers_own_address():
    night = Night("anthropic", headers={"X-Team": "a"})
    batch = await night.finished()
    fields = {"processing_status": "ended", "created_at": "2027-01-01T00:00:00Z"}
    fields |= {"request_counts": {}, "results_url": "http://elsewhere.invalid/results"}
    night.sim.batches.fail("status", Response(fields | {"id": "../../other"}), times=1)
    assert (await night.after(0, batch)).outcome is Outcome.MALFORMED
    night.sim.batches.fail("status", Response(fields | {"id": batch.id}))
    assert answers(await night.read(await night.after(0, batch))) == ALL
    seen = {(got.headers["host"], got.headers["x-team"]) for _, got in night.sim.batches.calls}
    assert seen == {("simulator.invalid", "a")}


async def test_a_body_as_text_and_a_line_that_failed_before_it_worked():
    night = Night("chat")
    batch = await night.finished()
    rows = [*map(json.loads, night.sim.batches.files[batch.result_files[0]].content.splitlines())]
    for row in rows:
        row["response"]["body"] = json.dumps(row["response"]["body"])
    first = {"custom_id": "t-0", "response": {"status_code": 500, "body": {"error": "Oops"}}}
    odd = [[], 7, {"custom_id": []}, {"custom_id": "t-1"}, {"custom_id": "t-1", "result": {}}]
    text = "\ufeff" + "\r\n".join(map(json.dumps, [first, *odd, *rows]))
    night.sim.batches.fail("results", Response(text))
    assert answers(await night.read(batch)) == ALL


async def test_results_are_read_in_bounded_memory():
    night = Night("chat")
    batch = await night.finished()
    row = json.loads(night.sim.batches.files[batch.result_files[0]].content.splitlines()[0])
    row["response"]["body"]["choices"][0]["message"]["content"] = "word " * 40_000

    async def content():
        for number in range(100):
            data = json.dumps(row | {"custom_id": str(number)}).encode() + b"\n"
            yield data[:1000]
            yield data[1000:]

    async def request_for(_):
        return ask()

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=content()))
    calls = Batches(Client(lambda: NOW, transport), night.provider, KEY)
    tracemalloc.start()
    sizes = [len(reply.text) async for _, reply in calls.results(batch, "m", request_for)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(sizes) == 20_000_000 and peak < 4_000_000


@both_apis
async def test_lines_are_split_to_fit_the_limits(api):
    night = Night(api)
    lines, night.sim.batches.most_lines = night.lines(), 4
    whole = await night.submit()
    assert isinstance(whole, Failure) or (await night.after(1, whole)).state is BatchState.FAILED
    parts = [*batches.split(lines, BatchLimits(4, 10**6))]
    assert [(await night.submit("p", part)).total for part in parts] == [4, 4, 2]
    by_size = batches.split(lines, BatchLimits(99, 3 * lines[0].size))
    assert [*map(len, by_size)] == [3, 3, 3, 1]


@pytest.mark.parametrize(
    ("preset", "lines", "megabytes"),
    [("openai", 50_000, 200), ("azure", 100_000, 200), ("anthropic", 100_000, 256)]
    + [(name, 50_000, 100) for name in ("groq", None)],
)
def test_limits(preset, lines, megabytes):
    most = batches.limits(provider(preset=preset))
    assert most.lines == lines and 0 < megabytes * 10**6 - most.size < 10**4


def test_a_line_has_the_batch_deployment_and_nothing_that_only_live_calls_take():
    azure = provider(preset="azure", stream=True, batch_deployments={"m": "m-batch"})
    made = batches.line(azure, "m", "a", ask("Hi", service_tier="priority"))
    messages = [{"role": "user", "content": "Hi"}]
    assert json.loads(made.data)["body"] == {"model": "m-batch", "messages": messages}
    assert batches.line(azure, "m", "a", ask(seed=float("nan"))).outcome is Outcome.BAD_REQUEST


@virtual
async def test_an_upload_waits_until_azure_has_read_the_file(night):
    azure = Night("chat", preset="azure")
    pending = Response({"id": "file-1", "status": "pending"})
    azure.sim.batches.lose_reply("upload", pending)
    azure.sim.batches.fail("files", pending, times=2)
    await azure.submit()
    calls = azure.sim.batches.calls
    assert [call for call, _ in calls] == ["upload", "files", "files", "files", "create"]
    assert {got.headers["api-key"] for _, got in calls} == {KEY}


@virtual
async def test_results_that_trickle_for_ever_time_out(night):
    slow = Night("chat")
    batch = await slow.finished()
    slow.sim.batches.fail("results", Response(b"", trickle=5))
    with pytest.raises(ResultsIncomplete) as raised:
        await slow.read(batch)
    assert raised.value.failure.outcome is Outcome.TIMEOUT


async def test_groqs_list_is_followed_by_its_cursor():
    night = Night("chat", preset="groq")
    batch = await night.submit()
    other = {"id": "other", "status": "completed", "created_at": NOW}
    page = Response({"data": [other], "paging": {"next_cursor": "c2"}})
    night.sim.batches.fail("list", page, times=1)
    assert [found.id for found in await night.calls.find("t", NOW, 10)] == [batch.id]
    assert "cursor=c2" in night.sim.batches.calls[-1][1].query
