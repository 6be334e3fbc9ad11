"""`qitos serve`, as a process, through the stock `openai` client."""

import asyncio
import base64
import io
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import aiohttp
import openai
import PIL.Image
import pytest

from apps.product import Invoice
from qitos import Client
from qitos.core.errors import AuthenticationFailed
from qitos.recipes.methods import METHODS
from qitos.testing import ScriptedEndpoint
from qitos.testing.scripted import Delayed
from support.agreeable import reply_to
from support.cli import refusal
from support.processes import Command, eventually, is_alive

HELLO = [{"role": "user", "content": "hello"}]
KEY = {"Idempotency-Key": "order/7"}
TOKEN = "0123456789abcdef"


def client_of(server, **options):
    url = eventually(lambda: server.stdout.strip() or (server.process.poll() and server.stderr))
    return openai.OpenAI(base_url=url, **{"api_key": "none", "max_retries": 0} | options)


@pytest.fixture
def api(start):
    with ExitStack() as stack:

        def launch(*flags, **options):
            launch.server = start("serve", "--port", 0, *flags, **options)
            return stack.enter_context(client_of(launch.server, api_key=TOKEN))

        yield launch


@pytest.fixture(scope="module")
def shared(tmp_path_factory, loopback_only):
    """One server, for the tests that leave it be."""

    def teller(request):
        return f"Final Answer: {request.text[-3:]}" if request.messages[2:] else "Action: balance()"

    script = {"output": {"customer": "c", "total": 2}, "agent": teller, "*": reply_to}
    folder = tmp_path_factory.mktemp("serve")
    with ScriptedEndpoint(script) as endpoint:
        flags = ["--model", "m", "--base-url", endpoint.url, "--app", "apps.product"]
        flags += ["--set", "proposer_count=2", "--tag", "via=serve", "--token-budget", 90_000]
        env = {"QITOS_HOME": str(folder)}
        with (
            Command("serve", "--port", 0, *flags, cwd=folder, env=env) as server,
            client_of(server) as client,
        ):
            yield client, endpoint, folder


