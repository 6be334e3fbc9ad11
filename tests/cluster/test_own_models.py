"""A user's own `Model` makes the calls on any host that has its app."""

import os

import pytest

from apps.own_models import Redacting, Signing, Worded, hello
from qitos import AgentModule, Client, ToolRegistry, evaluate
from qitos.core.errors import JobRefused, UsageError
from qitos.core.model import ModelSpec
from qitos.kit.tools import list_files
from qitos.recipes.baselines import DirectAgent
from qitos.testing import FakeCluster, ScriptedEndpoint, ScriptedModel
from support.cli import refusal
from support.providers import Anthropic

APP = ("--app", "apps.own_models")


class Unregistered(Redacting):
    pass


class Undeclared(DirectAgent):
    def needs(self):
        return []


@pytest.fixture
def endpoint():
    with ScriptedEndpoint({"*": "ok"}) as endpoint:
        yield endpoint


def prompts(endpoint):
    return [request.text for request in endpoint.script.requests]


@pytest.mark.parametrize(("model", "word"), [(hello, "hello"), (Signing(), "plain")])
def test_a_worker_calls_the_object_or_the_class_of_its_app(staffed_url, model, word):
    result = DirectAgent(model).run("task", cluster=staffed_url, return_state=True)
    said, process = result.answer.split()
    assert (said, result.usage.cost) == (word, 0.25)
    assert int(process) != os.getpid()


def test_a_subclass_gets_its_settings_from_the_run(staffed_url, endpoint):
    model = Redacting("scripted", endpoint.url, temperature=0.25)
    with FakeCluster() as fake:
        for cluster in (staffed_url, fake):
            assert DirectAgent(model).run("It is hunter2", cluster=cluster) == "ok"
    assert prompts(endpoint) == ["It is ***"] * 2
    assert endpoint.log[0].body["temperature"] == 0.25


def test_a_model_that_workers_cannot_have_is_refused_before_any_call(staffed_url, endpoint):
    model = Unregistered("scripted", endpoint.url)
    with pytest.raises(UsageError, match=r"does not have 'test_own_models:Unregistered'.*--app"):
        DirectAgent(hello, roles={"direct": model}).run("hunter2", cluster=staffed_url)
    with pytest.raises(JobRefused, match="--app test_own_models"):
        Undeclared(model).run("hunter2", cluster=staffed_url)
    with pytest.raises(UsageError, match="Worded, since it has attributes of its own"):
        DirectAgent(Worded("secret")).run("hunter2", cluster=staffed_url)
    assert not prompts(endpoint)


def test_the_command_takes_it_by_name_and_a_fork_leaves_it(qitos, endpoint):
    task = ("--task", "t", "--method", "direct", "--run-id", "r", "--cost-budget", 1, "--json")
    done = qitos("orchestrate", *task, *APP, "--model", "apps.own_models:hello").json
    assert (done["answer"].split()[0], done["usage"]["cost"]) == ("hello", 0.25)
    assert "your own" in qitos("doctor", *APP, "--model", "apps.own_models:hello").stdout
    other = ("--model", "gpt-4o", "--base-url", endpoint.url)
    assert qitos("fork", "r", "--at", 1, *other).stdout == "ok\n"


def test_a_client_takes_the_object_and_a_fork_keeps_a_subclass(endpoint):
    with Client() as client:
        run = client.submit("hunter2", "direct", model=hello)
        assert run.result().answer.startswith("hello")
        assert run.fork(1, model="m", base_url=endpoint.url).result().answer == "ok"
        run = client.submit("hunter2", "direct", model=Redacting("m", endpoint.url))
        assert run.result().answer == run.fork(1, model="other").result().answer == "ok"
    with Client(model=Redacting("m", endpoint.url)) as client:
        assert client.submit("hunter2", "direct", model="third").result().answer == "ok"
    assert prompts(endpoint) == ["hunter2", "***", "***", "***"]
    assert [one.model for one in endpoint.log] == ["m", "m", "other", "third"]


def test_a_subclass_goes_with_a_fork_to_another_provider(endpoint, monkeypatch):
    with Anthropic({"*": "from Claude"}) as claude, Client() as client:
        for name, value in claude.environment.items():
            monkeypatch.setenv(name, value)
        run = client.submit("hunter2", "direct", model=Redacting("m", endpoint.url))
        run.result()
        assert run.fork(1, model=claude.name).result().answer == "from Claude"
    assert prompts(claude) == ["***"]


def test_a_misspelled_name_goes_to_no_endpoint(endpoint):
    named = ("--model", "apps.own_models:helo", "--base-url", endpoint.url)
    assert "apps.own_models:hello" in refusal("orchestrate", "--task", "t", *APP, *named)
    assert not endpoint.log


@pytest.mark.parametrize("takes_tools", [False, True])
def test_a_model_is_sent_tools_only_if_it_takes_them(takes_tools):
    model = ScriptedModel({"*": "Final Answer: ok"})
    model.spec, model.takes_tools = ModelSpec(model="mine"), takes_tools
    AgentModule(ToolRegistry([list_files]), model).run("task")
    (request,) = model.requests
    assert (bool(request.tools), "list_files(" in request.text) == (takes_tools, not takes_tools)


def test_a_model_that_returns_text_is_told_to_return_a_reply():
    class Texting(Signing):
        def complete(self, request, control):
            return "ok"

    with pytest.raises(UsageError, match=r"Texting.complete\(\) returned str"):
        DirectAgent(Texting()).run("task")


def test_an_evaluation_takes_it(tmp_path):
    rows = [{"input": "Greet.", "target": "hello"}]
    own = {"model": "apps.own_models:hello", "apps": ["apps.own_models"]}
    found = evaluate(rows, ["direct"], "includes", tmp_path / "e", **own)
    assert found["methods"]["direct"]["score"] == 1


@pytest.mark.parametrize(
    ("name", "cause"), [("Worded", "Cannot make a Worded"), ("Redacting", "model.code=")]
)
def test_a_class_that_needs_more_than_its_name_is_refused(name, cause):
    assert cause in refusal(
        "orchestrate", "--task", "t", *APP, "--model", f"apps.own_models:{name}"
    )
