"""Journal and replay for one line of execution: a run, a job or a tool call."""

import time
from collections.abc import Callable
from typing import Any

from qitos.core.errors import QitosError
from qitos.engine.journal import Entry, fingerprint, jsonable
from qitos.engine.review import AwaitingPerson, Question, Topic, Verdict
from qitos.engine.session import Session
from qitos.engine.standing import Standing


class _Overtaken(BaseException):
    """Not an `Exception`, so that it passes through a model's own handlers."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry


class Scope:
    """Numbers its calls in order, so it belongs to one thread."""

    def __init__(self, session: Session, path: str = "", standing: Standing | None = None) -> None:
        self.session = session
        self.path = path
        self.calls = 0
        self.standing = standing or {}
        self._unconfirmed: list[Entry] = []

    def path_of(self, number: int) -> str:
        return f"{self.path}.{number}" if self.path else str(number)

    def next_path(self) -> str:
        self.confirm_failures()
        self.calls += 1
        return self.path_of(self.calls)

    def key_for(self, path: str, name: str, given: str) -> str:
        """The key for an input whose hash is `given`, or that of the work which stands there."""
        key = f"{path}#{given}"
        done = self.standing.get(path)
        if done and done[0] in (name, ""):
            return key if self.session.journal.get(key) else done[1]
        # From here on the run goes its own way, so what once came later no longer fits.
        self.standing = {}
        if done:
            message = f"Call {path} was a {done[0]} and is now a {name}, so it runs afresh."
            self.emit("changed", message=message)
        return key

    def defer_failure(self, key: str, error: QitosError) -> None:
        """Hold a failure back from the journal until the code has shown that it goes past it.

        One that it went past must replay, or a resumed run would take another way and pay
        again. One that ended the run must not, or resuming could never help.
        """
        self._unconfirmed.append(Entry(key, "failure", {"error": error.to_json()}))

    def confirm_failures(self) -> None:
        while self._unconfirmed:
            self.session.journal.put(self._unconfirmed.pop(0))

    def once(
        self, key: str, kind: str, perform: Callable[[], dict[str, Any]]
    ) -> tuple[Entry, bool]:
        """The entry under `key`, made by `perform` if there is none, and whether it was there."""
        entry = self.session.journal.get(key)
        replayed = entry is not None
        if entry is None:
            self.session.cancel.check()
            started = time.time()
            try:
                data = perform()
            except _Overtaken as overtaken:
                entry = overtaken.entry
            except QitosError as error:
                if not error.ends_run:
                    self.defer_failure(key, error)
                raise
            else:
                data |= {"started": started, "process": self.session.process}
                entry = self.session.journal.put(Entry(key, kind, data))
        if entry.kind == "failure":
            raise QitosError.from_json(entry.data["error"])
        return entry, replayed

    def look_again(self, key: str) -> None:
        """From within `once`, after a wait: end `perform` if the entry has been made meanwhile.

        A paused process that lost this job may have woken, and stored the reply that it held.
        """
        if entry := self.session.journal.get(key):
            raise _Overtaken(entry)

    def review(self, topic: Topic, text: str) -> Verdict:
        """A person's verdict, if the run asks for one on this topic. Otherwise it is approved."""
        session = self.session
        # It takes no number, so that calls keep their keys whether or not a run is reviewed.
        key = f"{self.path}#answer-{fingerprint([self.calls, topic, text])}"
        answer = session.journal.get(key)
        if answer is None:
            if topic not in session.review:
                return Verdict(True, text)
            self.confirm_failures()
            session.journal.put(Question(key, topic, text).entry)
            if session.await_answer is None:
                raise AwaitingPerson()
            answer = session.await_answer(key)
        return Verdict(**answer.data)

    def emit(self, kind: str, /, **data: Any) -> None:
        """Record an event for progress and history. A replay does not repeat it."""
        plain = jsonable(data)
        key = f"{self.path}#{kind}-{fingerprint([self.calls, plain])}"
        self.session.journal.note(Entry(key, kind, plain))
