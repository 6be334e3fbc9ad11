"""The web tools, as a model calls them."""

import hashlib
import re

from yarl import URL

from qitos.core.errors import ToolError
from qitos.core.host import WebSettings
from qitos.core.tool import Tool, tool
from qitos.engine.runtime import runtime
from qitos.kit.tools.documents import has_parts, read_document, suffix_of
from qitos.kit.tools.documents.tables import markdown_sections
from qitos.kit.tools.paging import (
    PageCache,
    PagedText,
    first_matches,
    page_size,
    phrase,
    within_a_page,
)
from qitos.kit.tools.plain_text import PlainText
from qitos.kit.web.fetch import WebRequest, WebResponse, fetch, parse_url
from qitos.kit.web.readable import readable_text
from qitos.kit.web.search import search

_OFFICE = "application/vnd.openxmlformats-officedocument"
_SUFFIXES = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "text/csv": ".csv",
    "text/tab-separated-values": ".tsv",
    "application/pdf": ".pdf",
    f"{_OFFICE}.wordprocessingml.document": ".docx",
    f"{_OFFICE}.spreadsheetml.sheet": ".xlsx",
    f"{_OFFICE}.presentationml.presentation": ".pptx",
    "application/zip": ".zip",
    "application/x-zip-compressed": ".zip",
    **{f"image/{kind}": f".{kind}" for kind in ("png", "jpeg", "gif", "webp", "bmp", "tiff")},
}
_HAS_SCHEME = re.compile(r"[a-z][a-z\d+.-]*:(?!\d+(?:/|$))", re.I)
_cache = PageCache()


@tool
def open_page(url: str, page: int = 1) -> str:
    """Read a web page, or an online document or picture."""
    address, paged = fetch_text(url)
    return paged.page(page, address)


@tool
def find_on_page(url: str, text: str) -> str:
    """Find the lines of a web page that contain the text."""
    wanted = phrase(text)
    return matching_lines(*fetch_text(url), wanted)


@tool
def web_search(query: str) -> str:
    """Search the web."""
    return search(query, runtime().host.web, runtime().cancel)


WEB_TOOLS: list[Tool] = [open_page, find_on_page, web_search]


def web_tools(settings: WebSettings) -> list[Tool]:
    """The tools that can work under these settings."""
    return [each for each in WEB_TOOLS if settings.search or each is not web_search]


def matching_lines(address: str, paged: PagedText, wanted: re.Pattern[str]) -> str:
    lines = first_matches(paged.find(wanted)) or ["No line contains it."]
    return within_a_page(
        [address, *paged.unsearchable("it"), *lines], "Look for something more specific."
    )


def typed_url(text: str) -> URL:
    """An address as a model writes it: perhaps in angle brackets, or without its scheme."""
    text = text.strip().strip("<>")
    return parse_url(text if _HAS_SCHEME.match(text) else f"https://{text}")


def fetch_text(url: str) -> tuple[str, PagedText]:
    """Always fetch, and cache only the conversion, so that the address rule always applies."""
    request = WebRequest(typed_url(url))
    settings = runtime().host.web
    response = fetch(request, settings.allow, settings.timeout, runtime().cancel)
    address = str(response.url)
    if response.status >= 300:
        raise ToolError(f"{address} answered with HTTP status {response.status}.")
    suffix, part = _format_of(response), ""
    if has_parts(suffix) and request.url.fragment.startswith("/"):  # As in `a.zip#/b.csv`.
        part = request.url.fragment.strip("/")
    key = (address, response.content_type, response.charset, hashlib.sha256(response.body).digest())
    paged = _cache.get((key, part, page_size()), lambda: _read(response, suffix, part))
    return (f"{response.url.with_fragment(None)}#/{part}" if part else address), paged


def _format_of(response: WebResponse) -> str:
    stated, named = _SUFFIXES.get(response.content_type), suffix_of(response.url.path)
    # Some servers call an Office file a ZIP, which it also is.
    return named if not stated or (stated == ".zip" and has_parts(named)) else stated


def _read(response: WebResponse, suffix: str, part: str) -> PagedText:
    address = str(response.url.with_fragment(None))
    if suffix != ".html" or response.content_type == "text/plain":
        return read_document(address, response.body, suffix, response.charset, part)
    html = PlainText(response.body, response.charset or _meta_charset(response.body)).text
    return PagedText(markdown_sections(readable_text(html, address)))


def _meta_charset(html: bytes) -> str | None:
    from bs4.dammit import EncodingDetector

    return EncodingDetector.find_declared_encoding(html, is_html=True)
