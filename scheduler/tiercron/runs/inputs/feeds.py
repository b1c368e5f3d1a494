"""The entries of an RSS, Atom or JSON feed, as items and as text."""

import hashlib
import io
import re
import sys
from collections.abc import Iterable
from typing import Any
from urllib.parse import urljoin

from tiercron.core.errors import Failed
from tiercron.core.items import Around

Entry = dict[str, Any]
FIELDS = frozenset({"id", "title", "link", "published", "author", "summary", "text", "feed"})
"""Every entry has these, as text. One with attached files also has a list of `enclosures`."""

_SNIFFED = 16_000
_FIRST_ELEMENT = re.compile(
    r"[\s\ufeff]*(?>(?:<\?.*?\?>\s*|<!--.*?-->\s*)*)<(!doctype\s+)?([\w:]+)", re.I | re.S
)
_FEED = re.compile(r"<(?:rss|(?:\w+:)?feed|rdf:rdf)[\s>]", re.I)
# After a server's warning or other junk, only a root that is plainly a feed's counts.
_LATE_FEED = re.compile(
    r"<rss\b[^<>]*>\s*<channel|<(?:feed|rdf:rdf)\s[^<>]*(?:2005/Atom|rss/1\.0)", re.I
)
_FEED_END = re.compile(r"</(?:rss|feed|rdf:rdf)>\s*(?:<!--.*-->\s*)?$", re.I | re.S)
_ROOT_CLOSED = re.compile(r"(?i)</(?:rss|(?:\w+:)?feed|rdf:rdf)>")
_PLAINLY_HTML = re.compile(r"(?i)<(p|div|a|b|i|em|strong|span|li|h\d)\b[^<>]*>[^<]*(?:</\1>|<\w)")
_OPENING = re.compile(r"<(?![!/])(?:([a-z][\w:-]*+)(\s[^<>]*|/)?>)?", re.I)
_CLOSING = re.compile(r"</([\w:-]+)")
_BARE_AMPERSAND = re.compile(r"(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!#?\w+;)", re.S)
_LONG_REFERENCES = re.compile(r"(?:&#(?:\d{5,}|[xX][\da-fA-F]{4,});)+")
_NEVER_CLOSED = frozenset({"br", "hr", "wbr", "img", "p", "li", "dt", "dd", "tr", "td", "th"})


def first_element(text: str) -> str:
    """The name of the element that the text starts with, in lower case, if it does."""
    first = _FIRST_ELEMENT.match(text[:_SNIFFED])
    return first[2].lower() if first else ""


def feed_start(text: str, content_type: str) -> int | None:
    """Where the root element is, if the text is an RSS or Atom feed."""
    element = first_element(text)
    root = _LATE_FEED.search(text, 0, _SNIFFED)
    if _FEED.match(f"<{element}>"):
        root = root or _FEED.search(text)
    elif "html" in element or not ("xml" in content_type or _FEED_END.search(text[-1000:])):
        return None  # It only quotes a feed.
    return root.start() if root else None


def feed_text(xml: str, base: str) -> str:
    """`xml` starts at the root element. A feed without entries gives no text."""
    return "\n\n".join(entry_text(_entry(entry, "", base)) for entry in _parsed(xml).entries)


def entries(text: str, base: str, around: Around) -> list[Entry]:
    """Stricter than `feed_text`, since half an entry would be marked as done."""
    if (start := feed_start(text, "xml")) is None:
        raise Failed("it is not an RSS, Atom or JSON feed" if text.strip() else "it is empty")
    feed = _parsed(text[start:])
    if feed.bozo and not _ROOT_CLOSED.search(text):
        raise Failed("the feed ends too soon, and may have been cut off")
    around({name: value for name, value in feed.feed.items() if isinstance(value, str)})
    for name in "title", "subtitle", "rights":  # These may be HTML.
        around(_detail(feed.feed.get(f"{name}_detail"), base))
    title = _words(_detail(feed.feed.get("title_detail"), base))
    return _told_apart([_entry(entry, title, base) for entry in feed.entries])


def json_entries(feed: Any, base: str, around: Around) -> list[Entry]:
    """The entries of a JSON Feed, version 1 or 1.1."""
    if "jsonfeed.org" not in _field(feed, "version") or not isinstance(feed.get("items"), list):
        raise Failed("it is JSON, but not a JSON Feed with `items`; it may be an error message")
    if not all(isinstance(item, dict) for item in feed["items"]):
        raise Failed("the feed has an entry that is not an object")
    around({name: value for name, value in feed.items() if name != "items"})
    return _told_apart([_json_entry(item, feed, base) for item in feed["items"]])


def entry_text(entry: Entry) -> str:
    # A summary is often the start of the content, but may say something of its own.
    teaser = _words(entry["summary"].rstrip(".…[] "))
    summary = "" if teaser in _words(entry["text"]) else entry["summary"]
    lines = [f"## {entry['title']}", entry["link"], *entry.get("enclosures", ())]
    return "\n".join(filter(None, [*lines, entry["published"], summary, entry["text"]]))


