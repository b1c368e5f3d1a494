"""Write a document in the markup that a service reads."""

import re
from html import escape
from textwrap import indent
from typing import ClassVar

from rich.cells import cell_len

from tiercron.alerts.document import Node
from tiercron.alerts.mentions import without_broadcasts, without_mentions

_WIDEST_GRID = 56
"""A wider table would wrap in a chat window, so it is written as a list."""


class PlainMarkup:
    """Text with no markup. Chat services override the parts that they can format."""

    marks: ClassVar[dict[str, tuple[str, str]]] = {"s": ("[struck out: ", "]")}
    """What goes before and after strong, emphasised (`em`) and struck-out (`s`) text."""
    bullet = "•"

    def __init__(self, *, mentions: bool = True) -> None:
        """`mentions` says whether an `@` can call someone in the service."""
        self._in_prose = without_mentions if mentions else str
        self._in_code = without_broadcasts if mentions else str

    def render(self, node: Node) -> str:
        return self.blocks(node).strip("\n")

    def blocks(self, node: Node, between: str = "\n\n") -> str:
        return between.join(filter(str.strip, map(self.block, node.children)))

    def block(self, node: Node) -> str:
        match node.kind:
            case "heading":
                return self.heading(node)
            case "fence":
                return self.fence(node.text) if node.text.strip() else ""
            case "blockquote":
                return self.quote(self.blocks(node))
            case "bullet_list" | "ordered_list":
                return self.blocks(node, "\n")
            case "list_item":
                return self.item(node)
            case "table":
                return self.table(node)
            case "hr":
                return "———"
        return self.paragraph(self.inline(node).strip())

    def inline(self, node: Node, within: frozenset[str] = frozenset()) -> str:
        return "".join(self.span(child, within) for child in node.children)

    def span(self, node: Node, within: frozenset[str]) -> str:
        match node.kind:
            case "text":
                return self.text(node.text)
            case "code":
                return self.code(node.text, within)
            case "html":
                return self.html(node.text, within)
            case "link":
                return self.link(node, within | {"link"})
        inner = self.inline(node, within | {node.kind})
        if node.kind in within or not (core := inner.strip()):
            return inner
        before, after = self.marks.get(node.kind, ("", ""))
        return inner.replace(core, f"{before}{core}{after}", 1)

    def text(self, text: str) -> str:
        # Some services that Apprise lists as plain text read Markdown all the same.
        return re.sub(r"!(?=\[)|\](?=\()", "\\g<0>\u200b", self._in_prose(text))

    def code(self, text: str, within: frozenset[str]) -> str:
        return self.text(text)

    def html(self, text: str, within: frozenset[str]) -> str:
        return self.text(text)

    def link(self, node: Node, within: frozenset[str]) -> str:
        label = self.inline(node, within)
        return label if _is_bare(node) else f"{label} ({node.detail})"

    def paragraph(self, text: str) -> str:
        return text

    def heading(self, node: Node) -> str:
        return self.block(Node("paragraph", (Node("strong", node.children),)))

    def fence(self, text: str) -> str:
        return self.text(text)

    def quote(self, text: str) -> str:
        return indent(text, "> ", lambda line: True)

    def item(self, node: Node) -> str:
        marker = f"{node.detail}. " if node.detail else f"{self.bullet} "
        lines = marker
        for index, child in enumerate(node.children):
            text, margin = self.block(child), " " * len(marker)
            if child.kind in ("fence", "blockquote", "table"):
                lines += f"\n{text}"  # An indent would become part of the code.
            else:
                lines += f"\n{indent(text, margin)}" if index else indent(text, margin).lstrip()
        return lines

    def table(self, node: Node) -> str:
        header, *rows = node.children
        cells = [[cell.words for cell in row.children] for row in node.children]
        widths = [
            max((cell_len(row[column]) for row in cells if column < len(row)), default=0)
            for column in range(max(map(len, cells)))
        ]
        linked = any(each.kind == "link" for each in node.walk())
        if rows and (linked or sum(widths) + 2 * len(widths) > _WIDEST_GRID):
            return self.blocks(Node("", tuple(_record(header, row) for row in rows)), "\n")
        cells.insert(1, ["-" * width for width in widths])
        padded = (
            "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=False))
            for row in cells
        )
        return self.fence("\n".join(line.rstrip() for line in padded))


