"""What each Apprise service is given: which markup, in parts of what size."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from apprise import Apprise, NotifyFormat, NotifyType, OverflowMode
from apprise.plugins import url_to_dict

from tiercron.alerts import wire
from tiercron.alerts.mentions import CHAT_SERVICES, without_broadcasts, without_mentions
from tiercron.alerts.progress import Recipients
from tiercron.alerts.sending import Content, NotSent, Part, Reason
from tiercron.config.settings import Target
from tiercron.core.frozen import frozen
from tiercron.core.redaction import printable

if TYPE_CHECKING:
    from tiercron.alerts.document import Node

_MOST_PARTS = 50
"""A runaway output must not become thousands of messages."""
_LONGEST_FORMATTED = 250_000
"""Longer text would take many seconds to format, on every retry."""
_ANSWER_WITHIN = 60
_FOR_PROGRAMS = {"JSON", "XML", "Form", "AppriseAPI", "MQTT", "AMQP", "SNS", "Syslog", "RSyslog"}
_READS_MARKDOWN = {"Ntfy", "Gotify", "Mattermost", "Zulip"}
"""Apprise lists these as plain text."""
_LONGEST_MAIL = 70_000
"""Gmail clips a mail of over about 100 KB."""
_LONGEST_IN_SLACK = 4000
_SUPPRESS_EMBEDS = 4

_TEXT, _MARKDOWN, _HTML = NotifyFormat.TEXT, NotifyFormat.MARKDOWN, NotifyFormat.HTML


@frozen
class Service:
    name: str
    plain: Any
    """Apprise's plugin, set up for text that is to be shown as it is."""
    markdown: Any
    """The same, set up for Markdown."""
    asked: str | None
    """The URL's `format`."""

    @property
    def has_mentions(self) -> bool:
        return self.name in CHAT_SERVICES


@frozen
class _Style:
    render: Callable[["Node"], str]
    format: NotifyFormat
    limit: int
    title_in_body: bool


@lru_cache(maxsize=256)
def open_service(url: str) -> Service | None:
    logging.getLogger("apprise").propagate = False  # Its lines quote URLs and payloads.
    listed = Apprise()
    # With several URLs in one target, a retry for one would repeat the message to the others.
    if not listed.add(url) or len(listed) != 1 or not (fields := _fields(url)):
        return None
    name, asked = type(listed[0]).__name__.removeprefix("Notify"), fields.get("format")
    # Apprise would escape text for the URL's `format`, and backslashes would show.
    keep = asked == _TEXT or (asked == _HTML and name in _FOR_PROGRAMS)
    plain = _plugin(url, asked if keep else None)
    markdown = _plugin(url, _MARKDOWN) if name in _READS_MARKDOWN else plain
    return Service(name, plain, markdown, asked)


def _fields(url: str) -> dict[str, Any]:
    return url_to_dict(url) or {}  # type: ignore[no-untyped-call]


def _plugin(url: str, body_format: str | None) -> Any:
    fields = _fields(url)
    fields.pop("format", None)
    plugin: Any = Apprise.instantiate(fields | ({"format": body_format} if body_format else {}))
    if "overflow=" not in url:
        plugin.overflow_mode = OverflowMode.SPLIT
    if "rto=" not in url:
        plugin.socket_read_timeout = _ANSWER_WITHIN
    if "cto=" not in url:  # For mail, this is the only timeout.
        plugin.socket_connect_timeout = _ANSWER_WITHIN if hasattr(plugin, "smtp_host") else 10
    wire.attach(plugin)
    return plugin


def parts(target: Target, content: Content) -> list[Part]:
    service = open_service(target.url)
    if service is None:
        raise NotSent("the target is not one URL that Apprise understands")
    title, body = " ".join(printable(content.title).split()), printable(content.body)
    content = replace(content, title=title, body=body)
    try:
        if content.markdown and target.format != "text" and (style := _style(service)):
            return _formatted(service, style, content) or _as_text(service, content)
        return _as_text(service, content)
    except Exception:  # A plugin's error could quote the URL.
        raise NotSent("Apprise could not prepare the message for this service") from None


