"""What one model accepts, as learned from its refusals, and the requests that follow from it."""

import re
import time
from typing import Any

from qitos.core.model import Message, ModelRequest, ModelSpec
from qitos.models.context_window import ContextWindow, Prompt
from qitos.models.faults import Fault, Kind
from qitos.models.messages import tidy

_WINDOW_SECONDS = 600
"""A learned window is forgotten after this long, since servers get restarted with larger ones."""
_DENSEST_REMEMBERED = 1.5
"""A cap on the learned density. Digits take many tokens, and one prompt full of them must not
make us cut later prompts of prose far too short."""

_UNSUPPORTED = re.compile(
    r"unsupported|n[o']t (be )?(support|allow|permit)|unrecognized|unknown|deprecated|\bonly\b",
    re.I,
)
_FORMAT = re.compile(r"response.format|json.(schema|object|mode)|structured.output|grammar", re.I)
_WANTS_STREAM = re.compile(
    r"only supports? stream|stream(ing)?.{0,12}(must be|is required|required|=\s?true)"
    r"|enable (the )?stream|non.?stream(ing)?.{0,30}not (support|allow)"
    r"|not support non.?stream|only support(ed)?.{0,20}stream",
    re.I,
)
_NO_SYSTEM = re.compile(
    r"system (role|message|prompt)s? (is |are )?not supported|does not support 'system'"
    r"|developer instruction is not enabled",
    re.I,
)


class Dialect:
    """Threads share it without a lock, which is safe because refusals are only ever added."""

    def __init__(self) -> None:
        self.refused: set[str] = set()
        self._window = ContextWindow()
        self._window_expires = 0.0

    def window(self, spec: ModelSpec) -> ContextWindow:
        learned = self._window if time.monotonic() < self._window_expires else ContextWindow()
        sizes = filter(None, [spec.context_window, learned.size])
        return ContextWindow(min(sizes, default=None), learned.density)

    def remember(self, window: ContextWindow) -> None:
        self._window = ContextWindow(window.size, min(window.density, _DENSEST_REMEMBERED))
        self._window_expires = time.monotonic() + _WINDOW_SECONDS

    def messages(self, request: ModelRequest) -> list[Message]:
        messages = tidy(request.messages, system_role="system" not in self.refused)
        # OpenAI refuses `json_object` unless the prompt has the word in it.
        if self._format(request) == "json_object" and "json" not in request.text.lower():
            return tidy([*messages, {"role": "user", "content": "Reply in JSON."}])
        return messages

    def _format(self, request: ModelRequest) -> str | None:
        formats = () if request.schema is None else ("json_schema", "json_object")
        return next((name for name in formats if name not in self.refused), None)

    def body(self, spec: ModelSpec, request: ModelRequest, prompt: Prompt) -> dict[str, Any]:
        stream = spec.stream or "unstreamed" in self.refused
        limit = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        response_format: dict[str, Any] = {"type": self._format(request)}
        if response_format["type"] == "json_schema":
            response_format["json_schema"] = {"name": "reply", "schema": request.schema}
        fields = {
            "model": spec.model,
            "messages": prompt.messages,
            "temperature": temperature_of(spec, request),
            limit: prompt.max_tokens,
            "stop": list(request.stop) or None,
            "tools": request.tools or None,
            "response_format": response_format if response_format["type"] else None,
            "stream": stream or None,
            "stream_options": {"include_usage": True} if stream else None,
        }
        sent = {k: v for k, v in fields.items() if v is not None and k not in self.refused}
        return sent | spec.extra_body

    def learn(self, sent: dict[str, Any], fault: Fault, spec: ModelSpec) -> bool:
        """Note what `fault` refuses in `sent`. False if the request cannot be adapted to it."""
        if fault.kind not in (Kind.REJECTED, Kind.BROKEN) or fault.status is None:
            return False
        ours = {name: value for name, value in sent.items() if name not in spec.extra_body}
        refused = _refused_in(ours, fault)
        if refused is None or (refused == "unstreamed" and "stream" in sent):
            return False
        self.refused.add(refused)
        return True


def temperature_of(spec: ModelSpec, request: ModelRequest) -> float | None:
    return spec.temperature if request.temperature is None else request.temperature


def _refused_in(sent: dict[str, Any], fault: Fault) -> str | None:
    if fault.status == 200 and fault.kind is Kind.BROKEN:
        return None  # This text is no error message, so it may name a parameter by chance.
    if _UNSUPPORTED.search(f"{fault.code} {fault.said}"):
        for name in ("max_tokens", "temperature", "stop", "stream_options"):
            named = fault.param == name if fault.param else re.search(rf"\b{name}\b", fault.said)
            # Rename max_tokens only if its name is refused. That cannot fix a value too large.
            renamed = fault.code == "unsupported_parameter" or "max_completion" in fault.said
            if name in sent and named and (name != "max_tokens" or renamed):
                return name
    if "response_format" in sent and _FORMAT.search(f"{fault.param} {fault.said}"):
        return str(sent["response_format"]["type"])
    if _WANTS_STREAM.search(fault.said) or fault.param == "stream":
        return "unstreamed"
    if "messages" in sent and sent["messages"][0]["role"] == "system":
        return "system" if _NO_SYSTEM.search(fault.said) else None
    return None


_dialects: dict[tuple[str, str], Dialect] = {}


def dialect_of(spec: ModelSpec) -> Dialect:
    """All model objects of a process with the same URL and model name share one."""
    key = (spec.base_url, spec.model)
    return _dialects.get(key) or _dialects.setdefault(key, Dialect())
