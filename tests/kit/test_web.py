import asyncio
import gzip
import io
import json
import re
import socket
import sys
import threading
from contextlib import suppress

import openpyxl
import pytest

from qitos.core.errors import Cancelled, ToolError
from qitos.core.host import HostSettings, WebSettings
from qitos.core.options import RunOptions
from qitos.engine.inline import inline_runtime
from qitos.engine.runtime import runtime
from qitos.kit.web import WEB_TOOLS, find_on_page, open_page, web_search, web_tools
from qitos.kit.web.addresses import refusal
from support.documents import SCAN, archive, pdf, picture, words, xlsx
from support.sites import serving

KEY = "made-up-search-key"


def web(**settings):
    host = HostSettings(web=WebSettings(**settings))
    return inline_runtime(host=host, options=RunOptions(profile="small"))


@pytest.fixture
def site():
    with serving("127.0.0.1") as site, web(allow=["127.0.0.1"]):
        yield site


@pytest.fixture
def forbidden_site():
    if sys.platform != "linux":
        pytest.skip("only Linux answers on 127.0.0.2 without set-up")
    with serving("127.0.0.2") as site:
        yield site


@pytest.mark.parametrize(
    ("kind", "hosts"),
    [
        ("private", "10.0.0.1 172.16.0.1 192.168.1.1 198.18.0.1 fd00::1 fec0::1 0xa.1"),
        ("loopback", "127.0.0.1 ::1 127.1 2130706433 0x7f000001 0177.0.0.1 127.0.0.1."),
        ("link-local", "169.254.1.1 fe80::1 fe80::1%eth0"),
        ("carrier-grade", "100.64.0.1"),
        ("multicast", "224.0.0.1 ff02::1"),
        ("reserved", "240.0.0.1 255.255.255.255 192.0.0.192"),
        ("unspecified", "0.0.0.0 0 ::"),
        ("IPv4-in-IPv6", "::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001:0:a00:1::"),
    ],
)
def test_the_rule_refuses(kind, hosts):
    for host in hosts.split():
        assert re.search(f"{kind}.*--allow-host", refusal("http", host))
        assert kind in refusal("https", "name.example", resolved=host)


def test_the_rule_permits_public_and_allowed_addresses():
    assert refusal("https", "name.example") is None
    assert refusal("https", "name.example", resolved="93.184.216.34") is None
    assert refusal("http", "2606:2800:220:1::1") is None
    for entry in ("WIKI.example.", "10.1.2.3", "10.1.0.0/16"):
        assert refusal("http", "wiki.example", [entry], "10.1.2.3") is None
        assert refusal("http", "x.wiki.example", [entry], "10.2.0.1")
    assert "Only http" in refusal("ftp", "name.example", ["name.example"])


@pytest.mark.parametrize("url", ["file:///notes.txt", "data:text/plain,x", "http://", "http://[x"])
def test_other_urls_are_refused(url):
    with web(), pytest.raises(ToolError, match=r"Only http|not a valid"):
        open_page(url)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.1"])
def test_loopback_is_refused_by_default(site, host):
    url = site.add("/", "hello")
    assert "hello" in open_page(url)
    with web(), pytest.raises(ToolError, match="--allow-host"):
        open_page(url.replace("127.0.0.1", host))
    assert len(site.seen) == 1


def test_every_redirect_is_checked(site, forbidden_site):
    site.add("/b", status=307, Location=forbidden_site.add("/", "secret"))
    with pytest.raises(ToolError, match=r"--allow-host 127\.0\.0\.2"):
        open_page(site.add("/a", status=302, Location="b"))
    assert not forbidden_site.seen


def test_a_name_is_resolved_once_and_only_its_permitted_addresses_are_used(site, monkeypatch):
    lookups = []

    def resolve(host, port, *args, **kwargs):
        lookups.append(host)
        addresses = ["127.0.0.2", "127.0.0.1"] if len(lookups) == 1 else ["127.0.0.2"]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, port)) for each in addresses]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    url = site.add("/", "hello").replace("127.0.0.1", "localhost")
    assert "hello" in open_page(url)
    assert lookups == ["localhost"]
    with pytest.raises(ToolError, match="--allow-host localhost"):
        open_page(url)


def test_proxy_variables_are_ignored(site, forbidden_site, monkeypatch):
    monkeypatch.setenv("http_proxy", forbidden_site.url)
    monkeypatch.setenv("no_proxy", "")
    assert "hello" in open_page(site.add("/", "hello"))
    assert not forbidden_site.seen


