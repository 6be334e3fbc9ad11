"""What the engine asks of a model, and what it gets back."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from qitos.core.cancel import CancelToken
from qitos.core.errors import ModelError, QitosError, UsageError
from qitos.core.messages import Image, Reasoning, ToolCall, message_of, normal
from qitos.core.messages import Message as Message
from qitos.core.usage import Usage, estimate_tokens

OPENAI_URL = "https://api.openai.com/v1"
ANTHROPIC_HOST = "api.anthropic.com"

Api = Literal["chat", "responses", "anthropic"]
API_PATHS: dict[Api, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/messages",
}
PACE = {"timeout", "retry_for", "stream", "max_in_flight", "rpm", "tpm", "shares_limits"}
"""The settings of a model that affect only when its replies come."""


class Price(BaseModel):
    """Per million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(default=None, ge=0)
    """For tokens read from the provider's prompt cache. Without it they cost `input`."""
    cache_write: float | None = Field(default=None, ge=0)
    """For tokens written to that cache. Without it they cost `input`."""

    def of(self, input_tokens: int, output_tokens: int, cached: int = 0, written: int = 0) -> float:
        """`cached` and `written` are parts of `input_tokens`."""
        total = input_tokens * self.input + output_tokens * self.output
        for tokens, price in ((cached, self.cached_input), (written, self.cache_write)):
            total += 0 if price is None else tokens * (price - self.input)
        return total / 1e6


class ModelSpec(BaseModel):
    """A model at an endpoint. It is stored and sent to workers, so it holds no secret."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str = Field(min_length=1)
    base_url: str = OPENAI_URL
    api: Api | None = None
    """By default it follows from the URL."""
    temperature: float | None = Field(default=None, ge=0)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    max_tokens: int | None = Field(default=None, gt=0)
    timeout: float = Field(default=600, gt=0)
    """Seconds for one whole request."""
    retry_for: float = Field(default=120, ge=0)
    """Seconds of transient faults (no connection, 5xx, 429) after which a call gives up."""
    context_window: int | None = Field(default=None, gt=0)
    stream: bool = False
    native_tools: bool | Literal["auto"] = "auto"
    """`auto` uses the API's tool calls, and steps down to text if the server refuses them."""
    vision: bool | Literal["auto"] = "auto"
    """`auto` sends images, and only their names if the model refuses them."""
    extra_body: dict[str, Any] = {}
    header_names: tuple[str, ...] = ()
    """Extra headers that the endpoint needs. Their values are credentials, and stay local."""
    max_in_flight: int | None = Field(default=None, gt=0)
    rpm: float | None = Field(default=None, gt=0)
    tpm: float | None = Field(default=None, gt=0)
    shares_limits: bool = False
    """On a cluster, count those limits together with the other such models at this URL."""
    price: Price | None = None
    code: str | None = Field(default=None, pattern=r"^[\w.]+:\w+$")
    """A user's `Model` or subclass that makes the calls, as `module:name`."""

    @model_validator(mode="before")
    @classmethod
    def _split_off_the_api(cls, fields: Any) -> Any:
        """A URL may be typed with the ending of its API, and Anthropic's without its /v1."""
        if not (isinstance(fields, dict) and isinstance(fields.get("base_url"), str)):
            return fields
        url, mark, query = fields["base_url"].strip().partition("?")
        url, api = url.rstrip("/"), fields.get("api")
        for named, ending in API_PATHS.items():
            if url.endswith(ending) and not url.endswith(f"/{ending}"):
                url, api = url.removesuffix(ending), api or named
        if api == "anthropic" or url == f"https://{ANTHROPIC_HOST}":
            url = f"{url.removesuffix('/v1')}/v1"
        elif not query and re.fullmatch(r"https://[\w-]+\.openai\.azure\.com", url):
            url += "/openai/v1"
        return fields | {"base_url": url + mark + query} | ({"api": api} if api else {})

    @field_validator("base_url")
    @classmethod
    def _plain_http_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be an http(s) URL, such as http://localhost:11434/v1")
        public = re.fullmatch(r"(api-version=[\w.-]{1,30})?", parts.query)
        if parts.username or parts.password or not public:
            raise ValueError(
                "must hold no password, and no query but api-version; use api_key or extra_headers"
            )
        return parts.geturl()

    @property
    def full_url(self) -> str:
        """With the ending that names `api`, if that is set."""
        return self.url_of(API_PATHS[self.api]) if self.api else self.base_url

    def url_of(self, path: str) -> str:
        url, mark, query = self.base_url.partition("?")
        return url + path + mark + query


