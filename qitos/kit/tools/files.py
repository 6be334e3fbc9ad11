"""Read-only tools over the workspace."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial

from qitos.core.errors import ToolError
from qitos.core.limits import MAX_READ_BYTES
from qitos.core.text import shorten
from qitos.core.tool import Tool, tool
from qitos.engine.pictures import is_picture
from qitos.engine.runtime import runtime
from qitos.kit.tools.documents import (
    has_parts,
    is_converted,
    leading_parts,
    read_document,
    suffix_of,
)
from qitos.kit.tools.documents.archive import Archive, refuse_bomb
from qitos.kit.tools.documents.source import BinaryFile, Source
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
    """Read a text, picture, PDF, DOCX, PPTX, XLSX or ZIP file: a page, or numbered lines."""
    path = posixpath.normpath(path)
    file, part = _split(path)
    paged = _read(existing_file(file), part)
    if start_line is None and end_line is None:
        return paged.page(page, path, "page={page}, or start_line={line}")
    return paged.lines(start_line or 1, None if end_line == -1 else end_line, path)


@tool
def search_files(text: str, path: str = ".", page: int = 1, regex: bool = False) -> str:
    """Find text in a file, folder or glob, as path:line. Any case; a regex is case-sensitive."""
    find = regex_finder(text) if regex else phrase_finder(text)
    asked = _real(path)
    skipped: list[str] = []

    def matches() -> Iterator[str]:
        for name, read in _to_search(asked, skipped):
            runtime().cancel.check()
            if is_picture(name) and name != asked:
                continue
            try:
                paged = read()
            except ToolError as error:
                if name == asked or not isinstance(error, BinaryFile):
                    skipped.append(f"Not searched: {error}")
            else:
                skipped.extend(paged.unsearchable(name))
                yield from _matches_in(name, paged, find)

    lines = first_matches(matches()) or ["No line contains it."]
    lines += skipped[:_MAX_SKIPPED_SHOWN]
    if len(skipped) > _MAX_SKIPPED_SHOWN:
        lines.append(f"Not searched: {len(skipped) - _MAX_SKIPPED_SHOWN} more unreadable files.")
    return PagedText.of_lines(lines).page(page, f"Search for {shorten(text, 100)!r}")


FILE_TOOLS: list[Tool] = [list_files, read_file, search_files]


def locate(path: str) -> tuple[str, list[str]]:
    """Where `path` leads through links, and the one file there or all files in that folder."""
    real, paths = _real(path), list(runtime().files.entries())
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


def _real(path: str) -> str:
    with suppress(ToolError):  # A path outside the workspace is reported as not found.
        return runtime().files.resolved(path or ".")
    return posixpath.normpath(path)


def _split(path: str) -> tuple[str, str]:
    """`a.zip/b/c` as `a.zip` and `b/c`. Any other path has no second part."""
    for file in leading_parts(path):
        if has_parts(suffix_of(file)) and runtime().files.has(file):
            return file, path[len(file) + 1 :]
    return path, ""


def _to_search(path: str, skipped: list[str]) -> Iterator[tuple[str, Callable[[], PagedText]]]:
    """The name of each file at `path`, also in archives, and how to read it."""
    entries = runtime().files.entries()
    globbed = [name for name in entries if "*" in path and _globs(path, name)]
    file, part = _split(path)
    # Skip links: their targets are searched under their own names.
    names = [name for name in globbed or locate(file)[1] if not entries[name].link]
    small = {entries[name].digest for name in names if entries[name].size <= MAX_READ_BYTES}
    runtime().files.blobs.prefetch(small)
    for name in names:
        if suffix_of(name) != ".zip":
            yield (f"{name}/{part}" if part else name), partial(_read, name, part)
            continue
        try:
            yield from _members(name, part, skipped)
        except ToolError as error:
            skipped.append(f"Not searched: {error}")


def _members(
    path: str, part: str, skipped: list[str]
) -> Iterator[tuple[str, Callable[[], PagedText]]]:
    source = Source(path, runtime().files.read_for_tool(path), ".zip")
    with source.reading():
        archive = Archive(source)
        names = [
            name
            for name in archive.members
            if not part or part in leading_parts(name) or _globs(part, name)
        ]
        refuse_bomb(archive.members[name] for name in names)

    def read(name: str) -> PagedText:
        return read_document(source.path_of(name), archive.read(name), suffix_of(name))

    if part and not names:  # It is deeper inside, or not there.
        yield source.path_of(part), partial(_read, path, part)
    for name in names:
        if suffix_of(name) == ".zip":
            skipped.append(f"Not searched: {source.path_of(name)} is an archive in an archive.")
        else:
            yield source.path_of(name), partial(read, name)


def _globs(pattern: str, name: str) -> bool:
    return fnmatchcase(name, posixpath.normpath(pattern).replace("**/", "*"))


def _matches_in(name: str, paged: PagedText, find: Finder) -> Iterator[str]:
    line, counted_to = 1, 0
    for start, shown in excerpts(paged.text, find(paged.text)):
        line, counted_to = line + paged.text.count("\n", counted_to, start), start
        place = f", page {paged.page_at(start)}" if is_converted(suffix_of(name)) else f":{line}"
        yield f"{name}{place}: {shown}"


def _read(path: str, part: str) -> PagedText:
    files, suffix = runtime().files, suffix_of(path)
    key = (files.digest_of(path), path, part)
    return _cache.get(
        key, lambda: read_document(path, files.read_for_tool(path), suffix, part=part)
    )
