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


def loads(text: str | bytes, allow_nan: bool = True) -> Any:
    try:
        return pydantic_core.from_json(text, allow_inf_nan=allow_nan)
    except (ValueError, TypeError):
        return json.loads(text, parse_constant=None if allow_nan else int)
