"""The store that `--store` names: which one it is, and its objects. See docs/store.md."""

import io
import json
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from operator import call
from typing import IO, TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import zstandard

from qitos.cluster.store_url import StoreAway, StoreError, require_same
from qitos.core import formats
from qitos.engine.blobs import CHUNK_BYTES, Chunk, MissingBlob

if TYPE_CHECKING:
    from qitos.cluster.bucket import Bucket

T = TypeVar("T")
R = TypeVar("R")
_AT_ONCE = 16
_RANGE_BYTES = 16 * CHUNK_BYTES
_LABEL = "store.json"
_open: WeakValueDictionary[str, "Store"] = WeakValueDictionary()


def store_at(url: str | None, known_id: str | None = None) -> "Store | None":
    """All threads of a process share one. Nothing is loaded or asked until it is used."""
    return _open.setdefault(url, Store(url, known_id)) if url else None


def store_for(wanted: str | None, own: "Store | None", who: str = "this host") -> "Store | None":
    """Where the files are of a run that names the store `wanted`: in `own`, or None for Redis."""
    if wanted:
        require_same(wanted, own.identify() if own else None, who)
    return own if wanted else None


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on threads. Only a few items are taken ahead of their results."""
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        for item in items:
            waiting.append(threads.submit(work, item))
            if len(waiting) == _AT_ONCE:
                yield waiting.popleft().result()
        yield from (one.result() for one in waiting)


class Store:
    def __init__(self, url: str, known_id: str | None = None) -> None:
        self.url = url
        self._id = known_id
        self._writable = False

    @cached_property
    def bucket(self) -> "Bucket":
        from qitos.cluster.bucket import Bucket

        return Bucket(self.url)

    def _label(self) -> str | None:
        if (found := self.bucket.read(_LABEL, 0, CHUNK_BYTES)) is None:
            return None
        try:
            label = json.loads(found[0])
            return str(formats.STORE.upgrade(label, label["version"], self.url)["id"])
        except (ValueError, LookupError, TypeError):
            raise StoreError(
                f"{self.url} has another program's {_LABEL}. Change --store."
            ) from None

    def identify(self) -> str:
        """The id by which runs name this store, wherever it is mounted. First use makes it."""
        self._id = self._id or self._label()
        if self._id is None:
            label = {"version": formats.STORE.version, "id": secrets.token_hex(8)}
            self.bucket.create(_LABEL, json.dumps(label).encode())
            self._id = self._label()
        return str(self._id)

    def prepare(self) -> str:
        """The id, once a write has worked."""
        if not self._writable:
            self.bucket.write("probe", self.identify().encode())
            self._writable = True
        return self.identify()

    def confirm(self) -> None:
        """A folder that is no longer mounted would take writes, and keep them from all others."""
        if self.identify() != self._label():
            raise StoreAway(f"The store {self.url} has gone or been replaced. Put it back.")

    def write(self, name: str, chunks: Iterator[Chunk]) -> None:
        """The object is their frames, joined."""
        first = next(chunks)
        frames = (chunk.packed() for chunk in chain([first], chunks))
        self.bucket.write(name, first.packed() if first.last else frames)


class Download:
    """An object's bytes, a range at a time, so that a slow reader holds no request open."""

    def __init__(
        self, store: Store, name: str, attempt: Callable[[Callable[[], None]], None] = call
    ) -> None:
        self._store, self._name, self._attempt = store, name, attempt
        self._buffer = io.BytesIO()
        self._offset, self._size = 0, 1

    def _fetch(self) -> None:
        most = _RANGE_BYTES if self._offset else CHUNK_BYTES
        if (found := self._store.bucket.read(self._name, self._offset, most)) is None:
            raise MissingBlob(f"The store {self._store.url} no longer has {self._name}.")
        part, self._size = found
        self._buffer, self._offset = io.BytesIO(part), self._offset + len(part)

    def begun(self) -> "Download":
        with suppress(StoreAway):  # `read` tries again, on a thread that Ctrl-C can end.
            self._fetch()
        return self

    def read(self, size: int) -> bytes:
        while not (data := self._buffer.read(size)) and self._offset < self._size:
            self._attempt(self._fetch)
        return data

    @contextmanager
    def unpacked(self) -> Iterator[IO[bytes]]:
        """A `ValueError` in the block means that the content is not what was written."""
        packed: Any = self
        plain: Any = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        try:
            yield io.BufferedReader(plain)
        except (zstandard.ZstdError, ValueError):
            raise StoreError(
                f"{self._name} is damaged in the store {self._store.url}. Restore or delete it."
            ) from None
