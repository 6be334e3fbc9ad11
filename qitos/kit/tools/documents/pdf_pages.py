"""Tells from what a PDF's page draws whether it is a scan, or text with a figure."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

_SCAN_SHARE = 0.1
_STAMP_CHARACTERS = 1000
"""The most text on a scan that fills its page. A page with more can be read as text."""
_PICTURE_SHARE = 0.02
"""A smaller picture is a logo or an icon."""
_DRAWING_SHARE = 0.005
_RULE_WIDTH = 3
_RECTANGLE_SEGMENTS = 6


class Page(NamedTuple):
    text: str
    is_scan: bool
    has_figure: bool


def survey(page: Any) -> Page:
    """`page` is pypdfium2's."""
    from pypdfium2 import PdfMatrix, raw  # type: ignore[import-untyped]

    area = page.get_width() * page.get_height()
    pictures = drawings = 0.0
    labelled: set[tuple[int, int, int, int]] = set()
    is_blank = not raw.FPDFPage_GetAnnotCount(page)
    with closing(page.get_textpage()) as letters:
        text = letters.get_text_bounded().replace("\r\n", "\n").strip()
        for thing, box in _drawn(page, None, PdfMatrix()):
            is_blank = False
            width, height = box[2] - box[0], box[3] - box[1]
            if thing.type == raw.FPDF_PAGEOBJ_IMAGE:
                pictures += width * height / area
            elif drawings < _DRAWING_SHARE and min(width, height) > _RULE_WIDTH:
                # A rectangle round text is a table's cell, a background, or a bar with a label.
                is_rectangle = 0 <= raw.FPDFPath_CountSegments(thing) <= _RECTANGLE_SEGMENTS
                if is_rectangle and letters.get_text_bounded(*box).strip():
                    labelled.add((round(box[0]), round(box[1]), round(width), round(height)))
                else:
                    drawings += width * height / area
    only_stamped = pictures >= _SCAN_SHARE and len(text) < _STAMP_CHARACTERS * min(pictures, 1)
    has_figure = pictures >= _PICTURE_SHARE or drawings >= _DRAWING_SHARE or _has_bars(labelled)
    return Page(text, only_stamped if text else not is_blank, has_figure)


def _has_bars(boxes: set[tuple[int, int, int, int]]) -> bool:
    """Bars stand on one line and are equally thick, but unlike cells they differ in length."""
    upright = {(bottom, width, height) for _, bottom, width, height in boxes}
    lying = {(left, height, width) for left, _, width, height in boxes}
    return any(len({bar[:2] for bar in bars}) < len(bars) for bars in (upright, lying))


def _drawn(page: Any, form: Any, to_page: Any) -> Iterator[tuple[Any, tuple[float, ...]]]:
    """All but text, each with its box on the page. A form is a group with its own coordinates."""
    from pypdfium2 import raw

    for thing in page.get_objects(max_depth=1, form=form):
        if thing.type == raw.FPDF_PAGEOBJ_FORM:
            yield from _drawn(page, thing, thing.get_matrix().multiply(to_page))
        elif thing.type != raw.FPDF_PAGEOBJ_TEXT:
            yield thing, to_page.on_rect(*thing.get_bounds())
