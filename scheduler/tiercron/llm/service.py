"""Answer a call from a plugin or a script: trust, the choice of chain, the result, the audit."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tiercron.config.settings import Settings
from tiercron.core.errors import Blocked, Failed
from tiercron.core.logs import log
from tiercron.core.messages import Hop, Request
from tiercron.core.outcomes import Tier
from tiercron.failover.call import DEFAULT_TIMEOUT, Answer, Call, Caller
from tiercron.failover.gateway import Gateway
from tiercron.llm.auxiliary import SideTasks
from tiercron.llm.blocks import labelled
from tiercron.llm.requests import request_for
from tiercron.llm.results import Audit, Result, StructuredResult
from tiercron.llm.structured import json_check, parse
from tiercron.llm.surface import Ask
from tiercron.llm.trust import TrustPolicy
from tiercron.routing.decision import decide, inherited
from tiercron.routing.side_tasks import Bounds, blind, model_at, task_chain, task_settings


@dataclass(slots=True)
class CallService:
    gateway: Gateway
    bounds: Bounds = field(default_factory=Bounds)
    pinned: tuple[Hop, ...] | None = None
    """The job's chain, if it pins a model or a tier."""
    policy: TrustPolicy | None = None
    """None for a script, which is trusted."""
    send: Callable[[Call], Awaitable[Answer]] | None = None
    """In a run, makes each call a step."""
    notable: Answer | None = None
    """The last answer that a fallback gave or that ended oddly, or else the last answer."""

    @property
    def _settings(self) -> Settings:
        return self.gateway.home.settings

    async def answer(self, caller: Caller, ask: Ask) -> Result:
        """Raises ValueError or a TiercronError. However it ends, it logs one line."""
        plugin_id = self.policy.plugin_id if self.policy else None
        audit = Audit(plugin_id, ask.purpose, ask.profile, ask.schema_name)
        result, outcome = None, "ok"
        try:
            result = await self._answer(caller, ask, audit)
            return result
        except BaseException as error:
            outcome = type(error).__name__
            raise
        finally:
            log(
                "llm_call",
                method=ask.method,
                plugin_id=plugin_id,
                run=caller.run_id,
                purpose=ask.purpose,
                task=ask.task,
                profile=ask.profile,
                schema_name=ask.schema_name,
                outcome=outcome,
                provider=result and result.provider,
                model=result and result.model,
                tokens=result and result.usage.total_tokens,
                cost_usd=result and result.usage.cost_usd,
            )

    async def _answer(self, caller: Caller, ask: Ask, audit: Audit) -> Result:
        if self.policy:
            self.policy.check_switches(ask)
        request = request_for(ask)
        if ask.agent_id and ask.agent_id not in self._settings.agents:
            raise ValueError(f"agent_id: tiercron.yaml has no agent {ask.agent_id!r}")
        bounds = replace(self.bounds, agent=ask.agent_id) if ask.agent_id else self.bounds
        own = replace(caller)  # Only a call that goes out may mark the later ones.
        if ask.method == "delegate":
            await self.gateway.inspect(own, ask.content, bounds.agent)
        chain = self._chain(ask, bounds, sensitive=bool(own.sensitive_reason))
        check = json_check(ask.json_schema) if request.json else None
        if any(request.images()) and blind(self._settings, chain[0]):
            request = await self._without_images(own, request, bounds)
            caller.sensitive_reason = caller.sensitive_reason or own.sensitive_reason
        timeout = task_settings(self._settings, ask.task).timeout if ask.task else DEFAULT_TIMEOUT
        call = Call(
            request,
            chain,
            ask.timeout or timeout,
            bounds.agent,
            ask.task or ask.purpose or "",
            ask.profile or None,
            check=check,
            insist=False,
        )
        answer = await (self.send(call) if self.send else self.gateway.call(caller, call))
        if _is_notable(answer) or not (self.notable and _is_notable(self.notable)):
            self.notable = answer
        common = (answer.text, *answer.hop, bounds.agent, answer.usage, audit)
        if ask.method != "complete_structured":
            return Result(*common)
        parsed, content_type = _read(answer.text)
        if content_type == "json" and check and check(answer.text):
            raise ValueError(f"the JSON from {answer.hop} breaks json_schema, even after a repair")
        return StructuredResult(*common, parsed, content_type)

    def _chain(self, ask: Ask, bounds: Bounds, *, sensitive: bool) -> tuple[Hop, ...]:
        settings = self._settings
        usual = self._usual(ask, bounds)
        routed: tuple[Hop, ...] = ()
        if ask.task:
            routed = task_chain(settings, ask.task, bounds, self.gateway.keyed_providers())
            if self.pinned and ask.task not in settings.auxiliary and ask.task != "vision":
                routed = ()  # Nobody gave this task a model, so the job's stands.
        elif ask.method == "delegate" and not (sensitive and self.policy):
            routed = bounds.within(
                settings, decide(settings, ask.content, agent=bounds.agent).chain
            )
        if ask.provider or ask.model:
            return self._overridden(ask, bounds, usual)
        if not usual and (self.policy or not routed):
            raise Failed("there is no main model; set `model` in tiercron.yaml")
        if not routed:
            return usual
        return self.policy.routed(routed, usual) if self.policy else routed

    def _usual(self, ask: Ask, bounds: Bounds) -> tuple[Hop, ...]:
        if self.pinned and not ask.agent_id:
            return self.pinned
        settings, agent = self._settings, bounds.agent
        main = settings.profile(agent).model
        main = main or decide(settings, "", agent=agent, tier=Tier.BALANCED).model
        if main is None:
            return ()
        chain = (main, *inherited(settings, main, agent), *(bounds.chain or ()))
        return self._limits(bounds).within(settings, chain) or self.pinned or ()

    def _limits(self, bounds: Bounds) -> Bounds:
        # A main model that happens to be local is no pin, and binds no allowed override.
        return bounds if self.pinned or not bounds.local else replace(bounds, local=False)

    def _overridden(self, ask: Ask, bounds: Bounds, usual: tuple[Hop, ...]) -> tuple[Hop, ...]:
        settings = self._settings
        provider = ask.provider or (usual[0].provider if usual else "")
        if ask.model:
            hop = Hop(provider, ask.model)
            if not (self.policy or ask.provider or hop in (named := settings.named_hops())):
                hop = next((known for known in named if str(known) == ask.model), hop)
        else:
            same = next((hop for hop in usual if hop.provider == provider), None)
            hop = same or model_at(settings, provider) or Hop(provider, "")
        if self.policy:
            self.policy.check_lists(ask, hop)
        if hop.provider not in settings.providers:
            raise ValueError(f"provider: this home has no provider {hop.provider!r}")
        if not hop.model:
            raise ValueError(f"this home names no model of {provider}; pass `model` too")
        after = inherited(settings, hop, bounds.agent) if bounds.chain is None else bounds.chain
        chain = self._limits(bounds).within(settings, (hop, *after))
        if hop not in chain:
            raise Blocked(f"{hop} is outside what the job's `fallback` or local model allows")
        return chain

    async def _without_images(self, caller: Caller, request: Request, bounds: Bounds) -> Request:
        # The words come first: if they are sensitive, so is the picture.
        await self.gateway.inspect(caller, "\n".join(request.texts()), bounds.agent)
        side = SideTasks(self.gateway, caller, bounds)
        seen = {
            image: labelled({"image": await side.describe(image)})
            for image in dict.fromkeys(request.images())
        }
        messages = (message.with_images_as(seen) for message in request.messages)
        return replace(request, messages=tuple(messages))


def _is_notable(answer: Answer) -> bool:
    return bool(answer.passed or answer.unknown_ending)


def _read(text: str) -> tuple[Any, Literal["json", "text"]]:
    try:
        return parse(text), "json"
    except ValueError:
        return None, "text"
