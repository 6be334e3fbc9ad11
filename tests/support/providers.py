"""Loopback servers that keep the rules of hosted providers, as their docs and SDKs state them.

Each is a `ScriptedEndpoint`, with the same script, `log` and `requests_for`:

    with Anthropic({"react": [calling("add", a=1, b=2), "3"]}) as provider:
        llm = provider.model()              # or: qitos("orchestrate", env=provider.environment)
    assert not provider.refused

Every reply is thought about and signed, and a request that breaks a rule gets the provider's own
400, which `refused` lists. Token counts come from the request: `billed` has their sum, with what
the prompt cache would have served. A script's functions see the request in qitos's own shape.
"""

import asyncio
import base64
import hashlib
import io
import json
import re
import time
import uuid
from urllib.parse import unquote

from PIL import Image as Pillow

from qitos.core.messages import Image, ToolCall, ToolResult, message_of, normal
from qitos.core.model import ModelRequest, Reply
from qitos.core.usage import Usage
from qitos.models import OpenAICompatibleModel
from qitos.testing.endpoint import LoggedRequest, Raw, ScriptedEndpoint, _response
from qitos.testing.scripted import as_reply
from support.sdk_types import fault_in

THOUGHT = "Let me think about this for a moment."
THOUGHT_TOKENS = 50
IMAGE_TOKENS = 300


def calling(name, **arguments):
    """A script item that calls a tool. The provider gives the call its id."""
    return Reply("", Usage(), tool_calls=[{"name": name, "arguments": json.dumps(arguments)}])


class Refusal(Exception):
    pass


def demand(condition, message):
    if not condition:
        raise Refusal(message)


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def tokens_in(value):
    text, images = re.subn(r"[A-Za-z0-9+/=]{80,}", "", json.dumps(value))
    return len(text) // 4 + images * IMAGE_TOKENS


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def image_in(media_type, data):
    content = base64.b64decode(data)
    opened = Pillow.open(io.BytesIO(content))
    demand(opened.format in ("PNG", "JPEG", "GIF", "WEBP"), "unsupported image format")
    demand(media_type == Pillow.MIME[opened.format], "image does not match its media type")
    demand(len(data) <= 5 * 2**20, "image exceeds 5 MB maximum")
    demand(max(opened.size) <= 2000, "image dimensions exceed max allowed size: 2000 pixels")
    return Image.of(content)


def image_at(url):
    return image_in(*url.removeprefix("data:").split(";base64,"))


def demand_strict(schema, refused=()):
    if isinstance(schema, dict):
        if schema.get("type") == "object":
            closed = schema.get("additionalProperties") is False
            demand(closed, "Invalid schema: additionalProperties must be false")
            whole = set(schema["required"]) == set(schema["properties"])
            demand(whole, "Invalid schema: every property must be required")
        demand(not schema.keys() & refused, f"Invalid schema: {refused} are not supported")
        for name, value in schema.items():
            named = name in ("properties", "$defs")
            for one in value.values() if named else value if name == "anyOf" else [value]:
                demand_strict(one, refused)


