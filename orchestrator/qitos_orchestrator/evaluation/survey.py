"""What the user is told, at every start, of how the data set was read."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from qitos.core.terminal import one_line
from qitos.core.text import as_text
from qitos_orchestrator.evaluation.columns import among

_TELLING = "solution canonical_solution code rationale explanation equation patch best_answer"
_TELLING += " answer answer_index answer_idx answer_key label"


def holds(text: str, target: Any) -> bool:
    """Whether the target, or each of a list of them, stands in the text."""
    text = " ".join(text.casefold().split())
    parts = target if isinstance(target, list) else [target]
    wanted = [" ".join(as_text(one).casefold().split()) for one in parts if one is not None]
    return bool(wanted) and all(
        one in text and re.search(rf"(?<!\w){re.escape(one)}(?!\w)", text) for one in wanted
    )


def _listed(columns: Iterable[str]) -> str:
    return ", ".join(one_line(column, 60) for column in columns)


@dataclass
class Survey:
    columns: dict[str, None] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)
    roles: dict[str, str] = field(default_factory=dict)
    """Of columns that have another use, such as `the target`."""
    remarks: dict[str, None] = field(default_factory=dict)
    caveats: dict[str, None] = field(default_factory=dict)
    """What a reader of the scores must know too."""
    _shown: Counter[str] = field(default_factory=Counter)
    _telling: Counter[str] = field(default_factory=Counter)

    def watch(self, row: Mapping[str, Any], columns: Iterable[str], target: Any) -> None:
        """Of the columns that only the template shows, some may give the answer away."""
        for column in columns:
            self._shown[column] += 1
            self._telling[column] += holds(as_text(row[column]), target)

    @property
    def unseen(self) -> list[str]:
        return [column for column in self.columns if column not in self.seen]

    @property
    def is_notable(self) -> bool:
        """Whether there is more to say than that the model sees no target."""
        return bool({*self.unseen} - {*self.roles} or self.remarks or self.caveats or self._shown)

    def lines(self) -> list[str]:
        seen = [column for column in self.columns if column in self.seen]
        unseen = [f"{one} ({self.roles[one]})" if one in self.roles else one for one in self.unseen]
        first = f"The model sees: {_listed(seen) or 'no column'}."
        lines = [f"{first} It does not see: {_listed(unseen)}." if unseen else first]
        telling = [one for one, rows in self._shown.items() if self._telling[one] >= 0.8 * rows]
        if telling := list(dict.fromkeys([*telling, *among(self._shown, _TELLING)])):
            lines.append(
                f"warning: the template shows {_listed(telling)}, which may leak the target."
            )
        return [*lines, *self.remarks, *(f"warning: {one}" for one in self.caveats)]
