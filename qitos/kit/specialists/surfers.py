"""The specialists that work through tools."""

from typing import TYPE_CHECKING, Any

from qitos.core.decision import Action, Decision
from qitos.core.prompts import Prompts
from qitos.core.state import StateSchema
from qitos.core.tool import ToolRegistry
from qitos.engine.runtime import runtime
from qitos.kit.react import ReActAgent
from qitos.kit.tools.files import FILE_TOOLS

if TYPE_CHECKING:
    from qitos.kit.web.browser.tools import Browsing

PROMPTS = Prompts(__file__)


class FileSurfer(ReActAgent):
    description = "Lists, searches and reads the workspace's files: text, CSV, PDF, DOCX, XLSX."

    def __init__(self, llm: Any = None) -> None:
        super().__init__(llm, FILE_TOOLS)

    def build_system_prompt(self, state: StateSchema) -> str:
        return PROMPTS.render("file_surfer")


class WebSurfer(ReActAgent):
    description = "Opens web pages and follows their links."
    browser_steps = 20
    """The fewest in any profile, since a browser takes a step for every field and click."""
    _browsing: "Browsing | None" = None

    def init_state(self, task: str, **kwargs: Any) -> StateSchema:
        # Slow to import, and most runs never browse.
        from qitos.kit.web import web_tools
        from qitos.kit.web.browser.tools import Browsing

        # Whether there is a browser or a search tool is up to the host that runs the job.
        settings = runtime().host.web
        self._browsing = Browsing(settings, runtime().cancel) if settings.browser else None
        if self._browsing:
            self.tool_registry = ToolRegistry(self._browsing.tools())
            steps = self.max_steps or max(self.browser_steps, runtime().options.turns)
            return StateSchema(task=task, max_steps=steps)
        self.tool_registry = ToolRegistry(web_tools(settings))
        return super().init_state(task)

    def build_system_prompt(self, state: StateSchema) -> str:
        return PROMPTS.render("web_surfer_browser" if self._browsing else "web_surfer")

    def reduce(
        self, state: StateSchema, observation: dict[str, Any], decision: Decision[Action]
    ) -> StateSchema:
        if decision.mode == "final":
            self.close_browser()
        return state

    def best_answer(self, state: StateSchema) -> None:
        self.close_browser()

    def close_browser(self) -> None:
        if self._browsing:
            self._browsing.close()


class ToolUser(ReActAgent):
    """Holds the tools that a user gives to a team."""

    def build_system_prompt(self, state: StateSchema) -> str:
        return PROMPTS.render("tool_user")
