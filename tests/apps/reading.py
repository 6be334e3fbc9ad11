"""Agents that read page after page, for long conversations."""

import random
import string

from qitos import AgentModule, StateSchema, ToolRegistry, job, runtime, tool
from qitos.core.decision import Decision
from qitos.engine.engine import Engine


def prose(seed, size):
    """Lines of made-up words, which compress less than English or code does."""
    chosen = random.Random(seed)
    return "".join(chosen.choices(string.ascii_lowercase + '    \n"', k=size - 1)) + "."


@tool
def page(number: int, size: int) -> str:
    """Read a page."""
    return prose(number, size)


@tool
def page_as_data(number: int, size: int) -> dict:
    """Read a page."""
    return {"number": number, "text": prose(number, size)}


class Reader(AgentModule):
    name = role = "reader"
    description = "Reads."
    system = "You read pages."

    def __init__(self, llm=None):
        super().__init__(ToolRegistry([page, page_as_data]), llm)

    def init_state(self, task, **kwargs):
        return StateSchema(task=task, max_steps=200)

    def build_system_prompt(self, state):
        return self.system


@job
def read_on(task):
    return Engine(Reader()).run_in(runtime(), task).answer


class Delegating(AgentModule):
    """Has a worker do the reading."""

    def init_state(self, task, **kwargs):
        return StateSchema(task=task)

    def decide(self, state, observation):
        return Decision.final(runtime().run(read_on(state.task)))