def _style(service: Service) -> _Style | None:
    """None if the service is to get the text as it is."""
    name, plugin = service.name, service.plain
    formats, wanted = plugin._formats(), service.asked
    if wanted == _TEXT or (name in _FOR_PROGRAMS and wanted != _HTML):
        return None
    if plugin.body_max_line_count or plugin.body_maxlen <= 0 or getattr(plugin, "template", None):
        return None
    from tiercron.alerts import markup

    limit, no_title = plugin.body_maxlen, plugin.title_maxlen <= 0
    mentions = service.has_mentions
    if name == "Telegram":
        return _Style(markup.Telegram().render, _HTML, limit, True)
    if name in ("Discord", "Guilded"):
        pings = len(plugin.ping_payload(*plugin.ping).get("content", ""))
        return _Style(markup.Discord().render, _TEXT, limit - pings, True)
    if name == "Slack" and plugin.mode not in ("workflow", "trigger"):
        return _Style(markup.Slack().render, _MARKDOWN, min(limit, _LONGEST_IN_SLACK), False)
    if formats[0] == _HTML:
        limit = _LONGEST_MAIL if name == "Email" else limit
        return _Style(markup.Html(mail=not mentions).render, _HTML, limit, no_title)
    if name == "Matrix" or (wanted == _HTML and name in _FOR_PROGRAMS):
        return _Style(markup.Html(mail=False).render, _HTML, limit, no_title)
    if name != "Slack" and (name in _READS_MARKDOWN or _MARKDOWN in formats):
        common = markup.CommonMark(mentions=mentions).render
        return _Style(
            lambda node: plugin.dialect_convert(common(node), _MARKDOWN), _MARKDOWN, limit, no_title
        )
    plain = markup.PlainMarkup(mentions=mentions).render
    return _Style(lambda node: plugin.dialect_convert(plain(node), _TEXT), _TEXT, limit, no_title)


def _cut_note(left: str) -> str:
    return f"[{left}: see `tiercron runs`.]"


def _shortened(body: str, limit: int) -> str:
    left = len(body) - _MOST_PARTS * limit
    return f"{body[:-left]}\n\n{_cut_note(f'{left:,} more characters')}" if left > 0 else body


def _as_text(service: Service, content: Content) -> list[Part]:
    plugin, amend = service.plain, _amendment(service, content, formatted=False)
    body = _shortened(content.body, plugin.body_maxlen)
    return [
        Part(call["body"], partial(wire.send, plugin, call, amend))
        for call in _text_calls(service, replace(content, body=body), plugin.overflow_mode)
    ]


def _defused(service: Service, text: str, *, prose: bool = True) -> str:
    if service.has_mentions:
        return without_mentions(text)
    # A webhook may pass prose on to a chat. JSON is for a program, and must arrive as it is.
    relayed = service.name in _FOR_PROGRAMS and (prose or not _starts_with_json(text))
    return without_broadcasts(text) if relayed else text


def _starts_with_json(text: str) -> bool:
    """A note, or more lines of JSON, may follow."""
    try:
        return isinstance(json.JSONDecoder().raw_decode(text.lstrip())[0], dict | list | str)
    except (ValueError, RecursionError):
        return False


def _text_calls(service: Service, content: Content, overflow: str) -> list[dict[str, Any]]:
    title = _defused(service, content.title)
    body = _defused(service, content.body, prose=content.markdown)
    calls = service.plain._build_send_calls(
        body.strip() or "(empty)", title, overflow=overflow, body_format=_TEXT
    )
    return list(calls)


