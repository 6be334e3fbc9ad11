"""Blobs in a store: one object each."""

import hashlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain, groupby

from qitos.cluster.store import Download, Store, side_by_side
from qitos.cluster.store_holds import Holds
from qitos.cluster.store_url import StoreAway
from qitos.core.cancel import CancelToken, one_at_a_time
from qitos.engine.blobs import Blobs, BlobSource, Chunk, batched, bundled, cut

_PATIENCE = 120
_CHUNKS_BEFORE_CANCEL = 16
"""A run that is ending still moves what is small."""


def _name(digest: str) -> str:
    return f"blobs/{digest[:2]}/{digest}"


def _bundles(digests: Collection[str]) -> dict[str, list[str]]:
    """Sets of blobs, by the name of an object that is written last and so answers for them all."""
    if len(digests) < 2:
        return {_name(digest): [digest] for digest in digests}
    return {f"bundles/{name}": members for name, members in bundled(digests).items()}


class StoreBlobs(Blobs):
    def __init__(self, store: Store, cancel: CancelToken | None = None, holder: str = "") -> None:
        """`holder` is a run's nonce. A live one gives its `cancel`, and waits through an outage."""
        self._store, self._holder = store, holder
        self._cancel = cancel or CancelToken()
        self._patience = _PATIENCE if cancel else 0

    def _patiently(self, work: Callable[[], None]) -> None:
        deadline = None
        while True:
            try:
                return work()
            except StoreAway:
                deadline = deadline or time.monotonic() + self._patience
                if time.monotonic() >= deadline:
                    raise
            self._cancel.sleep(0.5)

    def _until_cancelled(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        for number, chunk in enumerate(chunks):
            if number >= _CHUNKS_BEFORE_CANCEL and self._cancel.reason:
                raise self._cancel.reason
            yield chunk

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        return self._until_cancelled(self._download(digests))

    def _download(self, digests: Collection[str]) -> Iterator[Chunk]:
        downloads = (Download(self._store, _name(digest), self._patiently) for digest in digests)
        for digest, download in zip(digests, side_by_side(Download.begun, downloads), strict=True):
            hashed = hashlib.sha256()
            with download.unpacked() as content:
                for chunk in cut(digest, content):
                    hashed.update(chunk.data)
                    if chunk.last and hashed.hexdigest() != digest:
                        raise ValueError
                    yield chunk

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        self._patiently(partial(self._take, digests, source))

    def _take(self, digests: Collection[str], source: BlobSource) -> None:
        bucket, bundles = self._store.bucket, _bundles(digests)
        if self._holder and digests:
            Holds(self._store).add(self._holder, digests, self._cancel)
        for marker in self._absent(bundles):
            # Hundreds of samples may bring the same files at once.
            with one_at_a_time((self._store, marker), self._cancel):
                if not bucket.has(marker):
                    named = {_name(digest): digest for digest in bundles[marker]}
                    lacking = list(named) if marker in named else self._absent(named)
                    self._upload(source.chunks([named[name] for name in lacking]))
                    if marker not in named:
                        bucket.write(marker, b"")

    def delete(self, digests: Sequence[str], before_each: Callable[[], None]) -> None:
        """No bundle says what it answers for, so all of them go first."""
        bucket = self._store.bucket
        bundles = list(bucket.walk("bundles")) if digests else []
        for some in batched([*bundles, *map(_name, digests)], 1000):
            before_each()
            bucket.delete(some)

    def _absent(self, names: Collection[str]) -> list[str]:
        found = side_by_side(self._store.bucket.has, names)
        return [name for name, is_there in zip(names, found, strict=True) if not is_there]

    def _upload(self, chunks: Iterator[Chunk]) -> None:
        write = self._store.write

        def small_ones() -> Iterator[Chunk]:
            """The others go up from this thread, as they are read."""
            for digest, own in groupby(self._until_cancelled(chunks), lambda chunk: chunk.digest):
                if (first := next(own)).last:
                    yield first
                else:
                    write(_name(digest), chain([first], own))  # noqa: B031

        for _ in side_by_side(lambda only: write(_name(only.digest), iter([only])), small_ones()):
            pass
