"""A model's Markdown as a tree that is safe to show, and that can be cut anywhere.

The tree holds no raw HTML, no image and no link with an unsafe scheme. Each node knows its range
in the document's text, so any range can be taken out with the formatting that surrounds it.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.common.normalize_url import normalizeLink, validateLink
from markdown_it.rules_block.table import escapedSplit
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode

from tiercron.core.frozen import frozen
from tiercron.core.redaction import printable

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_BARE_URL = re.compile(r"""(https?://(?:[^\s<>()]|\([^\s<>()]*\))+(?<![.,;:!?'"*_\]]))""")
# Markdown would read these as emphasis or escapes, and drop them. A name's length is bounded, since
# the pattern is tried again at each `_` in it.
_LITERAL = re.compile(
    r"""(?xa) (?<=[\w)\]%])(?<!_)\*(?=[(\[$]|[^\W_]) | (?<=[^\W_])\*\*(?=[^\W_]|\(\d)  # 2*3, 2**8
    | (?<=[/=])\*(?![*\w]) | (?<=\w)_\*(?!\*) | \*(?=/[\d*]|\.\w) | \*_(?=\w{1,99}\.)  # a/*.gz, */5
    | \*\*(?=/\*) | (?<=/)\*\*(?=/)  # src/**/a
    | __\w{1,99}?__(?!\w) | _\w{1,99}_(?=\.\w|\() | (?<=/)_+  # __init__, _config_.yml
    | (?:\\\\(?=\w)|(?<=\b[A-Za-z]:)\\)(?:[\w.$\\-]|(?<=\\)\*)*  # \\nas\share, C:\_old\*.txt
    | (?<=\D)\\(?=\.)  # example\.com"""
)
_DEEPEST = 40
_JOINED_AS = {"text": "text", "code": "code", "html": "code"}
_BREAKS = ("\n", ". ", "。", " ")
"""Where to cut inside a paragraph, best first."""


class Unformattable(Exception):
    """The text is nested too deeply, or something in it that cannot be cut is too long."""


@frozen
class Node:
    kind: str
    """markdown-it's name for it, or `html` for a tag that is to be shown as text."""
    children: tuple["Node", ...] = ()
    text: str = ""
    detail: str = ""
    """A link's address, a heading's tag, a list item's number or a table cell's alignment."""
    start: int = 0
    end: int = 0

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def words(self) -> str:
        return self.text + "".join([child.words for child in self.children])


def parse(source: str) -> Node:
    # Reference definitions stay text, because one that nothing uses would vanish.
    parser = MarkdownIt("commonmark", {"maxNesting": _DEEPEST}).enable(["table", "strikethrough"])
    parser.disable(["html_block", "reference"])
    parser.inline.ruler.before("escape", "literal", _literal)
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # `_link` decides.
    tokens = parser.parse(source)
    inner = (child for token in tokens for child in token.children or ())
    if any(token.level >= _DEEPEST - 1 for token in (*tokens, *inner)):
        raise Unformattable  # The parser drops what lies deeper.
    (root,) = _convert(SyntaxTreeNode(tokens), source.split("\n"), linked=False)
    return _placed(root, 0)


def _literal(state: StateInline, silent: bool) -> bool:
    if found := _LITERAL.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return bool(found)


def _convert(node: SyntaxTreeNode, lines: list[str], linked: bool) -> list[Node]:
    kind, inside_link = node.type, linked or node.type in ("link", "image")
    children = _joined([new for old in node.children for new in _convert(old, lines, inside_link)])
    match kind:
        case "text" | "text_special":
            return _text(printable(node.content), linked)
        case "softbreak" | "hardbreak":
            return [Node("text", text="\n")]
        case "code_inline" | "html_inline":
            text = node.content.replace("\n", " ")
            return [Node("code" if kind == "code_inline" else "html", text=text)]
        case "fence" | "code_block":
            # One word after the opening fence names a language. More are the writer's own.
            words = [node.info.strip()] if len(node.info.split()) > 1 else []
            return [Node("fence", text="\n".join([*words, node.content]).rstrip("\n"))]
        case "link":
            return [*_link(children, str(node.attrs["href"]), linked), *_title(node)]
        case "image":
            label = Node("text", text="Image: " if children else "Image")
            link = _link(_joined([label, *children]), str(node.attrs["src"]), linked)
            return [*link, *_title(node)]
        case "inline" | "thead" | "tbody":
            return list(children)
        case "table" if node.map and _loses_cells(lines[slice(*node.map)], children[0]):
            return [Node("fence", text="\n".join(lines[slice(*node.map)]))]
        case "ordered_list" if not _counts_up(node):
            return _with_markers([item.info + item.markup for item in node.children], children)
        case "bullet_list" if _has_signs(node):
            return _with_markers([node.markup] * len(children), children)
        case "blockquote" if children and re.match(r"=|[$€£]?\d", children[0].words):
            return _with_markers([">"], (Node(kind, children),))  # As in "> 90% full".
        case "heading":
            return [Node(kind, children, detail=node.tag)]
        case "list_item":
            return [Node(kind, children, detail=node.info)]
        case "th" | "td":
            return [Node(kind, children, detail=str(node.attrs.get("style", "")))]
    return [Node(kind, children)]


def _title(link: SyntaxTreeNode) -> list[Node]:
    title = printable(str(link.attrs.get("title", "")))
    return [Node("text", text=f" ({title})")] if title else []


def _counts_up(numbered: SyntaxTreeNode) -> bool:
    """Mail programs and chat apps number a list themselves, from its first number."""
    numbers = [item.info for item in numbered.children]
    return numbers == [str(int(numbers[0]) + index) for index in range(len(numbers))]


def _has_signs(bullets: SyntaxTreeNode) -> bool:
    """Whether the bullets may mean "added" and "removed"."""
    near = bullets.previous_sibling, bullets, bullets.next_sibling
    return any(each and each.type == "bullet_list" and each.markup == "+" for each in near)


def _with_markers(markers: list[str], items: tuple[Node, ...]) -> list[Node]:
    """The items as lines of text that start with their markers."""
    blocks: list[Node] = []
    spans: list[Node] = []
    for marker, item in zip(markers, items, strict=True):
        rest = list(item.children)
        spans.append(Node("text", text=f"\n{marker} " if spans else f"{marker} "))
        if rest and rest[0].kind == "paragraph":
            spans += rest.pop(0).children
        if rest:
            blocks += [Node("paragraph", _joined(spans)), *rest]
            spans = []
    return [*blocks, Node("paragraph", _joined(spans))] if spans else blocks


def _text(text: str, linked: bool) -> list[Node]:
    if linked or "://" not in text:
        return [Node("text", text=text)] if text else []
    nodes = [Node("text", text=piece) for piece in _BARE_URL.split(text)]
    nodes[1::2] = [_link((url,), normalizeLink(url.text), False)[0] for url in nodes[1::2]]
    return [node for node in nodes if node.words]


def _link(label: tuple[Node, ...], address: str, linked: bool) -> list[Node]:
    if _SAFE_LINK.match(address) and not linked:
        address = re.sub("@(?=everyone|here)", "%40", address, flags=re.IGNORECASE)
        return [Node("link", label or (Node("text", text=address),), detail=address)]
    if not address or not validateLink(address) or address.lower().startswith("data:"):
        return list(label)
    return [*label, Node("text", text=" ("), Node("code", text=address), Node("text", text=")")]


def _joined(nodes: list[Node]) -> tuple[Node, ...]:
    """Join neighbouring text, so that it is escaped as the whole that a service will read."""
    if len(nodes) < 2:
        return tuple(nodes)
    joined: list[Node] = []
    for group, neighbours in groupby(nodes, lambda node: _JOINED_AS.get(node.kind)):
        first, *rest = neighbours
        if group and rest:
            joined.append(replace(first, text="".join(node.text for node in (first, *rest))))
        else:
            joined += first, *rest
    return tuple(joined)


def _loses_cells(rows: list[str], header: Node) -> bool:
    """The parser drops the cells of a row that has more of them than the header."""
    return any(len(escapedSplit(row.strip(" \t>|"))) > len(header.children) for row in rows)


def _placed(node: Node, start: int) -> Node:
    children, end = [], start + len(node.text)
    for child in node.children:
        children.append(_placed(child, end))
        end = children[-1].end
    return Node(node.kind, tuple(children), node.text, node.detail, start, max(end, start + 1))


def _excerpt(node: Node, start: int, end: int) -> Node:
    if start <= node.start and node.end <= end:
        return node
    if not node.children:
        return replace(node, text=node.text[max(0, start - node.start) : end - node.start])
    first = bisect_right(node.children, start, key=lambda child: child.end)
    last = bisect_left(node.children, end, key=lambda child: child.start)
    kept = [_excerpt(child, start, end) for child in node.children[first:last]]
    if node.kind == "table" and first:
        kept.insert(0, node.children[0])  # Each piece of a table has the header.
    elif node.kind == "tr":
        kept[:0] = [Node("td")] * first  # The rest of a row stays in its columns.
    return replace(node, children=tuple(kept))


def _best_cut(node: Node, earliest: int, latest: int) -> int:
    """Between blocks if there is such a place in the range, else between rows, lines or words."""
    if not node.children:
        low, high = max(0, earliest - node.start), latest - node.start
        for mark in _BREAKS:
            if (found := node.text.rfind(mark, low, high)) >= 0:
                return node.start + found + len(mark)
        return latest
    index = bisect_right(node.children, latest, key=lambda child: child.start) - 1
    child, before = node.children[index], node.children[max(0, index - 1)]
    if before.kind == "heading" and before.start >= earliest:
        return before.start  # A heading stays with what it heads.
    if child.kind == "text" and "\n" in child.text[: latest - child.start]:
        return _best_cut(child, earliest, latest)
    return child.start if child.start >= earliest else _best_cut(child, earliest, latest)


def split(root: Node, limit: int, fits: Callable[[Node], bool]) -> Iterator[Node]:
    """Consecutive excerpts that each fit. None has more than `limit` characters of text."""

    def too_long(start: int, end: int) -> bool:
        return not fits(_excerpt(root, start, end))

    start, reach = 0, limit
    while start < root.end:
        # Markup can be most of a piece, as in a table. So the search starts near the last piece's
        # length, and does not render `limit` characters each time.
        latest = min(root.end, start + limit)
        end = min(latest, start + reach)
        while not (over := too_long(start, end)) and end < latest:
            end = min(latest, start + 2 * (end - start))
        if over:
            end = _nearly_last_to_fit(start, end, partial(too_long, start))
        if end == start:
            raise Unformattable
        reach = 2 * (end - start)
        if end < root.end:
            cut = _best_cut(root, (start + end) // 2 + 1, end)
            end = end if too_long(start, cut) else cut
        yield _excerpt(root, start, end)
        start = end


def _nearly_last_to_fit(start: int, end: int, too_long: Callable[[int], bool]) -> int:
    """`start` if none does. Each try renders a piece, and the cut moves back to a break anyway."""
    low = start
    while end - low > 1 + (low - start) // 32:
        middle = (low + end) // 2
        low, end = (low, middle) if too_long(middle) else (middle, end)
    return low
