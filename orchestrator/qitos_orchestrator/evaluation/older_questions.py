"""Tasks as folders below format 4 have them. Run ids hash their text, so it must not change."""

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase

from qitos_orchestrator.evaluation.columns import Layout, among, cell
from qitos_orchestrator.evaluation.scorers import Choice, Scorer, text_of
from qitos_orchestrator.evaluation.survey import Survey
from qitos_orchestrator.evaluation.tasks import Task


def as_first_asked(task: Task, layout: Layout, scorers: Sequence[Scorer], survey: Survey) -> Task:
    """`task` with its text and targets: the input, and for `choice` any list of choices."""
    row, letters = task.sample, dict[str, str]()
    text = str(cell(row, layout.input, "input", needed=True))
    survey.seen.add(layout.input or "")
    listing = [column for column in among(row, "choices options") if row[column]]
    if listing and any(isinstance(scorer, Choice) for scorer in scorers):
        if isinstance(given := row[listing[0]], list):
            letters = dict(zip(ascii_uppercase, map(text_of, given), strict=False))
            given = "\n".join(f"{letter}) {one}" for letter, one in letters.items())
        text += f"\n\n{text_of(given)}"
        survey.seen.add(listing[0])
    targets = []
    for scorer, column in zip(scorers, layout.targets, strict=True):
        target = cell(row, column, "target", scorer.needs_target)
        if isinstance(scorer, Choice) and isinstance(target, str) and target not in letters:
            target = {one: letter for letter, one in letters.items()}.get(target, target)
        targets.append(scorer.prepared(replace(task, target=target)).target)
    choices = list(letters.values())
    return replace(task, input=text, target=targets[0], more_targets=targets[1:], choices=choices)
