"""Agents that put single jobs on a cluster. The workers load this module with `--app`."""

import random
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from benchmarks.processes import require
from benchmarks.script import question
from qitos import Action, AgentModule, Decision, StateSchema, ToolRegistry, job, runtime
from qitos.core.model import CallControl, ModelRequest
from qitos.kit.tools import run_shell
from qitos.models import OpenAICompatibleModel


@job
def one_call(number: int) -> str:
    return runtime().ask("direct", question(number))


class Probe(AgentModule[Any, Any, Any]):
    def __init__(self, model: OpenAICompatibleModel, jobs: int) -> None:
        super().__init__(llm=model)
        self.model = model
        self.jobs = jobs

    def needs(self) -> Sequence[Any]:
        return [one_call]


class AllAtOnce(Probe):
    def decide(self, state: Any, observation: Any) -> Decision[Any]:
        for result in runtime().fan_out([one_call(number) for number in range(self.jobs)]):
            result.unwrap()
        return Decision.final("done")


class OneAtATime(Probe):
    """Times each job, and in turn with it the same call made from here with no journal."""

    def decide(self, state: Any, observation: Any) -> Decision[Any]:
        seconds: dict[str, list[float]] = {"job": [], "direct": []}
        for number in range(self.jobs):
            started = _after_a_rest()
            runtime().run(one_call(number))
            seconds["job"].append(time.perf_counter() - started)
            request = ModelRequest("direct", [{"role": "user", "content": question(number)}])
            started = _after_a_rest()
            self.model.complete(request, CallControl())
            seconds["direct"].append(time.perf_counter() - started)
        return Decision.final(seconds)


class Shell(AgentModule[Any, Any, Any]):
    """Calls `run_shell` once a step, as a model would. Each command must print its number."""

    def __init__(self, commands: Sequence[tuple[str, int]]) -> None:
        super().__init__(ToolRegistry([run_shell]))
        self._commands = commands
        self._times: list[float] = []

    @property
    def seconds(self) -> list[float]:
        """From the call of `run` to the first step, and then of each step."""
        return [after - before for before, after in pairwise(self._times)]

    def run(self, *arguments: Any, **options: Any) -> Any:
        self._times = [time.perf_counter()]
        return super().run(*arguments, **options)

    def init_state(self, task: str, **kwargs: Any) -> StateSchema:
        return StateSchema(task=task, max_steps=len(self._commands) + 1)

    def decide(self, state: Any, observation: Any) -> Decision[Any]:
        done = len(self._times) - 1
        self._times.append(time.perf_counter())
        if done:
            command, number = self._commands[done - 1]
            (printed,) = observation["action_results"]
            require(str(printed).strip() == str(number), f"`{command}` gave {printed!r}.")
        if done == len(self._commands):
            return Decision.final("done")
        return Decision.act([Action("run_shell", {"command": self._commands[done][0]})])


def _after_a_rest() -> float:
    """The cluster falls idle. The rest is uneven, so that we keep step with none of its timers."""
    time.sleep(random.uniform(0.03, 0.07))
    return time.perf_counter()
