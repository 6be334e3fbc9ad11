"""Room that is taken beside `history.db` in advance, for the replies that a full disk would lose.

The file holds lines of JSON, and then zeros. Writing over the zeros needs no free space.
"""

import base64
import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from qitos.core import formats
from qitos.core.limits import MIB
from qitos_orchestrator.locks import setting_up

Row = tuple[str, tuple[Any, ...]]
"""A table, and the values of a row of it."""
_MOST_BYTES = 8 * MIB


def _line(table: str, values: tuple[Any, ...]) -> bytes:
    plain = [[base64.b64encode(one).decode()] if isinstance(one, bytes) else one for one in values]
    return json.dumps([formats.HISTORY.version, table, plain]).encode() + b"\n"


def _row(line: bytes) -> Row:
    _, table, plain = json.loads(line)
    return table, tuple(base64.b64decode(one[0]) if isinstance(one, list) else one for one in plain)


class Reserve:
    """All processes with this home share it. The last to leave gives the room back."""

    def __init__(self, home: Path, create: bool) -> None:
        self._home = home
        self._file = os.open(home / "reserve", os.O_RDWR | os.O_CREAT * create, 0o666)
        fcntl.flock(self._file, fcntl.LOCK_SH)

    @property
    def in_use(self) -> bool:
        return os.pread(self._file, 1, 0) not in (b"", b"\0")

    def take_room(self) -> None:
        """As much as can be spared."""
        with suppress(OSError), setting_up(self._home):
            has = os.fstat(self._file).st_size
            wanted = min(_MOST_BYTES, (shutil.disk_usage(self._home).free + has) // 4)
            if wanted > has and hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file, has, wanted - has)
            elif wanted > has:
                os.pwrite(self._file, bytes(wanted - has), has)

    def _content(self) -> bytes:
        return os.pread(self._file, os.fstat(self._file).st_size, 0).partition(b"\0")[0]

    def add(self, rows: Iterable[Row]) -> bool:
        """False if they did not all fit."""
        lines = b"".join(_line(*row) for row in rows)
        with suppress(OSError), setting_up(self._home):
            end = self._content().rfind(b"\n") + 1  # Before any line that was cut short.
            return os.pwrite(self._file, lines, end) == len(lines)
        return False

    @contextmanager
    def emptying(self) -> Iterator[list[Row]]:
        """Its rows, which stay unless the block succeeds."""
        with setting_up(self._home):
            content, rows = self._content(), []
            for line in content.split(b"\n")[:-1]:
                with suppress(ValueError, TypeError):  # What a power cut left of one.
                    rows.append(_row(line))
            yield rows
            os.pwrite(self._file, bytes(len(content)), 0)

    def close(self) -> None:
        with suppress(OSError):  # Another process still counts on it.
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not self.in_use:
                os.ftruncate(self._file, 0)
        os.close(self._file)
