"""What the loop gives back."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from qitos.core.decision import Decision
from qitos.core.usage import Usage
from qitos.engine.critic_result import CriticResult
from qitos.engine.workspace import Workspace

StateT = TypeVar("StateT")


@dataclass(frozen=True)
class StepRecord:
    step: int
    decision: Decision[Any]
    results: list[Any]
    verdict: CriticResult | None


@dataclass
class EngineResult(Generic[StateT]):
    state: StateT
    answer: Any = None
    status: Literal["completed", "incomplete"] = "completed"
    stop_reason: str = "final"
    records: list[StepRecord] = field(default_factory=list)
    run_id: str = ""
    usage: Usage = field(default_factory=Usage)
    files: Workspace = field(default_factory=Workspace)

    @property
    def step_count(self) -> int:
        return len(self.records)
