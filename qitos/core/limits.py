"""The stated size limits. `docs/limits.md` lists them for users."""

from qitos.core.errors import TooLarge

MIB = 1024 * 1024

MAX_TASK_BYTES = 1 * MIB
MAX_REPLY_BYTES = 4 * MIB
MAX_RESULT_BYTES = 16 * MIB
MAX_READ_BYTES = 32 * MIB
"""Of a file or picture that is held in memory. A workspace's own limits are `FileLimits`."""
MAX_SCHEMA_CHARACTERS = 100_000
MAX_CONTEXT_BYTES = 64 * 1024
MAX_TAGS, MAX_TAG_CHARACTERS = 64, 512


def check_size(what: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise TooLarge(f"{what} is larger than the limit of {limit // MIB} MiB. {remedy}")
