"""An evaluation's results, and its preview, as text for a terminal."""

from typing import Any

from qitos.cli.describe import describe_usage
from qitos.core.terminal import one_line, printable
from qitos.core.text import as_text, counted, money
from qitos.core.usage import Usage
from qitos.service.evaluation.preview import SHOWN
from qitos_orchestrator.evaluation.report import breakdowns
from qitos_orchestrator.evaluation.voting import voting_verdict

_MOST_PATHS = 20


def _aligned(rows: list[list[str]]) -> str:
    rows = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def _methods(methods: dict[str, Any]) -> str:
    tries = max((int(k) for one in methods.values() for k in one["pass_at"]), default=1)
    rows = [["method", "n", "score", "95% interval", f"pass@{tries}", "no answer", "errors"]]
    rows[0] += ["truncated", "tokens/sample", "cost/sample", "s/sample"]
    for name, one in methods.items():
        each, passes = one["per_sample"], one["pass_at"].get(str(tries))
        rows.append(
            [
                name,
                str(one["n"]),
                f"{one['score']:.3f}",
                "{:.3f} to {:.3f}".format(*one["ci"]),
                "-" if passes is None else f"{passes:.3f}",
                *(str(one[outcome]) for outcome in ("unanswered", "errors", "truncated")),
                f"{'~' if one['usage']['estimated'] else ''}{each['tokens']:,.0f}",
                "no price" if each["cost"] is None else money(each["cost"]),
                f"{each['seconds']:.2f}",
            ]
        )
        if not one["n"]:
            rows[-1][2:] = ["-"] * len(rows[0][2:])
    return _aligned([row[:4] + row[5:] for row in rows] if tries == 1 else rows)


def results_text(summary: dict[str, Any]) -> str:
    methods = summary["methods"]
    lines = [_methods(methods)]
    for kind, words in (
        ("scoring_usage", "The judge, apart from these"),
        ("shared_usage", "Shared, and so counted above but not paid for again"),
    ):
        if (usage := sum((Usage(**one[kind]) for one in methods.values()), Usage())).calls:
            lines.append(f"{words}: {describe_usage(usage)}")
    parts = ["\n".join(lines), *map(_aligned, breakdowns(methods).values())]
    if verdicts := (summary["voting"] or {}).get("methods"):
        parts.append(printable("\n".join(map(voting_verdict, verdicts, verdicts.values()))))
    return "\n\n".join(parts) + "\n" * (len(parts) > 1)


def preview_text(found: dict[str, Any]) -> str:
    lines = []
    for task in found["tasks"][:SHOWN]:
        lines += [f"=== Task {task['id']}", task["input"]]
        if paths := task["files"]:
            more = f" and {len(paths) - _MOST_PATHS:,} more" * (len(paths) > _MOST_PATHS)
            lines.append(f"--- files: {', '.join(paths[:_MOST_PATHS])}{more}")
        for field in ("setup", "image", "verify", "target"):
            lines += [] if task.get(field) is None else [f"--- {field}: {as_text(task[field])}"]
        lines.append("")
    arms = f", for the arms {', '.join(found['arms'])}" if found["arms"] else ""
    return printable("\n".join([*lines, f"{counted(found['count'], 'task')} in all{arms}."]))
