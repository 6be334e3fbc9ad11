"""Settings, requests and replies of the endpoint client."""

import json
import math
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from time import time

import pytest

from qitos.core import errors
from qitos.core.cancel import CancelToken
from qitos.core.limits import MAX_REPLY_BYTES
from qitos.core.model import CallControl, ModelRequest, ModelSpec, Reply
from qitos.core.usage import Usage
from qitos.models import Credentials, OpenAICompatibleModel, WrongAddress
from qitos.testing.endpoint import Delayed, Drop, Raw, ScriptedEndpoint

KEY = "sk-secret-0123456789"
SCHEMA = {"type": "object", "properties": {"facts": {"type": "array"}}}


class SkippedWaits(CancelToken):
    def __init__(self):
        super().__init__()
        self.waits = []

    def sleep(self, seconds):
        self.waits.append(seconds)
        self.check()


class Session:
    """A model at a scripted endpoint. It is the call's gate too, and notes all it is told."""

    def __init__(self, endpoint, **settings):
        self.endpoint, self.log = endpoint, endpoint.log
        # What a process learns goes by URL and name, and ports get reused.
        self.model = OpenAICompatibleModel(uuid.uuid4().hex, endpoint.url, **settings)
        self.cancel = SkippedWaits()
        self.reports = {"retry": [], "warning": []}
        self.steps, self.back_offs = [], []

    def acquire(self, tokens, cancel):
        self.steps.append("acquire")
        return "pass"

    def release(self, ticket, extra_tokens, back_off=None):
        self.steps.append("release")
        self.back_offs.append(back_off)

    def report(self, kind, message):
        self.reports[kind].append(message)

    def before_send(self):
        self.steps.append("before_send")

    def ask(self, messages=None, *, role="direct", bulk=False, **fields):
        control = CallControl(self.cancel, self, self.before_send, self.report, bulk)
        return self.model.complete(ModelRequest(role, messages or [user("Hi")], **fields), control)


