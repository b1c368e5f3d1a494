"""Read a text's role and difficulty from its words, with no model call."""

import re
from functools import lru_cache

from tiercron.config.routing import Difficulty
from tiercron.core.frozen import frozen
from tiercron.routing.cues import GREETINGS, HARD_CUES, ROLE_CUES, Words, compiled, words_of
from tiercron.routing.hard_asks import hard_ask

GENERAL = "general"

# The ask is at the start or the end of a long text; the middle is its material.
_EDGE = 4000
_TEMPLATE_TAG = re.compile(r"\{[{%#][^{}]*[}%#]\}")

RoleCues = tuple[tuple[str, tuple[str, ...]], ...]


@frozen
class Reading:
    role: str
    role_why: str
    difficulty: str
    difficulty_why: str


def classify(text: str, own_roles: RoleCues, limits: Difficulty) -> Reading:
    length = len(text)
    if length > 2 * _EDGE:
        lines = text.count("\n", 0, 1 << 20)
        text = f"{text[:_EDGE]}\n{text[-_EDGE:]}"
    else:
        lines = text.count("\n")
    return _read(text, length, lines + (not text.endswith("\n")), own_roles, limits)


@lru_cache(maxsize=64)
def _read(text: str, length: int, lines: int, own_roles: RoleCues, limits: Difficulty) -> Reading:
    text = without_tags(text)
    words, fenced = words_of(text), "```" in text
    return Reading(
        *_role(words, fenced, own_roles), *_difficulty(text, words, length, lines, limits)
    )


def without_tags(template: str) -> str:
    return _TEMPLATE_TAG.sub(" ", template)


def _quote(cues: Words) -> str:
    return ", ".join(f'"{cue}"' for cue in cues[:3])


def _role(words: Words, fenced: bool, own_roles: RoleCues) -> tuple[str, str]:
    # What the owner wrote outranks what we guessed.
    for roles in own_roles, ROLE_CUES.items():
        if found := [(name, seen) for name, cues in roles if (seen := compiled(cues).found(words))]:
            name, cues = max(found, key=lambda role: len(role[1]))
            return name, _quote(cues)
    return ("coding", "a code block") if fenced else (GENERAL, "no cue")


def _difficulty(
    text: str, words: Words, length: int, lines: int, limits: Difficulty
) -> tuple[str, str]:
    if "```" in text:
        return "hard", "a code block"
    if cues := compiled(limits.hard_cues).found(words) + compiled(HARD_CUES).found(words):
        return "hard", _quote(cues)
    if length >= limits.hard_chars:
        return "hard", f"{length:,} characters"
    if lines >= limits.hard_lines:
        return "hard", f"{lines:,} lines"
    if cues := compiled(limits.simple_cues).found(words):
        return "simple", _quote(cues)
    if ask := hard_ask(text, words):
        return "hard", ask
    asked = compiled(GREETINGS).others(words)
    if asked <= limits.simple_words:
        return "simple", "a greeting" if words and not asked else "a very short ask"
    return "standard", "no cue"
