"""Comparing evaluations. It only reads, so it also works on one that is still running."""

import logging
import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.text import counted
from qitos_orchestrator.evaluation.comparison import Side, compare_all, compare_pair
from qitos_orchestrator.evaluation.folder import MANIFEST, SUMMARY_VERSION, Folder, Manifest
from qitos_orchestrator.evaluation.report import write_report
from qitos_orchestrator.evaluation.tally import Tally, caveats
from qitos_orchestrator.evaluation.voting import against_voting

log = logging.getLogger("qitos")


def _sides(folder: Folder, manifest: Manifest, prefix: str, stack: ExitStack) -> dict[str, Side]:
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
    return {
        name: Side(prefix + name, tallies[name], tasks, one)
        for name, one in manifest.methods.items()
    }


def _namesakes(folders: dict[Path, dict[str, Side]], warnings: list[str]) -> list[dict[str, Any]]:
    """A gate that compared nothing, or hardly anything, must not pass."""
    if len(folders) != 2:
        raise UsageError("--fail-if-worse takes two folders: BEFORE and AFTER.")
    (first, before), (second, after) = folders.items()
    if not (names := [name for name in after if name in before]):
        raise UsageError(f"No arm of {second} has a namesake in {first}. Name them as LABEL=NAME.")
    if alone := sorted(before.keys() ^ after.keys()):
        warnings.append(f"only one folder has {', '.join(alone)}, which is not checked.")
    pairs = [compare_pair(before[name], after[name], len(names)) for name in names]
    for name, pair in zip(names, pairs, strict=True):
        if after[name].tally.n < after[name].tally.expected:
            raise UsageError(f"{pair['b']} is unfinished. Run its `qitos eval` command again.")
        if pair["tasks"] <= pair["changed_tasks"]:
            raise UsageError(
                f"{pair['a']} and {pair['b']} have {counted(pair['tasks'], 'task')} in common, and "
                f"{pair['changed_tasks']} that changed. Evaluate both on one data set."
            )
        if pair["tasks"] < (total := len(before[name].tasks)):
            warnings.append(f"{name} is checked on {pair['tasks']} of {total} tasks.")
    return pairs


def compare(
    *folders: str | os.PathLike[str],
    html: str | os.PathLike[str] | None = None,
    fail_if_worse: bool = False,
) -> dict[str, Any]:
    """Compare the methods in the `out` folders of evaluations, as `qitos compare --json` does.

    With `fail_if_worse`, only namesakes of two folders are compared, and `worse` lists the arms of
    the second that are shown to be worse.
    """
    manifests: dict[Path, Manifest] = {}
    for path in map(Path, folders):
        if (manifest := Folder(path).manifest()) is None:
            raise UsageError(f"{path} has no {MANIFEST}. Give the --out folder of `qitos eval`.")
        manifests[path] = manifest
    scorers = list(dict.fromkeys(one.scorer["name"] for one in manifests.values()))
    if fail_if_worse and scorers[1:]:
        raise UsageError(
            f"These were scored by {' and '.join(scorers)}. Align them with --rescore."
        )
    with ExitStack() as stack:
        arms, warnings = dict[Path, dict[str, Side]](), list[str]()
        for path, manifest in manifests.items():
            prefix = f"{path}/" if len(manifests) > 1 else ""
            arms[path] = _sides(Folder(path), manifest, prefix, stack)
            said = caveats(manifest, (side.tally for side in arms[path].values()))
            warnings += [f"In {path}: {one}" if prefix else one for one in said]
        sides = [side for named in arms.values() for side in named.values()]
        if len(sides) < 2 and not fail_if_worse:
            raise UsageError("There is only one method. Evaluate another, or give a second folder.")
        pairs = _namesakes(arms, warnings) if fail_if_worse else compare_all(sides)
        voting = None if fail_if_worse else against_voting(sides)
    if not any(pair["tasks"] for pair in pairs):
        raise UsageError(
            "No two methods have answered the same task, by id, text and target. "
            "Evaluate them on the same data."
        )
    first, *others = manifests.values()
    if any(other.scorer != first.scorer for other in others):
        warnings.append(
            "These evaluations were scored differently. --rescore can bring them in line."
        )
    if any(other.template != first.template for other in others):
        warnings.append("These evaluations posed their tasks by different templates.")
    if changed := max(pair["changed_tasks"] for pair in pairs):
        tasks = counted(changed, "task")
        warnings.append(f"This left out {tasks} whose text or target differs between the folders.")
    for warning in warnings:
        log.warning("warning: %s", warning)
    summary: dict[str, Any] = {
        "version": SUMMARY_VERSION,
        "dataset": ", ".join(dict.fromkeys(one.dataset for one in manifests.values())),
        "scorer": ", ".join(scorers),
        "repeats": min(one.repeats for one in manifests.values()),
        "methods": {side.name: side.tally.summary() for side in sides},
        "caveats": warnings,
        "voting": voting,
    }
    if fail_if_worse:
        summary["worse"] = [pair["b"] for pair in pairs if pair["joint_ci"][1] < 0]
    if html is not None:
        settings = {side.name: side.settings for side in sides}
        try:
            write_report(Path(html), summary, pairs=pairs, settings=settings, errors=[])
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot write {html}: {error}. Check --html.") from None
    return summary | {"pairs": pairs}
