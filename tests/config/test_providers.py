"""Where a model is called, in which API, and with whose key."""

import json
import os
import threading
from pathlib import Path

import pytest

from qitos.config.reading import read_settings
from qitos.core.errors import AuthenticationFailed, UsageError
from qitos.core.model import OPENAI_URL, ModelSpec
from qitos.models import OpenAICompatibleModel
from qitos.models.providers import usual_api
from support.calls import user
from support.cli import invoke, refusal
from support.processes import eventually
from support.providers import Anthropic, Chat, DeepSeek, Gemini, Responses, calling

ANTHROPIC = "https://api.anthropic.com/v1"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai"
AZURE = "https://mine.openai.azure.com"
LOCAL = "http://127.0.0.1:1/v1"
KEYS = {f"{name}_API_KEY": name for name in ("OPENAI", "ANTHROPIC", "GEMINI", "AZURE_OPENAI")}
DIRECT = ("orchestrate", "--task", "Hi", "--method", "direct")


@pytest.fixture(autouse=True)
def export(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


def reach(model):
    return model.spec.base_url, usual_api(model.spec), model.credentials.api_key


def local_for(text=None, **flags):
    if text:
        Path("c.yaml").write_text(text)
        flags["config"] = "c.yaml"
    return read_settings(flags).process().local()


@pytest.mark.parametrize(
    ("name", "url", "expected"),
    [
        ("claude-x", None, (ANTHROPIC, "anthropic", "ANTHROPIC")),
        ("gemini-x", None, (GEMINI, "chat", "GEMINI")),
        ("gpt-x", None, (OPENAI_URL, "responses", "OPENAI")),
        ("gpt-x", f"{OPENAI_URL}/chat/completions", (OPENAI_URL, "chat", "OPENAI")),
        ("claude-x", LOCAL, (LOCAL, "chat", "OPENAI")),
        ("m", f"{LOCAL}/responses/", (LOCAL, "responses", "OPENAI")),
        ("m", f"{LOCAL}/messages", (LOCAL, "anthropic", "ANTHROPIC")),
        ("m", "https://api.anthropic.com", (ANTHROPIC, "anthropic", "ANTHROPIC")),
        ("m", f"{GEMINI}/", (GEMINI, "chat", "GEMINI")),
        ("m", f"{AZURE}/", (f"{AZURE}/openai/v1", "chat", "AZURE_OPENAI")),
        (
            "m",
            f"{AZURE}/openai/responses?api-version=2025-04-01-preview",
            (f"{AZURE}/openai?api-version=2025-04-01-preview", "responses", "AZURE_OPENAI"),
        ),
    ],
)
def test_python_and_the_commands_agree(export, name, url, expected):
    export(KEYS)
    assert reach(OpenAICompatibleModel(name, url)) == expected
    assert reach(local_for(model=name, base_url=url).models.default) == expected


@pytest.mark.parametrize("url", ["http://127.0.0.1:1", f"{LOCAL}/"])
def test_anthropics_variable_names_its_url(export, url):
    export(KEYS | {"ANTHROPIC_BASE_URL": url})
    assert reach(OpenAICompatibleModel("claude-x")) == (LOCAL, "anthropic", "ANTHROPIC")
    export({"OPENAI_BASE_URL": LOCAL})
    assert reach(local_for(model="claude-x").models.default) == (LOCAL, "chat", "OPENAI")
    own = local_for("model: {provider: anthropic, model: m}").models.default
    assert reach(own) == (LOCAL, "anthropic", "ANTHROPIC")
    proxied = local_for("model: {provider: anthropic, model: m, base_url: 'http://127.0.0.1:2'}")
    assert reach(proxied.models.default) == ("http://127.0.0.1:2/v1", "anthropic", "ANTHROPIC")


def test_openais_key_goes_to_no_other_maker(export):
    export({"OPENAI_API_KEY": "sk-openai"})
    for name, variable in [("claude-x", "ANTHROPIC_API_KEY"), ("gemini-x", "GEMINI_API_KEY")]:
        with pytest.raises(UsageError, match=variable):
            OpenAICompatibleModel(name)
        assert variable in refusal(*DIRECT, "--model", name)
    assert "ANTHROPIC_API_KEY" in refusal(*DIRECT, "--model", "m", "--base-url", ANTHROPIC)
    in_file = local_for("model: {api_key_env: OPENAI_API_KEY}", model="claude-x")
    assert reach(in_file.models.default) == (ANTHROPIC, "anthropic", None)
    Path("c.yaml").write_text("model: gpt-x\nmodels: {c: claude-x}\nroles: {moa.judge: c}")
    assert "ANTHROPIC_API_KEY" in refusal(*DIRECT, "--config", "c.yaml")
    assert "Anthropic needs a key" in invoke("doctor", "--model", "claude-x").stdout


@pytest.mark.parametrize(("url", "key"), [(ANTHROPIC, "sk-ant-1"), (GEMINI, "AIza1")])
def test_a_makers_key_in_openais_variable_still_serves_the_url_that_is_named(export, url, key):
    export({"OPENAI_API_KEY": key, "OPENAI_BASE_URL": url})
    assert OpenAICompatibleModel("m").credentials.api_key == key
    assert local_for(model="m").models.default.credentials.api_key == key


def test_fields_of_the_chat_api_keep_openai_on_it():
    assert usual_api(ModelSpec(model="m", extra_body={"seed": 1})) == "chat"
    assert usual_api(ModelSpec(model="m", extra_body={"top_p": 1}, api="responses")) == "responses"


@pytest.mark.parametrize("default", ["a", "b", "c"])
def test_each_entry_finds_its_maker(export, default):
    export(KEYS)
    text = f"""
model: {default}
models:
  a: claude-x
  b: gemini-x
  c: gpt-x
  d: {{model: m, base_url: "{AZURE}"}}
  e: {{model: m, api: anthropic, base_url: "{LOCAL}"}}
roles: {{moa.propose: [a, b, c, d, e]}}
"""
    found = list(map(reach, local_for(text).models.serving("moa.propose")))
    assert [key for _, _, key in found] == ["ANTHROPIC", "GEMINI", "OPENAI", "AZURE_OPENAI", None]
    assert [url for url, _, _ in found] == [
        ANTHROPIC,
        GEMINI,
        OPENAI_URL,
        f"{AZURE}/openai/v1",
        LOCAL,
    ]


def test_a_worker_sends_each_key_to_its_own_url_only(export):
    export(KEYS)
    keyring = local_for().keyring
    urls = [ANTHROPIC, GEMINI, OPENAI_URL, AZURE, f"{LOCAL}/messages"]
    keys = [keyring.key_for(ModelSpec(model="claude-x", base_url=url)).api_key for url in urls]
    assert keys == ["ANTHROPIC", "GEMINI", "OPENAI", None, None]


def test_an_azure_deployment(export):
    class Azure(Chat):
        def has_key(self, headers):
            return headers.get("api-key") == self.key

        async def _handle(self, http):
            assert http.path_qs == "/openai/deployments/d/chat/completions?api-version=2024-10-21"
            return await super()._handle(http.clone(rel_url="/v1/chat/completions"))

    with Azure({"*": "ok"}) as azure:
        url = azure.url.replace("/v1", "/openai/deployments/d/chat/completions")
        with pytest.raises(AuthenticationFailed, match="AZURE_OPENAI_API_KEY"):
            OpenAICompatibleModel("d", f"{url}?api-version=2024-10-21")([user("Hi")])
        export({"AZURE_OPENAI_API_KEY": azure.key})
        ran = invoke(*DIRECT, "--model", "d", "--base-url", f"{url}?api-version=2024-10-21")
    assert ran.stdout == "ok\n"
    said = refusal(*DIRECT, "--model", "d", "--base-url", f"{url}?api-version=1&key=secret")
    assert "no query" in said
    assert "secret" not in said


def test_doctor_and_a_run_need_only_anthropics_key(export):
    with Anthropic({"*": "ok"}) as claude:
        export(claude.environment)
        checks = json.loads(invoke("doctor", "--json").stdout)
        assert [one["verdict"] for one in checks if one["check"] == "endpoint"] == ["ok"]
        assert invoke(*DIRECT, "--reasoning-effort", "high").stdout == "ok\n"
    assert claude.log[0].body["output_config"] == {"effort": "high"}
    assert "reasoning_effort" in refusal(*DIRECT, "--reasoning-effort", "hard")


def test_a_socks_proxy_gets_a_message(export, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    export({"all_proxy": "socks://127.0.0.1:1", "ANTHROPIC_BASE_URL": "http://claude.invalid"})
    assert "ALL_PROXY names a socks proxy" in invoke("doctor", "--model", "claude-x").stdout


def test_a_fork_crosses_providers_and_back(export):
    with Responses({"*": "one"}) as gpt, Anthropic({"*": "two"}) as claude:
        export({"OPENAI_API_KEY": gpt.key})
        given = ("--model", gpt.name, "--base-url", f"{gpt.url}/responses")
        invoke(*DIRECT, *given, "--run-id", "first", "--set", "model.extra_body={top_p: 1}")
        to_claude = ("fork", "first", "--at", 1, "--model", claude.name)
        assert invoke(*to_claude).stdout == "one\n"  # Without its key, this may be a gateway.
        export(claude.environment)
        assert invoke(*to_claude, "--run-id", "second").stdout == "two\n"
        export(gpt.environment)
        assert invoke("fork", "second", "--at", 1, "--model", gpt.name).stdout == "one\n"
    assert (len(gpt.log), len(claude.log), claude.refused) == (3, 1, [])


@pytest.mark.parametrize(("kind", "api"), [(Responses, "responses"), (Anthropic, "anthropic")])
def test_a_run_keeps_its_api_at_a_new_address(export, kind, api):
    with kind({"*": "one"}) as old, kind({"*": "two"}) as new:
        export({"OPENAI_API_KEY": old.key, "ANTHROPIC_API_KEY": old.key})
        given = ("--model", old.name, "--base-url", old.url, "--set", f"model.api={api}")
        invoke(*DIRECT, *given, "--run-id", "r")
        assert invoke("fork", "r", "--at", 1, "--base-url", old.url).stdout == "one\n"
        export({"OPENAI_API_KEY": new.key, "ANTHROPIC_API_KEY": new.key})
        assert invoke("fork", "r", "--at", 1, "--base-url", new.url).stdout == "two\n"
    assert old.refused + new.refused == []


def test_a_price_stays_behind_when_the_new_provider_is_named_by_its_url(export):
    with Chat({"*": "one"}) as gpt, Anthropic({"*": "two"}) as claude:
        export(gpt.environment | {"ANTHROPIC_API_KEY": claude.key})
        invoke(*DIRECT, "--run-id", "r", "--set", "model.price={input: 1000000, output: 0}")
        there = ("--model", "claude-sonnet-4-5", "--base-url", f"{claude.url}/messages")
        forked = json.loads(invoke("fork", "r", "--at", 1, *there, "--json").stdout)
    assert forked["answer"] == "two"
    assert 0 < forked["usage"]["cost"] < 1


def test_a_models_words_may_be_in_any_case(export):
    export(KEYS | {"ANTHROPIC_BASE_URL": LOCAL})
    text = (
        "model: {model: claude-x, api: anthropic, reasoning_effort: high, vision: auto, "
        "native_tools: auto, price: {input: 1, cached_input: 0.1, output: 2}}"
    )
    shouted = text.upper().replace("CLAUDE-X", "claude-x").replace("_", "-")
    assert local_for(shouted).models.default.spec == local_for(text).models.default.spec


@pytest.mark.parametrize(("name", "kept"), [("gpt-4o", False), ("mine", True)])
def test_at_the_same_url_a_price_yields_to_the_new_models_own(export, name, kept):
    with Chat({"*": "one"}) as gpt:
        export(gpt.environment)
        invoke(*DIRECT, "--run-id", "r", "--set", "model.price={input: 1000000, output: 0}")
        forked = json.loads(invoke("fork", "r", "--at", 1, "--model", name, "--json").stdout)
    assert (forked["usage"]["cost"] >= 1) is kept


@pytest.mark.parametrize("name", ["claude-x", "gemini-x"])
def test_an_api_that_the_maker_lacks_is_refused(export, name):
    export(KEYS | {"ANTHROPIC_BASE_URL": LOCAL})
    with pytest.raises(UsageError, match="but api is responses"):
        OpenAICompatibleModel(name, api="responses")
    with pytest.raises(UsageError, match="but api is responses"):
        local_for("model: {model: gpt-x, api: responses}", model=name)


def test_one_gateway_serves_two_apis_each_with_its_key(export):
    export(KEYS | {"OPENAI_BASE_URL": LOCAL})
    text = "model: a\nmodels: {a: gpt-x, b: {model: m, api: anthropic}}\nroles: {moa: [a, b]}"
    found = list(map(reach, local_for(text).models.serving("moa.propose")))
    assert found == [(LOCAL, "chat", "OPENAI"), (LOCAL, "anthropic", "ANTHROPIC")]


def test_anthropics_own_key_is_no_bearer_token():
    class Strict(Anthropic):
        def has_key(self, headers):
            return headers.get("x-api-key") == "sk-ant-api03-x" and "authorization" not in headers

    with Strict({"*": "ok"}) as claude:
        model = OpenAICompatibleModel(claude.name, claude.url, "sk-ant-api03-x", api="anthropic")
        assert model([user("Hi")]) == "ok"


def test_one_run_mixes_providers_on_a_worker(start, qitos, redis_url):
    with Anthropic({"*": "a"}) as claude, Responses({"*": "b"}) as gpt:
        models = {"a": {"provider": "anthropic", "model": claude.name}, "b": gpt.name}
        config = {"model": "b", "models": models, "roles": {"moa.propose": ["a", "b"]}}
        Path("c.yaml").write_text(json.dumps(config))
        environment = claude.environment | gpt.environment | {"QITOS_MODEL": ""}
        start("worker", "--redis", redis_url, env=environment)
        run = ("--method", "moa", "--set", "proposer_count=2", "--config", "c.yaml")
        done = qitos("orchestrate", "--task", "Hi", *run, "--redis", redis_url, env=environment)
    assert (done.code, done.stdout) == (0, "b\n"), done.stderr
    assert [len(one.requests_for("moa.propose")) for one in (claude, gpt)] == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Anthropic, Responses, Gemini, DeepSeek])
def test_signatures_come_back_after_a_crash(start, qitos, kind):
    Path("mine.py").write_text('def look(n: int) -> int:\n    """Look."""\n    return n\n')
    crashed = threading.Event()

    def react(request):
        results = sum(message["role"] == "tool" for message in request.messages)
        if results == 2:
            crashed.wait(60)
        return "Done." if results == 3 else calling("look", n=results)

    with kind({"react": react}) as provider:
        run = ("--method", "react", "--tool", "mine:look", "--run-id", "r")
        first = start("orchestrate", "--task", "Hi", *run, env=provider.environment)
        eventually(lambda: len(provider.log) == 3)
        eventually(lambda: qitos("export", "r").stdout.count('"origin"') >= 3)
        first.send().wait()
        crashed.set()
        second = qitos("resume", "r", env=provider.environment)
    assert (second.code, second.stdout) == (0, "Done.\n"), second.stderr
    assert (len(provider.log), provider.refused) == (5, [])
    assert provider.log[3].body == provider.log[2].body
    if kind is Anthropic:
        assert json.dumps(provider.log[4].body).count('"signature"') == 3
