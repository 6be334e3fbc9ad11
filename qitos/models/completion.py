"""Reads a chat completion, in the many shapes that servers give it."""

import uuid
from dataclasses import dataclass
from typing import Any

from qitos.core.model import Price, Reply
from qitos.core.usage import Usage, estimate_tokens
from qitos.models.body import arguments_text, as_object, as_objects, text_of
from qitos.models.faults import EndpointResponse, Fault, Kind, classify

_CUT_SHORT = ("length", "max_tokens", "model_length")


@dataclass(frozen=True)
class Completion:
    reply: Reply
    warnings: list[str]


def read_completion(
    response: EndpointResponse, prompt_tokens: int, price: Price | None
) -> Completion | Fault:
    """`prompt_tokens` is our estimate of what was sent."""
    body = as_object(response.body)
    choice = next(iter(as_objects(body.get("choices"))), {})
    message, finish_reason = as_object(choice.get("message")), choice.get("finish_reason")
    failed = body.get("error") or choice.get("error") or finish_reason in ("error", "abort")
    if response.status >= 300 or failed or not message:
        return classify(response)

    text = _well_formed(text_of(message.get("content")))
    reasoning = _well_formed(text_of(message.get("reasoning_content") or message.get("reasoning")))
    calls = [_tool_call(call) for call in as_objects(message.get("tool_calls"))]
    written = "".join([reasoning, text, *(call["name"] + call["arguments"] for call in calls)])
    usage = _usage(as_object(body.get("usage")), prompt_tokens, written, price)
    truncated = finish_reason in _CUT_SHORT

    warnings = []
    if not (text.strip() or calls or truncated):
        if message.get("refusal") or finish_reason == "content_filter":
            said = text_of(message.get("refusal")) or "its content filter withheld the reply"
            return Fault(Kind.REJECTED, "declined to answer", said)
        if reasoning:
            text = reasoning
            warnings.append("The reply had no content, so its reasoning_content was used.")
    elif finish_reason == "content_filter":
        truncated = True
        warnings.append("The endpoint's content filter cut the reply short.")
    # Estimates are rough, so only a wide gap in a long prompt is evidence.
    if prompt_tokens > 500 and usage.input_tokens < prompt_tokens / 2:
        warnings.append(
            f"The endpoint read {usage.input_tokens} of about {prompt_tokens} prompt tokens, so "
            "it may have dropped the rest. Set context_window to the server's window, or enlarge "
            "that window (OLLAMA_CONTEXT_LENGTH in Ollama)."
        )
    return Completion(Reply(text, usage, truncated, calls), warnings)


def _well_formed(text: str) -> str:
    """Join surrogate pairs that a stream split, and replace lone ones, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _tool_call(call: dict[str, Any]) -> dict[str, str]:
    function = as_object(call.get("function"))
    return {
        "id": text_of(call.get("id")) or f"call_{uuid.uuid4().hex[:24]}",
        "name": text_of(function.get("name")),
        "arguments": _well_formed(arguments_text(function.get("arguments"))) or "{}",
    }


def _usage(
    reported: dict[str, Any], prompt_tokens: int, written: str, price: Price | None
) -> Usage:
    def count(name: str) -> int:
        value = reported.get(name)
        return value if isinstance(value, int) and value > 0 else 0

    # Some servers report zeros in place of nothing, which would let a run exceed its budget.
    read, wrote = count("prompt_tokens"), count("completion_tokens")
    estimated = not read or (not wrote and bool(written))
    read = read or prompt_tokens
    wrote = wrote or (estimate_tokens(written) if written else 0)
    return Usage(1, read, wrote, price.of(read, wrote) if price else None, estimated)
