"""One HTML page, with no script and nothing to fetch."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from qitos.core.terminal import one_line
from qitos.core.text import money
from qitos_orchestrator.evaluation.comparison import verdict
from qitos_orchestrator.evaluation.folder import Row, replacing
from qitos_orchestrator.evaluation.tally import score_names
from qitos_orchestrator.evaluation.voting import voting_verdict

MOST_LISTED = 100
_MOST_ERRORS = 20
_PARTICULAR = re.compile(r"\b(?=[\w-]*\d)[\w-]{8,}|\d{4,}")
_WIDTH, _HEIGHT = 620, 300
_LABEL_GAP = 16


@dataclass
class _Point:
    name: str
    x: float
    y: float
    low: float
    high: float
    label_y: float


def _plot(methods: dict[str, Any], voting: dict[str, Any] | None) -> dict[str, Any]:
    """Score against cost for each sample, or against tokens where a model has no price."""
    shown = {name: one for name, one in methods.items() if one["n"]}
    unit = (
        "cost" if shown and all(one["per_sample"]["cost"] for one in shown.values()) else "tokens"
    )
    unit = voting["unit"] if voting else unit
    most = max((one["per_sample"][unit] or 0 for one in shown.values()), default=0) or 1
    scale = 10 ** math.floor(math.log10(most / 4))
    step = next(size * scale for size in (1, 2, 5, 10) if most / (size * scale) <= 5)
    steps = math.floor(most / step) + 1
    points = []
    for name, one in shown.items():
        y, low, high = (_HEIGHT * (1 - score) for score in (one["score"], *one["ci"]))
        points.append(
            _Point(name, _WIDTH * (one["per_sample"][unit] or 0) / (step * steps), y, low, high, y)
        )
    ranked = sorted(points, key=lambda point: point.y)
    for n, point in enumerate(ranked):
        near = [above.label_y for above in ranked[:n] if abs(above.x - point.x) < 150]
        point.label_y = max([point.y, *(y + _LABEL_GAP for y in near)])
    spelled = money if unit == "cost" else "{:,.10g}".format
    ticks = [(_WIDTH * n / steps, spelled(step * n)) for n in range(steps + 1)]

    def line(curve: list[dict[str, Any]], scores: Iterable[float]) -> list[str]:
        places = zip((_WIDTH * one["spent"] / (step * steps) for one in curve), scores, strict=True)
        return [f"{x:.1f},{_HEIGHT * (1 - score):.1f}" for x, score in places]

    curves = {}
    for name, curve in (voting["curves"] if voting else {}).items():
        lows, highs = (line(curve, (one["ci"][end] for one in curve)) for end in (0, 1))
        curves[name] = line(curve, (one["score"] for one in curve)), lows + highs[::-1]
    size = {"width": _WIDTH, "height": _HEIGHT}
    return {"unit": unit, "points": points, "curves": curves, "ticks": ticks} | size


def _with_interval(found: dict[str, Any] | None) -> str:
    if not (found and found["tasks"]):
        return "-"
    return "{:.3f} ({:.3f} to {:.3f})".format(found["score"], *found["ci"])


def breakdowns(methods: dict[str, Any]) -> dict[str, list[list[str]]]:
    """Tables by their titles, each with a header: of the named scores, and of each grouping."""
    tables, arms = {}, list(methods.values())
    if names := score_names(methods):
        tables["Each score"] = [["score", *methods]] + [
            [name, *(_with_interval(one["scores"].get(name)) for one in arms)] for name in names
        ]
    for column, values in (arms[0].get("groups", {}) if arms else {}).items():
        tables[f"By {column}"] = rows = [[column, "tasks", *methods]]
        for value in values:
            found = [one["groups"][column][value] for one in arms]
            rows.append(
                [value, str(max(one["tasks"] for one in found)), *map(_with_interval, found)]
            )
    return tables


def cause_of(error: str) -> str:
    """The same for errors that differ only in an id or a long number."""
    return _PARTICULAR.sub("#", one_line(error, 300))


def common_errors(rows: Iterable[Row]) -> list[tuple[tuple[str, str], int]]:
    """Each arm and message stands for all its errors of that cause."""
    counts: Counter[tuple[str, str]] = Counter()
    first: dict[tuple[str, str], tuple[str, str]] = {}
    for row in rows:
        if row["error"]:
            kind = row["method"], cause_of(row["error"])
            if kind in first or len(first) < 50 * _MOST_ERRORS:
                counts[first.setdefault(kind, (row["method"], one_line(row["error"], 300)))] += 1
    return counts.most_common(_MOST_ERRORS)


@cache
def _page() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"verdict": verdict, "one_line": one_line, "money": money}
    environment.globals["voting_verdict"] = voting_verdict
    return environment.get_template("report.html")


def write_report(path: Path, summary: dict[str, Any], **content: Any) -> None:
    """`content` is `pairs`, `settings` and `errors`."""
    plot, tables = _plot(summary["methods"], summary["voting"]), breakdowns(summary["methods"])
    with replacing(path) as file:
        file.write(_page().render(summary, plot=plot, tables=tables, **content))
