"""A code call that changes one file, in a repository and in an empty tree.

Each measurement has a new cluster, whose worker has cached nothing.
"""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.cluster import Link, cluster
from benchmarks.probes import Shell
from benchmarks.repository import FILES, describe, write_repository
from benchmarks.rows import Bench, Figures, Line, Report, table

CALLS = 21
LINKS = {"Redis on this host": (None, 3), "10 ms to Redis": (Link(round_trip=0.01), 5)}
"""Each with its target."""


def _calls(link: Link | None, top: Path, files: int, calls: int) -> Figures:
    edits = [(f"echo {n} >>notes.txt; wc -l <notes.txt", n + 1) for n in range(1 + calls)]
    probe = Shell([*edits, ("find . -name 'module_*.py' | wc -l", files)])
    with cluster(processes=1, slots=8, link=link) as pool:
        pool.run(probe, "code", cluster=pool.workers_url, files=[f"{top}/."] if files else None)
    start, cold, *warm, _ = probe.seconds
    return {"start": start, "cold": cold, "warm": median(warm)}


def measure(bench: Bench) -> Figures:
    figures, files = {}, bench.scaled(FILES)
    with tempfile.TemporaryDirectory() as name:
        write_repository(Path(name), files)
        for where, (link, _) in LINKS.items():
            for tree, count in {"empty": 0, "full": files}.items():
                found = _calls(link, Path(name), count, bench.scaled(CALLS))
                figures |= {f"{where} {tree} {key}": value for key, value in found.items()}
    return figures


def report(bench: Bench, figures: Figures) -> Report:
    size, lines, rows = describe(bench.scaled(FILES)), [], []
    for where, (_, target) in LINKS.items():
        full, empty = (1000 * figures[f"{where} {tree} warm"] for tree in ("full", "empty"))
        line = Line(
            f"A code call in {size}, {where}",
            f"At most {target}x an empty tree",
            f"{full / empty:.2f}x an empty tree: {full:.0f} ms against {empty:.0f} ms",
            full / empty <= target,
        )
        lines.append(line)
        for tree, label in {"empty": "Empty", "full": size}.items():
            times = (figures[f"{where} {tree} {key}"] for key in ("start", "cold", "warm"))
            rows.append((f"{label}, {where}", *(f"{1000 * one:,.0f} ms" for one in times)))
    header = ("Code calls", "Starting the run", "The first call", "Later calls")
    return Report(lines, table(header, *rows))
