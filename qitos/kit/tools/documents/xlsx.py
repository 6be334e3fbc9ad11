"""XLSX: each sheet as CSV. markitdown goes through pandas, which rewrites blanks and codes."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import accumulate
from typing import Any

from qitos.kit.tools.documents.cell_formats import value_text
from qitos.kit.tools.documents.office import Package
from qitos.kit.tools.documents.source import MAX_EXPANDED_BYTES, TOO_LARGE, Source, Unreadable
from qitos.kit.tools.documents.tables import repeated, table_top
from qitos.kit.tools.paging import Section

MAX_CELLS = 2_000_000
_MAX_FORMULAS_LISTED = 30
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_TO_BE_COMPUTED = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")
_RELATIVE_ROW = re.compile(r"(?<=[A-Z])\d{1,7}\b(?![(!])")

# It remarks on harmless oddities of files, which would end up on the user's terminal.
warnings.filterwarnings("ignore", module=r"openpyxl\.")


def sections(source: Source) -> Iterator[Section]:
    package, room = Package(source), _Room()
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    with (
        closing(load_workbook(io.BytesIO(source.data), read_only=True, data_only=True)) as results,
        closing(load_workbook(io.BytesIO(source.data), read_only=True)) as formulas,
    ):
        books = (part for part in package.members if part.endswith("workbook.xml"))
        computed = not any(_TO_BE_COMPUTED.search(package.read(part)) for part in books)
        for sheet, formula_sheet in zip(results.worksheets, formulas.worksheets, strict=True):
            table = _Table(room, computed)
            table.read(sheet, formula_sheet)
            part = sheet._worksheet_path  # A read-only sheet has no `merged_cells`.
            for cells in _MERGED.findall(package.read(part)):
                table.merge(cells.decode())
            hidden = "" if sheet.sheet_state == "visible" else " (hidden)"
            title, (text, header) = f"## Sheet: {sheet.title}{hidden}\n", table.as_csv()
            yield Section(f"{title}{text}", title + header)
            notes = [*table.formula_notes(), *_graphics(package, part)]
            yield Section("".join(f"{note}\n" for note in notes) + "\n")
    yield from package.other_pictures()


class _Room:
    """What is left of the limits on a workbook."""

    def __init__(self) -> None:
        self._cells, self._characters = MAX_CELLS, MAX_EXPANDED_BYTES

    def take(self, cells: int, characters: int) -> None:
        self._cells -= cells
        self._characters -= characters
        if min(self._cells, self._characters) < 0:
            raise Unreadable(TOO_LARGE)


class _Table:
    def __init__(self, room: _Room, computed: bool) -> None:
        self._room, self._computed = room, computed
        self._rows: dict[int, list[str]] = {}
        """By number, those that are not empty."""
        self._last_row = self._width = 0
        self._spanning: set[int] = set()
        """The rows in which a label stands over several columns."""
        self._formulas: dict[tuple[int, str], tuple[str, int]] = {}
        """For formulas that were filled down a column: the first, and how many follow."""

    def read(self, sheet: Any, formula_sheet: Any) -> None:
        # Some programs state a wrong size, which would hide rows.
        sheet.reset_dimensions()
        formula_sheet.reset_dimensions()
        for number, (row, formulas) in enumerate(zip(sheet, formula_sheet, strict=True), 1):
            texts = list(map(self._cell_text, row, formulas))
            self._room.take(len(texts), sum(map(len, texts)))
            if any(texts):
                self._rows[number] = texts
                self._last_row, self._width = number, max(self._width, len(texts))

    def _cell_text(self, cell: Any, written: Any) -> str:
        text = "" if cell.value is None else value_text(cell.value, cell.number_format or "")
        if written.data_type != "f":
            return text
        formula = getattr(written.value, "text", written.value)
        if not isinstance(formula, str):  # A data table has none.
            return text
        # A script's workbook holds formulas that nobody has computed, with no result or with 0.
        if cell.data_type == "n" and (not text or (cell.value == 0 and not self._computed)):
            return formula
        shape = _RELATIVE_ROW.sub(lambda row: f"[{int(row[0]) - cell.row}]", formula)
        new = f"{cell.coordinate} {formula} gives {text or 'no text'}", -1
        first, others = self._formulas.get((cell.column, shape), new)
        self._formulas[cell.column, shape] = first, others + 1
        return text

    def merge(self, cells: str) -> None:
        """Give each row and column of a merged range its value."""
        from openpyxl.utils import range_boundaries  # type: ignore[import-untyped]

        left, top, right, bottom = range_boundaries(cells)
        first = self._rows.get(top, [])
        if not (text := repeated("".join(first[left - 1 : left]))):
            return
        is_title = sum(map(bool, first)) == 1  # It is said once.
        right = left if is_title else min(right, self._width)
        numbers = range(top, min(bottom, self._last_row) + 1)
        self._room.take(len(numbers) * (right - left + 1), 0)
        for number in filter(self._rows.__contains__, numbers):
            row = self._rows[number]
            start = left if number == top else left - 1
            self._room.take(max(start - len(row), 0), (right - start) * len(text))
            row += [""] * (right - len(row))
            row[start:right] = [text] * (right - start)
            if right > left:
                self._spanning.add(number)

    def as_csv(self) -> tuple[str, str]:
        """All the rows, and those down to the header."""
        table = io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        ends = list(accumulate(map(writer.writerow, self._rows.values())))
        text = table.getvalue()
        top = len(table_top(text))
        # Below a label that spans columns come the names of those columns.
        rows = zip(self._rows, ends, strict=True)
        end = next((end for row, end in rows if end >= top and row not in self._spanning), top)
        return text, text[:end]

    def formula_notes(self) -> list[str]:
        notes = [
            f"Formula: {first}" + f", and {others} below it are alike" * bool(others)
            for first, others in self._formulas.values()
        ]
        if len(notes) > _MAX_FORMULAS_LISTED:
            notes[_MAX_FORMULAS_LISTED:] = [f"({len(notes) - _MAX_FORMULAS_LISTED} more formulas)"]
        return notes


def _graphics(package: Package, sheet: str) -> Iterator[str]:
    for part in package.targets(sheet).values():
        if part in package.members and re.search(r"/drawings/[^/]*\.xml$", part):
            found = package.graphics(package.xml(part), package.targets(part))
            # A chart's title is enough, since its values are in the cells.
            yield from (text.partition("\n")[0] for _, text in found)
