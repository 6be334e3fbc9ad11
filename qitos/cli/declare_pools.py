"""Declares `worker`, `orchestrator`, `scale` and `status`. Nothing here is slow to import."""

import re
from collections.abc import Callable
from typing import Any

import click

from qitos.cli import flags
from qitos.cli.flags import AMOUNT, COUNT, F, option
from qitos.cli.launch import launch
from qitos.core.tuning import MOST_PROCESSES

_KINDS = ("model", "code")
_PROCESSES = click.IntRange(1, MOST_PROCESSES)
_SHOW_DEFAULTS = {"show_default": True}


def _pool_name(context: click.Context, parameter: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        raise click.BadParameter("use up to 64 letters, digits, dots, - and _.")
    return name


def _kinds(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    named = set(" ".join(given).lower().replace(",", " ").split())
    if not named or not named <= {*_KINDS}:
        raise click.BadParameter("give model, code or model,code.")
    return [kind for kind in _KINDS if kind in named]


def _size(context: click.Context, parameter: click.Parameter, size: str) -> int | None:
    if size.lower() == "auto":
        return None
    if not re.fullmatch(r"[0-9]{1,9}", size) or int(size) > MOST_PROCESSES:
        raise click.BadParameter(f"give a number from 0 to {MOST_PROCESSES}, or auto.")
    return int(size)


def _pool(name: str, unit: str) -> Callable[[F], F]:
    return flags.group(
        option("--pool", "NAME", "The pool's name.", default=name, callback=_pool_name),
        option("--processes", "N", "Processes on this host. Default: 1.", type=_PROCESSES),
        option("--max-processes", "N", "Follow the backlog up to N.", type=_PROCESSES),
        option(
            "--shrink-after",
            "SECONDS",
            "How long a process must be spare before it goes.",
            type=AMOUNT,
            default=30,
        ),
        option("--concurrency", "M", f"{unit} at once in each process. Default: 64.", type=COUNT),
        option("--grace", "SECONDS", "Time to finish after SIGTERM.", type=AMOUNT, default=600),
        option("--lease", "SECONDS", "When a silent host loses its work. Default: 5.", type=AMOUNT),
    )


_monitoring = flags.group(
    option("--metrics-port", "PORT", "Serve /metrics and /healthz.", type=click.IntRange(1, 65535)),
    option("--metrics-host", "ADDRESS", "Where to serve them.", default="127.0.0.1"),
    option(
        "--log-format",
        None,
        "How to log to stderr.",
        type=click.Choice(["text", "json"], case_sensitive=False),
        default="text",
    ),
)


@click.command(context_settings=_SHOW_DEFAULTS)
@_pool("default", "Jobs")
@option(
    "--kinds",
    "KINDS",
    "The kinds of job to serve.",
    default=[",".join(_KINDS)],
    multiple=True,
    callback=_kinds,
)
@flags.cluster
@flags.endpoint
@flags.host
@option("--sandbox-slots", "N", "Programs at once on this host. Default: one per CPU.", type=COUNT)
@click.option("--allow-setup", is_flag=True, help="Carry out runs' --setup, with the network.")
@option("--allow-image", "PATTERN", "Images that runs may name, such as python:*.", multiple=True)
@_monitoring
def worker(**given: Any) -> None:
    """Serve jobs with a supervised pool of processes."""
    launch("supervise:worker", **given)


@click.command(context_settings=_SHOW_DEFAULTS)
@_pool("orchestrators", "Runs")
@flags.cluster
@flags.endpoint
@flags.limits
@flags.app
@_monitoring
def orchestrator(**given: Any) -> None:
    """Drive detached runs, and take over those whose driver died."""
    launch("supervise:orchestrator", **given)


# Unknown options pass as arguments, so that -1 is refused as a size.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("pool", callback=_pool_name)
@click.argument("size", metavar="N", callback=_size)
@flags.redis
def scale(pool: str, **given: Any) -> None:
    """Resize a live pool to N processes, over all its hosts.

    Processes that leave finish their jobs first. With `auto` for N, each host goes back to its own
    --processes and --max-processes.
    """
    launch("pools:scale", pool, **given)


@click.command()
@click.option("--watch", is_flag=True, help="Refresh every second; with --json, a line each time.")
@flags.as_json
@flags.redis
def status(**given: Any) -> None:
    """Show pools, queues and the latest failures."""
    launch("pools:status", **given)
