"""The time that goes into journals and records. On a cluster it is that of Redis."""

import logging
import socket
import time
from collections.abc import Callable

log = logging.getLogger("qitos")
_NOTABLE_SECONDS = 2
_sources: list["Source"] = []
"""With several clusters open at once, the first gives the time."""
_reported = 0.0
_warns = True


def now() -> float:
    for source in _sources:
        if source.origin is not None:
            return source.origin + time.monotonic()  # A step of this host's clock does not show.
    return time.time()


def leave_warnings_to_parent() -> None:
    """For a child process, so that a host's skew is reported once."""
    global _warns
    _warns = False


class Source:
    """Another machine's clock, which `now` follows until `close`."""

    def __init__(self, name: str, read: Callable[[], float]) -> None:
        self.origin: float | None = None
        """Its time when `time.monotonic` was zero."""
        self._name, self._read = name, read
        _sources.append(self)

    def compare(self) -> None:
        asked = time.monotonic()
        theirs = self._read()
        answered = time.monotonic()
        ours = time.time() - answered
        # It was read at some moment in between. Move no further than that proves, so that a late
        # reply changes nothing.
        origin = ours if self.origin is None else self.origin
        self.origin = min(max(origin, theirs - answered), theirs - asked)
        if answered - asked < _NOTABLE_SECONDS / 2:
            self._report(ours - self.origin)

    def _report(self, skew: float) -> None:
        global _reported
        if abs(skew - _reported) > _NOTABLE_SECONDS and _sources[:1] == [self]:
            _reported = skew
            if _warns and abs(skew) > _NOTABLE_SECONDS:
                log.warning(
                    "warning: The clock of %s is %.0f s %s that of %s, whose time qitos uses. "
                    "Check NTP on both.",
                    *(socket.gethostname(), abs(skew), "ahead of" if skew > 0 else "behind"),
                    self._name,
                )

    def close(self) -> None:
        if self in _sources:
            _sources.remove(self)
