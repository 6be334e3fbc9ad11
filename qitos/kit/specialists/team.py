"""The specialists that one orchestrator can call on."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from qitos.core.agent import Agent
from qitos.core.errors import UsageError
from qitos.core.named import is_agent
from qitos.core.prompts import Prompts
from qitos.core.tool import Tool, as_tool
from qitos.engine.catalog import reference
from qitos.engine.jobs import Job
from qitos.engine.runtime import runtime
from qitos.kit.specialists import Analyst, Coder, FileSurfer, ToolUser, WebSurfer
from qitos.kit.specialists.consult import consult, engine_for, instantiate

PROMPTS = Prompts(__file__)
Specialist = Agent | type[Agent] | str
BUILT_IN: dict[str, type[Agent]] = {
    specialist.name: specialist for specialist in (Coder, FileSurfer, WebSurfer, Analyst)
}


class Team:
    def __init__(
        self, specialists: Iterable[Specialist], tools: Sequence[Callable[..., Any]] = ()
    ) -> None:
        self._tools = [as_tool(function) for function in tools]
        self._members: dict[str, tuple[Agent | type[Agent], Agent]] = {}
        self.descriptions: dict[str, str] = {}
        self._settings: dict[str, dict[str, Any]] = {}
        for given in [*specialists, *([ToolUser] if tools else [])]:
            code = BUILT_IN[given] if isinstance(given, str) else given
            agent = instantiate(code)
            if agent.name in self._members:
                raise UsageError(f"Two specialists are named {agent.name!r}. Rename one.")
            self._members[agent.name] = code, agent
            self.descriptions[agent.name] = agent.description or agent.name.replace("_", " ")
            # Workers make a built-in specialist themselves, so its instance's limit must travel.
            if type(code) in BUILT_IN.values() and (steps := getattr(code, "max_steps", None)):
                self._settings[agent.name] = {"max_steps": steps}
        if tools:
            listed = "; ".join(f"{one.name} ({one.description})" for one in self._tools)
            self.descriptions[ToolUser.name] = f"Calls these tools: {listed}"
        if not self._members:
            raise UsageError("A team needs at least one specialist.")

    def configured(self, settings: Mapping[str, Any]) -> "Team":
        """This team under settings such as `coder.max_steps`. Refuses any that do not fit."""
        team = copy.copy(self)
        team._settings, team.descriptions = dict(self._settings), dict(self.descriptions)
        spellings = {name.lower().replace("-", "_"): name for name in self._members}
        for key, value in settings.items():
            member, _, setting = key.partition(".")
            if (name := member if member in self._members else spellings.get(member)) is None:
                known = ", ".join(self._members)
                raise UsageError(f"The setting {key} names no specialist. The team has: {known}.")
            team._settings[name] = team._settings.get(name, {}) | {setting: value}
        for name, own in team._settings.items():
            agent = engine_for(self._members[name][0], own).agent
            if "description" in own:
                team.descriptions[name] = agent.description
        return team

    def described(self) -> dict[str, str]:
        """For a prompt. What `web_surfer` can do depends on the workers, so that is journaled."""
        current, described = runtime(), dict(self.descriptions)
        if described.get(WebSurfer.name) == WebSurfer.description:
            searches = current.aside.record("web_search", _workers_search)
            described[WebSurfer.name] += " " + PROMPTS.render("web_search", searches=searches)
        for reader in (Coder, FileSurfer):
            if described.get(reader.name) == reader.description:
                described[reader.name] = f"{reader.description} {PROMPTS.render('sight')}".strip()
        return described

    def job(self, name: str, brief: str, has_called: bool = False) -> Job:
        code, agent = self._members[name]
        share = runtime().share
        tools = [share(one) for one in self._tools] if code is ToolUser else []
        made = consult(share(code), brief, tools, self._settings.get(name), has_called)
        return made.using(label=name, lane=agent.lane)

    def needs(self) -> list[Any]:
        """A method among the specialists runs beside the run, and only its own jobs travel."""
        needed: list[Any] = [consult, *self._tools]
        for code, agent in self._members.values():
            needed += agent.needs() if agent.lane == "driver" else [code]
        return needed


def _workers_search() -> bool:
    current = runtime()
    said = current.session.workers_search()
    return bool(current.host.web.search) if said is None else said


def default_team(offered: Sequence[Any]) -> tuple[list[str], list[str]]:
    """The built-in specialists and those that apps offer, and the apps' tools that none holds."""
    agents = [code for code in offered if is_agent(code)]
    members = [code for code in agents if code not in map(type, agents)]
    held = {one.name for code in members for one in getattr(instantiate(code), "tool_registry", ())}
    loose = [reference(one) for one in offered if isinstance(one, Tool) and one.name not in held]
    return list(dict.fromkeys([*BUILT_IN, *(code.name for code in members)])), loose
