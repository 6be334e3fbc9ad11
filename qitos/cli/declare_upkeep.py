"""Declares `usage`, `delete` and `prune`. Nothing here is slow to import."""

from typing import Any

import click

from qitos.cli import flags
from qitos.cli.flags import option
from qitos.cli.launch import launch


@click.command()
@option("--by", "WHAT", "model, method, role or tag:KEY.")
@option("--since", "AGE", "Only the calls since then, such as 30d, 12h or 2026-12-01.")
@flags.tag_filter
@flags.as_json
@flags.cluster
def usage(**given: Any) -> None:
    """Add up the calls, tokens and cost of runs and evaluations."""
    launch("upkeep:usage", **given)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@flags.as_json
@flags.cluster
def delete(**given: Any) -> None:
    """Remove ended runs, and the files that only they hold."""
    launch("upkeep:delete", **given)


@click.command()
@option("--older-than", "AGE", "Such as 30d, 12h or 2026-12-01.", required=True)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@flags.tag_filter
@flags.as_json
@flags.cluster
def prune(**given: Any) -> None:
    """Remove the runs that ended long ago, and the files that only they hold."""
    launch("upkeep:prune", **given)
