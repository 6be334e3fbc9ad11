"""A file that is to be read, and the ways in which that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from qitos.core.errors import ToolError
from qitos.core.limits import MIB
from qitos.core.resources import raise_shortage
from qitos.core.text import shorten

MAX_EXPANDED_BYTES = 64 * MIB
TOO_LARGE = "expands to more than can be read here. Ask for a smaller part of it."
ENCRYPTED = "is protected by a password. Ask for a copy without one."


class BinaryFile(ToolError):
    """The file holds no text. A search skips it silently."""


class Unreadable(Exception):
    """The message is shown after the file's name."""


@dataclass(frozen=True)
class Source:
    name: str
    """A path in the workspace, or a web address."""
    data: bytes
    suffix: str
    """Decides the format."""

    def path_of(self, part: str) -> str:
        """What a model asks for to get a part of this file, such as a member of an archive."""
        is_address = "://" in self.name and "#" not in self.name
        return f"{self.name}{'#' if is_address else ''}/{part}"

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn any failure into a message that names this file."""
        kind = self.suffix[1:].upper()
        try:
            yield
        except ToolError:
            raise
        except Unreadable as problem:
            raise ToolError(f"{self.name} {problem}") from None
        except Exception as error:  # A damaged file can make a parser raise nearly anything.
            raise_shortage(error)
            cause = type(error).__name__
            if isinstance(error, ImportError) or cause == "MissingDependencyException":
                raise missing_extra("documents", f"Reading {kind} files") from None
            if cause in ("ResourceLimitExceeded", "DecompressionBombError"):
                raise ToolError(f"{self.name} {TOO_LARGE}") from None
            detail = shorten(str(error) or cause, 200)
            raise ToolError(
                f"{self.name} is damaged, or is not a {kind} file ({detail})."
            ) from None


def missing_extra(extra: str, purpose: str) -> ToolError:
    return ToolError(
        f"{purpose} needs the `{extra}` extra, which is not installed on this host. "
        f'In the qitos checkout, run: pip install ".[{extra}]"'
    )
