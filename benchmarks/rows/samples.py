"""Memory of an evaluation whose samples share one repository, and each change a file of it."""

from benchmarks.cluster import cluster
from benchmarks.contestants import evaluate, marking_in
from benchmarks.processes import Watch
from benchmarks.repository import FILES, describe
from benchmarks.rows import Bench, Figures, Line, Report

FEW, MANY, IN_FLIGHT, TARGET_MB, TARGET_GROWTH = 20, 200, 64, 60, 1.25


def measure(bench: Bench) -> Figures:
    figures, work = {}, marking_in(bench.scaled(FILES))
    for name, samples in {"few": bench.scaled(FEW), "many": bench.scaled(MANY)}.items():
        with cluster(processes=1, slots=IN_FLIGHT) as pool:
            flags, watch = ("--redis", pool.url), Watch()
            evaluate(
                "qitos", bench.endpoint, samples, IN_FLIGHT, flags=flags, work=work, watch=watch
            )
            figures[f"{name} redis"] = pool.redis.info()["used_memory_peak"] / 1e6
        figures |= {f"{name} largest": watch.largest / 1e6, f"{name} all": watch.together / 1e6}
    return figures


def report(bench: Bench, figures: Figures) -> Report:
    few, many = bench.scaled(FEW), bench.scaled(MANY)
    growth = figures["many largest"] / figures["few largest"]
    redis = Line(
        f"Redis's peak for {many} samples on one repository of {describe(bench.scaled(FILES))}",
        f"At most {TARGET_MB} MB",
        f"{figures['many redis']:.0f} MB ({figures['few redis']:.0f} MB for {few})",
        figures["many redis"] <= TARGET_MB,
    )
    command = Line(
        f"The command's peak for those {many} samples, against {few}",
        f"At most {TARGET_GROWTH}x in its largest process",
        f"{growth:.2f}x: {figures['many largest']:.0f} MB against {figures['few largest']:.0f} MB "
        f"({figures['many all']:.0f} and {figures['few all']:.0f} MB with its children)",
        growth <= TARGET_GROWTH,
    )
    return Report([redis, command])
