"""HTML as Markdown in which no fact changes or vanishes.

The converter keeps text and structure. What a page says by attributes, styles or position is
first written into the page as text.
"""

import re
from collections import deque

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert
from selectolax.lexbor import LexborHTMLParser
from selectolax.lexbor import LexborNode as Node

from tiercron.core.errors import Failed

_MOST_TAGS = 400_000  # Each takes about 700 bytes while the page is converted.
_MANY_TAGS = 3000
_MOST_REPEATED = 200_000
_WIDEST = 50
_SHORT = 300  # Characters of a notice, a label or a cell, as opposed to a page's content.
_JOINED = re.compile(r"\d\d|.[A-Z][a-z]|[a-z\d][A-Z]|[a-z]\d")
_SELF_CLOSED = re.compile(r"<(script|style|title|textarea|iframe)\b([^<>]*)/>", re.I)
_PLACEHOLDER = re.compile(r"(?i)(?:loading|please wait|.{0,40}enable javascript.{0,40})[.… ]*")
_STRUCK = re.compile(r"line-?through|strike", re.I)
_RAISED = re.compile(r"vertical-align\s*:\s*(super|sub)", re.I)
_LABELS = ("aria-valuetext", "aria-valuenow", "aria-label", "alt", "title", "datetime")
_ROMAN = tuple(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"),
        strict=True,
    )
)


def markdown(html: str, base: str) -> str:
    """Empty if the page shows nothing but what stands in for its scripts."""
    tags = html.count("<")
    if tags > _MOST_TAGS:
        raise Failed(f"the page has more than the limit of {_MOST_TAGS:,} HTML tags")
    if tags > _MANY_TAGS:  # The parser below is quadratic in depth, and this refuses deep pages.
        _convert(html, base, hidden="all")
    page = LexborHTMLParser(_SELF_CLOSED.sub(r"<\1\2></\1>", html))  # As XHTML writes them.
    title = " ".join(node.text().split()) if (node := page.css_first("head > title")) else ""
    scripted = page.css_first("script") is not None
    page.strip_tags(["script", "style", "template", "datalist"])
    if scripted and _only_waits(page):
        return ""
    for step in _reveal, _controls, _labels, _styles, _lists, _spans, _tables, _gaps:
        step(page)
    text = _convert(page.html or "", base)
    return f"{title}\n\n{text}" if text and title not in text else text


def _only_waits(page: LexborHTMLParser) -> bool:
    """Whether all its words are a notice such as "Loading", which a script was to replace."""
    shown = page.body.text() if page.body else ""
    rest = shown
    for node in page.css("body noscript"):
        if len(node.text().strip()) < _SHORT:
            rest = rest.replace(node.text(), "", 1)
    rest = " ".join(rest.split())
    return bool(_PLACEHOLDER.fullmatch(rest) if rest else shown.strip())


def _convert(html: str, base: str, hidden: str = "drop") -> str:
    options = ConversionOptions(
        base_url=base,
        compact_tables=True,
        extract_metadata=False,  # It holds tokens that differ on every fetch.
        hidden_content=hidden,
        skip_images=True,
        preprocessing=PreprocessingOptions(enabled=False),  # It drops pages wrapped in a form.
    )
    try:
        result = convert(html, options)
    except Exception:
        raise Failed("the page's HTML cannot be read") from None
    if any("depth" in str(warning.kind).lower() for warning in result.warnings):
        raise Failed("the page's HTML is nested too deeply to be read whole")
    return (result.content or "").strip()


def _reveal(page: LexborHTMLParser) -> None:
    """What a click shows is part of the page, and so is what stands in for scripts."""
    for node in page.css("[role=tabpanel], [hidden=until-found], [role=region][aria-labelledby]"):
        for name in node.attributes.keys() & {"hidden", "style"}:
            del node.attrs[name]
    page.unwrap_tags(["noscript"])


