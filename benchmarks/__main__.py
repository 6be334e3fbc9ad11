"""Measures qitos beside its peers against one scripted endpoint, and prints Markdown tables.

Exits 1 if any contestant fails a task or makes other calls than it should. How each figure
compares with its target goes to stderr, and does not change the exit code.
"""

import os
import platform
import re
import resource
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

import click
import psutil

from benchmarks.contestants import PEERS
from benchmarks.endpoint import scripted_endpoint
from benchmarks.processes import BenchmarkError
from benchmarks.rows import (
    Bench,
    Line,
    Report,
    code,
    journal,
    latency,
    limit,
    link,
    magentic,
    memory,
    race,
    redis_cost,
    roles,
    samples,
    scaling,
    start,
    table,
)
from qitos.core.errors import QitosError

ROWS = {
    "overhead": race.overhead,
    "agents": race.agents,
    "start": start,
    "code": code,
    "link": link,
    "samples": samples,
    "journal": journal,
    "limit": limit,
    "magentic": magentic,
    "latency": latency,
    "memory": memory,
    "scaling": scaling,
    "redis": redis_cost,
    "roles": roles,
}
_FOREIGN = re.compile(
    r"(QITOS|(AZURE_)?OPENAI|LANG(CHAIN|SMITH|GRAPH)|INSPECT|DBOS|LOGFIRE|OTEL)_|.*_PROXY$", re.I
)
_NO_TELEMETRY = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "ENABLE_INSTRUMENTATION": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "DO_NOT_TRACK": "1",
}
_VERSIONED = "autogen-agentchat|agent-framework-core|pydantic-ai-slim|langgraph|dbos|inspect-ai"
_OPEN_FILES = 8192


class Names(click.ParamType[list[str]]):
    name = "A,B"

    def __init__(self, known: Iterable[str]) -> None:
        self._choice = click.Choice(list(known))

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[str]:
        names = filter(None, re.split(r"[,\s]+", value.lower()))
        return [self._choice.convert(name, param, ctx) for name in dict.fromkeys(names)]


def _prepare(home: str) -> None:
    """Nobody inherits the developer's key, cluster, history, cache, tracing or proxy."""
    for name in list(filter(_FOREIGN.match, os.environ)):
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each start would compile qitos afresh.
    os.environ.update(_NO_TELEMETRY, QITOS_HOME=home, XDG_CACHE_HOME=home)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def _measure(name: str, bench: Bench, repeats: int) -> Report:
    trials = []
    for repeat in range(1, repeats + 1):
        started = time.monotonic()
        click.echo(f"{name}, {repeat} of {repeats} ...", err=True)
        trials.append(ROWS[name].measure(bench))
        figures = ", ".join(f"{key} {value:.4g}" for key, value in trials[-1].items())
        click.echo(f"  took {time.monotonic() - started:.0f} s: {figures}", err=True)
    medians = {key: median(trial[key] for trial in trials) for key in trials[0]}
    report: Report = ROWS[name].report(bench, medians)
    return report


def _verdict(line: Line, scale: float) -> str:
    if scale != 1:
        return "not judged at this scale"
    return "met" if line.met else "MISSED"


def _conditions(repeats: int, busy: float) -> str:
    locked = (Path(__file__).parent / "peers" / "requirements.txt").read_text()
    versions = re.findall(rf"^({_VERSIONED})==(\S+)", locked, re.M)
    return (
        f"{'One run' if repeats == 1 else f'Medians of {repeats} runs'} on {os.cpu_count()} cores "
        f"({platform.system()} {platform.machine()}, {busy:.0f}% busy beforehand), Python "
        f"{platform.python_version()}, {', '.join(map(' '.join, versions))}. A steady rate counts "
        "from the endpoint's first request to its last reply; other rates count the whole command."
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--rows", type=Names(ROWS), default=",".join(ROWS), help="What to measure.")
@click.option("--peers", type=Names(PEERS), default=",".join(PEERS), help="Of overhead and agents.")
@click.option(
    "--scale",
    type=click.FloatRange(0, 100, min_open=True),
    default=1,
    help="Multiplies the numbers of tasks, jobs and files. Targets are judged only at 1.",
)
@click.option("--repeats", type=click.IntRange(min=1), default=1, help="Medians are reported.")
def main(rows: list[str], peers: list[str], scale: float, repeats: int) -> None:
    reports, failed, busy = [], False, psutil.cpu_percent(interval=1)
    with tempfile.TemporaryDirectory() as home:
        _prepare(home)
        with scripted_endpoint() as endpoint:
            for name in rows:
                try:
                    reports.append(_measure(name, Bench(endpoint, scale, peers), repeats))
                except (BenchmarkError, QitosError) as error:
                    click.echo(f"{name} failed. {error}", err=True)
                    reports.append(Report([Line(name, "", "**failed**", None)]))
                    failed = True
    lines = [line for report in reports for line in report.lines]
    for line in lines:
        if line.met is not None:
            click.echo(f"{line.work}. Target: {line.target}, {_verdict(line, scale)}", err=True)
    parts = [table(("Work", "Measured"), *((line.work, line.figure) for line in lines))]
    parts += [report.details for report in reports if report.details]
    click.echo("\n\n".join([*parts, _conditions(repeats, busy)]))
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
