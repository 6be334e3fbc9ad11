"""Declares `qitos review` and `qitos fork`. Nothing here is slow to import."""

from typing import Any

import click

from qitos.cli import flags
from qitos.cli.flags import COUNT, option
from qitos.cli.launch import launch, launch_driver


@click.command()
@click.argument("run")
@click.option("--approve", is_flag=True, help="Approve the oldest open question as it is.")
@option("--edit", "FILE", "Approve the text in this file instead.")
@option("--reject", "REASON", "Refuse it. The model is told the reason.")
@flags.cluster
def review(run: str, **given: Any) -> None:
    """Answer a run that waits for approval of a plan or of code."""
    launch("review:review", run, **given)


@click.command()
@click.argument("run")
@option("--at", "STEP", "The first step to do afresh, counting from 1.", type=COUNT, required=True)
@option("--instruction", "TEXT", "Added to the task from that step on.")
@option("--run-id", "ID", "Name the new run.")
@flags.reviews
@flags.out
@flags.driving
def fork(run: str, **given: Any) -> None:
    """Branch a run at a step, paying nothing for the steps before it."""
    launch_driver("orchestrate:fork", run, **given)