@pytest.fixture
def serve():
    endpoints = []

    def start(replies, **settings):
        endpoints.append(ScriptedEndpoint({"*": replies}).__enter__())
        return Session(endpoints[-1], **settings)

    yield start
    for endpoint in endpoints:
        endpoint.__exit__()


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def error(status, message="", headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def completion(message, finish="stop", **fields):
    return Raw(200, {"choices": [{"message": message, "finish_reason": finish}], **fields})


def events(*deltas, end="data: [DONE]\r\n\r\n"):
    lines = [f"data: {json.dumps({'choices': [{'delta': delta}]})}\r\n\r\n" for delta in deltas]
    return Raw(200, f": ping\r\n\r\n{''.join(lines)}{end}", {"Content-Type": "text/event-stream"})


def unseen_model(**settings):
    with ScriptedEndpoint({}) as gone:
        return OpenAICompatibleModel("m", f"{gone.url}/{uuid.uuid4().hex}", **settings)


class TestSettings:
    def test_fall_back_on_the_environment(self, monkeypatch):
        with ScriptedEndpoint({"direct": "4"}) as endpoint:
            monkeypatch.setenv("QITOS_MODEL", "small")
            monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url + "/")
            monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
            assert OpenAICompatibleModel()([user("2+2")]) == "4"
        assert endpoint.log[0].model == "small"
        assert endpoint.log[0].headers["Authorization"] == f"Bearer {KEY}"

    @pytest.mark.parametrize(
        ("arguments", "named"),
        [
            ({"model": None}, "QITOS_MODEL"),
            ({"base_url": None}, "OPENAI_API_KEY"),
            ({"base_url": "localhost:11434"}, "base_url"),
            ({"base_url": f"http://me:{KEY}@localhost/v1"}, "password"),
            ({"max_tokens": 0}, "max_tokens"),
            ({"temprature": 1}, "temprature"),
            ({"api_key": f"{KEY}\nX: y"}, "API key"),
            ({"extra_headers": {"X Team": KEY}}, "extra_headers"),
            ({"extra_headers": {"X-Team": f"{KEY}é"}}, "X-Team"),
            ({"header_names": ["X-Team"]}, "X-Team"),
        ],
    )
    def test_bad_ones_are_named(self, arguments, named):
        with pytest.raises(errors.UsageError, match=named) as caught:
            OpenAICompatibleModel(**{"model": "m", "base_url": "http://localhost/v1"} | arguments)
        assert KEY not in str(caught.value)

    def test_reach_the_request_and_secrets_stay_out_of_the_spec(self, serve):
        session = serve(
            "ok",
            api_key=KEY,
            temperature=0.5,
            max_tokens=9,
            extra_body={"enable_thinking": False},
            extra_headers={"X-Team": "team-secret"},
        )
        session.ask(temperature=0, stop=("\n",), schema=SCHEMA, request_id="run/1", role="é\r\n%")
        model, sent = session.model, session.log[0]
        assert sent.body == {
            "model": model.spec.model,
            "messages": [user("Hi")],
            "temperature": 0,
            "max_tokens": 9,
            "stop": ["\n"],
            "enable_thinking": False,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "schema": SCHEMA},
            },
        }
        assert (sent.role, sent.headers["X-Client-Request-Id"]) == ("é\r\n%", "run/1")
        assert sent.headers["X-Team"] == "team-secret"
        assert model.spec.header_names == ("X-Team",)
        assert "secret" not in f"{model!r} {vars(model)} {model.spec.model_dump_json()}"

    def test_list_models(self):
        with ScriptedEndpoint({}, models=["a", "b"]) as endpoint:
            assert OpenAICompatibleModel("m", endpoint.url).list_models() == ["a", "b"]
            with pytest.raises(WrongAddress, match="ends in /v1"):
                OpenAICompatibleModel("m", endpoint.url.removesuffix("/v1")).list_models()
        locked = ScriptedEndpoint({}, models=error(401))
        with locked, pytest.raises(errors.AuthenticationFailed):
            OpenAICompatibleModel("m", locked.url).list_models()
        with pytest.raises(errors.EndpointUnavailable, match="--base-url"):
            unseen_model().list_models()

    def test_strict_templates_get_messages_that_they_accept(self, serve):
        session = serve("ok")
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": '}}
        result = {"role": "tool", "tool_call_id": "1", "content": "Error"}
        messages = [
            {"role": "system", "content": "A"},
            {"role": "system", "content": "B"},
            user("C") | {"name": "ann"},
            user("D\ud800"),
            assistant(None, tool_calls=[call]),
            result | {"name": "f"},
            {"role": "system", "content": "E"},
        ]
        before = json.dumps(messages)
        session.ask(messages)
        assert session.log[0].messages == [
            {"role": "system", "content": "A\n\nB"},
            user("C\n\nD?"),
            assistant("", tool_calls=[call | {"function": {"name": "f", "arguments": "{}"}}]),
            result,
            user("E"),
        ]
        assert json.dumps(messages) == before


