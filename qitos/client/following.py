"""A run's events in order: its journal, and between the entries the pieces of streamed replies."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from qitos.cluster.pieces import PieceStream
from qitos.core.errors import ClusterError
from qitos.engine.sharing import Reader
from qitos.engine.streaming import Piece
from qitos.service.background import BackgroundService
from qitos_orchestrator.archive import Found

_PAGE = 256


@dataclass(frozen=True)
class Event:
    """An entry of a run's journal, or with `stream=True` a `token` or a `restart`."""

    id: int
    """Counts entries from 1. Pass it as `after` to go on from here."""
    kind: str
    at: float
    data: dict[str, Any]


class Follower:
    def __init__(self, service: BackgroundService, run_id: str, after: int) -> None:
        self._service, self._run_id, self._after = service, run_id, after
        self._resumed_at = after
        self._reader = Reader()
        self._stream: PieceStream | None = None
        self._pieces: deque[Piece] = deque()
        self._finished: set[str] = set()
        """The keys of the entries that the reader had before, so it needs no pieces of them."""

    def poll(self) -> list[Event] | None:
        """What is new. None when no more will come."""
        service, run = self._service, self._service.find(self._run_id)
        over = (
            not service.is_driven(self._run_id)
            if run.record.ended
            else service.is_stranded(self._run_id)
        )
        entries = run.entries(self._after, _PAGE)
        self._read_pieces(run)  # After the entries, so that no call's entry overtakes its pieces.
        events = []
        for entry in run.whole(entries, self._reader):
            events += self._pieces_until(entry.at)
            self._after += 1
            events.append(Event(self._after, entry.kind, entry.at, entry.data))
        if len(entries) < _PAGE:
            events += self._pieces_until(float("inf"))
        return None if over and not events else events

    def _read_pieces(self, run: Found) -> None:
        reconnects = False
        if self._stream is None:
            self._stream = self._service.pieces(run)
            if self._stream is None:
                return
            if reconnects := self._resumed_at > 0:
                self._finished = {entry.key for entry in run.entries()[: self._resumed_at]}
        with suppress(ClusterError):  # An embedded cluster may be gone. The entries say it all.
            for piece in self._stream.read():
                if piece.call not in self._finished:
                    if reconnects and piece.first and piece.text:  # It may have had these before.
                        self._pieces.append(piece._replace(text=""))
                    self._pieces.append(piece)

    def _pieces_until(self, moment: float) -> list[Event]:
        """They keep their order, though the clocks of their hosts may differ."""
        count = max((n for n, one in enumerate(self._pieces, 1) if one.at <= moment), default=0)
        return [self._event(self._pieces.popleft()) for _ in range(count)]

    def _event(self, piece: Piece) -> Event:
        data = {"call": piece.call, "role": piece.role}
        if not piece.text:
            return Event(self._after, "restart", piece.at, data)
        return Event(self._after, "token", piece.at, data | {"text": piece.text})
