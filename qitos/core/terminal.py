"""Escapes control characters, so that model and tool output cannot control a terminal."""

import logging
import re
import sys
from contextlib import suppress

# C0 and C1 controls but tab and newline, the marks that reorder text, and lone surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Control characters are spelled out, as `\\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(printable(text[: 4 * limit]).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def say(text: str) -> None:
    with suppress(OSError):  # A closed pipe or a log on a full disk must not fail a run.
        print(printable(text), file=sys.stderr, flush=True)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))  # It looks stderr up each time, since a live display replaces it.


def log_to_stderr(pattern: str = "%(message)s") -> None:
    """For our commands only. As a library, qitos prints nothing."""
    handler = _Stderr()
    handler.setFormatter(logging.Formatter(pattern, "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("qitos")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