def test_failures_and_limits(site):
    packed = gzip.compress(bytes(17 << 20), 1)
    for url, message in [
        (site.url + "/absent", "status 404"),
        (site.add("/loop", status=301, Location="/loop"), "more than 5 times"),
        (site.add("/big", packed, Content_Encoding="gzip"), "16 MiB"),
        (site.add("/cut", "abc", Content_Length="99"), "Could not fetch"),
        (site.add("/image", b"\x89PNG\0", "image/png"), "damaged"),
        (site.add("/sound", bytes(9), "audio/wav"), "binary"),
    ]:
        with pytest.raises(ToolError, match=message):
            open_page(url)


def test_a_trickle_runs_out_of_time(site):
    def trickle(handler):
        while not threading.Event().wait(0.02):
            handler.wfile.write(b"x")

    with web(allow=["127.0.0.1"], timeout=0.2), pytest.raises(ToolError, match=r"0\.2 seconds"):
        open_page(site.add("/", trickle))


def test_cancelling_closes_the_connection(site):
    token, closed = runtime().cancel, threading.Event()

    def hang(handler):
        token.cancel(Cancelled())
        with suppress(OSError):
            handler.rfile.read()
        closed.set()

    with pytest.raises(Cancelled):
        open_page(site.add("/", hang))
    assert closed.wait(10)


def test_a_page_opens_from_inside_an_event_loop(site):
    async def main():
        return open_page(site.add("/", "hello"))

    assert "hello" in asyncio.run(main())


def test_a_short_page_is_shown_whole_with_absolute_links(site):
    site.add(
        "/docs/index",
        """<title>Shop</title><script>hidden()</script>
        <nav><a href="a b?x=1&amp;y=2">First</a> <a href="/up"><img alt="Logo"></a>
        <a href="javascript:go()">Menu</a> <a href="http://[bad">Bad</a></nav>
        <table><tr><th>id</th><th>name</th></tr> <tr><td>007</td><td><p>a_b</p></td></tr></table>
        <pre>if x:\n    y</pre>""",
    )
    assert open_page(site.add("/", status=302, Location="/docs/index")).splitlines() == [
        f"{site.url}/docs/index, page 1 of 1",
        "# Shop",
        f"[First]({site.url}/docs/a%20b?x=1&y=2) [Logo]({site.url}/up) Menu Bad",
        "| id | name |",
        "| 007 | a_b |",
        "if x:",
        "    y",
    ]


def test_a_long_page_starts_with_its_article_and_keeps_the_rest(site):
    article = "".join(
        f'<p>Paragraph {n} tells, at some length, of <a href="n{n}">things</a> that matter.</p>'
        for n in range(60)
    )
    url = site.add(
        "/",
        f'<html><body><nav><a href="/about">About us</a></nav><article>{article}</article>'
        "<footer>Phone 555</footer></body></html>",
    )
    first = open_page(url)
    assert first.splitlines()[1].startswith("Paragraph 0 tells")
    assert f"[things]({site.url}/n0)" in first
    assert f"[About us]({site.url}/about)" in open_page(url, 2)
    assert find_on_page(url, "PHONE") == f"{url}\npage 2: Phone 555"
    assert find_on_page(url, "paragraph 7 ").count("Paragraph 7 ") == 1
    assert "No line" in find_on_page(url, "absent")
    assert first.endswith("[More with page=2.]")
    with inline_runtime(host=runtime().host):
        assert open_page(url).startswith(f"{url}, page 1 of 1\n[About us]")


def test_other_kinds_of_content(site):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["007", 5])
    book.save(data)
    for path, body, kind, shown in [
        ("/a", '{"a": "<b>"}', "application/json", '{"a": "<b>"}'),
        ("/b", "Привет".encode("koi8-r"), "text/plain; charset=koi8-r", "Привет"),
        ("/c", '<meta charset="shift_jis">日本語'.encode("shift_jis"), "text/html", "日本語"),
        ("/d.XLSX", data.getvalue(), "application/octet-stream", "007,5"),
        ("/e", "<script>draw()</script>", "text/html", "JavaScript"),
        ("/f", "", "text/html", "(empty)"),
        ("/g", "<font>unclosed " * 1500 + "the end", "text/html", "unclosed"),
        ("/h", "<div>" * 1500 + "deep", "text/html", "deep"),
        ("/i", "<body>early</body></html><p>late", "text/html", "late"),
    ]:
        assert shown in open_page(site.add(path, body, kind))