class Provider(ScriptedEndpoint):
    name = "scripted"
    """The model that it serves."""
    path = "/chat/completions"
    key_variable = "OPENAI_API_KEY"

    def __init__(self, script, name=None, **options):
        super().__init__(script, **options)
        # What a process learns goes by URL and name, and ports get reused.
        self.name = name or f"{self.name}-{uuid.uuid4().hex[:8]}"
        self.key = f"key-{uuid.uuid4().hex}"
        self.refused = []
        self.billed = Usage()
        self._cache = set()

    @property
    def environment(self):
        """All that a command needs to use it."""
        url = {"OPENAI_BASE_URL": self.url + self.path}
        return url | {"QITOS_MODEL": self.name, self.key_variable: self.key}

    def model(self, **settings):
        return OpenAICompatibleModel(self.name, self.url + self.path, self.key, **settings)

    def sign(self, *values):
        return digest(self.key, *values)

    def error(self, status, message):
        return Raw(status, {"error": {"message": message, "type": "invalid_request_error"}})

    def has_key(self, headers):
        return headers.get("Authorization") == f"Bearer {self.key}"

    async def _handle(self, http):
        if not self.has_key(http.headers):
            return _response(self.error(401, "The key is not valid."))
        if http.path == "/v1/models":
            return _response(Raw(200, {"data": [{"id": self.name}]}))
        if http.path != f"/v1{self.path}":
            return _response(self.error(404, "Not found"))
        body = json.loads(await http.content.read())
        role, request_id = (
            unquote(http.headers[name]) for name in ("X-Qitos-Role", "X-Client-Request-Id")
        )
        record = LoggedRequest(
            role, request_id, body["model"], [], body, http.headers, time.monotonic()
        )
        self.log.append(record)
        try:
            record.messages, tools, schema = self.read(body)
            request = ModelRequest(role, record.messages, schema, tools, request_id=request_id)
            answer = await self._scripted(request, record)
        except Refusal as refusal:
            self.refused.append(str(refusal))
            answer = self.error(400, str(refusal))
        record.status, record.ended = answer.status, time.monotonic()
        return _response(answer)

    async def _scripted(self, request, record):
        item, body = self.script.next_item(request), record.body
        while callable(item):
            item = await asyncio.to_thread(item, request)
        if isinstance(item, Raw):
            return item
        reply = as_reply(item, request)
        read, cached, written = self.prompt_tokens(body)
        wrote = tokens_in([reply.text, reply.tool_calls]) + THOUGHT_TOKENS
        usage = Usage(1, read, wrote, 0, False, cached, written, THOUGHT_TOKENS)
        record.input_tokens, record.output_tokens = read, wrote
        self.billed += usage
        document = self.document(reply, usage, body)
        if not body.get("stream"):
            return Raw(200, document)
        lines = (
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}"
            for event in self.events(document)
        )
        return Raw(200, "\n\n".join([*lines, ""]), {"Content-Type": "text/event-stream"})

    def prompt_tokens(self, body):
        """In all, read from the cache, and written to it. Any prefix seen before is cached."""
        parts = [body.get("tools"), *body.get("messages", body.get("input"))]
        prefixes = [digest(parts[:end]) for end in range(2, len(parts) + 1)]
        known = max((end for end, one in enumerate(prefixes, 2) if one in self._cache), default=0)
        self._cache.update(prefixes)
        return sum(map(tokens_in, parts)), sum(map(tokens_in, parts[:known])), 0


