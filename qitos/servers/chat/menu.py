"""The menu as a list of models, and the settings of a request for each."""

import logging
from dataclasses import replace
from typing import Any

from qitos.config.arguments import Arguments
from qitos.config.settings import Settings
from qitos.core.errors import UsageError
from qitos.core.particulars import Particulars
from qitos.servers.chat.request import Asked, Refusal
from qitos.service.menu import Menu
from qitos.service.runs import Service

_BUDGETS = ("token_budget", "cost_budget", "time_budget")
_UNLESS_GIVEN = {"token_budget": 2_000_000, "time_budget": 3600}


class ChatMenu:
    def __init__(self, flags: Arguments, slots: int) -> None:
        """`slots` are for embedded workers."""
        menu = Menu(flags)
        self.shared = shared = menu.shared
        if shared.critics:
            raise UsageError("A served agent brings its own critics, by default_critics().")
        common = {key: getattr(shared, key) or most for key, most in _UNLESS_GIVEN.items()}
        common["concurrency"] = shared.concurrency or max(64, slots // shared.processes)
        self._settings = {
            name: settings.model_copy(update=common) for name, settings in menu.settings.items()
        }

    @property
    def names(self) -> list[str]:
        return list(self._settings)

    def check(self, service: Service) -> None:
        """Wrong settings show now. An app's agent that cannot be made alone is left out."""
        for name, settings in list(self._settings.items()):
            try:
                launch = service.start("Check the settings.", settings)
            except UsageError as error:
                if not settings.agent:
                    raise
                logging.getLogger("qitos").warning("warning: %s is not served. %s", name, error)
                del self._settings[name]
                continue
            if not service.remote:
                launch.require_keys()

    def name_of(self, model: str) -> str:
        alike = {name.lower().replace("_", "-"): name for name in self._settings}
        if name := model if model in self._settings else alike.get(model.lower().replace("_", "-")):
            return name
        message = f"There is no model {model!r:.100}. Choose from: {', '.join(self.names)}."
        raise Refusal(404, "model_not_found", message, "model")

    def settings_for(self, asked: Asked) -> Settings:
        """A request can lower the server's limits, and add to its tags and context."""
        body = asked.body
        base = self._settings[self.name_of(body.model)]
        own = {key: _least(getattr(base, key), getattr(body, key)) for key in _BUDGETS}
        own |= base.particulars(Particulars(tags=asked.tags, context=asked.context))
        own["output"] = asked.output or base.output
        if len(asked.files) > base.shown.pictures:
            own["sizes"] = base.sizes | {"pictures": len(asked.files)}
        if model := base.models.default:
            longest = _least(model.max_tokens, body.max_completion_tokens or body.max_tokens)
            heat = model.temperature if body.temperature is None else body.temperature
            model = model.model_copy(update={"max_tokens": longest, "temperature": heat})
            own["models"] = replace(base.models, default=model)
        return base.model_copy(update=own)


def _least(*limits: Any) -> Any:
    return min(filter(None, limits), default=None)
