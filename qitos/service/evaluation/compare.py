"""Comparing evaluations. It only reads, so it also works on one that is still running."""

import logging
import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.text import counted
from qitos_orchestrator.evaluation.comparison import Side, compare_all
from qitos_orchestrator.evaluation.folder import MANIFEST, SUMMARY_VERSION, Folder, Manifest
from qitos_orchestrator.evaluation.report import write_report
from qitos_orchestrator.evaluation.tally import Tally

log = logging.getLogger("qitos")


def _sides(folder: Folder, manifest: Manifest, prefix: str, stack: ExitStack) -> list[Side]:
    tasks = stack.enter_context(closing(folder.tasks()))
    tallies = {name: Tally(len(tasks), manifest.repeats) for name in manifest.methods}
    for row in folder.rows():
        position, tally = tasks.position(row["id"]), tallies.get(row["method"])
        known = tally and position is not None and row["repeat"] < manifest.repeats
        if not known or not tally or position is None or tally.has(position, row["repeat"]):
            raise UsageError(
                f"{folder.path} has a stray or repeated row, {row['run_id']}. Delete it."
            )
        tally.add(position, row)
    return [Side(prefix + name, tally, tasks) for name, tally in tallies.items()]


def compare(
    *folders: str | os.PathLike[str], html: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Compare the methods in the `out` folders of evaluations, as `qitos compare --json` does."""
    manifests: dict[Path, Manifest] = {}
    for path in map(Path, folders):
        if (manifest := Folder(path).manifest()) is None:
            raise UsageError(f"{path} has no {MANIFEST}. Give the --out folder of `qitos eval`.")
        manifests[path] = manifest
    with ExitStack() as stack:
        sides, settings = list[Side](), dict[str, Any]()
        for path, manifest in manifests.items():
            prefix = f"{path}/" if len(manifests) > 1 else ""
            sides += _sides(Folder(path), manifest, prefix, stack)
            settings |= {prefix + name: one for name, one in manifest.methods.items()}
        if len(sides) < 2:
            raise UsageError("There is only one method. Evaluate another, or give a second folder.")
        pairs = compare_all(sides)
    if not any(pair["tasks"] for pair in pairs):
        raise UsageError(
            "No two methods have answered the same task, by id, text and target. "
            "Evaluate them on the same data."
        )
    first, *others = manifests.values()
    if any(other.scorer != first.scorer for other in others):
        log.warning(
            "warning: these evaluations were scored differently. --rescore can bring them in line."
        )
    if changed := max(pair["changed_tasks"] for pair in pairs):
        tasks = counted(changed, "task")
        log.warning("warning: left out %s whose text or target differs between the folders.", tasks)
    summary: dict[str, Any] = {
        "version": SUMMARY_VERSION,
        "dataset": ", ".join(dict.fromkeys(one.dataset for one in manifests.values())),
        "scorer": ", ".join(dict.fromkeys(one.scorer["name"] for one in manifests.values())),
        "repeats": min(one.repeats for one in manifests.values()),
        "methods": {side.name: side.tally.summary() for side in sides},
    }
    if html is not None:
        try:
            write_report(Path(html), summary, pairs=pairs, settings=settings, errors=[])
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot write {html}: {error}. Check --html.") from None
    return summary | {"pairs": pairs}
