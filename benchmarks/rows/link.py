"""One large file that does not compress, to and from a worker whose link to Redis is slow."""

import random
import secrets

from benchmarks.cluster import Link, cluster
from benchmarks.probes import Shell
from benchmarks.rows import Bench, Figures, Line, Report
from qitos import Client

BYTES, BITS_A_SECOND, TARGET_SECONDS = 30_000_000, 32e6, 9


def measure(bench: Bench) -> Figures:
    size = bench.scaled(BYTES)
    reading = Shell([("wc -c <given", size)])
    writing = Shell(
        [(f"head -c {size} /dev/urandom | tee made | wc -c", size), ("wc -c <made", size)]
    )
    # History outlasts the cluster, and would answer a repeat under the same id by replay.
    to, back = runs = secrets.token_hex(4), secrets.token_hex(4)
    with cluster(processes=1, slots=8, link=Link(bits_a_second=BITS_A_SECOND)) as pool:
        pool.run(Shell([("echo 1", 1)]), "link")  # The worker proves its sandbox, once.
        pool.run(reading, "link", run_id=to, files={"given": random.randbytes(size)})
        pool.run(writing, "link", run_id=back)
        with Client(pool.url) as client:
            kinds = [event.kind for run in runs for event in client.get(run).events()]
    return {
        "to": reading.seconds[1],
        "from": writing.seconds[1],
        "recovered": kinds.count("recovered"),
    }


def report(bench: Bench, figures: Figures) -> Report:
    size, to, back = bench.scaled(BYTES), figures["to"], figures["from"]
    line = Line(
        f"A {size / 1e6:.3g} MB file over {BITS_A_SECOND / 1e6:.0f} Mbit/s to Redis, "
        f"which needs {8 * size / BITS_A_SECOND:.1f} s",
        f"Under {TARGET_SECONDS} s, with no job recovered",
        f"{to:.1f} s to the worker, {back:.1f} s from it, {figures['recovered']:g} jobs recovered",
        max(to, back) < TARGET_SECONDS and not figures["recovered"],
    )
    return Report([line])