def picture(colour):
    PIL.Image.new("RGB", (8, 8), colour).save(content := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def test_every_method_answers_with_the_whole_runs_usage(shared):
    client, endpoint, _ = shared
    assert {one.id for one in client.models.list()} == {*METHODS, "teller", "scribe"}
    assert client.models.retrieve("Magentic_One").id == "magentic-one"
    for method in METHODS:
        before = len(endpoint.log)
        raw = client.chat.completions.with_raw_response.create(model=method, messages=HELLO)
        reply, paid = raw.parse(), endpoint.log[before:]
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("42", "stop")
        assert reply.usage.prompt_tokens == sum(one.input_tokens for one in paid)
        assert (reply.qitos["calls"], raw.headers["X-Qitos-Run-Id"]) == (len(paid), reply.id)
        assert method != "moa" or len(paid) == 3


def test_a_conversation_its_images_and_its_settings_reach_the_model(shared, monkeypatch):
    client, endpoint, home = shared
    pictures = [picture((n, 0, 0)) for n in range(9)]
    messages = [
        {"role": "developer", "content": "Be terse."},
        {"role": "user", "content": [{"type": "text", "text": "Look:"}, *pictures]},
        {"role": "assistant", "content": "Red."},
        {"role": "user", "content": "Sure?"},
    ]
    given = {"temperature": 0.25, "max_tokens": 99, "stop": "2", "user": "u", "top_p": 0.5}
    reply = client.chat.completions.create(
        model="direct", messages=messages, metadata={"via": "me", "k 1": "v", "n": {}}, **given
    )
    sent = endpoint.log[-1].body
    assert (reply.choices[0].message.content, sent["temperature"]) == ("4", 0.25)
    assert 99 in (sent.get("max_tokens"), sent.get("max_completion_tokens"))
    text = json.dumps(sent["messages"])
    assert text.count("data:image/png") == 9
    said = ["Be terse.", "Look:", "Red.", "Sure?"]
    assert sorted(said, key=text.index) == said
    monkeypatch.setenv("QITOS_HOME", str(home))
    with Client() as own:
        [run] = own.runs(tags={"user": "u"})
    assert (run.run_id, run.tags) == (reply.id, {"user": "u", "k_1": "v", "via": "serve"})


def test_an_apps_agent_gets_the_context_and_an_answer_its_type(shared):
    chat = shared[0].chat.completions
    context = {"context": {"tenant": "tenant-b"}}
    reply = chat.create(model="teller", messages=HELLO, extra_body=context)
    assert reply.choices[0].message.content == "220"
    reply = chat.parse(model="moa", messages=HELLO, response_format=Invoice)
    assert reply.choices[0].message.parsed == Invoice(customer="c", total=2)


def test_a_request_can_only_lower_a_budget(shared, monkeypatch):
    client, _, home = shared
    monkeypatch.setenv("QITOS_HOME", str(home))
    for asked, limit, why in ((1, 1, "length"), (10**9, 90_000, "stop")):
        extra = {"token_budget": asked}
        reply = client.chat.completions.create(model="moa", messages=HELLO, extra_body=extra)
        with Client() as own:
            budget = own._service.find(reply.id).record.spec.budget
        assert (budget.max_tokens, budget.max_seconds) == (limit, 3600)
        assert reply.choices[0].finish_reason == why


def saying(content, role="user"):
    return {"messages": [{"role": role, "content": content}]}


def formatted(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@pytest.mark.parametrize(
    ("given", "status", "code"),
    [
        ({"model": "gpt-4"}, 404, "model_not_found"),
        ({"messages": []}, 400, "invalid_value"),
        (saying(" "), 400, "invalid_value"),
        (saying("hi", "assistant"), 400, "invalid_value"),
        (saying("hi", "tool"), 400, "unsupported_content"),
        (saying([{"type": "input_audio"}]), 400, "unsupported_content"),
        (
            saying([{"type": "image_url", "image_url": "http://127.0.0.1:1/a"}]),
            400,
            "invalid_image",
        ),
        (saying([{"type": "image_url", "image_url": "data:x;base64,aGk="}]), 400, "invalid_image"),
        (saying([picture("red")] * 33), 400, "too_many_images"),
        (saying("x" * 2**21), 413, "request_too_large"),
        (saying("x" * 2**25), 413, "request_too_large"),
        ({"tools": [{"type": "function"}]}, 400, "unsupported_parameter"),
        ({"n": 2}, 400, "unsupported_parameter"),
        ({"temperature": "hot"}, 400, "invalid_value"),
        ({"token_budget": -1}, 400, "invalid_value"),
        ({"cost_budget": 1}, 400, "usage"),
        (formatted({"type": "dict"}), 400, "usage"),
    ],
    ids=lambda one: str(one)[:40],
)
def test_a_bad_request_gets_an_openai_error_and_costs_nothing(shared, given, status, code):
    client, endpoint, _ = shared
    before = len(endpoint.log)
    with pytest.raises(openai.APIStatusError) as raised:
        client.chat.completions.create(model="direct", messages=HELLO, extra_body=given)
    error = raised.value
    assert (error.status_code, error.code, error.type) == (status, code, "invalid_request_error")
    assert len(endpoint.log) == before


def test_access_is_guarded(api, serve):
    serve({"direct": "ok"})
    client = api(env={"QITOS_SERVE_TOKEN": TOKEN})
    assert client.models.list().data
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    for foreign in ({"Host": "evil.test"}, {"Origin": "http://evil.test"}):
        with pytest.raises(openai.PermissionDeniedError):
            client.models.list(extra_headers=foreign)
    with pytest.raises(openai.APIStatusError, match="application/json"):
        client.chat.completions.create(
            model="direct", messages=HELLO, extra_headers={"Content-Type": "text/plain"}
        )
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions"):
        client.embeddings.create(model="direct", input="x")
    assert TOKEN not in api.server.stderr
    with pytest.raises(openai.AuthenticationError):
        api("--server-name", "proxy.test").models.list()


def test_wrong_settings_are_refused_at_the_start(serve):
    assert "No model is configured" in refusal("serve", "--port", 0)
    serve({})
    assert "Did you mean 'max_stalls'" in refusal("serve", "--port", 0, "--set", "max_stals=1")
    assert "needs a cluster" in refusal("serve", "--port", 0, "--detach")


def test_a_stream_is_kept_alive_until_the_answer(api, serve):
    go_on = threading.Event()
    serve({"direct": lambda request: go_on.wait(60) and "Zoë"})
    chat, lines = api().chat.completions, []
    with chat.with_streaming_response.create(model="direct", messages=HELLO, stream=True) as raw:
        for line in filter(None, raw.iter_lines()):
            lines.append(line)
            if line == ": keep-alive":
                go_on.set()
    assert [line[:7] for line in lines] == ["data: {", ": keep-", "data: {", "data: {", "data: ["]
    with chat.stream(model="direct", messages=HELLO, stream_options={"include_usage": True}) as s:
        reply = s.get_final_completion()
    assert (reply.choices[0].message.content, reply.usage.total_tokens > 0) == ("Zoë", True)


@pytest.mark.parametrize("streams", [False, True])
def test_a_hang_up_cancels_the_run(api, serve, streams):
    endpoint = serve({"direct": ["warm", Delayed(90, "late")]})
    chat = api().chat.completions
    chat.create(model="direct", messages=HELLO)
    if streams:
        with chat.create(model="direct", messages=HELLO, stream=True):
            eventually(lambda: endpoint.in_flight)
    else:
        with pytest.raises(openai.APITimeoutError):
            chat.create(model="direct", messages=HELLO, timeout=2)
    with Client() as own:
        eventually(lambda: own.runs()[0].status == "cancelled")
    eventually(lambda: not endpoint.in_flight)


def test_a_retry_with_a_key_joins_the_run_even_at_overload(api, serve):
    go_on = threading.Event()
    endpoint = serve({"direct": lambda request: go_on.wait(60) and "once"})
    chat = api("--max-requests", 1).chat.completions
    asked = {"model": "direct", "messages": HELLO, "extra_headers": KEY}
    with chat.create(**asked, stream=True) as stream:
        run_id = next(stream).id
    eventually(lambda: endpoint.in_flight)
    with pytest.raises(openai.RateLimitError) as raised:
        chat.create(model="direct", messages=HELLO)
    assert raised.value.response.headers["Retry-After"] == "1"
    with chat.create(**asked, stream=True) as stream:
        assert next(stream).id == run_id
        with chat.create(**asked, stream=True) as beside:
            assert next(beside).id == run_id
        go_on.set()
        assert next(stream).choices[0].delta.content == "once"
    patient = client_of(api.server, max_retries=2).chat.completions
    assert patient.create(**asked).id == run_id
    with pytest.raises(openai.UnprocessableEntityError):
        patient.create(**asked | {"messages": [{"role": "system", "content": "x"}, *HELLO]})
    with pytest.raises(openai.UnprocessableEntityError):
        patient.create(**asked, temperature=1)
    assert len(endpoint.log) == 1


def test_a_failed_run_is_retried_only_with_a_key_and_then_resumes(api, serve):
    bad = AuthenticationFailed("no")
    endpoint = serve({"moa.propose": "p", "moa.aggregate": [bad, bad, bad, "a"]})
    chat = api().with_options(max_retries=2).chat.completions
    with pytest.raises(openai.InternalServerError) as raised:
        chat.create(model="moa", messages=HELLO)
    assert (raised.value.status_code, len(endpoint.log)) == (502, 4)
    with pytest.raises(openai.APIError, match="failed"):
        list(chat.create(model="moa", messages=HELLO, stream=True))
    reply = chat.create(model="moa", messages=HELLO, extra_headers=KEY)
    assert (reply.choices[0].message.content, len(endpoint.log)) == ("a", 8 + 5)


def test_a_retry_after_a_crash_pays_for_no_finished_call(api, serve):
    endpoint = serve({"moa.propose": "p", "moa.aggregate": [Delayed(90, "late"), "a"]})
    asked = {"model": "moa", "messages": HELLO, "extra_headers": KEY}
    with api().chat.completions.create(**asked, stream=True) as stream, Client() as own:
        eventually(
            lambda: endpoint.requests_for("moa.aggregate") and own.usage()["total"]["calls"] == 3
        )
        run_id = next(stream).id
        api.server.send(signal.SIGKILL).wait()
    reply = api().chat.completions.create(**asked)
    assert (reply.id, reply.choices[0].message.content) == (run_id, "a")
    assert len(endpoint.requests_for("moa.propose")) == 3


@pytest.mark.parametrize("flags", [(), ("--detach",)])
def test_two_servers_on_a_cluster_share_a_key(api, start, serve, redis_url, flags, monkeypatch):
    endpoint = serve({"direct": Delayed(1, "once")})
    monkeypatch.setenv("QITOS_REDIS_URL", redis_url)
    start("worker"), start("orchestrator")
    chats = [api(*flags, env={"QITOS_HOME": home}).chat.completions for home in "ab"]
    asked = {"model": "direct", "messages": HELLO, "extra_headers": KEY}
    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda chat: chat.create(**asked), chats * 3))
    assert len({(one.id, one.choices[0].message.content) for one in replies}) == 1
    assert len(endpoint.log) == 1
    with pytest.raises(openai.UnprocessableEntityError):
        chats[0].create(**asked | {"model": "moa"})


