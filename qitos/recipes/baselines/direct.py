"""One call."""

from collections.abc import Sequence
from typing import Any

from pydantic import SkipValidation

from qitos.core.agent import AgentModule
from qitos.core.checked import NonNegative, checked
from qitos.core.decision import Decision
from qitos.core.state import StateSchema
from qitos.engine.jobs import Job
from qitos.engine.pictures import about
from qitos.engine.routing import Roles
from qitos.engine.runtime import runtime
from qitos.kit.patterns.sampling import sample
from qitos.kit.showing import with_file_contents


class DirectAgent(AgentModule[StateSchema, dict[str, Any], Job]):
    name = "direct"
    description = "Answers in one go, from what it knows. Has no tools."
    role_names = ("direct",)
    lane = "driver"

    @checked
    def __init__(
        self,
        llm: Any = None,
        roles: SkipValidation[Roles | None] = None,
        temperature: NonNegative | None = None,
    ) -> None:
        super().__init__(llm=llm, roles=roles)
        self.temperature = temperature

    def init_state(self, task: str, **kwargs: Any) -> StateSchema:
        return StateSchema(task=task)

    def needs(self) -> Sequence[Any]:
        return [sample]

    def decide(self, state: StateSchema, observation: dict[str, Any]) -> Decision[Job]:
        task, pictures = with_file_contents(state.task)
        prompt, advice = about(pictures, task), observation.get("instruction")
        job = sample(0, "direct", prompt, advice, self.temperature).using(label="direct")
        return Decision.final(runtime().run(job)["content"])
