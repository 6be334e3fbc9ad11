"""What workers do: sample a step, value it, roll a branch out, and reflect."""

import inspect
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from qitos.core.decision import Action, Decision
from qitos.core.errors import BudgetExceeded, ContextOverflow, MalformedReply, TruncatedReply
from qitos.core.messages import Image, images_in
from qitos.core.text import as_text
from qitos.core.tool import ToolRegistry
from qitos.engine.conversation import answers_to, shown
from qitos.engine.deciding import next_decision
from qitos.engine.jobs import JobResult, Lane, job
from qitos.engine.journal import fingerprint, jsonable
from qitos.engine.pictures import about, with_latest
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace
from qitos.kit.acting import tools_named
from qitos.kit.judging import Judgement, judge
from qitos.recipes.lats.prompting import PROMPTS, path_text, turns
from qitos.recipes.lats.tree import Node, merged, most_valued, new_node, rate

EXPAND = "lats.expand"
_FAULTS_OF_ONE_BRANCH = (MalformedReply, TruncatedReply, ContextOverflow)

Path = list[Node]
"""From the root to a node."""


class Brief(TypedDict):
    """What all the jobs of one step of the run are told."""

    task: str
    lessons: str
    tools: list[str]
    lane: Lane
    temperature: float | None
    width: int
    max_depth: int
    value_weight: float
    pictures: NotRequired[list[dict[str, str]]]
    """Those of the task. A job that a release before 0.3 queued has none."""


def _pictures(brief: Brief) -> list[Image]:
    return list(images_in(brief.get("pictures")))


def files_of(node: Node) -> Workspace:
    return Workspace(runtime().session.journal, node["files"])


@job(name=EXPAND)
def sample_step(brief: Brief, path: Path, index: int) -> dict[str, Any]:
    """Ask for one next step, and carry it out on this job's own files."""
    current, tools = runtime(), tools_named(brief["tools"])
    current.models = current.models.overlaid(None, {EXPAND: current.models.pick(EXPAND, index)})
    opening = "\n\n".join(filter(None, [brief["task"], brief["lessons"]]))
    is_last = len(path) >= brief["max_depth"]
    so_far = turns(about(_pictures(brief), opening), path[1:], is_last)
    current.has_called = any("tool_calls" in message for message in so_far)
    decision, turn = next_decision(
        EXPAND, PROMPTS.render("system"), so_far, tools, temperature=brief["temperature"]
    )
    results = [current.call_tool(tools, action) for action in decision.actions]
    node = new_node(current.files.digest)
    node["depth"], node["thought"] = len(path), decision.rationale or ""
    node["messages"] = [turn, *answers_to(turn, results)]
    node["key"] = fingerprint(jsonable(_normalised(decision, tools)))
    node["closed"] = is_last or decision.mode == "final"
    if decision.mode == "final":
        node["answer"] = as_text(decision.final_answer)
    elif results:
        node["action"] = "\nAction: ".join(map(str, decision.actions))
        node["observation"] = "\nObservation: ".join(map(shown, results))
    return {"report": node["answer"] or node["action"] or node["thought"], "node": node}


def _normalised(decision: Decision[Action], tools: ToolRegistry) -> list[Any]:
    """Case and indentation can decide a check or a program, so only thoughts lose them."""
    if decision.mode == "final":
        return ["answer", as_text(decision.final_answer).strip()]
    if not decision.actions:
        return ["thought", (decision.rationale or "").casefold().split()]
    parameters = {tool.name: inspect.signature(tool.function).parameters for tool in tools}
    calls = []
    for action in decision.actions:
        free = [name for name in parameters.get(action.name, ()) if name not in action.args]
        named = dict(zip(free, action.positional, strict=False)) | action.args
        calls.append([action.name, named, action.positional[len(free) :], action.error])
    return ["actions", calls]


@job(name="lats.value")
def value_step(brief: Brief, path: Path) -> Judgement:
    """A model's reward for an answer, or its estimate for an unfinished path."""
    task, answer = brief["task"], path[-1]["answer"]
    evidence = PROMPTS.render("evidence", lessons=brief["lessons"], path=path_text(path[1:]))
    pictures = with_latest(_pictures(brief), path)
    if answer is not None:
        return judge("lats.value", task, answer, evidence, pictures)
    prompt = [about(pictures, PROMPTS.render("value", task=task, evidence=evidence))]
    return runtime().ask_json(
        "lats.value", prompt, Judgement, system=PROMPTS.render("value_system")
    )


@job(name="lats.rollout")
def roll_out(brief: Brief, path: Path) -> dict[str, Any]:
    """Expand and value greedily, on this worker's threads. Returns the steps at each depth.

    It hands back, unvalued, the first level at which a branch ends: answers are for the run to
    score, as only the run has the user's verifier.
    """
    levels = []
    while True:
        (level,) = expand(brief, [path])
        levels.append(level)
        if not level or any(node["closed"] for node in level):
            return {"report": f"reached depth {len(path)}", "levels": levels}
        evaluate(brief, [[*path, node] for node in level])
        path = [*path, most_valued(level)]


@job(name="lats.reflect")
def reflect(task: str, failure: str, pictures: Any = ()) -> str:
    prompt = [about(images_in(pictures), PROMPTS.render("reflect", task=task, failure=failure))]
    return runtime().ask("lats.reflect", prompt, system=PROMPTS.render("reflect_system"))


def expand(brief: Brief, paths: Sequence[Path], is_first: bool = False) -> list[list[Node]]:
    """The distinct next steps of each path, all sampled at once. A dead end has none."""
    width = brief["width"]
    jobs = [
        sample_step(brief, path, index).using(lane=brief["lane"], files=files_of(path[-1]))
        for path in paths
        for index in range(width)
    ]
    try:
        results = runtime().fan_out(jobs)
    except BudgetExceeded as error:  # The engine falls back on these, if the tree has no answer.
        error.finished = [one["node"]["answer"] for one in error.finished]
        raise
    if is_first and all(result.error for result in results):
        results[0].unwrap()  # With no first step there is nothing to search.
    samples = values_of(results)
    return [
        merged([one["node"] for one in samples[start : start + width] if one])
        for start in range(0, len(samples), width)
    ]


def evaluate(brief: Brief, paths: Sequence[Path]) -> None:
    """Have the model rate the last node of each path, all at once."""
    if not paths:
        return
    results = runtime().fan_out([value_step(brief, path) for path in paths])
    for path, judged in zip(paths, values_of(results), strict=True):
        score, feedback = (judged["score"], judged["feedback"]) if judged else (None, "")
        rate(path[-1], score, feedback, brief["value_weight"])


def values_of(results: Sequence[JobResult]) -> list[Any]:
    """None for a job that failed. An outage ends the run instead, so that it can be resumed."""
    errors = [result.error for result in results if result.error]
    for error in errors:
        if len(errors) == len(results) and not isinstance(error, _FAULTS_OF_ONE_BRANCH):
            raise error
    for error in errors:
        runtime().warn(f"The search goes on without one reply. {error}")
    return [result.value for result in results]
