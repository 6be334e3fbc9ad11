"""What a call with a short prompt adds to Redis's memory, in runs that Redis keeps."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.cluster import Cluster, cluster
from benchmarks.endpoint import Endpoint
from benchmarks.processes import require
from benchmarks.rows import Bench, Figures, Line, Report
from benchmarks.script import PROPOSERS, question
from qitos.recipes.moa import MoAOrchestrator

RUNS, IN_FLIGHT = 250, 64


def _run_and_keep(pool: Cluster, endpoint: Endpoint, runs: int) -> int:
    def answer(number: int) -> None:
        given = pool.run(MoAOrchestrator(endpoint.model), question(number))
        require(given == str(number), f"qitos answered {given!r} to question {number}.")

    endpoint.reset(latency=0)
    with ThreadPoolExecutor(IN_FLIGHT // PROPOSERS) as threads:
        list(threads.map(answer, range(runs)))
    calls = {"propose": PROPOSERS * runs, "aggregate": runs}
    return endpoint.expect("qitos", calls, IN_FLIGHT).calls


def measure(bench: Bench) -> Figures:
    with cluster(processes=1, slots=IN_FLIGHT) as pool:
        idle = pool.stored_bytes()
        calls = _run_and_keep(pool, bench.endpoint, bench.scaled(RUNS))
        return {"bytes": (pool.stored_bytes() - idle) / calls}


def report(bench: Bench, figures: Figures) -> Report:
    work = f"Redis memory a call, after {bench.scaled(RUNS)} MoA runs that it keeps"
    figure = f"{figures['bytes']:,.0f} bytes: 1 GB holds {1e9 / figures['bytes']:,.0f} calls"
    return Report([Line(work, "", figure, None)])
