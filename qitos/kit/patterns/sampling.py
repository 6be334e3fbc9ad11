"""Drawing several answers at once, as jobs, and going on without those that fail."""

from collections.abc import Sequence
from typing import Any

from qitos.core.errors import BudgetExceeded, MalformedReply, QitosError
from qitos.core.messages import Message, message_of
from qitos.core.model import ModelRequest, Reply
from qitos.core.text import plain_answer
from qitos.engine.fan_out import LeftBehind
from qitos.engine.jobs import Job, job
from qitos.engine.runtime import runtime
from qitos.kit.acting import sampling_temperature

Row = dict[str, Any]


def ask_text(
    role: str, prompt: str | Message, system: str | None, temperature: float | None, index: int = 0
) -> str:
    """One call for free text, where an empty reply is a failure."""

    def read(reply: Reply) -> str:
        if text := plain_answer(reply.text):
            return text
        raise MalformedReply("It was empty.")

    opening = [{"role": "system", "content": system}] if system else []
    messages = [*opening, message_of("user", prompt) if isinstance(prompt, str) else prompt]
    request, current = ModelRequest(role, messages, temperature=temperature), runtime()
    return current.ask_until(request, read, 1, current.models.pick(role, index))


@job(name="sample")
def sample(
    index: int, role: str, prompt: str | Message, system: str | None, temperature: float | None
) -> Row:
    return {"index": index, "content": ask_text(role, prompt, system, temperature, index)}


def temperatures(role: str, chosen: float | None, count: int) -> list[float | None]:
    """For each of `count` samples, which take the role's models in turn."""
    models = min(count, len(runtime().models.serving(role)))
    each = [sampling_temperature(role, chosen, index) for index in range(models)]
    return [each[index % models] for index in range(count)]


def fill(rows: Sequence[Row], jobs: Sequence[Job], quorum: int | None = None) -> None:
    """Run a job for each row, and add to the row its value or its `error`. All failing is an error.

    A job's value holds its `index`, so that what was paid for is kept when a budget ends the run.
    """
    current = runtime()
    try:
        results = current.fan_out(jobs, quorum=quorum)
    except BudgetExceeded as error:
        for value in error.finished:
            rows[value.pop("index")].update(value)
        error.finished = []
        raise
    errors = [result.error for result in results if result.error]
    if len(errors) == len(jobs):
        if len(errors) == 1:
            raise errors[0]
        message = f"All {len(jobs)} jobs failed, {jobs[0].label} with: {errors[0]}"
        raise QitosError.from_json(errors[0].to_json() | {"message": message})
    for row, made, result in zip(rows, jobs, results, strict=True):
        if result.error is None:
            del result.value["index"]
            row.update(result.value)
            continue
        row["error"] = str(result.error)
        if not isinstance(result.error, LeftBehind):
            current.warn(f"Going on without {made.label}. {result.error}")
