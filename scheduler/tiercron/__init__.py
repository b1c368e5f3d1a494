"""Run LLM jobs on a schedule while nobody watches."""

TYPE_CHECKING = False  # Importing `typing` would cost more than all the rest of this file.
if TYPE_CHECKING:
    from tiercron.core.errors import Blocked, Failed, NotNow, TiercronError, UsageError
    from tiercron.core.messages import Usage
    from tiercron.engine.library import LLM
    from tiercron.llm.results import Audit, PluginLlmTrustError, Result, StructuredResult
    from tiercron.runs.plugins.context import PluginContext

__all__ = [
    "LLM",
    "Audit",
    "Blocked",
    "Failed",
    "NotNow",
    "PluginContext",
    "PluginLlmTrustError",
    "Result",
    "StructuredResult",
    "TiercronError",
    "Usage",
    "UsageError",
]

# Lightest first.
_MODULES = ("core.errors", "llm.results", "runs.plugins.context", "engine.library")


def __getattr__(name: str) -> object:
    if name in __all__:
        from importlib import import_module

        for module in _MODULES:
            if found := getattr(import_module(f"tiercron.{module}"), name, None):
                return found
    raise AttributeError(f"module 'tiercron' has no attribute {name!r}")
