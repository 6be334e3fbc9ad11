"""Declares `qitos eval` and `qitos compare`. Nothing here is slow to import."""

from typing import Any

import click

from qitos.cli import flags
from qitos.cli.flags import AMOUNT, COUNT, option
from qitos.cli.launch import launch, launch_driver

_SCORERS = (
    "exact, includes, f1, number, math, choice, code, command, judge or module:function. "
    "Repeat it; the first gives the score."
)


@click.command("eval")
@click.argument("dataset", required=False)
@option(
    "--method methods",
    "NAME",
    f"{flags.METHODS} Repeat it; LABEL=NAME names an arm.",
    multiple=True,
)
@option("--agent agents", "MODULE:CLASS", "Your own agent, as one more arm.", multiple=True)
@option("--model", "NAME", "The model (QITOS_MODEL). Repeat it to compare.", multiple=True)
@flags.provider
@option("--scorer", "NAME", _SCORERS, multiple=True)
@option("--judge-model", "NAME", "The model of the judge scorer.")
@option("--out", "DIR", "Receives the results. The same command again resumes.")
@option("--repeats", "K", "Samples of each task by each method.", type=COUNT)
@option("--limit", "N", "Only the first N tasks.", type=COUNT)
@option("--input-column", "NAME", "The column that holds the task.")
@option("--target-column", "NAME", "The column that holds the right answer, or the tests.")
@option("--id-column", "NAME", "The column that names the task.")
@option("--files-column", "NAME", "The column that lists the task's files.")
@option("--setup-column", "NAME", "The column that holds the task's --setup.")
@option("--image-column", "NAME", "The column that holds the task's container --image.")
@option("--verify-column", "NAME", "The column that holds the task's --verify.")
@option("--leave-out", "COLUMN", "Keep a context, choices or a file from the model.", multiple=True)
@option(
    "--targets-are",
    None,
    "How a target names its choice.",
    type=click.Choice(["letters", "texts", "from-0", "from-1"]),
)
@option("--template", "TEXT_OR_FILE", "Jinja over the row, for the task's text.")
@click.option("--oracle", is_flag=True, help="Let the template show the target.")
@option("--visible-tests", "N", "Show the first N tests of code, and check by them.", type=COUNT)
@click.option("--preview", is_flag=True, help="Show the first tasks and targets. Makes no call.")
@option("--group-by", "COLUMN", "Also score each of its values apart.", multiple=True)
@option("--sweep", "KEY=A,B,C", "An arm for each value of a --set key.", multiple=True)
@click.option("--share-calls", is_flag=True, help="Pay once for samples that arms have in common.")
@click.option(
    "--score-votes", is_flag=True, help="Have a judge or your function score each vote too."
)
@click.option("--retry-errors", is_flag=True, help="Try the samples that errored again.")
@click.option("--rescore", is_flag=True, help="Score the stored answers again.")
@click.option("--detach", is_flag=True, help="Hand the runs to `qitos orchestrator`.")
@option("--total-cost-budget", "AMOUNT", "Cost for the whole evaluation.", type=AMOUNT)
@option("--window", "N", "Samples under way at once. By default, by --max-in-flight.", type=COUNT)
@option("--drivers", "N", "Processes that drive samples. By default, as needed.", type=COUNT)
@flags.method_code
@flags.schema
@flags.particulars
@flags.as_json
@flags.running
def evaluate(**given: Any) -> None:
    """Run methods over a data set in parallel, and score them.

    DATASET is a .jsonl, .json, .csv, .tsv, .parquet or .xlsx file, or a .yaml file of settings that
    names one. Budgets apply to each sample. --set LABEL.KEY=VALUE applies to one arm.
    """
    if given["preview"]:
        launch("evaluate:preview_command", **given)
    launch_driver("evaluate:evaluate_command", **given)


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@option("--html", "FILE", "Also write the comparison as a page.")
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit 1 if an arm of the second folder is shown to be worse than its namesake.",
)
@flags.as_json
def compare(**given: Any) -> None:
    """Compare the methods of evaluations, task by task."""
    launch("compare:compare", **given)
