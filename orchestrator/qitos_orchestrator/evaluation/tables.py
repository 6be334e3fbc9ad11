"""The rows of a data set's file, each with its place in the file."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from qitos.core.errors import UsageError
from qitos.core.limits import MAX_RESULT_BYTES
from qitos_orchestrator.evaluation.binary_tables import parquet_rows, sheets

Rows = Iterator[tuple[str, Any]]
"""Each row with its place, such as `tasks.csv, line 7`."""
Recognise = Callable[[list[str]], int]
"""How many of the wanted columns these cells name. 0 if they cannot be the header."""

_SEPARATORS = ",\t;|"
_TITLE_LINES = 50
_BETWEEN_ITEMS = re.compile(r"[\s,\[]*")


def read_rows(path: Path, recognise: Recognise) -> Rows:
    name = path.name.lower()
    kind = Path(name.removesuffix(".gz")).suffix
    if name.endswith(".parquet"):
        return numbered(parquet_rows(path), str(path))
    if name.endswith((".xlsx", ".xlsm")):
        return _workbook(path, recognise)
    if kind not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt"):
        raise UsageError(
            f"Cannot read {path} as a data set. Give a .jsonl, .json, .csv, .parquet or .xlsx."
        )
    return _text_rows(path, kind, recognise)


def _text_rows(path: Path, kind: str, recognise: Recognise) -> Rows:
    opener: Any = gzip.open if path.name.lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            is_list = kind in (".jsonl", ".ndjson") and file.read(1) == "["
            file.seek(0)
            if kind == ".json" or is_list:
                yield from _document(file.read(), path)
            elif kind in (".jsonl", ".ndjson"):
                yield from _json_lines(file, path)
            else:
                yield from _table(file, path, recognise)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {path}: {cause}. Check the path and the file.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {max(names, key=names.count)!r} is given twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _json_lines(lines: Iterable[str], path: Path) -> Rows:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield f"{path}, line {number}", _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                raise UsageError(
                    f"{path}, line {number} is not valid JSON: {getattr(error, 'msg', error)}. "
                    "Put one object on each line."
                ) from None


def _document(text: str, path: Path) -> Rows:
    """A list of rows, an object that holds one such list, or JSON Lines by another name."""
    try:
        whole = _DECODER.decode((text.strip() and text) or "[]")
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", error)
        if problem == "Extra data" and text.lstrip().startswith("{"):
            yield from _json_lines(text.split("\n"), path)
            return
        line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise UsageError(f"{path}{line} is not valid JSON: {problem}.") from None
    if isinstance(whole, list) and all(isinstance(row, dict) for row in whole):
        end, counted, number = 0, 0, 1
        for row in whole:
            start = _BETWEEN_ITEMS.match(text, end).end()  # type: ignore[union-attr]
            number, counted = number + text.count("\n", counted, start), start
            end = _DECODER.raw_decode(text, start)[1]
            yield f"{path}, line {number}", row
        return
    if isinstance(whole, dict):
        lists = [one for one in whole.values() if isinstance(one, list) and one]
        lists = [one for one in lists if isinstance(one[0], dict)]
        whole = lists[0] if len(lists) == 1 else [whole]
    yield from numbered(whole if isinstance(whole, list) else [whole], str(path))


def numbered(rows: Iterable[Any], source: str) -> Rows:
    return ((f"{source}, row {number}", row) for number, row in enumerate(rows, 1))


def _fit(cells: list[str], recognise: Recognise) -> tuple[int, int]:
    return recognise(cells), sum(bool(cell.strip()) for cell in cells)


def _header_among(lines: list[list[str]], recognise: Recognise) -> int:
    """How many lines of title stand above the header."""
    fits = [_fit(cells, recognise) for cells in lines]
    # Where no line names a column, the first wide one is what the error should speak of.
    return max(range(len(lines)), key=lambda n: (fits[n][0], not fits[n][0] and fits[n][1] > 1))


def _records(lines: Iterator[tuple[str, list[str]]], if_too_wide: str) -> Rows:
    """The first of `lines` is the header."""
    place, header = next(lines)
    header = [name.strip() for name in header]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UsageError(f"{place} has two columns named {repeated[0]!r}. Rename one.")
    width = max((n for n, name in enumerate(header, 1) if name), default=0)
    for place, cells in lines:
        if any(cell.strip() for cell in cells[width:]):
            raise UsageError(f"{place} has more cells than the header. {if_too_wide}")
        if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != header:
            cells += [""] * (width - len(cells))
            yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _table(file: IO[str], path: Path, recognise: Recognise) -> Rows:
    if not (top := list(islice(file, _TITLE_LINES))):
        return

    def split(line: str, separator: str) -> list[str]:
        return next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])

    best = [max(_SEPARATORS, key=lambda one: _fit(split(line, one), recognise)) for line in top]
    titles = _header_among(list(map(split, top, best)), recognise)
    separator = best[titles]
    file.seek(0)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RESULT_BYTES))
    spaced = f"{separator} " in top[titles]  # Otherwise leading spaces are data, as in code.
    below = islice(file, titles, None)
    reader = csv.reader(below, delimiter=separator, strict=True, skipinitialspace=spaced)

    def lines() -> Iterator[tuple[str, list[str]]]:
        place = f"{path}, line {titles + 1}"
        try:
            for cells in reader:
                yield place, cells
                place = f"{path}, line {titles + reader.line_num + 1}"
        except csv.Error as error:
            raise UsageError(
                f"{place} has a stray quote ({error}). Put the whole cell in double quotes, "
                "and double those inside it."
            ) from None

    yield from _records(lines(), f"Put a cell that holds {separator!r} in double quotes.")


def _workbook(path: Path, recognise: Recognise) -> Rows:
    """The one sheet that has tasks. Others may hold notes."""
    with sheets(path) as found:
        tops = {name: top for name in found if (top := list(islice(found[name], _TITLE_LINES)))}
        fitting = [name for name, top in tops.items() if any(map(recognise, top))]
        if fitting[1:]:
            raise UsageError(
                f"{path} has tasks in the sheets {fitting[0]!r} and {fitting[1]!r}. "
                "Save the one that you mean as a file of its own."
            )
        for name in fitting or list(tops)[:1]:
            lines = enumerate(chain(tops[name], found[name]), 1)
            below = islice(lines, _header_among(tops[name], recognise), None)
            placed = ((f"{path}, row {number}", cells) for number, cells in below)
            yield from _records(placed, "Give each column a name.")
