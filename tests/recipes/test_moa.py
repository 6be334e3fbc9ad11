import json
import threading
from dataclasses import asdict

import pytest

from qitos import Critic, CriticResult, Decision, Engine, RuntimeBudget
from qitos.core.errors import AuthenticationFailed, RequestRejected, UsageError
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.engine.building import build_method
from qitos.engine.inline import inline_runtime
from qitos.kit.patterns.moa import build_moa_system
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.recipes.moa import MoACritic, MoAOrchestrator, MoARecipeState
from qitos.testing import ScriptedEndpoint, ScriptedModel
from qitos.testing.scripted import Delayed
from support.magentic import one_round

SCRIPT = {"moa.propose": "an idea", "moa.aggregate": "Final Answer: the blend"}
REFUSED = RequestRejected("refused")


def mixture(*proposers, script=(), **parameters):
    """An agent with a model for each proposer's replies, its main model, and those models."""
    models = [ScriptedModel({"moa.propose": replies}) for replies in proposers]
    main = ScriptedModel(SCRIPT | dict(script))
    return build_moa_system(main, proposers=models, **parameters), main, models


def run(agent, **options):
    return agent.run("the task", return_state=True, **options)


def scores(*values):
    return [{"feedback": f"flaw {n}", "score": value} for n, value in enumerate(values, 1)]


def warnings_of(agent, **options):
    with inline_runtime(**options) as root:
        agent.run("the task")
    events = root.session.journal.entries.values()
    return [event.data["message"] for event in events if event.kind == "warning"]


def test_every_runtime_makes_four_calls_and_reaches_one_state(runner):
    agent = MoAOrchestrator(llm=runner.model(SCRIPT))
    result = runner.run(agent, critics=[MoACritic(proposer_count=3, max_rounds=1)], max_steps=15)
    assert [one.role for one in runner.requests()] == ["moa.propose"] * 3 + ["moa.aggregate"]
    assert (result.answer, result.status, result.usage.calls) == ("the blend", "completed", 4)
    proposals = [{"proposer": f"proposer {n}", "content": "an idea"} for n in (1, 2, 3)]
    assert result.state.layers == [{"round": 1, "layer": 1, "proposals": proposals}]
    assert (result.state.proposals, result.state.synthesis) == (proposals, "the blend")


def test_the_command_reaches_the_same_state(qitos, staffed_url):
    with ScriptedEndpoint(SCRIPT) as endpoint:
        done = qitos(
            *("orchestrate", "--task", "the task", "--method", "moa", "--json"),
            *("--set", "layers=3", "--set", "proposer_count=2", "--redis", staffed_url),
            *("--model", "scripted", "--base-url", endpoint.url),
        )
    inline = run(MoAOrchestrator(ScriptedModel(SCRIPT), layers=3, proposer_count=2))
    assert json.loads(done.stdout)["state"] == asdict(inline.state)


@pytest.mark.parametrize(("count", "layers", "calls"), [(6, 3, 13), (6, 2, 7), (1, 4, 4)])
def test_calls_and_models_match_the_configuration(count, layers, calls):
    agent, main, models = mixture(*["an idea"] * count, layers=layers)
    assert run(agent).usage.calls == calls
    assert [len(model.requests) for model in models] == [layers - 1] * count
    assert [one.role for one in main.requests] == ["moa.aggregate"]


def test_the_critic_governs_from_the_first_step_and_keeps_nothing():
    critic = MoACritic(proposer_count=5)
    first, second = (run(MoAOrchestrator(ScriptedModel(SCRIPT)), critics=[critic]) for _ in "12")
    assert (len(first.state.proposals), first.usage.calls) == (5, 6)
    assert first.state == second.state


def test_a_layer_sees_the_task_and_only_the_layer_before():
    agent, main, models = mixture(["a-1", "a-2"], ["b-1", "b-2"], layers=3)
    run(agent)
    for first, second in (model.requests for model in models):
        assert first.messages == [{"role": "user", "content": "the task"}]
        assert "Response 1:\na-1\n\nResponse 2:\nb-1" in second.messages[0]["content"]
        assert second.messages[1:] == first.messages
    (last,) = main.requests
    assert [text in last.text for text in ("the task", "a-2", "b-2", "-1")] == [1, 1, 1, 0]


def test_proposers_overlap_and_keep_their_order():
    together = threading.Barrier(2, timeout=10)

    def meeting(reply):
        return lambda request: (together.wait(), reply)[1]

    agent, _, _ = mixture(meeting(Delayed(0.05, "slow")), meeting("quick"))
    assert [one["content"] for one in run(agent).state.proposals] == ["slow", "quick"]


@pytest.mark.parametrize("reply", [REFUSED, " ", Reply("half of", Usage(), truncated=True)])
def test_a_failed_proposer_is_left_out_and_reported(reply):
    agent, main, _ = mixture("first", reply, "third")
    result = run(agent)
    assert (result.answer, result.status) == ("the blend", "completed")
    assert "Response 1:\nfirst\n\nResponse 2:\nthird" in main.requests[0].text
    assert ["error" in one for one in result.state.layers[0]["proposals"]] == [0, 1, 0]
    assert "without proposer 2" in warnings_of(agent)[0]


