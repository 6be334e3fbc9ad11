"""A tool's result as a model is shown it: its text, its data and its images."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcp import types

from qitos.core.errors import ToolError
from qitos.core.messages import Image, illustrated
from qitos.kit.tools.documents.pictures import is_viewable

MAX_IMAGES = 20


def shown_result(result: types.CallToolResult, without_secrets: Callable[[Any], Any]) -> str:
    contents = [
        block.resource if isinstance(block, types.EmbeddedResource) else block
        for block in result.content
    ]
    parts: list[str | Image] = []
    images = 0
    for content in contents:
        if result.is_error or not (data := _picture(content)):
            parts.append(without_secrets(_text(content)))
        elif (images := images + 1) <= MAX_IMAGES:
            parts.append(Image.of(data))
    texts = [part for part in parts if isinstance(part, str)]
    if images > MAX_IMAGES:
        parts.append(f"({images - MAX_IMAGES} more images are not shown. Ask for fewer.)")
    structured = result.structured_content
    if structured is not None and not _repeats(without_secrets(structured), texts):
        dumped = json.dumps(without_secrets(structured), ensure_ascii=False)
        for encoded in filter(None, map(_base64, contents)):  # As text, it would only cost tokens.
            dumped = dumped.replace(json.dumps(encoded), '"..."')
        parts.append(dumped)
    text = illustrated(*parts)
    if result.is_error:
        raise ToolError(text or "The tool failed, and gave no reason.")
    return text


def _base64(content: Any) -> str:
    return str(getattr(content, "data", None) or getattr(content, "blob", ""))


def _picture(content: Any) -> bytes | None:
    with suppress(ValueError):
        if (data := base64.b64decode(_base64(content))) and is_viewable(data):
            return data
    return None


def _text(content: Any) -> str:
    if isinstance(content, types.ResourceLink):
        return f"[{content.name}]({content.uri})"
    if isinstance(content, types.TextContent | types.TextResourceContents):
        return content.text
    return f"({content.mime_type or 'Binary'} content, which cannot be shown as text.)"


def _repeats(data: Any, texts: list[str]) -> bool:
    """Whether the texts already say it. Servers wrap a plain value, as in `{"result": 7}`, and
    give each item of a list a text of its own."""
    values = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    return any(
        any(_says(text, value) for text in texts)
        or (
            isinstance(value, list)
            and 0 < len(value) == len(texts)
            and all(map(_says, texts, value))
        )
        for value in values
    )


def _says(text: str, value: Any) -> bool:
    with suppress(ValueError):
        return bool(text == value or json.loads(text) == value)
    return False
