"""What is the same for every request to one provider: its address, headers and quirks."""

import base64
from functools import cached_property
from urllib.parse import unquote, urlsplit

import httpx

from tiercron.config.presets import PRESETS, Quirks
from tiercron.config.provider import Provider
from tiercron.providers.formats.anthropic import VERSION

_PATHS = {"chat": "/chat/completions", "anthropic": "/v1/messages", "responses": "/responses"}
_AZURE = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_HOSTS = {
    urlsplit(preset.base_url).hostname: name
    for name, preset in PRESETS.items()
    if preset.base_url and not preset.local_on_loopback
} | {"eu.openrouter.ai": "openrouter", "us.openrouter.ai": "openrouter"}
_PORTS: dict[int | None, str] = {11434: "ollama"}


class Endpoint:
    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.quirks = _quirks_of(provider)
        self.headers = _headers_of(provider)
        """All but the key."""

    @cached_property
    def url(self) -> httpx.URL:
        """Raises httpx.InvalidURL or ValueError."""
        url, ending = httpx.URL(self.provider.base_url), _PATHS[self.provider.api]
        path = url.raw_path.decode().partition("?")[0].rstrip("/").removesuffix(ending)
        path = path or self.quirks.default_path
        if ending.startswith("/v1/"):
            path = path.removesuffix("/v1")
        return url.copy_with(path=path + ending, userinfo=b"", fragment=None)

    @cached_property
    def as_responses(self) -> "Endpoint":
        return Endpoint(self.provider.model_copy(update={"api": "responses"}))

    def url_of(self, path: str) -> httpx.URL:
        """Another endpoint of the same API, such as `/batches`."""
        root = self.url.path.removesuffix(_PATHS[self.provider.api])
        return self.url.copy_with(path=root + path)

    def own_url(self, path: str) -> httpx.URL:
        """The own APIs of Ollama and llama.cpp stand beside `/v1`."""
        root = self.url.path.removesuffix(_PATHS[self.provider.api]).removesuffix("/v1")
        return self.url.copy_with(path=f"{root}/{path}")


def _quirks_of(provider: Provider) -> Quirks:
    """An address that we know says more about a provider than the name it was given."""
    url = urlsplit(provider.base_url)
    if (url.hostname or "").endswith(_AZURE) and provider.api != "anthropic":
        return PRESETS["azure"].quirks
    known = _HOSTS.get(url.hostname) or (None if provider.preset else _PORTS.get(url.port))
    return PRESETS[known].quirks if known else provider.quirks


def _headers_of(provider: Provider) -> dict[str, str]:
    headers = {"user-agent": "tiercron", "content-type": "application/json"}
    if (url := urlsplit(provider.base_url)).username is not None:
        login = unquote(f"{url.username}:{url.password or ''}").encode(errors="replace")
        headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
    if provider.api == "anthropic":
        headers["anthropic-version"] = VERSION
    return headers | {name.lower(): value for name, value in provider.headers.items()}
