"""CPU a call in each role of an evaluation on a real cluster, and the rate that this allows."""

from benchmarks.cluster import Cluster, cluster
from benchmarks.contestants import MOA, REACT, Work, evaluate
from benchmarks.processes import Watch, cpu_seconds_of
from benchmarks.rows import Bench, Figures, Line, Report, table

CORES, IN_FLIGHT = 64, 64
PROMPTS = {"short": (MOA, 2000), "long": (REACT, 200)}
ROLES = ("The command", "Driving processes", "Workers", "Redis")


def _used(pool: Cluster) -> Figures:
    info, workers = pool.redis.info(), [pool.supervisor, *pool.supervisor.children(recursive=True)]
    return {
        "Workers": cpu_seconds_of(workers),
        "Redis": info["used_cpu_user"] + info["used_cpu_sys"],
        "commands": info["total_commands_processed"],
    }


def _evaluation(bench: Bench, pool: Cluster, work: Work, tasks: int) -> Figures:
    flags = ("--redis", pool.url, "--drivers", "2")  # On few cores the command would drive alone.
    before, watch = _used(pool), Watch()
    done = evaluate("qitos", bench.endpoint, tasks, IN_FLIGHT, flags=flags, work=work, watch=watch)
    return {name: after - before[name] for name, after in _used(pool).items()} | {
        "The command": watch.own_cpu_seconds,
        "Driving processes": watch.children_cpu_seconds,
        "calls": done.traffic.calls,
    }


def measure(bench: Bench) -> Figures:
    figures: Figures = {}
    with cluster(processes=1, slots=IN_FLIGHT) as pool:
        _evaluation(bench, pool, MOA, 1)  # The worker's first job finishes its imports.
        for prompts, (work, tasks) in PROMPTS.items():
            # An evaluation of one task tells what start-up costs.
            one, all_ = (_evaluation(bench, pool, work, n) for n in (1, 1 + bench.scaled(tasks)))
            calls = all_.pop("calls") - one["calls"]
            figures |= {f"{prompts} {key}": max(0, all_[key] - one[key]) / calls for key in all_}
    return figures


def ceilings(seconds: Figures) -> Figures:
    """Calls a second at which each thing is full. The command and Redis can use one core each."""
    shares = {
        "the command": seconds["The command"],
        "Redis": seconds["Redis"],
        f"{CORES} cores": sum(seconds.values()) / CORES,
    }
    return {name: 1 / share for name, share in shares.items() if share}


def report(bench: Bench, figures: Figures) -> Report:
    lines, rows = [], []
    for prompts in PROMPTS:
        seconds = {role: figures[f"{prompts} {role}"] for role in ROLES}
        rates = sorted(ceilings(seconds).items(), key=lambda pair: pair[1])
        figure = ", then ".join(f"{name} at {rate:,.0f} calls/s" for name, rate in rates)
        work = f"What fills first with {prompts} prompts, on one Redis and {CORES} cores"
        lines.append(Line(work, "", figure, None))
        times = (f"{1000 * one:.2f} ms" for one in seconds.values())
        rows.append((f"{prompts.title()} prompts", *times, f"{figures[f'{prompts} commands']:.0f}"))
    return Report(lines, table(("CPU a call", *ROLES, "Redis commands"), *rows))
