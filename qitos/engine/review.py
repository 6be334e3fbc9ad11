"""Asking a person to approve a plan or a piece of code. Question and answer are both journaled."""

from collections.abc import Iterable
from typing import Any

from qitos.core.errors import Halt
from qitos.engine import events, keys
from qitos.engine.events import Topic as Topic
from qitos.engine.events import Verdict as Verdict
from qitos.engine.journal import Entry


class AwaitingPerson(Halt):
    """Ends a worker's job, which is enqueued again once its question has an answer."""


class Question(events.Question):
    """A plan or a piece of code that waits for approval."""

    @property
    def entry(self) -> Entry:
        return Entry.of(keys.beside(self.key, self.kind), self)


def purpose_entry(question: str, fields: dict[str, Any]) -> Entry:
    purpose = events.Purpose(question=question, **fields)
    return Entry.of(keys.beside(question, purpose.kind), purpose)


def purpose_of(question: Question, entries: Iterable[Entry]) -> events.Purpose | None:
    known = (one.event for one in entries if isinstance(one.event, events.Purpose))
    return next((one for one in known if one.question == question.key), None)


def open_questions(entries: Iterable[Entry]) -> list[Question]:
    found = {entry.key: entry.event for entry in entries}
    asked = [one for one in found.values() if isinstance(one, events.Question)]
    return [Question(**vars(one)) for one in asked if one.key not in found]
