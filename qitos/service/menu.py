"""The methods and agents that a server offers, each with the settings that it takes."""

from typing import Any

from qitos.config.arguments import Arguments, assignments
from qitos.config.file import refuse_unknown
from qitos.config.reading import read_settings
from qitos.config.settings import KEYS, Settings
from qitos.core.named import is_agent
from qitos.engine.building import NOT_SETTABLE, parameters
from qitos.engine.catalog import Catalog, load
from qitos.recipes.methods import DEFAULT_METHOD, METHODS, method_name, method_parameters


class Menu:
    def __init__(self, flags: Arguments) -> None:
        self.shared = shared = read_settings(flags, theirs=())
        apps = shared.process().apps  # The same for all, so that they share one embedded cluster.
        agents = {one.name: one for one in Catalog(apps).values() if is_agent(one)}
        self.usual = _chosen_in(shared)
        """The one that `qitos orchestrate` would run. Only it gets the config's critics."""
        self.settings: dict[str, Settings] = {}
        self.code: dict[str, Any] = {**METHODS, **agents}
        self.planning = {*agents, *(name for name, code in METHODS.items() if code.makes_plan)}
        """Those that `review_plan` applies to. Any agent may ask for a review."""
        known = {*KEYS}
        for name, code in self.code.items():
            critics = shared.critics if name == self.usual else []
            takes = {*parameters(code), *(() if name in agents else method_parameters(name))}
            takes.update(*(parameters(load(critic)) for critic in critics))
            known |= takes - NOT_SETTABLE
            chosen = {"agent": f"agent {name}"} if name in agents else {"method": name}
            assigned = assignments(flags)
            if "specialists" not in takes:
                assigned.pop("specialists", None)
            own = read_settings({**flags, **chosen, "set": assigned}, theirs=takes)
            given = own.parameters | own.assigned
            fitting: dict[str, Any] = {
                "parameters": {
                    key: one
                    for key, one in given.items()
                    if ("specialists" if "." in key else key) in takes
                },
                "assigned": {},
                "apps": apps,
                "critics": critics,
                "verify": own.verify if "verify" in takes else None,
                "tools": own.tools if "tools" in takes or name in agents else [],
                "review_plan": own.review_plan and name in self.planning,
            }
            self.settings[name] = own.model_copy(update=fitting)
        given = shared.parameters | shared.assigned
        refuse_unknown([key for key in given if "." not in key], known, "the settings")


def _chosen_in(settings: Settings) -> str:
    if target := settings.agent_target:
        return str(getattr(load(target), "name", target))
    agent = (settings.agent or "").removeprefix("agent ")
    return agent or method_name(settings.method or DEFAULT_METHOD)
