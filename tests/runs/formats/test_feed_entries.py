import json

import pytest

from tests.support.formats import keys, refusal, values
from tiercron.runs.inputs.feeds import feed_text
from tiercron.runs.inputs.formats import as_text

ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><title>News</title><entry>
<id>urn:a:1</id><title>R&D</title><link href="/1"/><updated>2026-03-02T10:00:00Z</updated>
<author><name>Jo</name></author><summary>Short</summary>
<content type="html">&lt;p&gt;It is &lt;b&gt;up&lt;/b&gt;&lt;/p&gt;</content></entry></feed>"""
JSON_FEED = {
    "title": "News",
    "items": [
        {
            "id": "urn:a:1",
            "title": "R&D",
            "url": "/1",
            "date_published": "2026-03-02T10:00:00Z",
            "authors": [{"name": "Jo"}],
            "summary": "Short",
            "content_html": "<p>It is <b>up</b></p>",
        }
    ],
    "version": "https://jsonfeed.org/version/1.1",
}


def rss(*entries):
    items = "".join(f"<item>{entry}</item>" for entry in entries)
    return f'<rss version="2.0"><channel><title>News</title>{items}</channel></rss>'


def entry(**fields):
    return "".join(f"<{name}>{text}</{name}>" for name, text in fields.items())


@pytest.mark.parametrize(
    ("text", "format"),
    [(ATOM, "feed"), (json.dumps(JSON_FEED), "feed"), (json.dumps(JSON_FEED), "json")],
    ids=["atom", "json feed", "json feed as json"],
)
def test_an_entry(text, format):
    assert values(text, format, base="https://a.example/feed") == [
        {
            "id": "urn:a:1",
            "title": "R&D",
            "link": "https://a.example/1",
            "published": "2026-03-02T10:00:00Z",
            "author": "Jo",
            "summary": "Short",
            "text": "It is **up**",
            "feed": "News",
        }
    ]
    assert keys(format, text) == ["urn:a:1"]


def test_json_path_reads_a_json_feed_as_it_is():
    assert values(json.dumps(JSON_FEED), "feed", "items") == JSON_FEED["items"]


def test_a_list_of_entries_reads_as_the_feed_does():
    feed = rss(
        entry(title="A", description="Words") + '<enclosure url="https://a.example/a.mp3"/>',
        entry(title="B", link="https://a.example/b"),
    )
    text = "## A\nhttps://a.example/a.mp3\nWords\n\n## B\nhttps://a.example/b"
    assert as_text(values(feed, "feed"), "feed") == feed_text(feed, "") == text


@pytest.mark.parametrize(
    "text",
    [rss(), '<feed xmlns="http://www.w3.org/2005/Atom"/>', json.dumps(JSON_FEED | {"items": []})],
)
def test_a_feed_without_entries_has_no_items(text):
    assert values(text, "feed") == []


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("<!doctype html><html><body>Just a moment</body></html>", "a web page, not a feed"),
        ("<h1>502</h1>", "not an RSS, Atom or JSON feed"),
        ("<?xml version='1.0'?><Error>AccessDenied</Error>", "not an RSS, Atom or JSON feed"),
        ('{"error": "expired", "items": []}', "not a JSON Feed"),
        ("", "it is empty"),
        (rss(entry(title="A"), entry(title="B"))[:-30], "cut off"),
    ],
)
def test_what_is_no_whole_feed_is_an_error(text, told):
    assert told in str(refusal(values, text, "feed"))


LINK = "https://a.example/story"


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        (entry(guid=LINK, title="A"), entry(guid=LINK, title="B", link=LINK + "2"), 1),
        (entry(link=LINK, title="A"), entry(link=LINK + "?utm_source=b", title="B"), 1),
        (entry(guid=LINK), entry(link=LINK), 1),
        (entry(guid=1, link=LINK, title="A"), entry(guid=1, link=LINK, title="B"), 1),
        (entry(title="A", pubDate="Mon", description="x"), entry(title="A", pubDate="Mon"), 1),
        (entry(guid=1, link=LINK), entry(guid=1, link=LINK + "2"), 2),
        (entry(guid=1, link=LINK), entry(guid=2, link=LINK), 2),
        (entry(guid=42), entry(guid=42), 2),
        ('<guid isPermaLink="false">42</guid>', '<guid isPermaLink="false">42</guid>', 2),
        (entry(title="A", pubDate="Mon"), entry(title="A", pubDate="Tue"), 2),
        (entry(description="x"), entry(description="y"), 2),
    ],
)
def test_entries_of_two_feeds_are_the_same_or_not(first, second, count):
    assert len(keys("feed", rss(first), rss(second))) == count


def test_entries_that_all_link_to_one_page_are_all_kept():
    first, second = entry(link=LINK, title="1.0"), entry(link=LINK, title="1.1")
    assert len(keys("feed", rss(first, second, first))) == 2


def test_character_references_that_xml_forbids_lose_no_entry():
    feed = rss(entry(title="a &#55357;&#56832; b &#xD800; c &#99999999999; d &#x20AC;"))
    assert values(feed, "feed")[0]["title"] == "a 😀 b \ufffd c \ufffd d €"
