"""What `vote` and `best-of-n` share: draw n samples at once, and keep one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from qitos.core.agent import AgentModule
from qitos.core.decision import Decision
from qitos.core.state import StateSchema
from qitos.engine.active import active_options
from qitos.engine.critic import Critic
from qitos.engine.critic_result import CriticResult
from qitos.engine.jobs import Job, job
from qitos.engine.pictures import about
from qitos.engine.routing import Roles
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace
from qitos.kit.acting import Toolset, cut_off, run_trial
from qitos.kit.patterns.sampling import Row, fill, sample, temperatures
from qitos.kit.showing import with_file_contents


@dataclass
class SamplingState(StateSchema):
    samples: list[Row] = field(default_factory=list)
    """Each one's `content` or `error`; a trial's `steps`, `stop_reason` and `files`; and its
    `ballot`, or its `score` and `feedback`."""
    winner: int | None = None
    """An index into `samples`."""
    votes: dict[str, int] = field(default_factory=dict)


class WinnerCritic(Critic):
    """A run is incomplete when no sample has an answer, or the user's check rejects the best."""

    def evaluate(self, state: Any, decision: Any, results: Any) -> CriticResult:
        if not isinstance(state, SamplingState):
            return CriticResult("continue")
        if state.winner is None:
            return CriticResult("stop", "No sample reached an answer.", incomplete=True)
        winner = state.samples[state.winner]
        if not winner.get("passed", True):
            return CriticResult("stop", "No sample passed.", winner["score"], incomplete=True)
        return CriticResult("stop", f"Sample {state.winner + 1} wins.", winner.get("score"))


@job(name="sample_trial")
def sample_trial(
    index: int,
    role: str,
    task: str,
    system: str | None,
    tools: list[str],
    max_steps: int,
    temperature: float | None,
) -> Row:
    current = runtime()
    current.models = current.models.overlaid(None, {role: current.models.pick(role, index)})
    done = run_trial.function(role, task, system, tools, max_steps, temperature)
    if done["stop_reason"] == "truncated":
        raise cut_off(role)
    return {"index": index, "content": done.pop("answer"), "files": current.files.digest, **done}


def files_of(row: Row) -> Workspace:
    """As the sample left them."""
    own = runtime().files
    return Workspace(runtime().session.journal, row["files"]) if "files" in row else own


class Sampler(AgentModule[SamplingState, dict[str, Any], Job], ABC):
    lane = "driver"

    def __init__(
        self,
        llm: Any,
        roles: Roles | None,
        tools: Sequence[Callable[..., Any]],
        n: int,
        temperature: float | None,
    ) -> None:
        super().__init__(llm=llm, roles=roles)
        self.toolset, self.n, self.temperature = Toolset(tools), n, temperature

    def posed(self, state: SamplingState) -> str:
        """The task as each sample gets it."""
        return state.task

    def assess(self, state: SamplingState) -> None:
        """Make any calls that `choose` depends on."""

    @abstractmethod
    def choose(self, state: SamplingState) -> int | None:
        """The winner's index, from what is known so far. Makes no call."""

    def init_state(self, task: str, **kwargs: Any) -> SamplingState:
        """With tools, `max_steps` also bounds each sample's trial."""
        steps = active_options().turns if self.toolset.tools else SamplingState.max_steps
        return SamplingState(task=task, max_steps=steps)

    def default_critics(self) -> Sequence[Critic]:
        return [WinnerCritic()]

    def needs(self) -> Sequence[Any]:
        return [sample, sample_trial, *self.toolset.tools]

    def decide(self, state: SamplingState, observation: dict[str, Any]) -> Decision[Job]:
        parts = [self.build_system_prompt(state), observation.get("instruction")]
        jobs = self._jobs(state, "\n\n".join(filter(None, parts)) or None)
        state.samples = [{} for _ in jobs]
        fill(state.samples, [one.using(label=f"sample {n}") for n, one in enumerate(jobs, 1)])
        self.assess(state)
        return Decision.final(self.best_answer(state))

    def best_answer(self, state: SamplingState) -> Any:
        """The winner's, whose files become the run's."""
        state.winner = self.choose(state)
        if state.winner is None:
            return None
        runtime().files = files_of(state.samples[state.winner])
        return state.samples[state.winner]["content"]

    def _jobs(self, state: SamplingState, system: str | None) -> list[Job]:
        task = self.posed(state)
        each = enumerate(temperatures(self.role, self.temperature, self.n))
        if not self.toolset.tools:
            task, pictures = with_file_contents(task)
            prompt = about(pictures, task)
            return [sample(index, self.role, prompt, system, heat) for index, heat in each]
        given = self.role, task, system, self.toolset.names(), state.max_steps
        return [sample_trial(n, *given, heat).using(lane=self.toolset.lane) for n, heat in each]
