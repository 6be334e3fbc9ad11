"""The record of a run: everything slow or unrepeatable, stored once under a stable key."""

import hashlib
import json
import threading
import time
from abc import abstractmethod
from collections.abc import Collection, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from qitos.core import formats, jsontext, limits
from qitos.core.messages import Image
from qitos.core.usage import Usage
from qitos.engine import events, keys
from qitos.engine.blobs import Blobs, BlobSource, SpooledBlobs, WholeBlobs, digest_of

_MOST_NAMED = 32
_SCALARS = {str, float, bool, type(None)}
_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode
# An entry of version 1 carries no version, so drivers of qitos 0.1 can read what workers write.
_VERSION = {"version": formats.JOURNAL.version} if formats.JOURNAL.version > 1 else {}


def jsonable(value: Any, blobs: Blobs | None = None) -> Any:
    """`value` as it will come back from the journal, so that a replay sees what the run saw.

    The content of any new image goes to `blobs`, and the value only names it.
    """
    try:
        return _copied(value)
    except (TypeError, RecursionError):
        return json.loads(json.dumps(value, default=partial(_plain, blobs)))


def _copied(value: Any) -> Any:
    """Most values are JSON data already, and copying shares their strings instead of parsing."""
    kind = type(value)
    if kind in _SCALARS or (kind is int and value.bit_length() < 64):  # `json` refuses the hugest.
        return value
    if kind is list or kind is tuple:
        return [item if type(item) in _SCALARS else _copied(item) for item in value]
    if kind is dict and {str}.issuperset(map(type, value)):
        return {name: one if type(one) in _SCALARS else _copied(one) for name, one in value.items()}
    raise TypeError


def _plain(blobs: Blobs | None, value: Any) -> Any:
    if isinstance(value, Image):
        if blobs and value.data is not None:
            limits.check_size(value.name, len(value.data), limits.MAX_READ_BYTES, "Scale it down.")
            blobs.put_blobs({value.digest: value.data})
        return value.to_json()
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
    kind: str
    data: dict[str, Any]
    at: float = field(default_factory=time.time)

    @staticmethod
    def of(key: str, event: events.JournalEvent) -> "Entry":
        return Entry(key, event.kind, vars(event))

    @property
    def event(self) -> events.JournalEvent:
        kept = vars(self)  # Not a `cached_property`, whose one lock all threads would queue for.
        if "_event" not in kept:
            kept["_event"] = events.read(self.kind, self.data)
        event: events.JournalEvent = kept["_event"]
        return event

    @property
    def path(self) -> str:
        return keys.path_of(self.key)

    @property
    def usage(self) -> Usage | None:
        """What this run paid. A fork pays nothing for the calls of its parent."""
        match self.event:
            case events.Call(inherited=False, usage=usage):
                return Usage(**usage)
            case events.Warned(failed_call_usage=dict(usage)):
                return Usage(**usage)
        return None

    @property
    def encoded(self) -> str:
        kept = vars(self)
        if "_encoded" not in kept:
            fields = {"key": self.key, "kind": self.kind, "at": self.at, "data": self.data}
            kept["_encoded"] = jsontext.dumps(fields | _VERSION)
        return str(kept["_encoded"])

    @staticmethod
    def decode(encoded: str | bytes) -> "Entry":
        text = encoded if isinstance(encoded, str) else encoded.decode()
        stored = jsontext.loads(text)
        version = stored.pop("version", 1)
        entry = Entry(**formats.JOURNAL.upgrade(stored, version, "A journal entry"))
        if version == formats.JOURNAL.version:
            vars(entry)["_encoded"] = text
        return entry


def keep_blobs(digests: Collection[str], source: BlobSource, *stores: Blobs) -> Entry:
    """Have `stores` take the blobs. The entry tells whoever copies the journal to copy them too."""
    named, listing = sorted(digests), {}
    if len(named) > _MOST_NAMED:  # As a blob, the list is stored once for all runs on these files.
        content = "\n".join(named).encode()
        listing = {digest_of(content): content}
    for store in stores:
        store.take(named, source)
        store.put_blobs(listing)
    return blobs_entry(list(listing), lists=True) if listing else blobs_entry(named)


def blobs_entry(digests: list[str], **more: bool) -> Entry:
    added = events.BlobsAdded(digests=digests, **more)
    return Entry.of(keys.for_event("", added.kind, fingerprint(digests)), added)


def copy_blobs(entry: Entry, source: BlobSource, target: Blobs) -> None:
    """Those that came with `entry`, if any."""
    if isinstance(added := entry.event, events.BlobsAdded):
        target.take(added.digests, source)
        for listing in added.digests if added.lists else ():
            target.take(source.get_blob(listing).decode().split(), source)


class Journal(Blobs):
    @abstractmethod
    def get(self, key: str) -> Entry | None: ...

    @abstractmethod
    def put(self, entry: Entry) -> Entry:
        """Store `entry` unless its key is taken. Return whichever is stored under the key."""

    @abstractmethod
    def note(self, entry: Entry) -> None:
        """Like `put`, without waiting. For entries that no replay depends on."""

    @abstractmethod
    def spent(self) -> Usage: ...


class MemoryJournal(SpooledBlobs, Journal):
    def __init__(self) -> None:
        super().__init__()
        self.entries: dict[str, Entry] = {}
        self._spent = Usage()
        self._lock = threading.Lock()

    @property
    def blobs(self) -> MutableMapping[str, bytes]:
        return WholeBlobs(self)

    @blobs.setter
    def blobs(self, blobs: Mapping[str, bytes]) -> None:
        self.put_blobs(blobs)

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
