import pytest

from apps.verify_checks import is_42
from qitos.core.errors import UsageError
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.recipes.methods import METHODS
from qitos.recipes.reflexion import ReflexionAgent
from qitos.recipes.self_refine import SelfRefineAgent
from qitos.testing import FakeCluster, ScriptedEndpoint, ScriptedModel
from support.magentic import DONE, ledger, one_round, script


def any_method(request):
    """A reply that lets every method succeed."""
    return {"feedback": "good", "score": 1} if request.schema else "Final Answer: inner"


def on_one_slot(agent, replies):
    with FakeCluster(ScriptedModel(replies), workers=1, concurrency=1) as cluster:
        return agent.run("the task", return_state=True, cluster=cluster)


def test_every_method_is_a_specialist_by_name_all_at_once_on_one_slot():
    names = [name for name in METHODS if name != "magentic-one"]
    replies = one_round(*[(name.replace("-", "_"), "go") for name in names]) | {"*": any_method}
    result = on_one_slot(MagenticOneOrchestrator(specialists=["coder", *names]), replies)
    reports = [(turn["report"], turn["succeeded"]) for turn in result.state.transcript]
    assert reports == [("inner", True)] * len(names)


def test_a_team_within_a_team_on_one_slot():
    rounds = [ledger(("magentic_one", "outer")), ledger(("analyst", "inner")), DONE, DONE]
    replies = script(rounds, analyst="found") | {"magentic.final": ["of the part", "of the whole"]}
    result = on_one_slot(MagenticOneOrchestrator(specialists=["Magentic-One"]), replies)
    assert (result.answer, result.state.latest_report) == ("of the whole", "of the part")


def test_trials_that_run_code_and_their_checks_share_one_slot():
    act = ['Action: run_shell(command="touch made")', "Final Answer: done"]
    agent = MagenticOneOrchestrator(specialists=[ReflexionAgent(verify="ls made")])
    result = on_one_slot(agent, one_round(("reflexion", "make it")) | {"reflexion.act": act})
    assert (result.state.completed_tasks, result.files.paths()) == (["make it"], ["made"])


def test_an_instance_keeps_its_own_model_and_verifier():
    own = ScriptedModel({"self_refine": ["41", "42"]})
    team = [SelfRefineAgent(own, verify=is_42)]
    agent = MagenticOneOrchestrator(ScriptedModel(one_round(("self_refine", "count"))), team)
    result = agent.run("the task", return_state=True)
    assert own.requests[0].text.endswith("count")
    assert (result.state.latest_report, result.usage.calls) == ("42", 7)


def test_a_method_that_gives_up_reports_a_failure_with_its_best_answer(runner):
    failing = {"reflexion": "Final Answer: guess", "reflexion.evaluate": {"score": 0}}
    model = runner.model(one_round(("reflexion", "go")) | failing)
    (turn,) = runner.run(MagenticOneOrchestrator(model, ["reflexion"])).state.transcript
    assert not turn["succeeded"]
    assert turn["report"].startswith("guess\n(Unfinished")


def test_hyphens_and_underscores_are_alike():
    team = MagenticOneOrchestrator(specialists=["file-surfer", "self_refine"]).team
    assert list(team.descriptions) == ["file_surfer", "self_refine"]
    with pytest.raises(UsageError, match="Two specialists"):
        MagenticOneOrchestrator(specialists=["self-refine", "self_refine"])


def test_an_unknown_name_is_refused_with_the_choices():
    with pytest.raises(UsageError, match=r"'reflection'.*coder.*reflexion"):
        MagenticOneOrchestrator(specialists=["reflection"])


def test_from_the_command_line(qitos, staffed_url):
    with ScriptedEndpoint(one_round(("self_refine", "go")) | {"*": any_method}) as endpoint:
        done = qitos(
            *("orchestrate", "--task", "the task", "--json", "--verify", "grep answer"),
            *("--model", "m", "--base-url", endpoint.url, "--redis", staffed_url),
            *("--set", "specialists=[coder,self_refine]"),
        )
    assert done.code == 0, done.stderr
    state = done.json["state"]
    assert (state["latest_report"], state["checks"][0]["score"]) == ("inner", 1)