def test_all_failing_is_an_error_that_a_resume_tries_again():
    agent, main, _ = mixture([REFUSED, "a"], ["", "b"])
    with inline_runtime() as root, pytest.raises(RequestRejected, match=r"All 2 .* refused"):
        Engine(agent).run_in(root, "the task")
    assert not main.requests
    with inline_runtime(journal=root.session.journal) as again:
        assert len(Engine(agent).run_in(again, "the task").state.proposals) == 2


def test_a_bad_key_is_not_survived():
    with pytest.raises(AuthenticationFailed):
        run(mixture("a", AuthenticationFailed("bad key"))[0])


def test_a_quorum_goes_on_without_the_slowest():
    result = run(mixture("a", Delayed(60, "late"), "c", quorum=2)[0])
    assert [one["content"] for one in result.state.proposals] == ["a", "c"]
    assert "quorum" in result.state.layers[0]["proposals"][1]["error"]


def test_an_impossible_quorum_is_refused_before_any_call():
    model = ScriptedModel(SCRIPT)
    with pytest.raises(UsageError, match="quorum of 4"):
        MoAOrchestrator(model, quorum=4).run("the task")
    assert not model.requests


def test_a_low_score_starts_a_round_that_sees_only_the_feedback():
    script = {"moa.aggregate": ["blend 1", "blend 2"], "moa.judge": scores(0.5, 0.6)}
    agent, _, (model,) = mixture(["idea 1", "idea 2"], script=script, max_rounds=3)
    result = run(agent)
    assert (result.answer, result.status, result.state.round_count) == ("blend 2", "completed", 2)
    assert [one["score"] for one in result.state.rounds] == [0.5, 0.6]
    assert [text in model.requests[1].text for text in ("flaw 1", "idea 1", "blend")] == [1, 0, 0]


def test_the_last_round_is_not_judged():
    agent, main, _ = mixture("a", script={"moa.judge": scores(0)}, max_rounds=2)
    assert run(agent).status == "completed"
    assert [one.role for one in main.requests] == ["moa.aggregate", "moa.judge", "moa.aggregate"]


def test_a_failed_judge_does_not_lose_the_synthesis():
    result = run(mixture("a", script={"moa.judge": "no json"}, max_rounds=2)[0])
    assert (result.answer, result.status) == ("the blend", "incomplete")


def test_out_of_steps_keeps_the_best_judged_synthesis():
    script = {"moa.aggregate": ["better", "worse"], "moa.judge": scores(0.5, 0.1)}
    result = run(mixture("a", script=script, max_rounds=9)[0], max_steps=5)
    assert (result.answer, result.status) == ("better", "incomplete")


def test_a_spent_budget_keeps_a_proposal(runner):
    agent = MoAOrchestrator(runner.model(SCRIPT))
    result = runner.run(agent, budget=RuntimeBudget(max_tokens=1))
    assert (result.answer, result.stop_reason) == ("an idea", "token_budget")
    assert not runner.requests("moa.aggregate")


def test_another_critic_can_ask_for_a_round():
    class Picky(Critic):
        def evaluate(self, state, decision, results):
            again = decision.mode == "final" and state.round_count == 1
            return CriticResult("retry" if again else "continue", instruction_patch="In French.")

    agent, _, (model,) = mixture("a")
    assert run(agent, critics=[Picky()]).state.round_count == 2
    assert ["In French." in one.text for one in model.requests] == [False, True]


@pytest.mark.parametrize(
    ("fields", "action", "word"),
    [
        ({}, "retry", "Give a proposal"),
        ({"proposals": [{"proposer": "p", "content": "c"}] * 3}, "retry", "Synthesise"),
        ({"synthesis": "done"}, "stop", ""),
    ],
)
def test_the_critic_works_without_a_run(fields, action, word):
    verdict = MoACritic(max_rounds=2).evaluate(MoARecipeState(**fields), Decision.wait(), [])
    assert verdict.action == action
    assert (verdict.instruction_patch or "").startswith(word)


@pytest.mark.parametrize(("chosen", "sent"), [(None, [0.7, None]), (0.2, [0.2, 0.2])])
def test_proposers_sample_and_a_set_temperature_reaches_the_aggregator(chosen, sent):
    model = ScriptedModel(SCRIPT)
    MoAOrchestrator(model, temperature=chosen, proposer_count=1).run("the task")
    assert [one.temperature for one in model.requests] == sent


def test_small_text_files_are_shown_and_the_rest_are_warned_of():
    model = ScriptedModel(SCRIPT)
    files = {"a.txt": "café", "big.txt": "x" * 120_000, "c.bin": b"\x89PNG\r\n\x1a\n\0"}
    binary, large = warnings_of(MoAOrchestrator(model), files=files)
    assert "Not read: c.bin is a binary file" in binary
    assert "Not read: big.txt. Raise sizes.files" in large
    assert all("café" in one.text and "xx" not in one.text for one in model.requests)


def test_models_that_would_go_unused_are_warned_of():
    assert "proposer_count=2" in warnings_of(mixture("a", "b", proposer_count=1)[0])[0]


@pytest.mark.parametrize("bad", [{"layers": 1}, {"proposer_count": 0}, {"quality_threshold": 2}])
def test_a_bad_setting_is_named(bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        build_method(MoAOrchestrator, bad, {})


def test_it_can_be_a_specialist(runner):
    model = runner.model(one_round(("moa", "Think.")) | SCRIPT)
    result = runner.run(MagenticOneOrchestrator(model, specialists=[MoAOrchestrator]))
    assert result.state.latest_report == "the blend"
