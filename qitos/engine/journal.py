"""The record of a run: everything slow or unrepeatable, stored once under a stable key."""

import hashlib
import json
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic_core import to_jsonable_python

from qitos.core import jsontext
from qitos.core.errors import UsageError
from qitos.core.usage import Usage

FORMAT_VERSION = 2
"""Of run records, journals and jobs. Version 2 adds a run's options and its standing calls, which
are empty for version 1."""

_SCALARS = {str, float, bool, type(None)}
_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def check_version(version: object, what: str, newest: int = FORMAT_VERSION) -> None:
    if version not in range(1, newest + 1):
        raise UsageError(
            f"{what} has format version {version}, and this qitos reads up to version "
            f"{newest}. Upgrade qitos."
        )


def jsonable(value: Any) -> Any:
    """`value` as it will come back from the journal, so that a replay sees what the run saw."""
    try:
        return _copied(value)
    except (TypeError, RecursionError):
        return json.loads(json.dumps(value, default=_plain))


def _copied(value: Any) -> Any:
    """Most values are JSON data already, and copying shares their strings instead of parsing."""
    kind = type(value)
    if kind in _SCALARS or (kind is int and value.bit_length() < 64):  # `json` refuses the hugest.
        return value
    if kind is list or kind is tuple:
        return [_copied(item) for item in value]
    if kind is dict and all(type(name) is str for name in value):
        return {name: _copied(item) for name, item in value.items()}
    raise TypeError


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # A set's own order differs between processes.
    if hasattr(value, "tolist"):  # NumPy
        return value.tolist()
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def fingerprint(value: Any) -> str:
    return hashlib.blake2b(_canonical(value).encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Entry:
    key: str
    """`<path>#<hash of the input>`. A path is its parent's plus a counter, such as `4.0.2`."""
    kind: str
    data: dict[str, Any]
    at: float = field(default_factory=time.time)

    @property
    def path(self) -> str:
        return self.key.partition("#")[0]

    @property
    def usage(self) -> Usage | None:
        """What this run paid. A fork pays nothing for the calls of its parent."""
        paid = self.kind == "call" and not self.data.get("inherited")
        return Usage(**self.data["usage"]) if paid else None

    @property
    def encoded(self) -> str:
        # Not a `cached_property`, whose one lock all threads would queue for on Python 3.11.
        kept = vars(self)
        if "_encoded" not in kept:
            fields = {"key": self.key, "kind": self.kind, "at": self.at, "data": self.data}
            kept["_encoded"] = jsontext.dumps(fields)
        return str(kept["_encoded"])

    @staticmethod
    def decode(encoded: str | bytes) -> "Entry":
        text = encoded if isinstance(encoded, str) else encoded.decode()
        entry = Entry(**jsontext.loads(text))
        vars(entry)["_encoded"] = text
        return entry


class Blobs(Protocol):
    """File contents, by their SHA-256."""

    def get_blob(self, digest: str) -> bytes: ...

    def put_blobs(self, blobs: Mapping[str, bytes]) -> None: ...


class Journal(Blobs, Protocol):
    def get(self, key: str) -> Entry | None: ...

    def put(self, entry: Entry) -> Entry:
        """Store `entry` unless its key is taken, and return the one that stands."""

    def note(self, entry: Entry) -> None:
        """The same for an entry that only informs, without waiting for the outcome."""

    def spent(self) -> Usage: ...


class MemoryBlobs:
    def __init__(self) -> None:
        self.blobs: dict[str, bytes] = {}

    def get_blob(self, digest: str) -> bytes:
        return self.blobs[digest]

    def put_blobs(self, blobs: Mapping[str, bytes]) -> None:
        self.blobs.update(blobs)


class MemoryJournal(MemoryBlobs):
    def __init__(self) -> None:
        super().__init__()
        self.entries: dict[str, Entry] = {}
        self._spent = Usage()
        self._lock = threading.Lock()

    def get(self, key: str) -> Entry | None:
        return self.entries.get(key)

    def put(self, entry: Entry) -> Entry:
        with self._lock:
            if entry.key not in self.entries:
                self.entries[entry.key] = entry
                if usage := entry.usage:
                    self._spent += usage
            return self.entries[entry.key]

    def note(self, entry: Entry) -> None:
        self.put(entry)

    def spent(self) -> Usage:
        return self._spent
