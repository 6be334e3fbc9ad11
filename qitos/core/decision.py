"""What an agent decides to do in one step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

ActionT = TypeVar("ActionT")
Mode = Literal["act", "final", "wait"]
BLOCKED = "qitos.blocked"
"""In a final decision's `meta`: why the task cannot be done. The run ends `incomplete`."""


@dataclass
class Action:
    """A call of a tool."""

    name: str
    args: dict[str, Any] = field(default_factory=dict)
    positional: list[Any] = field(default_factory=list)
    """Arguments that the model gave without names. They fill the tool's parameters in order."""
    error: str | None = None
    """Why the model's text could not be read as a call. It becomes the action's result."""

    def __str__(self) -> str:
        named = [f"{name}={value!r}" for name, value in self.args.items()]
        return f"{self.name}({', '.join([*map(repr, self.positional), *named])})"


@dataclass(frozen=True)
class Failure:
    """The result of a tool or job that failed."""

    error: str
    code: str = "tool"

    def __str__(self) -> str:
        return f"Error: {self.error}"


@dataclass(init=False)
class Decision(Generic[ActionT]):
    mode: Mode
    actions: list[ActionT]
    final_answer: Any
    rationale: str | None
    meta: dict[str, Any]

    def __init__(
        self,
        mode: Mode | None = None,
        actions: Sequence[ActionT] | None = None,
        final_answer: Any = None,
        rationale: str | None = None,
        meta: dict[str, Any] | None = None,
        *,
        thought: str | None = None,
    ) -> None:
        if mode not in (None, "act", "final", "wait"):
            raise ValueError(f"mode must be 'act', 'final' or 'wait', not {mode!r}")
        self.mode = mode or ("act" if actions else "wait" if final_answer is None else "final")
        self.actions = list(actions or ())
        self.final_answer = final_answer
        self.rationale = rationale if rationale is not None else thought
        self.meta = meta or {}

    @property
    def thought(self) -> str | None:
        return self.rationale

    @classmethod
    def act(
        cls,
        actions: Sequence[ActionT],
        rationale: str | None = None,
        meta: dict[str, Any] | None = None,
    ) -> "Decision[ActionT]":
        """Run tool calls, in order, or jobs, all at once."""
        return cls("act", actions, rationale=rationale, meta=meta)

    @classmethod
    def final(
        cls, answer: Any, rationale: str | None = None, meta: dict[str, Any] | None = None
    ) -> "Decision[ActionT]":
        return cls("final", final_answer=answer, rationale=rationale, meta=meta)

    @classmethod
    def wait(
        cls, rationale: str | None = None, meta: dict[str, Any] | None = None
    ) -> "Decision[ActionT]":
        """Do nothing in this step, beyond `reduce` and the critics."""
        return cls("wait", rationale=rationale, meta=meta)
