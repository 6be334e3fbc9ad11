"""The command line. It only declares the commands, so that `--help` has little to import."""

import sys
from typing import Any

import click

from qitos.cli import (
    declare_board,
    declare_eval,
    declare_pools,
    declare_serve,
    declare_steering,
    declare_templates,
    declare_upkeep,
    flags,
)
from qitos.cli.flags import COUNT, option
from qitos.cli.launch import launch, launch_driver


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="qitos")
def main() -> None:
    """Run agent methods on a cluster of Redis and RQ workers."""


def __getattr__(name: str) -> Any:
    if name == "_METHOD_TEMPLATES":  # Released docs name it. It is now read from `templates/`.
        from qitos.cli.templates import summaries

        return summaries()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


main.add_command(declare_board.board)
main.add_command(declare_serve.serve)
main.add_command(declare_upkeep.usage)
main.add_command(declare_upkeep.delete)
main.add_command(declare_upkeep.prune)
main.add_command(declare_eval.evaluate)
main.add_command(declare_eval.compare)
main.add_command(declare_steering.review)
main.add_command(declare_steering.fork)
main.add_command(declare_pools.worker)
main.add_command(declare_pools.orchestrator)
main.add_command(declare_pools.scale)
main.add_command(declare_pools.status)
main.add_command(declare_templates.new)
main.add_command(declare_templates.list_templates)


@main.command()
@option("--task", "TEXT", "What to do. Without it, a terminal asks.")
@option(
    "--continue follows", "RUN", "Follow up that run, with its settings, conversation and files."
)
@click.option("--interactive", "-i", is_flag=True, help="Keep talking after the answer.")
@option("--method", "NAME", flags.METHODS)
@option("--agent", "MODULE:CLASS", "Run your own agent instead.")
@option("--critic critics", "MODULE:CLASS", "A critic in place of the agent's own.", multiple=True)
@flags.method_code
@flags.schema
@option("--file files", "PATH", "Put a file or folder in the workspace.", multiple=True)
@flags.out
@option("--run-id", "ID", "Name the run. The same command again goes on with it.")
@click.option("--detach", is_flag=True, help="Hand the run to `qitos orchestrator`.")
@flags.reviews
@flags.driving
def orchestrate(**given: Any) -> None:
    """Run one task. Without --redis, on an embedded cluster."""
    if given["task"] is None and not (given["interactive"] or sys.stdin.isatty()):
        raise click.UsageError("Missing option '--task'.")
    launch_driver("orchestrate:orchestrate", **given)


@main.command()
@click.argument("run")
@flags.out
@flags.driving
def resume(run: str, **given: Any) -> None:
    """Go on with a run, without repeating its finished calls."""
    launch_driver("orchestrate:resume", run, **given)


@main.command()
@click.argument("run")
@flags.cluster
def cancel(run: str, **given: Any) -> None:
    """Stop a run and its jobs."""
    launch("inspect_runs:cancel", run, **given)


@main.command()
@option("--limit", "N", "How many to list.", type=COUNT, default=50, show_default=True)
@flags.tag_filter
@flags.as_json
@flags.cluster
def runs(**given: Any) -> None:
    """List runs, the newest first."""
    launch("inspect_runs:runs", **given)


@main.command()
@click.argument("run")
@flags.out
@flags.as_json
@flags.cluster
def show(run: str, **given: Any) -> None:
    """Print what a run did, and its answer."""
    launch("inspect_runs:show", run, **given)


@main.command()
@click.argument("run")
@click.option("--html", is_flag=True, help="As the board's page, in one file to share.")
@flags.cluster
def export(run: str, html: bool, **given: Any) -> None:
    """Print a run and its whole journal as JSON Lines."""
    launch("board:export" if html else "inspect_runs:export", run, **given)


@main.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@option("--profile", "NAME", "default or small.")
def prompts(**given: Any) -> None:
    """Print the built-in prompts, as a file for --prompts.

    NAME is a prompt, such as specialists.coder, or a group, such as lats.
    """
    launch("prompts:print_prompts", **given)


@main.command()
@flags.as_json
@flags.cluster
@flags.endpoint
@flags.host
def doctor(**given: Any) -> None:
    """Check Redis, the store, the endpoint and the sandbox."""
    launch("doctor:doctor", **given)
