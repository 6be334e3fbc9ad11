"""With an instant endpoint, all that is left to time is the framework."""

from benchmarks.contestants import PEERS, evaluate, rehearse
from benchmarks.rows import Bench, Figures, Line, Report, table

TASKS, IN_FLIGHT = 1000, 64
TARGETS = {"autogen": 1.5, "langgraph": 4, "inspect": 6}


def measure(bench: Bench) -> Figures:
    figures: Figures = {}
    for who in ["qitos", *bench.peers]:
        rehearse(who, bench.endpoint)
        outcome = evaluate(who, bench.endpoint, bench.scaled(TASKS), IN_FLIGHT)
        command, traffic = outcome.command, outcome.traffic
        figures |= {
            f"{who} seconds": command.seconds,
            f"{who} rate": outcome.rate,
            f"{who} steady": traffic.steady_rate,
            f"{who} cpu": command.cpu_seconds / traffic.calls,
            f"{who} endpoint cpu": traffic.cpu_seconds / traffic.calls,
        }
    return figures


def report(bench: Bench, figures: Figures) -> Report:
    work = f"MoA evaluation: {bench.scaled(TASKS):,} tasks, instant endpoint, {IN_FLIGHT} in flight"
    lines = []
    for peer in bench.peers:
        ratio = figures["qitos rate"] / figures[f"{peer} rate"]
        steady = figures["qitos steady"] / figures[f"{peer} steady"]
        target = f"{TARGETS[peer]}x {PEERS[peer]}"
        figure = f"{ratio:.2f}x {PEERS[peer]} ({steady:.2f}x steady)"
        lines.append(Line(work, target, figure, ratio >= TARGETS[peer]))
    header = ("Instant endpoint", "Command", "Calls/s", "Steady", "CPU a call", "The endpoint's")
    rows = [
        (
            PEERS.get(who, who),
            f"{figures[f'{who} seconds']:.1f} s",
            f"{figures[f'{who} rate']:.0f}",
            f"{figures[f'{who} steady']:.0f}",
            f"{1000 * figures[f'{who} cpu']:.2f} ms",
            f"{1000 * figures[f'{who} endpoint cpu']:.2f} ms",
        )
        for who in ["qitos", *bench.peers]
    ]
    return Report(lines, table(header, *rows))
