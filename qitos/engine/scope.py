"""Journal and replay for one line of execution: a run, a job or a tool call."""

import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from qitos.core import clock
from qitos.core.errors import QitosError
from qitos.core.resources import raise_shortage
from qitos.core.text import shorten
from qitos.engine import events, failures, keys
from qitos.engine.call_hash import CallHasher
from qitos.engine.journal import Entry, fingerprint, jsonable
from qitos.engine.review import AwaitingPerson, Question, Topic, Verdict, purpose_entry
from qitos.engine.session import Session
from qitos.engine.sharing import Writer
from qitos.engine.standing import Standing
from qitos.engine.streaming import OpenCall

T = TypeVar("T")
ResultT = TypeVar("ResultT", bound=events.Result)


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
        self.hash_of_call = CallHasher()
        self.sharing = Writer(session.journal.get)
        self._key = ""
        """Of the tool call, record or job that this is the scope of."""
        self._unconfirmed: list[Entry] = []

    def next_path(self) -> str:
        self.confirm_failures()
        self.calls += 1
        return keys.child(self.path, self.calls)

    def key_for(self, path: str, name: str, given: str, call: str | None = None) -> str:
        """The key for an input whose hash is `given`, or that of the standing work at `path`."""
        key, journal = keys.for_result(path, given), self.session.journal
        done = self.standing.get(path)
        self.session.past.meet(path)
        if done and done[0] in (name, ""):
            return key if journal.get(key) else done[1]
        # The run now differs from the stored one, so later standing work no longer applies.
        self.standing = {}
        key = self.session.past.key_for(journal, path, name, given, call)
        if done:
            message = f"Call {path} was a {done[0]} and is now a {name}, so it runs afresh."
            changed = events.Changed(message=message)
            journal.note(Entry.of(keys.for_event(path, changed.kind, given), changed))
        return key

    def defer_failure(self, key: str, error: Exception) -> None:
        """Journal a failure only once the code makes another call, and so has handled it.

        A handled failure must replay, or a resumed run would take another path and pay again.
        One that ended the run must be tried again, or resuming could never help.
        """
        if described := failures.described(error):
            self._unconfirmed.append(Entry.of(key, events.Failed(error=described)))

    def adopt_failures(self, inner: "Scope") -> None:
        """Those that ended `inner` are handled if this scope goes on."""
        self._unconfirmed += inner._unconfirmed

    def confirm_failures(self) -> None:
        while self._unconfirmed:
            self.session.journal.put(self._unconfirmed.pop(0))

    def once(self, key: str, perform: Callable[[], ResultT]) -> tuple[ResultT, bool]:
        """The result under `key`, made by `perform` if there is none, and whether it was there."""
        entry = self.session.journal.get(key)
        replayed = entry is not None
        if entry is None:
            self.session.cancel.check()
            entry = self._perform(key, perform)
        if isinstance(event := entry.event, events.Failed):
            raise failures.raised_again(event.error)
        self.sharing.saw(entry)
        return cast(ResultT, event), replayed

    def _perform(self, key: str, perform: Callable[[], events.Result]) -> Entry:
        started = clock.now()
        self.session.under_way.append(key)
        try:
            try:
                result = perform()
            except _Overtaken as overtaken:
                return overtaken.entry
            except Exception as error:
                raise_shortage(error, users_code=True)
                if not (isinstance(error, QitosError) and error.ends_run):
                    self.defer_failure(key, error)
                raise
            result.started, result.process = started, self.session.process
            return self.put_result(key, result)
        finally:
            self.session.under_way.remove(key)

    def announcing(self, key: str, kind: str, name: str, work: Callable[[], T]) -> T:
        """Do `work`, and tell people that it has begun and if it fails, which no result would."""
        session = self.session
        call = OpenCall(key, kind, name, session.process, clock.now())
        if session.audience:
            session.audience.begin(call)
        try:
            return work()
        except Exception as error:
            named = "" if isinstance(error, QitosError) else f"{type(error).__name__}: "
            said = shorten(f"{named}{error}", 4000)
            failed = events.BrokeOff(
                key=key, name=name, process=call.process, started=call.started, error=said
            )
            own = keys.for_event(keys.path_of(key), failed.kind, time.time_ns())
            session.journal.note(Entry.of(own, failed))
            raise
        finally:
            if session.audience:
                session.audience.end(call)

    def put_result(self, key: str, result: events.Result) -> Entry:
        """Returns whichever is stored under the key."""
        entry, put = self._entry(key, result.kind, vars(result)), self.session.journal.put
        return self.sharing.put(entry, put) if self.session.compact else put(entry)

    def _entry(self, key: str, kind: str, data: dict[str, Any]) -> Entry:
        if not self.session.compact:
            return Entry(key, kind, data)
        # A conversation has many small entries. A job of one short call only needs to be quick.
        return Entry(key, kind, data, pack_from=0 if self.sharing.conversing else 1024)

    def look_again(self, key: str) -> None:
        """Check the journal again just before sending, and end `once` early if the result is there.

        A worker that held this job before us may have woken from a pause and stored its reply.
        """
        if entry := self.session.journal.get(key):
            raise _Overtaken(entry)

    def review(self, topic: Topic, text: str) -> Verdict:
        """A person's verdict, if the run asks for one on this topic. Otherwise it is approved."""
        return self.review_for(None, topic, text)

    def review_for(self, purpose: dict[str, Any] | None, topic: Topic, text: str) -> Verdict:
        """`review`, with the fields of a `Purpose` for the person."""
        session = self.session
        # It takes no number, so that calls keep their keys whether or not a run is reviewed.
        asked = fingerprint([self.calls, topic, text])
        key = keys.for_event(self.path, Verdict.kind, asked)
        answer = session.journal.get(key)
        if answer is None:
            if topic not in session.review:
                return Verdict(approved=True, text=text)
            self.confirm_failures()
            if purpose:
                session.journal.note(purpose_entry(key, purpose))
            session.journal.put(Question(key=key, topic=topic, text=text).entry)
            if session.await_answer is None:
                raise AwaitingPerson()
            with session.cancel.off_the_clock():
                answer = session.await_answer(key)
        return cast(Verdict, answer.event)

    def emit(self, kind: str, /, **data: Any) -> None:
        """Record an event of your own. If qitos uses `kind` too, it is stored as `user.<kind>`."""
        if kind == events.Warned.kind and data.keys() == {"message"}:  # How 0.1 gave warnings.
            self.warn(str(data["message"]))
        else:
            self._note(events.user_kind(kind), data)

    def warn(self, message: str) -> None:
        """Show a warning to whoever follows the run."""
        self.note(events.Warned(message=message))

    def note(self, event: events.JournalEvent) -> None:
        """Record one of qitos's own events."""
        self._note(event.kind, vars(event))

    def _note(self, kind: str, data: dict[str, Any]) -> None:
        plain = jsonable(data)
        # A replay arrives at the same key, so it does not repeat the event.
        key = keys.for_event(self.path, kind, fingerprint([self.calls, plain]))
        self.session.journal.note(self._entry(key, kind, plain))

    def warn_once(self, warning: events.Warned) -> None:
        """Once in the whole run, however many of its calls and jobs give this warning."""
        key = keys.for_result("", fingerprint(warning.message))
        self.session.journal.note(Entry.of(key, warning))
