"""The specialist that reasons without tools."""

from typing import Any

from qitos.core.decision import Action, Decision
from qitos.core.prompts import Prompts
from qitos.core.state import StateSchema
from qitos.engine.pictures import about, given_pictures
from qitos.engine.runtime import runtime
from qitos.kit.react import ReActAgent

PROMPTS = Prompts(__file__)


class Analyst(ReActAgent):
    description = "Reasons, explains and writes, from what is already known. Has no tools."

    def decide(self, state: StateSchema, observation: dict[str, Any]) -> Decision[Action]:
        brief = [about(given_pictures(), state.task)]
        return Decision.final(runtime().ask(self.role, brief, system=PROMPTS.render("analyst")))
