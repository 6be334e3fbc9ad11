"""Content by its SHA-256. It moves between stores in chunks, so no file need fit in memory."""

import hashlib
import io
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping
from itertools import count, groupby, islice
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple, TypeVar

from qitos.core.errors import ClusterError
from qitos.core.packing import pack

T = TypeVar("T")
CHUNK_BYTES = 256 * 1024
"""Part of the stored formats: a chunk's number says where in the blob it belongs."""


class MissingBlob(ClusterError):
    code = "missing_blob"


class Chunk(NamedTuple):
    digest: str
    number: int
    last: bool
    data: bytes

    def packed(self) -> bytes:
        """One Zstandard frame. Those of a blob, joined, are a `.zst` file."""
        return pack(self.data)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def cut(digest: str, stream: IO[bytes]) -> Iterator[Chunk]:
    """An empty blob has one chunk too."""
    data = stream.read(CHUNK_BYTES)
    for number in count():
        following = stream.read(CHUNK_BYTES) if len(data) == CHUNK_BYTES else b""
        yield Chunk(digest, number, not following, data)
        if not (data := following):
            return


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def bundled(digests: Collection[str]) -> dict[str, list[str]]:
    """Sets of up to about 1,000, by name, for a store that answers for a whole set at once.

    They are split by their first bits, so that one more file changes only one set.
    """
    bits = (max(len(digests) - 1, 0) // 1000).bit_length()
    groups = groupby(sorted(digests), lambda digest: int(digest[:8], 16) >> 32 - bits)
    return {digest_of("".join(one).encode()): one for one in (list(own) for _, own in groups)}


class Marks:
    """A set of blobs, by the starts of their digests. A stray match only keeps one for longer."""

    def __init__(self, *spelled: str) -> None:
        self._starts: set[str] = set()
        for one in spelled:
            self.add(one)

    @staticmethod
    def spelled(digests: Collection[str]) -> str:
        return "".join([digest[:8] for digest in digests])

    def add(self, spelled: str) -> None:
        self._starts.update(spelled[at : at + 8] for at in range(0, len(spelled), 8))

    def __contains__(self, digest: str) -> bool:
        return digest[:8] in self._starts

    def among(self, digests: Collection[str]) -> bool:
        return any(digest in self for digest in digests)


def in_batches(chunks: Iterable[Chunk], most_bytes: int) -> Iterator[list[tuple[Chunk, bytes]]]:
    """Each chunk without its data, and its frame. A batch ends once it has `most_bytes`."""
    batch, size = [], 0
    for chunk in chunks:
        frame = chunk.packed()
        batch.append((chunk._replace(data=b""), frame))
        if (size := size + len(frame) + len(chunk.digest)) >= most_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def by_blob(chunks: Iterable[Chunk]) -> Iterator[tuple[str, Iterator[bytes]]]:
    for digest, own in groupby(chunks, lambda chunk: chunk.digest):
        yield digest, (chunk.data for chunk in own)


class BlobSource(ABC):
    @abstractmethod
    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        """Each blob's chunks come together and in order; the blobs, which differ, in any order.

        Raises `MissingBlob` for one that is not here.
        """

    def get_blob(self, digest: str) -> bytes:
        return b"".join(chunk.data for chunk in self.chunks([digest]))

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

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        for digest in digests:
            yield from cut(digest, io.BytesIO(self._blobs[digest]))


class SpooledBlobs(Blobs):
    """They last as long as this object: in memory while few, and then in a file without a name."""

    def __init__(self) -> None:
        self._spool = SpooledTemporaryFile(4 * CHUNK_BYTES)  # noqa: SIM115
        self._places: dict[str, list[tuple[int, int]]] = {}
        self._seeking = threading.Lock()

    def __del__(self) -> None:
        self._spool.close()

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        for digest in digests:
            if (places := self._places.get(digest)) is None:
                raise MissingBlob("This file belongs to another run's workspace.")
            for number, (offset, size) in enumerate(places):
                with self._seeking:
                    self._spool.seek(offset)
                    data = self._spool.read(size)
                yield Chunk(digest, number, number + 1 == len(places), data)

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        for digest, parts in by_blob(source.chunks([d for d in digests if d not in self._places])):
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
