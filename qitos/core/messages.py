"""Messages, and the typed parts that they consist of.

A message is stored and passed on as a dict in the shape of OpenAI's chat API, whose `content` is
always text. Two keys are ours: `images` and `reasoning`. `parts_of` reads a message as parts, and
`message_of` makes one from them.
"""

import base64
import binascii
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from qitos.core.errors import UsageError

Message = dict[str, Any]

_IMAGE = "qitos.image"
_SHAPE = "Each message must be a dict with a role, and text or a list of parts as its content."


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Image:
    """A picture, which is a blob of the run. A tool shows one to the model by returning it."""

    digest: str
    name: str = "image"
    data: bytes | None = field(default=None, compare=False, repr=False)
    """The file's content, until it is stored."""

    @staticmethod
    def of(data: bytes, name: str = "image") -> "Image":
        """From the content of a PNG, JPEG or other image file."""
        return Image(hashlib.sha256(data).hexdigest(), name, data)

    @staticmethod
    def from_json(value: Any) -> "Image | None":
        """The image that `value` is or stands for, if any."""
        if isinstance(value, dict) and value.get("type") == _IMAGE:
            return Image(str(value.get("digest")), str(value.get("name")))
        return value if isinstance(value, Image) else None

    def to_json(self) -> dict[str, str]:
        return {"type": _IMAGE, "digest": self.digest, "name": self.name}

    def __str__(self) -> str:
        """The label that marks its place in a text."""
        return "[image]" if self.name == Image.name else f"[image: {self.name}]"


class Illustrated(str):
    """Text with images, for a tool whose callers read its result as a string."""

    images: tuple[Image, ...] = ()

    @staticmethod
    def of(text: str, images: Iterable[Image]) -> str:
        made = Illustrated(text)
        made.images = tuple(images)
        return made if made.images else text


def illustrated(*parts: str | Image) -> str:
    """The parts as lines, where an image is its label."""
    images = (part for part in parts if isinstance(part, Image))
    return Illustrated.of("\n".join(map(str, filter(None, parts))), images)


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON, as the model wrote it."""


@dataclass(frozen=True)
class ToolResult:
    """The images of its message belong to it."""

    call_id: str
    text: str


@dataclass(frozen=True)
class Reasoning:
    """What a provider wants back on later turns, such as signed or encrypted thoughts."""

    origin: str
    """Who can read `state`. No other model is sent it."""
    state: Any


Part = Text | Image | ToolCall | ToolResult | Reasoning


def normal(message: Message) -> Message:
    """With text as its content. Callers may also give a list of parts, ours or OpenAI's."""
    if type(message) is dict and type(message.get("role")) is type(message.get("content")) is str:
        return message  # As most are. Each call passes all its messages through here.
    match message:
        case {"role": str(role), "content": [*parts]}:
            return message | message_of(role, *map(_part, parts))
        case {"role": str()} if isinstance(message.get("content") or "", str):
            return message
    raise UsageError(_SHAPE)


def parts_of(message: Message) -> list[Part]:
    """The reasoning, the text or tool result, the images and the tool calls, in that order."""
    message = normal(message)
    content = message.get("content") or ""
    parts: list[Part] = []
    if isinstance(kept := message.get("reasoning"), dict):
        parts.append(Reasoning(kept.get("origin", ""), kept.get("state")))
    if "tool_call_id" in message:
        parts.append(ToolResult(message["tool_call_id"], content))
    elif content:
        parts.append(Text(content))
    parts += images_in(message.get("images"))
    for call in message.get("tool_calls") or ():
        function = call["function"]
        parts.append(ToolCall(call.get("id", ""), function["name"], function.get("arguments", "")))
    return parts


def message_of(role: str, *parts: Part | str) -> Message:
    """An image that the text does not mention gets a label, at its place among the parts."""
    message: Message = {"role": role}
    texts: list[str] = []
    for part in parts:
        match part:
            case Image():
                # One that is not stored yet keeps its content.
                message.setdefault("images", []).append(
                    part.to_json() if part.data is None else part
                )
                if sum(text.count(str(part)) for text in texts) < _namesakes(part, message):
                    texts.append(str(part))
            case ToolCall():
                function = {"name": part.name, "arguments": part.arguments}
                call = {"id": part.id, "type": "function", "function": function}
                message.setdefault("tool_calls", []).append(call)
            case Reasoning():
                message["reasoning"] = vars(part)
            case ToolResult():
                message["tool_call_id"] = part.call_id
                texts.append(part.text)
            case _:
                texts.append(part if isinstance(part, str) else part.text)
    return {"role": role, "content": "\n\n".join(filter(None, texts))} | message


def is_plain(message: Message) -> bool:
    """Whether it is text alone. Most are, and need no work."""
    return isinstance(message, dict) and not (
        "images" in message or isinstance(message.get("content"), list | tuple)
    )


def images_in(value: Any) -> Iterator[Image]:
    """Those in a tool's result, or in any other JSON data."""
    if image := Image.from_json(value):
        yield image
    elif isinstance(value, Illustrated):
        yield from value.images
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from images_in(item)


def without_images(message: Message) -> Message:
    """For a model that cannot see: it is told so, and does not guess."""
    if "images" not in message:
        return message
    names = ", ".join(image.name for image in images_in(message["images"]))
    note = f"[You cannot see images, so {names} is not shown. Do not guess what it holds.]"
    kept = {name: value for name, value in message.items() if name != "images"}
    return kept | {"content": f"{message['content']}\n{note}"}


def _namesakes(image: Image, message: Message) -> int:
    return sum(one.name == image.name for one in images_in(message["images"]))


def _part(given: Any) -> Part:
    match given:
        case Text() | Image() | ToolCall() | ToolResult() | Reasoning():
            return given
        case str(text) | {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            return _from_data_url(url)
    if image := Image.from_json(given):
        return image
    raise UsageError(f"{_SHAPE} A part is a text or an image, not {given!r:.60}.")


def _from_data_url(url: str) -> Image:
    header, marker, encoded = url.partition(";base64,")
    if not (marker and header.startswith("data:")):
        raise UsageError("An image must come as a base64 data: URL, or as Image.of(content).")
    try:
        return Image.of(base64.b64decode(encoded))
    except binascii.Error as error:
        raise UsageError(f"An image's data: URL is not base64: {error}.") from None