class TestReplies:
    @pytest.mark.parametrize("stream", [False, True])
    def test_text_tool_calls_usage_and_cost(self, serve, stream):
        calls = [
            {"id": name, "name": "add", "arguments": json.dumps({"text": name * 40})}
            for name in "ab"
        ]
        reply = Reply("é" * 50, Usage(1, 1000, 500, 0.002), tool_calls=calls)
        session = serve(reply, stream=stream, price={"input": 1, "output": 2})
        tools = [{"type": "function", "function": {"name": "add"}}]
        assert session.ask(tools=tools) == reply
        assert session.log[0].body["tools"] == tools
        assert session.log[0].body.get("stream", False) is stream

    def test_an_answer_in_reasoning_content_is_used_with_a_warning(self, serve):
        session = serve(completion({"content": None, "reasoning_content": "4"}))
        assert session.ask().text == "4"
        assert "reasoning_content" in session.reports["warning"][0]

    def test_reasoning_cut_short_is_no_answer_but_is_paid_for(self, serve):
        usage = {"prompt_tokens": 5, "completion_tokens": 99}
        session = serve(completion({"content": None, "reasoning": "Hm"}, "length", usage=usage))
        assert session.ask() == Reply("", Usage(1, 5, 99, None), truncated=True)

    @pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0, "completion_tokens": 0}, "?"])
    def test_missing_usage_is_estimated(self, serve, usage):
        got = serve(completion({"content": "x" * 400}, usage=usage)).ask().usage
        assert got.estimated
        assert got.input_tokens > 0
        assert 90 < got.output_tokens < 110

    def test_loose_shapes(self, serve):
        call = {"function": {"name": "f", "arguments": {"a": 1}}}
        message = {"content": [{"type": "text", "text": "a\udc00"}], "tool_calls": [call]}
        reply = serve(completion(message)).ask()
        assert reply.text == "a\ufffd"
        assert reply.tool_calls[0]["arguments"] == '{"a": 1}'
        assert reply.tool_calls[0]["id"]

    def test_a_stream_that_breaks_off_is_never_the_answer(self, serve):
        session = serve(
            [
                events({"content": "half"}, end=""),
                events({"content": "half"}, end='data: {"error": {"code": 503}}\n\n'),
                events({"content": "\ud83d"}, {"content": "\ude00"}),
            ],
            stream=True,
        )
        assert session.ask().text == "😀"

    @pytest.mark.parametrize("stream", [False, True])
    def test_an_oversized_reply_is_refused(self, serve, stream):
        half = {"content": "x" * (MAX_REPLY_BYTES // 2 + 1)}
        session = serve(events(half, half) if stream else half["content"] * 2)
        with pytest.raises(errors.TooLarge, match="max_tokens"):
            session.ask()
        assert session.steps == ["acquire", "before_send", "release"]

    def test_nothing_is_sent_once_the_lease_has_run_out(self, serve):
        session = serve("ok")
        leases = iter([0, math.inf])  # As if the process were paused just after its last check.
        session.before_send = lambda: setattr(session.cancel, "leased_until", next(leases))
        session.report = lambda *said: setattr(session.cancel, "leased_until", math.inf)
        assert session.ask().text == "ok"
        assert (session.steps.count("acquire"), len(session.log)) == (2, 1)

    def test_the_framing_of_a_stream_does_not_count_as_size(self, serve):
        padded = {"content": "x", "padding": "p" * (MAX_REPLY_BYTES // 2)}
        assert serve(events(padded, padded, padded)).ask().text == "xxx"


class TestDialects:
    def test_max_tokens_is_renamed_for_good(self, serve):
        refusal = error(400, code="unsupported_parameter", param="max_tokens")
        session = serve([refusal, "a", "b"], max_tokens=7)
        session.ask()
        twin = OpenAICompatibleModel.from_spec(session.model.spec, Credentials())
        assert twin([user("Hi")]) == "b"
        assert [sent.body.get("max_completion_tokens") for sent in session.log] == [None, 7, 7]
        assert "max_tokens" not in session.log[2].body

    def test_a_dropped_temperature_is_reported_on_each_call_that_wanted_one(self, serve):
        session = serve([error(400, code="unsupported_value", param="temperature"), *"abc"])
        session.ask(temperature=0.7)
        session.ask(temperature=0.2)
        session.ask()
        assert ["temperature" in sent.body for sent in session.log] == [True, False, False, False]
        assert ["temperature" in text for text in session.reports["warning"]] == [True, True]

    def test_response_format_steps_down(self, serve):
        detail = [{"loc": ["body", "response_format"], "msg": "Extra", "input": "temperature only"}]
        refusals = [error(400, "json_schema is unavailable"), Raw(422, {"detail": detail})]
        session = serve([*refusals, "{}", "{}"], temperature=1)
        session.ask(schema=SCHEMA)
        session.ask(schema=SCHEMA)
        formats = [sent.body.get("response_format", {}).get("type") for sent in session.log]
        assert formats == ["json_schema", "json_object", None, None]
        assert "JSON" in session.log[1].messages[-1]["content"]
        assert session.log[3].body["temperature"] == 1

    def test_streams_when_it_must(self, serve):
        session = serve(
            [
                error(400, "This model only support stream mode, please enable the stream"),
                error(400, "Unrecognized request argument supplied: stream_options"),
                "ok",
            ]
        )
        assert session.ask().text == "ok"
        assert session.log[2].body["stream"]
        assert "stream_options" not in session.log[2].body

    def test_refused_stop_sequences_are_applied_here(self, serve):
        session = serve([error(400, code="unsupported_parameter", param="stop"), "a\nEND b"])
        assert session.ask(stop=("\nEND",)).text == "a"

    def test_a_refused_system_message_joins_the_task(self, serve):
        session = serve([error(400, "System role not supported"), "ok"])
        session.ask([{"role": "system", "content": "A"}, user("B")])
        assert session.log[1].messages == [user("A\n\nB")]

    @pytest.mark.parametrize(
        ("refusal", "settings"),
        [
            (error(400, "Expected <= 2", param="temperature"), {"temperature": 9}),
            (error(400, "max_tokens: only 4096 are supported"), {"max_tokens": 9999}),
            (error(400, "Unsupported", param="temperature"), {"extra_body": {"temperature": 1}}),
            (error(400, "stream must be true"), {"extra_body": {"stream": False}}),
        ],
    )
    def test_other_refusals_are_final(self, serve, refusal, settings):
        session = serve(refusal, **settings)
        with pytest.raises(errors.RequestRejected):
            session.ask()
        assert len(session.log) == 1


def long_history(turns=40):
    messages = [{"role": "system", "content": "RULES"}, user("TASK")]
    for turn in map(str, range(turns)):
        call = {"id": turn, "type": "function", "function": {"name": "f", "arguments": "{}"}}
        messages.append(assistant("", tool_calls=[call]))
        messages.append({"role": "tool", "tool_call_id": turn, "content": f"{turn} " + "x" * 800})
    return messages


class TestContextWindow:
    @pytest.mark.parametrize(
        "refusal",
        [
            error(400, type="exceed_context_size_error", n_prompt_tokens=10700, n_ctx=2048),
            error(500, "the request exceeds the available context size, try increasing it"),
            error(400, "Please reduce it.", code="context_length_exceeded"),
            Raw(400, {"object": "error", "message": "This model's maximum context length is 2048"}),
            error(400, "prompt is too long: 10700 tokens > 2048 maximum"),
            Raw(422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 2048."}),
            error(429, "Request too large for m: Limit 2048", code="rate_limit_exceeded"),
            error(200, "Input length exceeds the model's context window", code=400),
            Raw(413, "<html><title>413 Request Entity Too Large</title></html>"),
        ],
    )
    def test_history_is_compacted_and_the_window_remembered(self, serve, refusal):
        session = serve(lambda request: refusal if len(request.text) > 2048 * 3 else "ok")
        history = long_history()
        assert session.ask(history).text == "ok"
        sizes = [len(json.dumps(sent.messages)) for sent in session.log]
        assert sizes == sorted(set(sizes), reverse=True)
        system, task, *turns = session.log[-1].messages
        assert system == history[0]
        assert task["content"].startswith("TASK")
        assert turns[0]["role"] == "assistant"
        latest = history[-len(turns) :]
        assert turns[::2] == latest[::2]
        assert turns[-1] == latest[-1]

        session.ask(history)
        assert len(session.log) == len(sizes) + 1
        assert sum("compacted" in text for text in session.reports["warning"]) == 2

    def test_old_tool_output_goes_before_any_turn_and_the_start_stays_the_same(self, serve):
        session = serve("ok", context_window=8000)
        for length in (40, 41):
            session.ask(long_history(length))
        first, second = (sent.messages for sent in session.log)
        assert first[2::2] == long_history()[2::2]
        left_out = ["left out" in one["content"] for one in first[3::2]]
        assert left_out == sorted(left_out, reverse=True)
        assert 10 < left_out.count(False) < 40
        assert second[: len(first)] == first
        assert "Old tool output goes first" in session.reports["warning"][0]

    def test_a_configured_window_cuts_the_middle_of_a_long_message(self, serve):
        session = serve("ok", context_window=1000)
        session.ask([{"role": "system", "content": "RULES"}, user(f"START{'語' * 50_000}END")])
        [sent] = session.log
        assert sent.messages[0]["content"] == "RULES"
        assert sent.messages[1]["content"].startswith("START")
        assert sent.messages[1]["content"].endswith("END")
        assert 600 < sent.input_tokens <= 750

    def test_max_tokens_yields_to_a_prompt_that_fits(self, serve):
        said = (
            "This model's maximum context length is 6048 tokens. However, you requested "
            "9568 tokens (568 in the messages, 9000 in the completion)."
        )
        session = serve([error(400, said), "ok"], max_tokens=9000)
        session.ask([user("x" * 2000)])
        assert session.log[1].messages == session.log[0].messages
        assert 5000 < session.log[1].body["max_tokens"] <= 6048 - 568

    def test_a_prompt_that_never_fits_is_an_error_and_teaches_nothing(self, serve):
        refusal = error(400, "Too long", code="context_length_exceeded")
        session = serve(lambda request: refusal if request.role == "direct" else "ok")
        with pytest.raises(errors.ContextOverflow, match="Too long"):
            session.ask(long_history())
        assert len({json.dumps(sent.body) for sent in session.log}) == len(session.log) < 12
        session.ask(long_history(), role="other")
        assert session.log[-1].messages == long_history()

    def test_a_silently_dropped_prompt_is_reported(self, serve):
        session = serve(Reply("ok", Usage(1, 2048, 1)))
        session.ask([user("word " * 2000)])
        assert not session.reports["warning"]
        session.ask([user("word " * 8000)])
        assert "context_window" in session.reports["warning"][0]


class TestFaults:
    @pytest.mark.parametrize(
        ("fault", "cause"),
        [
            (error(503, "Loading model", type="unavailable_error"), "Loading model"),
            (error(500, "Oops"), "500"),
            (Drop(), "dropped"),
            (error(200, "Slow down", code=429), "429"),
            (error(429, "Per-minute quota exceeded", code="rate_limit_exceeded"), "429"),
            (Raw(200, "<html><title>502 Bad Gateway</title></html>"), "502"),
            (Raw(200, "<!doctype html><p>Welcome"), "HTML"),
            (Raw(200, {"choices": None}), "no usable reply"),
            (Raw(200, '"a bare string"'), "no usable reply"),
            (Raw(200, '{"choices": [{"mess'), "no usable reply"),
            (Raw(200, b"\xff\x00"), "no usable reply"),
            (completion({"content": "half"}, "error"), "no usable reply"),
        ],
    )
    def test_passing_ones_are_retried_as_the_same_call(self, serve, fault, cause):
        session = serve([fault, "ok"])
        assert session.ask().text == "ok"
        [report] = session.reports["retry"]
        assert cause in report
        assert session.log[0].request_id == session.log[1].request_id != ""
        assert session.steps == ["acquire", "before_send", "release"] * 2

    @pytest.mark.parametrize(
        ("fault", "expected"),
        [
            (error(401, "No"), errors.AuthenticationFailed),
            (Raw(403, "Forbidden"), errors.AuthenticationFailed),
            (error(429, "Rate limit", code="insufficient_quota"), errors.OutOfCredit),
            (error(402), errors.OutOfCredit),
            (error(200, "Pay", code=402), errors.OutOfCredit),
            (error(403, "No access", code="model_not_found"), errors.UnknownModel),
            (error(404, 'model "x" not found, try pulling it first'), errors.UnknownModel),
            (Raw(404, {"message": "The model `x` does not exist."}), errors.UnknownModel),
            (Raw(404, {"detail": "Not Found"}), WrongAddress),
            (Raw(307, "", {"Location": "/v1/chat/completions"}), WrongAddress),
            (error(429, headers={"Retry-After": "86400"}), errors.RateLimited),
            (error(400, "x" * 1_000_000), errors.RequestRejected),
            (completion({"content": None, "refusal": "No."}), errors.RequestRejected),
        ],
    )
    def test_final_ones_are_not(self, serve, fault, expected):
        session = serve(fault)
        with pytest.raises(expected) as caught:
            session.ask(bulk=True)
        assert type(caught.value) is expected
        assert len(str(caught.value)) < 700
        assert len(session.log) == 1
        assert session.back_offs == [None]

    @pytest.mark.parametrize(
        ("headers", "least", "most"),
        [
            (lambda: {"Retry-After": "2"}, 2, 2),
            (lambda: {"Retry-After": "2", "retry-after-ms": "1500"}, 1.5, 1.5),
            (lambda: {"Retry-After": formatdate(time() + 60, usegmt=True)}, 30, 60),
            (lambda: {"Retry-After": "nan"}, 0.1, 0.2),
        ],
    )
    def test_a_429_makes_everyone_back_off(self, serve, headers, least, most):
        session = serve([error(429, headers=headers()), "ok"])
        session.ask()
        assert least <= session.back_offs[0] <= most
        assert session.back_offs[1] is None
        assert session.cancel.waits == session.back_offs[:1]

    def test_retries_end_after_retry_for(self, serve):
        session = serve(error(503), retry_for=0.05)
        session.cancel = CancelToken()
        with pytest.raises(errors.EndpointUnavailable, match="503"):
            session.ask()
        assert len(session.log) == 2

    def test_patience_outlasts_an_outage_but_not_a_broken_server(self, serve):
        session = serve([error(502), Drop(), error(429)] * 5 + ["ok"], retry_for=0)
        assert session.ask(bulk=True).text == "ok"
        assert 2.5 <= max(session.cancel.waits) <= 5

        broken = serve(error(500))
        with pytest.raises(errors.EndpointUnavailable, match="500"):
            broken.ask(bulk=True)
        assert len(broken.log) == 6

    def test_an_address_that_never_worked_fails_soon(self):
        cancel = SkippedWaits()
        with pytest.raises(errors.EndpointUnavailable, match=r"refused.*--base-url"):
            unseen_model().complete(ModelRequest("direct", [user("Hi")]), CallControl(cancel))
        assert sum(cancel.waits) < 2

    def test_a_restart_is_waited_for(self, serve):
        session = serve("ok")
        session.ask()
        session.endpoint.__exit__()

        def restart_late(kind, message):
            if len(session.cancel.waits) == 10:
                session.endpoint.__enter__()

        session.report = restart_late
        assert session.ask().text == "ok"

    def test_a_url_that_cannot_be_sent(self, serve):
        model = OpenAICompatibleModel("m", serve("ok").endpoint.url + "\x01/v1")
        with pytest.raises(WrongAddress, match="not a valid URL"):
            model([user("Hi")])

    def test_https_to_a_plain_server(self, serve):
        session = serve("ok")
        session.model = OpenAICompatibleModel("m", session.endpoint.url.replace("http", "https"))
        with pytest.raises(errors.EndpointUnavailable, match="--base-url"):
            session.ask()

    def test_a_request_has_a_deadline(self, serve):
        session = serve(Delayed(60, "late"), timeout=0.05, retry_for=0)
        with pytest.raises(errors.EndpointUnavailable, match="timed out"):
            session.ask(bulk=True)

    def test_echoed_secrets_are_hidden(self, serve):
        echo = f"{'x' * 390}{KEY}", f"got Bearer {KEY} and {json.dumps('team/secret<1>')}"
        session = serve(
            [error(500, echo[0]), error(401, echo[1])],
            api_key=KEY,
            extra_headers={"X-Team": "Token team/secret<1>"},
        )
        with pytest.raises(errors.AuthenticationFailed, match=r"got Bearer \[hidden\]") as caught:
            session.ask()
        assert "secret" not in f"{caught.value.to_json()} {session.reports}"
        assert caught.value.__context__ is None


class TestControl:
    def test_a_spent_budget_sends_nothing_and_frees_the_gate(self, serve):
        def spent():
            raise errors.BudgetExceeded("Spent.")

        session = serve("ok")
        session.before_send = spent
        with pytest.raises(errors.BudgetExceeded):
            session.ask()
        assert (session.log, session.steps) == ([], ["acquire", "release"])

    def test_cancelling_hangs_up(self, serve):
        def cancel_and_stall(request):
            session.cancel.cancel(errors.Cancelled())
            return Delayed(600, "late")

        session = serve(cancel_and_stall)
        with pytest.raises(errors.Cancelled):
            session.ask()
        while session.log[0].ended is None:
            threading.Event().wait(0.005)
        assert session.log[0].hung_up
        assert session.steps[-1] == "release"

    def test_cancelling_ends_a_back_off(self, serve):
        session = serve(error(429, headers={"Retry-After": "119"}))
        session.cancel = CancelToken()
        stop = threading.Timer(0.02, session.cancel.cancel, [errors.Cancelled()])
        session.report = lambda kind, message: stop.start()
        with pytest.raises(errors.Cancelled):
            session.ask()
        assert len(session.log) == 1

    def test_hundreds_of_calls_are_open_at_once(self, serve):
        everyone = threading.Barrier(200, timeout=60)
        session = serve(lambda request: str(everyone.wait()))
        with ThreadPoolExecutor(200) as pool:
            texts = set(pool.map(lambda _: session.model([user("Hi")]), range(200)))
        assert len(texts) == session.endpoint.max_in_flight == 200

    def test_models_of_one_endpoint_share_max_in_flight(self, serve):
        session = serve(Delayed(0.01, "ok"), max_in_flight=2)

        def call(_):
            return OpenAICompatibleModel.from_spec(session.model.spec, Credentials())([user("Hi")])

        with ThreadPoolExecutor(12) as pool:
            assert list(pool.map(call, range(12))) == ["ok"] * 12
        assert session.endpoint.max_in_flight <= 2


PROCESS = """
import atexit, os, sys, threading
from qitos.core.model import ModelRequest, CallControl, ModelSpec
from qitos.models import Credentials, OpenAICompatibleModel, warm_up

model = OpenAICompatibleModel.from_spec(ModelSpec.model_validate_json(sys.argv[1]), Credentials())
assert "aiohttp" not in sys.modules
warm_up()
assert "aiohttp" in sys.modules

def ask(role):
    return model.complete(ModelRequest(role, [{"role": "user", "content": "Hi"}]), CallControl())

ask("before")
if os.fork() == 0:
    ask("child")
    sys.exit()
assert os.wait()[1] == 0
ask("after")
threading.Thread(target=ask, args=["open"], daemon=True).start()
atexit.register(ask, "exit")
"""


def test_a_process_loads_late_ignores_the_environment_forks_and_exits_quietly(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: ambient")
    flags = ["-W", "error", "-W", "ignore:This process:DeprecationWarning"]
    with ScriptedEndpoint({"*": "ok", "open": Delayed(600, "late")}) as endpoint:
        spec = ModelSpec(model="m", base_url=endpoint.url, timeout=30, retry_for=0)
        command = [sys.executable, *flags, "-c", PROCESS, spec.model_dump_json()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    assert {sent.role for sent in endpoint.log} >= {"before", "child", "after", "exit"}
    for sent in endpoint.log:
        assert "Authorization" not in sent.headers
        assert "ambient" not in str(sent.headers)
