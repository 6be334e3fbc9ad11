from dataclasses import dataclass

import pytest

from qitos import AgentModule, Critic, CriticResult, Decision, StateSchema, ToolRegistry
from qitos.core.errors import UsageError
from qitos.testing import ScriptedModel


@dataclass
class Plain:
    seen: object = None


@dataclass
class Schema(StateSchema):
    seen: object = None


def double(n: int) -> int:
    return 2 * n


def run(state=None, critics=None, **hooks):
    if state:
        hooks["init_state"] = lambda self, task, **options: state()
    model = ScriptedModel({"*": ["Thought: hm\nAction: double(21)", "Final Answer: done"]})
    agent = type("Mine", (AgentModule,), hooks)(ToolRegistry([double]), model)
    return agent.run("the task", critics=critics, return_state=True), model.requests


def first_form(self, state, observation, decision):
    state.seen = state.seen or (decision.rationale, observation["action_results"])
    return state


def with_results(self, state, observation, decision, action_results):
    state.seen = state.seen or (decision.rationale, action_results)
    return state


def updates(self, decision, state=None):
    return {"seen": state.seen or (decision.thought, [42])}


@pytest.mark.parametrize("state", [Plain, Schema])
@pytest.mark.parametrize("reduce", [first_form, with_results, updates])
def test_forms_of_reduce_and_state(state, reduce):
    result, _ = run(state, reduce=reduce)
    assert (result.answer, result.state.seen) == ("done", ("hm", [42]))


@pytest.mark.parametrize(
    ("hook", "function", "at", "expected"),
    [
        ("prepare", lambda self, state: type(state).__name__, -1, "Plain"),
        (
            "prepare",
            lambda self, state, observation: str(observation["action_results"]),
            -1,
            "[42]",
        ),
        ("build_system_prompt", lambda self, state: type(state).__name__, 0, "Plain"),
        ("build_system_prompt", lambda self, task, state=None: f"{task} {state}", 0, "task Plain"),
    ],
)
def test_forms_of_the_prompt_hooks(hook, function, at, expected):
    _, requests = run(Plain, **{hook: function})
    assert expected in requests[1].messages[at]["content"]


def test_without_init_state_the_state_holds_only_updates_and_patches():
    class Patching(Critic):
        def evaluate(self, state, decision, results):
            return CriticResult(state_patch={"judged": True})

    def reduce(self, decision, state=None):
        return {"count": state.get("count", 0) + 1}

    assert run(critics=[Patching()], reduce=reduce)[0].state == {"count": 2, "judged": True}


def test_without_init_state_the_prompt_hook_can_rebuild_a_dataclass_from_the_state():
    def build_system_prompt(self, task: str, state: dict | None = None):
        return f"{task}: {Plain(**state).seen if state else 'nothing yet'}"

    def reduce(self, decision, state=None):
        return {"seen": decision.thought}

    _, requests = run(build_system_prompt=build_system_prompt, reduce=reduce)
    openings = [request.messages[0]["content"].splitlines()[0] for request in requests]
    assert openings == ["the task: nothing yet", "the task: hm"]


def test_should_stop_ends_the_run():
    result, requests = run(Plain, reduce=first_form, should_stop=lambda self, state: state.seen)
    assert (result.stop_reason, len(requests)) == ("should_stop", 1)


def test_a_state_schema_shows_the_engines_bookkeeping():
    state = run(Schema)[0].state
    assert (state.current_step, state.final_result, state.stop_reason) == (2, "done", "final")


def test_a_decision_from_decide_needs_no_model():
    result, requests = run(decide=lambda self, state, observation: Decision.final(7))
    assert (result.answer, requests) == (7, [])


def test_a_hook_with_too_many_parameters_is_refused():
    with pytest.raises(UsageError, match="state, observation"):
        run(prepare=lambda self, state, observation, extra: "")


def test_any_callable_is_an_llm():
    agent = AgentModule(llm=lambda messages: f"Final Answer: {messages[-1]['content']}")
    assert agent.run("echo") == "echo"
