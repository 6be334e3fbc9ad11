"""Sorts an endpoint's errors into a few kinds."""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from qitos.core.errors import (
    AuthenticationFailed,
    ContextOverflow,
    EndpointUnavailable,
    ModelError,
    OutOfCredit,
    RateLimited,
    RequestRejected,
    UnknownModel,
)
from qitos.core.model import ModelSpec
from qitos.models.body import as_object, as_objects
from qitos.models.credentials import Credentials
from qitos.models.providers import provider_of


class WrongAddress(RequestRejected):
    """A server answers at the base URL, but has no chat API there."""

    code = "wrong_address"
    ends_run = True


class Kind(Enum):
    UNREACHABLE = auto()
    AWAY = auto()
    THROTTLED = auto()
    SLOW = auto()
    BROKEN = auto()
    OVERFLOW = auto()
    REJECTED = auto()
    LOCKED_OUT = auto()
    NO_CREDIT = auto()
    NO_MODEL = auto()
    NO_API = auto()
    LONG_WAIT = auto()
    GATEWAY_TIMEOUT = auto()
    BROKE_OFF = auto()
    DECLINED = auto()
    GARBLED = auto()
    STOPPED_EARLY = auto()
    NO_TOOLS = auto()
    NO_IMAGES = auto()
    NO_CHAT = auto()
    NO_RESPONSES = auto()


_CHECK_URL = "Check --base-url ({provider.url_variable}), which usually ends in /v1."
_OUTCOMES: dict[Kind, tuple[type[ModelError], str]] = {
    Kind.UNREACHABLE: (EndpointUnavailable, f"Is the server running? {_CHECK_URL}"),
    Kind.AWAY: (EndpointUnavailable, "Try again when it is back, or raise retry_for."),
    Kind.THROTTLED: (EndpointUnavailable, "Lower --rpm, --tpm or --max-in-flight."),
    Kind.SLOW: (EndpointUnavailable, "Check the server's load, or raise the model's timeout."),
    Kind.BROKEN: (EndpointUnavailable, f"See the server's log. {_CHECK_URL}"),
    Kind.OVERFLOW: (ContextOverflow, "Shorten the task, or use a model with a larger window."),
    Kind.REJECTED: (RequestRejected, "Check the request and the model's settings."),
    Kind.LOCKED_OUT: (
        AuthenticationFailed,
        "Check the API key ({provider.key_variable}) and its rights.",
    ),
    Kind.NO_CREDIT: (OutOfCredit, "The account is out of credit. Add some, then resume."),
    Kind.NO_MODEL: (UnknownModel, "Check that it serves {model!r}, or set --model (QITOS_MODEL)."),
    Kind.NO_API: (WrongAddress, _CHECK_URL),
    Kind.LONG_WAIT: (RateLimited, "That is too long to wait. Resume the run later."),
    Kind.GATEWAY_TIMEOUT: (
        EndpointUnavailable,
        "Its gateway gives up before the model answers. Lower max_tokens or reasoning_effort, "
        "or raise the gateway's time limit.",
    ),
    Kind.BROKE_OFF: (
        EndpointUnavailable,
        "A gateway may limit how long a reply takes. Lower max_tokens or reasoning_effort, or "
        "see the server's log.",
    ),
    Kind.DECLINED: (RequestRejected, "The provider refuses this content. Reword the task."),
    Kind.GARBLED: (RequestRejected, "The model's reply did not have the form that was asked for."),
    Kind.STOPPED_EARLY: (RequestRejected, "Take `stop` out of extra_body."),
    Kind.NO_TOOLS: (
        RequestRejected,
        "It takes no native tool calls. Turn them on at the server, or set native_tools: false.",
    ),
    Kind.NO_IMAGES: (RequestRejected, "{model} takes no images. Set vision: auto."),
    Kind.NO_CHAT: (WrongAddress, "{model} needs the Responses API. Set api: responses."),
    Kind.NO_RESPONSES: (WrongAddress, "{model} needs the Chat Completions API. Set api: chat."),
}

