"""The simulator: its rules, and its record of what it got."""

import inspect
import ssl
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack
from urllib.parse import quote, unquote, urlsplit

from tiercron.core.clock import Clock, system_clock
from tiercron.core.messages import Usage
from tiercron.core.outcomes import Mode, Outcome
from tiercron.core.tokens import likely_tokens
from tiercron.drill.simulator import answers, batches_api, errors
from tiercron.drill.simulator.batches import BatchService
from tiercron.drill.simulator.bill import Bill
from tiercron.drill.simulator.cache import PromptCache
from tiercron.drill.simulator.conversation import Script, Turn, turn_of
from tiercron.drill.simulator.exchange import Notification, Received, Response
from tiercron.drill.simulator.instances import requested_json
from tiercron.drill.simulator.refusals import refusal
from tiercron.drill.simulator.server import Server

if TYPE_CHECKING:
    import httpx

ANSWER = "Simulated answer."

_NO_SOCKET = "http://simulator.invalid"
_TARGETS = "/_targets/"


class Where(TypedDict, total=False):
    """Which requests a rule is for. What is left out, or None, matches any."""

    provider: str | None
    key: str | None
    model: str | None
    mode: str | None


@dataclass(slots=True, eq=False)
class _Rule:
    respond: Callable[[Received], Response]
    where: Where
    times: int | None
    fault: bool


