"""Writes a run's answer, files and patch into a folder, overwriting nothing."""

import base64
import difflib
import errno
import hashlib
import io
import os
import string
import zlib
from collections.abc import Container, Iterator
from itertools import count, filterfalse, pairwise
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from qitos.core.errors import UsageError
from qitos.core.limits import MAX_READ_BYTES, MIB
from qitos.core.resources import is_full
from qitos.engine.disk import create_files
from qitos.engine.manifest import File
from qitos.engine.workspace import Workspace

ANSWER, PATCH = "answer.md", "changes.patch"
_MAX_NAMED = 5
_LINK_MODE = b"120000"
_LENGTHS = string.ascii_uppercase + string.ascii_lowercase


def check_out_folder(folder: Path, inputs: Workspace) -> None:
    """Refuse an unusable output folder before the run has cost anything."""
    for name in (ANSWER, PATCH, *inputs.entries()):
        try:
            os.lstat(folder / name)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise UsageError(f"The path of {name} in --out would be too long.") from None
        else:
            raise UsageError(
                f"{folder / name} exists, and --out overwrites nothing. Use a new folder."
            )
    nearest = next(
        path for path in [folder.absolute(), *folder.absolute().parents] if os.path.lexists(path)
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write to --out {folder}: {nearest} is not a writable folder.")
    if is_full(nearest):
        raise UsageError(f"Cannot write to --out {folder}: its disk is full. Free some room there.")


def write_output(folder: Path, answer: str, before: Workspace, after: Workspace) -> list[str]:
    """Returns a remark for each file that is not where the run had it, or not in the patch."""
    folder.mkdir(parents=True, exist_ok=True)
    meant = list(filterfalse(_belongs_to_git, after.meant_changes(before)))
    large = [
        path for path in meant if max(_size(before, path), _size(after, path)) > MAX_READ_BYTES
    ]
    patch = patch_of(sorted({*meant}.difference(large)), before, after)
    for name, content in ((ANSWER, [(answer + "\n").encode(errors="replace")]), (PATCH, patch)):
        with _free_path(folder, name).open("xb") as stream:
            stream.writelines(content)
    remarks = []
    if large:
        remarks.append(f"Not in the patch, as over {MAX_READ_BYTES // MIB} MiB: {_named(large)}.")
    if any(map(_belongs_to_git, after.entries())):
        remarks.append("Left out the .git that the run made: git would run commands from it.")
    unwanted = {*after.litter_since(before), *filter(_belongs_to_git, after.entries())}
    targets: dict[Path, File] = {}
    for path, file in after.entries().items():
        if path not in unwanted:
            targets[target := _free_path(folder, path, targets)] = file
            if target != folder / path:
                remarks.append(f"{folder / path} was taken, so the run's file is {target}.")
    create_files(targets, after.blobs)
    if ignored := sorted({*after.changed_since(before)} - {*meant} - unwanted):
        names = _named(ignored)
        remarks.append(f"In {folder} but not in the patch, as ignored or private: {names}.")
    return remarks


def _named(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more" * (len(paths) > _MAX_NAMED)
    return ", ".join(paths[:_MAX_NAMED]) + more


def _size(files: Workspace, path: str) -> int:
    return file.size if (file := files.entries().get(path)) else 0


def _belongs_to_git(path: str) -> bool:
    return ".git" in path.lower().split("/")


def _free_path(folder: Path, path: str, taken: Container[Path] = ()) -> Path:
    *parents, name = PurePosixPath(path).parts
    for part in parents:  # Never through a link, which could lead out of the folder.
        folder = next(
            one
            for one in _names(folder, part)
            if one not in taken and not one.is_symlink() and (one.is_dir() or not one.exists())
        )
        folder.mkdir(exist_ok=True)
    return next(one for one in _names(folder, name) if not (one in taken or os.path.lexists(one)))


def _names(folder: Path, name: str) -> Iterator[Path]:
    wanted = folder / name
    yield wanted
    for number in count(2):
        yield wanted.with_stem(f"{wanted.stem}-{number}")


def patch_of(paths: list[str], before: Workspace, after: Workspace) -> Iterator[bytes]:
    """For `git apply`."""
    old_files, new_files = before.entries(), after.entries()
    for path in paths:
        old, new = _version(before, old_files.get(path)), _version(after, new_files.get(path))
        if old and new and (old.mode == _LINK_MODE) != (new.mode == _LINK_MODE):
            # Git turns a file into a link, or back, only by deleting it first.
            yield from _change(path, old, None)
            old = None
        yield from _change(path, old, new)


class _Version(NamedTuple):
    mode: bytes
    content: bytes


def _version(files: Workspace, file: File | None) -> _Version | None:
    if file is None:
        return None
    mode = _LINK_MODE if file.link else b"100755" if file.executable else b"100644"
    return _Version(mode, files.blobs.get_blob(file.digest))


def _change(path: str, old: _Version | None, new: _Version | None) -> Iterator[bytes]:
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield b"diff --git " + a + b" " + b + b"\n"
    if new and not old:
        a = b"/dev/null"
        yield b"new file mode %s\n" % new.mode
    elif old and not new:
        b = b"/dev/null"
        yield b"deleted file mode %s\n" % old.mode
    elif old and new and old.mode != new.mode:
        yield b"old mode %s\nnew mode %s\n" % (old.mode, new.mode)
    was, now = old.content if old else b"", new.content if new else b""
    if was != now and (b"\0" in was or b"\0" in now):
        yield from _binary(was if old else None, now if new else None)
        return
    for line in _diff(io.BytesIO(was).readlines(), io.BytesIO(now).readlines(), a, b):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _diff(old: list[bytes], new: list[bytes], a: bytes, b: bytes) -> Iterator[bytes]:
    """difflib takes minutes over a filtered table, so such a change becomes one hunk."""
    if old == new:
        return
    size = len(old) + len(new)
    # It scans the file once for each place where the two part ways.
    if size < 40_000 and size * len(set(pairwise(old)) ^ set(pairwise(new))) < 2_000_000:
        yield from difflib.diff_bytes(difflib.unified_diff, old, new, a, b)
        return
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    above, below = old[:head][-3:], old[len(old) - tail :][:3]
    removed, added = old[head : len(old) - tail], new[head : len(new) - tail]
    sizes = [len(above) + len(lines) + len(below) for lines in (removed, added)]
    spans = [b"%d,%d" % (head - len(above) + bool(lines), lines) for lines in sizes]
    yield b"--- %s\n+++ %s\n@@ -%s +%s @@\n" % (a, b, *spans)
    for mark, lines in ((b" ", above), (b"-", removed), (b"+", added), (b" ", below)):
        yield from (mark + line for line in lines)


def _alike(old: list[bytes], new: list[bytes]) -> int:
    """How many lines they start with in common."""
    differing = (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(old), len(new)))


def _binary(old: bytes | None, new: bytes | None) -> Iterator[bytes]:
    """Git's form for replacing a whole file. None is a file that does not exist."""
    yield b"index %s..%s\nGIT binary patch\n" % (_object_id(old), _object_id(new))
    for content in (new or b"", old or b""):
        yield b"literal %d\n" % len(content)
        packed = zlib.compress(content, 1)
        for start in range(0, len(packed), len(_LENGTHS)):
            piece = packed[start : start + len(_LENGTHS)]
            yield _LENGTHS[len(piece) - 1].encode() + base64.b85encode(piece, pad=True) + b"\n"
        yield b"\n"


def _object_id(content: bytes | None) -> bytes:
    if content is None:
        return b"0" * 40
    blob = b"blob %d\0" % len(content) + content
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest().encode()


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    plain = [32 < byte < 127 and byte not in b'"\\' for byte in raw]
    if all(plain):
        return raw
    parts = (bytes([byte]) if ok else b"\\%03o" % byte for byte, ok in zip(raw, plain, strict=True))
    return b'"' + b"".join(parts) + b'"'