@dataclass(frozen=True)
class ModelRequest:
    role: str
    """Which part of a method asks, such as `magentic.plan`. Sent as `X-Qitos-Role`."""
    messages: list[Message]
    schema: dict[str, Any] | None = None
    """The JSON Schema that the reply should follow."""
    tools: list[dict[str, Any]] | None = None
    """Native tool definitions, in OpenAI's shape."""
    temperature: float | None = None
    """Overrides the model's own setting."""
    stop: tuple[str, ...] = ()
    request_id: str = ""
    """The same on every retry and after a crash. Sent as `X-Client-Request-Id`."""
    without_tools: Callable[[], "ModelRequest"] | None = field(default=None, compare=False)
    """Makes the request to send instead if the server refuses `tools`. It teaches them in text."""

    @property
    def text(self) -> str:
        """All messages as one text."""
        return "\n".join(normal(message).get("content") or "" for message in self.messages)


@dataclass(frozen=True)
class Reply:
    text: str
    usage: Usage
    truncated: bool = False
    tool_calls: list[dict[str, str]] = field(default_factory=list)
    """Native tool calls: `id`, `name` and the raw `arguments` text of each."""
    reasoning: Reasoning | None = None
    without_tools: bool = False
    """Whether it answers the request's `without_tools`. The engine sets this."""

    def as_message(self) -> Message:
        """The model's turn, for a conversation that goes on."""
        calls = (ToolCall(one["id"], one["name"], one["arguments"]) for one in self.tool_calls)
        return message_of("assistant", *filter(None, [self.reasoning]), self.text, *calls)


class Gate(Protocol):
    """Admits requests to one endpoint within `max_in_flight`, `rpm` and `tpm`."""

    def acquire(self, tokens: int, cancel: CancelToken) -> str:
        """Wait until a request of about `tokens` may go, and return its ticket for `release`."""

    def release(self, ticket: str, extra_tokens: int, back_off: float | None = None) -> None:
        """End a request that used `extra_tokens` more than it announced (or fewer).

        `back_off` reports a 429: everyone pauses that many seconds, and concurrency halves,
        to grow again as requests succeed.
        """


class Listener(Protocol):
    """Takes a reply's text as it arrives. It is called from any thread, and must not block."""

    def write(self, text: str) -> None: ...

    def restart(self) -> None:
        """The request is sent again, so what was written no longer counts."""


def _no_blob(digest: str) -> bytes:
    raise UsageError("Outside its run an image needs its content. Make it with Image.of(content).")


@dataclass(frozen=True)
class CallControl:
    """How a run cancels, rate-limits and observes one model call."""

    cancel: CancelToken = field(default_factory=CancelToken)
    gate: Gate | None = None
    """The cluster's gate for this model. Without one the model keeps its limits by itself."""
    before_send: Callable[[], None] = lambda: None
    """Called before each request, after any waiting. Raises if it must not be sent."""
    report: Callable[[str, str], None] = lambda kind, message: None
    """Records a `retry` or a `warning` in the run."""
    bulk: bool = False
    """Retry without a time limit while the endpoint is down or throttling."""
    listener: Listener | None = None
    """Present if someone wants the reply as it is written."""
    get_blob: Callable[[str], bytes] = _no_blob

    def content_of(self, image: Image) -> bytes:
        return self.get_blob(image.digest) if image.data is None else image.data


class Model(ABC):
    spec: ModelSpec | None = None
    """How a worker reaches the same model. None for one that lives only in this process."""
    sees: bool = False
    """Whether it takes a message's `images`. If not, a note in the text stands for them."""
    takes_tools: bool = False
    """Whether it uses a request's `tools`. If not, `native_tools: auto` teaches them in text."""

    @property
    def has_price(self) -> bool:
        """Whether its replies carry their cost, as a cost budget needs."""
        return self.spec is not None and self.spec.price is not None

    @abstractmethod
    def complete(self, request: ModelRequest, control: CallControl) -> Reply:
        """Make one call, from any thread. Raises a `ModelError`."""

    def __call__(self, messages: list[Message]) -> str:
        """The reply's text. During a run the call is journaled like any other."""
        from qitos.engine.active import active_runtime

        request = ModelRequest("direct", messages)
        if current := active_runtime():
            return current.ask_until(request, lambda reply: reply.text, attempts=1, model=self)
        return self.complete(request, CallControl()).text


LLM = Model | Callable[[list[Message]], str]


def estimated_usage(request: ModelRequest, text: str) -> Usage:
    sent = request.text + (str(request.tools) if request.tools else "")
    return Usage(1, estimate_tokens(sent), estimate_tokens(text), None, estimated=True)


class _CallableModel(Model):
    def __init__(self, function: Callable[[list[Message]], str]) -> None:
        self._function = function

    def complete(self, request: ModelRequest, control: CallControl) -> Reply:
        control.before_send()
        try:
            text = self._function([dict(message) for message in request.messages])
        except QitosError:
            raise
        except Exception as error:
            raise ModelError(f"The llm raised {type(error).__name__}: {error}") from error
        if not isinstance(text, str):
            raise ModelError(f"The llm must return text, but returned {type(text).__name__}.")
        return Reply(text, estimated_usage(request, text))


def as_model(llm: LLM) -> Model:
    return llm if isinstance(llm, Model) else _CallableModel(llm)
