"""What every sandbox offers, whether ours or a user's."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from qitos.core.cancel import CancelToken
from qitos.core.errors import ToolError
from qitos.engine.workspace import Workspace

Language = Literal["python", "sh"]


class SandboxUnavailable(ToolError):
    """No backend confines code on this host, so none is run."""

    code = "sandbox_unavailable"


@dataclass(frozen=True)
class Environment:
    """The set-up command and container image that a run asks for."""

    setup: str | None = None
    image: str | None = None
    files: Workspace = field(default_factory=Workspace)
    """The run's starting files, for `setup` to work on. `files.save(folder)` writes them."""


@dataclass(frozen=True)
class Execution:
    returncode: int
    """As in a shell: 128 plus the signal's number for a program that was killed."""
    output: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.returncode == 0 and not self.timed_out


@runtime_checkable
class Sandbox(Protocol):
    """Get one from `open_sandbox`. Any number of threads may share it.

    A user's class is made as `Class(settings)`, or `Class(settings, environment)` for a run that
    has a set-up command or an image.
    """

    name: str

    def describe(self) -> str:
        """One line for a prompt: the Python version and the packages worth knowing."""

    def run(
        self,
        language: Language,
        code: str,
        folder: Path,
        cancel: CancelToken,
        timeout: float | None = None,
    ) -> Execution:
        """Run `code` in `folder`. `timeout` replaces the one in the settings."""
