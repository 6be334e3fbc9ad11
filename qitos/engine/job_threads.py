"""Runs jobs in this process, each on a thread."""

import threading
from collections.abc import Callable, Sequence

from qitos.core.turns import work_for
from qitos.core.watchdog import StartOver, expendable, was_left_behind
from qitos.engine.journal import Entry
from qitos.engine.session import Deliver, Session, Ticket


class JobThreads:
    def __init__(self, session: Session, perform: Callable[[Session, Ticket], Entry]) -> None:
        self._session = session
        self._perform = perform

    def submit(self, tickets: Sequence[Ticket], deliver: Deliver) -> None:
        for ticket in tickets:
            threading.Thread(target=self._run, args=(ticket, deliver), daemon=True).start()

    def _run(self, ticket: Ticket, deliver: Deliver) -> None:
        work_for(self._session.run_id, self._session.bulk)

        def if_stuck(reason: BaseException) -> None:
            if isinstance(reason, StartOver):
                self._run(ticket, deliver)
            else:
                deliver(ticket, reason)

        with expendable(if_stuck):
            try:
                deliver(ticket, self._perform(self._session, ticket))
            except BaseException as error:
                if not was_left_behind():
                    deliver(ticket, error)
