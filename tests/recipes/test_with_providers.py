"""Whole methods against servers that keep their providers' rules."""

from itertools import count

import pytest

from qitos import AgentModule, Critic, CriticResult, HistoryPolicy, ToolRegistry
from qitos.core.errors import RequestRejected
from qitos.core.messages import images_in
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.models import OpenAICompatibleModel
from qitos.recipes.lats import LATSAgent
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.recipes.reflexion import ReflexionAgent
from support.magentic import one_round
from support.native import as_asked, calling, picture, turn_of
from support.providers import PROVIDERS, Anthropic, Chat

FILES = {"a.png": picture(1), "n.txt": "forty-two"}
STEPS = [
    [("read_file", {"path": "a.png"}), ("read_file", {"path": "n.txt"})],
    [("list_files", {})],
]
METHODS = [MagenticOneOrchestrator, ReflexionAgent, lambda llm: LATSAgent(llm, width=2)]


def working(request):
    if request.role in ("reflexion.evaluate", "lats.value"):
        return {"feedback": "Good.", "score": 1}
    if (turn := turn_of(request)) < len(STEPS):
        return as_asked(request, *STEPS[turn])
    return f"Final Answer: {'forty-two' in request.text}"


SCRIPT = one_round(("coder", "Look.")) | {"magentic.final": "True", "*": working}


def seen(sent):
    return len(list(images_in([message.get("images") for message in sent.messages])))


@pytest.mark.parametrize("make", METHODS)
@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_method_breaks_no_rule_and_sends_the_picture_once(kind, make):
    with kind(SCRIPT) as provider:
        assert make(provider.model()).run("Look.", files=FILES) == "True"
    # A server that cannot see, or wants another order of turns, says so once to each request.
    assert not [one for one in provider.refused if "image" not in one and "role" not in one]
    assert max(map(seen, provider.log)) <= 1
    assert [one for one in provider.log if one.body.get("tools") and turn_of(one) == 2]


@pytest.mark.parametrize("kind", PROVIDERS)
def test_patches_windows_and_corrections_cost_no_run(kind):
    class Nagging(Critic):
        def evaluate(self, state, decision, results):
            return CriticResult("retry" if results else "continue", instruction_patch="Hurry.")

    lists = calling(("list_files", {}))
    cut = calling(("write_file", '{"path": "a'), truncated=True)
    replies = [lists, cut, calling(("list_files", "{oops")), "Action: list_files()", lists, "Done."]
    with kind({"*": replies}) as provider:
        agent = AgentModule(ToolRegistry(WORKSPACE_TOOLS), provider.model())
        assert agent.run("Go.", critics=[Nagging()], history_policy=HistoryPolicy(4)) == "Done."
    assert all(one.body["tools"] for one in provider.log)


@pytest.mark.parametrize("make", METHODS)
def test_a_method_steps_down_for_a_server_that_refuses_tools(scripted_endpoint, make, request):
    refusal = RequestRejected("This model does not support tools")
    endpoint = scripted_endpoint(SCRIPT | {"*": lambda one: refusal if one.tools else working})
    model = OpenAICompatibleModel(model=request.node.name, base_url=endpoint.url)
    assert make(model).run("Look.", files=FILES) == "True"
    assert 1 <= sum(one.status == 400 for one in endpoint.log) <= 2
    assert any("Observation: " in str(one.messages) for one in endpoint.log)


def test_a_branch_of_lats_may_mix_native_and_text_models():
    with Anthropic(SCRIPT) as native, Chat(SCRIPT) as text:
        roles = {"lats.expand": [native.model(), text.model(native_tools=False)]}
        agent = LATSAgent(native.model(), roles=roles, width=2)
        assert agent.run("Look.", files=FILES) == "True"
    assert not native.refused + text.refused
    assert not any(message["role"] == "tool" for one in text.log for message in one.messages)


@pytest.mark.parametrize("kind", PROVIDERS)
def test_lats_goes_on_along_an_old_branch_with_new_lessons(kind):
    numbers = count()

    def step(request):
        if not turn_of(request):
            return calling(("write_file", {"path": "n.txt", "text": str(next(numbers))}))
        return f"Final Answer: {'LESSON' in request.text}"

    script = {"lats.expand": step, "lats.value": {"score": 0.5}, "lats.reflect": "LESSON"}
    with kind(script) as provider:
        agent = LATSAgent(provider.model(), verify=lambda answer: answer == "True", width=2)
        result = agent.run("Go.", return_state=True)
    assert (result.answer, result.state.simulations_done, next(numbers)) == ("True", 2, 2)


def test_a_picture_that_compaction_dropped_can_be_read_again():
    turns = count()
    paths = ["deep/a.png", *["long.txt"] * 5, "deep/a.png"]

    def reply(request):
        turn = next(turns)
        return calling(("read_file", {"path": paths[turn]})) if turn < len(paths) else "Done."

    files = {"deep/a.png": picture(), "long.txt": "word " * 2000} | {f"{n}": "" for n in range(20)}
    with Anthropic({"*": reply}) as provider:
        model = provider.model(context_window=12_000)
        AgentModule(ToolRegistry(WORKSPACE_TOOLS), model).run("Go.", files=files)
    assert [seen(provider.log[at]) for at in (0, 1, -2, -1)] == [0, 1, 0, 1]