_KIND_BY_CODE = {
    "insufficient_quota": Kind.NO_CREDIT,
    "billing_hard_limit_reached": Kind.NO_CREDIT,
    "billing_not_active": Kind.NO_CREDIT,
    "budget_exceeded": Kind.NO_CREDIT,
    "enforced_spend_limit_reached": Kind.NO_CREDIT,
    "billing_error": Kind.NO_CREDIT,
    "invalid_api_key": Kind.LOCKED_OUT,
    "authentication_error": Kind.LOCKED_OUT,
    "model_not_found": Kind.NO_MODEL,
    "deploymentnotfound": Kind.NO_MODEL,
    "context_length_exceeded": Kind.OVERFLOW,
    "exceed_context_size_error": Kind.OVERFLOW,
    "rate_limit_exceeded": Kind.THROTTLED,
    "rate_limit_error": Kind.THROTTLED,
    "overloaded_error": Kind.AWAY,
    "unavailable_error": Kind.AWAY,
    "timeout_error": Kind.GATEWAY_TIMEOUT,
    "json_validate_failed": Kind.GARBLED,
    "tool_use_failed": Kind.GARBLED,
    "output_parse_failed": Kind.GARBLED,
    **dict.fromkeys(
        ("moderation", "content_filter", "invalid_prompt", "data_inspection_failed"), Kind.DECLINED
    ),
}
_KIND_BY_STATUS = {
    401: Kind.LOCKED_OUT,
    402: Kind.NO_CREDIT,
    403: Kind.LOCKED_OUT,
    413: Kind.OVERFLOW,
    429: Kind.THROTTLED,
    **dict.fromkeys((504, 524), Kind.GATEWAY_TIMEOUT),
    **dict.fromkeys((408, 409, 502, 503, 520, 521, 522, 523, 529), Kind.AWAY),
}
_KIND_BY_WORDING = {
    Kind.NO_CHAT: re.compile(
        r"(only (supported|available) (in|on|with|via)|use) (the )?(/?v1/responses|responses api)",
        re.I,
    ),
    Kind.NO_RESPONSES: re.compile(r"model.{0,80}not supported (with|in) the responses api", re.I),
    Kind.NO_IMAGES: re.compile(
        r"(not|n't|endpoints found that) (support|accept)s? (\w+ )?(image|vision|multi.?modal)"
        r"|\b(image(_url)?s?|vision)( (input|content)s?)?[`'\"]? (is |are )?(not|only) "
        r"(support|enable)"
        r"|not a (multi.?modal|vision) model|unknown variant .image_url|required for image input"
        r"|content.? must be a string",
        re.I,
    ),
    Kind.NO_TOOLS: re.compile(
        r"enable-auto-tool-choice|tool-call-parser|--jinja"
        r"|(not|n't|endpoints found that) support (the )?.?(tool(?!.choice)|function.?call)"
        r"|\b(tools?( use| calling| calls?)?|function(s|.?calling)).? (is |are )?"
        r"(not |un)(currently |yet )?(support|enable|available|implement)"
        r"|(unsupported|unrecognized|unknown|not support) (param|field|name|request arg)"
        r".{0,40}\btools\b(?![.\[])|'tools'(\]: extra|.{0,30} unexpected)",
        re.I,
    ),
    Kind.OVERFLOW: re.compile(
        r"maximum (context|prompt|model) length|max_model_len|context.?(length|window).?exceeded"
        r"|(exceed|longer than|greater than|larger than|too (long|large) for).{0,60}"
        r"context[ _](length|size|window|limit)"
        r"|context (length|size|window) (of only|has been exceeded)|overflows the context"
        r"|(prompt|input) (is )?too long|input token count.{0,40}exceeds"
        r"|`inputs`.{0,40}(must be <=|must have less than)|reduce the length of the messages",
        re.I,
    ),
    Kind.NO_MODEL: re.compile(
        r"\bmodel( \S+)? (was |is )?(not found|does not exist)"
        r"|(unknown|no such|not a valid) model\b|invalid model( name| id|:)|^model: \S+$",
        re.I,
    ),
    Kind.NO_CREDIT: re.compile(
        r"credit balance is too low|insufficient (credits|balance)|reached your.{0,30}usage limit",
        re.I,
    ),
    Kind.LOCKED_OUT: re.compile(r"api key not valid|(invalid|incorrect) api key", re.I),
}
_ONLY_SOME = re.compile(
    r"\b(multiple|more than|parallel|stream(ing)?|animated|formats?|smaller|larger|pixels)\b", re.I
)
"""With such a word, a refusal is of some images or some uses of tools, and not of all."""
_GATEWAY_PAGE = re.compile(r"\b(429|50[234])\W{1,3}(too many|bad gateway|service|gateway)", re.I)
_STATED_WINDOW = re.compile(
    r"(?:context (?:length|size|window|limit)|(?:model|prompt) length|must be <=|must have less"
    r" than|tokens allowed|tokens >|\+ \d+ >|\bLimit)(?: is| of| only|[ :(])*(\d{3,9})\b(?! \+)"
)
_STATED_PROMPT = re.compile(
    r"(?:resulted in|too long:|request \(|token count \(|context limit:) ?(\d{1,9})"
    r"|(\d{1,9}) (?:input tokens|in the messages)"
)
_QUOTE_CHARACTERS = 400
_WORTH_A_WAIT = (Kind.THROTTLED, Kind.AWAY, Kind.GATEWAY_TIMEOUT)


@dataclass(slots=True)
class EndpointResponse:
    status: int
    headers: Mapping[str, str]
    body: Any
    """The JSON value, or the text of a body that is not JSON."""


