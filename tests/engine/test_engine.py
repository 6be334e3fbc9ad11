import sys
import threading

import pytest

from apps.team import write_note
from qitos import (
    Action,
    AgentModule,
    Critic,
    CriticResult,
    Decision,
    Engine,
    Failure,
    HistoryPolicy,
    RunOptions,
    RuntimeBudget,
    StateSchema,
    ToolRegistry,
    job,
    runtime,
    tool,
)
from qitos.core import limits
from qitos.core.errors import EndpointUnavailable, MalformedReply, UsageError
from qitos.core.model import ModelSpec, Reply
from qitos.core.usage import Usage
from qitos.engine.journal import MemoryJournal
from qitos.kit.memory import WindowMemory
from qitos.testing import ScriptedModel, inline_runtime
from qitos.testing.scripted import Delayed


@tool
def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


@job
def ask(role):
    return [runtime().ask(role, "?")]


class Agent(AgentModule):
    """Follows `replies`, or `decide` when it is given one."""

    role = "agent"

    def __init__(self, replies=(), decide=None, tools=(add,), **options):
        super().__init__(ToolRegistry(tools), ScriptedModel({"*": replies}), **options)
        self._decide = decide

    def init_state(self, task):
        return StateSchema(task)

    def decide(self, state, observation):
        return self._decide and self._decide(observation)


class Says(Critic):
    def __init__(self, *verdicts):
        self.verdicts = verdicts

    def evaluate(self, state, decision, results):
        return self.verdicts[min(state.current_step, len(self.verdicts) - 1)]


def run(agent, **options):
    return agent.run("the task", return_state=True, **options)


def run_on(journal, agent, budget=None):
    with inline_runtime(journal=journal, budget=budget) as root:
        return Engine(agent).run_in(root, "the task")


def test_the_order_of_a_step():
    seen = []

    class Watched(Agent, Critic):
        def reduce(self, state, observation, decision):
            seen.append("reduce")

        def evaluate(self, state, decision, results):
            seen.append("critic")
            return CriticResult()

        def should_stop(self, state):
            seen.append("stop")
            return True

    agent = Watched(
        decide=lambda _: seen.append("decide") or Decision.act([Action("act")]),
        tools=[tool(name="act")(lambda: seen.append("act"))],
    )
    assert run(agent, critics=[agent]).stop_reason == "should_stop"
    assert seen == ["decide", "act", "reduce", "critic", "stop"]


def test_the_first_verdict_other_than_continue_wins_and_patches_merge():
    critics = [
        Says(CriticResult("continue", state_patch={"metadata": {"a": 1}})),
        Says(CriticResult("stop", state_patch={"task": "patched"})),
        Says(CriticResult("retry", state_patch={"task": "too late"})),
    ]
    result = run(Agent("Action: add(1)"), critics=critics)
    assert (result.step_count, result.stop_reason) == (1, "critic_stop")
    assert (result.state.metadata, result.state.task) == ({"a": 1}, "patched")


def test_retry_overrides_a_final_answer_and_patches_the_next_prompt_only():
    agent = Agent(["Final Answer: 1", "Action: add(1)", "Final Answer: 2"])
    critic = Says(CriticResult("retry", instruction_patch="PATCH"), CriticResult())
    assert run(agent, critics=[critic]).answer == "2"
    assert ["PATCH" in request.text for request in agent.llm.requests] == [False, True, False]


@pytest.mark.parametrize("incomplete", [False, True])
def test_stop_keeps_a_final_answer(incomplete):
    agent = Agent("Final Answer: 1")
    agent.best_answer = lambda state: "a guess"
    result = run(agent, critics=[Says(CriticResult("stop", incomplete=incomplete))])
    assert (result.answer, result.status == "incomplete") == ("1", incomplete)


@pytest.mark.parametrize(
    ("second", "budget", "reason"),
    [
        ("Action: add(1)", RuntimeBudget(max_steps=2), "max_steps"),
        (Reply("Action: add(1)", Usage(1, 9000)), RuntimeBudget(max_tokens=9000), "token_budget"),
        (Delayed(60, "late"), RuntimeBudget(max_seconds=1), "time_budget"),
    ],
)
def test_a_spent_budget_keeps_the_last_answer(second, budget, reason):
    critics = [Says(CriticResult("retry"))]
    result = run(Agent(["Final Answer: 1", second]), critics=critics, budget=budget)
    assert (result.answer, result.status, result.stop_reason) == ("1", "incomplete", reason)


def test_the_history_policy_keeps_the_task_and_recent_turns():
    agent = Agent([f"Action: add({n})" for n in (101, 202, 303)] + ["Final Answer: x"])
    run(agent, history_policy=HistoryPolicy(max_messages=3))
    last = agent.llm.requests[-1]
    assert [message["role"] for message in last.messages] == ["system", "user", "assistant", "user"]
    assert [word in last.text for word in ("the task", "101", "303")] == [True, False, True]


