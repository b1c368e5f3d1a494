"""The demo's scenes, as programs and people read them."""

from datetime import UTC
from itertools import groupby
from typing import Any

import click

from tiercron.cli.common import say
from tiercron.cli.drill_view import attempt_words, wrapped
from tiercron.cli.records import cooling_json, run_json
from tiercron.core.clock import span, system_clock
from tiercron.drill.demo import Scene
from tiercron.store.transcript import Turn


def scene_json(scene: Scene) -> dict[str, Any]:
    return {
        "name": scene.name,
        "title": scene.title,
        "runs": [run_json(run, made, UTC) for run, made in scene.runs],
        "alerts": [alert._asdict() for alert in scene.alerts],
        "cooldowns": cooling_json(scene.cooling, UTC),
        "summary": scene.summary or None,
    }


def _turn_words(turn: Turn) -> str:
    return f"{turn.number} {turn.calls[0].tool if turn.calls else 'answer'}"


def print_scene(number: int, scene: Scene) -> None:
    click.secho(f"{number}. {scene.title}", bold=True)
    if scene.turns:
        by_model = groupby(scene.turns, lambda turn: turn.model)
        told = (f"{model}: {', '.join(map(_turn_words, turns))}." for model, turns in by_model)
        wrapped(f"{' '.join(told)}\n{scene.summary}", "   ", "green")
        return
    for run, made in scene.runs:
        path = ", ".join(map(attempt_words, made))
        colour = "yellow" if run.degraded or len(made) > 1 else "green"
        say(f"   {run.job:<7}{run.tier:<9}{run.model:<14}{path}", colour)
    for alert in scene.alerts:
        # The body's first line repeats the title.
        wrapped("\n".join([alert.title, *alert.body.splitlines()[1:]]), "   | ", "cyan")
    if scene.cooling:
        left = (
            f"{view.label} {span(cooldown.until - system_clock())}"
            for view in scene.cooling
            for _, cooldown in view.cooldowns
        )
        wrapped(f"Cooling for: {', '.join(left)}.\n{scene.summary}", "   ", "green")