def _controls(page: LexborHTMLParser) -> None:
    for node in page.css("input"):
        kind, value = _get(node, "type").lower(), _get(node, "value")
        if kind in ("checkbox", "radio"):
            _replace(node, "[x]" if "checked" in node.attributes else "[ ]")
        elif kind in ("hidden", "password"):
            node.decompose()
        elif value:
            _replace(node, f"[{value}]")
    for node in page.css("optgroup[label] > option, option[label]"):
        group = _get(node.parent, "label") if node.parent else ""
        _wrap(node, f"{group} {_get(node, 'label')} ", "")
    for node in page.css("option[selected], [aria-selected=true], [aria-checked=true]"):
        _wrap(node, "", " (selected)")
    for node in page.css("option[disabled], button[disabled]"):
        _wrap(node, "", " (disabled)")
    for node in page.css("select"):
        options = (" ".join(option.text().split()) for option in node.css("option"))
        _replace(node, f"[{'; '.join(options)}]")
    for node in page.css("progress[value], meter[value]"):
        _replace(node, f"[{_get(node, 'value')} of {_get(node, 'max') or 1}]")


def _labels(page: LexborHTMLParser) -> None:
    """Pictures and icons become the words that a screen reader would say."""
    for node in reversed(page.css("svg")):
        words = [_get(node, "aria-label"), *(n.text() for n in node.css("title, desc, text"))]
        said = " ".join(" ".join(dict.fromkeys(words)).split())
        _replace(node, f"[{said}]" if said else "")
    for node in reversed(page.css("body :is(" + ", ".join(f"[{name}]" for name in _LABELS) + ")")):
        label = next(filter(None, (_get(node, name) for name in _LABELS)), "")
        if not label or node.tag in ("iframe", "abbr", "table", "tr", "ul", "ol", "nav"):
            continue
        if node.tag in ("img", "area", "input"):
            _replace(node, f"[{label}]")
            continue
        shown = node.text()
        # A tooltip over words adds little, but a label is often the meaning of a sign or figure.
        spoken = any(name.startswith("aria-") and _get(node, name) for name in _LABELS)
        if label in shown or (node.tag == "a" and not spoken):
            continue
        if not shown.strip():
            _wrap(node, "", label if node.tag == "a" else f" [{label}] ")
        elif len(shown.strip()) < _SHORT and (spoken or not re.search(r"[^\W\d]", shown)):
            _wrap(node, "", f" [{label}] ")


def _styles(page: LexborHTMLParser) -> None:
    """Marks go in as text, because the converter drops its own in code and joins neighbours."""
    for node in page.css("sup, sub, del, s, strike, [style], [class*=strike], [class*=through]"):
        style = _get(node, "style")
        place = found[1].lower() if (found := _RAISED.search(style)) else node.tag
        if not node.text().strip():
            continue
        if node.tag in ("del", "s", "strike") or _STRUCK.search(style) or _struck_class(node):
            _wrap(node, "~~", "~~ ")
        elif place in ("sup", "super"):
            _wrap(node, "^(", ")")
        elif place == "sub":
            _wrap(node, "_(", ")")
    page.unwrap_tags(["del", "s", "strike"])


def _struck_class(node: Node) -> bool:
    names = _get(node, "class").lower().split()
    return any(re.fullmatch(r"(?:[\w-]+-)?(?:line-through|strike-?through)", n) for n in names)


def _lists(page: LexborHTMLParser) -> None:
    """Markdown counts up by one, in digits. Any other list carries its own numbers."""
    for node in reversed(page.css("ol")):
        items = [child for child in node.iter() if child.tag == "li"]
        kind, step = _get(node, "type"), -1 if "reversed" in node.attributes else 1
        number = _integer(node, "start", len(items) if step < 0 else 1)
        if min(step, number) > 0 and kind in ("", "1") and not any(_get(i, "value") for i in items):
            continue
        for item in items:
            number = _integer(item, "value", number)
            _wrap(item, f"({_numeral(number, kind)}) ", "")
            number += step
        bullets = page.create_node("ul")
        node.insert_before(bullets)
        assert node.prev
        for child in list(node.iter(include_text=True)):
            node.prev.insert_child(child)
        node.decompose()


def _numeral(number: int, kind: str) -> str:
    if kind.lower() not in ("a", "i") or not 0 < number < 4000:
        return str(number)
    numeral = ""
    while number and kind.lower() == "a":
        number, letter = divmod(number - 1, 26)
        numeral = chr(ord("a") + letter) + numeral
    for value, letters in _ROMAN:
        times, number = divmod(number, value)
        numeral += letters * times
    return numeral.upper() if kind.isupper() else numeral


