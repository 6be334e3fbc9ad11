"""What a file says and shows. Each format has a module, whose `sections` reads it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

from qitos.core.errors import ToolError
from qitos.core.limits import MAX_READ_BYTES
from qitos.core.messages import Image
from qitos.engine.pictures import SUFFIXES, is_picture
from qitos.engine.workspace import Workspace
from qitos.kit.tools.documents import archive, docx, pdf, pictures, pptx, xlsx
from qitos.kit.tools.documents.source import BinaryFile, Source
from qitos.kit.tools.documents.tables import table_top
from qitos.kit.tools.paging import PagedText, Section
from qitos.kit.tools.plain_text import PlainText

_Reader = Callable[[Source], Iterable[Section]]
_ZIPPED: dict[str, _Reader] = {
    ".docx": docx.sections,
    ".pptx": pptx.sections,
    ".xlsx": xlsx.sections,
    ".xlsm": xlsx.sections,
    ".zip": archive.sections,
}
_READERS = _ZIPPED | {".pdf": pdf.sections} | dict.fromkeys(SUFFIXES, pictures.sections)


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_converted(suffix: str) -> bool:
    """Whether the text of such a file differs from what other programs see in it."""
    return suffix in _READERS


def has_parts(suffix: str) -> bool:
    """Whether a path can lead on into such a file, as `data.zip/a.csv` does."""
    return suffix in _ZIPPED or suffix == ".pdf"


def read_document(
    name: str, data: bytes, suffix: str, charset: str | None = None, part: str = ""
) -> PagedText:
    """`suffix` decides the format, and `name` is for messages. `part` is a path in the file."""
    source = Source(name, data, suffix)
    if part:
        return _read_part(source, part)
    if is_converted(suffix):
        with source.reading():
            return PagedText(_READERS[suffix](source), len(data))
    plain = PlainText(data, charset)
    if plain.is_binary:
        raise BinaryFile(
            f"{name} is a binary file. Only text, pictures, PDF, DOCX, PPTX, XLSX and ZIP can be "
            "read."
        )
    header = table_top(plain.text) if suffix in (".csv", ".tsv") else ""
    return PagedText([Section(plain.text, header)])


def _read_part(source: Source, part: str) -> PagedText:
    with source.reading():
        if source.suffix == ".pdf":
            return PagedText([pdf.drawn_page(source, part)], len(source.data))
        zipped = archive.Archive(source)
        for name in leading_parts(part):
            if name in zipped.members and (name == part or has_parts(suffix_of(name))):
                rest, data = part[len(name) + 1 :], zipped.read(name)
                return read_document(source.path_of(name), data, suffix_of(name), part=rest)
        return PagedText([zipped.listing(f"{part}/")])


def leading_parts(path: str) -> Iterator[str]:
    """`a`, `a/b` and `a/b/c`."""
    names = path.split("/")
    return ("/".join(names[:count]) for count in range(1, len(names) + 1))


def pictures_of(files: Workspace, path: str, most: int = 20) -> list[Image]:
    """The file itself if it is a picture, or the first of its scanned pages."""
    suffix = suffix_of(path)
    if files.size(path) > MAX_READ_BYTES:
        return []
    if suffix not in (".pdf", ".tif", ".tiff"):
        return [Image(files.digest_of(path), path)] if is_picture(path) else []
    source = Source(path, files.read(path), suffix)
    read = pdf.scans if suffix == ".pdf" else pictures.sections
    with suppress(ToolError), source.reading():  # `read_document` says what is wrong with it.
        return [one.picture.draw() for one in islice(read(source), most) if one.picture]
    return []
