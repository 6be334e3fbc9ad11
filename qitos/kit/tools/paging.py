"""Long text, in pages that a model can read and search."""

import re
import threading
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby, islice

from qitos.core.errors import ToolError
from qitos.core.messages import Image, illustrated
from qitos.core.options import Sizes
from qitos.core.text import shorten
from qitos.engine.runtime import active_runtime

MAX_MATCHES = 500
MAX_IMAGES = 4
"""In one result."""
_MAX_HEADER_CHARACTERS = 1500
_CONTEXT_CHARACTERS = 200


def page_size() -> int:
    current = active_runtime()
    return (current.options.shown if current else Sizes()).page


@dataclass(frozen=True)
class Picture:
    number: int
    """Which of its file's own pages it is."""
    draw: Callable[[], Image]
    """Called only when it is shown, since a scan may have hundreds."""


@dataclass(frozen=True)
class Section:
    text: str
    header: str = ""
    """The start of `text`, to be repeated on each page that begins further down in it."""
    picture: Picture | None = None
    """Shown with the first line of `text`."""


class PagedText:
    def __init__(self, sections: Iterable[Section], file_size: int = 0) -> None:
        parts = list(sections)
        self.text = "".join(part.text for part in parts)
        self._sections = [(len(part.text), part.header) for part in parts]
        starts = accumulate((len(part.text) for part in parts), initial=0)
        self._pictures = {
            start + part.text.startswith("\n"): part.picture
            for start, part in zip(starts, parts, strict=False)
            if part.picture
        }
        self._picture_starts = list(self._pictures)
        self.size = len(self.text) + (file_size if self._pictures else 0)
        """What it holds in memory. Pictures keep the file that they are drawn from."""
        self._layouts: dict[int, tuple[list[int], list[str]]] = {}

    @classmethod
    def of_lines(cls, lines: Iterable[str]) -> "PagedText":
        return cls([Section("\n".join(lines))])

    def _layout(self) -> tuple[list[int], list[str]]:
        """Where each page starts, and the header it repeats. Runs differ in their page size."""
        size = page_size()
        if size not in self._layouts:
            starts, headers, section_start = [0], [""], 0
            for length, header in self._sections:
                section_end = section_start + length
                while (cut := self._page_end(starts[-1], size - len(headers[-1]))) < section_end:
                    past_header = header and cut >= section_start + len(header)
                    repeated = f"{shorten(header.rstrip(), _MAX_HEADER_CHARACTERS)}\n[...]\n"
                    starts.append(cut)
                    headers.append(repeated if past_header else "")
                section_start = section_end
            self._layouts[size] = starts, headers
        return self._layouts[size]

    def _page_end(self, start: int, room: int) -> int:
        limit = min(start + room, self._pictures_end(start))
        if limit >= len(self.text):
            return len(self.text)
        line_end = self.text.rfind("\n", start, limit) + 1
        return line_end or self.text.rfind(" ", start, limit) + 1 or limit

    def _pictures_end(self, start: int) -> int:
        """Where a text from `start` on must end, so as not to have too many pictures."""
        one_too_many = bisect_left(self._picture_starts, start) + MAX_IMAGES
        return next(iter(self._picture_starts[one_too_many:]), len(self.text))

    def _with_pictures(self, text: str, start: int, end: int) -> str:
        images = [picture.draw() for at, picture in self._pictures.items() if start <= at < end]
        return illustrated(text, *images)

    def unsearchable(self, title: str) -> list[str]:
        """What a search must say of the pictures, if there are any."""
        numbers = enumerate(picture.number for picture in self._pictures.values())
        runs = ([n for _, n in run] for _, run in groupby(numbers, lambda it: it[1] - it[0]))
        pages = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
        if not pages:
            return []
        return [
            f"Not searched: {title} has a scan or picture as its page{'s' * (not pages.isdigit())} "
            f"{shorten(pages, 200)}. Look from page={self.page_at(self._picture_starts[0])} on."
        ]

    def page_at(self, offset: int) -> int:
        return bisect_right(self._layout()[0], offset)

    def page(self, number: int, title: str, turn: str = "page={page}") -> str:
        """`turn` says how to ask for what follows, by its `page` or by its first `line`."""
        starts, headers = self._layout()
        count = len(starts)
        if not 1 <= number <= count:
            raise ToolError(f"There is no page {number}: {title} has pages 1 to {count}.")
        end = starts[number] if number < count else None
        body = self.text[starts[number - 1] : end].strip("\n") or "(empty)"
        if end:
            line = self.text.count("\n", 0, end) + 1
            body += f"\n[More with {turn.format(page=number + 1, line=line)}.]"
        text = f"{title}, page {number} of {count}\n{headers[number - 1]}{body}"
        return self._with_pictures(text, starts[number - 1], end or len(self.text))

    def lines(self, first: int, last: int | None, title: str) -> str:
        """As many of these lines as fit a page, numbered as by `grep -n`."""
        lines = self.text.removesuffix("\n").split("\n")
        if not 1 <= first <= len(lines):
            raise ToolError(f"There is no line {first}: {title} has lines 1 to {len(lines)}.")
        if last is not None and last < first:
            raise ToolError(f"end_line is before line {first}. Leave it out to read to the end.")
        wanted, room = lines[first - 1 : last], page_size()
        shown: list[str] = []
        start = reached = sum(map(len, lines[: first - 1])) + first - 1
        limit = self._pictures_end(start)
        for number, line in enumerate(wanted, first):
            if shown and (len(line) > room or reached >= limit):
                break
            reached += len(line) + 1
            if len(line) > room:
                page = self.page_at(start)
                line = f"{line[:room]}\n[This line is cut. Read all of it from page={page} on.]"
            shown.append(f"{number}\t{line}")
            room -= len(shown[-1]) + 1
        end = first + len(shown) - 1
        if len(shown) < len(wanted):
            shown.append(f"[More with start_line={end + 1}.]")
        text = "\n".join([f"{title}, lines {first}-{end} of {len(lines)}", *shown])
        return self._with_pictures(text, start, reached)

    def find(self, wanted: re.Pattern[str]) -> Iterator[str]:
        """Each matching line, after its page's number."""
        for start, line in excerpts(self.text, (one.span() for one in wanted.finditer(self.text))):
            yield f"page {self.page_at(start)}: {line}"


