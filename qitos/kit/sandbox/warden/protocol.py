"""What a caller and its warden say to each other, one JSON line each way for each program."""

from typing import Literal, TypedDict

Limit = Literal["time", "memory", "processes", "output"]


class Access(TypedDict):
    readable: list[str]
    writable: list[str]
    private: dict[str, str]
    """What stands in for paths such as `/tmp`, under a backend that can mount."""
    network: bool


class Confinement(TypedDict):
    kind: Literal["namespaces", "sandlock"]
    access: Access
    accept_old_kernel: bool


class WardenRequest(TypedDict):
    argv: list[str]
    confinement: Confinement | None
    """For the backends that the warden applies itself. The others are part of `argv`."""
    cleanup: list[str]
    """A command to run however the program ends, to stop what is not our descendant."""
    cwd: str
    env: dict[str, str]
    scratch: str
    """Removed by the warden, because the caller may be dead by then."""
    seconds: float
    memory_bytes: int
    processes: int
    output_bytes: int
    kept_bytes: int
    """How much of the output's start is kept, and as much of its end."""
    file_bytes: int


class WardenResponse(TypedDict):
    returncode: int
    output: str
    dropped_bytes: int
    dropped_lines: int
    """Both from the middle of the output."""
    limit: Limit | None
