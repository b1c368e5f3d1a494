"""A model's Markdown, in the payloads that each service documents.

Apprise's plugins are pointed at the simulator on loopback.
"""

import random
import re
from html import unescape
from xml.etree import ElementTree

import pytest
from apprise.manager_plugins import NotificationManager
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack
from apprise.plugins.telegram import NotifyTelegram
from markdown_it import MarkdownIt

from tests.support.mail import mail_server
from tiercron.alerts import document, markup
from tiercron.alerts.mentions import CHAT_SERVICES
from tiercron.alerts.sending import Content, notify, prepare
from tiercron.config.settings import Target
from tiercron.drill.simulator import Response

ANSWER = """\
## Night report

**Two** builds *failed* & `make_all` took < 5 min, says @everyone and @alice.
Read [the log](https://ci.example/log?a=1&b=2) or [this](javascript:alert(1)).

- first
  - nested
- second

| Job | Runs |
| --- | ---: |
| api | 12 |

<script>alert(1)</script> <img src="https://evil.example/a.png">

![chart](https://evil.example/c.png?q=secret)

> Quoted.

```python
print(1 < 2)
```
"""
BOT = "123456789:" + "abcdefg_hijklmnop"
HOOK = "T1JJ3T3L2/A1BRTD4JD/" + "TIiajkdnlazkcOXrIdevi7FQ"
GRID = "Job  Runs\n---  ----\napi  12"


@pytest.fixture
def urls(sim, monkeypatch):
    monkeypatch.setattr(NotifyTelegram, "notify_url", f"{sim.origin}/bot")
    monkeypatch.setattr(NotifySlack, "webhook_url", f"{sim.origin}/slack")
    monkeypatch.setattr(NotifyDiscord, "notify_url", f"{sim.origin}/discord")
    monkeypatch.setattr("apprise.url.time.sleep", lambda seconds: None)
    discord, host = f"{'1' * 18}/{'t' * 64}", sim.origin.removeprefix("http://")
    for path in f"/bot{BOT}/sendMessage", f"/slack/{HOOK}", f"/discord/{discord}", "/", "/message":
        sim.route(path, "ok")
    return {
        "telegram": f"tgram://{BOT}/42?",
        "slack": f"slack://{HOOK}?",
        "discord": f"discord://{discord}?",
        "ntfy": f"ntfy://{host}/topic?mode=private&",
        "gotify": f"gotify://{host}/token?",
    }


def post(sim, url, body=ANSWER, markdown=True, **target):
    sim.visits.clear()
    notify(Target(url=url, **target), Content("Nightly <1>", body, markdown), {})
    return [visit.body for visit in sim.visits]


def text_of(payload):
    inner = payload.get("attachments", [payload])[0]
    return inner.get("text") or inner.get("content") or inner["message"]


def check_telegram(text):
    """The rules of the Bot API's HTML style. Returns what the reader sees."""
    root = ElementTree.fromstring(f"<root>{text}</root>")
    assert set(re.findall(r"&(\w+);", text)) <= {"lt", "gt", "amp", "quot"}
    for element in root.iterfind(".//*"):
        assert element.tag in ("b", "i", "s", "a", "code", "pre", "blockquote")
        inside = {inner.tag for inner in element.iterfind(".//*")}
        assert element.tag not in inside
        assert element.tag == "blockquote" or not inside & {"code", "pre"}
    seen = "".join(root.itertext())
    assert 0 < len(seen.encode("utf-16-le")) // 2 <= 4096
    return seen


def check_commonmark(text):
    for block in MarkdownIt().parse(text):
        for token in block, *(block.children or ()):
            assert token.type not in ("html_block", "html_inline", "image"), text
            assert re.match("https?:|mailto:", token.attrs.get("href", "http:")), text


