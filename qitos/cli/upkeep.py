"""`qitos usage`, `delete` and `prune`."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from qitos.cli.inspect_runs import print_table
from qitos.core.limits import MIB
from qitos.core.terminal import one_line, say
from qitos.core.text import counted
from qitos.service import cleanup
from qitos.service.cleanup import Cleanup
from qitos.service.runs import Service
from qitos.service.spending import spending

_COUNTS = {
    "RUNS": "runs",
    "CALLS": "calls",
    "INPUT": "input_tokens",
    "CACHED": "cached_tokens",
    "OUTPUT": "output_tokens",
    "REASONING": "reasoning_tokens",
}


def _row(name: str, total: dict[str, Any]) -> list[str]:
    cost = f"{total['known_cost']:,.4f}"
    if total["cost"] is None:
        cost = f"over {cost}" if total["known_cost"] else "unknown"
    return [one_line(name, 60), *(f"{total[field]:,}" for field in _COUNTS.values()), cost]


def usage(
    by: str | None = None,
    since: str | None = None,
    tags: Sequence[str] = (),
    as_json: bool = False,
    **flags: Any,
) -> int:
    with Service.at(flags) as service:
        spent = spending(service, by, since, tags)
        places = " and ".join(service.places)
    if as_json:
        print(json.dumps(spent))
        return 0
    say(f"From {places}.")
    rows = [_row(*group) for group in [*spent["groups"].items(), ("total", spent["total"])]]
    print_table([[one_line(spent["by"] or "").upper(), *_COUNTS, "COST"], *rows])
    if spent["total"]["cost"] is None:
        say("Some calls have no price. For later ones, give their model a `price`.")
    if spent["total"]["estimated"]:
        say("Some tokens are estimates, since their endpoint reported none.")
    return 0


def delete(runs: Sequence[str], as_json: bool = False, **flags: Any) -> int:
    with Service.at(flags) as service:
        done = cleanup.delete(service, runs)
    _report(done, "Deleted", as_json)
    return 1 if done.kept else 0


def prune(
    older_than: str,
    dry_run: bool = False,
    tags: Sequence[str] = (),
    as_json: bool = False,
    **flags: Any,
) -> int:
    with Service.at(flags) as service:
        done = cleanup.prune(service, older_than, tags, dry_run)
    _report(done, "Would delete" if dry_run else "Deleted", as_json)
    return 0


def _report(done: Cleanup, verb: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps(vars(done)))
    elif done.deleted:
        print("\n".join(done.deleted), flush=True)
    freed = done.freed_bytes / MIB
    shrunk = f" History is {freed:,.1f} MiB smaller." if done.deleted and freed >= 0.05 else ""
    say(f"{verb} {counted(len(done.deleted), 'run')}.{shrunk}")
    alike = defaultdict(list)
    for run_id, reason in done.kept.items():
        alike[reason].append(run_id)
    for reason, ids in alike.items():
        others = f" and {counted(len(ids) - 1, 'other run')}" if ids[1:] else ""
        say(f"Kept {ids[0]}{others}: {reason}")
    if done.shared_files:
        say(f"Kept {counted(done.shared_files, 'file')} that other runs hold too, such as forks.")
    if done.remark:
        say(done.remark)
