"""Sends ended runs from history to the store. A file marks each one until it has arrived."""

import fcntl
import logging
import secrets
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from qitos.cluster.records import RunRecord
from qitos.cluster.store import Store, side_by_side
from qitos.cluster.store_url import StoreAway
from qitos.core.errors import QitosError
from qitos.engine.journal import fingerprint
from qitos_orchestrator.finished import FinishedRuns
from qitos_orchestrator.history import HistoryStore
from qitos_orchestrator.locks import claiming

log = logging.getLogger("qitos")
_RETRY_SECONDS = 5
_SILENCE_SECONDS = 3
_complaints: set[str] = set()
"""Shared, since a command and its driver each have an outbox."""


def withdraw_from_outboxes(home: Path, nonces: Collection[str]) -> None:
    """It waits for a run that is on its way, so that none reaches a store after its deletion."""
    for mark in home.glob("outbox/*/*"):
        if mark.stem in nonces:
            with suppress(FileNotFoundError), mark.open("r+") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                mark.unlink()


class Outbox:
    """It also sends what other processes with this history and store have left behind."""

    def __init__(self, history: HistoryStore, store: Store) -> None:
        self._history = history
        self._runs = FinishedRuns(store)
        self._folder = history.home / "outbox" / fingerprint(store.url)
        self._wanted = threading.Event()
        self._closing = self._given_up = False
        self._answered = threading.Event()
        self._answered.set()
        self._sending = threading.Thread(target=self._keep_sending, daemon=True)
        self._sending.start()

    def add(self, record: RunRecord) -> None:
        """History must hold its ending already."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # A name of its own, since the run's last ending may be on its way just now.
            (self._folder / f"{record.nonce}.{secrets.token_hex(4)}").touch()
        except OSError as error:
            log.warning("The run %s will not reach the store: %s", record.run_id, error)
        self._wanted.set()

    def _keep_sending(self) -> None:
        while True:
            is_last = self._closing
            try:
                self._send_all()
            except (QitosError, OSError) as error:
                self._complain(error)
                is_last = self._closing
            if is_last:
                return
            self._wanted.wait(_RETRY_SECONDS)
            self._wanted.clear()

    def _send_all(self) -> None:
        if marks := list(self._folder.glob("*")):
            self._history.flush()
            self._answered.clear()
            try:
                self._runs.store.confirm()
            finally:
                self._answered.set()
            if not self._given_up and all(list(side_by_side(self._send, marks))):
                _complaints.clear()

    def _send(self, mark: Path) -> bool:
        history = self._history
        try:
            with suppress(FileNotFoundError), claiming(mark) as is_ours:
                if is_ours:
                    # One that is under way again will be marked again.
                    if (record := history.record_of(mark.stem)) and record.ended:
                        self._runs.save(record, history.entries(record.nonce), history)
                    mark.unlink()
        except StoreAway:
            raise
        except QitosError as error:  # It may be this run's own trouble, so go on with the others.
            self._complain(error)
            return False
        return True

    def _complain(self, error: Exception) -> None:
        if str(error) not in _complaints:
            _complaints.add(str(error))
            log.warning(
                "warning: %s Finished runs wait in %s for the next command with this store.",
                error,
                self._history.home,
            )

    def close(self) -> None:
        """After one last try, which may take long only if the store answers."""
        self._closing = True
        self._wanted.set()
        while self._sending.is_alive():
            if not self._answered.wait(_SILENCE_SECONDS):
                self._given_up = True
                self._complain(StoreAway(f"The store {self._runs.store.url} does not answer."))
                return
            self._sending.join(0.1)
