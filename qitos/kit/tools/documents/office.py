"""What DOCX, PPTX and XLSX share: a ZIP of XML parts, with pictures, charts and diagrams."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from qitos.engine.pictures import is_picture
from qitos.kit.tools.documents.archive import Archive, refuse_bomb
from qitos.kit.tools.documents.cell_formats import saved_number_text
from qitos.kit.tools.documents.source import Source, Unreadable
from qitos.kit.tools.documents.tables import markdown_table
from qitos.kit.tools.paging import Section

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
"""Starts the Office files of before 2007, and newer ones that have a password."""
_REFERENCES = ("}embed", "}link", "}id", "}dm")
_GRAPHICS = ("{*}blip", "{*}imagedata", "{*}chart", "{*}relIds")


class Package(Archive):
    def __init__(self, source: Source) -> None:
        if source.data.startswith(_OLE_SIGNATURE):
            raise Unreadable(
                "is protected by a password, or is in the old Office format. "
                f"Ask for a {source.suffix[1:].upper()} copy without a password."
            )
        super().__init__(source)
        refuse_bomb(self._zip.infolist())
        self._mentioned: set[str] = set()

    def xml(self, part: str) -> Any:
        from lxml import etree  # type: ignore[import-untyped]

        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        return etree.fromstring(self.read(part), parser)

    def targets(self, part: str) -> dict[str, str]:
        """The parts that `part` refers to, by the ids that it uses for them."""
        folder, name = posixpath.split(part)
        if (links := f"{folder}/_rels/{name}.rels") not in self.members:
            return {}
        paths = {one.get("Id"): unquote(one.get("Target", "")) for one in self.xml(links)}
        return {
            key: posixpath.normpath(posixpath.join("/", folder, path)).lstrip("/")
            for key, path in paths.items()
        }

    def graphics(self, root: Any, targets: Mapping[str, str]) -> Iterator[tuple[Any, str]]:
        """Each picture, chart and diagram below `root`, with the text that stands for it."""
        for element in list(root.iter(*_GRAPHICS)):
            parts = [
                targets.get(key) for name, key in element.items() if name.endswith(_REFERENCES)
            ]
            if not parts:  # Word gives a plain text box an empty picture.
                continue
            if (part := next((one for one in parts if one in self.members), None)) is None:
                yield element, "[Picture, which is not saved in this file]"
            elif tag_of(element) == "chart":
                yield element, _chart(self.xml(part))
            elif tag_of(element) == "relIds":
                boxes = map(words_in, self.xml(part).iter("{*}p"))
                yield element, f"[Diagram: {'; '.join(filter(None, boxes))}]"
            else:
                yield element, self._picture(part, _description(element))

    def other_pictures(self) -> list[Section]:
        """Those that `graphics` has not come across, such as in a page's header."""
        rest = [name for name in self.members if "/media/" in name and name not in self._mentioned]
        lines = "\n".join(self._picture(name) for name in rest if is_picture(name))
        return [Section(f"\n\nAlso in this file:\n{lines}")] if lines else []

    def _picture(self, part: str, description: str = "") -> str:
        self._mentioned.add(part)
        start = f"Picture: {description}" if description else "Picture"
        if not is_picture(part):
            return f"[{start}. Its format, {part.rpartition('.')[2].upper()}, cannot be shown]"
        return f"[{start}. To see it, read {self.source.path_of(part)}]"


def tag_of(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def value_of(element: Any, path: str, default: str = "") -> str:
    """The `val` of the element at `path`. Office keeps most properties that way."""
    found = element.find("/".join(f"{{*}}{name}" for name in path.split("/")))
    attributes = {} if found is None else found.attrib
    return next((value for name, value in attributes.items() if name.endswith("val")), default)


def words_in(element: Any) -> str:
    return "".join(one.text or "" for one in element.iter("{*}t", "{*}v")).strip()


def _description(picture: Any) -> str:
    for holder in picture.iterancestors("{*}pic", "{*}inline", "{*}anchor"):
        for named in holder.iter("{*}docPr", "{*}cNvPr"):
            if words := named.get("descr") or named.get("title"):
                return " ".join(words.split()).rstrip(".")
    return ""


def _chart(chart: Any) -> str:
    """The values that were saved with it. python-pptx gives none for scatter or 3-D charts."""
    titles = "; ".join(filter(None, map(words_in, chart.iter("{*}title"))))
    lines = [f"[Chart: {titles}]" if titles else "[Chart]"]
    tables: dict[tuple[tuple[int, str], ...], list[tuple[str, dict[int, str]]]] = {}
    for series in chart.iter("{*}ser"):
        name = " ".join(_points(series, "tx").values()) or series.findtext("{*}tx/{*}v") or ""
        labels = _points(series, "cat") or _points(series, "xVal")
        columns = tables.setdefault(tuple(labels.items()), [])
        columns.append((name, _points(series, "val") or _points(series, "yVal")))
        if sizes := _points(series, "bubbleSize"):
            columns.append((f"{name} (size)", sizes))
    for shared, columns in tables.items():
        columns.insert(0, ("", dict(shared)))
        indexes = sorted({index for _, points in columns for index in points})
        rows = [[points.get(index, "") for _, points in columns] for index in indexes]
        lines.append(markdown_table([[name for name, _ in columns], *rows]))
    return "\n".join(lines)


def _points(series: Any, name: str) -> dict[int, str]:
    number_format = series.findtext(f"{{*}}{name}//{{*}}formatCode")
    points: dict[int, str] = {}
    for point in series.iterfind(f"{{*}}{name}//{{*}}pt"):
        index, text = int(point.get("idx")), saved_number_text(words_in(point), number_format)
        points[index] = f"{text} {points.get(index, '')}".strip()  # Categories can have levels.
    return points
