"""What every codec takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from qitos.core.model import Message
from qitos.core.usage import Usage
from qitos.models.body import Json, Stream, arguments_text, as_object, text_of


@dataclass(slots=True)
class Draft:
    """A request that is ready for any API."""

    model: str
    messages: list[Message]
    """Tidy. Their `images` are `Picture`s, and their `reasoning` is a state of this model's."""
    tools: list[Json]
    schema: Json | None
    format: str | None
    """How to ask for JSON: `json_schema` or `json_object`."""
    temperature: float | None
    max_tokens: int | None
    stop: tuple[str, ...]
    effort: str | None
    stream: bool
    refused: frozenset[str]
    """By the names in `refusals.py`."""


@dataclass(slots=True)
class Decoded:
    usage: Usage
    """As the endpoint states it. A count that it leaves out is 0."""
    text: str = ""
    calls: list[dict[str, str]] = field(default_factory=list)
    thoughts: str = ""
    state: Json = field(default_factory=dict)
    """What the model wants back with this turn."""
    truncated: bool = False
    declined: str = ""
    """Why the model or a filter withheld the reply, or the rest of it."""
    garbled: bool = False
    """The provider threw the reply away, as it did not fit the tools or the schema."""
    failed: bool = False
    """The body holds an error, or no reply."""


@dataclass(frozen=True)
class Codec:
    encode: Callable[[Draft], Json]
    """A field that is None is not sent."""
    decode: Callable[[Json], Decoded]
    stream: Callable[[Callable[[str], None]], Stream]


def tool_call(call_id: Any, name: Any, arguments: Any) -> dict[str, str]:
    return {"id": text_of(call_id), "name": text_of(name), "arguments": arguments_text(arguments)}


def count(value: Any) -> int:
    return value if isinstance(value, int) and value > 0 else 0


def openai_usage(reported: Json, prompt: str, reply: str) -> Usage:
    """OpenAI's two APIs differ only in their words for the `prompt` and the `reply`."""
    # Some servers give the details beside the totals.
    stated = (
        reported
        | as_object(reported.get(f"{prompt}_details"))
        | as_object(reported.get(f"{reply}_details"))
    ).get
    read, wrote = count(reported.get(prompt)), count(reported.get(reply))
    thought = count(stated("reasoning_tokens"))
    # Gemini and xAI bill thoughts that are in the total, but not in the reply's count.
    total = count(stated("total_tokens")) or read + wrote + (thought if thought > wrote else 0)
    hidden = max(total - read - wrote, 0) if read else 0
    cached = count(stated("cached_tokens") or stated("prompt_cache_hit_tokens"))
    written = count(stated("cache_write_tokens") or stated("cache_creation_input_tokens"))
    cost = stated_cost(reported)
    return Usage(1, read, wrote + hidden, cost, False, cached, written, thought or hidden)


def stated_cost(reported: Json) -> float | None:
    """OpenRouter states it. With the user's own provider key, `cost` is only OpenRouter's fee."""
    if "cost" not in reported:
        return None
    parts = [reported["cost"]]
    if reported.get("is_byok"):
        parts.append(as_object(reported.get("cost_details")).get("upstream_inference_cost"))
    known = all(isinstance(part, int | float) and 0 <= part < 1e6 for part in parts)
    return float(sum(parts)) if known else None
