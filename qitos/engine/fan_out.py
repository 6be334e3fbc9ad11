"""Submitting jobs together and collecting their results in the order of submission."""

import queue
from collections.abc import Sequence

from qitos.core.errors import QitosError
from qitos.engine import events, keys
from qitos.engine.jobs import JobResult
from qitos.engine.journal import Entry, fingerprint, jsonable
from qitos.engine.scope import Scope
from qitos.engine.session import Dispatcher, Ticket
from qitos.engine.workspace import Workspace

Outcome = events.JournalEvent | QitosError


class _Collector:
    def __init__(self, scope: Scope, tickets: Sequence[Ticket]) -> None:
        self.scope = scope
        self.tickets = list({ticket.key: ticket for ticket in tickets}.values())  # Reused jobs.
        journal = scope.session.journal
        self.entries = {one.key: entry for one in tickets if (entry := journal.get(one.key))}
        self.outcomes: dict[str, Outcome] = {key: one.event for key, one in self.entries.items()}

    def succeeded(self) -> int:
        return sum(isinstance(one, events.JobDone) for one in self.outcomes.values())

    def collect(self, local: Dispatcher, quorum: int | None) -> None:
        session = self.scope.session
        missing = [ticket for ticket in self.tickets if ticket.key not in self.outcomes]
        enough = quorum or len(self.tickets)
        if not missing or self.succeeded() >= enough:
            return
        session.cancel.check()
        arrived: queue.SimpleQueue[tuple[Ticket, Entry | BaseException] | None] = (
            queue.SimpleQueue()
        )
        for dispatcher in {local, session.dispatcher or local}:
            batch = [
                ticket
                for ticket in missing
                if dispatcher is (local if ticket.lane == "driver" else session.dispatcher or local)
            ]
            if batch:
                dispatcher.submit(batch, lambda ticket, outcome: arrived.put((ticket, outcome)))
        with session.cancel.on_cancel(lambda: arrived.put(None)):
            while len(self.outcomes) < len(self.tickets) and self.succeeded() < enough:
                if (item := arrived.get()) is None:
                    session.cancel.check()
                elif isinstance(item[1], Entry):
                    self.entries.setdefault(item[0].key, item[1])
                    self.outcomes.setdefault(item[0].key, item[1].event)
                elif isinstance(item[1], QitosError):
                    self.outcomes.setdefault(item[0].key, item[1])
                else:
                    raise item[1]
        # Raise only after the other jobs have ended, so that their open calls are not wasted.
        for ticket in self.tickets:
            outcome = self.outcomes.get(ticket.key)
            if isinstance(outcome, QitosError) and outcome.ends_run:
                raise outcome

    def result(self, ticket: Ticket) -> JobResult:
        journal = self.scope.session.journal
        outcome = self.outcomes[ticket.key]
        if isinstance(outcome, events.JobDone):
            value = jsonable(outcome.value)  # A copy, so that the caller cannot change the journal.
            return JobResult(value, Workspace(journal, outcome.files))
        error = (
            QitosError.from_json(outcome.error) if isinstance(outcome, events.Failed) else outcome
        )
        assert isinstance(error, QitosError)
        return JobResult(None, Workspace(journal, ticket.files), error)


class LeftBehind(QitosError):
    """The job was not among those that made the quorum."""

    code = "left_behind"


def gather_results(
    scope: Scope, path: str, tickets: Sequence[Ticket], local: Dispatcher, quorum: int | None
) -> list[JobResult]:
    journal = scope.session.journal
    collector = _Collector(scope, tickets)
    # Timing decides who makes a quorum, so the journal must remember it.
    quorum_key = keys.for_result(path, fingerprint([quorum, [ticket.key for ticket in tickets]]))
    decided = journal.get(quorum_key) if quorum else None
    if decided is None:
        try:
            collector.collect(local, quorum)
        except QitosError as error:
            done = [collector.result(one) for one in tickets if one.key in collector.outcomes]
            error.finished = [result.value for result in done if not result.error]
            raise
        if quorum and collector.succeeded() >= quorum:
            arrived = {t.key: collector.result(t) for t in tickets if t.key in collector.outcomes}
            made = [key for key, result in arrived.items() if not result.error]
            failed = {key: one.error.to_json() for key, one in arrived.items() if one.error}
            decided = journal.put(Entry.of(quorum_key, events.Quorum(keys=made, failed=failed)))
    if decided and isinstance(decision := decided.event, events.Quorum):
        late = LeftBehind("The quorum was made without this job.")
        for ticket in tickets:
            entry = journal.get(ticket.key) if ticket.key in decision.keys else None
            collector.outcomes[ticket.key] = entry.event if entry else late
        for key, described in decision.failed.items():
            collector.outcomes[key] = QitosError.from_json(described)
    else:
        for key, outcome in collector.outcomes.items():
            if isinstance(outcome, QitosError):
                scope.defer_failure(key, outcome)
    scope.sharing.saw(*collector.entries.values())
    return [collector.result(ticket) for ticket in tickets]
