"""The task's pictures, and those that tools return, reach the model in every method."""

import io

import PIL.Image
import pytest

from qitos import AgentModule, RunOptions, ToolRegistry, tool
from qitos.core.messages import Image
from qitos.models import OpenAICompatibleModel
from qitos.recipes.baselines import BestOfNAgent, DirectAgent, ReActBaseline, VoteAgent
from qitos.recipes.lats import LATSAgent
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.recipes.moa import MoAOrchestrator
from qitos.recipes.reflexion import ReflexionAgent
from qitos.recipes.self_refine import SelfRefineAgent
from qitos.testing import ScriptedModel, inline_runtime
from support.magentic import one_round
from support.native import as_asked, picture, pictures_in, specified, turn_of

WITHOUT_TOOLS = {
    "direct": (DirectAgent, 1),
    "moa": (lambda llm: MoAOrchestrator(llm, max_rounds=2), 3),
    "self_refine": (SelfRefineAgent, 3),
    "vote": (VoteAgent, 1),
    "best_of_n": (lambda llm: BestOfNAgent(llm, n=2), 2),
}
WITH_TOOLS = {
    "agent": (lambda llm, tools: AgentModule(ToolRegistry(tools), llm), 1),
    "react": (lambda llm, tools: ReActBaseline(llm, tools=tools), 1),
    "reflexion": (ReflexionAgent, 3),
    "lats": (lambda llm, tools: LATSAgent(llm, tools, width=1), 3),
    "best_of_n": (lambda llm, tools: BestOfNAgent(llm, tools=tools, n=2), 2),
    "magentic": (lambda llm, tools: MagenticOneOrchestrator(llm, ["analyst"], tools), 6),
}
"""How to make each, and how many roles it calls when its answers are judged poor."""


@tool
def draw(shade: int) -> list:
    return ["Drawn.", Image.of(picture(shade), f"shade {shade}")]


def script(*shades):
    """Whoever has tools draws these in its first turn. No two answers are the same."""

    def reply(request):
        if request.schema:
            return {"feedback": "Poor.", "score": 0.1}
        if shades and (request.tools or request.stop) and not turn_of(request):
            return as_asked(request, *(("draw", {"shade": shade}) for shade in shades))
        return f"Final Answer: {request.request_id}"

    return one_round(("tool_user", "go"), ("analyst", "go")) | {"*": reply}


def warnings_of(agent, files, **sizes):
    with inline_runtime(files=files, options=RunOptions(sizes=sizes)) as root:
        agent.run("the task")
    entries = root.session.journal.entries.values()
    return [entry.data["message"] for entry in entries if entry.kind == "warning"]


@pytest.mark.parametrize("method", WITHOUT_TOOLS)
def test_without_tools_every_role_sees_the_pictures_and_scans(method, runner):
    make, roles = WITHOUT_TOOLS[method]
    files = {"a.png": picture(), "b.pdf": picture(9, "PDF"), "c.txt": "sea"}
    runner.run(make(runner.model(script())), files=files)
    assert len({request.role for request in runner.requests()}) == roles
    for request in runner.requests():
        assert len(pictures_in(*request.messages)) == 2
        assert all(text in request.text for text in ("[image: a.png]", "b.pdf, page 1", "sea"))
        assert "cannot read" not in request.text


def test_without_tools_the_pictures_past_the_count_are_warned_of():
    model = ScriptedModel(script())
    files = {"a/deep.png": picture(1), "b.png": picture(2), "c.png": picture(3)}
    (warning,) = warnings_of(DirectAgent(model), files, pictures=2)
    assert "only 2 pictures or scanned pages. Not shown: a/deep.png. Raise sizes" in warning
    assert pictures_in(*model.requests[0].messages) == ["b.png", "c.png"]
    assert "cannot read: a/deep.png" in model.requests[0].text


def test_without_tools_a_damaged_file_is_not_blamed_on_its_size():
    model = ScriptedModel(script())
    (warning,) = warnings_of(DirectAgent(model), {"a.pdf": b"%PDF junk"})
    assert warning.startswith("Not read: a.pdf is damaged")
    assert "cannot read: a.pdf" in model.requests[0].text


