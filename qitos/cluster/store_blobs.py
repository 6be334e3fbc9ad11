"""Blobs in a store: one object each."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain, groupby

from qitos.cluster.store import Download, Store, side_by_side
from qitos.cluster.store_url import StoreAway
from qitos.core.cancel import CancelToken, one_at_a_time
from qitos.engine.blobs import Blobs, BlobSource, Piece, cut, digest_of

_BUNDLE = 1000
_PATIENCE = 120
_PIECES_BEFORE_CANCEL = 16
"""A run that is ending still moves what is small."""


def _name(digest: str) -> str:
    return f"blobs/{digest[:2]}/{digest}"


def _bundles(digests: Collection[str]) -> dict[str, list[str]]:
    """Sets of blobs, by the name of an object that is written last and so answers for them all.

    They are split by their first bits, so that one more file changes only one set.
    """
    if len(digests) < 2:
        return {_name(digest): [digest] for digest in digests}
    bits = ((len(digests) - 1) // _BUNDLE).bit_length()
    groups = defaultdict(list)
    for digest in sorted(set(digests)):
        groups[int(digest[:8], 16) >> 32 - bits].append(digest)
    return {f"bundles/{digest_of(''.join(one).encode())}": one for one in groups.values()}


class StoreBlobs(Blobs):
    def __init__(self, store: Store, cancel: CancelToken | None = None) -> None:
        """A live run gives its `cancel`, and then waits through an outage."""
        self._store = store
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

    def _until_cancelled(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        for number, piece in enumerate(pieces):
            if number >= _PIECES_BEFORE_CANCEL and self._cancel.reason:
                raise self._cancel.reason
            yield piece

    def pieces(self, digests: Collection[str]) -> Iterator[Piece]:
        return self._until_cancelled(self._download(digests))

    def _download(self, digests: Collection[str]) -> Iterator[Piece]:
        downloads = (Download(self._store, _name(digest), self._patiently) for digest in digests)
        for digest, download in zip(digests, side_by_side(Download.begun, downloads), strict=True):
            hashed = hashlib.sha256()
            with download.unpacked() as content:
                for piece in cut(digest, content):
                    hashed.update(piece.data)
                    if piece.last and hashed.hexdigest() != digest:
                        raise ValueError
                    yield piece

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        self._patiently(partial(self._take, digests, source))

    def _take(self, digests: Collection[str], source: BlobSource) -> None:
        bucket, bundles = self._store.bucket, _bundles(digests)
        for marker in self._absent(bundles):
            # Hundreds of samples may bring the same files at once.
            with one_at_a_time((self._store, marker), self._cancel):
                if not bucket.has(marker):
                    named = {_name(digest): digest for digest in bundles[marker]}
                    lacking = list(named) if marker in named else self._absent(named)
                    self._upload(source.pieces([named[name] for name in lacking]))
                    if marker not in named:
                        bucket.write(marker, b"")

    def _absent(self, names: Collection[str]) -> list[str]:
        found = side_by_side(self._store.bucket.has, names)
        return [name for name, is_there in zip(names, found, strict=True) if not is_there]

    def _upload(self, pieces: Iterator[Piece]) -> None:
        write = self._store.write

        def small_ones() -> Iterator[Piece]:
            """The others go up from this thread, as they are read."""
            for digest, own in groupby(self._until_cancelled(pieces), lambda piece: piece.digest):
                if (first := next(own)).last:
                    yield first
                else:
                    write(_name(digest), chain([first], own))  # noqa: B031

        for _ in side_by_side(lambda only: write(_name(only.digest), iter([only])), small_ones()):
            pass
