"""A row's files: those that it names, and the pictures that it holds."""

import base64
import binascii
import hashlib
import io
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.options import FileLimits
from qitos.engine.inputs import Files, gather
from qitos.engine.journal import jsonable
from qitos.engine.pictures import is_picture
from qitos_orchestrator.evaluation.columns import is_blank, spelled, structured

_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,|(?=iVBORw0KGgo|/9j/)")


class RowFiles:
    def __init__(
        self, base: Path, hidden: tuple[Path, ...], most: FileLimits, scratch: Callable[[], Path]
    ) -> None:
        """`hidden` are files and folders that hold targets, and so may enter no workspace."""
        self._base, self._most, self._scratch = base.resolve(), most, scratch
        self._hidden = [path.resolve() for path in hidden]
        self._present: set[str] = set()
        self.missing: dict[str, str] = {}
        """By column, the first attachment that is not there."""
        # Many rows may name one repository.
        self._digest_of = lru_cache(1024)(lambda *paths: gather(paths, most=most).digest)

    def digest(self, files: Files | None) -> str:
        if isinstance(files, list):
            return self._digest_of(*files)
        return gather(files, most=self._most).digest

    def listed(self, cell: Any) -> Files | None:
        """Paths, or texts by file name."""
        if isinstance(cell := structured(cell), str):
            cell = [name.strip() for name in re.split(r"[;\n]", cell) if name.strip()]
        if not cell:
            return None
        parts = cell.values() if isinstance(cell, dict) else cell
        if not isinstance(cell, list | dict) or not all(isinstance(one, str) for one in parts):
            raise UsageError("The files must be a list of paths, or texts by file name.")
        return cell if isinstance(cell, dict) else [self._path(name) for name in cell]

    def _path(self, name: str) -> str:
        path = Path(os.path.realpath(self._base / name.replace("\0", "")))
        if not path.is_relative_to(self._base):
            raise UsageError(f"The file {name!r} is outside {self._base}. Move it in there.")
        for hidden in self._hidden:
            if _overlap(hidden, path):
                raise UsageError(
                    f"The files {name!r} would show the method {hidden.name}, which holds the "
                    "targets. Keep the task's files in a folder of their own."
                )
        return os.path.join(self._base, name)  # Not through Path, which drops the dot of `data/.`.

    def attached(self, column: str, cell: Any) -> list[str]:
        """The paths for a column such as `file_name` or `image`, if it holds files."""
        items = cell if isinstance(cell := structured(cell), list) else [cell]
        found = []
        for number, item in enumerate(items, 1):
            name = f"{column}_{number}" if items[1:] else column
            if isinstance(item, Mapping):  # As Hugging Face stores a picture.
                item = item.get("bytes") or item.get("path")
            if content := _picture_content(item):
                found.append(self._stored(name, content))
            elif isinstance(item, str) and not is_blank(item) and _is_file(column, item.strip()):
                found += self._existing(column, item.strip())
        return found

    def _existing(self, column: str, name: str) -> list[str]:
        """Such a column may only say where the row came from, so it can do without its files."""
        with suppress(UsageError):
            if "://" not in name and os.path.exists(path := self._path(name)):
                self._present.add(column)
                return [path]
        self.missing.setdefault(column, name)
        return []

    def require_all_or_none(self) -> None:
        for column in self._present & self.missing.keys():
            raise UsageError(
                f"The {column} {self.missing[column]!r:.200} is not in {self._base}, though others "
                f"are. Put the file there, or add --leave-out {column}."
            )

    def _stored(self, name: str, content: bytes) -> str:
        """Named for its column, since a picture's own name may be its label."""
        from PIL import Image

        try:
            suffix = str(Image.open(io.BytesIO(content)).format).lower().replace("mpo", "jpeg")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise UsageError(f"The {name} cannot be read as a picture: {error}") from None
        folder = self._scratch() / hashlib.sha256(content).hexdigest()[:32]
        folder.mkdir(exist_ok=True)
        (path := folder / f"{re.sub(r'[^a-z0-9]+', '_', name.lower())}.{suffix}").write_bytes(
            content
        )
        return str(path)

    def joined(self, files: Files | None, paths: list[str]) -> Files | None:
        if paths and isinstance(files, dict):
            texts = gather(files, most=self._most)
            texts.save(folder := self._scratch() / texts.digest)
            return [f"{folder}/.", *paths]
        return [*(files or ()), *paths] if paths else files


def without_content(cell: Any, paths: list[str]) -> Any:
    """An attachment's cell for the task's `sample`, which pictures themselves would swell."""
    items = cell if isinstance(cell, list) else [cell]
    is_small = all(isinstance(one, str) and len(one) < 4096 for one in items)
    return jsonable(cell) if is_small or not paths else "; ".join(map(os.path.basename, paths))


def require_apart(files: Files | None, tests: Files | None) -> None:
    if isinstance(files, list) and isinstance(tests, list):
        for one, test in ((Path(a).resolve(), Path(b).resolve()) for a in files for b in tests):
            if _overlap(one, test):
                raise UsageError(
                    f"The files {one.name!r} would show the method the hidden {test.name!r}. "
                    "Keep the test_files in a folder of their own."
                )


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _is_file(column: str, text: str) -> bool:
    if spelled(column).startswith(("image", "picture")):
        return is_picture(text) or "://" in text
    return bool(re.search(r"\.\w{1,8}\Z", text))


def _picture_content(item: Any) -> bytes | None:
    if isinstance(item, str) and (head := _DATA_URL.match(item)):
        with suppress(binascii.Error, ValueError):
            return base64.b64decode(item[head.end() :])
        raise UsageError("A picture is not valid base64.")
    if type(item).__module__.startswith("PIL."):
        has_png_mode = item.mode in ("RGB", "RGBA", "L", "LA", "P", "1")
        (item if has_png_mode else item.convert("RGB")).save(content := io.BytesIO(), "PNG")
        return content.getvalue()
    return item if isinstance(item, bytes) else None
