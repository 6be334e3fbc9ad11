"""ZIP: its listing and its members. Nothing is unpacked to disk."""

import io
import posixpath
import unicodedata
import zipfile
from collections.abc import Iterable
from contextlib import suppress

from qitos.core.errors import ToolError
from qitos.core.text import counted
from qitos.kit.tools.documents.source import (
    ENCRYPTED,
    MAX_EXPANDED_BYTES,
    TOO_LARGE,
    Source,
    Unreadable,
)
from qitos.kit.tools.paging import Section

MAX_MEMBERS = 10_000
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800


def sections(source: Source) -> list[Section]:
    return [Archive(source).listing()]


class Archive:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._zip = zipfile.ZipFile(io.BytesIO(source.data))
        self.members = {
            _name_of(member): member
            for member in self._zip.infolist()
            if not member.filename.endswith(("/", "\\"))
            and not member.filename.startswith("__MACOSX/")  # What Finder adds for itself.
        }

    def read(self, name: str) -> bytes:
        member = self.members[name]
        if obstacle := _obstacle(member):
            raise ToolError(f"{self.source.path_of(name)} {obstacle}")
        with self.source.reading(), self._zip.open(member) as stream:
            return stream.read(member.file_size + 1)  # With no size, it would trust a false one.

    def listing(self, folder: str = "") -> Section:
        lines = [
            f"{self.source.path_of(name)} ({member.file_size} bytes) {_obstacle(member)}".rstrip()
            for name, member in self.members.items()
            if name.startswith(folder)
        ]
        if folder and not lines:
            raise Unreadable(f"holds no {folder[:-1]!r}. Read {self.source.name} for what it has.")
        top = f"{counted(len(lines), 'file')}. Read one by its whole path."
        return Section("\n".join([top, *lines]))


def refuse_bomb(members: Iterable[zipfile.ZipInfo]) -> None:
    """For whoever will read all of these."""
    sizes = [member.file_size for member in members]
    if sum(sizes) > MAX_EXPANDED_BYTES or len(sizes) > MAX_MEMBERS:
        raise Unreadable(TOO_LARGE)


def _obstacle(member: zipfile.ZipInfo) -> str:
    if member.flag_bits & _ENCRYPTED_FLAG:
        return ENCRYPTED
    if member.file_size > MAX_EXPANDED_BYTES:
        return TOO_LARGE
    # zipfile puts no bound on what the other methods expand to.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is compressed by a method other than Deflate. Unpack it with code."
    return ""


def _name_of(member: zipfile.ZipInfo) -> str:
    """As a model will type it. macOS writes UTF-8 without saying so, and splits off accents."""
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return posixpath.normpath(f"/{name}").lstrip("/")
