"""The version of a user's code, which every process that has the same files arrives at."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType

from qitos.core.errors import UsageError
from qitos.core.frames import OWN_PACKAGES

Versions = Mapping[str, str]
"""By the name of each module."""

_MOST_FILES = 200


def is_users(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    return package not in OWN_PACKAGES and package not in sys.stdlib_module_names


@cache
def version_of(module: ModuleType) -> str | None:
    """Its `CODE_VERSION`, or else a hash of its source and of what it imports from its project."""
    if (declared := vars(module).get("CODE_VERSION")) is not None:
        if not re.fullmatch(r"[\w.+-]{1,64}", str(declared), re.ASCII):
            raise UsageError(
                f"CODE_VERSION in {module.__name__} may hold up to 64 letters, digits and .+-_."
            )
        return str(declared)
    file = Path(vars(module).get("__file__") or "")
    if file.suffix != ".py" or not file.is_file():
        return None
    files, digest = [file], hashlib.blake2b(digest_size=4)
    for one in files:  # It grows as it is read.
        source = one.read_bytes().replace(b"\r\n", b"\n")
        digest.update(source)
        found = dict.fromkeys(_imported(one, source))
        files += [new for new in found if new not in files][: _MOST_FILES - len(files)]
    return digest.hexdigest()


def _imported(file: Path, source: bytes) -> Iterator[Path]:
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    # Among installed packages, a project is one package.
    project = root / file.relative_to(root).parts[0] if root.name.endswith("-packages") else root
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # Its import may be optional.
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            base, names = root, [one.name for one in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = file.parents[min(node.level, len(file.parents)) - 1] if node.level else root
            names = [f"{node.module or ''}.{one.name}".lstrip(".") for one in node.names]
        else:
            continue
        for name in names if base != root else filter(is_users, names):
            place = base
            for part in name.split("."):
                place /= part
                for found in (place / "__init__.py", place.with_name(f"{part}.py")):
                    if found.is_relative_to(project) and found.is_file():
                        yield found


def conflicts(needed: Versions, own: Versions) -> list[str]:
    """The modules that both have, in different versions."""
    return [name for name, version in needed.items() if own.get(name, version) != version]


def spelled(versions: Versions) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))
