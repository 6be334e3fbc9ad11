"""Parquet files and Excel workbooks, through the libraries of the `eval` extra."""

import datetime
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from qitos.core.errors import QitosError, UsageError

NEEDS_THE_EXTRA = 'needs the `eval` extra. In the qitos checkout, run: pip install ".[eval]"'


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise UsageError(f"Reading {path} {NEEDS_THE_EXTRA}") from None
    except QitosError:
        raise
    except Exception as error:  # A damaged file makes these libraries raise almost anything.
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {path} as {kind}: {cause}") from None


def parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    with _reading(path, "Parquet"), path.open("rb") as file:
        from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

        for batch in ParquetFile(file).iter_batches(batch_size=64):
            yield from batch.to_pylist(maps_as_pydicts="strict")


@contextmanager
def sheets(path: Path) -> Iterator[dict[str, Iterator[list[str]]]]:
    """The rows of each visible sheet, with cells as text, as in a CSV file."""
    with _reading(path, "a workbook"):
        from openpyxl import load_workbook  # type: ignore[import-untyped]

        with warnings.catch_warnings(action="ignore"):  # Of styles that it does not know.
            book = load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in shown:
                sheet.reset_dimensions()  # Some programs state too small a size.
            yield {one.title: (list(map(_text, row)) for row in one.rows) for one in shown}


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float() if "%" in cell.number_format:
            return f"{100 * value:.13g}%"
        case float():
            return f"{value:.15g}"
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
    from openpyxl.utils.escape import unescape  # type: ignore[import-untyped]

    return str(unescape(str(value))).replace("\r\n", "\n")
