"""The searcher: each step of the run is one simulation, or several at once."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from pydantic import Field

from qitos.core.agent import AgentModule
from qitos.core.checked import NonNegative, PositiveCount, Share, checked
from qitos.core.decision import Decision
from qitos.core.model import LLM
from qitos.engine.critic import Critic
from qitos.engine.jobs import Job
from qitos.engine.pictures import given_pictures
from qitos.engine.routing import Roles
from qitos.engine.runtime import runtime
from qitos.kit.acting import Toolset, sampling_temperature, with_files
from qitos.kit.judging import Verifier, run_check, usable, with_check
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.recipes.lats import jobs
from qitos.recipes.lats.critic import LATSCritic
from qitos.recipes.lats.prompting import lessons
from qitos.recipes.lats.search import Search
from qitos.recipes.lats.state import LATSState
from qitos.recipes.lats.tree import Node, best_answered, new_node

FanOut = Annotated[int, Field(ge=1, le=64)]


class LATSAgent(AgentModule[LATSState, dict[str, Any], Job]):
    name = "lats"
    description = "Searches a tree of steps, with tools, for a problem that needs trial and error."
    role_names = ("lats.expand", "lats.value", "lats.reflect")
    lane = "driver"

    @checked
    def __init__(
        self,
        llm: LLM | None = None,
        tools: Sequence[Callable[..., Any]] = WORKSPACE_TOOLS,
        verify: Verifier | None = None,
        roles: Roles | None = None,
        width: FanOut = 3,
        max_depth: PositiveCount | None = None,
        value_weight: Share = 0.5,
        parallel_rollouts: FanOut = 1,
        temperature: NonNegative | None = None,
    ) -> None:
        super().__init__(llm=llm, roles=roles)
        self.toolset = Toolset(tools)
        self.verify = usable(verify)
        self.width = width
        self.max_depth = max_depth
        self.value_weight = value_weight
        self.parallel_rollouts = parallel_rollouts
        self.temperature = temperature

    def init_state(self, task: str, **kwargs: Any) -> LATSState:
        return LATSState(task=task)

    def default_critics(self) -> Sequence[Critic]:
        return [LATSCritic()]

    def needs(self) -> Sequence[Any]:
        kinds = [jobs.sample_step, jobs.value_step, jobs.roll_out, jobs.reflect, run_check]
        return [*kinds, *self.toolset.tools]

    def decide(self, state: LATSState, observation: dict[str, Any]) -> Decision[Job]:
        if not state.can_search:  # Under critics that do not stop a search.
            return Decision.wait("The search is over.", {"reward": 0.0})
        if not state.tree:
            self._begin(state)
        runtime().files = jobs.files_of(state.tree[0])
        search = Search(state, self._brief(state, observation.get("instruction")), self.verify)
        meta = {"reward": search.simulate(self.parallel_rollouts)}
        if winner := search.winner:
            return Decision.final(self._adopt(state, winner), winner["feedback"], meta)
        self.best_answer(state)
        if state.can_search and state.current_step + 1 < state.max_steps:
            search.reflect()
        return Decision.wait(meta=meta)

    def best_answer(self, state: LATSState) -> str | None:
        best = best_answered(state.tree)
        return self._adopt(state, best) if best else None

    def _adopt(self, state: LATSState, node: Node) -> str:
        """Make a branch's answer and files the run's."""
        state.best_node, state.best_reward = node["id"], node["score"] or 0.0
        state.best_answer = node["answer"] or ""
        runtime().files = jobs.files_of(node)
        return state.best_answer

    def _begin(self, state: LATSState) -> None:
        state.tree.append(new_node(runtime().files.digest))
        most = 1 + (state.max_steps - 1) * self.parallel_rollouts
        if most < state.max_simulations:
            message = (
                f"{state.max_steps} steps allow only {most} of the {state.max_simulations} "
                "simulations. Raise max_steps (--max-steps) to run them all."
            )
            runtime().warn(message)

    def _brief(self, state: LATSState, advice: str | None) -> jobs.Brief:
        # LATSCritic's advice is the lessons themselves; another critic's is added to them.
        learnt = dict.fromkeys([lessons(state.failed_paths, state.reflections), advice])
        return jobs.Brief(
            task=with_files(with_check(state.task, self.verify)),
            lessons="\n\n".join(filter(None, learnt)),
            tools=self.toolset.names(),
            lane=self.toolset.lane,
            temperature=sampling_temperature(jobs.EXPAND, self.temperature),
            width=self.width,
            max_depth=self.max_depth or runtime().options.turns // 2,
            value_weight=self.value_weight,
            pictures=[image.to_json() for image in given_pictures()],
        )
