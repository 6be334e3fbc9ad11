"""Makes a `Reply` of what a codec decoded, by rules that hold for every API."""

import json
import re
import uuid
from dataclasses import dataclass, replace

from qitos.core.model import ModelSpec, Reply
from qitos.core.text import thoughts_end
from qitos.core.usage import Usage, estimate_tokens
from qitos.models.apis.codec import Decoded, tool_call
from qitos.models.body import Json, as_object
from qitos.models.context_window import Prompt
from qitos.models.faults import Fault, Kind
from qitos.models.prices import priced

_CODE_OR_CALL = re.compile(r"(```|~~~).*?(?:\1|\Z)|`[^`\n]*`|(?P<call><tool_call>\s*(?=\{))", re.S)
_CALL_END = re.compile(r"\s*(</tool_call>|\Z)")
_CALL_NAME = re.compile(r'"name"\s*:\s*"([^"]+)"')
_json_at = json.JSONDecoder(strict=False).raw_decode


@dataclass(slots=True)
class Completion:
    reply: Reply
    state: Json
    warnings: list[str]


def billed(decoded: Decoded, spec: ModelSpec, prompt_tokens: int) -> Usage:
    """The stated usage, made whole and consistent, with its cost."""
    usage = decoded.usage
    read, wrote = usage.input_tokens, usage.output_tokens
    # Some servers report zeros in place of nothing, which would let a run exceed its budget.
    estimated = not read
    if not wrote:
        calls = (call["name"] + call["arguments"] for call in decoded.calls)
        if written := "".join([decoded.thoughts, decoded.text, *calls]):
            wrote, estimated = estimate_tokens(written), True
    read = read or prompt_tokens
    cached = min(usage.cached_tokens, read)
    stored = min(usage.cache_write_tokens, read - cached)
    thought = min(usage.reasoning_tokens, wrote)
    return priced(spec, Usage(1, read, wrote, usage.cost, estimated, cached, stored, thought))


def read_completion(
    decoded: Decoded, usage: Usage, prompt: Prompt, sent: Json
) -> Completion | Fault:
    text, calls, state = _well_formed(decoded.text), decoded.calls, decoded.state
    # In the Responses API, Ollama and llama.cpp call a reply completed that the limit cut off.
    at_limit = decoded.usage.output_tokens == sent.get("max_output_tokens")
    truncated, warnings = decoded.truncated or at_limit, []
    if decoded.garbled:  # Whoever reads an empty reply asks again.
        said = "The endpoint threw a reply away, as it did not fit the tools or the schema."
        return Completion(Reply("", usage), {}, [said])
    if sent.get("tools") and not (calls or truncated) and "<tool_call>" in text:
        text, calls = _calls_in(text)

    if not (text[thoughts_end(text) :].strip() or calls or truncated):
        if decoded.declined:
            return Fault(Kind.DECLINED, "declined to answer", decoded.declined)
        thought = text.strip() or decoded.thoughts or state or usage.reasoning_tokens
        if thought and sent.keys() & {"stop", "stop_sequences"}:
            return Fault(Kind.STOPPED_EARLY, "stopped inside the model's thoughts")
        if decoded.thoughts and not text.strip():
            text, state = _well_formed(decoded.thoughts), {}
            warnings.append("The reply had no content, so its reasoning_content was used.")
    elif decoded.declined.startswith("content_filter"):
        truncated = True
        warnings.append("The endpoint's content filter cut the reply short.")
    # Estimates are rough, so only a wide gap in a long prompt is evidence.
    if usage.input_tokens < prompt.tokens / 2 and (
        max(500, 2 * usage.input_tokens) < (sent_tokens := prompt.text_tokens)
    ):
        warnings.append(
            f"The endpoint read {usage.input_tokens} of about {sent_tokens} prompt tokens, so "
            "it may have dropped the rest. Set context_window to the server's window, or enlarge "
            "that window (OLLAMA_CONTEXT_LENGTH in Ollama)."
        )
    return Completion(Reply(text, usage, truncated, list(map(_whole, calls))), state, warnings)


def cut_at_stop(reply: Reply, stops: tuple[str, ...]) -> Reply:
    """For a model or an API that takes no stop sequences. Those in its thoughts do not count."""
    for stop in filter(None, stops):
        if (at := reply.text.find(stop, thoughts_end(reply.text))) >= 0:
            reply = replace(reply, text=reply.text[:at], truncated=False)
    return reply


def _well_formed(text: str) -> str:
    """Join surrogate pairs that a stream split, and replace lone ones, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _whole(call: dict[str, str]) -> dict[str, str]:
    return call | {
        "id": call["id"] or f"call_{uuid.uuid4().hex[:24]}",
        "arguments": _well_formed(call["arguments"]) or "{}",
    }


def _calls_in(text: str) -> tuple[str, list[dict[str, str]]]:
    """Take out the calls that a server left in the text, except those that the model quotes."""
    calls, at = [], thoughts_end(text)
    while found := _CODE_OR_CALL.search(text, at):
        at = found.end()
        if found["call"] and (read := _call_at(text, at)):
            calls.append(read[0])
            text, at = text[: found.start()] + text[read[1] :], found.start()
    return text.strip() if calls else text, calls


def _call_at(text: str, start: int) -> tuple[dict[str, str], int] | None:
    try:
        value, end = _json_at(text, start)
    except (ValueError, RecursionError):
        # Still a call, so that the model is told what is wrong with it.
        written, closed, _ = text[start:].partition("</tool_call>")
        name = _CALL_NAME.search(written)
        if not (name and closed):
            return None
        return tool_call("", name[1], written), start + len(written + closed)
    call, closing = as_object(value), _CALL_END.match(text, end)
    if not (closing and isinstance(call.get("name"), str)):
        return None
    return tool_call("", call["name"], call.get("arguments", call.get("parameters"))), closing.end()
