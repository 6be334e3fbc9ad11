"""Declares `board`, which is also the `qita` command. Nothing here is slow to import."""

from typing import Any

import click

from qitos.cli import flags
from qitos.cli.launch import launch


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@flags.listening(8765)
@click.option("--read-only", is_flag=True, help="Only show: start, stop and approve nothing.")
@click.option("--detach", is_flag=True, help="Hand the runs to `qitos orchestrator`.")
@flags.endpoint
@flags.method_code
@flags.reviews
@flags.particulars
@flags.running
def board(**given: Any) -> None:
    """Start, follow and judge runs and evaluations in a browser.

    The flags of `qitos orchestrate` among these apply to the runs that you start there.
    """
    launch("board:board", **given)
