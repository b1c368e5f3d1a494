"""`tiercron.yaml` as frozen models."""

# ruff: noqa: RUF012 - pydantic copies a mutable default

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from tiercron.config.fields import (
    Budget,
    Count,
    Dollars,
    Duration,
    Kept,
    Many,
    Model,
    ModelName,
    ProviderName,
    Size,
    TargetName,
    Text,
    Timeout,
    Url,
    When,
    Zone,
    caseless_keys,
    choice,
    parse_hop,
    text_of,
)
from tiercron.config.mcp import McpServer, ServerName
from tiercron.config.openrouter import Preferences, written_preferences
from tiercron.config.problems import ConfigError, Place, Problem, known
from tiercron.config.provider import Provider
from tiercron.config.routing import (
    Agent,
    Difficulty,
    Profile,
    Role,
    RoutingTest,
    Sensitivity,
    TierRoute,
)
from tiercron.core.errors import UsageError
from tiercron.core.messages import Hop

Strategy = Literal["fill_first", "round_robin", "least_used", "random"]

M = TypeVar("M", bound=Model)


class Price(Model):
    """USD per million tokens. Cached tokens cost as input unless priced here."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelFacts(Model):
    context: Count | None = None
    vision: bool | None = None
    price: Price | None = None


class Cooldowns(Model):
    rate_limit: Timeout = 3600
    quota: Timeout = 86400
    auth: Timeout = 3600
    outage: Timeout = 30


class Retry(Model):
    attempts: Annotated[int, Field(ge=1, le=100)] = 3
    backoff: Duration = 1
    patience: Duration = 60


class AuxiliaryTask(Model):
    also_written = ("provider", "model", "base_url", "key_env")

    hop: ModelName | None = None
    """From `provider` and `model`; None for `provider: auto`."""
    fallback_chain: Many[ModelName] = ()
    timeout: Timeout = 120


class PluginTrust(Model):
    allow_provider_override: bool = False
    allowed_providers: Many[Annotated[Text, AfterValidator(str.lower)]] | None = None
    allow_model_override: bool = False
    allowed_models: Many[Text] | None = None
    allow_agent_id_override: bool = False
    allow_profile_override: bool = False


class PluginEntry(Model):
    llm: PluginTrust = PluginTrust()


class Plugins(Model):
    entries: dict[str, PluginEntry] = {}


class Target(Model):
    url: Annotated[Text, AfterValidator(str.strip)] = Field(repr=False)
    trusted: bool = False
    format: Annotated[Literal["auto", "text"], choice("format", ("auto", "text"))] = "auto"


def _target(value: object) -> object:
    return {"url": value} if isinstance(value, str) else value


class Alerts(Model):
    to: Many[TargetName] | None = None
    group_wait: Duration = 5
    remind_after: Timeout = 86400
    quiet: Duration = 600


class Heartbeat(Model):
    url: Url = Field(repr=False)
    every: Timeout = 300


def _listen(value: Any) -> tuple[str, int]:
    if isinstance(value, tuple):
        return value
    found = re.fullmatch(r"(?:(?:\[([\w:.%]+)\]|([\w.-]+)):)?([0-9]{1,5})", text_of(value).strip())
    if not found or int(found[3]) > 65535:
        raise ValueError("must be a host and a port, such as 127.0.0.1:8642 or [::1]:8642")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


class Web(Model):
    listen: Annotated[
        tuple[str, int], PlainValidator(_listen, json_schema_input_type=str | int)
    ] = ("127.0.0.1", 8642)
    token: Text | None = Field(default=None, repr=False)
    hosts: Many[Annotated[Text, AfterValidator(str.lower)]] = ()
    """More names that the Host header may carry."""


def _database(url: str) -> str:
    if not re.match(r"postgres(ql)?(\+psycopg)?://", url):
        raise ValueError("must start with postgresql://; leave it out to use SQLite in state/")
    return url


def host_zone() -> ZoneInfo:
    from tzlocal import get_localzone

    try:
        return get_localzone()
    except (KeyError, ValueError):
        why = "this machine's timezone has no known name; give one, such as Europe/Berlin"
        raise ConfigError(Problem("tiercron.yaml", None, why, "timezone")) from None


def _overlaid(base: M, override: M) -> M:
    return base.model_copy(
        update={key: getattr(override, key) for key in override.model_fields_set}
    )


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from None


class Settings(Profile):
    timezone: Zone = Field(default_factory=host_zone)
    providers: dict[str, Provider] = {}
    """Every usable provider: the home's own, and each preset that has an address."""
    models: dict[ModelName, ModelFacts] = {}
    credential_pool_strategies: Annotated[
        dict[ProviderName, Annotated[Strategy, choice("strategy", get_args(Strategy))]],
        caseless_keys,
    ] = {}
    cooldowns: Cooldowns = Cooldowns()
    retry: Retry = Retry()
    provider_routing: Annotated[
        dict[str, Any], PlainValidator(written_preferences, json_schema_input_type=Preferences)
    ] = {}
    difficulty: Difficulty = Difficulty()
    agents: Annotated[dict[str, Agent], caseless_keys] = {}
    routing_tests: Many[RoutingTest] = ()
    auxiliary: dict[str, AuxiliaryTask] = {}
    plugins: Plugins = Plugins()
    mcp_servers: Annotated[dict[ServerName, McpServer], caseless_keys] = {}
    targets: Annotated[
        dict[str, Annotated[Target, BeforeValidator(_target, json_schema_input_type=Target | str)]],
        caseless_keys,
    ] = {}
    alerts: Alerts = Alerts()
    heartbeat: Heartbeat | None = None
    preflight: When | None = None
    budget: Budget | None = None
    concurrency: Annotated[int, Field(ge=1, le=100_000)] = 64
    retention: Timeout = 90 * 86400
    keep_inputs: Kept = 30
    input_storage: Size = 2**30
    web: Web | None = None
    database: Annotated[str, AfterValidator(_database)] | None = Field(default=None, repr=False)

    def __eq__(self, other: object) -> bool:
        # An agent's empty list and its missing one are equal as fields, and differ in effect.
        return (
            isinstance(other, Settings)
            and super().__eq__(other)
            and self._profiles == other._profiles
        )

    def profile(self, agent: str | None) -> Profile:
        """The routing settings with this agent's overrides laid over them."""
        if agent is None:
            return self
        if agent not in self.agents:
            with _as_usage_error():
                agent = known("agent", agent, self.agents)
        return self._profiles[agent]

    @cached_property
    def _profiles(self) -> dict[str, Profile]:
        return {name: self._profile_of(agent) for name, agent in self.agents.items()}

    def _profile_of(self, agent: Agent) -> Profile:
        tiers, roles = dict(self.tiers), dict(self.roles)
        for tier, route in agent.tiers.items():
            inherited = tiers.get(tier, TierRoute())
            if route.model and self.is_local(route.model):
                # An agent that moves a tier onto this machine inherits no way off it.
                inherited = TierRoute(fallback=tuple(filter(self.is_local, inherited.fallback)))
            tiers[tier] = _overlaid(inherited, route)
        for name, role in agent.roles.items():
            roles[name] = _overlaid(roles.get(name, Role()), role)
        own, home = agent.sensitivity, self.sensitivity
        chain = agent if "fallback_providers" in agent.model_fields_set else self
        return Profile.model_construct(
            model=agent.model or self.model,
            tiers=tiers,
            roles=roles,
            sensitivity=Sensitivity.model_construct(
                local_only_model=own.local_only_model or home.local_only_model,
                patterns=home.patterns + own.patterns,
            ),
            fallback_providers=chain.fallback_providers,
        )

    def is_local(self, hop: Hop) -> bool:
        """Whether text sent to this hop stays on the operator's machines."""
        provider = self.providers.get(hop.provider)
        # Ollama forwards a model with such a tag to its own servers.
        _, colon, tag = hop.model.lower().rpartition(":")
        forwarded = colon and (tag == "cloud" or tag.endswith("-cloud"))
        return provider is not None and provider.local and not forwarded

    def named_hops(self) -> tuple[Hop, ...]:
        """Every model that the file names, without repeats, the main one first."""
        return tuple(dict.fromkeys((*(hop for _, hop in self.uses() if hop), *self.models)))

    def uses(self) -> Iterator[tuple[Place, Hop | None]]:
        yield from super().uses()
        for name, agent in self.agents.items():
            yield from ((("agents", name, *place), hop) for place, hop in agent.uses())
        for name, task in self.auxiliary.items():
            yield from ((("auxiliary", name), hop) for hop in (task.hop, *task.fallback_chain))

    def hop(self, text: str) -> Hop:
        """Read `provider/model-id` from a flag or an argument, or raise UsageError."""
        with _as_usage_error():
            return parse_hop(text, self.providers)

    def provider(self, name: str) -> Provider:
        """The provider of this name, or UsageError with a suggestion."""
        if name not in self.providers:
            with _as_usage_error():
                name = known("provider", name, self.providers)
        return self.providers[name]

    @property
    def alert_targets(self) -> tuple[str, ...]:
        return tuple(self.targets) if self.alerts.to is None else self.alerts.to
