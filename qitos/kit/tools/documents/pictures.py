"""Picture files. They are passed on as they are, and scaled when a model is sent them."""

import io
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

from qitos.core.errors import ToolError
from qitos.core.messages import Image
from qitos.kit.tools.documents.source import Source, Unreadable
from qitos.kit.tools.paging import Picture, Section

MAX_PIXELS = 80_000_000
# Pillow knows many more, and runs another program for some.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")

# `MAX_PIXELS` refuses what this would only remark on, on the user's terminal.
warnings.filterwarnings("ignore", message="Image size .* exceeds limit")


def is_viewable(data: bytes) -> bool:
    source = Source("", data, "")
    try:
        with source.reading():
            _frame(source, 1)
    except ToolError:
        return False
    return True


def sections(source: Source) -> Iterator[Section]:
    first = _frame(source, 1)
    kind, size = first.format, f"{first.width} x {first.height} pixels"
    count = getattr(first, "n_frames", 1)
    if kind == "TIFF" and count > 1:
        for number in range(1, count + 1):
            picture = Picture(number, partial(_page, source, number, count))
            yield Section(f"[Page {number} of {count} is a picture.]\n", picture=picture)
    else:
        more = f" Only the first of its {count} frames is shown." if count > 1 else ""
        picture = Picture(1, partial(Image.of, source.data, source.name))
        yield Section(f"[A picture of {size}.{more}]", picture=picture)


def _frame(source: Source, number: int) -> Any:
    import PIL.Image

    try:
        frame = PIL.Image.open(io.BytesIO(source.data), formats=_FORMATS)
    except PIL.UnidentifiedImageError:
        raise Unreadable("is damaged, or is not a picture.") from None
    frame.seek(number - 1)
    if frame.width * frame.height > MAX_PIXELS:
        raise Unreadable(f"has more than {MAX_PIXELS:,} pixels. Scale it down first.")
    frame.load()
    return frame


def _page(source: Source, number: int, count: int) -> Image:
    with source.reading():
        frame, data = _frame(source, number), io.BytesIO()
        if frame.mode.startswith(("I", "F")):  # Converting would turn all above 255 to white.
            frame = frame.convert("F")
            low, high = frame.getextrema()
            frame = frame.point(lambda value: (value - low) * (255 / (high - low or 1)))
        if frame.mode not in ("1", "L", "LA", "P", "RGBA"):
            frame = frame.convert("RGB")
        frame.thumbnail((4000, 4000))  # A fine scan would be too large to store as PNG.
        frame.save(data, "PNG")
    return Image.of(data.getvalue(), f"{source.name}, page {number} of {count}")