class Chat(Provider):
    """OpenAI's own Chat Completions. The classes below add their providers' ways."""

    own_fields = ()
    """Of an assistant's message or a tool call."""

    def read(self, body):
        from openai.types.chat import completion_create_params as params

        def standard(value):
            if isinstance(value, dict):
                return {k: standard(v) for k, v in value.items() if k not in self.own_fields}
            return list(map(standard, value)) if isinstance(value, list) else value

        demand(not (fault := fault_in(standard(body), params.CompletionCreateParams)), fault)
        unanswered = []
        for before, message in zip([{}, *body["messages"]], body["messages"], strict=False):
            if message["role"] == "tool":
                said = "messages with role 'tool' must be a response to a preceding tool call"
                demand(message["tool_call_id"] in unanswered, said)
                unanswered.remove(message["tool_call_id"])
            else:
                demand(not unanswered, "must be followed by messages for each 'tool_call_id'")
                unanswered = [call["id"] for call in message.get("tool_calls", ())]
            for part in message["content"] if isinstance(message["content"], list) else ():
                if part["type"] == "image_url":
                    image_at(part["image_url"]["url"])
            self.check(message, before, body)
        named = body.get("response_format", {}).get("json_schema", {})
        for one in [named, *(tool["function"] for tool in body.get("tools", ()))]:
            if one.get("strict"):
                demand_strict(one.get("schema") or one["parameters"])
        return list(map(normal, body["messages"])), body.get("tools"), named.get("schema")

    def check(self, message, before, body):
        pass

    def call_id(self):
        return f"call_{uuid.uuid4().hex[:24]}"

    def add_own(self, message, usage):
        pass

    def document(self, reply, usage, body):
        message = {"role": "assistant", "content": reply.text or None}
        for call in reply.tool_calls:
            function = {"name": call["name"], "arguments": call["arguments"]}
            made = {"id": self.call_id(), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
        counts = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        self.add_own(message, counts)
        finish = "length" if reply.truncated else "tool_calls" if reply.tool_calls else "stop"
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": counts}

    def events(self, document):
        [choice] = document["choices"]
        message, deltas = choice["message"], []
        for detail in message.get("reasoning_details", ()):
            unsigned = {name: value for name, value in detail.items() if name != "signature"}
            pieces = [
                *(unsigned | {"text": half} for half in halves(THOUGHT)),
                detail | {"text": ""},
            ]
            deltas += [{"reasoning_details": [piece]} for piece in pieces]
        for name in ("reasoning_content", "content"):
            deltas += [{name: half} for half in halves(message.get(name) or "") if half]
        for index, call in enumerate(message.get("tool_calls", ())):
            first, second = halves(call["function"]["arguments"])
            opening = call | {"index": index, "function": call["function"] | {"arguments": first}}
            rest = {"index": index, "function": {"arguments": second}}
            deltas += [{"tool_calls": [opening]}, {"tool_calls": [rest]}]
        yield from ({"choices": [{"delta": delta}]} for delta in deltas)
        yield {"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield {"choices": [], "usage": document["usage"]}


class Gemini(Chat):
    """Signs the first call of a turn, and leaves thoughts out of `completion_tokens`."""

    own_fields = ("extra_content",)

    def error(self, status, message):
        return Raw(status, [{"error": {"code": status, "message": message}}])

    def check(self, message, before, body):
        for call in message.get("tool_calls", ())[:1]:
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            demand(signature, "Function call is missing a thought_signature in functionCall parts.")
            own = call["id"].startswith("function-call-")
            wanted = self.sign(call["id"]) if own else "skip_thought_signature_validator"
            demand(signature == wanted, "Corrupted thought signature.")

    def call_id(self):
        return f"function-call-{uuid.uuid4().int % 10**19}"

    def add_own(self, message, usage):
        for call in message.get("tool_calls", ())[:1]:
            call["extra_content"] = {"google": {"thought_signature": self.sign(call["id"])}}
        usage["completion_tokens"] -= usage.pop("completion_tokens_details")["reasoning_tokens"]


class DeepSeek(Chat):
    """Wants `reasoning_content` back, and takes no images."""

    own_fields = ("reasoning_content",)

    def check(self, message, before, body):
        demand(isinstance(message["content"], str), "unknown variant `image_url`, expected `text`")
        if message["role"] == "assistant" and body.get("tools"):
            own = message.get("tool_calls", [{}])[0].get("id", "").startswith("call_00_")
            said = "The `reasoning_content` in the thinking mode must be passed back to the API."
            thought = message.get("reasoning_content")
            demand(thought == THOUGHT if own else thought is not None, said)

    def call_id(self):
        return f"call_00_{uuid.uuid4().hex[:24]}"

    def add_own(self, message, usage):
        message["reasoning_content"] = THOUGHT
        usage["prompt_cache_hit_tokens"] = usage.pop("prompt_tokens_details")["cached_tokens"]


class Mistral(Chat):
    def check(self, message, before, body):
        follows_a_tool = (before.get("role"), message["role"]) == ("tool", "user")
        demand(not follows_a_tool, "Unexpected role 'user' after role 'tool'")
        for call in message.get("tool_calls", ()):
            said = f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
            demand(re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]), said)

    def call_id(self):
        return uuid.uuid4().hex[:9]