def test_telegram(sim, urls):
    (payload,) = post(sim, urls["telegram"])
    assert (payload["parse_mode"], payload["disable_web_page_preview"]) == ("HTML", True)
    text = payload["text"]
    assert text.startswith("<b>Nightly &lt;1&gt;</b>\n\n<b>Night report</b>\n\n<b>Two</b> builds")
    assert '<a href="https://ci.example/log?a=1&amp;b=2">the log</a> or this.' in text
    assert "• first\n  • nested\n• second" in text
    assert f"<pre>{GRID}</pre>" in text
    assert "<script>alert(1)</script>" in check_telegram(text)


def test_slack(sim, urls):
    (payload,) = post(sim, urls["slack"])
    (attachment,) = payload["attachments"]
    assert (payload["unfurl_links"], payload["unfurl_media"]) == (False, False)
    assert (attachment["title"], attachment["mrkdwn_in"]) == ("Nightly &lt;1&gt;", ["text"])
    text = attachment["text"]
    assert text.startswith("*Night report*\n\n*Two* builds _failed_ &amp; `make_all` took &lt; 5")
    assert f"```\n{GRID}\n```" in text
    assert re.findall("<(.*?)>", text) == [
        "https://ci.example/log?a=1&amp;b=2|the log",
        "https://evil.example/c.png?q=secret|Image: chart",
    ]


def test_discord(sim, urls):
    (payload,) = post(sim, urls["discord"])
    assert (payload["allowed_mentions"], payload["flags"]) == ({"parse": []}, 4)
    text = payload["content"]
    assert text.startswith("**Nightly <1>**\n\n## Night report\n\n**Two** builds *failed* &")
    assert "[the log](<https://ci.example/log?a=1&b=2>)" in text
    assert f"```\n{GRID}\n```" in text


def test_ntfy(sim, urls):
    (payload,) = post(sim, urls["ntfy"])
    assert (payload["markdown"], payload["title"]) == (True, "Nightly <1>")
    check_commonmark(payload["message"])
    shown = MarkdownIt().render(payload["message"])
    for wanted in "<h2>Night report</h2>", "<li>nested</li>", "&lt;script&gt;", GRID, "the log</a>":
        assert wanted in shown


def test_mail_and_ntfy_through_the_command(folder, sim, urls):
    with mail_server() as server:
        folder.settings(targets={"mail": server.url, "phone": urls["ntfy"]})
        folder.job(deliver=["mail", "phone", "ops"])
        sim.answer(ANSWER)
        folder.cli("run", "job")
    ((_, mail),) = server.mails
    html = mail.get_body(["html"]).get_content()
    tags = set(re.findall(r"<(\w+)", html))
    assert {"h2", "ul", "table", "td", "a", "strong", "pre", "blockquote"} <= tags
    assert not {"script", "img"} & tags
    assert "<script>alert(1)</script>" in unescape(html)
    assert all(link.startswith("https://") for link in re.findall('href="(.*?)"', html))
    assert "https://ci.example/log" in mail.get_body(["plain"]).get_content()
    assert sim.visits[0].body["markdown"]
    assert sim.messages[0].body.replace("\u200b", "") == ANSWER.strip()


@pytest.mark.parametrize("option", ["", "format=markdown", "format=html"])
@pytest.mark.parametrize("service", ["telegram", "slack", "discord", "ntfy", "gotify"])
def test_no_format_in_the_url_spoils_the_text(sim, urls, service, option):
    (payload,) = post(sim, urls[service] + option)
    for unwanted in "\\", "&amp;amp;", "&amp;lt;", "javascript", "![":
        assert unwanted not in text_of(payload)
    for mention in "@everyone", "@alice":
        assert (mention in text_of(payload)) is (service in ("ntfy", "gotify"))
    output = "**3** files_in_all (50%) #1."
    for how in {"markdown": False}, {"format": "text"}:
        (payload,) = post(sim, urls[service] + option, output, **how)
        assert text_of(payload).endswith(output)
        assert not payload.get("markdown") and not payload.get("mrkdwn")


def test_a_webhook_gets_the_text_unless_it_asks_for_html(sim):
    for option in "", "?format=markdown", "?format=html":
        post(sim, sim.target() + option, "# A *b* & c")
    plain, markdown, html = (message.body for message in sim.messages)
    assert plain == markdown == "# A *b* & c"
    assert "A <em>b</em> &amp; c</h1>" in html


