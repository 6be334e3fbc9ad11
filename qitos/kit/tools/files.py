"""Read-only tools over the workspace."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from qitos.core.errors import ToolError
from qitos.core.text import shorten
from qitos.core.tool import Tool, tool
from qitos.engine.runtime import runtime
from qitos.kit.tools.documents import BinaryFile, is_converted, read_document, suffix_of
from qitos.kit.tools.paging import PageCache, PagedText, excerpts, first_matches
from qitos.kit.tools.searching import Finder, phrase_finder, regex_finder

_MAX_FILES_LISTED_FLAT = 100
_MAX_SKIPPED_SHOWN = 5
_cache = PageCache()


@tool
def list_files(folder: str = ".", page: int = 1) -> str:
    """List the files in a folder."""
    folder, paths = locate(folder)
    entries = runtime().files.entries()
    nested: Counter[str] = Counter()
    lines = []
    for path in paths:
        first, slash, _ = path.removeprefix(f"{folder}/").partition("/")
        if slash and len(paths) > _MAX_FILES_LISTED_FLAT:
            nested[posixpath.normpath(f"{folder}/{first}")] += 1
        elif link := entries[path].link:
            lines.append(f"{path} -> {link}")
        else:
            lines.append(f"{path} ({entries[path].size} bytes)")
    folders = [f"{name}/ ({count} files)" for name, count in nested.items()]
    return PagedText.of_lines(folders + lines).page(page, f"Folder {folder}")


@tool
def read_file(
    path: str, page: int = 1, start_line: int | None = None, end_line: int | None = None
) -> str:
    """Read a text, CSV, PDF, DOCX or XLSX file: one page, or a range of numbered lines."""
    path = posixpath.normpath(path)
    paged = _read(existing_file(path))
    if start_line is None and end_line is None:
        return paged.page(page, path, "page={page}, or start_line={line}")
    return paged.lines(start_line or 1, None if end_line == -1 else end_line, path)


@tool
def search_files(text: str, path: str = ".", page: int = 1, regex: bool = False) -> str:
    """Find text in a file, folder or glob, as path:line. Any case; a regex is case-sensitive."""
    find = regex_finder(text) if regex else phrase_finder(text)
    entries = runtime().files.entries()
    globbed = [name for name in entries if "*" in path and _globs(path, name)]
    real, paths = ("", globbed) if globbed else locate(path)
    skipped: list[str] = []

    def matches() -> Iterator[str]:
        # Skip links: their targets are searched under their own names.
        for name in (name for name in paths if not entries[name].link):
            runtime().cancel.check()
            try:
                paged = _read(name)
            except ToolError as error:
                if name == real or not isinstance(error, BinaryFile):
                    skipped.append(f"Not searched: {error}")
            else:
                yield from _matches_in(name, paged, find)

    lines = first_matches(matches()) or ["No line contains it."]
    lines += skipped[:_MAX_SKIPPED_SHOWN]
    if len(skipped) > _MAX_SKIPPED_SHOWN:
        lines.append(f"Not searched: {len(skipped) - _MAX_SKIPPED_SHOWN} more unreadable files.")
    return PagedText.of_lines(lines).page(page, f"Search for {shorten(text, 100)!r}")


FILE_TOOLS: list[Tool] = [list_files, read_file, search_files]


def locate(path: str) -> tuple[str, list[str]]:
    """Where `path` leads through links, and the one file there or all files in that folder."""
    files, real = runtime().files, posixpath.normpath(path)
    with suppress(ToolError):  # A path outside the workspace is reported as not found.
        real = files.resolved(path or ".")
    paths = list(files.entries())
    if real == ".":
        return real, paths
    if found := [name for name in paths if name == real or name.startswith(f"{real}/")]:
        return real, found
    base = posixpath.basename(real).casefold()
    similar = [name for name in paths if posixpath.basename(name).casefold() == base]
    hint = f"Did you mean {similar[0]!r}?" if similar else "list_files() shows what there is."
    raise ToolError(f"The workspace has no file or folder {real!r}. {hint}")


def existing_file(path: str) -> str:
    real, paths = locate(path)
    if paths != [real]:
        raise ToolError(f"{real} is a folder. Call list_files(folder={real!r}).")
    return real


def _globs(pattern: str, name: str) -> bool:
    return fnmatchcase(name, posixpath.normpath(pattern).replace("**/", "*"))


def _matches_in(name: str, paged: PagedText, find: Finder) -> Iterator[str]:
    line, counted_to = 1, 0
    for start, shown in excerpts(paged.text, find(paged.text)):
        line, counted_to = line + paged.text.count("\n", counted_to, start), start
        place = f", page {paged.page_at(start)}" if is_converted(suffix_of(name)) else f":{line}"
        yield f"{name}{place}: {shown}"


def _read(path: str) -> PagedText:
    files, suffix = runtime().files, suffix_of(path)
    key = (files.digest_of(path), suffix)
    return _cache.get(key, lambda: read_document(path, files.read(path), suffix))
