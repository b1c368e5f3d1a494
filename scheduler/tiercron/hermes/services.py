"""The providers that Hermes has built in, as far as a plain API key opens them."""

import re
from urllib.parse import urlsplit

from tiercron.config.presets import PRESETS
from tiercron.config.problems import quoted
from tiercron.core.frozen import frozen

KIMI_CODE = "https://api.kimi.com/coding"
"""Where Hermes sends the keys of Kimi's subscription, which it knows by their start."""
KIMI_CODE_KEY = "sk-kimi-"


@frozen
class HermesService:
    name: str
    """Ours."""
    base_url: str
    key_env: tuple[str, ...]
    url_env: str = ""
    """The variable that moves it to another address."""


def _preset(name: str, url_env: str = "", key_env: tuple[str, ...] = ()) -> HermesService:
    return HermesService(
        name, PRESETS[name].base_url or "", key_env or PRESETS[name].key_env, url_env
    )


# Hermes's name: address, variable prefix, and key variables if not PREFIX_API_KEY alone.
_OTHERS = {
    "zai": ("api.z.ai/api/paas/v4", "GLM", "GLM_API_KEY", "ZAI_API_KEY", "Z_AI_API_KEY"),
    "kimi-coding": ("api.moonshot.ai/v1", "KIMI", "KIMI_API_KEY", "KIMI_CODING_API_KEY"),
    "kimi-coding-cn": ("api.moonshot.cn/v1", "KIMI_CN"),
    "arcee": ("api.arcee.ai/api/v1", "ARCEE", "ARCEEAI_API_KEY"),
    "gmi": ("api.gmi-serving.com/v1", "GMI"),
    "minimax": ("api.minimax.io/anthropic", "MINIMAX"),
    "alibaba": ("dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE"),
    "minimax-cn": ("api.minimaxi.com/anthropic", "MINIMAX_CN"),
    "kilocode": ("api.kilo.ai/api/gateway", "KILOCODE"),
    "huggingface": ("router.huggingface.co/v1", "HF", "HF_TOKEN"),
    "xiaomi": ("api.xiaomimimo.com/v1", "XIAOMI"),
    "tencent-tokenhub": ("tokenhub.tencentmaas.com/v1", "TOKENHUB"),
    "deepinfra": ("api.deepinfra.com/v1/openai", "DEEPINFRA"),
    "fireworks": ("api.fireworks.ai/inference/v1", "FIREWORKS"),
    "novita": ("api.novita.ai/openai/v1", "NOVITA"),
    "upstage": ("api.upstage.ai/v1", "UPSTAGE"),
}

# `provider: auto` takes the first of these that has a key.
SERVICES = {
    "openrouter": _preset("openrouter", "OPENROUTER_BASE_URL"),
    "openai-api": _preset("openai", "OPENAI_BASE_URL"),
    "gemini": _preset("gemini", "GEMINI_BASE_URL", ("GOOGLE_API_KEY", "GEMINI_API_KEY")),
    "anthropic": _preset("anthropic", "ANTHROPIC_BASE_URL"),
    "deepseek": _preset("deepseek", "DEEPSEEK_BASE_URL"),
    "xai": _preset("xai", "XAI_BASE_URL"),
    "nvidia": _preset("nvidia", "NVIDIA_BASE_URL"),
    "ollama-cloud": _preset("ollama-cloud", "OLLAMA_BASE_URL"),
    "azure-foundry": _preset("azure", "AZURE_FOUNDRY_BASE_URL", ("AZURE_FOUNDRY_API_KEY",)),
    **{
        name: HermesService(
            name, f"https://{url}", (*keys,) or (f"{stem}_API_KEY",), f"{stem}_BASE_URL"
        )
        for name, (url, stem, *keys) in _OTHERS.items()
    },
    "groq": _preset("groq"),
    "mistral": _preset("mistral"),
    "lmstudio": _preset("lmstudio", "LM_BASE_URL", ("LM_API_KEY",)),
}

