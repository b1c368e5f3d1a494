"""What a plugin registers with. It is in the plugin's process, and takes Hermes's arguments."""

import json
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.llm.surface import Surface

Function = Callable[..., object]

HOOKS = (
    "pre_llm_call",
    "pre_tool_call",
    "post_tool_call",
    "transform_tool_result",
    "transform_llm_output",
    "post_llm_call",
)

# Each is a `register_` method in Hermes, for something that has no counterpart here.
_IGNORED = frozenset(
    "auxiliary_task browser_provider cli_command context_engine cron_scheduler "  # noqa: SIM905
    "dashboard_auth_provider image_gen_provider memory_provider middleware platform "
    "secret_source skill slack_action_handler transcription_provider tts_provider "
    "video_gen_provider web_search_provider".split()
)


@frozen
class _Entry:
    handler: Function
    about: dict[str, Any]
    """What the parent is told."""
    check: Function | None = None


class Registry:
    def __init__(self) -> None:
        self.commands: dict[str, _Entry] = {}
        self.tools: dict[str, _Entry] = {}
        self.hooks: dict[str, list[Function]] = {}
        self.ignored: list[str] = []

    def summary(self) -> dict[str, object]:
        return {
            "commands": {name: each.about for name, each in self.commands.items()},
            "tools": {name: each.about for name, each in self.tools.items()},
            "hooks": {name: len(callbacks) for name, callbacks in self.hooks.items()},
            "ignored": list(dict.fromkeys(self.ignored)),
        }


class PluginContext:
    """What a plugin's `register(ctx)` is given."""

    profile_name = "default"

    def __init__(self, llm: Surface, registry: Registry, name: str, folder: str) -> None:
        self.llm = llm
        self.manifest = SimpleNamespace(name=name, key=name, path=folder)
        self._registry = registry

    def register_command(
        self,
        name: str,
        handler: Callable[[str], object],
        description: str = "",
        args_hint: str = "",
    ) -> None:
        """`handler` takes the argument string, may be async, and returns the output."""
        if not isinstance(name, str) or not name.strip() or not callable(handler):
            raise Failed("register_command needs a name and a function")
        if (name := "-".join(name.split()).removeprefix("/")) in self._registry.commands:
            raise Failed(f"it registers the command {name} twice")
        about = {"description": str(description), "args_hint": str(args_hint)}
        self._registry.commands[name] = _Entry(handler, about)

    def register_tool(
        self,
        name: str,
        toolset: str,
        schema: Mapping[str, Any],
        handler: Function,
        check_fn: Function | None = None,
        requires_env: Sequence[str] | None = None,
        is_async: bool = False,
        description: str = "",
        emoji: str = "",
        override: bool = False,
    ) -> None:
        """`schema` has the tool's `description` and `parameters`.

        `handler` takes a dict of arguments, may be async, and returns the result. The tool is
        offered only if `check_fn` returns true.
        """
        if not (isinstance(name, str) and isinstance(schema, Mapping) and callable(handler)):
            raise Failed("register_tool needs a name, a toolset's name, a schema and a function")
        schema = schema.get("function", schema)  # As OpenAI wraps it.
        bare = schema if schema.get("type") == "object" else {}
        parameters = schema.get("parameters") or schema.get("input_schema") or bare
        try:
            parameters = json.loads(json.dumps({"type": "object", "properties": {}, **parameters}))
        except (TypeError, ValueError):
            raise Failed(f"the `parameters` of {name} must be a JSON Schema, as a dict") from None
        about = {
            "toolset": str(toolset),
            "description": str(schema.get("description") or description),
            "parameters": parameters,
            "requires_env": variable_names(requires_env),
        }
        self._registry.tools[name] = _Entry(handler, about, check_fn)

    def register_hook(self, hook_name: str, callback: Function) -> None:
        """`callback` takes keyword arguments, and may be async."""
        if not callable(callback):
            raise Failed("register_hook needs a hook's name and a function")
        if hook_name in HOOKS:
            self._registry.hooks.setdefault(hook_name, []).append(callback)
        else:
            self._registry.ignored.append(f"the hook {hook_name}")

    def inject_message(self, content: str, role: str = "user") -> bool:
        """As in Hermes when nobody is at a terminal, the message is not taken."""
        return False

    def dispatch_tool(self, tool_name: str, args: object, **keywords: object) -> str:
        """Always an error: a call from here would get past the job's limits."""
        return json.dumps({"error": f"a plugin cannot call {tool_name} in tiercron"})

    def __getattr__(self, name: str) -> Function:
        if not name.startswith("register_") or name.removeprefix("register_") not in _IGNORED:
            raise AttributeError(f"ctx has no {name}")
        return lambda *_, **__: self._registry.ignored.append(f"ctx.{name}")


def variable_names(given: object) -> list[str]:
    """From a `requires_env`, whose entries are names, or mappings with a `name`."""
    entries = given if isinstance(given, list | tuple) else [given]
    names = (each.get("name") if isinstance(each, Mapping) else each for each in entries)
    return [str(name) for name in names if isinstance(name, str)]
