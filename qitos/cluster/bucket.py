"""Named objects in an S3 bucket or a folder. The only module that knows obstore."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import obstore.store
from obstore.exceptions import AlreadyExistsError, BaseError, GenericError

from qitos.cluster.store_url import StoreAway, StoreError, folder_of
from qitos.core.resources import require_descriptors
from qitos.engine.blobs import batched

_S3: dict[str, Any] = {
    "client_options": {"allow_http": True, "timeout": timedelta(seconds=60)},
    # Few, since nothing interrupts these. A caller that can wait tries again itself.
    "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
}
_S3_REMEDY = (
    "Check the bucket in --store, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and "
    "AWS_ENDPOINT_URL on this host."
)
_FOLDER_REMEDY = "Check the path in --store, and that this user can write there."
_REMEDIES = {
    "RequestTimeTooSkewed": "This host's clock is too far from the store's. Check NTP.",
    "No space left on device": "Free some room there.",
}
# The library's messages quote the endpoint and the reply, which may hold the request's headers.
_CAUSES = (r"<Code>(\w+)</Code>", r"status code: (\d+[\w ]*)", r'message: "([A-Z][\w /-]+)",')


class Bucket:
    def __init__(self, url: str) -> None:
        self._url = url
        self._folder = folder_of(url)
        self._objects: obstore.store.ObjectStore
        with self._explained():
            if self._folder:
                self._folder.mkdir(exist_ok=True)
                self._objects = obstore.store.LocalStore(self._folder, automatic_cleanup=True)
            elif empty := [name for name in _aws_variables() if not os.environ[name]]:
                raise StoreError(f"{empty[0]} is empty. Give it a value, or unset it.")
            else:
                bucket, _, prefix = url.removeprefix("s3://").partition("/")
                self._objects = obstore.store.S3Store(bucket, prefix=prefix or None, **_S3)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            require_descriptors()  # The library's errors do not carry the system's.
            found = (match[1] for one in _CAUSES if (match := re.search(one, str(error))))
            cause = getattr(error, "strerror", None) or next(found, "it does not answer")
            refused = re.search(r"status code: (3..|40[0-7])", str(error))
            remedy = _FOLDER_REMEDY if self._folder else _S3_REMEDY
            raise (StoreError if refused else StoreAway)(
                f"Cannot use the store {self._url}: {cause}. {_REMEDIES.get(cause, remedy)}"
            ) from None

    def has(self, name: str) -> bool:
        try:
            with self._explained(), suppress(FileNotFoundError):
                return bool(self._objects.head(name))
        except StoreError as error:
            if not isinstance(error, StoreAway):
                self.read(name, 0, 1)  # Its refusal has a body, which gives the cause.
            raise
        return False

    def read(self, name: str, start: int, most: int) -> tuple[bytes, int] | None:
        """A part of an object, and the size of the whole. None if there is no such object."""
        with self._explained():
            try:
                found = self._objects.get(name, options={"range": (start, start + most)})
            except FileNotFoundError as error:
                if "<Code>NoSuchBucket<" in str(error):  # Some servers would make it on a write.
                    raise
                return None
            except GenericError:  # No range fits the empty file that a power cut may leave.
                if self._folder and not self._objects.head(name)["size"]:
                    return b"", 0
                raise
            size = found.meta["size"]
            return bytes(found.bytes()), size

    def write(self, name: str, content: bytes | Iterator[bytes]) -> None:
        """All or nothing. An iterator goes up in parts, as it comes."""
        with self._explained():
            self._objects.put(name, content, max_concurrency=2)

    def create(self, name: str, content: bytes) -> None:
        """The first writer wins."""
        with self._explained(), suppress(AlreadyExistsError):
            self._objects.put(name, content, mode="create")

    def delete(self, names: Sequence[str]) -> None:
        """Any of them may have gone already."""
        with self._explained():
            for some in batched(names, 1 if self._folder else 1000):
                with suppress(FileNotFoundError):
                    self._objects.delete(some)

    def walk(self, folder: str) -> Iterator[str]:
        """The whole names of all objects below a folder, in any order."""
        with self._explained():
            for page in self._objects.list(folder, chunk_size=1000):
                yield from (one["path"] for one in page)

    def names(self, folder: str) -> Iterator[str]:
        """In ascending order, and from S3 only as many pages as are used."""
        with self._explained():
            if self._folder:
                yield from _sorted_names(self._folder / folder)
            else:
                for page in self._objects.list(folder):
                    yield from (one["path"].removeprefix(f"{folder}/") for one in page)


def _aws_variables() -> list[str]:
    return [name for name in os.environ if re.match("AWS_(ACC|SEC|SES|END|.*REGION)", name)]


def _sorted_names(folder: Path) -> list[str]:
    """obstore would look at every file, in no order. Its unfinished ones have a `#`."""
    try:
        return sorted(name for name in os.listdir(folder) if "#" not in name)
    except FileNotFoundError:
        return []
