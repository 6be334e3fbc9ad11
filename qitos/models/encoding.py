"""Builds the body of one request, in a model's dialect and within its window."""

from dataclasses import dataclass, replace

from qitos.core.errors import ContextOverflow
from qitos.core.messages import without_images
from qitos.core.model import Api, CallControl, Message, ModelRequest, ModelSpec
from qitos.models.apis import CODECS
from qitos.models.apis.codec import Draft
from qitos.models.body import Json
from qitos.models.context_window import ContextWindow, Prompt
from qitos.models.dialect import Dialect
from qitos.models.messages import tidy
from qitos.models.pictures import shown_once, with_pictures
from qitos.models.reasoning import without_stale

_NEED_A_STREAM = ("unstreamed", "long_silence")


@dataclass(slots=True)
class Encoded:
    api: Api
    body: Json
    request: ModelRequest
    origin: str
    """Names the model as the reader of its reasoning."""
    prompt: Prompt
    warnings: list[str]
    """Each way in which the request differs from the one that was asked for."""


def encode(
    spec: ModelSpec,
    request: ModelRequest,
    control: CallControl,
    dialect: Dialect,
    window: ContextWindow,
) -> Encoded:
    api, refused, model, warnings = dialect.api(spec), dialect.refused, spec.model, []
    origin = f"{api} {model} {spec.base_url}"
    in_text = "tools" in refused or "these_tools" in refused
    if in_text and spec.native_tools == "auto" and request.without_tools:
        request = request.without_tools()
        warnings.append(f"{model} refuses native tool calls here, so it is taught them in text.")

    formats = () if request.schema is None else ("json_schema", "json_object")
    reply_format = next((name for name in formats if name not in refused), None)
    messages = request.messages
    # OpenAI refuses `json_object` unless the prompt has the word in it.
    if reply_format == "json_object" and "json" not in request.text.lower():
        messages = [*messages, {"role": "user", "content": "Reply in JSON."}]
    forgets = "reasoning" in refused or "these_thoughts" in refused
    messages = tidy(messages, "system" not in refused, None if forgets else origin)
    if has_images := any("images" in message for message in messages):
        messages = _shown(messages, spec, control, dialect, warnings)

    tools = request.tools or []
    max_tokens = spec.max_tokens or (dialect.max_tokens if api == "anthropic" else None)
    whole = Prompt.of(messages, tools, max_tokens)
    if (prompt := window.fit(whole)) is None:
        raise ContextOverflow(
            f"A prompt of about {whole.tokens} tokens cannot be cut to fit a window of "
            f"{window.size}. Raise context_window, or use a model with a larger window."
        )
    if has_images:
        prompt = replace(prompt, messages=shown_once(prompt.messages))
    temperature = spec.temperature if request.temperature is None else request.temperature
    streams = spec.stream or control.listener or not refused.isdisjoint(_NEED_A_STREAM)
    draft = Draft(
        model,
        without_stale(prompt.messages, tools) if "edited_prompts" in refused else prompt.messages,
        tools,
        request.schema,
        reply_format,
        None if "temperature" in refused else temperature,
        prompt.max_tokens,
        () if "stop" in refused else request.stop,
        None if "reasoning_effort" in refused else spec.reasoning_effort,
        bool(spec.extra_body.get("stream", streams and "stream" not in refused)),
        refused,
    )
    fields = CODECS[api].encode(draft)
    body = {name: value for name, value in fields.items() if value is not None} | spec.extra_body
    if temperature is not None and "temperature" not in body:
        warnings.append(f"{model} refuses temperature {temperature:g}, and used its own.")
    if draft.effort != spec.reasoning_effort:
        warnings.append(
            f"{model} refuses reasoning_effort {spec.reasoning_effort}, and used its own."
        )
    if prompt.shortened:
        warnings.append(
            f"Prompts of {request.role} no longer fit the context window of {model}, "
            "so they are compacted. Old tool output goes first, and then old turns."
        )
    return Encoded(api, body, request, origin, prompt, warnings)


def _shown(
    messages: list[Message],
    spec: ModelSpec,
    control: CallControl,
    dialect: Dialect,
    warnings: list[str],
) -> list[Message]:
    if spec.vision is False or (spec.vision == "auto" and "images" in dialect.refused):
        warnings.append(f"{spec.model} cannot see images, so it is told only their names.")
    elif spec.vision == "auto" and "these_images" in dialect.refused:
        warnings.append(f"{spec.model} refused a prompt's images, so it is told only their names.")
    else:
        return with_pictures(messages, control, dialect.max_images)
    return list(map(without_images, messages))
