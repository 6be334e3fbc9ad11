"""The evaluations that this history knows, read from their folders, also while they run."""

import json
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.terminal import one_line
from qitos.core.text import as_text, counted, money
from qitos_orchestrator.evaluation.comparison import Side, compare_all, stands
from qitos_orchestrator.evaluation.folder import (
    MANIFEST,
    RESULTS,
    SUMMARY,
    TASKS,
    Folder,
    Manifest,
    Registration,
    Row,
    registered,
    registration,
)
from qitos_orchestrator.evaluation.groups import Groups, grouped
from qitos_orchestrator.evaluation.report import cause_of, common_errors
from qitos_orchestrator.evaluation.summary import summarise
from qitos_orchestrator.evaluation.tally import Tally, is_out_of_budget, outcome_of
from qitos_orchestrator.evaluation.voting import voting_verdict

_SHOWN = 300
_UNKNOWN = (
    "There is no such evaluation. If its folder has moved, run its `qitos eval` command again "
    "with the new --out."
)
_GO_ON = "Run its `qitos eval` command again. No finished call is paid for again."


class UnknownEvaluation(UsageError):
    code = "unknown_evaluation"


@dataclass(frozen=True)
class Version:
    """A folder as it is now. What is read from it can be kept for as long as this stays equal."""

    path: Path
    stamps: tuple[int, ...]
    group_by: tuple[str, ...]


@dataclass(frozen=True)
class Read:
    summary: dict[str, Any]
    samples: list[Row]
    """In the data set's order, with long texts cut."""


def _columns(known: Registration) -> list[str]:
    if known.group_by is None:
        with suppress(OSError, ValueError, LookupError, StopIteration):
            arms = json.loads((known.folder / SUMMARY).read_bytes())["methods"]
            return list(next(iter(arms.values()))["groups"])
    return known.group_by or []


def _known(home: Path, name: str) -> Registration:
    if known := registration(home, name):
        return known
    raise UnknownEvaluation(_UNKNOWN)


def _opened(known: Registration, name: str) -> tuple[Version, Manifest]:
    manifest = Folder(known.folder).manifest()
    if not manifest or manifest.id != name:
        raise UnknownEvaluation(_UNKNOWN)
    paths = [known.folder / name for name in (MANIFEST, TASKS, RESULTS)]
    found = [path.stat() for path in paths if path.exists()]
    stamps = tuple(number for one in found for number in (one.st_mtime_ns, one.st_size))
    return Version(known.folder, stamps, tuple(_columns(known))), manifest


def version_of(home: Path, name: str) -> Version:
    return _opened(_known(home, name), name)[0]


def _cut(value: Any) -> str | None:
    return None if value is None else as_text(value)[:_SHOWN]


def outcomes(row: Row) -> Row:
    return {"outcome": outcome_of(row), "out_of_budget": is_out_of_budget(row)}


def _brief(row: Row) -> Row:
    kept = {name: row[name] for name in ("method", "repeat", "score", "usage")}
    kept |= {name: _cut(row.get(name)) for name in ("answer", "extracted", "target")}
    kept["error"] = row["error"] and one_line(row["error"], _SHOWN)  # As `cause_of` cuts it.
    if row["answer"] is not None and not row.get("extracted"):  # Answers differ in their ends.
        whole = as_text(row["answer"])
        kept["ending"] = whole if len(whole) <= _SHOWN // 2 else f"…{whole[-_SHOWN // 2 :]}"
    cause = row["error"] and cause_of(row["error"])
    return kept | outcomes(row) | {"id": str(row["id"]), "cause": cause}


def _with_verdicts(summary: dict[str, Any], sides: list[Side], samples: list[Row]) -> Any:
    pairs = [pair | {"stands": stands(pair)} for pair in compare_all(sides, 0)]
    for name, found in (summary["voting"] or {}).get("methods", {}).items():
        found["words"] = voting_verdict(name, found)
    errors = [
        {"method": method, "message": message, "cause": cause_of(message), "count": count}
        for (method, message), count in common_errors(samples)
    ]
    return summary | {"pairs": pairs, "errors": errors}


@lru_cache(maxsize=2)
def read(version: Version) -> Read:
    folder = Folder(version.path)
    manifest = folder.manifest() or Manifest()
    with closing(folder.tasks()) as tasks:
        tallies = {name: Tally(len(tasks), manifest.repeats) for name in manifest.methods}
        inputs = [task.input[:_SHOWN] for task in tasks]
        samples = []
        for row in folder.rows():
            position, tally = tasks.position(row["id"]), tallies.get(row["method"])
            if position is None or tally is None or row["repeat"] >= manifest.repeats:
                continue
            if not tally.has(position, row["repeat"]):
                tally.add(position, row)
                samples.append(_brief(row) | {"position": position, "input": inputs[position]})
        samples.sort(key=lambda row: (row["position"], row["method"], row["repeat"]))
        groups: Groups = {}
        with suppress(UsageError):  # Another command has changed the tasks since.
            groups = grouped(tasks, version.group_by)
        sides = [Side(name, one, tasks, manifest.methods[name]) for name, one in tallies.items()]
        return Read(_with_verdicts(summarise(manifest, sides, groups), sides, samples), samples)


@lru_cache(maxsize=1000)
def _summary(version: Version) -> dict[str, Any]:
    return read(version).summary


def _situation(known: Registration, manifest: Manifest, pending: int) -> tuple[str, ...]:
    """Its state, and unless all is well the reason and the next step."""
    left = f"with {counted(pending, 'sample')} to do"
    if not pending:
        return ("completed",)
    if known.error:
        return "failed", f"It failed {left}. {known.error}", f"Fix that. {_GO_ON}"
    if known.spent_budget:
        reason = f"It spent its budget of {money(known.spent_budget)}, {left}."
        return "stopped", reason, "Run its command again with a higher `--total-cost-budget`."
    if manifest.cluster:
        reason = f"Orchestrators have its runs, and {pending:,} are not collected yet."
        return "detached", reason, "Run its `qitos eval` command again to collect them."
    return "stopped", f"Its command has ended, {left}.", _GO_ON


def _described(known: Registration, name: str) -> dict[str, Any]:
    # Asked first, or one that finishes just now would seem to have stopped short.
    is_running = Folder(known.folder).is_worked_on
    version, manifest = _opened(known, name)
    summary = _summary(version)
    pending = sum(arm["pending"] for arm in summary["methods"].values())
    told = ("running",) if is_running else _situation(known, manifest, pending)
    situation = dict(zip(("state", "reason", "advice"), told, strict=False))
    about = {"id": name, "name": known.folder.name, "created": manifest.created}
    return about | summary | {"situation": situation}


def evaluation(home: Path, name: str) -> dict[str, Any]:
    return _described(_known(home, name), name)


def list_evaluations(home: Path) -> dict[str, Any]:
    """A deleted one is left out. A damaged one says why, and hides no other."""
    found = []
    for name, known in registered(home).items():
        try:
            found.append(_described(known, name) | {"pairs": None, "errors": None, "voting": None})
        except UnknownEvaluation:
            continue
        except (UsageError, OSError) as error:
            found.append({"id": name, "name": known.folder.name, "created": 0, "error": str(error)})
    return {"evaluations": sorted(found, key=lambda one: -one["created"])}
