"""From Hermes's ways to name a provider to ours. A key never moves to another address."""

import re
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from tiercron.config.fields import http_url, parse_hop
from tiercron.config.presets import PRESETS
from tiercron.config.problems import quoted
from tiercron.config.provider import is_loopback
from tiercron.core.messages import Hop
from tiercron.core.redaction import remember
from tiercron.failover.keys import fingerprint
from tiercron.hermes.records import Address, Credential, CustomProvider, MainModel, Route
from tiercron.hermes.report import Notes, shown_name
from tiercron.hermes.services import (
    KIMI_CODE,
    KIMI_CODE_KEY,
    SERVICES,
    canonical,
    is_leftover,
    model_id,
    normal,
    wire_format,
)
from tiercron.hermes.source import AUTH, CONFIG, Source, variable_in
from tiercron.hermes.writing import Names, slug

_APIS = {
    "chat_completions": "chat",
    "openai_chat": "chat",
    "anthropic_messages": "anthropic",
    "codex_responses": "responses",
}
_ANTHROPIC_LOGINS = ("ANTHROPIC_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")


def _host_and_port(url: str) -> tuple[str, int | None]:
    """Raises ValueError unless the URL is an address."""
    if re.search(r"\{.*\}", url):
        raise ValueError("has a variable that is not set")
    parts = urlsplit(http_url(url))
    host = parts.hostname or ""
    return "localhost" if is_loopback(host) else host, parts.port


_PRESET_AT = {_host_and_port(p.base_url): name for name, p in PRESETS.items() if p.base_url}


@dataclass(eq=False, repr=False)
class HermesEndpoint:
    name: str
    base_url: str
    pool: str = ""
    """Its name in auth.json."""
    custom: bool = True
    """Its address is one that the user gave."""
    declared_api: str = ""
    api: str = ""
    """The format that its models are asked in. Empty until a model is routed to it."""
    model: str = ""
    key_env: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    ca_bundle: str = ""

    @property
    def on_loopback(self) -> bool:
        return _host_and_port(self.base_url)[0] == "localhost"

    @property
    def preset(self) -> str | None:
        name = SERVICES[self.pool].name if self.pool in SERVICES else ""
        return name if name in PRESETS else _PRESET_AT.get(_host_and_port(self.base_url))

    def learn(self, address: Address) -> str:
        """Take the keys that an entry gives, and return the format that it names, if any."""
        if address.api_mode and address.api_mode not in _APIS:
            raise ValueError(f"tiercron does not speak {quoted(address.api_mode)}")
        if variable := variable_in(address.api_key):
            self.key_env.append(variable)
        elif address.api_key:
            remember(address.api_key)
            self.keys.append(address.api_key)
        if address.key_env:
            self.key_env.append(address.key_env)
        return _APIS.get(address.api_mode, "")