def test_a_service_without_markup_gets_no_markers():
    url = "pbul://" + "a" * 32  # Only prepared, never sent.
    (part,) = prepare(Target(url=url), Content("Title", ANSWER, True))
    assert part.body.startswith("Night report\n\nTwo builds failed & make_all")
    assert "the log (https://ci.example/log?a=1&b=2)" in part.body


FACTS = [
    *("3. disk\n7. backup\n12. certs", "1. Ann\n1. Bob\n3. Cy", "3. c\n2. b\n1. a", "007. Bond"),
    *("+ added\n+ more", "> 90% full", "20*30*40 cm", "2**10 and 3**4", "(a+b)*(c+d)*2"),
    *("__init__.py and __main__", "_config_.yml", "logs/*.log,tmp/*.tmp", "*.log,*.tmp"),
    *("a/**/b/**/c", "*/5 * * * */2", "*_test.py or test_*", r"\\nas\share\_old", r"example\.com"),
    r"C:\Users\_me\*.txt",
]


@pytest.mark.parametrize("fact", FACTS)
def test_formatting_changes_no_fact(fact):
    def seen(html):
        assert "<li" not in html  # A reader's program would choose the marker.
        return unescape(re.sub("<.*?>", "", html)).strip()

    root = document.parse(fact)
    assert markup.MailText().render(root) == markup.PlainMarkup().render(root) == fact
    assert seen(markup.Html(mail=True).render(root)) == fact
    assert check_telegram(markup.Telegram().render(root)) == fact
    for style in markup.CommonMark(), markup.Discord():
        assert seen(MarkdownIt().render(style.render(root))) == fact
    slack = markup.Slack().render(root)
    assert unescape(slack).replace("`", "") == fact
    assert not re.search(r"(?<![^\W_])([*_])\S.*?\S\1(?![^\W_])", re.sub("`.*?`", "", slack))


def test_titles_of_links_and_words_after_a_fence_are_kept():
    root = document.parse('[a](https://a.example "one") ![b](c.png "two")\n```disk is full\n3\n```')
    text = markup.MailText().render(root)
    assert text == "a (https://a.example) (one) Image: b (c.png) (two)\n\ndisk is full\n3"


def test_signs_before_lines_are_kept():
    assert markup.MailText().render(document.parse("+ a\n- b")).split() == ["+", "a", "-", "b"]


def test_emphasis_and_plain_lists_are_still_formatted():
    source = r"**a**, *b*, _c_, __d e__, **/var**, **C:\x**, 這是**重要**的, f\_g" "\n\n2. x\n3. y"
    html = markup.Html(mail=True).render(document.parse(source))
    assert re.findall("<(?:em|strong)>(.*?)<", html) == [*"abc", "d e", "/var", r"C:\x", "重要"]
    assert "f_g" in html and '<ol start="2"><li>x</li><li>y</li></ol>' in html


def test_text_is_exact_where_nobody_can_be_mentioned(sim, urls):
    data, output = '{"tag": "@channel", "who": "<@U1>"}', "npm i @types/node; @daily @here"
    post(sim, sim.target(), data, markdown=False)
    assert sim.messages[0].body == data
    for text in data, output:
        assert text_of(post(sim, urls["ntfy"], text, markdown=False)[0]) == text
        assert "\u200b" in text_of(post(sim, urls["slack"], text, markdown=False)[0])
    with mail_server() as server:
        post(sim, server.url, f"{output}\n\n```\n{output} a[0](b)\n```")
    for form in "plain", "html":
        assert "\u200b" not in server.mails[0][1].get_body([form]).get_content()


def test_each_chat_service_is_one_of_apprises():
    known = {plugin.__name__.removeprefix("Notify") for plugin in NotificationManager().plugins()}
    assert known >= CHAT_SERVICES


