"""`qitos eval`."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

from qitos.cli.evaluate_output import showing_progress
from qitos.cli.evaluate_results import preview_text, results_text
from qitos.core.errors import QitosError
from qitos.core.terminal import printable, say
from qitos.core.text import counted
from qitos.service.evaluation.evaluator import Evaluator
from qitos.service.evaluation.preview import preview
from qitos_orchestrator.evaluation.comparison import stands, verdict
from qitos_orchestrator.evaluation.folder import REPORT

_MOST_PAIRS = 10


def preview_command(as_json: bool = False, **flags: Any) -> int:
    with redirect_stdout(sys.stderr):
        found = preview(flags)
    say("\n".join(found["notes"]))
    print(json.dumps(found) if as_json else preview_text(found))
    return 0


def evaluate_command(as_json: bool = False, **flags: Any) -> int:
    with redirect_stdout(sys.stderr), Evaluator(flags) as evaluator:
        evaluation = evaluator.evaluation
        design, folder = evaluation.design, evaluation.folder.path
        total = len(design.tasks) * len(design.arms) * design.repeats
        tasks = counted(len(design.tasks), "task")
        say(f"{counted(total, 'sample')} of {tasks}, {evaluation.pending} to do")
        try:
            with showing_progress(evaluation, sys.stderr.isatty()) as watch:
                evaluator.work(watch)
        except KeyboardInterrupt:
            say("Interrupted. No finished call is lost. The same command goes on from here.")
            return 130
        except QitosError:
            if hasattr(evaluator, "summary"):
                left = counted(evaluation.pending, "sample")
                say(f"Stopped with {left} to do. The same command goes on.")
            raise
    if as_json:
        print(json.dumps(evaluator.summary))
    else:
        print(results_text(evaluator.summary))
        pairs = evaluator.pairs
        shown = pairs if len(pairs) <= _MOST_PAIRS else [*filter(stands, pairs)][:_MOST_PAIRS]
        for pair in shown:
            print(printable(verdict(pair)))
        if len(shown) < len(pairs):
            print(f"The report has all {len(pairs)} pairs.")
    for (method, message), count in evaluator.errors[:3]:
        say(f"{count} of {method} errored: {message}")
    if evaluator.errors:
        say("Add --retry-errors to try those again.")
    say(f"The report is {folder / REPORT}")
    left = counted(evaluation.pending, "sample")
    if evaluation.out_of_money:
        say(f"--total-cost-budget is spent, with {left} to do. Raise it to go on.")
        return 3
    if evaluation.pending:
        say(f"Detached: {left}. The same command collects the results.")
    return 0
