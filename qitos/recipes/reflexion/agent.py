"""The actor: each step is one whole trial, run as a job from the original files."""

from collections.abc import Callable, Sequence
from typing import Any

from qitos.core.agent import AgentModule
from qitos.core.checked import NonNegative, PositiveCount, checked
from qitos.core.decision import Decision, Failure
from qitos.core.errors import ContextOverflow, MalformedReply, QitosError
from qitos.core.prompts import Prompts
from qitos.engine.critic import Critic
from qitos.engine.jobs import Job
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace
from qitos.kit import judging
from qitos.kit.acting import Toolset, cut_off, run_trial, trial
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.recipes.reflexion.critic import ReflexionCritic
from qitos.recipes.reflexion.state import ReflexionState, new_trial

PROMPTS = Prompts(__file__)
_ACTORS_FAULTS = (ContextOverflow.code, MalformedReply.code)
"""A lesson may prevent these. Any other error, such as an outage, fails the run."""


class ReflexionAgent(AgentModule[ReflexionState, dict[str, Any], Job]):
    name = "reflexion"
    description = "Works on a task with tools, and tries again with lessons from each failure."
    role_names = ("reflexion.act", "reflexion.evaluate", "reflexion.reflect")
    lane = "driver"

    @checked
    def __init__(
        self,
        llm: Any = None,
        tools: Sequence[Callable[..., Any]] | None = None,
        roles: Any = None,
        verify: judging.Verifier | None = None,
        memory_size: PositiveCount = 3,
        trial_steps: PositiveCount | None = None,
        temperature: NonNegative | None = None,
    ) -> None:
        super().__init__(llm=llm, roles=roles)
        self.toolset = Toolset(WORKSPACE_TOOLS if tools is None else tools)
        self.verify = judging.usable(verify)
        self.memory_size = memory_size
        self.trial_steps = trial_steps
        self.temperature = temperature

    def init_state(self, task: str, **kwargs: Any) -> ReflexionState:
        return ReflexionState(task=task, memory_size=self.memory_size)

    def default_critics(self) -> Sequence[Critic]:
        return [ReflexionCritic()]

    def needs(self) -> Sequence[Any]:
        return [run_trial, *self.toolset.tools, *judging.needed_for(self.verify)]

    def build_system_prompt(self, state: ReflexionState) -> str:
        return PROMPTS.render("act", lessons=state.lessons())

    def decide(self, state: ReflexionState, observation: dict[str, Any]) -> Decision[Job]:
        if not state.trials:
            state.original_files = runtime().files.digest
        _restore(state.original_files)
        state.attempt = len(state.trials) + 1
        system, advice = self.build_system_prompt(state), observation.get("instruction")
        if advice and advice not in state.lessons():  # From a critic of the user's own.
            system += f"\n{advice}"
        job = trial(
            "reflexion.act",
            judging.with_check(state.task, self.verify),
            self.toolset,
            system=system,
            max_steps=self.trial_steps,
            temperature=self.temperature,
            earlier=(step for one in state.trials for step in one["steps"]),
        )
        return Decision.act([job.using(label=f"trial {state.attempt}")])

    def reduce(
        self, state: ReflexionState, observation: dict[str, Any], decision: Decision[Job]
    ) -> ReflexionState:
        (result,) = observation["action_results"]
        files = runtime().files.digest
        if not isinstance(result, Failure):
            state.trials.append(new_trial(**result, files=files))
        elif result.code in _ACTORS_FAULTS:
            state.trials.append(new_trial(None, [], result.code, files))
        else:
            error = {"code": result.code, "message": result.error, "details": {}}
            raise QitosError.from_json(error | {"ends_run": False})
        latest = state.trials[-1]
        state.final_result = latest["answer"]
        if self.verify:
            latest |= judging.verify(self.verify, state.task, latest["answer"]).model_dump()
        return state

    def best_answer(self, state: ReflexionState) -> Any:
        """The run ends with the files that belong to this answer."""
        if (best := state.best_trial()) is None:
            return None
        if best["stop_reason"] == "truncated" and state.stop_reason in ("max_steps", "critic_stop"):
            raise cut_off("reflexion.act")  # So that the run counts as truncated, not as wrong.
        _restore(best["files"])
        return best["answer"]


def _restore(digest: str) -> None:
    current = runtime()
    current.files = Workspace(current.files.blobs, digest)
