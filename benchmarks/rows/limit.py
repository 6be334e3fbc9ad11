"""How nearly an evaluation keeps a slow endpoint full, start-up and reports included."""

from benchmarks.contestants import evaluate
from benchmarks.rows import Bench, Figures, Line, Report

TASKS, IN_FLIGHT, LATENCY, TARGET = 5000, 256, 1, 0.9


def measure(bench: Bench) -> Figures:
    outcome = evaluate("qitos", bench.endpoint, bench.scaled(TASKS), IN_FLIGHT, LATENCY)
    return {"rate": outcome.rate, "steady": outcome.traffic.steady_rate}


def report(bench: Bench, figures: Figures) -> Report:
    limit, rate = IN_FLIGHT / LATENCY, figures["rate"]
    line = Line(
        f"MoA evaluation: {bench.scaled(TASKS):,} tasks, {LATENCY} s endpoint, "
        f"{IN_FLIGHT} in flight",
        f"{TARGET:.0%} of {limit:.0f} calls/s",
        f"{rate / limit:.1%} of the limit: {rate:.0f} calls/s ({figures['steady']:.0f} steady)",
        rate / limit >= TARGET,
    )
    return Report([line])
