"""`qitos scale` and `qitos status`."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table

from qitos.cluster import Cluster
from qitos.config.arguments import Arguments
from qitos.config.reading import cluster_address
from qitos.core import formats
from qitos.core.errors import UsageError
from qitos.core.release import VERSION
from qitos.core.terminal import one_line
from qitos.core.text import counted
from qitos.engine.versions import conflicts, spelled
from qitos.service import pools as live_pools

_FIRST_ROUTED_FORMAT = 5
"""Every process that tells its version reads this job format."""


def _connect(flags: Arguments, command: str, patience: float = 5) -> Cluster:
    address = cluster_address(flags)
    if address is None:
        raise UsageError(f"`{command}` needs a cluster. Give --redis URL, or set QITOS_REDIS_URL.")
    return Cluster(address, patience)


def scale(pool: str, size: int | None = None, **flags: Any) -> int:
    with _connect(flags, "qitos scale") as cluster:
        hosts = live_pools.scale(cluster, pool, size)
    if size is None:
        click.echo(f"Each host of the pool {pool} follows its own flags again.")
    else:
        processes = f"{size} process{'es' * (size != 1)}"
        click.echo(f"The pool {pool} goes to {processes} on {hosts} host{'s' * (hosts != 1)}.")
    return 0


def status(watch: bool = False, as_json: bool = False, **flags: Any) -> int:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    with _connect(flags, "qitos status", float("inf") if watch else 5) as cluster:
        reports = _every_second(cluster) if watch else iter([cluster.pools.status()])
        if as_json:
            for report in reports:
                click.echo(json.dumps(report))
        elif watch and console.is_terminal:
            with Live(console=console, auto_refresh=False) as live:
                for report in reports:
                    live.update(_shown(report), refresh=True)
        else:
            for report in reports:
                console.print(_shown(report), end="")
                if watch:
                    console.print()
    return 0


def _every_second(cluster: Cluster) -> Iterator[dict[str, Any]]:
    with suppress(KeyboardInterrupt):
        while True:
            yield cluster.pools.status()
            time.sleep(1)


def _table(heads: Sequence[str], rows: Iterable[Sequence[Any]], words: int = 1) -> Table:
    """The first `words` columns hold text, and the others figures."""
    columns = [
        Column(head, justify="left" if at < words else "right", overflow="fold")
        for at, head in enumerate(heads)
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(one_line(str(cell)) for cell in row))
    return table


def _pool_row(pool: dict[str, Any]) -> list[Any]:
    return [
        pool["name"],
        ",".join(pool["kinds"]),
        pool["hosts"],
        f"{pool['processes']}/{pool['wanted']}" + " scaled" * (pool["scaled_to"] is not None),
        pool["draining"],
        f"{pool['busy']}/{pool['slots']}",
        pool["restarts"],
    ]


def _version_row(pool: dict[str, Any], group: dict[str, Any]) -> list[Any]:
    names = group["processes"]
    shown = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    return [pool["name"], group["qitos"] or "unknown", spelled(group["code"]) or "-", shown]


def _queue_row(queue: dict[str, Any]) -> list[Any]:
    wait = timedelta(seconds=round(queue["oldest_wait"])) if queue["depth"] else "-"
    return [queue["name"], queue["depth"], queue["running"], wait, queue["failed"]]


def _can_take(group: dict[str, Any], jobs: dict[str, Any]) -> bool:
    """As `fits` in `lua/routing.lua`, from what these processes say of themselves."""
    reads = formats.JOB.version if group["qitos"] == VERSION else _FIRST_ROUTED_FORMAT
    same = not conflicts(jobs["code"], group["code"])
    return bool(group["qitos"]) and jobs["format"] <= reads and same


def _shown(report: dict[str, Any]) -> Group:
    pools, queues = report["pools"], report["queues"]
    heads = ("POOL", "KINDS", "HOSTS", "PROCESSES", "DRAINING", "BUSY SLOTS", "RESTARTS")
    parts: list[RenderableType] = [
        _table(heads, map(_pool_row, pools), 2) if pools else "No pool is running.",
        "",
        _table(("QUEUE", "WAITING", "RUNNING", "OLDEST WAIT", "FAILED"), map(_queue_row, queues)),
    ]
    if versions := [_version_row(pool, one) for pool in pools for one in pool["versions"]]:
        parts += ["", _table(("POOL", "QITOS", "CODE", "PROCESSES"), versions, 4)]
    parts += [f"{pool['name']}: {one_line(one, 300)}" for pool in pools for one in pool["trouble"]]
    for queue in queues:
        serving = [pool for pool in pools if pool["processes"] and queue["kind"] in pool["kinds"]]
        for one in queue["set_aside"]:
            if any(_can_take(group, one) for pool in serving for group in pool["versions"]):
                continue
            code = spelled(one["code"]) or f"a qitos that reads job format {one['format']}"
            parts.append(f"{queue['name']} holds {counted(one['depth'], 'job')} only for {code}.")
    served = {kind for pool in pools if pool["processes"] for kind in pool["kinds"]}
    for kind in sorted({one["kind"] for one in queues if one["depth"]} - served):
        remedy = "orchestrator" if kind == "runs" else f"worker --kinds {kind}"
        parts.append(f"No process serves {kind}. Start `qitos {remedy}`, or scale a pool up.")
    if failures := report["failures"]:
        parts += ["", "LATEST FAILURES"]
        parts += [one_line(f"{one['at']} {one['job']}: {one['error']}", 300) for one in failures]
    return Group(*parts)
