"""The providers that need no settings, and how each departs from its wire format."""

from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from tiercron.core.frozen import frozen


class JsonMode(Enum):
    """A way to ask for JSON."""

    STRICT = auto()
    """A schema whose objects are closed and whose properties are all required."""
    CLOSED = auto()
    """A schema whose objects are closed."""
    OBJECT_SCHEMA = auto()
    """Any schema of an object with properties."""
    SCHEMA = auto()
    """Any schema."""
    OBJECT = auto()
    """Any object; the schema is given in words."""
    WORDS = auto()
    """In the prompt alone."""


class BatchLimits(NamedTuple):
    lines: int
    size: int
    """In bytes."""


_LOWEST_LIMITS = BatchLimits(50_000, 100 * 10**6)  # Groq's


@frozen
class Quirks:
    """How a provider departs from its wire format."""

    key_header: str | None = None
    """Where the key goes, if not where the format puts it."""
    default_path: str = ""
    """Added to a `base_url` that is only a host."""
    output_cap: str = "max_tokens"
    """What the chat format calls it."""
    json: tuple[JsonMode, ...] = (JsonMode.SCHEMA, JsonMode.OBJECT)
    """The ways that it takes in OpenAI's formats, best first."""
    shows_schema: bool = False
    """Shows the schema to the model. Others make it a grammar, or ignore it."""
    refuses: tuple[str, ...] = ()
    """Parameters that none of its models take."""
    renames: tuple[tuple[str, str], ...] = ()
    stream_options: bool = True
    """A chat stream reports usage only when asked to."""
    routing: bool = False
    """Takes `provider_routing`."""
    fetches_images: bool = True
    cuts_prompts: bool = False
    """Shortens a prompt that does not fit, and says nothing."""
    forwards: bool = False
    """Passes some models on to another machine, as `/api/show` tells."""
    cache_key: bool = False
    """Takes `prompt_cache_key`."""
    cache_control: str = ""
    """A pattern for the models that take `cache_control`, and cache nothing without it."""
    breakpoints: str = ""
    """A pattern for the models that take `prompt_cache_breakpoint`, and charge for cache writes."""
    batch_limits: BatchLimits = _LOWEST_LIMITS
    tools_need_responses: str = ""
    """A pattern for the models that refuse tools in the chat format while they reason."""
    signs_calls: bool = False
    """Refuses a turn whose first tool call has no thought signature."""
    needs_reasoning: bool = False
    """Refuses a turn of a conversation with tools that has no `reasoning_content`."""
    answers_results: bool = False
    """Refuses a user's message right after a tool's."""
    plain_schemas: bool = False
    """Takes only the basic keywords in a tool's schema."""


@frozen
class Preset:
    base_url: str | None
    key_env: tuple[str, ...] = ()
    api: str = "chat"
    local_on_loopback: bool = False
    quirks: Quirks = Quirks()
    batch: float = 0
    """The share of the price that a batch saves, if we speak its batch API."""
    flex: float = 0
    """Likewise for the flex tier, with the models that the price list says have it."""


_OPENAI = Quirks(
    output_cap="max_completion_tokens",
    json=(JsonMode.STRICT, JsonMode.OBJECT_SCHEMA, JsonMode.OBJECT),
    shows_schema=True,
    cache_key=True,
    breakpoints=r"gpt-(5\.[6-9]|[6-9])",
    batch_limits=BatchLimits(50_000, 200 * 10**6),
    tools_need_responses=r"gpt-(5\.[4-9]|[6-9])",
)

PRESETS: dict[str, Preset] = {
    "openai": Preset(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        quirks=_OPENAI,
        batch=0.5,
        flex=0.5,
    ),
    "anthropic": Preset(
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "anthropic",
        quirks=Quirks(
            shows_schema=True,
            refuses=("temperature", "top_p", "top_k"),
            cache_control=".",
            batch_limits=BatchLimits(100_000, 256 * 10**6),
        ),
        batch=0.5,
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        quirks=Quirks(routing=True, cache_control="~?anthropic/"),
        flex=0.5,
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        quirks=Quirks(signs_calls=True, plain_schemas=True),
        flex=0.5,
    ),
    "xai": Preset("https://api.x.ai/v1", ("XAI_API_KEY",)),
    "groq": Preset("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), batch=0.5),
    "deepseek": Preset(
        "https://api.deepseek.com/v1",
        ("DEEPSEEK_API_KEY",),
        quirks=Quirks(json=(JsonMode.OBJECT,), needs_reasoning=True),
    ),
    "mistral": Preset(
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        quirks=Quirks(
            renames=(("seed", "random_seed"),), stream_options=False, answers_results=True
        ),
    ),
    "nvidia": Preset("https://integrate.api.nvidia.com/v1", ("NVIDIA_API_KEY",)),
    "azure": Preset(
        None,
        ("AZURE_OPENAI_API_KEY",),
        quirks=replace(
            _OPENAI,
            key_header="api-key",
            default_path="/openai/v1",
            batch_limits=BatchLimits(100_000, 200 * 10**6),
        ),
        batch=0.5,  # Only for the models in `batch_deployments`.
    ),
    "ollama": Preset(
        "http://localhost:11434/v1",
        local_on_loopback=True,
        quirks=Quirks(default_path="/v1", fetches_images=False, cuts_prompts=True, forwards=True),
    ),
    "ollama-cloud": Preset(
        "https://ollama.com/v1",
        ("OLLAMA_API_KEY",),
        quirks=Quirks(json=(), fetches_images=False),
    ),
    "lmstudio": Preset(
        "http://127.0.0.1:1234/v1",
        local_on_loopback=True,
        quirks=Quirks(default_path="/v1", json=(JsonMode.SCHEMA,), fetches_images=False),
    ),
}
