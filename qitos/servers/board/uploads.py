"""The files that a browser gives a run. It cannot name a path on this host."""

import base64
import binascii
import posixpath
from collections.abc import Mapping
from functools import cache

from pydantic import BaseModel

from qitos.core import limits
from qitos.core.errors import UsageError
from qitos.engine.ignoring import PRIVATE, TOOL_STATE, VENV_MARK, IgnoreRules

MAX_UPLOAD_BYTES = 64 * limits.MIB
TOO_MUCH = "Start larger ones with `qitos orchestrate --file`."


class Folder(BaseModel):
    """What a browser knows of a folder before it sends any content."""

    paths: list[str]
    gitignores: dict[str, str]
    """By the folder that holds each."""

    def wanted(self) -> list[str]:
        """Without what `--file` would leave out."""
        rules = IgnoreRules(lambda folder: self.gitignores.get(folder, "").encode(errors="replace"))
        venvs = {posixpath.dirname(one) for one in self.paths if one.endswith(f"/{VENV_MARK}")}

        @cache
        def is_left_out(path: str) -> bool:
            folder, _, name = path.rpartition("/")
            if (folder and is_left_out(folder)) or path in venvs:
                return True
            return PRIVATE.match_file(name) or TOOL_STATE.match_file(name)

        return [path for path in self.paths if not (is_left_out(path) or rules.ignores(path))]


def decoded(files: Mapping[str, str]) -> dict[str, bytes] | None:
    """From base64, by path."""
    if secret := next(filter(PRIVATE.match_file, files), None):
        raise UsageError(f"{secret} may hold secrets, so it stays out of every workspace.")
    try:
        contents = {path: base64.b64decode(one, validate=True) for path, one in files.items()}
    except (binascii.Error, ValueError):
        raise UsageError("A file's content is not in base64.") from None
    limits.check_size("The upload", sum(map(len, contents.values())), MAX_UPLOAD_BYTES, TOO_MUCH)
    return contents or None