def _record(header: Node, row: Node) -> Node:
    """A table's row as a list item, with a line for each cell."""
    spans: list[Node] = []
    for name, cell in zip(header.children, row.children, strict=False):
        if cell.children:
            label = [Node("strong", name.children), Node("text", text=": ")] if name.words else []
            spans += [*label, *cell.children, Node("text", text="\n")]
    return Node("list_item", (Node("paragraph", tuple(spans)),))


def _is_bare(link: Node) -> bool:
    return link.detail in (link.words, f"mailto:{link.words}")


def _in_backticks(text: str) -> str:
    """For services whose code blocks end at any three backticks."""
    text = re.sub("`(?=`)", "`\u200b", without_broadcasts(text))
    return f"```\n{text}\n```"


class MailText(PlainMarkup):
    """A mail's plain-text part, which nothing reads as markup."""

    def text(self, text: str) -> str:
        return text


class Telegram(PlainMarkup):
    """The Bot API's HTML style, in which code may not lie inside other formatting."""

    marks: ClassVar = {"strong": ("<b>", "</b>"), "em": ("<i>", "</i>"), "s": ("<s>", "</s>")}

    def text(self, text: str) -> str:
        return escape(without_mentions(text), quote=False)

    def code(self, text: str, within: frozenset[str]) -> str:
        if within:
            return self.text(text)
        return f"<code>{escape(without_broadcasts(text), quote=False)}</code>"

    def link(self, node: Node, within: frozenset[str]) -> str:
        return f'<a href="{escape(node.detail)}">{self.inline(node, within)}</a>'

    def fence(self, text: str) -> str:
        return f"<pre>{escape(without_broadcasts(text), quote=False)}</pre>"

    def quote(self, text: str) -> str:
        return f"<blockquote>{re.sub('</?blockquote>', '', text)}</blockquote>"  # They cannot nest.


class Slack(PlainMarkup):
    """Slack's mrkdwn."""

    marks: ClassVar = {"strong": ("*", "*"), "em": ("_", "_"), "s": ("~", "~")}
    _pair = re.compile(r"(?<![^\W_])([*_~])[^\s`](?:[^`\n]{0,200}?\S)??\1(?![^\W_])\S*")

    def text(self, text: str) -> str:
        # Slack has no escape for its markers, but leaves them alone in code.
        return escape(self._pair.sub(r"`\g<0>`", without_mentions(text)), quote=False)

    def code(self, text: str, within: frozenset[str]) -> str:
        if "`" in text:
            return self.text(text)
        return f"`{escape(without_broadcasts(text), quote=False)}`"

    def link(self, node: Node, within: frozenset[str]) -> str:
        address, label = escape(node.detail, quote=False), self.text(" ".join(node.words.split()))
        return f"<{address}>" if node.detail == node.words else f"<{address}|{label}>"

    def fence(self, text: str) -> str:
        return escape(_in_backticks(text), quote=False)


class CommonMark(PlainMarkup):
    """Escapes only what could be read as markup, since some apps show the source."""

    marks: ClassVar = {"strong": ("**", "**"), "em": ("*", "*"), "s": ("~~", "~~")}
    bullet = "-"
    _special = re.compile(
        r"[`\\]|(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])|~(?=~)|\](?=[(:])|(?<=!)\[|&(?=#?\w+;)"
    )
    _starts_block = re.compile(r"^ *(?:\d+(?=[.)](?: |$))|(?=>|#+(?: |$)|[-+=]+(?: |$)))", re.M)

    def inline(self, node: Node, within: frozenset[str] = frozenset()) -> str:
        text = ""
        for span in (self.span(child, within) for child in node.children):
            # Side by side, these would make an image or a link, or run two code spans together.
            text += f"\u200b{span}" if text[-1:] + span[:1] in ("![", "](", "``") else span
        return text

    def span(self, node: Node, within: frozenset[str]) -> str:
        text = super().span(node, within)
        if node.kind == "text" and "link" in within:  # A bracket could end the label early.
            return re.sub(r"\\.|[\[\]]", lambda found: "\\" + found[0][-1], text)
        return text

    def text(self, text: str) -> str:
        text = self._special.sub(r"\\\g<0>", self._in_prose(text))
        return re.sub(r"<(?![\s\d=])|<(?=\S*@)", "&lt;", text)

    def code(self, text: str, within: frozenset[str]) -> str:
        ticks, space = _longer_ticks(text, 1), " " if "`" in text else ""
        return f"{ticks}{space}{self._in_code(text)}{space}{ticks}"

    def html(self, text: str, within: frozenset[str]) -> str:
        return self.code(text, within)

    def link(self, node: Node, within: frozenset[str]) -> str:
        if node.detail == node.words:
            return f"<{node.detail}>"
        address = node.detail.replace("(", "%28").replace(")", "%29")
        return f"[{self.inline(node, within)}]({address})"

    def paragraph(self, text: str) -> str:
        return self._starts_block.sub(r"\g<0>\\", text).replace("\n", "  \n")

    def heading(self, node: Node) -> str:
        return f"{'#' * int(node.detail[1])} {' '.join(self.inline(node).split())}"

    def fence(self, text: str) -> str:
        ticks = _longer_ticks(text, 3)
        return f"{ticks}\n{self._in_code(text)}\n{ticks}"

    def item(self, node: Node) -> str:
        marker = f"{node.detail}. " if node.detail else "- "
        nested = all(child.kind.endswith("_list") for child in node.children[1:])
        text = self.blocks(node, "\n" if nested else "\n\n")
        return marker + indent(text, " " * len(marker)).lstrip()


