"""What one model accepts, as learned from its refusals."""

import time
from dataclasses import dataclass

from qitos.core.model import Api, ModelSpec
from qitos.models.context_window import ContextWindow
from qitos.models.prices import context_window_of
from qitos.models.providers import usual_api

_WINDOW_SECONDS = 600
"""A learned window is forgotten after this long, since servers get restarted with larger ones."""
_DENSEST_REMEMBERED = 1.5
"""A cap on the learned density. Digits take many tokens, and one prompt full of them must not
make us cut later prompts of prose far too short."""


@dataclass(frozen=True)
class Dialect:
    refused: frozenset[str] = frozenset()
    """By the names in `refusals.py`."""
    max_tokens: int = 32_000
    """For Anthropic's API, which demands one, if the user sets none."""
    max_images: int = 50

    def __or__(self, other: "Dialect") -> "Dialect":
        return Dialect(
            self.refused | other.refused,
            min(self.max_tokens, other.max_tokens),
            min(self.max_images, other.max_images),
        )

    def api(self, spec: ModelSpec) -> Api:
        api = usual_api(spec)
        if spec.api is None and api in self.refused:
            return "responses" if api == "chat" else "chat"
        return api


class Learned:
    """Threads share it without a lock. A lesson that is lost in a race is only learned again."""

    def __init__(self) -> None:
        self.dialect = Dialect()
        self._window = ContextWindow()
        self._window_expires = 0.0

    def window(self, spec: ModelSpec) -> ContextWindow:
        learned = self._window if time.monotonic() < self._window_expires else ContextWindow()
        sizes = filter(None, [context_window_of(spec), learned.size])
        return ContextWindow(min(sizes, default=None), learned.density)

    def remember(self, window: ContextWindow) -> None:
        self._window = ContextWindow(window.size, min(window.density, _DENSEST_REMEMBERED))
        self._window_expires = time.monotonic() + _WINDOW_SECONDS


_learned: dict[tuple[str, str, Api], Learned] = {}


def learned_about(spec: ModelSpec) -> Learned:
    """All model objects of a process with the same URL, name and API share one."""
    key = (spec.base_url, spec.model, usual_api(spec))
    return _learned.get(key) or _learned.setdefault(key, Learned())
