"""Around any method: the conversation so far goes into its task, and its answer gets a type."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from qitos.core.errors import BudgetExceeded, InvalidAnswer, MalformedReply, TruncatedReply
from qitos.core.model import ModelRequest
from qitos.core.output import Output
from qitos.core.text import as_text, shorten
from qitos.engine.asking import PROMPTS
from qitos.engine.journal import jsonable
from qitos.engine.result import EngineResult
from qitos.engine.runtime import Runtime, activated

StateT = TypeVar("StateT")
OUTPUT_ROLE = "output"
_TRIES = 3
_TASK_CHARACTERS = 8000


class Turn(BaseModel):
    """One message of the conversation before a run's task."""

    role: Literal["system", "user", "assistant"]
    text: str
    changed: list[str] = []
    """The files that an answer came with."""


def answered(
    runtime: Runtime,
    method: Callable[[str], EngineResult[StateT]],
    task: str,
    output: Output | None,
    conversation: Sequence[Turn] = (),
) -> EngineResult[StateT]:
    """The result of `method`. With `output`, its answer is JSON data that fits, or else None."""
    if not (output or conversation):
        return method(task)
    with activated(runtime):
        if conversation:
            task = PROMPTS.render("conversation", turns=conversation, task=task)
        asked = PROMPTS.render("typed", task=task, schema=output.text) if output else task
    result = method(asked)
    if output:
        with activated(runtime):
            result = _typed(runtime, task, result, output)
    return result if runtime.path else replace(result, usage=runtime.session.journal.spent())


def _typed(
    runtime: Runtime, task: str, result: EngineResult[StateT], output: Output
) -> EngineResult[StateT]:
    given, unanswered = jsonable(result.answer), replace(result, answer=None)
    try:
        if given is None:
            raise MalformedReply("The method gave none.")
        try:
            return replace(result, answer=output.read(given))
        except MalformedReply as problem:
            # A model that is told why there is no answer would make one up.
            if result.stop_reason in ("blocked", "truncated") or not runtime.models.all():
                raise
            return replace(result, answer=_rewritten(runtime, task, given, problem, output))
    except BudgetExceeded as error:
        if runtime.path:
            raise
        spent = f"{error.details['budget']}_budget"
        unanswered = replace(unanswered, status="incomplete", stop_reason=spent)
        message = f"The answer does not fit the schema yet. {error}"
    except (MalformedReply, TruncatedReply) as error:
        message = f"The answer does not fit the schema. {error}"
    text = "" if given is None else as_text(given)
    if unanswered.status == "completed":
        failure = InvalidAnswer(message, text=text)
        failure.result = None if runtime.path else unanswered
        raise failure
    runtime.warn(f"{message} It was: {shorten(text, 400)}" if text else message)
    return unanswered


def _rewritten(
    runtime: Runtime, task: str, answer: Any, problem: MalformedReply, output: Output
) -> Any:
    values = {"task": shorten(task, _TASK_CHARACTERS), "answer": as_text(answer)}
    prompt = PROMPTS.render("retype", **values, problem=problem, schema=output.text)
    # Providers enforce only the schema of an object.
    schema = output.json_schema if output.is_object else None
    request = ModelRequest(OUTPUT_ROLE, [{"role": "user", "content": prompt}], schema=schema)
    models = runtime.models
    # An agent may have models for its own roles only.
    model = None if models.default or OUTPUT_ROLE in models.roles else models.all()[0]
    return runtime.ask_until(request, lambda reply: output.read(reply.text), _TRIES, model)