def _longer_ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


class Discord(CommonMark):
    """Discord has three sizes of heading, spoilers, and neither HTML nor character references."""

    _special = re.compile(
        r"[`\\]|(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])|~(?=~)|\|(?=\|)|\](?=\()"
    )

    def text(self, text: str) -> str:
        return self._special.sub(r"\\\g<0>", without_mentions(text))

    def html(self, text: str, within: frozenset[str]) -> str:
        return self.text(text)

    def link(self, node: Node, within: frozenset[str]) -> str:
        if node.detail.lower().startswith("mailto:"):
            return PlainMarkup.link(self, node, within)
        # Angle brackets stop the preview. Discord does not mask a link whose label is an address.
        address = f"<{node.detail.replace('(', '%28').replace(')', '%29')}>"
        if re.fullmatch(r"https?://\S*", node.words):
            return address
        return f"[{self.inline(node, within)}]({address})"

    def paragraph(self, text: str) -> str:
        return self._starts_block.sub(r"\g<0>\\", text)

    def heading(self, node: Node) -> str:
        return super().heading(node) if node.detail <= "h3" else PlainMarkup.heading(self, node)

    def fence(self, text: str) -> str:
        return _in_backticks(text)

    def item(self, node: Node) -> str:
        return PlainMarkup.item(self, node)


_BORDER = "1px solid #8886"
_STYLES = {
    "div": "font:15px/1.5 system-ui,Arial,sans-serif;max-width:720px;overflow-wrap:break-word",
    "h1": "font-size:1.5em;line-height:1.25",
    "h2": "font-size:1.25em;line-height:1.25",
    "pre": "background:#8882;padding:10px;white-space:pre-wrap",
    "code": "background:#8882;padding:1px 3px",
    "blockquote": "margin:1em 0;padding-left:1em;border-left:3px solid #8886",
    "table": "border-collapse:collapse;margin:1em 0;display:block;overflow-x:auto",
    "th": f"border:{_BORDER};padding:4px 10px;background:#8882;text-align:left",
    "td": f"border:{_BORDER};padding:4px 10px",
}
"""Inline, because mail programs drop style sheets. The greys suit light and dark themes."""
_TAGS = {
    "root": "div",
    "paragraph": "p",
    "bullet_list": "ul",
    "ordered_list": "ol",
    "list_item": "li",
    "fence": "pre",
    "link": "a",
}


class Html:
    def __init__(self, *, mail: bool) -> None:
        self._defused = str if mail else without_mentions

    def render(self, node: Node) -> str:
        text = node.text and escape(self._defused(node.text), quote=False)
        if node.kind in ("text", "html"):
            return text.replace("\n", "<br>\n")
        if node.kind == "hr":
            return "<hr>\n"
        tag = node.detail if node.kind == "heading" else _TAGS.get(node.kind, node.kind)
        children, style = node.children, _STYLES.get(tag, "")
        if tag == "li" and children and children[0].kind == "paragraph":
            children = children[0].children + children[1:]
        if tag in ("th", "td") and node.detail:
            style += f";{node.detail}"
        attributes = f' style="{style}"' if style else ""
        if tag == "a":
            attributes = f' href="{escape(node.detail)}"'
        elif tag == "ol":
            attributes = f' start="{children[0].detail}"'
        return f"<{tag}{attributes}>{text}{''.join(map(self.render, children))}</{tag}>"
