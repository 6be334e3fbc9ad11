"""Content by its SHA-256. It moves between stores in pieces, so no file need fit in memory."""

import hashlib
import io
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping
from itertools import count, groupby, islice
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple, TypeVar

import zstandard

from qitos.core.errors import ClusterError

T = TypeVar("T")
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


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def in_batches(pieces: Iterable[Piece], most_bytes: int) -> Iterator[list[tuple[Piece, bytes]]]:
    """Each piece without its data, and its frame. A batch ends once it has `most_bytes`."""
    batch, size = [], 0
    for piece in pieces:
        frame = piece.packed()
        batch.append((piece._replace(data=b""), frame))
        if (size := size + len(frame) + len(piece.digest)) >= most_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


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

    def prefetch(self, digests: Collection[str]) -> None:  # noqa: B027
        """Says that these will be read one by one, to a source for which that is slow."""


class Blobs(BlobSource):
    for_older_release = False
    """Whether an older qitos reads them, and so needs each manifest whole."""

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


class WholeBlobs(MutableMapping[str, bytes]):
    """`MemoryJournal.blobs`, which was released as a dict."""

    def __init__(self, spooled: SpooledBlobs) -> None:
        self._spooled = spooled

    def __getitem__(self, digest: str) -> bytes:
        if digest not in self._spooled._places:
            raise KeyError(digest)
        return self._spooled.get_blob(digest)

    def __setitem__(self, digest: str, content: bytes) -> None:
        self._spooled.put_blobs({digest: content})

    def __delitem__(self, digest: str) -> None:
        del self._spooled._places[digest]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spooled._places)

    def __len__(self) -> int:
        return len(self._spooled._places)
