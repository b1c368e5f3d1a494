"""From config.yaml and auth.json to tiercron.yaml and the pools."""

import re
from collections.abc import Iterable
from typing import Any, get_args
from zoneinfo import ZoneInfo

from tiercron.config.fields import parse_zone
from tiercron.config.openrouter import written_preferences
from tiercron.config.presets import PRESETS
from tiercron.config.settings import Strategy
from tiercron.core.messages import Hop
from tiercron.hermes.pools import Pool, convert_pool
from tiercron.hermes.providers import HermesEndpoint, Providers
from tiercron.hermes.records import MainModel, Route, Task
from tiercron.hermes.report import Notes, shown_name
from tiercron.hermes.services import KIMI_CODE, SERVICES, wire_format
from tiercron.hermes.source import AUTH, CONFIG, Source
from tiercron.hermes.writing import EnvFile

_TASKS = (
    "vision",
    "web_extract",
    "compression",
    "title_generation",
    "approval",
    "skills_hub",
    "mcp",
)
_NOT_LOCAL = "gets no private text; add `local: true` if it runs its models on your own machines"
_CAVEATS = {
    KIMI_CODE: (
        "this address may refuse clients that it does not know; Hermes presents itself to it as "
        "another program, and tiercron does not. Try it with `tiercron doctor`"
    ),
    SERVICES["gemini"].base_url: "is asked through its OpenAI-compatible API, not its native one",
    SERVICES["zai"].base_url: (
        "Hermes tries Z.AI's other addresses if this one refuses a key; "
        "set `base_url` if yours is for China or the Coding Plan"
    ),
}