def test_a_missing_extra_is_named(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "trafilatura", None)
    with pytest.raises(ToolError, match=re.escape('pip install ".[web]"')):
        open_page(site.add("/", "never read before"))


@pytest.fixture
def searching(site, monkeypatch):
    monkeypatch.setenv("SEARCH_KEY", KEY)
    return lambda provider: web(search=provider, search_url=site.url, search_key_env="SEARCH_KEY")


HIT = {"title": "Cats &amp; dogs", "url": "https://pets.example/"}
SNIPPET = f"<strong>Cats</strong> {KEY}"


@pytest.mark.parametrize(
    ("provider", "line", "header", "reply"),
    [
        (
            "searxng",
            "GET /search?q=a%26b&format=json",
            "Authorization",
            {"results": [HIT | {"content": SNIPPET}]},
        ),
        (
            "brave",
            "GET /res/v1/web/search?q=a%26b&count=8",
            "X-Subscription-Token",
            {"web": {"results": [HIT | {"description": SNIPPET}]}},
        ),
        ("tavily", "POST /search", "Authorization", {"results": [HIT | {"content": SNIPPET}]}),
    ],
)
def test_providers(site, searching, provider, line, header, reply):
    site.add(re.split("[ ?]", line)[1], json.dumps(reply), "application/json")
    with searching(provider):
        assert web_search("a&b") == "1. [Cats & dogs](https://pets.example/)\n   Cats [key]"
        with pytest.raises(ToolError, match="--allow-host"):
            open_page(site.url)
    [seen] = site.seen
    assert f"{seen.method} {seen.path}" == line
    assert seen.headers[header].endswith(KEY)
    assert provider != "tavily" or json.loads(seen.body)["query"] == "a&b"


@pytest.mark.parametrize(
    ("status", "message"),
    [(401, "search_key_env"), (403, "search.formats"), (200, "format"), (302, "answered 302")],
)
def test_search_failures_name_a_remedy_and_not_the_key(site, searching, status, message):
    site.add("/search", f"bad key {KEY}", status=status, Location="/elsewhere")
    with searching("searxng"), pytest.raises(ToolError, match=message) as raised:
        web_search("cats")
    assert KEY not in str(raised.value)
    assert len(site.seen) == 1


def test_search_names_the_setting_that_is_missing(site):
    for settings, name in [
        ({}, "`web.search`"),
        ({"search": "searxng"}, "`web.search_url`"),
        ({"search": "brave", "search_url": site.url}, "`web.search_key_env`"),
    ]:
        with web(**settings), pytest.raises(ToolError, match=name):
            web_search("cats")


def test_search_is_offered_only_with_a_provider():
    assert web_tools(WebSettings()) == [open_page, find_on_page]
    assert web_tools(WebSettings(search="brave")) == WEB_TOOLS


def test_search_is_down_when_engines_fail_and_nothing_is_found(site, searching):
    def answer(results, failed):
        reply = {"results": results, "unresponsive_engines": failed}
        site.add("/search", json.dumps(reply), "application/json")
        with searching("searxng"):
            return web_search("cats")

    with pytest.raises(ToolError, match=r"Search is down.*bing \(timeout\), google \(CAPTCHA\)"):
        answer([], [["bing", "timeout"], ["google", "CAPTCHA"]])
    assert answer([], []).startswith("No results")
    assert answer([HIT], [["bing", "timeout"]]).startswith("1. [Cats")


def test_pictures_and_scans_come_as_images(site):
    assert open_page(site.add("/photo", picture(), "image/png")).images[0].data == picture()
    url = site.add("/report", pdf(words("Total"), SCAN), "application/pdf")
    text = open_page(f"{url}#page=2")
    (image,) = text.images
    assert "Total" in text
    assert image.name == f"{url}, page 2 of 2"
    assert "Not searched: it has a scan or picture as its page 2." in find_on_page(url, "sum")


def test_a_part_of_a_file_has_an_address(site):
    book = xlsx({"S": [["Uppsala"]]})
    url = site.add("/data", archive({"a b/c.xlsx": book}), "application/zip")
    assert f"{url}#/a b/c.xlsx (" in open_page(url)
    assert open_page(f"{url}#/a b/c.xlsx").endswith("Uppsala")
    assert open_page(site.add("/c.xlsx", book, "application/zip")).endswith("Uppsala")
