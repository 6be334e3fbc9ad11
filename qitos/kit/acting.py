"""One ReAct trial as a job, and the tools that the acting methods share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from qitos.core.decision import Action, Decision, Failure
from qitos.core.errors import TruncatedReply
from qitos.core.messages import images_in
from qitos.core.prompts import Prompts
from qitos.core.state import StateSchema
from qitos.core.tool import Tool, ToolRegistry
from qitos.engine.conversation import shown
from qitos.engine.engine import Engine
from qitos.engine.jobs import Job, Lane, job
from qitos.engine.runtime import runtime
from qitos.kit.listing import file_listing
from qitos.kit.react import ReActAgent
from qitos.kit.tools import WORKSPACE_TOOLS as WORKSPACE_TOOLS  # Templates of 0.1 import it.
from qitos.kit.tools import run_python, run_shell

PROMPTS = Prompts(__file__)


class Toolset:
    """Tools in the driver, and the names and lane by which a job gets them."""

    def __init__(self, tools: Iterable[Callable[..., Any]]) -> None:
        self.tools: list[Tool] = list(ToolRegistry(tools))
        self.lane: Lane = "code" if {run_python, run_shell} & {*self.tools} else "model"

    def names(self) -> list[str]:
        return [runtime().share(tool) for tool in self.tools]


def tools_named(names: Iterable[str]) -> ToolRegistry:
    """In a job, the tools of a `Toolset`."""
    return ToolRegistry(map(runtime().resolve, names))


def with_files(task: str) -> str:
    return PROMPTS.render("task_with_files", task=task, files=file_listing())


def step_of(decision: Decision[Action], results: Sequence[Any]) -> dict[str, Any]:
    """A step as JSON: its `thought`, and each `action` with its `observation` and `problem`.

    One that returned pictures also has `images`.
    """
    actions = []
    for action, result in zip(decision.actions, results, strict=True):
        done = {"action": str(action), "observation": shown(result), "problem": _problem(result)}
        images = [image.to_json() for image in images_in(result)]
        actions.append(done | {"images": images} if images else done)
    return {"thought": decision.rationale or "", "actions": actions}


def _problem(result: Any) -> str | None:
    fields = result if isinstance(result, dict) else {}
    if isinstance(result, Failure) or fields.get("error"):
        return "error"
    if fields.get("returncode") or fields.get("exit_code"):
        return "non-zero return code"
    content = result.strip() if isinstance(result, str) else result
    return "empty result" if content in (None, "", [], {}) else None


def is_repeating(steps: Sequence[dict[str, Any]], times: int = 4) -> bool:
    """More than three identical cycles of action and observation will not end by themselves."""
    latest = [step["actions"] for step in steps[-times:]]
    return len(latest) == times and bool(latest[0]) and latest.count(latest[0]) == times


def trajectory_text(steps: Sequence[dict[str, Any]]) -> str:
    return PROMPTS.render("trajectory", steps=steps)


@dataclass
class _TrialState(StateSchema):
    steps: list[dict[str, Any]] = field(default_factory=list)


class _Actor(ReActAgent):
    system: str | None = None

    def init_state(self, task: str, **kwargs: Any) -> StateSchema:
        return _TrialState(**vars(super().init_state(task)))

    def build_system_prompt(self, state: StateSchema) -> str | None:
        return self.system

    def reduce(
        self, state: StateSchema, observation: dict[str, Any], decision: Decision[Action]
    ) -> StateSchema:
        assert isinstance(state, _TrialState)
        step = step_of(decision, observation["action_results"])
        state.steps.append(step | {"has_called": True} if runtime().has_called else step)
        return state

    def should_stop(self, state: StateSchema) -> bool:
        assert isinstance(state, _TrialState)
        return is_repeating(state.steps)


@job(name="trial")
def run_trial(
    role: str,
    task: str,
    system: str | None,
    tools: list[str],
    max_steps: int | None,
    temperature: float | None,
    has_called: bool = False,
) -> dict[str, Any]:
    runtime().has_called = has_called
    actor = _Actor(tools=tools_named(tools))
    actor.role, actor.system = role, system
    actor.max_steps, actor.temperature = max_steps, temperature
    result = Engine(actor).run_in(runtime(), with_files(task))
    assert isinstance(result.state, _TrialState)
    answer = None if result.stop_reason == "truncated" else result.answer
    reason = "repeating" if result.stop_reason == "should_stop" else result.stop_reason
    return {"answer": answer, "stop_reason": reason, "steps": result.state.steps}


def cut_off(role: str) -> TruncatedReply:
    """For a method that has no answer because its trial was `truncated`."""
    message = f"The replies to {role} were cut off at the token limit."
    return TruncatedReply(f"{message} Raise the model's max_tokens.", text="")


def trial(
    role: str,
    task: str,
    toolset: Toolset,
    *,
    system: str | None = None,
    max_steps: int | None = None,
    temperature: float | None = None,
    earlier: Iterable[dict[str, Any]] = (),
) -> Job:
    """A job whose value holds the `answer` or None, the `steps`, and the `stop_reason`.

    That is `final`, `max_steps`, `repeating` or `truncated`. `earlier` holds the steps of the
    model's earlier trials: if it made a native call there, nothing in its text is run here.
    """
    has_called = any(step.get("has_called") for step in earlier)
    made = run_trial(role, task, system, toolset.names(), max_steps, temperature, has_called)
    return made.using(label=role, lane=toolset.lane)


def sampling_temperature(role: str, chosen: float | None, index: int = 0) -> float | None:
    """The method's own setting, else the model's (None leaves it to that), else above zero."""
    spec = runtime().models.pick(role, index).spec
    if chosen is not None or spec is None or spec.temperature is None:
        return 0.7 if chosen is None else chosen
    if spec.temperature == 0:
        message = f"{role} samples at the model's temperature of 0, so its samples will be alike."
        runtime().warn(f"{message} Try --set temperature=0.7.")
    return None