def _tables(page: LexborHTMLParser) -> None:
    """A table inside a cell is flattened, so its rows and cells need marks of their own."""
    for row in page.css("table table tr"):
        cells = [cell for cell in row.iter() if cell.tag in ("td", "th") and cell.text().strip()]
        for cell in cells if len(cells) > 1 else ():
            _wrap(cell, "", " ;" if cell is cells[-1] else " /")


def _spans(page: LexborHTMLParser) -> None:
    """A cell that spans rows or columns speaks for each, where Markdown would leave a blank."""
    room = _MOST_REPEATED
    for cell in page.css("td[rowspan], th[rowspan], td[colspan], th[colspan]"):
        across = min(_integer(cell, "colspan", 1), _WIDEST)
        alone = cell.parent and sum(1 for _ in cell.parent.iter()) == 1
        if across > 1 and not alone and (text := _short_text(cell)) and room > 0:
            del cell.attrs["colspan"]
            room -= across
            for _ in range(across - 1):
                cell.insert_after(_cell(page, text, _get(cell, "rowspan")))
    for group in page.css(":is(thead, tbody, tfoot):has(> tr > [rowspan])"):
        above: dict[int, tuple[int, str]] = {}  # By column: the rows still spanned, and the text.
        for row in group.iter():
            cells, column = deque(row.iter()), 0
            while cells or column in above:
                if (room := room - 1) < 0:
                    raise Failed("the page has a table too large to be read whole")
                if column in above:
                    left, text = above.pop(column)
                    (cells[0].insert_before if cells else row.insert_child)(_cell(page, text, ""))
                    width = 1
                else:
                    cell = cells.popleft()
                    left, text = _integer(cell, "rowspan", 1), _short_text(cell)
                    width = max(1, min(_integer(cell, "colspan", 1), _WIDEST))
                    if "rowspan" in cell.attributes:
                        del cell.attrs["rowspan"]
                if left > 1:
                    above |= dict.fromkeys(range(column, column + width), (left - 1, text))
                column += width


def _short_text(cell: Node) -> str:
    text = " ".join(cell.text(separator=" ").split())
    return text if len(text) < _SHORT else "(the same)"


def _cell(page: LexborHTMLParser, text: str, rowspan: str) -> Node:
    cell = page.create_node("td")
    cell.insert_child(text)
    if rowspan:
        cell.attrs["rowspan"] = rowspan
    return cell


def _gaps(page: LexborHTMLParser) -> None:
    """Keep apart what only styles set apart, such as a price and its cents."""
    last, ending = None, ""
    joined = []
    for node in page.body.traverse(include_text=True) if page.body else ():
        if node.tag in ("pre", "div", "p", "br"):
            ending = ""
        elif node.tag == "-text" and (text := node.text_content):
            if (
                last
                and ending.isalnum()
                and _JOINED.match(ending + text[:2])
                and not _run_on(last, node)
            ):
                joined.append(node)
            last, ending = node, text[-1]
    for node in joined:
        node.insert_before(" ")


def _run_on(first: Node, second: Node) -> bool:
    """Whether only comments and <wbr> stand between two texts."""
    node = first.next
    while node and node.tag in ("-comment", "wbr"):
        node = node.next
    return node is not None and node.mem_id == second.mem_id


def _get(node: Node, name: str) -> str:
    return " ".join((node.attributes.get(name) or "").split())


def _integer(node: Node, name: str, default: int) -> int:
    return int(value) if re.fullmatch(r"-?\d{1,9}", value := _get(node, name)) else default


def _replace(node: Node, text: str) -> None:
    hidden = "hidden" in node.attributes or "display:none" in _get(node, "style").replace(" ", "")
    node.replace_with(f" {text} " if text and not hidden else " ")


def _wrap(node: Node, before: str, after: str) -> None:
    if before and node.first_child:
        node.first_child.insert_before(before)
        before = ""
    if before + after:
        node.insert_child(before + after)