@dataclass(frozen=True, repr=False)
class Fault:
    kind: Kind
    what: str
    """What the endpoint did, in our words."""
    said: str = ""
    """The server's words, which may echo a secret. Show them only through `describe`."""
    status: int | None = None
    code: str = ""
    param: str = ""
    retry_after: float | None = None
    window: int | None = None
    prompt_tokens: int | None = None
    generated: str = ""
    """A reply that the provider threw away, and bills."""

    def describe(self, spec: ModelSpec, credentials: Credentials) -> str:
        said = " ".join(credentials.redact(self.said).split())
        said = "".join(filter(str.isprintable, said[:_QUOTE_CHARACTERS])).rstrip(".")
        wait = f" and asks to wait {self.retry_after:g} s" if self.retry_after else ""
        return f"The endpoint {spec.base_url} {self.what}{wait}{f': {said}' if said else ''}."

    def error(self, spec: ModelSpec, credentials: Credentials) -> ModelError:
        error_type, remedy = _OUTCOMES[self.kind]
        remedy = remedy.format(model=spec.model, provider=provider_of(spec))
        message = f"{self.describe(spec, credentials)} {remedy}"
        return error_type(message, status=self.status, retry_after=self.retry_after)


def classify(response: EndpointResponse) -> Fault:
    """The fault in a response that does not hold what was asked for."""
    error = _error_object(response.body)
    said = _wording(error)
    status = response.status
    if status < 300:  # A gateway that has already sent its 200 can only report in the body.
        status = _status_in_body(error, said) or status
    elif status < 400:
        said = f"a redirect to {response.headers.get('location')}, which is not followed"
    codes = [str(error.get(name) or "").lower() for name in ("code", "type")]
    kind = _kind(status, [*_finer_codes(error), *codes], said)
    return Fault(
        kind,
        f"answered {status}" if status >= 300 else "sent no usable reply",
        said,
        status,
        codes[0],
        str(error.get("param") or ""),
        _retry_after(response.headers) if kind in _WORTH_A_WAIT else None,
        _stated(error.get("n_ctx"), _STATED_WINDOW, said),
        _stated(error.get("n_prompt_tokens"), _STATED_PROMPT, said),
        str(error.get("failed_generation") or ""),
    )


def _finer_codes(error: dict[str, Any]) -> Iterator[str]:
    yield str(as_object(error.get("details")).get("error_code"))  # Anthropic
    # OpenRouter's moderation answers 403, which otherwise means that the key is refused.
    if as_object(error.get("metadata")).get("reasons") or "policy" in str(error.get("code")):
        yield "moderation"


def _kind(status: int, codes: list[str], said: str) -> Kind:
    """Go by the error code, then the status, then the wording, which changes most often."""
    if said.startswith("Request too large for"):  # Has a rate limit's code, but waiting is no use.
        return Kind.OVERFLOW
    if "scopes: api.responses" in said:  # A restricted key, which may have the right to chat.
        return Kind.NO_RESPONSES
    for code in codes:
        if code in _KIND_BY_CODE:
            return _KIND_BY_CODE[code]
    if status in _KIND_BY_STATUS:
        return _KIND_BY_STATUS[status]
    for kind, wording in _KIND_BY_WORDING.items():
        of_some = kind in (Kind.NO_IMAGES, Kind.NO_TOOLS) and _ONLY_SOME.search(said)
        if wording.search(said) and not of_some:
            return kind
    if 300 <= status < 400 or status in (404, 405):
        return Kind.NO_API
    if 400 <= status < 500 or (status < 300 and "invalid_request_error" in codes):
        return Kind.REJECTED
    return Kind.BROKEN


def _error_object(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    choice = next(iter(as_objects(body.get("choices"))), {})
    error = body.get("error") or body.get("detail") or choice.get("error") or body
    return error if isinstance(error, dict) else body | {"message": error}


def _wording(error: dict[str, Any]) -> str:
    message = error.get("message", error.get("msg", error))
    # Validation errors echo the whole request, which would seem to name every parameter.
    if findings := as_objects(as_object(message).get("detail", message)):
        return "; ".join(f"{found.get('loc')}: {found.get('msg')}" for found in findings)
    if not isinstance(message, str):
        return json.dumps(message, ensure_ascii=False)
    if message.lstrip().startswith("<"):
        title = re.search(r"<(?:title|h1)>([^<]*)", message, re.I)
        return f"an HTML page ({title[1]})" if title else "an HTML page"
    # OpenRouter keeps the words of the provider behind it here.
    return f"{message} {as_object(error.get('metadata')).get('raw') or ''}".strip()


def _status_in_body(error: dict[str, Any], said: str) -> int | None:
    for name in ("code", "status", "status_code"):
        if re.fullmatch(r"[45]\d\d", str(error.get(name))):
            return int(error[name])
    page = _GATEWAY_PAGE.search(said)
    return int(page[1]) if page else None


def _stated(field: Any, wording: re.Pattern[str], said: str) -> int | None:
    if isinstance(field, int) and field > 0:
        return field
    found = wording.search(said)
    return int(next(filter(None, found.groups()))) if found else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) * unit):
                return max(seconds, 0)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            sent = parsedate_tz(headers.get("date", ""))  # Our clock may differ from the server's.
            return max(math.ceil(mktime_tz(date) - (mktime_tz(sent) if sent else time.time())), 0)
    return None
