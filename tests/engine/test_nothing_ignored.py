"""Code and options that a run cannot honour are refused or named, never dropped in silence."""

import warnings

import pytest

from apps.own_models import Redacting
from qitos import AgentModule, Decision, job, runtime, tool
from qitos.core.errors import JobRefused, UsageError
from qitos.models import OpenAICompatibleModel
from qitos.recipes.baselines import DirectAgent
from qitos.recipes.methods import METHODS
from qitos.recipes.reflexion import ReflexionAgent
from qitos.testing import FakeCluster, ScriptedEndpoint, ScriptedModel


class Preset(OpenAICompatibleModel):
    def __init__(self, url):
        super().__init__("scripted", url, temperature=0)


@pytest.fixture
def endpoint():
    with ScriptedEndpoint({"*": "Final Answer: ok"}) as endpoint:
        yield endpoint


@pytest.fixture(params=["fake", "real"])
def cluster(request):
    if request.param == "real":
        yield request.getfixturevalue("redis_url")
    else:
        with FakeCluster() as cluster:
            yield cluster


def test_a_model_with_its_own_code_serves_a_run_that_has_no_jobs(endpoint, cluster):
    agent = AgentModule(llm=Redacting("scripted", endpoint.url))
    assert agent.run("It is hunter2", cluster=cluster) == "ok"
    assert "It is ***" in endpoint.script.requests[0].text


def test_a_model_that_only_presets_its_settings_travels(endpoint):
    with FakeCluster() as cluster:
        assert "ok" in DirectAgent(Preset(endpoint.url)).run("task", cluster=cluster)


class Dropping(AgentModule):
    def init_state(self, task, size=0, **kwargs):
        return {"size": size}


class Forwarding(Dropping):
    def init_state(self, task, **kwargs):
        return super().init_state(task, **kwargs)


class Reading(AgentModule):
    def init_state(self, task, **kwargs):
        return {name: kwargs[name] for name in ["size"]}


@pytest.mark.parametrize("kind", [AgentModule, Dropping, Forwarding, DirectAgent])
def test_run_names_the_keywords_that_it_ignores(kind):
    agent = kind(llm=ScriptedModel({"*": "Final Answer: ok"}))
    with pytest.warns(UserWarning, match=f"{kind.__name__} ignores clustr, token_budget:"):
        agent.run("task", token_budget=1, clustr="redis://127.0.0.1")


@pytest.mark.parametrize("name", METHODS)
def test_a_method_names_the_keywords_that_its_state_ignores(name):
    with pytest.warns(UserWarning, match="ignores max_reflections:"):
        METHODS[name]().init_state("task", max_reflections=5)


@pytest.mark.parametrize("kind", [Dropping, Forwarding, Reading])
def test_a_keyword_that_is_used_brings_no_warning(kind):
    agent = kind(llm=ScriptedModel({"*": "Final Answer: ok"}))
    with warnings.catch_warnings(action="error"):
        assert agent.run("task", size=3, return_state=True).state["size"] == 3
        assert ReflexionAgent().init_state(task="task").task == "task"


def times(factor, kind=job, name=None):
    def multiply(number: int):
        return number * factor

    return kind(name=name)(multiply)


@job
def apply(name, number):
    return runtime().resolve(name).function(number)


class Running(AgentModule):
    def __init__(self, make_jobs):
        super().__init__()
        self.make_jobs = make_jobs

    def decide(self, state, observation):
        return Decision.final([one.unwrap() for one in runtime().fan_out(self.make_jobs())])


def test_jobs_and_tools_of_one_name_each_run_their_own_code_inline():
    assert Running(lambda: [times(n)(10) for n in (2, 3, 2)]).run("task") == [20, 30, 20]
    tools = Running(lambda: [apply(runtime().share(times(n, tool)), 10) for n in (2, 3)])
    assert tools.run("task") == [20, 30]


@pytest.mark.parametrize("kind", [job, tool])
def test_an_app_with_two_of_one_name_is_refused(kind):
    with pytest.raises(UsageError, match=r"Two different jobs or tools are named .*multiply"):
        FakeCluster(apps=[times(2, kind), times(3, kind)])


def test_a_cluster_refuses_a_namesake_and_runs_jobs_with_names_of_their_own():
    named = [times(2, name="double"), times(3, name="triple")]
    with FakeCluster(apps=[times(2), apply, *named]) as cluster:
        with pytest.raises(JobRefused, match=r"@job\(name="):
            Running(lambda: [times(2)(10), times(3)(10)]).run("task", cluster=cluster)
        assert Running(lambda: [one(10) for one in named]).run("task", cluster=cluster) == [20, 30]
