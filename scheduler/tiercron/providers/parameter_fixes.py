"""The changes to a request's parameters that a provider's error asks for."""

import re
from collections.abc import Iterator

from tiercron.core.outcomes import Outcome, ParameterFix
from tiercron.providers.bodies import CAPS, FIXED, JSON_FORMAT, JSON_OBJECT
from tiercron.providers.error_body import ErrorBody
from tiercron.providers.formats.parts import Json

_FEWEST_TOKENS = 16
_UNKNOWN = (
    r"(unsupported|unknown|unrecognized|unexpected|extra)[ _](\w+ )?"
    r"(param|name|field|arg|input|key|forbidden)|not (a )?(supported|permitted|allowed)"
)
_JSON = (
    r"response.?format|json.?(schema|object|mode|validate)|(text|output_config)[. ]format|schema"
    r"|structured.output"
)
_FORMAT_HOLDERS = ("text", "output_config")
_EVERYDAY_WORDS = ("store", "text", "user", "stop", "n")
_SENTENCE_END = r"(?<=[.;!])\s|\n|\}, ?\{"
_ADVICE = r"\W*(please )?(use|try|set|did you mean|(supported|valid|allowed|accepted) \w+( are|:))"
_BETWEEN_ITEMS = r"""[\s,'"`/&]*((and|or|nor)\b[\s'"`]*)?"""
_EITHER_ONE = r"not\b.{0,40}\bboth|together|only one|mutually|same time|simultaneous"
_CEILING = (
    r"(?:can only afford|at most|less than or equal to|<=|\d >|maximum (?:value|allowed)[a-z_` ]*"
    r"|range[a-z_ ]* [\[(]\d+,|between \d+ and|(?:not|cannot) exceed|limit of)[ :`]*(\d+)"
)
_WINDOW = r"(?:context (?:length|limit|window) (?:is|of)(?: only)?|\d >) (\d+)"
_PROMPT = r"(\d+) (?:input tokens|in the messages|of text input|tokens from the input|\+ \d+ >)"


def fixes_for(
    error: ErrorBody, outcome: Outcome, body: Json, cap_name: str, applied: tuple[ParameterFix, ...]
) -> tuple[ParameterFix, ...]:
    """Every fix that is new. `cap_name` is this provider's name for a cap that `body` lacks."""
    cap_name = next((name for name in CAPS if name in body), cap_name)
    fixes: list[ParameterFix | None] = []
    if outcome is Outcome.CONTEXT_TOO_LONG:
        fixes = [_lower(body, cap_name, _room(error.text, body.get(cap_name)))]
    elif outcome is Outcome.QUOTA and "afford" in error.text:
        fixes = [_lower(body, cap_name, _number(_CEILING, error.text))]
    elif outcome is Outcome.BAD_REQUEST:
        text = "\n".join([*error.prose, *error.codes]).lower()
        fixes = [fix for name in _refused(error, body) for fix in _fix(name, body, text)]
    # A name that was given up once is not tried again.
    given_up = {fix.param for fix in applied if fix.rename}
    new = (fix for fix in fixes if fix and fix not in applied and fix.rename not in given_up)
    return tuple(dict.fromkeys(new))


def _refused(error: ErrorBody, body: Json) -> list[str]:
    """The parameters at fault. A nested one is named by its path, such as `reasoning.effort`."""
    spellings = dict(_spellings(body))
    sentences = re.split(_SENTENCE_END, error.prose_without_prompt)
    statements = [sentence for sentence in sentences if not re.match(_ADVICE, sentence)]
    # What is named in `param` counts as quoted.
    for places in [*(f"'{param.lower()}'" for param in error.params), *statements], error.codes:
        names = [name for place in places for name in _subjects(place.lower(), spellings)]
        if JSON_FORMAT in names and "schema" in error.text:
            # The rest of the message may name the schema's own fields.
            schema = repr(_json_format(body))
            names = [name for name in names if f"'{name}':" not in schema]
        if names:
            return [n for n in names if not any(other.startswith(f"{n}.") for other in names)]
    return []