def test_without_tools_a_long_scan_is_shown_from_its_start():
    pages, saved = [PIL.Image.new("RGB", (60, 80), (n * 40, 0, 0)) for n in range(5)], io.BytesIO()
    pages[0].save(saved, "PDF", save_all=True, append_images=pages[1:])
    model = ScriptedModel(script())
    (warning,) = warnings_of(DirectAgent(model), {"a.pdf": saved.getvalue()}, pictures=2)
    assert pictures_in(*model.requests[0].messages) == ["a.pdf, page 1 of 5", "a.pdf, page 2 of 5"]
    assert "Not shown: a.pdf, page 3 of 5 and any later scans." in warning


@pytest.mark.parametrize("method", WITH_TOOLS)
def test_with_tools_every_role_sees_the_tasks_picture_once(method, scripted_endpoint):
    (make, roles), endpoint = WITH_TOOLS[method], scripted_endpoint(script(0))
    model = OpenAICompatibleModel(model="m", base_url=endpoint.url)
    make(model, [draw]).run("the task", files={"photo.png": picture(0)})
    requests = endpoint.script.requests
    assert len({request.role for request in requests}) == roles
    assert all(len(pictures_in(*one.messages)) == 1 for one in requests)
    assert any("the same as [image: photo.png]" in one.text for one in requests)


@pytest.mark.parametrize("method", WITH_TOOLS)
@pytest.mark.parametrize("setting", ["auto", False])
def test_a_tools_pictures_come_with_its_result_and_reach_the_judge(method, setting):
    model = specified(script(1, 2), native_tools=setting)
    WITH_TOOLS[method][0](model, [draw]).run("the task")
    both = ["shade 1", "shade 2"]
    after = [one for one in model.requests if (one.tools or one.stop) and turn_of(one)]
    assert after
    for request in after:
        answers = [pictures_in(message) for message in request.messages[3:]]
        assert answers == ([both[:1], both[1:]] if setting else [both])
        if setting:
            assert pictures_in(request.without_tools().messages[3]) == both
    for role in ("reflexion.evaluate", "reflexion.reflect", "lats.value", "best_of_n.judge"):
        assert all(pictures_in(*one.messages) == both for one in model.requests_for(role))


def test_a_judge_sees_the_tasks_pictures_and_the_latest_that_fit():
    model = specified(script(1, 2, 3))
    warnings_of(ReflexionAgent(model, [draw]), {"photo.png": picture()}, pictures=3)
    judged = model.requests_for("reflexion.evaluate")[0]
    assert pictures_in(*judged.messages) == ["photo.png", "shade 2", "shade 3"]


ICONS = {f"icons/{n}.png": picture(n) for n in range(1, 40)}
SOURCES = {f"src/{n}.py": "" for n in range(30)}


@pytest.mark.parametrize(
    ("files", "shown", "warned"),
    [
        (ICONS, [], 0),
        (ICONS | {"bug.png": picture()}, ["bug.png"], 0),
        (SOURCES | {"docs/logo.png": picture()}, [], 0),
        ({"photos/a.png": picture()}, ["photos/a.png"], 0),
        ({f"{n}.png": picture(n) for n in range(9)}, [], 1),
    ],
)
def test_with_tools_only_a_few_pictures_are_shown_unasked(files, shown, warned):
    model = ScriptedModel(script())
    assert len(warnings_of(ReActBaseline(model), files)) == warned
    assert pictures_in(*model.requests[0].messages) == shown


def test_an_agent_that_prepares_each_message_sees_the_picture_in_its_first():
    class Preparing(AgentModule):
        def prepare(self, state):
            return "Look."

    model = ScriptedModel({"*": ["Thought: hm", "Final Answer: red"]})
    Preparing(llm=model).run("the task", files={"a.png": picture()})
    assert [pictures_in(one) for one in model.requests[1].messages] == [[], ["a.png"], [], []]


def test_a_function_is_told_in_words_and_the_user_is_warned():
    agent = AgentModule(llm=lambda messages: messages[-1]["content"])
    assert "a.png is not shown" in agent.run("the task", files={"a.png": picture()})
    assert "cannot see images" in warnings_of(agent, {"a.png": picture()})[0]
