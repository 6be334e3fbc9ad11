"""Makes images fit for a request. One set of limits serves all providers."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from qitos.core.messages import Image
from qitos.core.model import CallControl, Message

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

_LONGEST_SIDE = 2000
"""Anthropic's limit in a request with over 20 images. OpenAI scales down to about this."""
_MOST_BYTES = 1_500_000
_MOST_CHARACTERS_IN_ALL = 16_000_000
"""Of base64. Gemini takes requests of 20 MB."""
_MOST_PIXELS_READ = 80_000_000
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "ICO", "PPM", "JPEG2000")
"""Pillow would hand some others to an outside program."""
_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Picture:
    digest: str
    media_type: str
    base64: str = field(repr=False)
    tokens: int
    label: str = ""

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


def texts_and_pictures(message: Message) -> Iterator[str | Picture]:
    """A message's content. A picture is named first, unless it is plain which one is meant."""
    if message["content"].strip():
        yield message["content"]
    pictures = message.get("images", ())
    for picture in pictures:
        if len(pictures) > 1 or picture.label not in message["content"]:
            yield picture.label
        yield picture


def with_pictures(messages: list[Message], control: CallControl, most: int) -> list[Message]:
    """Each image as a `Picture`, or as a note if it is unreadable or too old."""
    images = [image for message in messages for image in message.get("images", ())]
    # The oldest go several at a time, so that the next requests begin as this one does.
    step = max(most // 10, 1)
    first = -(-max(len(images) - most, 0) // step) * step
    pictures = [_picture(image, control) for image in images[first:]]
    while sum(len(one.base64) for one in pictures if one) > _MOST_CHARACTERS_IN_ALL:
        first, pictures = first + step, pictures[step:]
    if first:
        control.report("warning", "A prompt has too many images, so the oldest are left out.")
    ready = iter(pictures)
    shown = [dict(message) for message in messages]
    for message in shown:
        for image in message.pop("images", ()):
            if (first := first - 1) >= 0:
                message["content"] += f"\n[{image.name} is left out: there are too many images.]"
            elif picture := next(ready):
                message.setdefault("images", []).append(replace(picture, label=str(image)))
            else:
                message["content"] += f"\n[{image.name} cannot be read as an image.]"
                control.report("warning", f"{image.name} cannot be read as an image.")
    return shown


def shown_once(messages: list[Message]) -> list[Message]:
    """Each picture stays where it comes first, so that a conversation's start never changes.

    Call it on a prompt that has been cut to fit, where a picture's first copy may be gone.
    """
    first: dict[str, Picture] = {}
    kept = []
    for message in messages:
        if "images" in message:
            text, new = message["content"], []
            for picture in message["images"]:
                if earlier := first.get(picture.digest):
                    text += f"\n{picture.label} is the same as {earlier.label}, shown once."
                else:
                    new.append(first.setdefault(picture.digest, picture))
            message = message | {"content": text, "images": new}
        kept.append(message)
    return kept


@dataclass(frozen=True)
class _Source:
    """The cache's key. It is equal for the same digest, and is emptied so as to hold nothing."""

    digest: str
    holder: list[tuple[Image, CallControl]] = field(compare=False)


def _picture(image: Image, control: CallControl) -> Picture | None:
    try:
        return _converted(_Source(image.digest, [(image, control)]))
    except LookupError:  # The run has no such blob.
        return None


@lru_cache(maxsize=64)
def _converted(source: _Source) -> Picture | None:
    image, control = source.holder.pop()
    content = control.content_of(image)
    try:
        kind, content, (width, height) = _within_limits(content)
    except Exception:  # Pillow's decoders raise many kinds for a damaged file.
        return None
    # Most providers scale an image down to about 1,600 tokens.
    tokens = min(width * height // 750 + 1, 1600)
    return Picture(
        image.digest, f"image/{kind.lower()}", base64.b64encode(content).decode(), tokens
    )


def _within_limits(content: bytes) -> tuple[str, bytes, tuple[int, int]]:
    """An upright PNG or JPEG. The same file always gives the same bytes."""
    from PIL import Image, ImageOps

    opened = Image.open(io.BytesIO(content), formats=_FORMATS)
    if opened.width * opened.height > _MOST_PIXELS_READ:
        raise ValueError("too many pixels")
    opened.load()
    if (
        opened.format in ("PNG", "JPEG")
        and opened.mode in ("RGB", "L")
        and not (opened.has_transparency_data or getattr(opened, "is_animated", False))
        and opened.getexif().get(_ORIENTATION, 1) == 1
        and max(opened.size) <= _LONGEST_SIDE
        and len(content) <= _MOST_BYTES
    ):
        return opened.format, content, opened.size
    pixels, side = _opaque(ImageOps.exif_transpose(opened)), _LONGEST_SIDE
    kind = "JPEG" if opened.format in ("JPEG", "MPO") else "PNG"
    while True:
        pixels.thumbnail((side, side), Image.Resampling.LANCZOS)
        pixels.info = {}
        pixels.save(written := io.BytesIO(), kind, quality=85)
        if written.tell() <= _MOST_BYTES:
            return kind, written.getvalue(), pixels.size
        kind, side = "JPEG", max(pixels.size) * 3 // 4 if kind == "JPEG" else side


def _opaque(pixels: "Pixels") -> "Pixels":
    """In RGB, on white: servers that just drop transparency show dark lines on black."""
    from PIL import Image

    if pixels.mode.startswith(("I", "F")):  # `convert` would clip these deep greys to white.
        pixels = pixels.convert("F")
        scale = 255 / max(pixels.getextrema()[1], 1e-9)  # type: ignore[operator]
        pixels = pixels.point(lambda value: value * scale).convert("L")
    if not pixels.has_transparency_data:
        return pixels.convert("RGB")
    white = Image.new("RGBA", pixels.size, "white")
    return Image.alpha_composite(white, pixels.convert("RGBA")).convert("RGB")
