"""What spans say, in the terms of OpenTelemetry's conventions for GenAI."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from qitos.core import telemetry
from qitos.core.messages import Image, Message, Text, ToolCall, ToolResult, parts_of
from qitos.core.model import Model, ModelRequest, ModelSpec, Reply
from qitos.core.text import as_text, shorten
from qitos.core.usage import Usage

_PART_CHARACTERS = 16_000
"""Collectors refuse a large batch whole, so long texts are cut."""
_MOST_MESSAGES = 40
_PROVIDERS = {
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    ".azure.com": "azure.ai.openai",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.x.ai": "x_ai",
}
_TOKENS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_creation.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}


@dataclass
class Described:
    name: str
    attributes: dict[str, Any]
    error: tuple[str, str] | None = None
    """Its type and its message."""
    is_request: bool = False


def sendable(value: Any) -> Any:
    """One lone surrogate would cost the whole batch."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _operation(name: str, subject: str | None, attributes: dict[str, Any]) -> Described:
    return Described(
        f"{name} {subject or ''}".strip(), {"gen_ai.operation.name": name} | attributes
    )


def _cut(value: Any) -> str:
    return shorten(as_text(value), _PART_CHARACTERS)


def _parts(message: Message) -> Iterator[dict[str, Any]]:
    for part in parts_of(message):
        match part:
            case Text():
                yield {"type": "text", "content": _cut(part.text)}
            case ToolCall():
                said = {"id": part.id, "name": part.name, "arguments": _cut(part.arguments)}
                yield {"type": "tool_call"} | said
            case ToolResult():
                yield {
                    "type": "tool_call_response",
                    "id": part.call_id,
                    "response": _cut(part.text),
                }
            case Image():
                yield {"type": "file", "modality": "image", "file_id": part.digest}


def _messages(messages: list[Message], **more: str) -> str:
    if len(messages) > _MOST_MESSAGES:
        messages = [*messages[:2], *messages[2 - _MOST_MESSAGES :]]
    listed = [{"role": one["role"], "parts": list(_parts(one)), **more} for one in messages]
    return json.dumps(listed, ensure_ascii=False)


def _endpoint(spec: ModelSpec, request: ModelRequest) -> dict[str, Any]:
    url = urlsplit(spec.base_url)
    known = (name for host, name in _PROVIDERS.items() if str(url.hostname).endswith(host))
    heat = spec.temperature if request.temperature is None else request.temperature
    return {
        # Any other server goes by the API that it speaks.
        "gen_ai.provider.name": next(known, "anthropic" if spec.api == "anthropic" else "openai"),
        "gen_ai.request.model": spec.model,
        "gen_ai.request.temperature": heat,
        "gen_ai.request.max_tokens": spec.max_tokens,
        "server.address": url.hostname,
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }


def call(model: Model, request_id: str, request: ModelRequest, reply: Reply | None) -> Described:
    said: dict[str, Any] = {"gen_ai.provider.name": "custom"}
    said |= _endpoint(model.spec, request) if model.spec else {}
    said |= {"qitos.role": request.role, "qitos.request.id": request_id}
    said["gen_ai.output.type"] = "json" if request.schema else None
    if telemetry.captures_content():
        said["gen_ai.input.messages"] = _messages(request.messages)
    if reply:
        why = "length" if reply.truncated else "tool_call" if reply.tool_calls else "stop"
        said |= {
            f"gen_ai.usage.{name}": getattr(reply.usage, ours) for ours, name in _TOKENS.items()
        }
        said |= {"gen_ai.response.finish_reasons": [why], "qitos.usage.cost": reply.usage.cost}
        if telemetry.captures_content():
            said["gen_ai.output.messages"] = _messages([reply.as_message()], finish_reason=why)
    described = _operation("chat", model.spec.model if model.spec else None, said)
    described.is_request = True
    return described


def tool(name: str, arguments: Any, done: dict[str, Any] | None) -> Described:
    described = _operation(
        "execute_tool", name, {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
    )
    if telemetry.captures_content():
        described.attributes["gen_ai.tool.call.arguments"] = _cut(arguments)
        if done and "value" in done:
            described.attributes["gen_ai.tool.call.result"] = _cut(done["value"])
    if done and done.get("failure") is not None:
        described.error = "tool", done["failure"]
    return described


def record(name: str, done: Any) -> Described:
    return Described(f"record {name}", {})


def job(kind: str, label: str, done: Any) -> Described:
    if kind == "specialist":
        return _operation("invoke_agent", label, _agent(label))
    return Described(f"job {label}", {"qitos.job.kind": kind})


def _agent(name: str) -> dict[str, Any]:
    return {"gen_ai.agent.name": name, "gen_ai.provider.name": "qitos"}


def run(method: str, tags: dict[str, str], outcome: dict[str, Any], usage: Usage) -> Described:
    """Its totals have names of our own, or a sum over the trace would count each token twice."""
    said = _agent(method) | {"gen_ai.conversation.id": outcome.get("conversation")}
    said |= {f"qitos.{name}": outcome.get(name) for name in ("status", "stop_reason")}
    said |= {f"qitos.usage.{name}": amount for name, amount in vars(usage).items()}
    described = _operation(
        "invoke_agent", method, said | {f"qitos.tag.{key}": one for key, one in tags.items()}
    )
    if error := outcome.get("error"):
        described.error = error["code"], error["message"]
    return described
