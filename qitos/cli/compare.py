"""`qitos compare`."""

import json
from collections.abc import Sequence
from typing import Any

from qitos.cli.evaluate_output import table
from qitos.core.terminal import one_line, printable
from qitos.service.evaluation.compare import compare as compare_folders
from qitos_orchestrator.evaluation.comparison import verdict

_MOST_PRINTED = 20


def _print_pair(pair: dict[str, Any]) -> None:
    lines = ["", verdict(pair)]
    if listed := pair["disagreements"]:
        lines.append(
            f"They disagree on {len(listed)}: {pair['a']} wins {pair['a_wins']} "
            f"and {pair['b']} wins {pair['b_wins']}."
        )
    for task in listed[:_MOST_PRINTED]:
        scores = f"{pair['a']} {task['a']:.3g}, {pair['b']} {task['b']:.3g}"
        lines.append(f"  {one_line(str(task['id']))}: {scores}: {one_line(task['input'], 70)}")
    if len(listed) > _MOST_PRINTED:
        lines.append(f"  and {len(listed) - _MOST_PRINTED} more, which --json lists")
    print(printable("\n".join(lines)))


def compare(folders: Sequence[str], html: str | None = None, as_json: bool = False) -> int:
    summary = compare_folders(*folders, html=html)
    pairs = summary["pairs"]
    if as_json:
        print(json.dumps(summary))
        return 0
    print(table(summary["methods"]))
    for pair in pairs:
        _print_pair(pair)
    if len(pairs) > 1:
        print("\nEach interval stands alone. Among many pairs, one may look different by chance.")
    return 0