def test_memory_holds_each_step():
    memory = WindowMemory()
    run(Agent(["Thought: hm\nAction: add(1, 2)", "Final Answer: 3"], memory=memory))
    roles = [record.role for record in memory.retrieve()]
    assert roles == ["task", "thought", "action", "observation", "answer"]
    assert [record.content for record in memory.retrieve("add")] == ["add(1, 2)"]


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("add(a='x')", "valid integer"),
        ("add()", "The argument 'a' is missing"),
        ("add(1, c=2)", "There is no argument 'c'"),
        ("add(1, 2, 3)", "Too many"),
        ("nothing()", "no tool"),
        ("leave()", "SystemExit"),
        ("flood()", "larger than"),
    ],
)
def test_a_bad_tool_call_is_a_failure_that_the_model_reads(call, problem, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESULT_BYTES", 1000)
    leave, flood = tool(name="leave")(lambda: sys.exit(1)), tool(name="flood")(lambda: "x" * 2000)
    agent = Agent([f"Action: {call}", "Final Answer: x"], tools=[add, leave, flood])
    assert problem in run(agent).records[0].results[0].error
    assert problem in agent.llm.requests[1].text


@pytest.mark.parametrize("max_messages", [24, 2, 0])
def test_native_tool_calls_are_answered_and_malformed_ones_kept_empty(max_messages):
    calls = [
        {"id": "1", "name": "add", "arguments": '{"a": "40", "b": 2}'},
        {"id": "2", "name": "add", "arguments": "{oops"},
    ]
    agent = Agent([Reply("", Usage(1), tool_calls=calls), "Final Answer: 42"])
    agent.llm.spec = ModelSpec(model="scripted", native_tools=True)
    run(agent, history_policy=HistoryPolicy(max_messages))
    first, second = agent.llm.requests
    assert first.tools[0]["function"]["name"] == "add"
    asked, good, bad = second.messages[-3:]
    assert asked["tool_calls"][1]["function"]["arguments"] == "{}"
    assert (good["content"], bad["tool_call_id"]) == ("42", "2")


def fan(*roles):
    return lambda observation: (
        Decision.final("done") if observation["step"] else Decision.act([*map(ask, roles)])
    )


def test_jobs_are_actions_and_a_failure_gone_past_replays():
    def reply(request):
        return EndpointUnavailable("down") if request.role == "b" else "A"

    journal, again = MemoryJournal(), Agent("B", fan("a", "b"))
    results = run_on(journal, Agent(reply, fan("a", "b"))).records[0].results
    assert results == [["A"], Failure("down", "endpoint_unavailable")]
    results[0].append("changed by the agent")
    assert run_on(journal, again).records[0].results == [["A"], results[1]]
    assert not again.llm.requests


def test_a_quorum_and_its_failures_replay():
    failed, journal = threading.Event(), MemoryJournal()

    def fail(request):
        failed.set()
        return EndpointUnavailable("down")

    script = {
        "slow": Delayed(60, "S"),
        "bad": fail,
        "ok": lambda _: failed.wait(9) and Delayed(0.3, "K"),
    }
    for model in ScriptedModel(script), ScriptedModel({"*": "other"}):
        with inline_runtime(model, journal=journal) as root:
            slow, bad, good = root.fan_out([ask("slow"), ask("bad"), ask("ok")], quorum=1)
        assert (slow.error.code, str(bad.error), good.value) == ("left_behind", "down", ["K"])


@pytest.mark.parametrize(
    ("replies", "error"),
    [([EndpointUnavailable("down")], EndpointUnavailable), ([""] * 3, MalformedReply)],
)
def test_a_failure_that_ended_the_run_is_tried_again(replies, error):
    journal = MemoryJournal()
    with pytest.raises(error):
        run_on(journal, Agent(["Action: add(1)", *replies]))
    assert run_on(journal, Agent(["Final Answer: 1"])).step_count == 2


def test_a_replay_restores_files_and_a_larger_budget_goes_on():
    journal, first = MemoryJournal(), Reply('Action: write_note("a", "b")', Usage(1, 50))
    cut = run_on(journal, Agent([first], tools=[write_note]), RuntimeBudget(max_tokens=50))
    assert cut.stop_reason == "token_budget"
    result = run_on(journal, Agent(["Final Answer: ok"], tools=[write_note]))
    assert (result.answer, result.usage.calls, result.files.read("a")) == ("ok", 2, b"b")


def test_identical_calls_stay_distinct_and_a_changed_one_runs_afresh():
    journal = MemoryJournal()
    with inline_runtime(ScriptedModel({"r": ["1", "2"]}), journal=journal) as root:
        assert [root.ask("r", "same"), root.ask("r", "same")] == ["1", "2"]
    with inline_runtime(ScriptedModel({"r": ["3"]}), journal=journal) as root:
        assert [root.ask("r", "changed"), root.ask("r", "same")] == ["3", "2"]


@pytest.mark.parametrize("option", [{"files": {"a": "b"}}, {"budget": RuntimeBudget(max_tokens=1)}])
def test_a_run_inside_another_refuses_what_it_cannot_honour(option):
    with inline_runtime():
        assert run(Agent("Final Answer: 1"), max_steps=1).answer == "1"
        with pytest.raises(UsageError, match="outer run"):
            run(Agent("Final Answer: 1"), **option)


@pytest.mark.parametrize("profile", ["small", "default"])
def test_only_a_small_model_that_repeats_itself_is_asked_for_its_answer(profile):
    def constant() -> int:
        return 7

    model = ScriptedModel({"agent": ["Action: constant()"] * 2 + ["Final Answer: 7"]})
    AgentModule(ToolRegistry([constant]), model).run("task", options=RunOptions(profile=profile))
    nudged = ["same result" in request.messages[-1]["content"] for request in model.requests]
    assert nudged == [False, False, profile == "small"]


def test_an_answer_made_up_before_the_observation_is_forgotten():
    def constant() -> int:
        return 7

    model = ScriptedModel({"agent": ["Action: constant()\nFinal Answer: 9", "Final Answer: 7"]})
    assert AgentModule(ToolRegistry([constant]), model).run("task") == "7"
    assert model.requests[1].messages[-2]["content"] == "Action: constant()"
