"""PPTX: each slide's text, tables, charts and speaker notes, in reading order."""

import io
from collections.abc import Iterator
from typing import Any

from qitos.kit.tools.documents.equations import equation_text
from qitos.kit.tools.documents.office import Package, tag_of
from qitos.kit.tools.documents.source import Source
from qitos.kit.tools.documents.tables import markdown_sections, markdown_table, repeated
from qitos.kit.tools.paging import Section

_TRUE = ("1", "true")


def sections(source: Source) -> Iterator[Section]:
    package = Package(source)
    from pptx import Presentation

    for number, slide in enumerate(Presentation(io.BytesIO(source.data)).slides, 1):
        hidden = " (hidden)" if slide.element.get("show", "1") not in _TRUE else ""
        blocks = [f"## Slide {number}{hidden}", *_blocks(package, slide)]
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes is not None and notes.text.strip():
            blocks.append(f"Speaker notes: {notes.text}".replace("\v", "\n"))
        yield from markdown_sections("\n".join(filter(str.strip, blocks)) + "\n\n")
    yield from package.other_pictures()


def _blocks(package: Package, slide: Any) -> Iterator[str]:
    # python-pptx passes over a shape that is saved in two forms, as one with an equation is.
    for forms in list(slide.element.iterfind(".//{*}spTree//{*}AlternateContent")):
        for shape in list(forms[0]):
            forms.addprevious(shape)
        forms.getparent().remove(forms)
    links = slide.part.rels.items()
    targets = {key: link.target_partname[1:] for key, link in links if not link.is_external}
    title = slide.shapes.title
    for shape in sorted(_ungrouped(slide.shapes), key=lambda shape: shape != title):
        table = shape.element.find(".//{*}tbl")
        yield _text(shape.element) if table is None else _table(table)
        yield from (text for _, text in package.graphics(shape.element, targets))


def _ungrouped(shapes: Any) -> Iterator[Any]:
    placed = (shape for shape in shapes if tag_of(shape.element) != "contentPart")  # Pen strokes.
    for shape in sorted(placed, key=lambda shape: (shape.top or 0, shape.left or 0)):
        yield from _ungrouped(shape.shapes) if tag_of(shape.element) == "grpSp" else [shape]


def _text(holder: Any) -> str:
    lines = []
    for paragraph in holder.iter("{*}p"):
        style = paragraph.find("{*}pPr")
        depth = 0 if style is None else min(int(style.get("lvl", 0)), 8)
        lines.append("  " * depth + "".join(map(_run, paragraph)))
    return "\n".join(filter(str.strip, lines))


def _run(run: Any) -> str:
    if tag_of(run) == "br":
        return "\n"
    if equations := list(run.iter("{*}oMath")):
        return " ".join(map(equation_text, equations))
    text, style = run.findtext("{*}t") or "", run.find("{*}rPr")
    raised = 0 if style is None else float(style.get("baseline", "0").rstrip("%"))
    tag = "sup" if raised > 0 else "sub"
    return f"<{tag}>{text}</{tag}>" if raised and text.strip() else text


def _table(table: Any) -> str:
    rows: list[list[str]] = []
    for row in table.iterfind("{*}tr"):
        cells = row.findall("{*}tc")
        is_title = all(cell.get("hMerge") in _TRUE for cell in cells[1:])
        texts: list[str] = []
        for column, cell in enumerate(cells):
            if cell.get("vMerge") in _TRUE and rows:
                texts.append(repeated(rows[-1][column]))
            elif cell.get("hMerge") in _TRUE and texts:
                texts.append("" if is_title else repeated(texts[-1]))
            else:
                texts.append(_text(cell))
        rows.append(texts)
    return markdown_table(rows)
