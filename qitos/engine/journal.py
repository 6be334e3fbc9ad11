"""The record of a run: everything slow or unrepeatable, stored once under a stable key."""

import hashlib
import json
import math
import threading
from abc import abstractmethod
from collections.abc import Collection, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from pydantic_core import to_jsonable_python

from qitos.core import clock, formats, jsontext, limits, packing
from qitos.core.messages import Image
from qitos.core.usage import Usage
from qitos.engine import events, keys
from qitos.engine.blobs import Blobs, BlobSource, SpooledBlobs, WholeBlobs, digest_of

_MOST_NAMED = 32
_SCALARS = {str, float, bool, type(None)}
canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_USUAL = (
    b'#step-","kind":"step","at":1,"data":{"step":1,"mode":"act","verdict":null,"calls":1}}'
    b'"verdict":{"action":"continue","score":null,"reason":""},"calls":'
    b'","kind":"tool","at":1,"data":{"name":"","call":"","value":"","files":"","started":1'
    b'","kind":"call","at":1,"data":{"role":"","model":"","request_id":"","messages":{"base":"'
    b'","results":["],"parts":[[0,],null,null],"new":"KLUv/"},"text":"","truncated":false,'
    b'"tool_calls":[{"id":"call_","name":"","arguments":"{\\""}"}],"usage":{"calls":1,'
    b'"input_tokens":0,"output_tokens":0,"cost":null,"estimated":false,"cached_tokens":0,'
    b'"cache_write_tokens":0,"reasoning_tokens":0},"started":1,"process":""},"version":2}{"key":"'
)
"""Entries are packed with this, so it must never change."""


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
    if isinstance(value, type):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy
        return value.tolist()
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def fingerprint(value: Any) -> str:
    return hashlib.blake2b(canonical(value).encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Entry:
    key: str
    kind: str
    data: dict[str, Any]
    at: float = field(default_factory=clock.now)
    pack_from: float = field(default=math.inf, compare=False, repr=False)
    """It is stored compressed if it has this many characters."""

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
    def shares_messages(self) -> bool:
        return isinstance(call := self.event, events.Call) and isinstance(call.messages, dict)

    @property
    def encoded(self) -> str:
        """As JSON."""
        kept = vars(self)
        if "_encoded" not in kept:
            fields = {"key": self.key, "kind": self.kind, "at": self.at, "data": self.data}
            # Any other entry is of version 1 and says no version, so qitos 0.1 can read it.
            version = {"version": formats.JOURNAL.version} if self.shares_messages else {}
            kept["_encoded"] = jsontext.dumps(fields | version)
        return str(kept["_encoded"])

    @property
    def stored(self) -> str | bytes:
        """As Redis and history hold it."""
        kept = vars(self)
        if "_stored" not in kept:
            text = self.encoded
            packs = len(text) >= self.pack_from
            kept["_stored"] = packing.pack(text.encode(), _USUAL) if packs else text
        stored: str | bytes = kept["_stored"]
        return stored

    @staticmethod
    def decode(stored: str | bytes) -> "Entry":
        """From either form."""
        if isinstance(stored, bytes) and stored.startswith(packing.MAGIC):
            text = packing.unpack(stored, _USUAL).decode()
        else:
            text = stored = stored if isinstance(stored, str) else stored.decode()
        fields = jsontext.loads(text)
        fields = formats.JOURNAL.upgrade(fields, fields.pop("version", 1), "A journal entry")
        entry = Entry(**fields, pack_from=math.inf if stored is text else 0)
        vars(entry).update(_encoded=text, _stored=stored)
        return entry


def keep_blobs(digests: Collection[str], source: BlobSource, *stores: Blobs) -> Entry:
    """Have `stores` take the blobs. The entry tells whoever copies the journal to copy them too."""
    named = sorted(digests)
    listing = _listing(tuple(named)) if len(named) > _MOST_NAMED else {}
    for store in dict.fromkeys(stores):  # On an embedded cluster, history is both.
        store.take(named, source)
        store.put_blobs(listing)
    return blobs_entry(list(listing), lists=True) if listing else blobs_entry(named)


@lru_cache(maxsize=2)
def _listing(digests: tuple[str, ...]) -> dict[str, bytes]:
    """As a blob, a long list is stored once for all the runs on these files."""
    content = "\n".join(digests).encode()
    return {digest_of(content): content}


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
