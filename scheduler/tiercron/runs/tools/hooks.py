"""A job's `hooks`: plugins that watch, block or change what its agent does.

People guard and redact with hooks, so one that could block or change something fails closed.
"""

import asyncio
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from tiercron.core.errors import Failed, NotNow
from tiercron.core.frozen import frozen
from tiercron.core.logs import log
from tiercron.core.messages import Hop, Message
from tiercron.core.outcomes import StepKind
from tiercron.runs.job_run import JobRun
from tiercron.runs.plugins.hermes_forms import call_as_known_to, history
from tiercron.runs.plugins.layout import Plugin
from tiercron.runs.plugins.listing import named
from tiercron.runs.plugins.of_run import RunPlugins, session_keywords
from tiercron.runs.plugins.process import Registered
from tiercron.runs.steps import ClaimLost, StepNotes, digest_of
from tiercron.runs.tools.plugins import error_in
from tiercron.runs.tools.toolset import ToolOutput, ToolUse
from tiercron.store.blobs import Document

_FAILURES = "hooks/failed/"


@frozen
class Objection:
    action: Literal["block", "confirm"]
    message: str


class _Callback(NamedTuple):
    plugin: Plugin
    hook: str
    number: int
    """Among the plugin's callbacks for this hook."""

    def __str__(self) -> str:
        return f"the {self.hook} hook of {self.plugin.label}"


