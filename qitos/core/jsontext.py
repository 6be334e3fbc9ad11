"""Fast JSON for journal entries and jobs. The standard library takes four times as long."""

import json
from typing import Any

import pydantic_core

# pydantic refuses lone surrogates, which file names and tools' output can hold. `json` does not.


def dumps(value: Any) -> str:
    try:
        return pydantic_core.to_json(value, ensure_ascii=True).decode()
    except pydantic_core.PydanticSerializationError:
        return json.dumps(value)


def loads(text: str | bytes) -> Any:
    try:
        return pydantic_core.from_json(text)
    except ValueError:
        return json.loads(text)
