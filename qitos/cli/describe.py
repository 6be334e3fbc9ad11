"""A run's entries and totals, in words."""

from typing import Any

from qitos.core.terminal import one_line
from qitos.core.text import as_text, counted, money
from qitos.core.usage import Usage
from qitos.engine import events
from qitos.engine.journal import Entry

_TEXT_FIELDS = ("report", "content", "answer", "feedback", "output", "stop_reason")


def describe_usage(usage: Usage) -> str:
    about = "~" if usage.estimated else ""
    cost = "unknown" if usage.cost is None else money(usage.cost)
    kinds = {
        "cached": usage.cached_tokens,
        "written to cache": usage.cache_write_tokens,
        "reasoning": usage.reasoning_tokens,
    }
    parts = ", ".join(f"{tokens:,} {kind}" for kind, tokens in kinds.items() if tokens)
    tokens = f"{about}{usage.tokens:,} tokens" + (f" ({parts})" if parts else "")
    return f"{counted(usage.calls, 'call')}, {tokens}, cost {cost}"


def _report(value: Any) -> str:
    said = [value.get(key) for key in _TEXT_FIELDS] if isinstance(value, dict) else []
    return as_text(next(filter(None, said), value))


def _lines(event: events.JournalEvent) -> list[str]:
    match event:
        case events.Planned(steps=steps):
            return ["plan:", *(f"  {n}. {one_line(step)}" for n, step in enumerate(steps, 1))]
        case events.Ledger(is_request_satisfied=False, assignments=given):
            return [one_line(f"to {one['specialist']}: {one['instruction']}") for one in given]
        case events.JobDone():
            return [one_line(f"{event.label}: {_report(event.value)}")]
        case events.Tool(failure=failure):
            outcome = as_text(event.value) if failure is None else f"failed: {failure}"
            return [f"  {one_line(event.call, 70)} -> {one_line(outcome, 110)}"]
        case events.Step(verdict={"action": action, "reason": reason}) if reason:
            return [one_line(f"step {event.step}, {action}: {reason}")]
        case events.Warned():
            return [f"warning: {one_line(event.message, 600)}"]
        case events.Notice():
            return [one_line(event.message, 600)]
        case events.Question():
            return [f"a person must approve this {event.topic}: see `qitos review`"]
        case events.Verdict():
            return ["approved" if event.approved else "rejected"]
        case events.JobError():
            return [one_line(f"a job failed: {event.error['message']}", 600)]
        case events.JobRecovered():
            return [one_line(f"{event.label} lost its worker, and goes on elsewhere")]
    return []


def describe(entry: Entry) -> list[str]:
    """The lines that a person following the run should see. Most entries have none."""
    try:
        return _lines(entry.event)
    except (LookupError, TypeError):  # A user's event from qitos 0.1 may have our field names.
        return []
