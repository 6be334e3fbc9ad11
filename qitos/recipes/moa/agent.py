"""One step is one layer: proposers as parallel jobs, or at the end the aggregator."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, SkipValidation

from qitos.core.agent import AgentModule
from qitos.core.checked import NonNegative, PositiveCount, Share, checked
from qitos.core.decision import Decision
from qitos.core.errors import UsageError
from qitos.core.messages import Message
from qitos.core.prompts import Prompts
from qitos.engine.critic import Critic
from qitos.engine.jobs import Job
from qitos.engine.pictures import about
from qitos.engine.routing import Roles
from qitos.engine.runtime import runtime
from qitos.kit.patterns.sampling import ask_text, fill, sample, temperatures
from qitos.kit.showing import with_file_contents
from qitos.recipes.moa.critic import MoACritic
from qitos.recipes.moa.state import MoARecipeState

PROMPTS = Prompts(__file__)
PROPOSE = "moa.propose"


class MoAOrchestrator(AgentModule[MoARecipeState, dict[str, Any], Job]):
    name = "moa"
    description = "Gathers several independent answers and merges them into one. Has no tools."
    role_names = ("moa.propose", "moa.aggregate", "moa.judge")
    lane = "driver"

    @checked
    def __init__(
        self,
        llm: Any = None,
        roles: SkipValidation[Roles | None] = None,
        layers: Annotated[int, Field(ge=2)] = 2,
        quorum: PositiveCount | None = None,
        temperature: NonNegative | None = None,
        proposer_count: PositiveCount = 3,
        max_rounds: PositiveCount = 1,
        quality_threshold: Share = 0.6,
    ) -> None:
        """The last three are for the `MoACritic` of a run that is given no critics."""
        super().__init__(llm=llm, roles=roles)
        self.layers, self.quorum, self.temperature = layers, quorum, temperature
        self._critic = MoACritic(proposer_count, max_rounds, quality_threshold)

    def init_state(self, task: str, **kwargs: Any) -> MoARecipeState:
        state = MoARecipeState(task=task)
        self._critic.setup(state)
        return state

    def default_critics(self) -> Sequence[Critic]:
        return [self._critic]

    def needs(self) -> Sequence[Any]:
        return [sample]

    def decide(self, state: MoARecipeState, observation: dict[str, Any]) -> Decision[Job]:
        if not state.round_count:
            self._check(state)
        if state.synthesis or not state.round_count:
            state.round_count, state.proposals, state.synthesis = state.round_count + 1, [], ""
        layer = 1 + sum(one["round"] == state.round_count for one in state.layers)
        task, pictures = with_file_contents(state.task)
        prompt, advice = about(pictures, task), observation.get("instruction")
        system = PROMPTS.render("system", proposals=state.proposals, advice=advice)
        if layer < self.layers:
            self._propose(state, layer, prompt, system)
            return Decision.wait(f"Layer {layer} of {self.layers}.")
        state.synthesis = ask_text("moa.aggregate", prompt, system, self.temperature)
        state.rounds.append({"synthesis": state.synthesis})
        return Decision.final(state.synthesis)

    def best_answer(self, state: MoARecipeState) -> str | None:
        """The latest synthesis unless it was judged below an earlier one, else a proposal."""
        if state.rounds:
            return str(
                max(reversed(state.rounds), key=lambda one: one.get("score", 1))["synthesis"]
            )
        proposals = (one for layer in reversed(state.layers) for one in layer["proposals"])
        return next((one["content"] for one in proposals if "content" in one), None)

    def _propose(self, state: MoARecipeState, layer: int, prompt: Message, system: str) -> None:
        rows = [{"proposer": f"proposer {n + 1}"} for n in range(state.proposer_count)]
        jobs = [
            sample(index, PROPOSE, prompt, system, temperature).using(label=rows[index]["proposer"])
            for index, temperature in enumerate(temperatures(PROPOSE, self.temperature, len(rows)))
        ]
        state.layers.append({"round": state.round_count, "layer": layer, "proposals": rows})
        try:
            fill(rows, jobs, self.quorum)
        finally:
            state.proposals = [dict(row) for row in rows if "content" in row]

    def check_critics(self, critics: Sequence[Critic]) -> None:
        counts = [one.proposer_count for one in critics if isinstance(one, MoACritic)]
        self._check_quorum(counts[-1] if counts else self._critic.proposer_count)

    def _check_quorum(self, count: int) -> None:
        if self.quorum and self.quorum > count:
            raise UsageError(
                f"A quorum of {self.quorum} is more than the {count} proposers. "
                "Lower quorum or raise proposer_count."
            )

    def _check(self, state: MoARecipeState) -> None:
        count, current = state.proposer_count, runtime()
        self._check_quorum(count)
        if (models := len(current.models.serving(PROPOSE))) > count:
            message = f"{PROPOSE} has {models} models, but only the first {count} propose."
            current.warn(f"{message} Set proposer_count={models} to use all.")