class Conversion:
    """Routes first, then the jobs, which may add providers, then `finish`."""

    def __init__(self, source: Source, notes: Notes) -> None:
        self.source, self.notes, self.env = source, notes, EnvFile(source.env)
        self.main = self._main_model()
        self.providers = Providers(source, self.main, notes)
        self.pools: list[Pool] = []
        self.shared: set[str] = set()
        """The providers that a job can reach without a pin."""
        self.main_hop = self._route(self.main, "model", "; set `model` in tiercron.yaml")
        fallbacks = [
            *self._chain(source.entries("fallback_providers"), "fallback_providers"),
            *self._chain(source.entries("fallback_model"), "fallback_model"),
        ]
        self.zone = self._timezone()
        context = self.main.context_length
        self._settings = {
            "timezone": self.zone and self.zone.key,
            "model": self.main_hop and str(self.main_hop),
            "fallback_providers": list(dict.fromkeys(fallbacks)),
            "models": self.main_hop and context and {str(self.main_hop): {"context": context}},
            "provider_routing": self._routing(),
            "auxiliary": self._auxiliary(),
        }

    def finish(self, pinned: set[str], now: float) -> dict[str, Any]:
        """The settings. `pinned` has the providers that jobs are held to."""
        for name in dict.fromkeys([*self.providers.with_keys(), *self.providers.pools]):
            try:
                self.providers.named(name)
            except ValueError as error:
                if self.providers.pools.get(name) != []:
                    self.notes.add(f"{AUTH}: {shown_name(name)}", f"not carried over: {error}")
        strategies = self._strategies()
        providers = {e.name: self._provider(e, pinned, now) for e in self.providers.endpoints}
        return self._settings | {
            "providers": {name: entry for name, entry in providers.items() if entry},
            "credential_pool_strategies": strategies,
        }

    def variables_for_code(self, names: Iterable[str]) -> dict[str, str]:
        """A job's `env` for a script or a plugin: these of Hermes's, but no provider's key."""
        withheld = {name for service in SERVICES.values() for name in service.key_env}
        return {name: self.env.keep(name) for name in names if name not in withheld}

    def _main_model(self) -> MainModel:
        config = self.source.config
        written = config.pop("model", {})
        written = {"default": written} if isinstance(written, str) else written
        if isinstance(written, dict):
            # Older homes have these beside `model`, or in .env.
            older = {k: config.pop(k, None) for k in ("provider", "base_url", "context_length")}
            older["provider"] = older["provider"] or self.source.variable(
                "HERMES_INFERENCE_PROVIDER"
            )
            if not any(map(written.get, ("default", "model", "name"))):
                older["default"] = self.source.variable("HERMES_MODEL")
            written = older | {key: value for key, value in written.items() if value}
        return MainModel.read(written, f"{CONFIG}: model", self.notes) or MainModel()

    def _route(self, route: Route, place: str, advice: str = "") -> Hop | None:
        try:
            hop = self.providers.route(route)
        except ValueError as error:
            self.notes.add(f"{CONFIG}: {place}", f"not carried over: {error}{advice}")
            return None
        self.shared.add(hop.provider)
        return hop

    def _chain(self, entries: list[Any], place: str) -> list[str]:
        hops = []
        for index, entry in enumerate(entries):
            where = f"{CONFIG}: {place}[{index}]"
            route = Route.read(entry, where, self.notes)
            if route and not (route.provider and route.model):
                self.notes.add(where, "not carried over: it needs both `provider` and `model`")
            elif route and (hop := self._route(route, f"{place}[{index}]")):
                hops.append(str(hop))
        return hops

    def _timezone(self) -> ZoneInfo | None:
        written = self.source.config.pop("timezone", "")
        name = self.source.variable("HERMES_TIMEZONE") or str(written).strip()
        try:
            return parse_zone(name) if name else None
        except ValueError as error:
            self.notes.add(f"{CONFIG}: timezone", f"this machine's zone is used: {error}")
            return None

    def _routing(self) -> dict[str, Any]:
        routing, refused = dict[str, Any](), []
        for name, value in self.source.section("provider_routing").items():
            try:
                routing |= written_preferences({name: None if value == "" else value})
            except ValueError:
                refused.append(name)
        self.notes.left_out(f"{CONFIG}: provider_routing", refused)
        return routing

    def _auxiliary(self) -> dict[str, Any]:
        tasks, written = {}, self.source.section("auxiliary")
        self.notes.left_out(f"{CONFIG}: auxiliary", (n for n in written if n not in _TASKS))
        for name in filter(written.__contains__, _TASKS):
            place = f"auxiliary.{name}"
            if not (task := Task.read(written[name], f"{CONFIG}: {place}", self.notes)):
                continue
            chosen = task.model or task.base_url or task.provider.lower() not in ("", "auto")
            hop = self._route(task, place) if chosen else None
            entry = {
                "provider": hop and hop.provider,
                "model": hop and hop.model,
                "fallback_chain": self._chain([*task.fallback_chain], f"{place}.fallback_chain"),
                "timeout": task.timeout and f"{task.timeout:g}s",
            }
            if any(entry.values()):
                tasks[name] = {key: value for key, value in entry.items() if value}
        return tasks

    def _strategies(self) -> dict[str, str]:
        strategies, refused = {}, []
        for name, written in self.source.section("credential_pool_strategies").items():
            strategy = str(written).strip().lower()
            try:
                provider = self.providers.named(name).name
            except ValueError:
                provider = ""
            if provider and strategy in get_args(Strategy):
                strategies[provider] = strategy
            else:
                refused.append(name)
        self.notes.left_out(f"{CONFIG}: credential_pool_strategies", refused)
        return strategies

    def _provider(self, endpoint: HermesEndpoint, pinned: set[str], now: float) -> dict[str, Any]:
        name, url, preset = endpoint.name, endpoint.base_url, endpoint.preset
        entries = self.providers.pools.get(endpoint.pool, [])
        pool = convert_pool(endpoint, entries, self.source, self.env, self.notes, now)
        self.pools.append(pool)
        entry: dict[str, Any] = {"preset": preset} if preset and preset != name else {}
        if endpoint.custom or not preset:
            # A password or a query in an address is as good as a key.
            entry["base_url"] = self.env.hide(f"{name} url", url) if re.search("[@?]", url) else url
        api = endpoint.api or wire_format(endpoint.pool, url, "", endpoint.declared_api)
        if endpoint.api and (caveat := _CAVEATS.get(url)):
            self.notes.add(f"provider {name}", caveat)
        if api != (PRESETS[preset].api if preset else "chat"):
            entry["api"] = api
        usual = PRESETS[preset].key_env if preset else ()
        # A preset that was moved must not be sent the key that the shell holds for the real one.
        if pool.key_env != list(usual) and (pool.key_env or endpoint.custom):
            entry["key_env"] = pool.key_env
        if endpoint.headers:
            entry["headers"] = {
                header: self.env.hide(f"{name} {header}", value)
                for header, value in endpoint.headers.items()
                if value
            }
        if endpoint.ca_bundle:
            entry["ca_bundle"] = endpoint.ca_bundle
        if endpoint.on_loopback and not (preset and PRESETS[preset].local_on_loopback):
            entry |= self._locality(name, pinned)
        elif name in pinned and not endpoint.on_loopback:
            self.notes.add(f"provider {name}", _NOT_LOCAL)
        return entry

    def _locality(self, name: str, pinned: set[str]) -> dict[str, bool]:
        """A loopback address may be a proxy to the cloud, so it is not local by that alone."""
        if name in pinned and name not in self.shared:
            why = (
                "marked `local: true`, so that the jobs pinned to it may send it private text, "
                "as they did; remove that if it passes requests on to another company"
            )
            self.notes.add(f"provider {name}", why)
            return {"local": True}
        self.notes.add(f"provider {name}", _NOT_LOCAL)
        return {}