class Hooks:
    """Made for each start of a run that has `hooks`, and shared by its items.

    Each method but `after_tool` raises Failed if a plugin is missing or does not load, and NotNow
    if a hook that must answer finds no model for now.
    """

    def __init__(self, run: JobRun) -> None:
        self._run = run
        self._lock = asyncio.Lock()
        self._plugins: dict[Plugin, Registered] | None = None
        earlier = (step for key, step in run.stored.items() if key.startswith(_FAILURES))
        run.notices += (json.loads(step.result)["text"] for step in earlier)

    async def before_conversation(self, run: JobRun, prompt: str, hop: Hop) -> str:
        """Text to add to the prompt."""
        keywords = _about_model(hop) | {
            "user_message": prompt,
            "conversation_history": [{"role": "user", "content": prompt}],
            "is_first_turn": True,
            "sender_id": "",
        }
        added = []
        for callback in await self._callbacks("pre_llm_call"):
            try:
                value = await _fire(callback, run, "hooks", keywords)
            except NotNow:
                raise
            except Failed as error:
                await self._report(callback, error, "so its context is missing")
                continue
            context = value.get("context") if isinstance(value, dict) else value
            if context and isinstance(value, dict | str):
                added.append(str(context))
        return "\n\n".join(added)

    async def before_tool(self, use: ToolUse) -> Objection | None:
        objection = None
        for callback in await self._callbacks("pre_tool_call"):
            try:
                value = await _fire(callback, use.run, use.key, _about_call(callback, use))
            except NotNow:
                raise
            except Failed as error:
                await self._report(callback, error, "so a tool call was blocked")
                return Objection("block", f"{callback} failed: {error}")
            if isinstance(value, dict):
                action, message = str(value.get("action")).lower(), str(value.get("message") or "")
                if action == "block":
                    return Objection("block", message or f"{callback} forbids it")
                if action == "approve":  # A later hook may still block it.
                    objection = objection or Objection("confirm", message or f"{callback} asks")
        return objection

    async def after_tool(self, use: ToolUse, output: ToolOutput, seconds: float) -> ToolOutput:
        """The tool has run, so this never makes the run wait, which would run it again."""

        def about(callback: _Callback) -> dict[str, Any]:
            why = (error_in(output.text) or output.text) if output.is_error else None
            return _about_call(callback, use) | {
                "result": output.text,
                "duration_ms": round(seconds * 1000),
                "status": "error" if output.is_error else "ok",
                "error_type": "tool_error" if output.is_error else None,
                "error_message": why,
            }

        for callback in await self._callbacks("post_tool_call"):
            await self._notify(callback, use.run, use.key, about(callback))
        for callback in await self._callbacks("transform_tool_result"):
            try:
                text = await _transform(callback, use.run, use.key, about(callback))
            except Failed as error:
                await self._report(callback, error, "so a tool's result was withheld")
                ending = "reported an error" if output.is_error else "succeeded"
                ending = "its outcome is unknown" if output.unknown else ending
                # Not even the hook's error is passed on, since it may quote the result.
                why = f"The tool ran and {ending}, but its result is withheld: {callback} failed."
                return ToolOutput(why, is_error=True, unknown=output.unknown)
            if text is not None and text != output.text:
                output = replace(output, text=text, images=())
        return output

    async def after_conversation(
        self, run: JobRun, prompt: str, messages: Sequence[Message], answer: str, hop: Hop
    ) -> str:
        """The answer as it is to be used."""
        for callback in await self._callbacks("transform_llm_output"):
            keywords = _about_model(hop) | {"response_text": answer}
            try:
                answer = await _transform(callback, run, "hooks", keywords) or answer
            except Failed as error:
                error.args = (f"{callback} failed, so the answer is withheld: {error}",)
                error.output = ""  # It is stored as the run's output, and may quote the answer.
                raise
        for callback in await self._callbacks("post_llm_call"):
            keywords = _about_model(hop) | {
                "user_message": prompt,
                "assistant_response": answer,
                "conversation_history": history(messages),
            }
            await self._notify(callback, run, "hooks", keywords)
        return answer

    async def _notify(
        self, callback: _Callback, run: JobRun, key: str, keywords: dict[str, Any]
    ) -> None:
        try:
            await _fire(callback, run, key, keywords)
        except Failed as error:
            await self._report(callback, error, "and the run went on")

    async def _report(self, callback: _Callback, error: Failed, effect: str) -> None:
        if isinstance(error, ClaimLost):
            raise error
        # Without the plugin's own words, which may quote the run's data.
        run, where = self._run, str(error).partition(": ")[0]
        log("hook_failed", logging.WARNING, run=run.caller.run_id, hook=callback.hook, cause=where)
        notice = f"{callback} failed ({where[:100]}), {effect}"

        async def remember(_: StepNotes) -> Document:
            return {"text": notice}

        if notice not in run.notices:
            run.notices.append(notice)
            # A run that waits and goes on does not fire the hook again, but must still say so.
            await run.ensure(_FAILURES + digest_of(notice)[:8], StepKind.TOOL, remember, digest="")

    async def _callbacks(self, hook: str) -> list[_Callback]:
        async with self._lock:
            if self._plugins is None:
                self._plugins = await self._load()
        counts = ((plugin, has.hooks.get(hook, 0)) for plugin, has in self._plugins.items())
        return [_Callback(plugin, hook, n) for plugin, count in counts for n in range(count)]

    async def _load(self) -> dict[Plugin, Registered]:
        processes, loaded = RunPlugins.of(self._run), {}
        installed = await processes.installed()
        for plugin in [named(installed, name) for name in self._run.job.hooks]:
            if isinstance(has := await processes.load(plugin), Failed):
                raise has
            loaded[plugin] = has
        return loaded


def _about_model(hop: Hop) -> dict[str, Any]:
    return {"model": hop.model, "platform": "cron"}


def _about_call(callback: _Callback, use: ToolUse) -> dict[str, Any]:
    ids = {"tool_call_id": use.call_id, "api_request_id": "", "middleware_trace": []}
    return call_as_known_to(callback.plugin, use) | ids


async def _fire(callback: _Callback, run: JobRun, key: str, keywords: dict[str, Any]) -> Any:
    plugin, hook, number = callback
    session = session_keywords(run)
    # For Hermes a turn is all that follows one prompt.
    keywords = keywords | session | {"turn_id": session["session_id"]}
    order = {"hook": hook, "index": number, "keywords": keywords}
    return await RunPlugins.of(run).call(plugin, run, f"{key}/{hook}/{plugin.id}/{number}", order)


async def _transform(
    callback: _Callback, run: JobRun, key: str, keywords: dict[str, Any]
) -> str | None:
    value = await _fire(callback, run, key, keywords)
    if value is None or isinstance(value, str):
        return value
    raise Failed(f"it returned a {type(value).__name__}; return text, or None for no change")