_ALIASES = {
    alias: name
    for name, aliases in {
        "openrouter": "or",
        "openai-api": "openai",
        "gemini": "google google-gemini google-ai-studio",
        "anthropic": "claude claude-code",
        "xai": "x-ai x.ai grok",
        "ollama-cloud": "ollama_cloud",
        "lmstudio": "lm-studio lm_studio",
        "zai": "glm z-ai z.ai zhipu",
        "kimi-coding": "kimi kimi-for-coding moonshot",
        "kimi-coding-cn": "kimi-cn moonshot-cn",
        "huggingface": "hf hugging-face huggingface-hub",
        "kilocode": "kilo kilo-code kilo-gateway",
        "xiaomi": "mimo xiaomi-mimo",
        "alibaba": "dashscope alibaba-cloud qwen-dashscope",
        "arcee": "arcee-ai arceeai",
        "azure-foundry": "azure azure-ai azure-ai-foundry",
        "deepinfra": "deep-infra deepinfra-ai",
        "fireworks": "fireworks-ai fw",
        "gmi": "gmi-cloud gmicloud",
        "minimax-cn": "minimax-china minimax_cn",
        "novita": "novita-ai novitaai",
        "nvidia": "nvidia-nim",
        "tencent-tokenhub": "tencent tokenhub tencent-cloud tencentmaas",
        "upstage": "solar",
        "custom": "ollama local vllm llamacpp llama.cpp llama-cpp",
    }.items()
    for alias in aliases.split()
}


_ONLY_FORMAT = {"anthropic": "anthropic", "xai": "responses", "openrouter": "chat"}
_AZURE_RESPONSES = "codex|gpt-[5-9]|o[134]"
_RESPONSES_ONLY = r"codex|deep-research|^(gpt|o\d).*-pro\b"

_NO_OWN_PREFIX = (
    *("anthropic", "openai-api", "gemini", "xai", "deepseek", "zai", "kimi-coding"),
    *("kimi-coding-cn", "minimax", "minimax-cn", "alibaba", "xiaomi", "arcee", "ollama-cloud"),
)
"""Their ids never start with their own name. The ids of hosts such as NVIDIA do."""

# The vendor that an aggregator wants before an id that starts like this.
_VENDORS = {
    start: vendor
    for vendor, starts in {
        "anthropic": "claude",
        "arcee-ai": "trinity",
        "deepseek": "deepseek",
        "google": "gemini gemma",
        "meta-llama": "llama",
        "minimax": "minimax",
        "moonshotai": "kimi",
        "nvidia": "nemotron",
        "openai": "gpt o1 o3 o4",
        "qwen": "qwen",
        "stepfun": "step",
        "x-ai": "grok",
        "xiaomi": "mimo",
        "z-ai": "glm",
    }.items()
    for start in starts.split()
}


def normal(provider: str) -> str:
    return provider.strip().lower().replace(" ", "-")


def canonical(provider: str) -> str:
    return _ALIASES.get(normal(provider), normal(provider))


def is_leftover(provider: str, base_url: str) -> bool:
    """Whether Hermes ignores this address beside the main model, as one of an earlier provider."""
    speaks_anthropic = r"\.(anthropic|claude|azure)\.com(:|/|$)|/anthropic(/v1)?/?$"
    if provider == "anthropic":
        return not re.search(speaks_anthropic, base_url.lower())
    return provider == "openrouter"


def wire_format(provider: str, base_url: str, model: str, declared: str) -> str:
    """The API in which Hermes speaks to this model. `declared` is the one in its settings."""
    url, name = urlsplit(base_url.lower()), model.rpartition("/")[2].lower()
    if provider in _ONLY_FORMAT:
        return _ONLY_FORMAT[provider]
    if provider == "azure-foundry" and declared != "anthropic" and re.match(_AZURE_RESPONSES, name):
        return "responses"
    if declared:
        return declared
    if url.hostname in ("api.openai.com", "api.x.ai"):
        return "responses"
    if provider == "openai-api" and re.search(_RESPONSES_ONLY, name):
        return "responses"
    anthropic = url.hostname == "api.anthropic.com" or re.search("/anthropic(/v1)?$", url.path)
    return "anthropic" if anthropic or base_url.startswith(KIMI_CODE) else "chat"


def model_id(provider: str, model: str, api: str) -> str:
    """The id that Hermes sends for a model as it is written. Raises ValueError if that is open."""
    if provider in ("openrouter", "kilocode"):
        vendor = next((v for start, v in _VENDORS.items() if model.lower().startswith(start)), "")
        return f"{vendor}/{model}" if vendor and "/" not in model else model
    vendor, slash, bare = model.partition("/")
    if slash and bare and provider in _NO_OWN_PREFIX and canonical(vendor) == provider:
        model = bare
    if api == "anthropic":
        model = re.sub("(?i)^anthropic/", "", model)
        if model.lower().startswith("claude-"):
            return model.replace(".", "-")
    if provider == "deepseek" and "/" not in model:
        if not re.fullmatch(r"deepseek-(chat|reasoner|flash|pro|v\d+([-.].+)?)", model.lower()):
            raise ValueError(f"each Hermes version puts another DeepSeek model for {quoted(model)}")
        return model.lower()
    return model.lower() if provider == "xiaomi" else model