def test_sigterm_lets_open_requests_finish(api, serve):
    go_on = threading.Event()
    serve({"direct": lambda request: go_on.wait(60) and "done"})
    chat = api().chat.completions
    with chat.create(model="direct", messages=HELLO, stream=True) as stream:
        api.server.send(signal.SIGTERM)
        eventually(lambda: "Finishing 1" in api.server.stderr)
        with pytest.raises(openai.InternalServerError, match="stopping"):
            chat.create(model="direct", messages=HELLO)
        go_on.set()
        assert "".join(one.choices[0].delta.content or "" for one in stream) == "done"
    assert api.server.wait().code == 0


def test_after_the_grace_a_stream_ends_with_an_error_and_its_run_is_cancelled(api, serve):
    serve({"direct": Delayed(90, "late")})
    chat = api("--grace", 0).chat.completions
    with chat.create(model="direct", messages=HELLO, stream=True) as stream:
        api.server.send(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="stopping"):
            list(stream)
    assert api.server.wait().code == 0
    with Client() as own:
        assert own.runs()[0].status == "cancelled"


def test_an_embedded_redis_that_dies_is_replaced(api, serve):
    serve({"direct": "ok"})
    chat = api().chat.completions
    chat.create(model="direct", messages=HELLO)
    [redis] = [one for one in api.server.descendants() if one.name() == "redis-server"]
    redis.kill()
    eventually(lambda: not is_alive(redis))
    assert chat.create(model="direct", messages=HELLO).choices[0].message.content == "ok"


@pytest.mark.slow
def test_500_requests_are_open_at_once(api, serve):
    everyone = threading.Barrier(500, timeout=90)
    endpoint = serve({"direct": lambda request: (everyone.wait(), request.text)[1]})
    url = f"{api().base_url}chat/completions"

    async def ask(web, n):
        async with web.post(url, json={"model": "direct"} | saying(f"q{n}")) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    async def ask_all():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as web:
            return await asyncio.gather(*(ask(web, n) for n in range(500)))

    assert asyncio.run(ask_all()) == [f"q{n}" for n in range(500)]
    assert endpoint.max_in_flight == len(endpoint.log) == 500