def excerpts(text: str, spans: Iterable[tuple[int, int]]) -> Iterator[tuple[int, str]]:
    """Where each match starts, and its line. Of a long line, the part round the match."""
    shown_to = -1
    for start, end in spans:
        if end > shown_to:
            end = min(end, start + _CONTEXT_CHARACTERS)
            before = text[max(0, start - _CONTEXT_CHARACTERS) : start].rpartition("\n")[2]
            after = text[end : end + _CONTEXT_CHARACTERS].partition("\n")[0]
            shown_to = end + len(after)
            yield start, (before + text[start:end].replace("\n", " ") + after).strip()


def phrase(text: str) -> re.Pattern[str]:
    """Matches `text` in any letter case, also where a line break falls between its words."""
    if not text.strip():
        raise ToolError("Give the text to look for.")
    return re.compile(r"\s+".join(map(re.escape, text.split())), re.I)


def first_matches(matches: Iterable[str]) -> list[str]:
    lines = list(islice(matches, MAX_MATCHES + 1))
    if len(lines) > MAX_MATCHES:
        lines[-1] = f"Stopped after {MAX_MATCHES} matches. Look for something more specific."
    return lines


def within_a_page(lines: Iterable[str], remedy: str) -> str:
    text = "\n".join(lines)
    return text if len(text) <= page_size() else f"{shorten(text, page_size())}\n[{remedy}]"


class PageCache:
    """The texts read last, so that turning a page does not convert a document again."""

    def __init__(self, max_characters: int = 64_000_000, max_texts: int = 256) -> None:
        self._max_characters = max_characters
        self._max_texts = max_texts
        self._texts: OrderedDict[Hashable, PagedText] = OrderedDict()
        self._characters = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, read: Callable[[], PagedText]) -> PagedText:
        with self._lock:
            if key in self._texts:
                self._texts.move_to_end(key)
                return self._texts[key]
        paged = read()
        with self._lock:
            if self._texts.setdefault(key, paged) is paged:
                self._characters += paged.size
            while self._characters > self._max_characters or len(self._texts) > self._max_texts:
                self._characters -= self._texts.popitem(last=False)[1].size
        return paged