class Providers:
    """Methods raise ValueError, in words for a note, when a provider cannot be carried over."""

    def __init__(self, source: Source, main: MainModel, notes: Notes) -> None:
        self._source, self._main, self._notes = source, main, notes
        self._names = Names(PRESETS)
        self._named: dict[str, HermesEndpoint] = {}
        self._built_in: dict[str, HermesEndpoint] = {}
        self._copies: dict[tuple[HermesEndpoint, str], HermesEndpoint] = {}
        self.endpoints: list[HermesEndpoint] = []
        self._logins: set[str] = set()
        self.pools = self._read_pools()
        for index, entry in enumerate(source.entries("custom_providers")):
            self._declare(f"custom_providers[{index}]", "", entry)
        for name, entry in source.section("providers").items():
            self._declare(f"providers.{shown_name(name)}", name, entry)

    def route(self, route: Route) -> Hop:
        """Where Hermes sends this. What the route leaves out comes from the main model."""
        name = "" if normal(route.provider) in ("auto", "main") else route.provider
        if route is self._main or not (name or route.base_url):
            endpoint = self._main_endpoint()
        else:
            endpoint = self._endpoint(name, route.base_url)
        declared = ""
        # A key beside an address that Hermes ignores belongs to that address.
        if not route.base_url or self._checked_host_and_port(route.base_url) == _host_and_port(
            endpoint.base_url
        ):
            declared = endpoint.learn(route)
        if route is self._main:
            # Hermes takes this for a leftover unless the address itself is known to speak it.
            stale = declared == "responses" and self._is_anonymous(name)
            endpoint.declared_api = declared = endpoint.declared_api or ("" if stale else declared)
        if not (model := route.model or self._main.model or endpoint.model):
            raise ValueError("it names no model")
        if "${" in model:
            raise ValueError("its model has a variable that is not set")
        return self._hop(endpoint, model, declared or endpoint.declared_api)

    def _hop(self, endpoint: HermesEndpoint, written: str, declared: str) -> Hop:
        api = wire_format(endpoint.pool, endpoint.base_url, written, declared)
        # A proxy in front of OpenAI may want the vendor's name, and Hermes leaves it on.
        proxied = endpoint.pool == "openai-api" and endpoint.custom
        model = model_id("" if proxied else endpoint.pool, written.removeprefix("custom/"), api)
        hop = parse_hop(f"{self._speaking(endpoint, api).name}/{model}", None)
        if model != written:
            self._notes.add(
                f"provider {hop.provider}", f"{quoted(written)} is {quoted(model)} there"
            )
        return hop

    def _speaking(self, endpoint: HermesEndpoint, api: str) -> HermesEndpoint:
        """A provider here has one format, so a model that needs another gets a copy of it."""
        endpoint.api = endpoint.api or api
        if endpoint.api == api:
            return endpoint
        if (endpoint, api) not in self._copies:
            name = self._names.take(f"{endpoint.name}-{api}")
            self._copies[endpoint, api] = replace(endpoint, name=name, api=api)
            self.endpoints.append(self._copies[endpoint, api])
        return self._copies[endpoint, api]

    def lost_login(self, hop: Hop) -> bool:
        """Whether Hermes reaches this model only through a login, which stays behind."""
        endpoint, env = self.of(hop), self._source.env
        secrets = [*endpoint.keys, *filter(None, map(env.get, endpoint.key_env))]
        if self.pools.get(endpoint.pool) or not all(map(is_login_token, secrets)):
            return False
        in_env = endpoint.pool == "anthropic" and not env.keys().isdisjoint(_ANTHROPIC_LOGINS)
        return bool(secrets) or in_env or endpoint.pool in self._logins

    def named(self, name: str) -> HermesEndpoint:
        """The provider that Hermes knows by this name."""
        if endpoint := self._named.get(normal(name)):
            return endpoint
        if canonical(name) in SERVICES:
            return self._service(canonical(name))
        if canonical(name) != "custom":
            raise ValueError(
                f"the provider {quoted(name)} needs a login, or is unknown or switched off"
            )
        if canonical(self._main.provider) == "custom" and self._main.base_url:
            return self._at(self._source.variable("CUSTOM_BASE_URL") or self._main.base_url)
        url = self._source.variable("CUSTOM_BASE_URL", "OPENAI_BASE_URL")
        if not url and normal(name) == "ollama":
            url = PRESETS["ollama"].base_url or ""
        if not url:
            raise ValueError("its custom provider has no address")
        return self._at(url)

    def of(self, hop: Hop) -> HermesEndpoint:
        return next(endpoint for endpoint in self.endpoints if endpoint.name == hop.provider)

    def with_keys(self) -> list[str]:
        """The built-in providers for which Hermes has a key."""
        return [
            name
            for name, service in SERVICES.items()
            if self.pools.get(name) or any(map(self._source.env.get, service.key_env))
        ]

    def _main_endpoint(self) -> HermesEndpoint:
        name, url = self._main.provider, self._main.base_url
        if url and (self._is_anonymous(name) or normal(name) in ("", "auto")):
            url = self._source.variable("CUSTOM_BASE_URL") or url
        if normal(name) not in ("", "auto"):
            # A named provider has its own address, and a built-in one has taken this already.
            return self._endpoint(name, url if self._is_anonymous(name) else "")
        if url:
            return self._endpoint("", url)
        if not (keyed := [name for name in self.with_keys() if name != "lmstudio"]):
            raise ValueError("it names no provider, and no key tells which is meant")
        why = f"it names no provider, so {keyed[0]} is used, whose key came first; check that"
        self._notes.add(f"{CONFIG}: model", why)
        return self._service(keyed[0])

    def _is_anonymous(self, name: str) -> bool:
        return canonical(name) == "custom" and normal(name) not in self._named

    def _endpoint(self, name: str, url: str) -> HermesEndpoint:
        if not url:
            return self.named(name)
        if normal(name) in self._named or (canonical(name) in SERVICES):
            known = self.named(name)
            if self._checked_host_and_port(url) == _host_and_port(known.base_url) and (
                not known.custom or url.rstrip("/") == known.base_url
            ):
                return known
        return self._at(url)

    def _at(self, url: str) -> HermesEndpoint:
        host, port = self._checked_host_and_port(url)
        for endpoint in self.endpoints:
            if endpoint.base_url == url.rstrip("/"):
                return endpoint
        for name, service in SERVICES.items():
            if service.base_url == url.rstrip("/") and not self._moved(name):
                return self._service(name)
        return self._custom(f"{host}-{port}" if port else host, url)

    def _checked_host_and_port(self, url: str) -> tuple[str, int | None]:
        try:
            return _host_and_port(url)
        except ValueError as error:
            raise ValueError(f"its `base_url` {error}") from None

    def _custom(self, name: str, url: str) -> HermesEndpoint:
        host, _ = self._checked_host_and_port(url)
        endpoint = HermesEndpoint(
            self._names.take(f"custom:{slug(name) or 'unnamed'}"), url.rstrip("/")
        )
        # Hermes finds the key of api.vendor.com in VENDOR_API_KEY.
        if vendor := re.search(r"([a-z][a-z0-9-]*)\.[a-z]+$", host):
            variable = f"{vendor[1].upper().replace('-', '_')}_API_KEY"
            ours = any(variable in service.key_env for service in SERVICES.values())
            if variable in self._source.env and (not ours or endpoint.preset):
                endpoint.key_env.append(variable)
        self.endpoints.append(endpoint)
        return endpoint

    def _moved(self, name: str) -> str:
        """The address at which Hermes reaches a built-in provider, unless that is the usual one."""
        service, main, pool = SERVICES[name], self._main, self.pools.get(name, [])
        meant = canonical(main.provider) == name and not is_leftover(name, main.base_url)
        configured = main.base_url if meant else ""
        of_key = self._source.variable(service.url_env) or self._address_of_key(name)
        pooled = next((key.base_url for key in pool if key.base_url), "")
        # But for these two, `model.base_url` counts only if nothing else has moved the provider.
        first = configured if name in ("anthropic", "azure-foundry") else ""
        choices = (url.rstrip("/") for url in (first, of_key, configured or pooled))
        url = next((url for url in choices if url not in ("", service.base_url)), "")
        if url and service.base_url and name in ("gemini", "anthropic", "openrouter", "lmstudio"):
            # We reach these by a path of our own.
            url = (
                "" if self._checked_host_and_port(url) == _host_and_port(service.base_url) else url
            )
        return re.sub("(/api)?(/v1)?$", "", url) + "/v1" if url and name == "lmstudio" else url

    def _address_of_key(self, name: str) -> str:
        """Kimi and Z.AI have an address for each plan, and Hermes chooses it by the key."""
        pooled = (key.access_token for key in self.pools.get(name, ()))
        key = next(filter(None, (*map(self._source.env.get, SERVICES[name].key_env), *pooled)), "")
        if name.startswith("kimi-coding") and key.startswith(KIMI_CODE_KEY):
            return KIMI_CODE
        match self._source.auth.get("providers"):
            case {"zai": {"detected_endpoint": {"base_url": str(url), "key_hash": mark}}}:
                return url if name == "zai" and mark == fingerprint(key) else ""
        return ""

    def _service(self, name: str) -> HermesEndpoint:
        if name not in self._built_in:
            service, moved = SERVICES[name], self._moved(name)
            self._checked_host_and_port(moved or service.base_url)
            variables = [key for key in service.key_env if key in self._source.env]
            if not variables and service.name not in PRESETS:
                variables = [service.key_env[0]]
            self._built_in[name] = HermesEndpoint(
                service.name, moved or service.base_url, name, bool(moved), key_env=variables
            )
            self.endpoints.append(self._built_in[name])
        return self._built_in[name]

    def _declare(self, place: str, key: str, entry: Any) -> None:
        where = f"{CONFIG}: {place}"
        if not (declared := CustomProvider.read(entry, where, self._notes)):
            return
        name = declared.name or key
        try:
            if not declared.enabled:
                raise ValueError("it is switched off")
            if not declared.base_url and canonical(key) in SERVICES:
                endpoint = self._service(canonical(key))
            else:
                HermesEndpoint("", "").learn(declared)
                endpoint = self._custom(name, declared.base_url)
                endpoint.pool = f"custom:{normal(name)}"
            endpoint.declared_api = endpoint.learn(declared)
        except ValueError as error:
            self._notes.add(where, f"not carried over: {error}")
            return
        endpoint.model, endpoint.headers = declared.model, declared.extra_headers
        endpoint.ca_bundle = declared.ssl_ca_cert
        for alias in filter(None, map(normal, (name, key))):
            self._named.setdefault(f"custom:{alias}", endpoint)
            if alias not in SERVICES or alias in ("groq", "mistral"):
                self._named.setdefault(alias, endpoint)

    def _read_pools(self) -> dict[str, list[Credential]]:
        pools: dict[str, list[Credential]] = {}
        for name, entries in (self._source.auth.get("credential_pool") or {}).items():
            where, found = f"{AUTH}: {shown_name(name)}", list[Credential]()
            for index, entry in enumerate(entries if isinstance(entries, list) else [entries]):
                own = Notes()
                credential = Credential.read(entry, f"{where}[{index}]", own)
                if credential:
                    remember(credential.access_token)
                if credential and is_login(credential):
                    self._logins.add(canonical(name))
                    why = "an OAuth login is never copied, since using it would log Hermes out"
                    self._notes.add(f"{where}[{index}]", why)
                else:
                    self._notes += own
                    found += filter(None, [credential])
            pools[canonical(name)] = sorted(found, key=lambda key: key.priority)
        return pools


def is_login(credential: Credential) -> bool:
    return (
        credential.auth_type.lower() != "api_key"
        or bool(credential.refresh_token)
        or is_login_token(credential.access_token)
    )


def is_login_token(secret: str) -> bool:
    """Hermes files Anthropic's subscription tokens under any type, and tells them by this."""
    return secret.startswith("sk-ant-oat")
