"""`qitos compare`."""

import json
from collections.abc import Sequence
from typing import Any

from qitos.cli.evaluate_results import results_text
from qitos.core.terminal import one_line, printable, say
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


def compare(
    folders: Sequence[str],
    html: str | None = None,
    fail_if_worse: bool = False,
    as_json: bool = False,
) -> int:
    summary = compare_folders(*folders, html=html, fail_if_worse=fail_if_worse)
    if as_json:
        print(json.dumps(summary))
    else:
        print(results_text(summary).rstrip())
        for pair in summary["pairs"]:
            _print_pair(pair)
    if worse := summary.get("worse"):
        say(f"Worse than before: {', '.join(worse)}")
    elif fail_if_worse:
        lowest = min(pair["joint_ci"][0] for pair in summary["pairs"])
        say(f"No arm is shown to be worse. A drop of up to {max(-lowest, 0):.3f} is possible.")
    return 1 if worse else 0
