"""DOCX as Markdown. What the converter would drop is first rewritten as ordinary text."""

import io
import logging
import zipfile
from typing import Any

from qitos.kit.tools.documents.equations import equation_text
from qitos.kit.tools.documents.office import Package, tag_of, value_of, words_in
from qitos.kit.tools.documents.source import Source
from qitos.kit.tools.documents.tables import markdown_sections, repeated
from qitos.kit.tools.paging import Section

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_TEXT_PARTS = ("word/document", "word/footnotes", "word/endnotes", "word/comments.")
_MAX_COLUMNS = 63  # Word's own limit.

# It remarks on harmless oddities of files, which would end up on the user's terminal.
logging.getLogger("bs4").addHandler(logging.NullHandler())


def sections(source: Source) -> list[Section]:
    package, rewritten = Package(source), io.BytesIO()
    from markitdown import StreamInfo
    from markitdown.converters import DocxConverter

    with zipfile.ZipFile(rewritten, "w") as copy:
        # Some programs spell that folder in two ways, which zipfile refuses. It holds no text.
        for part in (one for one in package.members if not one.lower().startswith("customxml/")):
            is_text = part.startswith(_TEXT_PARTS)
            copy.writestr(part, _spelled_out(package, part) if is_text else package.read(part))
    converted = DocxConverter().convert(  # type: ignore[no-untyped-call]
        rewritten,
        StreamInfo(),
        style_map="comment-reference => sup",
        sup_symbol="<sup>",
        sub_symbol="<sub>",
        escape_underscores=False,
        escape_asterisks=False,
    )
    return [*markdown_sections(converted.markdown), *package.other_pictures()]


def _spelled_out(package: Package, part: str) -> bytes:
    from lxml import etree  # type: ignore[import-untyped]

    root = package.xml(part)
    for equation in list(root.iter("{*}oMath")):
        equation.getparent().replace(equation, _run(root, equation_text(equation)))
    etree.strip_tags(root, "{*}oMathPara")
    _name_graphics(package, part, root)
    _mark_changes(root)
    for table in list(root.iter(f"{_W}tbl")):
        _split_merged_cells(table)
    return bytes(etree.tostring(root, encoding="utf-8"))


def _name_graphics(package: Package, part: str, root: Any) -> None:
    said = set()  # Word saves some twice, once for older programs.
    for graphic, text in package.graphics(root, package.targets(part)):
        run = next(graphic.iterancestors(f"{_W}r"), None)
        if run is not None and (run, text) not in said:
            said.add((run, text))
            run.addnext(_run(root, text))
        graphic.getparent().remove(graphic)


def _mark_changes(root: Any) -> None:
    for change in list(root.iter(f"{_W}ins", f"{_W}del")):
        if tag_of(change.getparent()) == "trPr":  # A deleted row is kept, with its text marked.
            change.getparent().remove(change)
        elif texts := list(change.iter(f"{_W}t", f"{_W}delText")):
            change.insert(0, _run(root, "[inserted: " if tag_of(change) == "ins" else "[deleted: "))
            change.append(_run(root, "]"))
            change.tag = f"{_W}ins"
            for text in texts:
                text.tag = f"{_W}t"


def _split_merged_cells(table: Any) -> None:
    above: dict[int, str] = {}
    for row in table.iterfind(f"{_W}tr"):
        cells = [cell for cell in row.iter(f"{_W}tc") if next(cell.iterancestors(row.tag)) is row]
        column = min(int(value_of(row, "trPr/gridBefore", "0")), _MAX_COLUMNS)
        for _ in range(column):
            row.insert(0, _cell(row, ""))
        for cell in cells:
            width = min(int(value_of(cell, "tcPr/gridSpan", "1")), _MAX_COLUMNS)
            merged = cell.find(f"{_W}tcPr/{_W}vMerge") is not None
            if merged and value_of(cell, "tcPr/vMerge") != "restart":
                cell.append(_paragraph(row, above.get(column, "")))
            else:
                above[column] = repeated(" ".join(map(words_in, cell.iter(f"{_W}p"))).strip())
            for properties in cell.findall(f"{_W}tcPr"):
                cell.remove(properties)
            for _ in range(width - 1):  # A title across the whole table is said once.
                cell.addnext(_cell(row, above.get(column, "") if len(cells) > 1 else ""))
            column += width


def _holding(child: Any, tag: str) -> Any:
    parent = child.makeelement(_W + tag)
    parent.append(child)
    return parent


def _run(neighbour: Any, text: str) -> Any:
    run = neighbour.makeelement(f"{_W}r")
    for line in text.split("\n"):
        words = run.makeelement(f"{_W}t")
        words.text = line
        run.extend([words, run.makeelement(f"{_W}br")])
    del run[-1]
    return run


def _paragraph(neighbour: Any, text: str) -> Any:
    return _holding(_run(neighbour, text), "p")


def _cell(neighbour: Any, text: str) -> Any:
    return _holding(_paragraph(neighbour, text), "tc")
