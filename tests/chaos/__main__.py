"""What `make chaos` runs."""

import json
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import click

from chaos.faults import KINDS
from chaos.trial import run_trial

_COUNT = click.IntRange(1)
_KIND = click.Choice(list(KINDS))


@click.command(context_settings={"show_default": True})
@click.option("--runs", type=_COUNT, default=10_000)
@click.option("--faults", type=_COUNT, default=300)
@click.option("--seed", type=click.IntRange(0), default=1)
@click.option("--gap", type=click.FloatRange(0), default=2.5, help="Mean seconds between faults.")
@click.option("--only", type=_KIND, multiple=True, help="A kind of fault to inflict.")
@click.option("--without", type=_KIND, multiple=True, help="A kind to leave out.")
def main(only, without, **sizes):
    kinds = [kind for kind in only or KINDS if kind not in without]
    if not kinds:
        raise click.UsageError("--without leaves no kind of fault.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the cluster is ended too.
    folder, say = Path(tempfile.mkdtemp(prefix="chaos-")), partial(print, file=sys.stderr)
    say(f"The logs are in {folder}, and stay there unless the trial passes.")
    report = run_trial(folder, **sizes, kinds=kinds, say=say)
    print(json.dumps(vars(report) | {"passed": not report.problems}, indent=2, default=vars))
    if report.problems:
        sys.exit(f"{len(report.problems)} problems. The logs are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(prog_name="make chaos ARGS=...")
