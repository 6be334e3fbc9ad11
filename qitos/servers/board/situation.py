"""Where a run stands, why, and what a person can do next. A record's status says less."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from qitos.cluster import Cluster
from qitos.cluster.queues import RUNS_LANE
from qitos.cluster.records import RunRecord
from qitos.cluster.runs import UnknownRun
from qitos.core.text import counted, money
from qitos.engine.review import open_questions
from qitos.service.drivers import COMMAND
from qitos_orchestrator.archive import Found
from qitos_orchestrator.deletions import evaluation_of
from qitos_orchestrator.evaluation.folder import Folder, registration
from qitos_orchestrator.locks import is_held, run_lock

Driver = Literal["alive", "awaited", "none", "unknown"]
"""It is `awaited` in the orchestrators' queue, and `unknown` without its cluster."""
_NOT_PAID_AGAIN = "No finished call is paid for again."
_RAISED_BY_RESUMING = ("max_steps", "token_budget", "cost_budget", "time_budget", "truncated")


def driver_of(run: Found) -> Driver:
    record, stored, home = run.record, run.stored, run.archive.history.home
    if record.ended and record.status != "cancelled":  # That one's may still be winding down.
        return "none"
    is_leased = run.cluster and run.redis and run.cluster.runs.is_driven(record.run_id)
    if is_leased or is_held(run_lock(home, record.run_id)):
        return "alive"
    if record.ended:
        return "none"
    if run.cluster and run.redis:
        return "awaited" if run.cluster.jobs.with_orchestrators([record.nonce])[0] else "none"
    if (name := evaluation_of(record)) and (known := registration(home, name)):
        return "alive" if Folder(known.folder).is_worked_on else "none"
    if not (stored and stored.origin):  # An orchestrator or a Python program keeps this history.
        return "none" if run.cluster else "unknown"
    is_elsewhere = stored.cluster_url and not stored.driver.startswith(COMMAND)
    return "unknown" if is_elsewhere and not run.cluster else "none"


def state_of(run: Found, driver: Driver) -> str:
    """Its status, or `interrupted`."""
    status = run.record.status
    if run.record.ended or driver in ("alive", "unknown"):
        return status
    if status == "waiting" and open_questions(run.entries()):
        return status
    return "queued" if driver == "awaited" else "interrupted"


def states_of(
    cluster: Cluster | None, records: Sequence[RunRecord], find: Callable[[str], Found]
) -> dict[str, str]:
    """By nonce. Hundreds may be with the orchestrators, so those are asked about at once."""
    states: dict[str, str] = {one.nonce: one.status for one in records}
    unsure = [one for one in records if not one.ended]
    if cluster:
        detached = cluster.jobs.with_orchestrators(one.nonce for one in unsure)
        unsure = [one for one, is_so in zip(unsure, detached, strict=True) if not is_so]
    for record in unsure:
        with suppress(UnknownRun):  # It has just been deleted.
            if (run := find(record.run_id)).record.nonce == record.nonce:
                states[record.nonce] = state_of(run, driver_of(run))
    return states


def reason_for(record: RunRecord) -> str | None:
    """Why it ended short of an answer that its method accepts."""
    if record.error:
        return str(record.error["message"])
    if record.status == "cancelled":
        return "Someone stopped it."
    if record.status != "incomplete":
        return None
    budget, steps = record.spec.budget, record.spec.budget.max_steps
    return {
        "critic_stop": "Its critic gave up before an answer was good enough.",
        "blocked": "It reported that the task cannot be done with what it has.",
        "truncated": "A reply was cut off at the model's limit of tokens.",
        "max_steps": f"It used up its {counted(steps, 'step') if steps else 'steps'}.",
        "token_budget": f"It spent its budget of {budget.max_tokens or 0:,} tokens.",
        "cost_budget": f"It spent its budget of {money(budget.max_cost or 0)}.",
        "time_budget": f"It used up its {budget.max_seconds or 0:g} seconds.",
    }.get(str(record.stop_reason), f"It stopped early: {record.stop_reason}.")


def _explained(run: Found, state: str, driver: Driver) -> tuple[str | None, str | None]:
    """The reason, and the next step. Backticks mark a command."""
    record = run.record
    if driver == "unknown":
        return "This is how history last saw it. Only its cluster knows whether it goes on.", (
            "Start the board with `--redis`, and see that Redis answers."
        )
    if state == "queued":
        is_served = run.cluster and run.cluster.pools.workers_on(RUNS_LANE)
        start = "None is running. Start one with `qitos orchestrator`."
        return "It waits for an orchestrator.", None if is_served else start
    if state == "waiting" and driver == "none":
        return "It waits for your answer, and the process that drove it has gone.", (
            "Answer below, and then resume it."
        )
    if state == "interrupted":
        return "The process that drove it has gone.", f"Resume it. {_NOT_PAID_AGAIN}"
    if state in ("failed", "cancelled"):
        first = "Once that is fixed, resume it." if record.error else "Resume it to go on."
        return reason_for(record), f"{first} {_NOT_PAID_AGAIN}"
    if state == "incomplete" and record.stop_reason in _RAISED_BY_RESUMING:
        return reason_for(record), f"Resume it with a higher limit. {_NOT_PAID_AGAIN}"
    if state == "incomplete":
        return reason_for(record), "Follow up with a hint, or fork it before the step that failed."
    return None, None


def situation(run: Found, driver: Driver) -> dict[str, Any]:
    record, spec, state = run.record, run.record.spec, state_of(run, driver)
    reason, advice = _explained(run, state, driver)
    is_over = state == "completed" or (
        state == "incomplete" and record.stop_reason not in _RAISED_BY_RESUMING
    )
    possible = {
        "stop": driver != "unknown" and not (record.ended or spec.bulk),
        "resume": driver == "none" and not (is_over or spec.bulk or spec.in_python),
        "fork": not spec.in_python,
        "follow-up": record.has_result and not spec.in_python,
    }
    if advice and spec.bulk:
        again = "with `--retry-errors` " if record.error else ""
        advice = None if record.has_result else f"Run its `qitos eval` command {again}again."
    elif advice and spec.in_python and driver == "none":
        advice = "Only the Python program that started it can go on with it, by its `run_id`."
    actions = [name for name in possible if possible[name]]
    told = {"state": state, "reason": reason, "advice": advice}
    is_driven = driver == "alive" or (driver == "unknown" and state == "running")
    return told | {"actions": actions, "is_driven": is_driven}
