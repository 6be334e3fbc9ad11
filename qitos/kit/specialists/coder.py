"""The specialist that reads, edits and runs code in the workspace."""

from dataclasses import dataclass, field
from typing import Any

from qitos.core.agent import AgentModule
from qitos.core.checked import PositiveCount, checked
from qitos.core.decision import Action, Decision, Failure
from qitos.core.errors import ToolError
from qitos.core.prompts import Prompts
from qitos.core.state import StateSchema
from qitos.core.text import as_text, shorten
from qitos.core.tool import Tool, ToolRegistry
from qitos.engine.deciding import PROTOCOL
from qitos.engine.runtime import runtime
from qitos.kit.acting import is_repeating, step_of
from qitos.kit.running import current_sandbox, describe_sandbox
from qitos.kit.sandbox import Language, SandboxUnavailable
from qitos.kit.specialists.code_blocks import RUN, CodeBlockParser
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.kit.tools.code import execute_here, run_python, run_shell
from qitos.kit.tools.plots import with_plots

PROMPTS = Prompts(__file__)
_RUNS_CODE = (RUN, run_python.name, run_shell.name)


def _run(language: Language, code: str) -> str:
    before = runtime().files
    done = execute_here(language, code)
    if done["returncode"]:
        raise ToolError(PROMPTS.render("coder_failed", **done))
    return with_plots(done["output"].strip(), code, before) or PROMPTS.render("coder_silent")


class _Tools(ToolRegistry):
    """Fenced blocks run too, though the model is not shown that as a tool."""

    _block = ToolRegistry([Tool(_run, RUN)])

    def invoke(self, action: Action) -> Any:
        return self._block.invoke(action) if action.name == RUN else super().invoke(action)


@dataclass
class CoderState(StateSchema):
    environment: str = ""
    steps: list[dict[str, Any]] = field(default_factory=list)
    calls_tools: bool = False
    last_output: str = ""
    """Of the last step's code, if it ran any."""


class Coder(AgentModule[CoderState, dict[str, Any], Action]):
    description = (
        "Reads, searches and edits the workspace's files, and runs Python and shell commands."
    )
    lane = "code"

    @checked
    def __init__(self, llm: Any = None, max_steps: PositiveCount | None = None) -> None:
        super().__init__(_Tools(WORKSPACE_TOOLS), llm, CodeBlockParser())
        self.max_steps = max_steps

    def init_state(self, task: str, **kwargs: Any) -> CoderState:
        current = runtime()
        try:
            current_sandbox()
        except SandboxUnavailable as error:
            current.warn(str(error))
            raise
        return CoderState(
            task,
            max_steps=self.max_steps or current.options.turns,
            environment=current.record("sandbox", describe_sandbox),
        )

    def build_system_prompt(self, state: CoderState) -> str:
        return PROMPTS.render("coder", environment=state.environment, protocol=PROTOCOL)

    def prepare(self, state: CoderState) -> None:
        has_result = bool(state.steps) and not state.metadata["failed"]
        self.model_parser = CodeBlockParser(state.calls_tools, has_result)

    def reduce(
        self, state: CoderState, observation: dict[str, Any], decision: Decision[Action]
    ) -> CoderState:
        if decision.mode == "final":
            state.final_result = _report(decision.final_answer, state)
            return state
        results = observation["action_results"]
        state.steps.append(step_of(decision, results))
        state.calls_tools |= any(action.name != RUN for action in decision.actions)
        done = zip(decision.actions, results, strict=True)
        outputs = [result for action, result in done if action.name in _RUNS_CODE]
        # A model that calls tools says itself how it went: its last `grep` may well exit with 1.
        failed = any(isinstance(one, Failure) for one in outputs) and not state.calls_tools
        state.last_output, state.metadata["failed"] = "\n".join(map(as_text, outputs)), failed
        # A model that only writes blocks sends the same one again when it has no more to say.
        if not state.calls_tools and is_repeating(state.steps, times=2):
            state.final_result = _report("", state)
        elif is_repeating(state.steps):
            state.final_result = _report(PROMPTS.render("coder_stuck"), state)
            state.metadata["failed"] = True
        return state

    def best_answer(self, state: CoderState) -> str | None:
        return _report("", state) or None


def _report(text: str, state: CoderState) -> str:
    """The team sees what the code really printed, beside what the model says of it."""
    output = state.last_output
    if state.calls_tools:
        output = shorten(output, runtime().options.shown.evidence)
    return PROMPTS.render("coder_report", text=text, output=output)
