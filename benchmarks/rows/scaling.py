"""The steady rate of warm pools, against that of one process times their size."""

from benchmarks.cluster import cluster
from benchmarks.probes import AllAtOnce
from benchmarks.rows import Bench, Figures, Line, Report, table

PROCESSES, SLOTS, LATENCY, JOBS_PER_SLOT, TARGET = (1, 2, 4, 8), 8, 1, 10, 0.9


def _rate(bench: Bench, processes: int) -> float:
    endpoint, slots = bench.endpoint, processes * SLOTS
    jobs = slots * bench.scaled(JOBS_PER_SLOT)
    with cluster(processes, SLOTS) as pool:
        for count in (slots, jobs):  # The first run warms every slot.
            endpoint.reset(LATENCY)
            pool.run(AllAtOnce(endpoint.model, count), "scaling")
    return endpoint.expect("qitos", {"propose": jobs}, slots).steady_rate


def measure(bench: Bench) -> Figures:
    return {str(processes): _rate(bench, processes) for processes in PROCESSES}


def report(bench: Bench, figures: Figures) -> Report:
    shares = {count: figures[str(count)] / (count * figures["1"]) for count in PROCESSES}
    worst = min(PROCESSES[1:], key=shares.__getitem__)
    line = Line(
        f"{', '.join(map(str, PROCESSES))} worker processes of {SLOTS} slots, {LATENCY} s endpoint",
        f"{TARGET:.0%} of linear",
        f"{shares[worst]:.1%} of linear at worst, with {worst}",
        shares[worst] >= TARGET,
    )
    rows = [(str(n), f"{figures[str(n)]:.1f}", f"{shares[n]:.1%}") for n in PROCESSES]
    return Report([line], table(("Processes", "Steady calls/s", "Of linear"), *rows))
