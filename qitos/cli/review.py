"""Putting a run's questions to the person at the terminal, and `qitos review`."""

import select
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

from qitos.core.errors import QitosError, UsageError
from qitos.core.terminal import printable, say
from qitos.engine import events
from qitos.engine.journal import Entry
from qitos.engine.review import Question, open_questions, purpose_of
from qitos.service.runs import Service
from qitos_orchestrator.live_run import Watch

Answer = Callable[[str, bool, str | None], None]
_ONLY_ADVICE = "A check runs no edit. The answer scores 0, and the model is told what you want."


class _Unanswered(Exception):
    """The input has ended, or the question was answered elsewhere."""


def _read_line(prompt: str, wanted: Callable[[], bool]) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    while wanted():
        if select.select([sys.stdin], [], [], 0.2)[0]:
            if line := sys.stdin.readline():
                return line.strip()
            break
    raise _Unanswered()


def _ask(
    question: Question,
    entries: Iterable[Entry],
    answer: Answer,
    wanted: Callable[[], bool] = lambda: True,
) -> None:
    purpose = purpose_of(question, entries)
    editable, effect = (purpose.editable, f"\n{purpose.effect}") if purpose else (True, "")
    while True:
        say(f"--- {question.topic} to approve ---\n{question.text}\n---{effect}")
        choice = _read_line(f"[a]pprove{', [e]dit' * editable} or [r]eject? ", wanted).lower()
        try:
            if choice in ("a", "approve", "y", "yes"):
                return answer(question.key, True, None)
            if choice in ("r", "reject", "n", "no"):
                return answer(question.key, False, _read_line("Why? (optional) ", wanted))
            edits = editable and choice in ("e", "edit")
            if edits and (edited := click.edit(question.text)) is not None:
                return answer(question.key, True, edited)
        except (QitosError, click.ClickException) as error:
            say(str(error))


@contextmanager
def asking_at_the_terminal(watch: Watch, answer: Answer) -> Iterator[Watch]:
    """Adds to `watch` a prompt for each question, for as long as nobody else answers it."""
    entries: list[Entry] = []
    ended = threading.Event()

    def is_open(question: Question) -> bool:
        return not ended.is_set() and question in open_questions(entries)

    def prompt() -> None:
        asked: set[Question] = set()
        while not ended.wait(0.1):
            for question in [one for one in open_questions(entries) if one not in asked][:1]:
                asked.add(question)
                try:
                    _ask(question, entries, answer, partial(is_open, question))
                except _Unanswered:
                    say("")

    def watch_too(entry: Entry) -> None:
        watch(entry)
        if isinstance(entry.event, events.Question | events.Purpose | events.Verdict):
            entries.append(entry)

    threading.Thread(target=prompt, daemon=True).start()
    try:
        yield watch_too
    finally:
        ended.set()


def review(
    run_id: str,
    approve: bool = False,
    edit: str | None = None,
    reject: str | None = None,
    **flags: Any,
) -> int:
    if (answers := approve + (edit is not None) + (reject is not None)) > 1:
        raise UsageError("Give only one of --approve, --edit and --reject.")
    with Service.at(flags) as service:
        run = service.find(run_id)
        questions = service.require_questions(run)
        answer, entries = partial(service.review, run), run.entries()
        purpose = purpose_of(questions[0], entries)
        if answers:
            answer(questions[0].key, reject is None, reject if edit is None else _read_edit(edit))
            said = f"{'Approved' if reject is None else 'Rejected'} the {questions[0].topic}."
            say(_ONLY_ADVICE if edit is not None and purpose and not purpose.editable else said)
        elif sys.stdin.isatty():
            try:
                for question in questions:
                    _ask(question, entries, answer)
            except _Unanswered:
                return 1
        else:
            print(printable(questions[0].text))
            edits = "" if purpose and not purpose.editable else ", --edit FILE"
            advice = f"Answer this {questions[0].topic} with --approve{edits} or --reject REASON."
            say(f"{purpose.effect} {advice}" if purpose else advice)
    return 0


def _read_edit(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Give a UTF-8 text file.") from None
