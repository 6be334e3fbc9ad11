"""With an instant endpoint, all that is left to time is the framework."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.contestants import MOA, PEERS, REACT, Work, evaluate, rehearse
from benchmarks.rows import Bench, Figures, Line, Report, table

IN_FLIGHT = 64


@dataclass(frozen=True)
class Race:
    work: Work
    tasks: int
    targets: Mapping[str, float | None]
    """How many times as fast as each peer we should be."""

    def _peers(self, bench: Bench) -> list[str]:
        return [peer for peer in bench.peers if peer in self.targets]

    def measure(self, bench: Bench) -> Figures:
        figures: Figures = {}
        for who in ["qitos", *self._peers(bench)]:
            rehearse(who, bench.endpoint, self.work)
            tasks = bench.scaled(self.tasks)
            outcome = evaluate(who, bench.endpoint, tasks, IN_FLIGHT, work=self.work)
            command, traffic = outcome.command, outcome.traffic
            figures |= {
                f"{who} seconds": command.seconds,
                f"{who} rate": outcome.rate,
                f"{who} steady": traffic.steady_rate,
                f"{who} cpu": command.cpu_seconds / traffic.calls,
                f"{who} endpoint cpu": traffic.cpu_seconds / traffic.calls,
            }
        return figures

    def report(self, bench: Bench, figures: Figures) -> Report:
        title = f"{bench.scaled(self.tasks):,} {self.work.title}"
        work, lines = f"{title}, instant endpoint, {IN_FLIGHT} in flight", []
        for peer in self._peers(bench):
            ratio = figures["qitos rate"] / figures[f"{peer} rate"]
            steady = figures["qitos steady"] / figures[f"{peer} steady"]
            figure = f"{ratio:.2f}x {PEERS[peer]} ({steady:.2f}x steady)"
            if target := self.targets[peer]:
                lines.append(Line(work, f"{target}x {PEERS[peer]}", figure, ratio >= target))
            else:
                lines.append(Line(work, "", figure, None))
        header = (title, "Command", "Calls/s", "Steady", "CPU a call", "The endpoint's")
        rows = [
            (
                PEERS.get(who, who),
                f"{figures[f'{who} seconds']:.1f} s",
                f"{figures[f'{who} rate']:.0f}",
                f"{figures[f'{who} steady']:.0f}",
                f"{1000 * figures[f'{who} cpu']:.2f} ms",
                f"{1000 * figures[f'{who} endpoint cpu']:.2f} ms",
            )
            for who in ["qitos", *self._peers(bench)]
        ]
        return Report(lines, table(header, *rows))


overhead = Race(
    MOA,
    1000,
    {
        "autogen": 2,
        "agentframework": 2,
        "pydanticai": None,
        "langgraph": 5,
        "dbos": 5,
        "inspect": 6,
    },
)
agents = Race(REACT, 200, {"agentframework": 1.5, "pydanticai": None, "langgraph": 4})
