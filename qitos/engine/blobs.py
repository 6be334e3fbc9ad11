"""Content by its SHA-256. It moves between stores in pieces, so no file need fit in memory."""

import hashlib
import io
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count, groupby
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import zstandard

from qitos.core.errors import ClusterError

PIECE_BYTES = 256 * 1024
"""Part of the stored formats: a piece's number says where in the blob it belongs."""


class MissingBlob(ClusterError):
    code = "missing_blob"


class Piece(NamedTuple):
    digest: str
    number: int
    last: bool
    data: bytes

    def packed(self) -> bytes:
        """One Zstandard frame. Those of a blob, joined, are a `.zst` file."""
        return zstandard.compress(self.data, 3)


def unpacked(frame: bytes) -> bytes:
    return zstandard.decompress(frame)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def cut(digest: str, stream: IO[bytes]) -> Iterator[Piece]:
    """An empty blob has one piece too."""
    data = stream.read(PIECE_BYTES)
    for number in count():
        following = stream.read(PIECE_BYTES) if len(data) == PIECE_BYTES else b""
        yield Piece(digest, number, not following, data)
        if not (data := following):
            return


def by_blob(pieces: Iterable[Piece]) -> Iterator[tuple[str, Iterator[bytes]]]:
    for digest, own in groupby(pieces, lambda piece: piece.digest):
        yield digest, (piece.data for piece in own)


class BlobSource(ABC):
    @abstractmethod
    def pieces(self, digests: Collection[str]) -> Iterator[Piece]:
        """Each blob's pieces come together and in order; the blobs, which differ, in any order.

        Raises `MissingBlob` for one that is not here.
        """

    def get_blob(self, digest: str) -> bytes:
        return b"".join(piece.data for piece in self.pieces([digest]))


class Blobs(BlobSource):
    @abstractmethod
    def take(self, digests: Collection[str], source: BlobSource) -> None:
        """Have these blobs from now on. Only those that are not here yet are read from `source`."""

    def put_blobs(self, blobs: Mapping[str, bytes]) -> None:
        self.take(blobs, Contents(blobs))


class Contents(BlobSource):
    def __init__(self, blobs: Mapping[str, bytes]) -> None:
        self._blobs = blobs

    def pieces(self, digests: Collection[str]) -> Iterator[Piece]:
        for digest in digests:
            yield from cut(digest, io.BytesIO(self._blobs[digest]))


class SpooledBlobs(Blobs):
    """They last as long as this object: in memory while few, and then in a file without a name."""

    def __init__(self) -> None:
        self._spool = SpooledTemporaryFile(4 * PIECE_BYTES)  # noqa: SIM115
        self._places: dict[str, list[tuple[int, int]]] = {}
        self._seeking = threading.Lock()

    def __del__(self) -> None:
        self._spool.close()

    def pieces(self, digests: Collection[str]) -> Iterator[Piece]:
        for digest in digests:
            if (places := self._places.get(digest)) is None:
                raise MissingBlob("This file belongs to another run's workspace.")
            for number, (offset, size) in enumerate(places):
                with self._seeking:
                    self._spool.seek(offset)
                    data = self._spool.read(size)
                yield Piece(digest, number, number + 1 == len(places), data)

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        for digest, parts in by_blob(source.pieces([d for d in digests if d not in self._places])):
            places = []
            for data in parts:
                with self._seeking:
                    places.append((self._spool.seek(0, io.SEEK_END), self._spool.write(data)))
            self._places[digest] = places
