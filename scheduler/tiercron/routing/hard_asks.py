"""Asks that are hard for what they tell the model to do, though their words are everyday ones.

"Debug this function" is hard; "Summarise the debug log" is not. So a verb counts only where it
gives an order, and most verbs only with certain objects.
"""

import re
from collections.abc import Iterator

from tiercron.routing.cues import Words, compiled, cue_list, words_of

_FAULTS = """bug, crash, deadlock, race condition, memory leak, segfault, regression, flaky test,
    failing test, exception, stack trace, traceback, vulnerability, equation, throws"""
_CHOICES = """approach, method, methodology, technique, alternative, design, algorithm, framework,
    strategy, theory, hypothesis, paper, study, proposal, solution, library, pros,
    strengths, weaknesses, recommend"""
_SYSTEMS = """system, service, schema, data model, api, protocol, algorithm, parser, compiler,
    cache, pipeline, experiment, rate limiter"""

# Each verb with the objects that make it hard. None means any object.
_VERBS = {
    "debug, troubleshoot, diagnose, refactor": None,
    "fix, solve, resolve, reproduce, isolate": _FAULTS,
    "identify, pinpoint, explain": "the cause, why my",
    "investigate, determine": "why, cause, deadlock, race condition, memory leak, regression",
    "find, figure, work, track, hunt": "out why, the bug, the cause, the flaw, memory leak",
    "why": "fail, crash, hang, deadlock, leak, throw, segfault, slow, time out",
    "audit, review": "for bugs, for vulnerabilities, for security, for correctness, literature",
    "compare, contrast, weigh, assess": _CHOICES,
    "design, implement": _SYSTEMS,
    "plan": "migration",
    "write, do, conduct, prepare": "literature review, systematic review, proof that, a proof",
}
_OBJECTS = {
    verb: cue_list(objects) if objects else ()
    for verbs, objects in _VERBS.items()
    for verb in cue_list(verbs)
}
_GATHERING = frozenset({"research", "survey", "study", "investigate", "look", "explore"})
_JUDGING = frozenset({"compare", "contrast", "weigh", "assess"})
# "Compare it with the last one" is how a job watches for a change.
_AGAINST_EARLIER = cue_list("yesterday, last, previous, earlier, before")
_LEAD_INS = frozenset({"and", "then", "also", "now", "please", "you", "me", "us"})
_ASKING = frozenset({"is", "are", "does", "do", "did", "would"})
# Before one of these, a word gives no order: "debug lines", "design news".
_NOT_AN_ORDER = cue_list(
    "line, log, message, output, entry, level, info, noise, news, note, and, or"
)
# A line break ends a sentence only before a capital or a list mark, since prompts are wrapped.
_SENTENCE_END = re.compile(r"[.!?;:](?:\s|$)|\n\s*(?=[-*A-Z])")
_REACH = 10
"""How many words after its verb an object may stand."""


def hard_ask(text: str, words: Words) -> str | None:
    """The words that make this text a hard ask, if any."""
    if _OBJECTS.keys().isdisjoint(words):
        return None
    gathering = None
    for verb, after in _orders(text):
        if verb in _GATHERING:
            gathering = verb
        if verb in _JUDGING and compiled(_AGAINST_EARLIER).found(after):
            continue
        if verb in _JUDGING and gathering:
            return f'"{gathering}" and "{verb}"'
        if verb not in _OBJECTS or (verb == "why" and after[0] not in _ASKING):
            continue
        if not _OBJECTS[verb]:
            return f'"{verb}"'
        if verb == "fix" and after in (("it",), ("this",)):
            # What is to be fixed was said before.
            after = words
        if found := compiled(_OBJECTS[verb]).found(after):
            return f'"{verb}" with "{found[0]}"'
    return None


def _orders(text: str) -> Iterator[tuple[str, Words]]:
    """Each word that stands where the verb of an order would, with the words after it."""
    for sentence in _SENTENCE_END.split(text):
        words: Words = ()
        starts = set()
        for clause in sentence.split(","):
            starts.add(len(words))
            words += words_of(clause)
        for at, verb in enumerate(words[:-1]):
            if at + 1 in starts:
                continue  # An item of a list, as in "info, debug, error".
            if at in starts or words[at - 1] in _LEAD_INS or words[at - 2 : at] == ("you", "to"):
                after = words[at + 1 : at + 1 + _REACH]
                if not compiled(_NOT_AN_ORDER).found(after[:1]):
                    yield verb, after