class Simulator:
    """Plays any number of providers, in all three wire formats, and receives alerts.

    `with Simulator() as sim:` serves on loopback; `transport()` needs no socket. Of the rules that
    match a request, those with `times` go first, oldest first; then the newest fault; then the
    newest answer. With none, the answer is `ANSWER`, or JSON that fits the requested schema.
    A request with tools that a real provider would refuse gets a 400 in place of any answer.
    """

    def __init__(
        self,
        *,
        port: int = 0,
        tls: ssl.SSLContext | None = None,
        clock: Clock = system_clock,
        delay: float = 0,
        context: int | None = None,
        record: bool = True,
    ) -> None:
        """`delay` is each answer's; `context` the most tokens that a prompt may have."""
        self.origin = _NO_SOCKET
        self.delay = delay
        self.context = context
        self.requests: list[Received] = []
        """The calls to models, if `record` is on."""
        self.visits: list[Received] = []
        """Likewise, the requests to scripted routes."""
        self.messages: list[Notification] = []
        self.batches = BatchService(self._batch_line)
        self.flex_tier: str | None = "flex"
        """The tier that a reply to a flex request names. Any other is billed in full."""
        self.accounts: dict[str | None, str] = {}
        """Keys that have the same name here share batches and caches. Any other key is alone."""
        self.revoked: set[str | None] = set()
        """Keys that are refused for every call. Their batches go on."""
        self._bill = Bill()
        self.rates = self._bill.rates
        """By model, what `bill` charges."""
        self._port, self._tls, self._clock, self._record = port, tls, clock, record
        self._rules: list[_Rule] = []
        self._cache = PromptCache()
        self._lock = threading.RLock()
        self._routes: dict[str, Any] = {}
        self._down: set[str] = set()
        self._stats: dict[str, Any] = {"requests": 0, "first": None, "last": None}

    def __enter__(self) -> Self:
        self._server = Server(self._handle, self._port, self._tls)
        self.origin = self._server.origin
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def transport(self) -> "httpx.AsyncBaseTransport":
        """Carries every request here, whatever its address. Delays use the caller's loop."""
        from tiercron.drill.simulator.transport import in_memory

        return in_memory(self._handle, urlsplit(self.origin).hostname or "")

    def url(self, provider: str = "sim") -> str:
        """A `base_url`, for any wire format."""
        return f"{self.origin}/{quote(provider, safe='')}/v1"

    def answer(
        self,
        text: str | Callable[[Received], str | Turn | Response | None] | None = None,
        *,
        usage: Usage | None = None,
        delay: float | None = None,
        pace: float | None = None,
        cut: bool = False,
        times: int | None = None,
        **where: Unpack[Where],
    ) -> None:
        """Answer with this text (None: the usual one), or with `cut` only half of the reply."""

        def respond(got: Received) -> Response:
            said = text(got) if callable(text) else text
            if isinstance(said, Response):
                return said
            response = self._answer(got, said, usage, delay)
            if cut:
                got.outcome = Outcome.NETWORK
            return replace(response, cut=cut, pace=pace)

        self._add(_Rule(respond, where, times, fault=cut))

    def agent(
        self,
        script: Script,
        *,
        thinks: bool = False,
        usage: Usage | None = None,
        delay: float | None = None,
        times: int | None = None,
        **where: Unpack[Where],
    ) -> None:
        """Play a model that calls tools: by a function of the `Conversation`, or by a list.

        Turn N of any conversation gets entry N of the list, or the last one. With a list, a request
        that offers no tools gets the usual answer. `thinks` adds signed reasoning to each turn.
        """

        def turn(got: Received) -> Turn | None:
            seen = got.conversation
            if callable(script):
                return turn_of(script(seen), thinks)
            return turn_of(script[min(seen.turn, len(script) - 1)], thinks) if seen.tools else None

        self.answer(turn, usage=usage, delay=delay, times=times, **where)

    def fail(
        self,
        outcome: Outcome | str,
        *,
        reset_after: float | None = None,
        delay: float = 0,
        times: int | None = None,
        **where: Unpack[Where],
    ) -> None:
        """Fail as a provider would. `timeout` is a 504; for silence, `raw(Response.hang())`."""
        meant = Outcome(outcome)
        self._add(_Rule(lambda got: self._fail(got, meant, reset_after, delay), where, times, True))

    def raw(self, response: Response, *, times: int | None = None, **where: Unpack[Where]) -> None:
        """Reply with exactly this."""
        self._add(_Rule(lambda _: response, where, times, fault=True))

    def heal(self, **where: Unpack[Where]) -> None:
        """Remove the faults (`fail`, `raw`, `cut`) that were set with these values, or all."""
        self._run_batches()
        with self._lock:
            self._rules = [
                rule
                for rule in self._rules
                if not rule.fault
                or any(v is not None and rule.where.get(k) != v for k, v in where.items())
            ]

    def sent(self, **where: Unpack[Where]) -> list[Received]:
        self._run_batches()
        return [got for got in self.requests if _matches(where, got)]

    def bill(
        self, *, provider: str | None = None, model: str | None = None, mode: str | None = None
    ) -> float:
        """What the providers would charge by now, in USD, also for answers that nobody read."""
        self._run_batches()
        return self._bill.total(provider, model, mode)

    def route(self, path: str, handler: Any) -> str:
        """Serve a `Response`, a body, or a function (sync or async) of `Received` that gives one.

        Returns the route's URL.
        """
        self._routes[path] = handler
        return self.origin + path

    def target(self, name: str = "ops") -> str:
        """An Apprise URL whose messages land in `messages`."""
        return self.origin.replace("http", "json", 1) + _TARGETS + quote(name, safe="")

    def take_down(self, target: str) -> None:
        self._down.add(target)

    def bring_up(self, target: str) -> None:
        self._down.discard(target)

    def _add(self, rule: _Rule) -> None:
        self._run_batches()  # Lines that were due before now go by the rules as they were.
        with self._lock:
            self._rules.append(rule)

    async def _handle(
        self, method: str, target: str, headers: dict[str, str], raw: bytes, name: str | None = None
    ) -> Response:
        url = urlsplit(target)
        name = name or unquote(url.path.lstrip("/").partition("/")[0])
        got = Received(method, url.path, url.query, headers, raw, self._clock(), name)
        try:
            if got.path in self._routes:
                return await self._visit(got)
            if batches_api.ROUTE.fullmatch(got.path):
                with self._lock:
                    revoked = got.key in self.revoked
                    return batches_api.serve(self.batches, got, self._account(got), revoked)
            return self._call(got) if got.api else self._serve_own(got)
        except Exception:  # A faulty script must show itself, not leave its client hanging.
            traceback.print_exc()
            return Response("The simulator's script raised an exception.", 500)

    async def _visit(self, got: Received) -> Response:
        if self._record:
            self.visits.append(got)
        handler = self._routes[got.path]
        result = handler(got) if callable(handler) else handler
        if inspect.isawaitable(result):
            result = await result
        return result if isinstance(result, Response) else Response(result)

    def _serve_own(self, got: Received) -> Response:
        if got.path.startswith(_TARGETS):
            name = unquote(got.path.removeprefix(_TARGETS))
            if name in self._down:
                return Response(status=503)
            self.messages.append(Notification(name, got.body["title"], got.body["message"]))
            return Response()
        if got.path == "/_stats":
            stats = dict(self._stats)
            if got.method == "DELETE":
                self._stats.update(requests=0, first=None, last=None)
            return Response(stats)
        if got.path.endswith("/api/show"):
            return Response({"details": {"format": "gguf"}, "capabilities": ["completion"]})
        return Response("Not found.", 404)

    def _account(self, got: Received) -> tuple[str, str | None]:
        return got.provider, self.accounts.get(got.key, got.key)

    def _run_batches(self) -> None:
        with self._lock:
            batches_api.advance(self.batches, self._clock())

    def _batch_line(self, got: Received, forced: Outcome | None) -> Response:
        response = self._call(got, forced)
        if response.drop or not isinstance(response.body, dict):  # A line has no connection.
            return errors.error(got, Outcome.SERVER, None, 0)
        return response

    def _call(self, got: Received, forced: Outcome | None = None) -> Response:
        with self._lock:
            stats = self._stats
            stats["first"] = stats["first"] if stats["requests"] else got.time
            stats.update(requests=stats["requests"] + 1, last=got.time)
            if self._record:
                self.requests.append(got)
            if got.key in self.revoked and got.mode is not Mode.BATCH:
                forced = Outcome.AUTH
            if forced:
                return self._fail(got, forced, None, 0)
            rules = [rule for rule in self._rules if rule.times != 0 and _matches(rule.where, got)]
            rule = next((rule for rule in rules if rule.times), None)
            rule = rule or max(reversed(rules), key=lambda rule: rule.fault, default=None)
            if not (rule and rule.fault) and (why := refusal(got)):
                got.outcome = Outcome.BAD_REQUEST
                return errors.error(got, got.outcome, None, 0, why)
            if rule and rule.times:
                rule.times -= 1
        return rule.respond(got) if rule else self._answer(got, None, None, None)

    def _answer(
        self, got: Received, said: str | Turn | None, usage: Usage | None, delay: float | None
    ) -> Response:
        prompt = got.tokens
        if self.context and prompt > self.context:
            return self._fail(got, Outcome.CONTEXT_TOO_LONG, None, 0)
        said = requested_json(got) or ANSWER if said is None else said
        turn = Turn(said) if isinstance(said, str) else said
        ending: answers.Ending = "stop"
        wait = self.delay if delay is None else delay
        got.outcome = Outcome.OK
        if usage is None:
            written = turn.text + "".join(call.name + call.arguments for call in turn.calls)
            output, cap = likely_tokens(written), got.max_tokens
            if cap and output > cap:
                turn, output, ending = turn.cut_to(cap / output), cap, "length"
                got.outcome = Outcome.TRUNCATED
            usage = self._cache.usage(got, self._account(got), prompt, output, wait)
        return self._billed(got, turn, usage, ending, wait)

    def _billed(
        self, got: Received, said: str | Turn, usage: Usage, ending: answers.Ending, delay: float
    ) -> Response:
        mode, tier = got.mode, None
        if mode is Mode.FLEX:
            tier = self.flex_tier
            mode = mode if tier == "flex" else Mode.LIVE
        elif mode is Mode.BATCH and got.api == "anthropic":
            tier = "batch"
        self._bill.add(got, usage, mode)
        return answers.answer(got, said, usage, ending, delay, tier)

    def _fail(
        self, got: Received, outcome: Outcome, reset_after: float | None, delay: float
    ) -> Response:
        got.outcome = outcome
        prompt = got.tokens
        match outcome:
            case Outcome.OK:
                return self._answer(got, None, None, delay)
            case Outcome.NETWORK:
                return Response(drop=True, delay=delay)
            case Outcome.MALFORMED:
                return self._billed(got, "", Usage(prompt), "stop", delay)
            case Outcome.CONTENT_POLICY:
                return self._billed(got, "", Usage(prompt), "content_filter", delay)
            case Outcome.TRUNCATED:
                return self._billed(got, "Simulated ans", Usage(prompt, 3), "length", delay)
        return errors.error(got, outcome, reset_after, delay)


def _matches(where: Where, got: Received) -> bool:
    return all(value is None or getattr(got, name) == value for name, value in where.items())
