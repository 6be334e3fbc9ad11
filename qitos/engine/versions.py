"""The version of a user's code, which every process that has the same files arrives at."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType

from qitos.core.errors import UsageError
from qitos.core.frames import OWN_PACKAGES

Versions = Mapping[str, str]
"""By the name of each module."""

_MOST_FILES = 200
_known: dict[ModuleType, tuple[object, str | None]] = {}


def is_users(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    return package not in OWN_PACKAGES and package not in sys.stdlib_module_names


def declared_version(module: ModuleType) -> str | None:
    declared = vars(module).get("CODE_VERSION")
    if declared is not None and not re.fullmatch(r"[\w.+-]{1,64}", str(declared), re.ASCII):
        raise UsageError(
            f"CODE_VERSION in {module.__name__} may hold up to 64 letters, digits and .+-_."
        )
    return None if declared is None else str(declared)


def version_of(module: ModuleType) -> str | None:
    """A hash of its source, and of what it imports from its project, as when first asked."""
    loaded, version = _known.get(module, (False, None))
    if loaded is not module.__spec__:  # A reload gives it another.
        version = _hash(Path(vars(module).get("__file__") or ""))
        _known[module] = module.__spec__, version
    return version


def _hash(file: Path) -> str | None:
    if file.suffix != ".py" or not file.is_file():
        return None
    files, digest = [file], hashlib.blake2b(digest_size=4)
    for one in files:  # It grows as it is read.
        lines = one.read_bytes().splitlines()
        try:
            tree = ast.parse(b"\n".join(lines))
        except SyntaxError:  # Its import may be optional.
            continue
        for block in [node for node in reversed(tree.body) if _only_as_script(node)]:
            del lines[block.lineno - 1 : block.end_lineno]
            tree.body.remove(block)
        digest.update(b"\n".join(lines).strip())
        found = dict.fromkeys(_imported(one, tree))
        files += [new for new in found if new not in files][: _MOST_FILES - len(files)]
    return digest.hexdigest()


def _only_as_script(node: ast.stmt) -> bool:
    """No worker runs it, and it is where a script's task is edited."""
    is_plain_if = isinstance(node, ast.If) and not node.orelse
    return is_plain_if and ast.unparse(vars(node)["test"]) == "__name__ == '__main__'"


def _imported(file: Path, tree: ast.Module) -> Iterator[Path]:
    folders = (one for one in file.parents if not (one / "__init__.py").exists())
    root = next(folders, file.parents[-1])
    # Among installed packages, a project is one package.
    project = root / file.relative_to(root).parts[0] if root.name.endswith("-packages") else root
    for node in ast.walk(tree):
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
