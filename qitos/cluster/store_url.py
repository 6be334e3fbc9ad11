"""What `--store` takes, and how a store fails."""

import re
from pathlib import Path
from urllib.parse import unquote

from qitos.core.errors import ClusterError

_S3 = re.compile(r"s3://[\w.-]+(/(?!\.+(/|$))[\w.=+ -]+)*")
_FILE = re.compile(r"file://(?:localhost)?(/.+)")


class StoreError(ClusterError):
    code = "store"


class StoreAway(StoreError):
    """It may work later."""


def store_url(given: str) -> str:
    """The refusal does not quote it, since it may hold a key."""
    url = given.strip().rstrip("/")
    if not (_S3.fullmatch(url) or _FILE.fullmatch(url)):
        raise ValueError(
            "give s3://bucket/prefix or file:///absolute/path. Keys and an endpoint go in "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
        )
    return url


def folder_of(url: str) -> Path | None:
    """None for S3."""
    found = _FILE.fullmatch(url)
    return Path(unquote(found[1])) if found else None


def require_same(wanted: str, own: str | None, who: str) -> None:
    """`wanted` is the id of a run's store, and `own` that of the store of `who`."""
    if own != wanted:
        raise StoreError(
            f"This run keeps its files in a store, and {who} has {'another' if own else 'none'}. "
            "Give every worker, orchestrator and command the --store that the run was started with."
        )
