"""A model's answer as HTML that loads nothing and runs nothing."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from html import escape
from typing import TYPE_CHECKING

from markupsafe import Markup

from tiercron.core.redaction import printable

if TYPE_CHECKING:
    from tiercron.alerts.document import Node

_JSON_START = re.compile(r'[\s\[]*\{\s*"')
_MARKS, _MOST_MARKS = "\n|*_~`[<>", 15_000
"""The parser's time goes by the lines and marks of a text, and other pages wait for it."""
_SHORT_CELL = 14
_TAGS = {
    "root": "div",
    "paragraph": "p",
    "bullet_list": "ul",
    "list_item": "li",
    "fence": "pre",
    **{tag: tag for tag in ("blockquote", "code", "em", "s", "strong", "tr")},
}


def formatted(text: str) -> Markup:
    """Markdown is rendered, and JSON is indented."""
    return Markup(_formatted(printable(text)))


@lru_cache(64)  # An open page is asked for again and again, and the parser is slow.
def _formatted(text: str) -> str:
    from tiercron.alerts.document import Unformattable, parse

    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _as_it_is(json.dumps(json.loads(text), indent=2, ensure_ascii=False))
        if _JSON_START.match(text):  # It has been cut, so it does not parse.
            return _as_it_is(text)
    if sum(map(text.count, _MARKS)) > _MOST_MARKS:
        return _as_it_is(text)
    try:
        return _html(parse(text))
    except Unformattable:
        return _as_it_is(text)


def _as_it_is(text: str) -> str:
    return f"<pre>\n{escape(printable(text))}</pre>"


def _html(node: "Node") -> str:
    """The tree has no image, and only http, https and mailto links."""
    inner = escape(printable(node.text)) + "".join(map(_html, node.children))
    match node.kind:
        case "text" | "html":
            return inner.replace("\n", "<br>\n")
        case "hr":
            return "<hr>"
        case "link":
            address = escape(node.detail)
            return f'<a href="{address}" title="{address}" rel="noreferrer">{inner}</a>'
        case "heading":
            tag = "h3" if node.detail <= "h2" else "h4"  # Below the page's own.
            return f"<{tag}>{inner}</{tag}>"
        case "ordered_list":
            return f'<ol start="{escape(node.children[0].detail)}">{inner}</ol>'
        case "table":
            return f'<div class="scrolls" tabindex="0"><table>{inner}</table></div>'
        case "th" | "td":
            short = "number" if node.detail.endswith("right") else "tight"
            style = short if len(node.words) <= _SHORT_CELL else "long"
            return f'<{node.kind} class="{style}">{inner}</{node.kind}>'
    tag = _TAGS.get(node.kind, "span")
    return f"<{tag}>{inner}</{tag}>"