def _spellings(body: Json) -> Iterator[tuple[str, str]]:
    """Each parameter that may be changed, with a pattern for the ways that errors write it."""
    if _json_format(body):
        yield JSON_FORMAT, _JSON
    for name, value in body.items():
        if name in FIXED or name == JSON_FORMAT:
            continue
        if name in _EVERYDAY_WORDS:
            yield name, rf"""(?<=['"`]){name}(?=['"`])|(?<=: ){name}$|^{name}(?=:)"""
        elif name == "prompt_cache_options":  # Its breakpoints are dropped with it.
            yield name, _whole_word(name, "prompt_cache_breakpoint")
        else:
            yield name, _whole_word(*(CAPS if name in CAPS else (name,)))
        for inner in map(str, value) if isinstance(value, dict) else ():
            if inner != "format":
                distinct = inner in ("effort", "verbosity") or ("_" in inner and inner not in CAPS)
                yield f"{name}.{inner}", _whole_word(f"{name}_{inner}", *[inner] * distinct)


def _whole_word(*names: str) -> str:
    """Providers also write `top_p` as `topP` or `top-p`, and `a.b` as `a_b`."""
    forms = (re.escape(name.lower()).replace("_", "[_. -]?") for name in names)
    return rf"(?<![\w-])({'|'.join(forms)})(?![\w-])"


def _subjects(sentence: str, spellings: dict[str, str]) -> list[str]:
    """The first parameter in a sentence, and those listed with it. Later ones are context."""
    found = sorted(
        (match.start(), -match.end(), name)
        for name, pattern in spellings.items()
        if (match := re.search(pattern, sentence))
    )
    names: list[str] = []
    reached = 0
    for start, negative_end, name in found:
        if start < reached:
            continue
        if names and not re.fullmatch(_BETWEEN_ITEMS, sentence[reached:start]):
            break
        names.append(name)
        reached = -negative_end
    if len(names) > 1 and re.search(_EITHER_ONE, sentence):
        # One of them may stay: the one that matters most to the job.
        keep = next((n for n in (*CAPS, JSON_FORMAT, "temperature") if n in names), names[0])
        names.remove(keep)
    return names


def _fix(name: str, body: Json, text: str) -> Iterator[ParameterFix | None]:
    if name in CAPS:
        yield _cap_fix(name, body, text)
    elif name == JSON_FORMAT:
        no_such_field = re.search(_UNKNOWN, text) and "schema" not in text
        to_object = _json_format(body).get("type") == "json_schema" and not no_such_field
        yield ParameterFix(JSON_FORMAT, rename=JSON_OBJECT if to_object else None)
    elif name in _FORMAT_HOLDERS and isinstance(body[name], dict) and "format" in body[name]:
        # The JSON format is not just dropped: it must be asked for in words instead.
        for inner in body[name]:
            yield ParameterFix(JSON_FORMAT if inner == "format" else f"{name}.{inner}")
    elif name != "store" or body[name]:  # Without `store: false` the provider keeps the prompt.
        yield ParameterFix(name)


def _cap_fix(name: str, body: Json, text: str) -> ParameterFix | None:
    """The output cap is lowered or renamed, and never dropped."""
    named = re.search(_whole_word(*CAPS), text)
    ceiling = _number(_CEILING, text[named.start() :] if named else text)
    if lowered := _lower(body, name, ceiling or _number(_CEILING, text)):
        return lowered
    if "messages" in body and re.search(_UNKNOWN, text):
        other = "max_tokens" if name != "max_tokens" else "max_completion_tokens"
        # Ollama and others ignore the newer name, which would lift the cap: wait to be told.
        if other == "max_tokens" or (other in text and name in text):
            return ParameterFix(name, rename=other)
    return None


def _json_format(body: Json) -> Json:
    holders = map(body.get, _FORMAT_HOLDERS)
    formats = [body.get(JSON_FORMAT), *(h.get("format") for h in holders if isinstance(h, dict))]
    return next((each for each in formats if isinstance(each, dict)), {})


def _room(text: str, cap: int | None) -> int | None:
    """The output that would fit beside the prompt, when it is the cap that overflows."""
    window, prompt = _number(_WINDOW, text), _number(_PROMPT, text)
    if window and prompt:
        return window - prompt
    limit, asked = _number(r"limit (\d+)", text), _number(r"requested (\d+)", text)
    return cap - (asked - limit) if cap and limit and asked else None


def _number(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(found[1]) if found else None


def _lower(body: Json, name: str, ceiling: int | None) -> ParameterFix | None:
    if ceiling is None or not _FEWEST_TOKENS <= ceiling < body.get(name, ceiling + 1):
        return None
    return ParameterFix(name, lower=ceiling)
