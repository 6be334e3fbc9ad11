"""PDF: its text, its scanned pages as images, and a word on each page that has a figure."""

import io
import logging
import math
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from qitos.core.messages import Image
from qitos.kit.tools.documents.pdf_pages import Page, survey
from qitos.kit.tools.documents.source import (
    ENCRYPTED,
    MAX_EXPANDED_BYTES,
    TOO_LARGE,
    Source,
    Unreadable,
)
from qitos.kit.tools.documents.tables import markdown_sections
from qitos.kit.tools.paging import Picture, Section

MAX_CHARACTERS = 2_000_000
_PIXELS = 2_500_000
"""Of a drawn page: about 160 dots an inch for A4, at which small print can be read."""
_LONGEST_SIDE = 8000
_pdfium_lock = threading.Lock()

# It remarks on harmless oddities of files, which would end up on the user's terminal.
logging.getLogger("pdfminer").addHandler(logging.NullHandler())


def sections(source: Source) -> Iterator[Section]:
    pages = _surveyed(source.data)
    if not any(page.text or page.is_scan for page in pages):
        raise Unreadable("has only blank pages.")
    # The converter does not say where a page ends, so it gets the pages between two notes.
    waiting: list[int] = []
    for index, page in enumerate(pages):
        if not page.is_scan:
            waiting.append(index)
        if waiting and (page.is_scan or page.has_figure or index == len(pages) - 1):
            text = _text(source.data if len(waiting) == len(pages) else _cut(source.data, waiting))
            yield from markdown_sections(text)
            waiting = []
        if page.is_scan:
            yield _scan(source, index + 1, len(pages), page.text)
        elif page.has_figure:
            path = source.path_of(f"page-{index + 1}.jpg")
            yield Section(f"\n[PDF page {index + 1} has a figure. To see it, read {path}]\n")


def scans(source: Source) -> Iterator[Section]:
    """The scanned pages alone, which are much quicker to find than the text is to convert."""
    pages = _surveyed(source.data)
    for number, page in enumerate(pages, 1):
        if page.is_scan:
            yield _scan(source, number, len(pages), page.text)


def drawn_page(source: Source, part: str) -> Section:
    _refuse_bomb(source.data)
    with _opened(source.data) as pdf:
        count = len(pdf)
    named = re.fullmatch(r"page-(\d{1,9})\.(?:jpg|png)", part)
    if not (named and 1 <= (number := int(named[1])) <= count):
        raise Unreadable(f"has no {part!r}. Its pages are page-1.jpg to page-{count}.jpg.")
    picture = Picture(number, partial(_draw, source, number))
    return Section(f"[PDF page {number} of {count}.]", picture=picture)


def _scan(source: Source, number: int, count: int, stamp: str) -> Section:
    text = f"\n[PDF page {number} of {count} is a scan or picture.]\n{stamp}".rstrip()
    return Section(f"{text}\n", picture=Picture(number, partial(_draw, source, number)))


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    """pdfium is not thread-safe. Close all of its objects inside this block, or the garbage
    collector may do it on another thread."""
    import pypdfium2  # type: ignore[import-untyped]

    with _pdfium_lock:
        try:
            pdf = pypdfium2.PdfDocument(data)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
                raise Unreadable(ENCRYPTED) from None
            raise
        with closing(pdf):
            yield pdf


def _refuse_bomb(data: bytes) -> None:
    for part in data.split(b"endstream"):
        stream = part.partition(b"stream")[2].lstrip(b"\r\n")
        with suppress(zlib.error):  # Not every stream is deflated.
            expanded = zlib.decompressobj().decompress(stream, MAX_EXPANDED_BYTES)
            if len(expanded) == MAX_EXPANDED_BYTES:
                raise Unreadable(TOO_LARGE)


def _surveyed(data: bytes) -> list[Page]:
    _refuse_bomb(data)
    pages, characters = [], 0
    with _opened(data) as pdf:
        for index in range(len(pdf)):
            with closing(pdf[index]) as page:
                pages.append(survey(page))
            if (characters := characters + len(pages[-1].text)) > MAX_CHARACTERS:
                raise Unreadable(TOO_LARGE)
    return pages


def _cut(data: bytes, indexes: list[int]) -> bytes:
    saved = io.BytesIO()
    with _opened(data) as pdf, closing(pdf.new()) as part:
        part.import_pages(pdf, indexes)
        part.save(saved)
    return saved.getvalue()


def _text(data: bytes) -> str:
    from markitdown import StreamInfo
    from markitdown.converters import PdfConverter

    text = PdfConverter().convert(io.BytesIO(data), StreamInfo()).markdown
    return text.replace("\f", "\n").strip()


def _draw(source: Source, number: int) -> Image:
    saved = io.BytesIO()
    with source.reading(), _opened(source.data) as pdf:
        pdf.init_forms()  # Or a form's fields would be drawn empty.
        with closing(pdf[number - 1]) as page:
            width, height = page.get_size()
            scale = min(math.sqrt(_PIXELS / (width * height)), _LONGEST_SIDE / max(width, height))
            with closing(page.render(scale)) as bitmap:
                bitmap.to_pil().convert("RGB").save(saved, "JPEG", quality=85)
        return Image.of(saved.getvalue(), f"{source.name}, page {number} of {len(pdf)}")