def absolute(link: str, base: str) -> str:
    try:
        return link and urljoin(base, link)
    except ValueError:
        return link


def _parsed(xml: str) -> Any:
    import feedparser

    # feedparser would read `R&D` as `R&D;`.
    xml = _BARE_AMPERSAND.sub(lambda found: found[1] or "&amp;", xml)
    xml = _LONG_REFERENCES.sub(_valid_references, xml)
    # A stream: given bytes or text, feedparser would open whatever URL or path they spell.
    feed = feedparser.parse(
        io.BytesIO(xml.encode(errors="replace")),
        response_headers={"content-type": "application/xml; charset=utf-8"},
        resolve_relative_uris=False,
        sanitize_html=False,
    )
    whole = _ROOT_CLOSED.search(xml)
    if feed.bozo and not feed.entries and (not whole or re.search(r"<(?:item|entry)\b", xml)):
        raise Failed("the feed is not well-formed, and no entry can be read from it")
    return feed


def _valid_references(run: re.Match[str]) -> str:
    """Some feeds write an emoji as its two UTF-16 halves, on which feedparser crashes."""
    codes = [
        int(hexadecimal, 16) if hexadecimal else int(decimal[:8])
        for hexadecimal, decimal in re.findall(r"(?i)#(?:x(\w+)|0*(\d+))", run[0])
    ]
    if all(code < 0xD800 or 0xDFFF < code <= sys.maxunicode for code in codes):
        return run[0]
    halves = "".join(chr(code) if code <= sys.maxunicode else "\ufffd" for code in codes)
    whole = halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "".join(f"&#{ord(character)};" for character in whole)


def _entry(entry: Any, feed: str, base: str) -> Entry:
    contents = dict.fromkeys(_detail(content, base) for content in entry.get("content", ()))
    summary = _detail(entry.get("summary_detail"), base)
    return {
        "id": entry.get("id") or "",
        "title": _words(_detail(entry.get("title_detail"), base)),
        "link": absolute(entry.get("link") or "", base),
        "published": entry.get("published") or dict.get(entry, "updated") or "",
        "author": entry.get("author") or "",
        "summary": summary,
        "text": "\n".join(filter(None, contents)) or summary,
        "feed": feed,
    } | _enclosures((file.get("href") for file in entry.get("enclosures", ())), base)


def _json_entry(item: dict[str, Any], feed: dict[str, Any], base: str) -> Entry:
    authors = [_field(author, "name") for author in _list(item, "authors") or [item.get("author")]]
    html = _text(_field(item, "content_html"), "html", base)
    return {
        "id": _field(item, "id"),
        "title": _words(_field(item, "title")),
        "link": absolute(_field(item, "url") or _field(item, "external_url"), base),
        "published": _field(item, "date_published") or _field(item, "date_modified"),
        "author": ", ".join(filter(None, authors)),
        "summary": _field(item, "summary"),
        "text": html or _field(item, "content_text") or _field(item, "summary"),
        "feed": _words(_field(feed, "title")),
    } | _enclosures((_field(file, "url") for file in _list(item, "attachments")), base)


def _field(value: Any, name: str) -> str:
    found = value.get(name) if isinstance(value, dict) else None
    return str(found).strip() if isinstance(found, str | int | float) else ""


def _list(value: dict[str, Any], name: str) -> list[Any]:
    return found if isinstance(found := value.get(name), list) else []


def _enclosures(links: Iterable[str | None], base: str) -> Entry:
    found = [absolute(link, base) for link in links if link]
    return {"enclosures": found} if found else {}


def _told_apart(entries: list[Entry]) -> list[Entry]:
    """A change log may link all its entries to one page. Those without an id are given one."""
    titles: dict[str, set[str]] = {}
    nameless = [entry for entry in entries if entry["link"] and not entry["id"]]
    for entry in nameless:
        titles.setdefault(entry["link"], set()).add(entry["title"])
    for entry in nameless:
        if len(titles[entry["link"]]) > 1:
            said = f"{entry['title']}\n{entry['published']}".encode(errors="replace")
            entry["id"] = f"{entry['link']}#{hashlib.sha256(said).hexdigest()[:16]}"
    return entries


def _detail(detail: Any, base: str) -> str:
    return _text(str(detail.value), detail.type, base) if detail else ""


def _text(value: str, kind: str, base: str) -> str:
    if not value or ("html" not in kind and not _PLAINLY_HTML.search(value)):
        return value
    from tiercron.runs.inputs.html_text import markdown

    # RSS cannot say that a text is plain, and `<name@host>` or `List<T>` would vanish as tags.
    tags = _NEVER_CLOSED | {name.lower() for name in _CLOSING.findall(value)}

    def escape(found: re.Match[str]) -> str:
        is_tag = found[1] and (found[1].lower() in tags or re.search("[=/]", found[2] or ""))
        return found[0] if is_tag else f"&lt;{found[0][1:]}"

    return markdown(_OPENING.sub(escape, value), base)


def _words(text: str) -> str:
    return " ".join(text.split())
