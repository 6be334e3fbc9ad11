"""The text of a file: plain text, CSV, PDF, DOCX or XLSX."""

import csv
import io
import logging
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import datetime, time
from itertools import groupby, islice
from pathlib import PurePosixPath
from statistics import median_low
from typing import Any

from qitos.core.errors import ToolError
from qitos.core.limits import MIB
from qitos.core.text import shorten
from qitos.kit.tools.documents.pictures import pictures_of as pictures_of
from qitos.kit.tools.paging import PagedText, Section
from qitos.kit.tools.plain_text import PlainText

MAX_EXPANDED_BYTES = 64 * MIB
MAX_CELLS = 2_000_000
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
"""Starts the Office files of before 2007, and newer ones that have a password."""
_ROWS_TO_FIND_HEADER = 30

# These libraries remark on harmless oddities of files, which would end up on the user's terminal.
logging.getLogger("bs4").addHandler(logging.NullHandler())
logging.getLogger("pdfminer").addHandler(logging.NullHandler())
warnings.filterwarnings("ignore", module=r"openpyxl\.")


class BinaryFile(ToolError):
    """The file holds no text. A search skips it silently."""


class _Unreadable(Exception):
    """A document cannot be read. The message is shown after the file's name."""


_TOO_LARGE = "expands to more than can be read here. Ask for a smaller part of it."
_ENCRYPTED = "is protected by a password. Ask for a copy without one."


def missing_extra(extra: str, purpose: str) -> ToolError:
    return ToolError(
        f"{purpose} needs the `{extra}` extra, which is not installed on this host. "
        f'In the qitos checkout, run: pip install ".[{extra}]"'
    )


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_converted(suffix: str) -> bool:
    """Whether the text of such a file differs from what other programs see in it."""
    return suffix in _CONVERTERS


def read_document(name: str, data: bytes, suffix: str, charset: str | None = None) -> PagedText:
    """`suffix` decides the format; `name` is for messages."""
    if is_converted(suffix):
        try:
            return PagedText(_convert(data, suffix))
        except _Unreadable as problem:
            raise ToolError(f"{name} {problem}") from None
    plain = PlainText(data, charset)
    if plain.is_binary:
        raise BinaryFile(
            f"{name} is a binary file. Only text, CSV, PDF, DOCX and XLSX can be read."
        )
    header = _table_top(plain.text) if suffix in (".csv", ".tsv") else ""
    return PagedText([Section(plain.text, header)])


def _convert(data: bytes, suffix: str) -> list[Section]:
    kind = suffix[1:].upper()
    try:
        return list(_CONVERTERS[suffix](data))
    except _Unreadable:
        raise
    except Exception as error:  # A damaged file can make a parser raise nearly anything.
        cause = type(error).__name__
        if isinstance(error, ImportError) or cause == "MissingDependencyException":
            raise missing_extra("documents", f"Reading {kind} files") from None
        if cause in ("PDFPasswordIncorrect", "PDFEncryptionError"):
            raise _Unreadable(_ENCRYPTED) from None
        if cause == "ResourceLimitExceeded":
            raise _Unreadable(_TOO_LARGE) from None
        detail = shorten(str(error) or cause, 200)
        raise _Unreadable(f"is damaged, or is not a {kind} file ({detail}).") from None


def _pdf(data: bytes) -> Iterator[Section]:
    for part in data.split(b"endstream"):
        stream = part.partition(b"stream")[2].lstrip(b"\r\n")
        with suppress(zlib.error):  # Not every stream is deflated.
            if (
                len(zlib.decompressobj().decompress(stream, MAX_EXPANDED_BYTES))
                == MAX_EXPANDED_BYTES
            ):
                raise _Unreadable(_TOO_LARGE)
    from markitdown import StreamInfo
    from markitdown.converters import PdfConverter

    text = PdfConverter().convert(io.BytesIO(data), StreamInfo()).markdown
    if not text.strip():
        raise _Unreadable("holds no text. It may be a scan, which needs OCR first.")
    return markdown_sections(text.replace("\f", "\n").strip())


def _docx(data: bytes) -> Iterator[Section]:
    _check_archive(data)
    from markitdown import StreamInfo
    from markitdown.converters import DocxConverter

    converted = DocxConverter().convert(  # type: ignore[no-untyped-call]
        io.BytesIO(data), StreamInfo(), escape_underscores=False, escape_asterisks=False
    )
    return markdown_sections(converted.markdown)


