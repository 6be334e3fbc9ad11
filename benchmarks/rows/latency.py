"""What a call pays for being a job: the queue, the worker, the journal and the way back."""

from statistics import median

from benchmarks.cluster import cluster
from benchmarks.probes import OneAtATime
from benchmarks.rows import Bench, Figures, Line, Report

JOBS, WARM_UP_JOBS, TARGET_MS = 200, 5, 10


def measure(bench: Bench) -> Figures:
    endpoint, jobs = bench.endpoint, WARM_UP_JOBS + bench.scaled(JOBS)
    with cluster(processes=1, slots=64) as idle:
        endpoint.reset(latency=0)
        seconds = idle.run(OneAtATime(endpoint.model, jobs), "latency")
    endpoint.expect("qitos", {"propose": 2 * jobs}, most_in_flight=1)
    return {way: 1000 * median(each[WARM_UP_JOBS:]) for way, each in seconds.items()}


def report(bench: Bench, figures: Figures) -> Report:
    job, direct = figures["job"], figures["direct"]
    line = Line(
        f"Enqueue to result on an idle cluster, median of {bench.scaled(JOBS)} jobs",
        f"Under {TARGET_MS} ms above the call",
        f"{job - direct:.1f} ms above the call: {job:.1f} ms against {direct:.1f} ms",
        job - direct < TARGET_MS,
    )
    return Report([line])
