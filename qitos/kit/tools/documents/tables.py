"""Tables as text, and the headers that later pages repeat."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from statistics import median_low

from qitos.kit.tools.paging import Section

_ROWS_TO_FIND_HEADER = 30


def repeated(text: str) -> str:
    """For the rest of a merged cell. A number is marked, or a sum would count it again."""
    return f"{text} (merged)" if re.fullmatch(r"[^\w\s]{0,2} ?\d[\d., ]*\W?", text) else text


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    cells[1:1] = [["---"] * len(row) for row in rows[:1]]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def table_top(text: str) -> str:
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
