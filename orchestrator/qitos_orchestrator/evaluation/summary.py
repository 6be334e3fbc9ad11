"""An evaluation's summary, as its folder and the board give it."""

from collections.abc import Sequence
from typing import Any

from qitos_orchestrator.evaluation.comparison import Side
from qitos_orchestrator.evaluation.folder import SUMMARY_VERSION, Manifest
from qitos_orchestrator.evaluation.groups import Groups
from qitos_orchestrator.evaluation.tally import Tally, caveats
from qitos_orchestrator.evaluation.voting import against_voting


def summarise(manifest: Manifest, sides: Sequence[Side], groups: Groups) -> dict[str, Any]:
    def of_arm(tally: Tally) -> dict[str, Any]:
        by_column = {
            column: {value: tally.scores(positions) for value, positions in members.items()}
            for column, members in groups.items()
        }
        return tally.summary() | {"groups": by_column}

    return {
        "version": SUMMARY_VERSION,
        "dataset": manifest.dataset,
        "scorer": manifest.scorer["name"],
        "scorers": [one["name"] for one in manifest.scorers],
        "repeats": manifest.repeats,
        "tags": manifest.tags,
        "caveats": caveats(manifest, (side.tally for side in sides)),
        "methods": {side.name: of_arm(side.tally) for side in sides},
        "voting": against_voting(sides),
    }
