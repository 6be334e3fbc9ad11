"""`--preview`: the first tasks as the model will get them. It calls and writes nothing."""

from contextlib import closing
from itertools import islice
from typing import Any

from qitos.config.arguments import Arguments
from qitos.core.options import FileLimits
from qitos.service.evaluation.arms import Lineup
from qitos.service.evaluation.request import Request
from qitos_orchestrator.evaluation.graders import choose_scorers
from qitos_orchestrator.evaluation.groups import grouped
from qitos_orchestrator.evaluation.scorers import Scorer

SHOWN = 3


class _Undecided(Scorer):
    """Stands in until the user has chosen a scorer."""

    needs_target = False


def preview(arguments: Arguments) -> dict[str, Any]:
    request = Request(arguments)
    scorers = choose_scorers(request.scorers) if request.scorers else [_Undecided()]
    lineup = Lineup(request, judged=False) if request.options.methods or request.agents else None
    most = lineup.settings.file_limits if lineup else FileLimits()
    tasks, survey = request.data_set().read(scorers, most)
    with closing(tasks):
        grouped(tasks, request.group_by)
        first = [
            {"id": task.id, "input": task.input, "target": task.target}
            | {"files": task.workspace(most).paths(), **task.commands}
            for task in islice(tasks, request.options.limit or SHOWN)
        ]
        return {
            "count": len(tasks),
            "tasks": first,
            "arms": [arm.name for arm in lineup.arms] if lineup else [],
            "unseen": survey.unseen,
            "notes": survey.lines(),
        }
