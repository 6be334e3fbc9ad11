"""Resizing a live pool."""

from qitos.cluster import Cluster
from qitos.core.errors import UsageError
from qitos.core.tuning import MOST_PROCESSES


def scale(cluster: Cluster, pool: str, size: int | None) -> int:
    """Returns the number of its hosts. With no `size`, each follows its own flags again."""
    if size is not None and (type(size) is not int or not 0 <= size <= MOST_PROCESSES):
        raise UsageError(f"A pool has 0 to {MOST_PROCESSES} processes, not {size!r}.")
    if hosts := cluster.pools.scale(pool, size):
        return hosts
    live = cluster.pools.names()
    others = f"Its pools are: {', '.join(live)}. " if live else ""
    raise UsageError(
        f"The cluster at {cluster.address} has no live pool {pool!r}. {others}"
        f"Start one with `qitos worker --pool {pool}`."
    )
