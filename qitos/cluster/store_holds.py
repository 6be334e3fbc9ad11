"""Keeps a clean-up of the store from taking a blob that a run has just found there.

The run writes a hold and then looks for sweeps. A clean-up writes a sweep and then reads the holds.
So at least one of them sees the other, with no lock, and on whichever clusters they are.
"""

import json
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from qitos.cluster.store import Store, side_by_side
from qitos.cluster.store_url import StoreAway, StoreError
from qitos.core.cancel import CancelToken
from qitos.core.limits import MIB
from qitos.engine.blobs import Marks
from qitos.engine.journal import fingerprint

_LEASE_SECONDS = 120
"""After that, a sweep counts as crashed. It renews the lease long before, as clocks may differ."""


class Holds:
    def __init__(self, store: Store) -> None:
        self._store = store

    def _read(self, name: str) -> bytes:
        """Empty if it has gone."""
        return (self._store.bucket.read(name, 0, 64 * MIB) or (b"", 0))[0]

    def add(self, nonce: str, digests: Collection[str], cancel: CancelToken) -> None:
        """Once this returns, whichever of the blobs is in the store stays there."""
        bucket, marks = self._store.bucket, Marks.spelled(digests)
        bucket.write(f"holds/{nonce}/{fingerprint(marks)}", marks.encode())
        for name in bucket.names("sweeps"):
            while content := self._read(f"sweeps/{name}"):
                sweep = json.loads(content)
                if sweep["until"] < time.time() or not Marks(sweep["marks"]).among(digests):
                    break
                cancel.sleep(0.2)

    def drop(self, nonce: str) -> None:
        bucket = self._store.bucket
        bucket.delete([f"holds/{nonce}/{name}" for name in bucket.names(f"holds/{nonce}")])

    def of_others(self, nonces: Collection[str]) -> Iterator[str]:
        """The marks of each hold."""
        names = (one for one in self._store.bucket.walk("holds") if one.split("/")[1] not in nonces)
        return (content.decode() for content in side_by_side(self._read, names))

    @contextmanager
    def sweeping(self, digests: Collection[str]) -> Iterator[Callable[[], None]]:
        """Runs that come to want these blobs wait. Call what it gives before each deletion."""
        name, marks, renewed = f"sweeps/{secrets.token_hex(8)}", Marks.spelled(digests), 0.0

        def renew() -> None:
            nonlocal renewed
            if renewed and time.time() - renewed > _LEASE_SECONDS / 2:
                raise StoreAway(f"The store {self._store.url} is too slow just now. Try again.")
            if time.time() - renewed > _LEASE_SECONDS / 12:
                renewed = time.time()
                sweep = {"until": renewed + _LEASE_SECONDS, "marks": marks}
                self._store.bucket.write(name, json.dumps(sweep).encode())

        renew()
        try:
            yield renew
        finally:
            with suppress(StoreError):
                self._store.bucket.delete([name])
