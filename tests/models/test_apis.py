"""The three APIs, against servers that keep their providers' rules."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import permutations

import pytest

from qitos.core import errors
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.kit.judging import Judgement
from qitos.recipes.magentic_one.ledger import ProgressLedger
from qitos.testing.endpoint import Raw
from support.calls import NUMBER, TOOLS, Caller, error, user
from support.providers import (
    PROVIDERS,
    THOUGHT_TOKENS,
    Anthropic,
    Chat,
    DeepSeek,
    Gemini,
    OpenRouter,
    Responses,
    calling,
)

APIS = [Chat, Responses, Anthropic]
OPENING = [{"role": "system", "content": "RULES " * 300}, user("TASK")]
TWO_CALLS = Reply(
    "Looking.",
    Usage(),
    tool_calls=[*calling("look", n=1).tool_calls, *calling("look", n=2).tool_calls],
)


def go_on(ask, messages, turns=1, result="seen"):
    """A tool loop. Each turn passes through JSON, as it does in a journal."""
    messages, usage = list(messages), Usage()
    for _ in range(turns):
        reply = ask(messages, tools=TOOLS)
        usage += reply.usage
        messages.append(json.loads(json.dumps(reply.as_message())))
        for call in reply.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return messages, usage


def thoughts_in(sent):
    return json.dumps(sent.body).count('"type": "thinking"')


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_tool_loop_breaks_no_rule_and_matches_the_bill(up, kind, stream):
    provider = up(kind, [TWO_CALLS, calling("look", n=3), "Done."])
    messages, usage = go_on(Caller(provider.model(stream=stream)), OPENING, 3)
    assert not provider.refused
    said = [one for one in messages if one["role"] == "assistant"]
    assert [one["content"] for one in said] == ["Looking.", "", "Done."]
    assert [call["function"]["arguments"] for call in said[0]["tool_calls"]] == [
        '{"n": 1}',
        '{"n": 2}',
    ]
    assert [one["role"] for one in provider.log[-1].messages] == [
        one["role"] for one in messages[:-1]
    ]
    assert replace(usage, cost=0) == provider.billed
    assert usage.reasoning_tokens == 3 * THOUGHT_TOKENS
    assert {bool(sent.body.get("stream")) for sent in provider.log} == {stream}
    if kind is Anthropic:
        assert list(map(thoughts_in, provider.log)) == [0, 1, 2]


@pytest.mark.parametrize(("first", "second"), list(permutations(PROVIDERS, 2)))
def test_a_conversation_moves_to_any_other_provider(up, first, second):
    begun, other = up(first, TWO_CALLS, name="m"), up(second, TWO_CALLS)
    messages, _ = go_on(Caller(begun.model()), OPENING, 2)
    ask = Caller(other.model())
    go_on(ask, [*messages, user("Be brief.")], 3)
    assert [sent.status for sent in other.log[-3:]] == [200] * 3
    assert len(other.refused) <= 2
    assert begun.sign()[:16] not in json.dumps([sent.body for sent in other.log])
    assert not any("ignature`" in one or "Corrupted" in one for one in other.refused)


@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_ragged_history_is_accepted(up, kind):
    def turn(*ids):
        function = {"name": "look", "arguments": '{"n": NaN}'}
        calls = [{"id": one, "type": "function", "function": function} for one in ids]
        return {"role": "assistant", "content": " ", "tool_calls": calls}

    def result(call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    odd = "functions.look:0" + "x" * 70
    history = [
        *OPENING,
        result("trimmed", "ORPHAN"),
        *(turn(odd, "unanswered"), user("EARLY"), result(odd, "FIRST")),
        *(turn(odd), result(odd, "")),
        *({"role": "assistant", "content": ""}, user("")),
    ]
    provider = up(kind, "ok")
    assert Caller(provider.model())(history, tools=TOOLS).text == "ok"
    read = " ".join(one["content"] for one in provider.log[-1].messages)
    assert read.index("ORPHAN") < read.index("FIRST") < read.index("EARLY")


@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_long_loop_reads_its_prefix_from_the_cache(up, kind):
    _, usage = go_on(Caller(up(kind, calling("look", n=1)).model()), OPENING, 30, "line " * 200)
    assert usage.cached_tokens / usage.input_tokens > 0.9


def test_a_single_question_is_not_written_to_anthropics_cache(up):
    assert Caller(up(Anthropic, "ok").model())([user("word " * 2000)]).usage.cache_write_tokens == 0


@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_compacted_conversation_goes_on(up, kind):
    provider = up(kind, calling("look", n=1))
    ask = Caller(provider.model(context_window=6000))
    go_on(ask, OPENING, 30, "line " * 200)
    assert any("compacted" in text for text in ask.warnings)
    assert len(provider.refused) == (kind is Anthropic)
    if kind is Anthropic:  # Thoughts from after a compaction are still valid.
        assert max(map(thoughts_in, provider.log[-6:])) > 1


def test_thoughts_that_the_provider_cannot_verify_cost_only_themselves(up):
    provider = up(Anthropic, calling("look", n=1))
    messages, _ = go_on(Caller(provider.model()), OPENING)
    provider.key = "another-account"
    go_on(Caller(provider.model()), messages)
    go_on(Caller(provider.model()), OPENING, 2)
    assert list(map(thoughts_in, provider.log)) == [0, 1, 0, 0, 1]


def test_interleaved_thoughts_keep_their_order(up):
    def thought(text):
        return {"type": "thinking", "thinking": text, "signature": text}

    call = {"type": "tool_use", "id": "a", "name": "look", "input": {"n": 1}}
    content = [thought("1"), {"type": "text", "text": "So.\n"}, thought("2"), call]
    provider = up(Anthropic, [Raw(200, {"content": content, "stop_reason": "tool_use"}), "ok"])
    go_on(Caller(provider.model()), OPENING, 2)
    returned = provider.log[1].body["messages"][1]["content"]
    assert returned == [*content[:3], call | {"cache_control": {"type": "ephemeral"}}]


def test_commentary_is_no_part_of_the_answer_but_goes_back(up):
    def said(text, phase):
        return {"type": "message", "phase": phase, "content": [{"text": text}]}

    output = [said("I will count.", "commentary"), said("4", "final_answer")]
    provider = up(Responses, [Raw(200, {"output": output}), "ok"])
    ask = Caller(provider.model())
    reply = ask()
    ask([user("Hi"), reply.as_message(), user("Sure?")])
    assert reply.text == "4"
    phases = [item.get("phase") for item in provider.log[1].body["input"]]
    assert phases == [None, "commentary", "final_answer", None]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", APIS)
def test_truncation_stops_and_headers(up, kind, stream):
    provider = up(kind, [Reply("ha", Usage(), truncated=True), "a\nEND b"])
    ask = Caller(provider.model(stream=stream, max_tokens=5))
    assert ask(request_id="run/1").truncated
    assert ask(stop=("\nEND", "\n")).text == "a"
    assert (provider.log[0].role, provider.log[0].request_id) == ("direct", "run/1")
    assert not provider.refused


@pytest.mark.parametrize(("written", "truncated"), [(19, False), (20, True)])
def test_a_completed_response_that_used_up_its_tokens_is_truncated(up, written, truncated):
    output = [{"type": "message", "content": [{"text": "The capital"}]}]
    usage = {"input_tokens": 46, "output_tokens": written}
    provider = up(Responses, [Raw(200, {"status": "completed", "output": output, "usage": usage})])
    assert Caller(provider.model(max_tokens=20))().truncated is truncated


class TestStrictSchemas:
    @pytest.mark.parametrize("kind", APIS)
    def test_closed_where_nothing_is_optional(self, up, kind):
        optional = {
            "type": "function",
            "function": {"name": "o", "parameters": NUMBER | {"required": []}},
        }
        provider = up(kind, "{}")
        Caller(provider.model())(schema=NUMBER, tools=[*TOOLS, optional])
        [request] = provider.script.requests
        assert request.schema == NUMBER | {"additionalProperties": False}
        assert [bool(tool["function"].get("strict")) for tool in request.tools] == [True, False]
        assert request.tools[1]["function"]["parameters"] == optional["function"]["parameters"]

    @pytest.mark.parametrize(
        "field",
        [
            {},
            {"type": "object"},
            {"type": "object", "additionalProperties": {"type": "string"}},
            {"type": "array"},
            {"type": "string", "pattern": "^a"},
            {"type": "array", "items": NUMBER | {"required": []}},
        ],
    )
    def test_others_are_sent_as_they_are(self, up, field):
        schema, provider = NUMBER | {"properties": {"n": field}}, up(Chat, "{}")
        Caller(provider.model())(schema=schema)
        sent = provider.log[0].body["response_format"]["json_schema"]
        assert sent == {"name": "reply", "schema": schema}

    def test_anthropic_is_told_bounds_in_words(self, up):
        provider = up(Anthropic, "{}")
        Caller(provider.model())(
            schema=NUMBER | {"properties": {"n": {"type": "integer", "minimum": 0}}}
        )
        sent = provider.log[0].body["output_config"]["format"]["schema"]
        assert sent["properties"]["n"] == {"type": "integer", "description": "(minimum: 0)"}

    @pytest.mark.parametrize("kind", APIS)
    @pytest.mark.parametrize("reply", [ProgressLedger, Judgement])
    def test_our_own_replies_are_strict(self, up, kind, reply):
        provider = up(kind, "{}")
        Caller(provider.model())(schema=reply.model_json_schema())
        assert provider.script.requests[0].schema["additionalProperties"] is False
        assert not provider.refused

    @pytest.mark.parametrize("kind", APIS)
    def test_a_refusal_steps_down_for_good(self, up, kind):
        provider = up(kind, [error(400, "This model does not support strict tools."), "a", "b"])
        ask = Caller(provider.model())
        assert [ask(tools=TOOLS).text for _ in "ab"] == ["a", "b"]
        assert ['"strict": true' in json.dumps(one.body) for one in provider.log] == [1, 0, 0]


class TestEffort:
    @pytest.mark.parametrize(
        ("kind", "effort", "fields"),
        [
            (Chat, "high", {"reasoning_effort": "high"}),
            (Responses, "none", {"reasoning": {"effort": "none"}}),
            (Anthropic, "none", {"thinking": {"type": "disabled"}}),
            (
                Anthropic,
                "minimal",
                {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
            ),
        ],
    )
    def test_reaches_each_api(self, up, kind, effort, fields):
        provider = up(kind, "ok")
        Caller(provider.model(reasoning_effort=effort))()
        assert fields.items() <= provider.log[0].body.items()
        assert not provider.refused

    def test_an_older_claude_gets_a_budget_within_its_cap(self, up):
        foreign, _ = go_on(Caller(up(Chat, TWO_CALLS).model()), OPENING)
        provider = up(Anthropic, TWO_CALLS, older=True, max_tokens=8192)
        ask = Caller(provider.model(reasoning_effort="max"))
        go_on(ask, foreign, 2)
        answered = [sent.body for sent in provider.log if sent.status == 200]
        assert [body["max_tokens"] for body in answered] == [8192, 8192]
        budget = {"type": "enabled", "budget_tokens": 6144}
        assert [body.get("thinking") for body in answered] == [None, budget]

    def test_a_model_without_it_warns_and_a_wrong_level_fails(self, up):
        refusal = error(400, code="unsupported_parameter", param="reasoning.effort")
        ask = Caller(up(Responses, [refusal, "ok"]).model(reasoning_effort="low"))
        assert ask().text == "ok"
        assert "refuses reasoning_effort low" in ask.warnings[0]
        said = "Unsupported value: 'max'. Supported values are: 'low' and 'high'."
        wrong = up(Chat, error(400, said, param="reasoning_effort"))
        with pytest.raises(errors.RequestRejected, match="'low' and 'high'"):
            Caller(wrong.model(reasoning_effort="max"))()

    def test_anthropic_takes_no_temperature(self, up):
        provider = up(Anthropic, "ok")
        ask = Caller(provider.model(temperature=0.3))
        ask()
        assert not provider.refused
        assert "refuses temperature 0.3" in ask.warnings[0]


class TestTheBill:
    @pytest.mark.parametrize(
        ("stated", "counted"),
        [
            ({"total_tokens": 5030}, (20, 5010, 0, 5000)),
            ({"completion_tokens_details": {"reasoning_tokens": 5000}}, (20, 5010, 0, 5000)),
            ({"total_tokens": 30, "reasoning_tokens": 99, "cached_tokens": 99}, (20, 10, 20, 10)),
            ({"total_tokens": 3, "prompt_tokens_details": {"cached_tokens": -1}}, (20, 10, 0, 0)),
            ({"prompt_tokens_details": None, "cost": "free"}, (20, 10, 0, 0)),
        ],
    )
    def test_counts_are_whole_and_consistent(self, up, stated, counted):
        usage = {"prompt_tokens": 20, "completion_tokens": 10} | stated
        body = {"choices": [{"message": {"content": "4"}}], "usage": usage}
        got = Caller(up(Chat, Raw(200, body)).model())().usage
        assert (
            got.input_tokens,
            got.output_tokens,
            got.cached_tokens,
            got.reasoning_tokens,
        ) == counted
        assert got.cost is None

    def test_cached_tokens_have_their_own_prices(self, up):
        counts = {"cache_read_input_tokens": 95_000, "cache_creation_input_tokens": 4000}
        usage = counts | {"input_tokens": 1000, "output_tokens": 100}
        reply = Raw(200, {"content": [{"type": "text", "text": "4"}], "usage": usage})
        price = {"input": 3, "cached_input": 0.3, "cache_write": 3.75, "output": 15}
        got = Caller(up(Anthropic, reply).model(price=price))().usage
        assert got.input_tokens == 100_000
        assert got.cost == pytest.approx((3000 + 28_500 + 15_000 + 1500) / 1e6)

    def test_a_stated_cost_counts_unless_the_user_has_a_price(self, up):
        provider = up(OpenRouter, "ok")
        assert Caller(provider.model())().usage.cost == provider.cost
        assert Caller(provider.model(price={"input": 0, "output": 0}))().usage.cost == 0

    def test_a_billed_failure_counts_with_the_reply_that_follows(self, up):
        usage = {"input_tokens": 700, "output_tokens": 300}
        failed = {"status": "failed", "error": {"code": "server_error"}, "usage": usage}
        provider = up(Responses, [Raw(200, failed), "ok"])
        got = Caller(provider.model(price={"input": 1, "output": 1}))().usage
        assert (got.calls, got.tokens) == (2, provider.billed.tokens + 1000)
        assert got.cost == pytest.approx(got.tokens / 1e6)


class TestListening:
    @pytest.mark.parametrize("kind", [Gemini, DeepSeek, Responses, Anthropic])
    def test_the_text_comes_in_pieces_without_thoughts_or_calls(self, up, kind):
        ask = Caller(up(kind, TWO_CALLS).model(), listening=True)
        assert ask(tools=TOOLS).text == "Looking."
        assert ask.heard == ["Look", "ing."]

    @pytest.mark.parametrize(
        ("kind", "events"),
        [
            (Chat, [{"choices": [{"delta": {"content": "half"}}]}]),
            (Responses, [{"type": "response.output_text.delta", "delta": "half"}]),
            (Anthropic, [{"type": "content_block_start", "content_block": {"text": "half"}}]),
        ],
    )
    @pytest.mark.parametrize(
        "ending",
        [
            [],
            [{"type": "error", "error": {"type": "overloaded_error"}}],
            [{"type": "error", "code": "server_error", "message": "Oops"}],
        ],
    )
    def test_a_broken_stream_starts_again(self, up, kind, events, ending):
        broken = Raw(200, "".join(f"data: {json.dumps(one)}\n\n" for one in events + ending))
        ask = Caller(up(kind, [error(503), broken, "full"]).model(), listening=True)
        assert ask().text == "full"
        assert ask.heard == ["half", None, "fu", "ll"]

    def test_a_server_that_does_not_stream_is_heard_once(self, up):
        whole = Raw(200, {"choices": [{"message": {"content": "whole"}}]})
        refusal = error(400, "Your organization must be verified to stream.", param="stream")
        ask = Caller(up(Chat, [whole, refusal, "again"]).model(), listening=True)
        assert [ask().text, ask().text] == ask.heard == ["whole", "again"]

    def test_the_listener_ends_with_the_reply(self, up):
        ask = Caller(up(Responses, "a\nEND b").model(), listening=True)
        ask(stop=("\nEND",))
        assert ask.heard[-2:] == [None, "a"]

    def test_space_around_the_reply_is_no_reason_to_start_again(self, up):
        output = [{"type": "message", "content": [{"text": "\nParis"}]}]
        events = [
            {"type": "response.output_text.delta", "delta": "Paris"},
            {"type": "response.completed", "response": {"output": output}},
        ]
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        stream = Raw(200, body)
        ask = Caller(up(Responses, [stream]).model(), listening=True)
        ask()
        assert ask.heard == ["Paris"]

    def test_half_a_character_is_held_back(self, up):
        deltas = [{"delta": {"content": "a\ud83d"}}, {"delta": {"content": "\ude00"}}]
        lines = [*(json.dumps({"choices": [one]}) for one in deltas), "[DONE]"]
        ask = Caller(up(Chat, Raw(200, "".join(f"data: {one}\n\n" for one in lines))).model(), True)
        ask()
        assert ask.heard == ["a", "😀"]


PROCESS = """
import sys
from qitos.models import OpenAICompatibleModel

def ask(url, key):
    assert OpenAICompatibleModel("m", url, key)([{"role": "user", "content": "Hi"}]) == "ok"

ask(*sys.argv[1:3])
ask(*sys.argv[3:])
assert not {"anthropic", "openai", "PIL"} & sys.modules.keys()
"""


def test_a_call_loads_no_sdk_and_ignores_anthropics_variables(up, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "PROFILE", "BASE_URL"):
        monkeypatch.setenv(f"ANTHROPIC_{name}", "ambient")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: ambient")
    monkeypatch.setenv("all_proxy", "socks://127.0.0.1:1")
    chat, claude = up(Chat, "ok"), up(Anthropic, "ok")
    arguments = [chat.url, chat.key, f"{claude.url}/messages", claude.key]
    command = [sys.executable, "-W", "error", "-c", PROCESS, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    assert "ambient" not in str(claude.log[0].headers)
