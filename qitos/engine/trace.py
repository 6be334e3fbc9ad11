"""A run's place in a trace. It travels with each job, so every host arrives at the same spans."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from qitos.core import telemetry

if TYPE_CHECKING:
    from qitos.engine.spans import Spans


@dataclass(frozen=True)
class Trace:
    caller: telemetry.Carrier = field(default_factory=dict)
    attempt: int = 0
    """How often the run has ended short of completion. Each resume after that is a new span."""

    def spans(self, run_id: str, nonce: str, process: str) -> "Spans | None":
        """None unless this process traces."""
        if (provider := telemetry.provider()) is None:
            return None
        from qitos.engine.spans import Spans

        return Spans(provider, self.caller, self.attempt, run_id, nonce, process)