class OpenRouter(Chat):
    """Serves Claude: signed `reasoning_details`, a cache that needs marks, and a stated cost."""

    name = "anthropic/scripted"
    own_fields = ("reasoning_details", "cache_control")
    cost = 0.0125

    def details(self):
        signed = {"text": THOUGHT, "signature": self.sign(THOUGHT)}
        return [{"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0} | signed]

    def check(self, message, before, body):
        own = message.get("tool_calls", [{}])[0].get("id", "").startswith("toolu_or_")
        if own or "reasoning_details" in message:
            valid = message.get("reasoning_details") == self.details()
            demand(valid, "Invalid `signature` in `thinking` block")

    def call_id(self):
        return f"toolu_or_{uuid.uuid4().hex[:20]}"

    def prompt_tokens(self, body):
        parts = [body.get("tools"), *map(normal, body["messages"])]
        marks = [at for at, one in enumerate(body["messages"], 1) if "cache_control" in str(one)]
        # An image's bytes are no JSON, and its digest stands for them.
        read, cached, _ = cached_at_marks(json.loads(json.dumps(parts, default=repr)), marks, self)
        return read, cached, 0

    def add_own(self, message, usage):
        message["reasoning_details"], usage["cost"] = self.details(), self.cost


def cached_at_marks(parts, marks, provider):
    """Anthropic's cache: it is written at a mark, and read from up to 20 blocks before one."""
    demand(len(marks) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
    near = {end for mark in marks for end in range(max(mark - 19, 0), mark + 2)}
    known = max((end for end in near if digest(parts[:end]) in provider._cache), default=0)
    provider._cache.update(digest(parts[: mark + 1]) for mark in marks)
    sizes = list(map(tokens_in, parts))
    return sum(sizes), sum(sizes[:known]), sum(sizes[known : max(marks, default=-1) + 1])


class Responses(Provider):
    """OpenAI's Responses, which stores nothing here."""

    path = "/responses"

    def read(self, body):
        from openai.types.responses import response_create_params as params

        demand(not (fault := fault_in(body, params.ResponseCreateParams)), fault)
        demand(body.get("store") is False, "This organization may not store responses.")
        demand(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum")
        named = body.get("text", {}).get("format", {})
        for one in [named, *body.get("tools", ())]:
            if one.get("strict"):
                demand_strict(one.get("schema") or one["parameters"])
        messages, calls, outputs, thought = [], [], [], None
        for item in body["input"]:
            item_id, kind = item.get("id", ""), item["type"]
            if kind == "reasoning":
                valid = item.get("encrypted_content") == self.sign(item_id)
                demand(valid, f"The encrypted content for item {item_id} could not be verified.")
                thought = item_id.removeprefix("rs_")
                continue
            if item_id or (kind == "function_call" and item["call_id"].startswith("call_rs_")):
                said = f"Item {item_id} was provided without its required 'reasoning' item."
                demand(thought and item_id.endswith(thought), said)
            if kind == "function_call":
                demand(len(item["call_id"]) <= 64, "Invalid call_id: string too long.")
                calls.append(item["call_id"])
                call = ToolCall(item["call_id"], item["name"], item["arguments"])
                if messages[-1][0] != "assistant":
                    messages.append(["assistant"])
                messages[-1].append(call)
            elif kind == "function_call_output":
                outputs.append(item["call_id"])
                result = ToolResult(item["call_id"], "")
                messages.append(["tool", result, *self._parts(item["output"])])
            else:
                demand(not item_id or item.get("phase"), "The message lost its phase.")
                messages.append([item["role"], *self._parts(item["content"])])
        demand(sorted(calls) == sorted(outputs), "No tool output found for function call.")
        tools = [{"type": "function", "function": one} for one in body.get("tools", ())]
        return [message_of(*one) for one in messages], tools or None, named.get("schema")

    def _parts(self, content):
        if isinstance(content, str):
            return [content]
        return [part["text"] if "text" in part else image_at(part["image_url"]) for part in content]

    def document(self, reply, usage, body):
        turn = uuid.uuid4().hex[:12]
        output = [{"type": "reasoning", "id": f"rs_{turn}", "summary": []}]
        if "reasoning.encrypted_content" in body.get("include", ()):
            output[0]["encrypted_content"] = self.sign(f"rs_{turn}")
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            phase = "commentary" if reply.tool_calls else "final_answer"
            said = {"role": "assistant", "status": "completed", "content": content, "phase": phase}
            output.append({"type": "message", "id": f"msg_{turn}"} | said)
        for at, call in enumerate(reply.tool_calls):
            ids = {"id": f"fc_{at}_{turn}", "call_id": f"call_rs_{at}{turn}"}
            made = {"name": call["name"], "arguments": call["arguments"]}
            output.append({"type": "function_call"} | ids | made)
        return {
            "status": "incomplete" if reply.truncated else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.truncated else None,
            "error": None,
            "output": output,
            "usage": {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens},
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.tokens,
            },
        }

    def events(self, document):
        yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
        for item in document["output"]:
            yield {"type": "response.output_item.added", "item": {"type": item["type"]}}
            for part in item.get("content", ()):
                for half in halves(part["text"]):
                    yield {"type": "response.output_text.delta", "delta": half}
            for half in halves(item["arguments"]) if "arguments" in item else ():
                yield {"type": "response.function_call_arguments.delta", "delta": half}
            yield {"type": "response.output_item.done", "item": item}
        yield {"type": f"response.{document['status']}", "response": document}


class Anthropic(Provider):
    """A thought is bound to all that came before it. With `older`, it is not, but a model that
    is told to think takes only a budget, and then wants the last tool call's thoughts back."""

    name = "claude-scripted"
    path = "/messages"
    key_variable = "ANTHROPIC_API_KEY"

    def __init__(self, script, name=None, *, older=False, max_tokens=128_000, **options):
        super().__init__(script, name, **options)
        self.older, self.max_tokens = older, max_tokens

    @property
    def environment(self):
        url = {"ANTHROPIC_BASE_URL": self.url.removesuffix("/v1")}
        return url | {"QITOS_MODEL": self.name, self.key_variable: self.key}

    def has_key(self, headers):
        keyed = headers.get("x-api-key") == self.key or super().has_key(headers)
        return keyed and "anthropic-version" in headers

    def error(self, status, message):
        kind = {401: "authentication", 404: "not_found"}.get(status, "invalid_request")
        return Raw(
            status, {"type": "error", "error": {"type": f"{kind}_error", "message": message}}
        )

    def _blocks(self, body):
        """The prompt's blocks in order, without their marks, and where the marks were."""
        turns = (
            block | {"by": one["role"]} for one in body["messages"] for block in one["content"]
        )
        blocks = [*body.get("tools", ()), *body.get("system", ()), *turns]
        marks = [at for at, block in enumerate(blocks) if "cache_control" in block]
        return [{k: v for k, v in one.items() if k != "cache_control"} for one in blocks], marks

    def _signature(self, before):
        said = [block for block in before if "thinking" not in block.get("type", "")]
        return self.sign() + ("" if self.older else self.sign(said))

    def prompt_tokens(self, body):
        return cached_at_marks(*self._blocks(body), self)

    def read(self, body):
        from anthropic.types import message_create_params as params

        demand(not (fault := fault_in(body, params.MessageCreateParams)), fault)
        asked, most = body["max_tokens"], self.max_tokens
        said = f"max_tokens: {asked} > {most}, which is the maximum allowed number of output tokens"
        demand(asked <= most, said)
        self._check_thinking(body)
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        strict = [tool["input_schema"] for tool in body.get("tools", ()) if tool.get("strict")]
        for one in [schema, *strict]:
            demand_strict(one, {"minimum", "maximum", "maxItems"})
        system = [message_of("system", *self._parts(body["system"]))] if "system" in body else []
        tools = [
            {"type": "function", "function": tool | {"parameters": tool["input_schema"]}}
            for tool in body.get("tools", ())
        ]
        return system + self._messages(body["messages"]), tools or None, schema

    def _check_thinking(self, body):
        thinking, (blocks, _) = body.get("thinking", {}), self._blocks(body)
        if self.older:
            demand(thinking.get("type") != "adaptive", "adaptive thinking is not supported")
            effort = "effort" in body.get("output_config", {})
            demand(not effort, "This model does not support the effort parameter.")
        if thinking.get("type") == "enabled":
            demand(1024 <= thinking["budget_tokens"] < body["max_tokens"], "Bad budget_tokens.")
            for turn in body["messages"][-2:-1]:
                kinds = [block["type"] for block in turn["content"]]
                said = "Expected `thinking` or `redacted_thinking`, but found `tool_use`."
                demand("tool_use" not in kinds or kinds[0] == "thinking", said)
        for at, block in enumerate(blocks):
            if block.get("type") == "thinking":
                said = "Invalid `signature` in `thinking` block"
                ours = block["signature"].startswith(self.sign())
                demand(ours and block["thinking"] == THOUGHT, said)
                bound = block["signature"] == self._signature(blocks[:at])
                demand(bound, f"{said}. The block is bound to a different conversation.")
                redacted = {"type": "redacted_thinking", "data": self.sign(), "by": "assistant"}
                demand(blocks[at + 1] == redacted, "`thinking` blocks cannot be modified.")

    def _messages(self, turns):
        messages, unanswered, ids = [], [], set()
        demand(turns and turns[-1]["role"] == "user", "The last message must be the user's.")
        for turn in turns:
            blocks = turn["content"]
            demand(blocks, "all messages must have non-empty content")
            results = [block for block in blocks if block["type"] == "tool_result"]
            answered = [block.get("tool_use_id") for block in blocks[: len(results)]]
            said = "`tool_use` ids were found without `tool_result` blocks immediately after"
            demand(set(answered) == set(unanswered), said)
            unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for call_id in unanswered:
                demand(re.fullmatch(r"[a-zA-Z0-9_-]+", call_id), "tool_use.id: bad pattern")
                demand(call_id not in ids, "`tool_use` ids must be unique")
                ids.add(call_id)
            for result in results:
                parts = self._parts(result.get("content", ()))
                messages.append(message_of("tool", ToolResult(result["tool_use_id"], ""), *parts))
            if rest := blocks[len(results) :]:
                messages.append(message_of(turn["role"], *self._parts(rest)))
        return messages

    def _parts(self, blocks):
        for block in blocks:
            if block["type"] == "text":
                demand(
                    block["text"].strip(), "text content blocks must contain non-whitespace text"
                )
                yield block["text"]
            elif block["type"] == "image":
                yield image_in(block["source"]["media_type"], block["source"]["data"])
            elif block["type"] == "tool_use":
                yield ToolCall(block["id"], block["name"], json.dumps(block["input"]))

    def document(self, reply, usage, body):
        signature = self._signature(self._blocks(body)[0])
        content = [
            {"type": "thinking", "thinking": THOUGHT, "signature": signature},
            {"type": "redacted_thinking", "data": self.sign()},
            *([{"type": "text", "text": reply.text}] if reply.text else ()),
        ]
        for call in reply.tool_calls:
            made = {"name": call["name"], "input": json.loads(call["arguments"])}
            content.append({"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:24]}"} | made)
        stop = "max_tokens" if reply.truncated else "tool_use" if reply.tool_calls else "end_turn"
        counts = {
            "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }
        return {"type": "message", "content": content, "stop_reason": stop, "usage": counts}

    def events(self, document):
        usage = document["usage"]
        started = usage | {"output_tokens": 1, "output_tokens_details": None}
        yield {"type": "message_start", "message": {"content": [], "usage": started}}
        yield {"type": "ping"}
        for index, block in enumerate(document["content"]):
            pieces = {
                name: block[name] for name in ("text", "thinking", "signature") if name in block
            }
            opening = block | dict.fromkeys(pieces, "")
            if "input" in block:
                pieces, opening = (
                    {"partial_json": json.dumps(block["input"])},
                    block | {"input": {}},
                )
            yield {"type": "content_block_start", "index": index, "content_block": opening}
            for name, whole in pieces.items():
                kind = "input_json_delta" if name == "partial_json" else f"{name}_delta"
                for piece in [whole] if name == "signature" else halves(whole):
                    delta = {"type": kind, name: piece}
                    yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ended = {name: value if "output" in name else None for name, value in usage.items()}
        delta = {"stop_reason": document["stop_reason"]}
        yield {"type": "message_delta", "delta": delta, "usage": ended}
        yield {"type": "message_stop"}


PROVIDERS = [Chat, Gemini, DeepSeek, Mistral, OpenRouter, Responses, Anthropic]
