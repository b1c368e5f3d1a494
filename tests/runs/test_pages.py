"""No fact of a page or a feed changes or vanishes on its way to text."""

import pytest

from tiercron.runs.inputs.fetch import Download
from tiercron.runs.inputs.pages import readable


def read(body, kind="text/html"):
    body = body if isinstance(body, bytes) else body.encode()
    return readable(Download(body, kind, "http://a.test/"), may_be_empty=False)


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("$19<sup>99</sup> H<sub>2</sub>O <code>2<sup>8</sup></code>", "$19^(99) H_(2)O `2^(8)`"),
        ("$19<small>99</small> <span>API</span><span>Down</span>", "$19 99 API Down"),
        ("<span>19</span><span>.99</span> 1<!-- -->2<wbr>3 <i></i>a<span>b</span>", "19.99 123 ab"),
        (
            "<del>$30</del>$20 <span style='text-decoration:line-through'>9</span>",
            "~~$30~~ $20 ~~9~~",
        ),
        ("API <img alt=Outage src=x?r=1><img src=y>", "API [Outage]"),
        ("API <span aria-label=Down></span><svg><title>Red</title></svg>", "API [Down] [Red]"),
        ("<span aria-label='4.5 stars'>★★★★★</span>", "★★★★★ [4.5 stars]"),
        ("<input value=3><input type=hidden value=csrf><input type=radio checked>", "[3] [x]"),
        ("<select><option>S<option selected>M</select>", "[S; M (selected)]"),
        ("<progress value=70 max=100></progress>", "[70 of 100]"),
        ("<ol start=5><li>a<li>b</ol>", "5. a\n6. b"),
        ("<ol reversed type=I><li>a<li value=9>b</ol>", "- (II) a\n- (IX) b"),
        ("<div role=tabpanel hidden>Tab</div><p hidden>Outage<input value=1></p>", "Tab"),
        ("<title>3 alerts</title><script src='a'/><p>Open", "3 alerts\n\nOpen"),
        ("<p>Price</p><noscript>$5</noscript><script>x</script>", "Price\n\n$5"),
        (
            "<table><tr><th>A<th>B<th>C<tr><td rowspan=2>r<td>1<td rowspan=2>z<tr><td>2"
            "<tr><td colspan=2>w<td>z</table>",
            "| A | B | C |\n| --- | --- | --- |\n| r | 1 | z |\n| r | 2 | z |\n| w | w | z |",
        ),
        ("1\n2 &amp; 3", "1\n2 & 3"),
        ('{"a": "<b>"}', '{"a": "<b>"}'),
    ],
)
def test_html(html, text):
    assert read(html) == text


def rss(item):
    module = 'xmlns:content="http://purl.org/rss/1.0/modules/content/"'
    return f"<rss {module}><channel><item><title>T</title>{item}</item></channel></rss>"


FULL = "<content:encoded><![CDATA[<p>It is <b>late</b> today.</p>]]></content:encoded>"


@pytest.mark.parametrize(
    ("item", "text"),
    [
        (f"<description>It is…</description>{FULL}", "It is **late** today."),
        (f"{FULL}<description>Delay</description>", "Delay\nIt is **late** today."),
        ("<description>List&lt;T&gt; by &lt;a@b.test&gt;</description>", "List<T> by <a@b.test>"),
        ("<description>R&D is <b>up</b>&nbsp;5</description>", "R&D is **up** 5"),
        ("<link>/1</link><enclosure url='2.mp3'/>", "http://a.test/1\nhttp://a.test/2.mp3"),
    ],
)
def test_an_entry_gives_all_its_text(item, text):
    assert read(rss(item)) == f"## T\n{text}"


def test_atom_gives_summary_and_content():
    entry = "<title>T</title><summary>S</summary><content>&lt;p&gt;All&lt;/p&gt;</content>"
    feed = f'<feed xmlns="http://www.w3.org/2005/Atom"><entry>{entry}</entry></feed>'
    assert read(feed) == "## T\nS\nAll"


@pytest.mark.parametrize(
    "kind", ["", "text/plain", "text/html; charset=iso-8859-1", "text/xml; charset=utf-8"]
)
@pytest.mark.parametrize("junk", ["", "\n\n", "<br /><b>Warning</b>: x in a.php<br />\n"])
@pytest.mark.parametrize(
    ("declared", "encoding"),
    [
        ("utf-8", "utf-8-sig"),
        ("latin-1", "utf-8"),
        ("windows-1251", "cp1251"),
        ("utf-16", "utf-16"),
    ],
)
def test_a_feed_however_it_is_served(kind, junk, declared, encoding):
    feed = rss("<description>Сервер работает нормально</description>")
    body = f'{junk}<?xml version="1.0" encoding="{declared}"?>{feed}'.encode(encoding)
    assert read(body, kind) == "## T\nСервер работает нормально"


def test_a_text_that_quotes_a_feed_stays_as_it_is():
    text = f"Write this:\n{rss('')}\nThen publish."
    assert read(text, "text/plain") == text