def _formatted(service: Service, style: _Style, content: Content) -> list[Part]:
    """Empty if the text cannot be formatted."""
    from tiercron.alerts import document, markup

    plugin = service.markdown if style.format == _MARKDOWN else service.plain
    as_text = markup.MailText if service.name == "Email" else markup.PlainMarkup
    plain, limit = as_text(mentions=service.has_mentions).render, style.limit
    encoding, width = ("utf-8", 1) if plugin.maxlen_in_bytes else ("utf-16-le", 2)
    longest_title = min(200, limit // 4) if style.title_in_body else plugin.title_maxlen
    title = content.title[: max(1, longest_title - len(" [50/50]") - content.title.count("@"))]

    def size(text: str) -> int:
        return len(text.encode(encoding, "replace")) // width

    def titled(piece: "Node", title: str) -> "Node":
        if not (style.title_in_body and title):
            return piece
        strong = document.Node("strong", (document.Node("text", text=title),))
        return replace(piece, children=(document.Node("paragraph", (strong,)), *piece.children))

    def fits(piece: "Node") -> bool:
        shown = titled(piece, f"{title} [50/50]")
        room = limit - (size(f"{title} [50/50]\r\n") if shares_room else 0)
        return size(style.render(shown)) <= room and size(plain(shown)) <= room

    shares_room = plugin.overflow_amalgamate_title and not style.title_in_body
    pieces: list[Node] = []
    if len(source := _shortened(content.body, limit)) > _LONGEST_FORMATTED:
        return []
    with suppress(document.Unformattable):
        root = document.parse(source)
        pieces = list(islice(document.split(root, limit, fits), _MOST_PARTS + 1))
    if len(pieces) > _MOST_PARTS:
        pieces[-1] = document.parse(_cut_note("There is more"))
    pieces = [piece for piece in pieces if plain(piece).strip()]
    if len(pieces) > 1 and plugin.overflow_mode != OverflowMode.SPLIT:
        return []  # The URL asks Apprise to truncate or attach long text.

    made = []
    for index, piece in enumerate(pieces):
        numbered = f"{title} [{index + 1}/{len(pieces)}]" if len(pieces) > 1 else title
        call: dict[str, Any] = {
            "body": style.render(titled(piece, numbered)),
            "title": "" if style.title_in_body else _defused(service, numbered),
            "notify_type": NotifyType.INFO,
            "body_format": style.format,
            "body_passthrough": False,
            "index": index,
            "total": len(pieces),
            "plain_text": plain(piece),
        }
        first = partial(wire.send, plugin, call, _amendment(service, content, formatted=True))
        second = partial(
            _send_plain, service, replace(content, title=numbered, body=call["plain_text"])
        )
        made.append(Part(call["body"], partial(_or_else, first, second)))
    return made


def _send_plain(
    service: Service, content: Content, env: Mapping[str, str], recipients: Recipients
) -> None:
    (call,) = _text_calls(service, content, OverflowMode.UPSTREAM)
    wire.send(service.plain, call, _amendment(service, content, formatted=False), env, recipients)


def _or_else(
    formatted: Callable[[Mapping[str, str], Recipients], None],
    plain: Callable[[Mapping[str, str], Recipients], None],
    env: Mapping[str, str],
    recipients: Recipients,
) -> None:
    try:
        formatted(env, recipients)
    except NotSent as error:
        if error.reason is not Reason.CONTENT:
            raise
        plain(env, recipients)


def _amendment(service: Service, content: Content, *, formatted: bool) -> wire.Amend | None:
    """The documented fields that Apprise does not send. A link's preview would load an image."""

    def discord(payload: dict[str, Any]) -> None:
        if not service.plain.ping:
            payload["allowed_mentions"] = {"parse": []}
        if content.markdown and "embeds" not in payload:
            payload["flags"] = payload.get("flags", 0) | _SUPPRESS_EMBEDS

    def slack(payload: dict[str, Any]) -> None:
        if "attachments" in payload:
            payload.update(unfurl_links=False, unfurl_media=False)
            if formatted and "text" in payload["attachments"][0]:
                payload["attachments"][0]["mrkdwn_in"] = ["text"]

    def ntfy(payload: dict[str, Any]) -> None:
        payload["markdown"] = True

    match service.name:
        case "Discord":
            return discord
        case "Slack" if content.markdown:
            return slack
        case "Ntfy" if formatted:
            return ntfy
    return None
