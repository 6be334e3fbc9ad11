"""What a caller attaches to one run, whatever its method."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError

from qitos.core import limits
from qitos.core.errors import UsageError
from qitos.core.output import Output

_TAG_KEY = re.compile(r"[\w.:/-]{1,64}")
_JSON_OBJECT = TypeAdapter(dict[str, JsonValue])


class Particulars(BaseModel):
    """Users' values come in through `CHECKS`."""

    output: Output | None = None
    context: dict[str, Any] = {}
    """For tools and jobs. It is stored, and enters no prompt."""
    tags: dict[str, str] = {}

    @property
    def typed(self) -> Output | None:
        return self.output if self.output and self.output.json_schema else None

    def has_tags(self, wanted: Mapping[str, str]) -> bool:
        return wanted.items() <= self.tags.items()


def _pairs(given: Any, name: str) -> dict[Any, Any]:
    """A dict, or texts as flags give them."""
    if isinstance(given, Mapping):
        return dict(given)
    found: dict[str, str] = {}
    for text in given if isinstance(given, list | tuple) else [given]:
        key, equals, value = (part.strip() for part in str(text).partition("="))
        if not (isinstance(text, str) and key and equals):
            raise UsageError(f"Give {name} as KEY=VALUE, or in Python and YAML as a dict.")
        if found.setdefault(key, value) != value:
            raise UsageError(f"{key!r} is given twice in {name}. Keep one.")
    return found


def checked_tags(given: Any) -> dict[str, str]:
    tags = {}
    for key, value in _pairs(given, "tags").items():
        if not (isinstance(key, str) and _TAG_KEY.fullmatch(key)):
            raise UsageError(f"{key!r:.80} is no tag's key. Use up to 64 letters, digits or .:/-_")
        if value is None or isinstance(value, Mapping | list | tuple | set):
            raise UsageError(f"The tag {key} needs a text or a number as its value.")
        tags[key] = text = json.dumps(value) if isinstance(value, bool) else str(value)
        if len(text) > limits.MAX_TAG_CHARACTERS:
            raise UsageError(f"The tag {key} has over {limits.MAX_TAG_CHARACTERS} characters.")
    if len(tags) > limits.MAX_TAGS:
        raise UsageError(f"A run has at most {limits.MAX_TAGS} tags.")
    return tags


def checked_context(given: Any) -> dict[str, Any]:
    try:
        context = _JSON_OBJECT.validate_python(_pairs(given, "context"), strict=True)
    except ValidationError as error:
        raise UsageError(
            f"The context's {error.errors()[0]['loc'][0]!r} is not JSON data, so it cannot reach "
            "other hosts. Give an id, and look the object up in the tool."
        ) from None
    if len(json.dumps(context)) > limits.MAX_CONTEXT_BYTES:
        raise UsageError(
            f"The context is over {limits.MAX_CONTEXT_BYTES // 1024} KiB, and travels with each "
            "job. Give an id, and look the rest up in the tool."
        )
    return context


CHECKS: dict[str, Any] = {"output": Output.of, "context": checked_context, "tags": checked_tags}
