"""The task ledger, the shared transcript and the stall count."""

from dataclasses import dataclass, field
from typing import Any

from qitos.core.state import StateSchema


@dataclass
class MagenticOneState(StateSchema):
    max_steps: int = 30
    fact_bank: list[str] = field(default_factory=list)
    task_ledger: list[str] = field(default_factory=list)
    """The current plan."""
    completed_tasks: list[str] = field(default_factory=list)
    current_subtask: str = ""
    specialist_calls: int = 0

    transcript: list[dict[str, Any]] = field(default_factory=list)
    """Since the last plan: each `specialist`, `instruction`, `report`, if it `succeeded`, and any
    files that it `changed`."""
    last_round: int = 0
    """How many turns at the transcript's end were the latest round's."""
    latest_report: str | None = None
    """The last successful one, also from before a replan."""
    checks: list[dict[str, Any]] = field(default_factory=list)
    """Each `answer` that the user's verifier saw, with its `score` and `feedback`."""

    stall_count: int = 0
    max_stalls: int = 3
    progress_threshold: float = 0.5
    replan_count: int = 0
    needs_plan: bool = True

    ledgers: list[dict[str, Any]] = field(default_factory=list)
    """Since the last plan: each `reply`, the `turns` of the transcript that it had seen, and any
    `advice` that came with them."""
    setting: dict[str, Any] = field(default_factory=dict)
    """What prompts say until the next plan: the `team`, the `files` and the planned `facts`."""
    check_notice: str | None = None
    blocked: str | None = None
    """Why the task cannot be done, if the orchestrator gave it up."""
    native_callers: list[str] = field(default_factory=list)
    """The specialists whose model has made a native call, so that code in its text is not run."""

    def stalls_after(self, score: float) -> int:
        """Stalls count consecutive rounds, so any progress zeroes them."""
        return self.stall_count + 1 if score == 0 or score < self.progress_threshold else 0
