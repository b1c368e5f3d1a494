"""The built-in cue words, and how cues are found in a text."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache


def cue_list(text: str) -> tuple[str, ...]:
    return tuple(cue.strip() for cue in text.split(","))


# In the order that breaks a tie. A word that is common outside its field is no cue.
ROLE_CUES = {
    "coding": cue_list(
        """code, codebase, refactor, debug, bug, bugfix, function, compile error, compiler,
        stack trace, traceback, segfault, unit test, test suite, failing test, pull request,
        merge request, merge conflict, git, regex, regular expression, sql, python, javascript,
        typescript, golang, java, c++, c#, bash, shell script, dockerfile, api, endpoint, lint,
        algorithm, programming, implement, css, html, syntax error, race condition, memory leak"""
    ),
    "research": cue_list(
        """research, literature, cite, citation, arxiv, preprint, peer review, study,
        investigate, fact check, evidence, bibliography, state of the art, find sources,
        find papers, recent papers, academic, meta analysis, look up"""
    ),
    "creative": cue_list(
        """poem, poetry, haiku, sonnet, limerick, short story, a story, bedtime story, fiction,
        a novel, lyrics, song, screenplay, slogan, tagline, brainstorm, creative, joke, rhyme,
        fairy tale, blog post"""
    ),
    "strategy": cue_list(
        """strategy, strategic, roadmap, road map, prioritise, okr, swot, go to market,
        business plan, business model, business case, competitive, competitor, positioning,
        market entry, long term plan"""
    ),
    "vision": cue_list(
        """screenshot, photo, photograph, picture, this image, these images, attached image,
        describe the image, in the image, this diagram, this chart, ocr"""
    ),
}

HARD_CUES = cue_list(
    """analyse, analysis, architect, architecture, derive, derivation, trade off, prove, theorem,
    root cause, step by step, in depth, deep dive, pros and cons, optimise, critique, evaluate,
    synthesise, reason about, think through, system design, design a system, threat model,
    compare and contrast"""
)

GREETINGS = cue_list(
    """hi, hello, hey, there, thanks, thank you, thx, cheers, ok, okay, yes, no, sure, great,
    cool, perfect, please, bye, goodbye, good morning, good afternoon, good evening, good night,
    got it, sounds good, how are you, so much, very much, a lot"""
)

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:\+\+|#)?")
# British and American endings, each with the fewest letters that stand before it.
_SPELLINGS = (
    *((f"{vowel}s{end}", f"{vowel}z{end}", 2) for vowel in "iy" for end in ("e", "ation")),
    ("our", "or", 3),
    ("ence", "ense", 3),
)

Words = tuple[str, ...]


def words_of(text: str) -> Words:
    return tuple(_WORD.findall(text.casefold()))


def _spellings(word: str) -> Iterator[str]:
    yield word
    for british, american, shortest in _SPELLINGS:
        for old, new in (british, american), (american, british):
            if word.endswith(old) and len(word) - len(old) >= shortest:
                yield word.removesuffix(old) + new


def _forms(word: str) -> Iterator[str]:
    yield word
    if len(word) < 3:
        return
    for base in _spellings(word):
        yield from (base, base + "s")
        if base.endswith("e"):
            yield from (base + "d", base[:-1] + "ing")
        elif base.endswith("y") and base[-2] not in "aeiou":
            yield from (base[:-1] + "ies", base[:-1] + "ied", base + "ing")
        else:
            yield from (base + "es", base + "ed", base + "ing")
            yield from (base + base[-1] + "ed", base + base[-1] + "ing")


class Cues:
    """Words and phrases, matched whole, in any letter case, inflection or spelling."""

    def __init__(self, cues: Iterable[str]) -> None:
        self._by_first: dict[str, list[tuple[tuple[frozenset[str], ...], str]]] = {}
        for cue in cues:
            parts = words_of(cue)
            # "trade off" is also written "trade-off", which splits the same way, and "tradeoff".
            for phrase in {parts, ("".join(parts),)} if parts else ():
                first, *rest = (frozenset(_forms(word)) for word in phrase)
                for form in first:
                    self._by_first.setdefault(form, []).append((tuple(rest), cue))

    def _matches(self, words: Words) -> Iterator[tuple[str, range]]:
        for at, word in enumerate(words):
            for rest, cue in self._by_first.get(word, ()):
                after = words[at + 1 : at + 1 + len(rest)]
                if len(after) == len(rest) and all(map(frozenset.__contains__, rest, after)):
                    yield cue, range(at, at + 1 + len(rest))

    def found(self, words: Words) -> Words:
        """The cues among these words, each once, in order."""
        if self._by_first.keys().isdisjoint(words):
            return ()
        return tuple(dict.fromkeys(cue for cue, _ in self._matches(words)))

    def others(self, words: Words) -> int:
        """How many of these words belong to no cue."""
        return len(words) - len({at for _, span in self._matches(words) for at in span})


@lru_cache(maxsize=1024)
def compiled(cues: tuple[str, ...]) -> Cues:
    return Cues(cues)