def _xlsx(data: bytes) -> Iterator[Section]:
    """Each sheet as CSV. markitdown goes through pandas, which rewrites blanks and codes."""
    _check_archive(data)
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    cells = characters = 0
    with (
        closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as results,
        closing(load_workbook(io.BytesIO(data), read_only=True)) as formulas,
    ):
        for sheet, formula_sheet in zip(results.worksheets, formulas.worksheets, strict=True):
            table = io.StringIO()
            writer = csv.writer(table, lineterminator="\n")
            # Some programs state a wrong size, which would hide rows.
            sheet.reset_dimensions()
            formula_sheet.reset_dimensions()
            for row, formula_row in zip(sheet.rows, formula_sheet.values, strict=True):
                shown = list(map(_cell_text, row, formula_row))
                cells += len(shown)
                characters += sum(map(len, shown))
                if cells > MAX_CELLS or characters > MAX_EXPANDED_BYTES:
                    raise _Unreadable(_TOO_LARGE)
                if any(shown):
                    writer.writerow(shown)
            hidden = "" if sheet.sheet_state == "visible" else " (hidden)"
            title, text = f"## Sheet: {sheet.title}{hidden}\n", table.getvalue()
            yield Section(f"{title}{text}\n", title + _table_top(text))


_CONVERTERS: dict[str, Callable[[bytes], Iterator[Section]]] = {
    ".pdf": _pdf,
    ".docx": _docx,
    ".xlsx": _xlsx,
    ".xlsm": _xlsx,
}


def _check_archive(data: bytes) -> None:
    if data.startswith(_OLE_SIGNATURE):
        raise _Unreadable(
            "is protected by a password, or is in the old Office format. "
            "Ask for a DOCX or XLSX copy without a password."
        )
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_EXPANDED_BYTES:
            raise _Unreadable(_TOO_LARGE)


def _cell_text(cell: Any, formula: Any) -> str:
    value = cell.value
    if value is None:
        # A workbook that a script wrote holds formulas whose results nobody has computed.
        uncomputed = formula is not None and cell.data_type == "n"
        return str(getattr(formula, "text", formula)) if uncomputed else ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float):
        return _number_text(value, cell.number_format or "")
    return str(value)


def _number_text(number: float, number_format: str) -> str:
    """The full value, with those parts of its format that change what it means."""
    if "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format):
        return f"{number * 100:.15g}%"
    mask = re.sub(r'[\\"]', "", number_format)
    if re.fullmatch(r"0[0 -]*0", mask) and number >= 0 and number == int(number):
        digits = str(int(number)).zfill(mask.count("0"))
        fits = len(digits) == mask.count("0")
        return mask.replace("0", "{}").format(*digits) if fits else digits
    return str(number) if isinstance(number, int) else f"{number:.15g}"


def _table_top(text: str) -> str:
    """The lines down to the header: the first row that is as wide and as full as most rows."""
    lines = list(islice(io.StringIO(text[: csv.field_size_limit()]), _ROWS_TO_FIND_HEADER))
    # The rarer delimiters come first, since commas also occur inside numbers and names.
    for delimiter in "\t;|,":
        reader = csv.reader(lines, delimiter=delimiter)
        with suppress(csv.Error):
            rows = [(used, reader.line_num) for row in reader if (used := _used_columns(row))]
            width = median_low([used[-1] for used, _ in rows] or [0])
            if width > 1:
                filled = median_low(len(used) for used, _ in rows)
                ends = (end for used, end in rows if used[-1] >= width and len(used) >= filled)
                return "".join(lines[: next(ends, 1)])
    return "".join(lines[:1])


def _used_columns(row: list[str]) -> list[int]:
    return [column for column, cell in enumerate(row, 1) if cell.strip()]


def markdown_sections(text: str) -> Iterator[Section]:
    """Prose and tables in turn, each table headed by its first row with words in it."""
    for is_table, group in groupby(io.StringIO(text), lambda line: line.startswith("|")):
        block = "".join(group)
        top = re.match(r"\W*+.*\n", block) if is_table else None
        yield Section(block, top[0] if top else "")