def long_answer():
    words = (f"w{number}w" for number in range(10**6))

    def some(count):
        return " ".join(next(words) for _ in range(count))

    blocks = [
        f"**{some(900)} <&> 😀 [{some(3)}](https://example.com/)**",
        "```\n" + "\n".join(f"{some(4)} <&>" for _ in range(300)) + "\n```",
        "| Name | Size |\n|-|-|\n" + "\n".join(f"| {some(1)} | {some(1)} |" for _ in range(400)),
        "\n".join(f"{number}. > 漢字 *{some(5)}*" for number in range(1, 150)),
    ]
    return "\n\n".join(blocks)


@pytest.mark.parametrize("service", ["telegram", "slack", "discord", "ntfy"])
def test_each_part_is_well_formed_and_within_the_limit(sim, urls, service):
    answer = long_answer()
    texts = [text_of(payload) for payload in post(sim, urls[service], answer)]
    assert 5 < len(texts) < 25
    assert re.findall(r"w\d+w", " ".join(texts)) == re.findall(r"w\d+w", answer)
    for text in texts:
        assert text.count("```") % 2 == text.count("**") % 2 == 0
        if service == "telegram":
            check_telegram(text)
        size = len(text.encode()) if service == "ntfy" else len(text)
        assert size <= {"discord": 2000, "slack": 4000}.get(service, 4096)
    assert sum("Name" in text for text in texts) > 1, "each piece of the table has its header"


def test_text_arrives_when_the_formatted_form_is_refused(sim, urls):
    refusal = Response({"ok": False, "description": "Bad Request: can't parse entities"}, 400)
    sim.route(f"/bot{BOT}/sendMessage", lambda got: refusal if "<a " in got.body["text"] else "ok")
    _, second = post(sim, urls["telegram"])
    assert "the log (https://ci.example/log?a=1&b=2)" in check_telegram(second["text"])


@pytest.mark.parametrize(
    "answer",
    [
        "> " * 200 + "needle",
        "*" * 3000 + "needle" + "*" * 3000,
        f"[needle](https://example.com/{'x' * 5000})",
        "| a |\n|---|\n| b | needle |",
        "See [1].\n\n[2]: https://example.com/needle",
        "[a file](src/needle.py)",
        "<!-- needle -->",
    ],
    ids=range(7),
)
def test_odd_markdown_loses_no_text(sim, urls, answer):
    assert "needle" in "".join(
        check_telegram(p["text"]) for p in post(sim, urls["telegram"], answer)
    )


def test_a_runaway_answer_is_no_flood(urls):
    parts = prepare(
        Target(url=urls["discord"]), Content("Title", "- again & *again*\n" * 9000, True)
    )
    assert len(parts) == 51 and "tiercron runs" in parts[-1].body


def test_no_mix_of_markup_yields_html_an_image_or_a_mention():
    rng = random.Random(1)
    pieces = [
        *[
            "!",
            "[",
            "]",
            "(",
            ")",
            "\\",
            "`",
            "``",
            "```",
            "*",
            "**",
            "_",
            "~~",
            "<",
            ">",
            "&",
            "|",
            "#",
            "-",
            "1.",
            ":",
            "@",
            "&#64;",
            "&lt;",
            "&#96;",
            "&#10;",
            "x",
            "everyone",
        ],
        *["\n", "\n\n", " ", "    ", "> ", "- ", "<img src=x>", "<b>", "https://e.example/a"],
        *["![a](https://e.example/i)", "[a](https://e.example)", "[a](javascript:x)", "|-|-|\n"],
    ]
    for _ in range(1500):
        source = "".join(rng.choices(pieces, k=rng.randrange(2, 16)))
        for piece in document.split(document.parse(source), rng.choice([7, 999]), lambda _: True):
            check_commonmark(markup.CommonMark().render(piece))
            check_telegram("." + (telegram := markup.Telegram().render(piece)))
            prose = re.sub(r"(?s)<(code|pre)>.*?</\1>", " ", telegram)
            assert not re.search(r"(?<![\w/])@\w", re.sub("<.*?>", "", prose)), source
            assert not re.search("<(?!https?:|mailto:)", markup.Slack().render(piece)), source
