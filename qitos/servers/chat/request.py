"""Reads a request of OpenAI's chat API into what a run needs."""

import io
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import PIL.Image
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qitos.core import jsontext
from qitos.core.errors import UsageError
from qitos.core.limits import MAX_TAG_CHARACTERS
from qitos.core.messages import Image, message_of, normal
from qitos.core.output import Output
from qitos.core.particulars import checked_context, checked_tags
from qitos.core.tool import explain
from qitos.engine.answering import Turn
from qitos.engine.journal import fingerprint

MOST_IMAGES = 32
_FORMATS = {"PNG": "png", "JPEG": "jpg", "GIF": "gif", "WEBP": "webp"}
_Count = Annotated[int, Field(gt=0)]
_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param


def _unsupported(param: str, why: str) -> Refusal:
    return Refusal(400, "unsupported_parameter", f"{param} is not supported. {why}", param)


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _Message(_Strict):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Any = None
    tool_calls: Any = None
    function_call: Any = None


class _Named(_Strict):
    json_schema: dict[str, Any] = Field(alias="schema")


class _Format(_Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Named | None = None


class Body(_Strict):
    """Other fields are ignored, since chat clients send many."""

    model: str
    messages: list[_Message] = Field(min_length=1)
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    stop: str | list[str] | None = None
    response_format: _Format | None = None
    metadata: dict[str, Any] | None = None
    user: str | None = None
    # Ours.
    context: dict[str, Any] | None = None
    token_budget: _Count | None = None
    cost_budget: _Amount | None = None
    time_budget: _Amount | None = None


@dataclass
class Asked:
    body: Body
    fingerprint: str
    """The same for a retry, which may differ only in whether it streams."""
    task: str = ""
    conversation: list[Turn] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    output: Output | None = None
    tags: dict[str, str] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)


def _refuse_unsupported(given: dict[str, Any]) -> None:
    own_tools = "A method uses its own tools, which the server gets with --tool or --app."
    for name, choice in (("tools", "tool_choice"), ("functions", "function_call")):
        if given.get(name) and given.get(choice) != "none":
            raise _unsupported(name, own_tools)
    if given.get("n") not in (None, 1):
        raise _unsupported("n", "Send a request for each answer.")
    for name in ("logprobs", "top_logprobs", "logit_bias"):
        if given.get(name):
            raise _unsupported(name, "An answer comes from many calls.")
    if given.get("audio") or given.get("modalities") not in (None, [], ["text"]):
        raise _unsupported("audio" if given.get("audio") else "modalities", "Answers are text.")


def _image(part: dict[str, Any], files: dict[str, bytes], where: str) -> str:
    """Adds it to the run's files, and returns the label that stands for it in the text."""
    if len(files) == MOST_IMAGES:
        raise Refusal(400, "too_many_images", f"At most {MOST_IMAGES} images, please.", where)
    try:
        data = normal({"role": "user", "content": [part]})["images"][0].data
        with PIL.Image.open(io.BytesIO(data), formats=list(_FORMATS)) as picture:
            name = f"image-{len(files) + 1:02}.{_FORMATS.get(str(picture.format), 'jpg')}"
            picture.verify()
    except (UsageError, OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        message = (
            "An image must be a PNG, JPEG, GIF or WebP in a base64 data: URL. None is fetched."
        )
        raise Refusal(400, "invalid_image", message, where) from None
    files[name] = data
    return str(Image("", name))


def _text(content: Any, files: dict[str, bytes], where: str) -> str:
    texts = []
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        match part:
            case str(text) | {"type": "text", "text": str(text)} | {"refusal": str(text)}:
                texts.append(text)
            case {"type": "image_url"}:
                texts.append(_image(part, files, where))
            case _:
                raise Refusal(400, "unsupported_content", "Content is text or images.", where)
    return str(message_of("user", *texts)["content"])


def _output(wanted: _Format | None) -> Output | None:
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return Output.of({"type": "object"})
    if wanted.json_schema is None:
        raise UsageError("response_format needs its json_schema.")
    return Output.of(wanted.json_schema.json_schema)


def _tags(body: Body) -> dict[str, str]:
    """Clients send metadata by themselves, so what is no tag as it stands is bent or left out."""
    given = ({"user": body.user} if body.user else {}) | (body.metadata or {})
    return checked_tags(
        {
            re.sub(r"[^\w.:/-]", "_", key)[:64]: value[:MAX_TAG_CHARACTERS]
            for key, value in given.items()
            if key and isinstance(value, str)
        }
    )


def read_request(content: bytes) -> Asked:
    try:
        given = jsontext.loads(content, allow_nan=False)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise Refusal(400, "invalid_json", "The body must be a JSON object.")
    try:
        body = Body.model_validate(given)
    except ValidationError as error:
        param = ".".join(map(str, error.errors()[0]["loc"]))
        raise Refusal(400, "invalid_value", explain(error)[:1000], param) from None
    _refuse_unsupported(given)
    same = fingerprint({name: one for name, one in given.items() if not name.startswith("stream")})
    asked = Asked(body, same, output=_output(body.response_format), tags=_tags(body))
    asked.context = checked_context(body.context or {})
    for number, said in enumerate(body.messages):
        where = f"messages[{number}]"
        if said.role in ("tool", "function") or said.tool_calls or said.function_call:
            raise Refusal(400, "unsupported_content", "Tool calls are not supported.", where)
        role: Any = "system" if said.role == "developer" else said.role
        if (text := _text(said.content, asked.files, where)).strip() or role == "user":
            asked.conversation.append(Turn(role=role, text=text))
    spoken = [n for n, turn in enumerate(asked.conversation) if turn.role != "system"]
    last = asked.conversation.pop(spoken[-1]) if spoken else None
    if not (last and last.role == "user" and last.text.strip()):
        message = "The last message must be the user's, and not be empty."
        raise Refusal(400, "invalid_value", message, "messages")
    asked.task = last.text
    return asked
