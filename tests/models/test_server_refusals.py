"""What providers refuse or garble: the request is adapted, or the error names the cause."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import PIL.Image
import pytest

from qitos.core import errors
from qitos.core.messages import Image, message_of
from qitos.core.model import ModelRequest
from qitos.core.text import without_thinking
from qitos.models import OpenAICompatibleModel, WrongAddress
from qitos.testing import ScriptedEndpoint, inline_runtime
from qitos.testing.endpoint import Drop, Raw
from support.calls import NUMBER, TOOLS, Caller, error, user
from support.cli import invoke
from support.providers import Anthropic, Chat, Gemini, Responses

STOP = ("\nObservation:",)
USAGE = {"prompt_tokens": 100, "completion_tokens": 900}
MODERATED = error(403, "Your input was flagged", code=403, metadata={"reasons": ["violence"]})
PROHIBITED = Raw(200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]})
ONLY_RESPONSES = error(
    404, "This model is only supported in v1/responses and not in v1/chat/completions."
)


def chat(**message):
    return Raw(200, {"choices": [{"message": message, "finish_reason": "stop"}], "usage": USAGE})


def in_text():
    return ModelRequest("direct", [user("Call tools in text.")], stop=STOP)


def test_the_test_servers_do_refuse_what_the_sdks_do_not_know(up):
    for kind in (Chat, Responses, Anthropic):
        with pytest.raises(errors.RequestRejected, match="top_k: Extra inputs"):
            Caller(up(kind, "ok").model(extra_body={"top_k": 1}))()


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        error(400, "registry.ollama.ai/library/gemma:2b does not support tools"),
        error(500, "tools param requires --jinja flag"),
        error(404, "No endpoints found that support tool use. Try disabling it."),
        error(400, "`tool calling` is not supported with this model"),
        error(400, "Function calling is not enabled for models/gemma-3-27b-it"),
        error(400, "Unsupported parameter: 'tools' is not supported with this model."),
        error(400, "UnsupportedParamsError: ollama does not support parameters: ['tools']"),
        Raw(422, {"detail": [{"loc": ["body", "tools"], "msg": "Extra inputs are not permitted"}]}),
        error(400, "Unrecognized request arguments supplied: seed, tools"),
        error(400, 'Invalid JSON payload received. Unknown name "tools": Cannot find field.'),
        error(400, "Additional properties are not allowed ('tools' was unexpected)"),
        error(400, "Tool use is not available for this model"),
        error(501, "tools not implemented"),
    ],
)
class TestRefusedTools:
    def test_auto_steps_down_for_good(self, up, refusal):
        provider = up(Chat, [refusal, "Action: a\nObservation: made up", "b"])
        ask = Caller(provider.model())
        texts = [ask(tools=TOOLS, without_tools=in_text, request_id=one).text for one in "12"]
        assert texts == ["Action: a", "b"]
        sent = [(one.request_id, "tools" in one.body, "stop" in one.body) for one in provider.log]
        assert sent == [("1", True, False), ("1", False, True), ("2", False, True)]
        [warning] = set(ask.warnings)
        assert "refuses native tool calls" in warning

    @pytest.mark.parametrize(("setting", "other"), [(True, in_text), ("auto", None)])
    def test_otherwise_the_error_says_so(self, up, refusal, setting, other):
        provider = up(Chat, refusal)
        with pytest.raises(errors.RequestRejected, match="takes no native tool calls"):
            Caller(provider.model(native_tools=setting))(tools=TOOLS, without_tools=other)
        assert len(provider.log) == 1


def with_everything(ask):
    picture = io.BytesIO()
    PIL.Image.new("RGB", (9, 9)).save(picture, "PNG")
    asked = message_of("user", "Look.", Image.of(picture.getvalue(), "a.png"))
    return ask([asked], tools=TOOLS, without_tools=in_text)


@pytest.mark.parametrize(
    "replies",
    [
        [error(400, "Invalid image: only supported formats are png and jpeg")],
        [error(400, "This model does not support images smaller than 28 pixels")],
        [error(400, "Parallel tool calls are not supported")],
        [error(400, "Invalid 'tools[0].function.description': string too long.")],
        [error(500, "Unknown error while reasoning")],
        [error(400, "This revision is not supported")],
        [error(400, "messages[2].content must be a string")] * 2,
        [error(400, "thinking.budget_tokens: only values above 1024")] * 2,
    ],
)
def test_an_error_of_one_request_takes_nothing_from_the_next(up, replies):
    provider = up(Chat, [*replies, "ok", "ok"])
    ask = Caller(provider.model(reasoning_effort="high"))
    with suppress(errors.RequestRejected):
        with_everything(ask)
    assert with_everything(ask).text == "ok"
    assert provider.log[-1].body == provider.log[0].body


def test_tools_that_are_refused_in_other_words_are_taught_in_text(up):
    provider = up(Chat, [error(400, "Invalid 'tools': array too long."), "Action: a"])
    assert Caller(provider.model())(tools=TOOLS, without_tools=in_text).text == "Action: a"


def test_tools_that_are_refused_only_in_a_stream_stay(up):
    provider = up(Chat, [error(400, "This model doesn't support tool use in streaming mode."), "a"])
    Caller(provider.model(stream=True))(tools=TOOLS, without_tools=in_text)
    assert provider.log[1].body.keys() & {"tools", "stream"} == {"tools"}


def test_a_plain_request_whose_reply_groq_threw_away_is_sent_again(up):
    said = "Tool choice is none, but model called a tool"
    garbled = error(400, said, code="tool_use_failed", failed_generation="x" * 4000)
    provider = up(Chat, [garbled, "ok", *[garbled] * 3])
    reply = Caller(provider.model())()
    assert reply.text == "ok"
    assert reply.usage.output_tokens > 1000
    with pytest.raises(errors.RequestRejected, match=said):
        Caller(provider.model(), bulk=True)()
    assert len(provider.log) == 5


CALL = '<tool_call>\n{"name": "look", "arguments": {"n": "```</tool_call>"}}\n</tool_call>'
ARGUMENTS = '{"n": "```</tool_call>"}'
PLAIN_CALL = '<tool_call>{"name": "look", "arguments": {}}</tool_call>'


@pytest.mark.parametrize(
    ("text", "left", "arguments"),
    [
        (f"Let me `look`.\n{CALL}\n{CALL}", "Let me `look`.", [ARGUMENTS] * 2),
        (f"<think>{PLAIN_CALL}</think>{CALL}", f"<think>{PLAIN_CALL}</think>", [ARGUMENTS]),
        (PLAIN_CALL.removesuffix("</tool_call>"), "", ["{}"]),
        ('<tool_call>{"name": "look", oops}</tool_call>', "", ['{"name": "look", oops}']),
        (f"Like so:\n```xml\n{PLAIN_CALL}\n```", None, []),
        (f"Write `{PLAIN_CALL}`.", None, []),
        ('<tool_call>{"n": 1}</tool_call>', None, []),
    ],
)
def test_a_call_left_in_the_text_is_the_call(up, text, left, arguments):
    ask = Caller(up(Chat, text).model())
    reply = ask(tools=TOOLS)
    assert reply.text == (text if left is None else left)
    assert [call["arguments"] for call in reply.tool_calls] == arguments
    assert len({call["id"] for call in reply.tool_calls}) == len(arguments)
    assert ask().text == text


@pytest.mark.parametrize("code", ["json_validate_failed", "tool_use_failed"])
def test_a_reply_that_groq_threw_away_is_asked_again_and_paid_for(up, code):
    def read(reply):
        if not reply.text:
            raise errors.MalformedReply("It was empty.")
        return reply.text

    garbled = error(400, "Failed.", code=code, failed_generation="x" * 4000)
    provider = up(Chat, [garbled, "{}", *[garbled] * 3])
    request = ModelRequest("direct", [user("Hi")], NUMBER)
    with inline_runtime(provider.model()) as runtime:
        assert runtime.ask_until(request, read, 2) == "{}"
        with pytest.raises(errors.MalformedReply, match="by try 2"):
            runtime.ask_until(request, read, 2)
    assert Caller(provider.model())(tools=TOOLS).usage.output_tokens > 900


class TestThoughts:
    @pytest.mark.parametrize(
        "fragment",
        [chat(content="<think>I will write"), chat(content=None, reasoning_content="I will write")],
    )
    def test_cut_by_a_stop_they_are_asked_again_and_paid_for(self, up, fragment):
        whole = "<think>I write\nObservation: then.</think>Action: a"
        provider = up(Chat, [fragment, chat(content=f"{whole}\nObservation: b"), "c"])
        ask = Caller(provider.model())
        reply = ask(stop=STOP)
        assert (reply.text, reply.usage.tokens) == (whole, 2000)
        ask(stop=STOP)
        assert ["stop" in sent.body for sent in provider.log] == [True, False, False]

    def test_a_model_whose_template_opens_them_gets_no_stop(self, up):
        provider = up(Chat, "Hm.</think>4")
        for _ in range(2):
            Caller(provider.model())(stop=STOP)
        assert ["stop" in sent.body for sent in provider.log] == [True, False]

    @pytest.mark.parametrize(
        "thoughts",
        ["Let me see.", "Let's see. ", 'Is it "4"?\nIt\'s `4`', "```\nx\n```\nSo", "Hm\n", ""],
    )
    def test_they_end_at_a_lone_tag(self, thoughts):
        assert without_thinking(f"{thoughts}</think>The answer") == "The answer"

    @pytest.mark.parametrize(
        "answer",
        [
            "Split at `</think>` first.",
            "The tag </think> ends them.",
            "Use text.split('a</think>')[1].",
            '{"tag": "\\"</think>", "n": 1}',
            "```python\n# a</think>b\n```",
            "```\n</think>\n```",
            'write(text="""\na</think>b\n""")',
            "Between <think>a</think> and b.",
        ],
    )
    def test_an_answer_may_quote_the_tag(self, answer):
        assert without_thinking(answer) == answer


@pytest.mark.parametrize(
    ("kind", "fault", "expected", "named"),
    [
        (Chat, MODERATED, errors.RequestRejected, "flagged.*refuses this content"),
        (Gemini, PROHIBITED, errors.RequestRejected, "declined to answer.*PROHIBITED_CONTENT"),
        (
            Anthropic,
            Raw(200, {"content": [{"type": "text", "text": "Su"}], "stop_reason": "refusal"}),
            errors.RequestRejected,
            "declined to answer",
        ),
        (
            Responses,
            Raw(200, {"output": [{"type": "message", "content": [{"refusal": "I won't"}]}]}),
            errors.RequestRejected,
            "I won't",
        ),
        (
            Responses,
            Raw(200, {"status": "failed", "error": {"code": "bio_policy", "message": "No"}}),
            errors.RequestRejected,
            "refuses this content",
        ),
        (
            Anthropic,
            error(
                429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}
            ),
            errors.OutOfCredit,
            "out of credit",
        ),
        (
            Anthropic,
            error(400, "You have reached your specified API usage limits."),
            errors.OutOfCredit,
            "usage limits",
        ),
        (Anthropic, error(404, "model: x", type="not_found_error"), errors.UnknownModel, "--model"),
        (Anthropic, error(401), errors.AuthenticationFailed, "ANTHROPIC_API_KEY"),
        (Anthropic, Raw(404, "Not found"), WrongAddress, "ANTHROPIC_BASE_URL"),
        (Chat, ONLY_RESPONSES, WrongAddress, "Set api: responses"),
    ],
)
def test_a_final_error_names_its_cause(up, kind, fault, expected, named):
    provider = up(kind, fault)
    with pytest.raises(expected, match=named) as caught:
        Caller(provider.model(), bulk=True)()
    assert type(caught.value) is expected
    assert len(provider.log) == 1


def test_a_model_that_needs_the_responses_api_gets_it():
    class OnlyResponses(Responses):
        def error(self, status, message):
            self.refused.append(status)
            return ONLY_RESPONSES

    with OnlyResponses({"*": "ok"}) as provider:
        model = OpenAICompatibleModel(provider.name, provider.url, provider.key)
        assert [model([user("Hi")]) for _ in range(2)] == ["ok", "ok"]
    assert provider.refused == [404]


def test_a_model_that_thinks_only_in_a_stream_gets_one(up):
    said = "parameter.enable_thinking must be set to false for non-streaming calls"
    provider = up(Chat, [error(400, said), "ok"])
    assert Caller(provider.model())().text == "ok"
    assert provider.log[1].body["stream"]


def test_anthropics_own_max_tokens_yields_to_the_window(up):
    said = "input length and `max_tokens` exceed context limit: 5200 + 32000 > 30000"
    provider = up(Anthropic, [error(400, said), "ok"])
    Caller(provider.model())([user("word " * 4000)])
    assert provider.log[1].messages == provider.log[0].messages
    assert 20_000 < provider.log[1].body["max_tokens"] <= 30_000 - 5200


class TestGatewayTimeouts:
    @pytest.mark.parametrize("status", [504, 524])
    def test_one_slow_call_streams_and_then_gives_up(self, up, status):
        provider = up(Chat, Raw(status))
        with pytest.raises(errors.EndpointUnavailable, match="gateway gives up"):
            Caller(provider.model(), bulk=True)()
        streamed = [sent.body.get("stream", False) for sent in provider.log]
        assert streamed == [False, *[True] * 6]

    def test_an_outage_of_the_gateway_is_waited_out(self):
        with ScriptedEndpoint({"*": [Raw(504)] * 20 + ["ok"]}, models=Raw(504)) as endpoint:
            model = OpenAICompatibleModel("m", endpoint.url, retry_for=0)
            assert Caller(model, bulk=True)().text == "ok"

    def test_so_is_one_behind_it_that_hits_every_call(self, up):
        together = Barrier(3, timeout=60)

        def out(request):
            together.wait()
            return Raw(504)

        model = up(Chat, [out] * 45 + ["ok"] * 3).model()
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda _: Caller(model, bulk=True)().text, "abc")) == ["ok"] * 3

    def test_a_call_that_is_always_dropped_gives_up_in_bulk_too(self):
        with ScriptedEndpoint({"*": Drop()}) as endpoint:
            model = OpenAICompatibleModel("m", endpoint.url, retry_for=0)
            with pytest.raises(errors.EndpointUnavailable, match="dropped the connection"):
                Caller(model, bulk=True)()
        assert len(endpoint.log) == 6


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (MODERATED, "flagged"),
        (PROHIBITED, "PROHIBITED_CONTENT"),
        (Raw(524), "gateway gives up"),
        (Raw(200, 'data: {"choices": [{"delta": {"content": "It is"}}]}\n\n'), "inside its reply"),
    ],
)
def test_a_fault_of_one_task_costs_only_that_task(up, tmp_path, monkeypatch, fault, cause):
    monkeypatch.chdir(tmp_path)
    tasks = [{"input": f"Task {n}.", "target": "4"} for n in range(4)]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks))
    provider = up(Chat, lambda request: fault if "Task 1." in request.text else "4")
    for name, value in provider.environment.items():
        monkeypatch.setenv(name, value)
    result = invoke("eval", "tasks.json", "--method", "direct", "--scorer", "exact", "--out", "out")
    rows = list(map(json.loads, (tmp_path / "out" / "results.jsonl").read_text().splitlines()))
    assert result.exit_code == 0, result.stderr
    assert sorted(bool(row["error"]) for row in rows) == [False, False, False, True]
    assert cause in result.stderr
