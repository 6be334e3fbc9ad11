"""The text of an HTML page: its main content first, and then everything else on it."""

import re
import warnings
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from qitos.core.errors import ToolError
from qitos.core.limits import MIB
from qitos.kit.tools.documents.source import missing_extra
from qitos.kit.tools.paging import page_size

MAX_HTML_CHARACTERS = 5 * MIB
_UNSEEN = {"script", "style", "template", "svg", "title"}
_BLOCK = re.compile(
    r"address|article|aside|blockquote|br|caption|d[dlt]|details|div|fieldset|figcaption|figure"
    r"|footer|form|h[1-6r]|header|li|main|nav|[ou]l|option|p|pre|section|summary|table|tr"
)
_LINK_ESCAPES = str.maketrans({" ": "%20", "(": "%28", ")": "%29"})

# Importing trafilatura would tell the user to install SOCKS support, which is never used.
warnings.filterwarnings("ignore", message="SOCKS support in urllib3")


def readable_text(html: str, url: str) -> str:
    try:
        import lxml.html  # type: ignore[import-untyped]
        import trafilatura
    except ImportError:
        raise missing_extra("web", "Reading HTML pages") from None
    if len(html) > MAX_HTML_CHARACTERS:
        raise ToolError(f"The page has more than {MAX_HTML_CHARACTERS // MIB} MiB of HTML.")
    parser = lxml.html.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    # Browsers show what follows these end tags, and lxml would drop it.
    html = re.sub(r"(?i)</(?:body|html)\s*>", "", html)
    tree = lxml.etree.fromstring(html.encode(errors="replace"), parser)
    if tree is None:
        return ""
    _make_links_absolute(tree, url)
    title = " ".join(tree.findtext("head/title", "").split())
    whole = [line.rstrip() for line in _visible_text(tree).split("\n") if line.strip()]
    if not whole:
        whole = ["(The page shows no text. It may need JavaScript, which is not run.)"]
    # Picking out the main content helps only when the page is too long to be read at once.
    if sum(map(len, whole)) > page_size() and (
        main := trafilatura.extract(tree, url=url, include_links=True, favor_recall=True)
    ):
        shown = set(map(_letters, main.split("\n")))
        rest = [line for line in whole if _letters(line) not in shown]
        whole = [main, "\n## Elsewhere on the page", *rest] if rest else [main]
    return "\n".join([f"# {title}", *whole] if title else whole)


def _letters(line: str) -> str:
    return re.sub(r"[\W_]+", "", line)


def _make_links_absolute(tree: Any, url: str) -> None:
    with suppress(ValueError):
        url = urljoin(url, tree.xpath("string(//base/@href)"))
    for link in tree.iterfind(".//a[@href]"):
        href = link.attrib.pop("href").strip()
        with suppress(ValueError):
            target = urljoin(url, href)
            if not href.startswith("#") and target.startswith(("http:", "https:", "mailto:")):
                link.set("href", target.translate(_LINK_ESCAPES))


def _visible_text(tree: Any) -> str:
    """A block to a line. Children come before parents, as pages nest too deeply to recurse."""
    preformatted = {inside for block in tree.iter("pre") for inside in block.iter()}
    rendered: dict[Any, str] = {}
    for element in reversed(list(tree.iter())):
        exact = element in preformatted
        parts = [_spaced(element.text, exact)]
        for child in element:
            parts += [rendered.pop(child), _spaced(child.tail, exact)]
        rendered[element] = _marked_up(element, "".join(parts), exact)
    return rendered[tree]


def _spaced(text: str | None, exact: bool) -> str:
    return (text or "") if exact else re.sub(r"\s+", " ", text or "")


def _marked_up(element: Any, inner: str, exact: bool) -> str:
    tag = element.tag
    if tag in _UNSEEN:
        return ""
    if tag == "a" and element.get("href"):
        label = " ".join(inner.split()) or element.xpath("string(.//@alt | @aria-label | @title)")
        return f"[{label}]({element.get('href')})"
    if tag in ("td", "th"):
        return f" {' '.join(inner.split())} |"
    if tag == "tr":
        return f"\n| {' '.join(inner.split())}\n"
    if _BLOCK.fullmatch(tag):
        return f"\n{inner if exact else inner.strip()}\n"
    return inner
