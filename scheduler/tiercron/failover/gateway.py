"""The one way to a model: scan the text, and go down the chain until a hop answers."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING, TypeVar

from tiercron.alerts.tracker import IncidentTracker
from tiercron.config.home import Home
from tiercron.core.errors import Blocked, Failed, NotNow, UsageError
from tiercron.core.hashes import text_hash
from tiercron.core.messages import Hop, Reply, Request
from tiercron.core.outcomes import Failure, Outcome
from tiercron.failover.call import PROBE, Answer, Call, Caller, NoLocalModel, TooLongForNow
from tiercron.failover.call_incidents import CallIncidents
from tiercron.failover.hop_call import HopCall
from tiercron.failover.hop_failures import HopFailure, chain_error
from tiercron.failover.logins import Logins
from tiercron.failover.pools import KeySearch, Pools
from tiercron.failover.sender import BudgetQueue, Sender
from tiercron.providers.client import Client
from tiercron.routing.decision import private_chain
from tiercron.routing.privacy import scan
from tiercron.store.marks import SAYS_SO
from tiercron.store.runtime import Runtime

if TYPE_CHECKING:
    from tiercron.failover.batches.discounts import EndedLine

T = TypeVar("T")
_PASSED_EARLIER = "it was not available when the batch was sent"
PERMANENT = (Outcome.MALFORMED, Outcome.CONTEXT_TOO_LONG, Outcome.BAD_REQUEST, Outcome.TRUNCATED)
_ENDINGS: dict[type[Failed], str] = {
    NotNow: "waiting",
    TooLongForNow: "waiting",
    Blocked: "blocked",
}


class Gateway:
    def __init__(self, runtime: Runtime, client: Client, tracker: IncidentTracker) -> None:
        self._runtime, self._client, self._tracker = runtime, client, tracker
        self.pools = Pools(runtime)
        self._budget_queue = BudgetQueue()
        self.logins = Logins(runtime, client, self.pools)

    @property
    def home(self) -> Home:
        return self._runtime.home

    @property
    def tracker(self) -> IncidentTracker:
        return self._tracker

    def keyed_providers(self) -> frozenset[str]:
        """The providers that have a key added with `auth add` or `auth login`."""
        return frozenset(key.provider for key in self.pools.keyring.stored)

    async def inspect(
        self, caller: Caller, text: str, agent: str | None, where: str = "the text"
    ) -> None:
        """Mark the caller if the text is sensitive."""
        caller.sensitive_reason = (
            await self.why_sensitive(caller, text, agent, where) or caller.sensitive_reason
        )

    async def why_sensitive(
        self, caller: Caller, text: str, agent: str | None, where: str
    ) -> str | None:
        await self.pools.keyring.learn_secrets()  # Also with the scan off: outputs are redacted.
        if caller.sensitive_reason:
            return caller.sensitive_reason
        # The job's file may have been edited since the run began, or have an error beside this.
        if caller.job in self._runtime.safeguards.sensitive_jobs:
            return SAYS_SO
        if not (caller.scan and text):
            return None
        settings = self.home.settings
        try:
            patterns = settings.profile(agent).sensitivity.patterns
        except UsageError:
            patterns = (*settings.sensitivity.patterns, *caller.patterns)
        finding = await scan(text, patterns)
        return f"{finding} of {where}" if finding else None

    async def chain_for(self, caller: Caller, call: Call) -> tuple[Hop, ...]:
        """Scan all that would go out, and give the hops that may see it.

        A call that no model may see leaves the caller unmarked, since nothing comes of it.
        """
        sensitive_reason = caller.sensitive_reason
        for where, text in _outgoing(call.request, caller.clean):
            sensitive_reason = sensitive_reason or await self.why_sensitive(
                caller, text, call.agent, where
            )
        if not sensitive_reason:
            if not call.chain:
                raise Failed("there is no model to call; set `model` in tiercron.yaml")
            caller.clean = call.request if call.request.conversation else caller.clean
            return call.chain
        settings = self.home.settings
        if caller.only_model and not settings.is_local(settings.hop(caller.only_model)):
            caller.sensitive_reason = sensitive_reason
            why = f"the text is sensitive ({sensitive_reason})"
            raise Blocked(f"{why}, and {caller.only_model} is not local; name a local model")
        chain = private_chain(settings, call.chain, call.agent)
        if caller.only_model:
            chain = tuple(hop for hop in chain if hop in call.chain)
        if not chain:
            raise NoLocalModel(sensitive_reason)
        caller.sensitive_reason = sensitive_reason
        return chain

    def call(self, caller: Caller, call: Call) -> Coroutine[None, None, Answer]:
        """Raises Blocked, NotNow, TooLong or Failed."""
        sender = Sender(self._runtime, self._client, caller, call, self._budget_queue)
        if caller.wait_until is None:
            return self._walk(sender)

        def waiting(error: NotNow | None) -> None:
            caller.held_by = error

        return self.keep_trying(lambda: self._walk(sender), caller.wait_until, waiting)

    async def keep_trying(
        self,
        attempt: Callable[[], Awaitable[T]],
        until: float,
        waiting: Callable[[NotNow | None], None],
        *,
        only_if_expected: bool = False,
    ) -> T:
        """Try again whenever a route may have come back, and raise the last NotNow at `until`.

        `waiting` is told why a wait begins, and None when it ends.
        """
        clock = self._runtime.clock
        while True:
            returns = self.pools.returns
            try:
                return await attempt()
            except NotNow as error:
                hopeless = only_if_expected and error.retry_at > until
                if error.waits_for or hopeless or clock() >= until:
                    raise
                waiting(error)
                await self.pools.wait(min(error.retry_at, until), returns)
                if clock() >= until:
                    raise
                waiting(None)

    async def probe(self, search: KeySearch, timeout: float) -> Reply | Failure:
        """One tiny request with the key `search.only`. Success clears its cooldown.

        It is a trial, so it raises no incident. Raises Blocked if a budget forbids it.
        """
        caller, call = Caller(trial=True), Call(PROBE, (search.hop,), timeout, task="doctor")
        sender = Sender(self._runtime, self._client, caller, call, self._budget_queue)
        incidents = CallIncidents(self._tracker, caller)
        result = await HopCall(self.pools, self.logins, sender, incidents, search).attempt()
        assert not isinstance(result, HopFailure)
        return result

    async def _walk(self, sender: Sender) -> Answer:
        """Go down the chain once. If that gives nothing, probe the keys whose probe is due."""
        caller, call = sender.caller, sender.call
        chain = await self.chain_for(caller, call)
        incidents = CallIncidents(self._tracker, caller)
        failures: dict[Hop, HopFailure] = {}
        ending, wait = "failed", True
        line = await caller.discounts.line_of(caller, call, chain) if caller.discounts else None
        # An answer that is paid for is used, even if an earlier hop has come back since.
        paid = line and isinstance(line.result, Reply)
        order = dict.fromkeys((line.out.hop, *chain)) if line and paid else chain
        try:
            for last_resort in False, True:
                for hop in order:
                    if last_resort and not failures[hop].probe_due:
                        continue
                    result = await self._ask(sender, incidents, hop, last_resort, line)
                    if isinstance(result, HopFailure):
                        failures[hop] = result
                        continue
                    passed = tuple(
                        f"{h}: {failures[h].why if h in failures else _PASSED_EARLIER}"
                        for h in chain[: chain.index(hop)]
                    )
                    # A run stores its answer at once, since a crash or a deadline could lose it.
                    ending, wait = f"answered by {hop}", caller.run_id is None
                    said = result.unknown_ending, result.parts, sender.key_label
                    return Answer(result.text, hop, sender.usage, passed, *said)
            error = chain_error(failures, self._runtime.clock())
            if isinstance(error, NotNow):  # When it is tried again, these hops can be left out.
                (call.history or caller.history).rejected |= {
                    _rejected_as(call, hop): failure.why
                    for hop, failure in failures.items()
                    if failure.outcome in PERMANENT
                }
            ending = "no answer" if call.task else _ENDINGS.get(type(error), "failed")
            raise error
        except NotNow as held:
            ending = "waiting" if held.waits_for else ending
            raise
        except asyncio.CancelledError:
            ending = "interrupted"
            raise
        finally:
            if incidents.raised:
                await incidents.close(
                    f"{ending} for {call.task}" if call.task else ending, wait=wait
                )
            # A run's result is committed after its attempts. Any other call waits for its own.
            if caller.run_id is None and sender.committed:
                await sender.committed

    async def _ask(
        self,
        sender: Sender,
        incidents: CallIncidents,
        hop: Hop,
        last_resort: bool,
        line: "EndedLine | None",
    ) -> Reply | HopFailure:
        call, settings = sender.call, self._runtime.home.settings
        rejected = (call.history or sender.caller.history).rejected
        if rejected and (why := rejected.get(_rejected_as(call, hop))):
            return HopFailure(why, Outcome.BAD_REQUEST)
        if hop.provider not in settings.providers:
            return HopFailure("its provider is no longer in the settings", Outcome.NO_KEY)
        search = KeySearch(settings, settings.provider(hop.provider), hop, last_resort=last_resort)
        if (hop,) == call.chain[:1]:
            search.label, search.preferred_label = call.key_label, call.preferred_key
        return await HopCall(self.pools, self.logins, sender, incidents, search).ask(line)


def _outgoing(request: Request, clean: Request | None) -> Iterator[tuple[str, str]]:
    """All the request's text, but for what it shares with a `clean` one."""
    known = clean.messages if clean else ()
    if not clean or clean.tools is not request.tools:
        for tool in request.tools:
            yield f"the tool {tool.name}", f"{tool.description}\n{json.dumps(tool.schema)}"
    for message, earlier in zip_longest(request.messages, known[: len(request.messages)]):
        if message is earlier:
            continue
        where = "the prompt" if message.role == "user" else f"the {message.role} message"
        texts = list(message.texts())
        yield from ((where, text) for text in texts)
        if len(texts) > 1:  # A secret may be split between two parts.
            yield where, "".join(texts)
        for image in message.images():
            yield "an image's address", image.url
    if request.params:
        yield "the parameters or schema", json.dumps(dict(request.params), default=str)
    if request.json:
        yield "the parameters or schema", request.json.text


def _rejected_as(call: Call, hop: Hop) -> str:
    tools = map(repr, call.request.tools)
    text = "\0".join([*call.request.texts(), repr(call.request.params), *tools])
    return f"{text_hash(text, 16)}:{hop}"
