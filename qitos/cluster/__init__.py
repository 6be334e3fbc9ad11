"""A cluster's shared state. The stores of this package are the only callers of Redis and Lua."""

import logging
from contextlib import suppress
from typing import Self

from qitos.cluster.address import Address
from qitos.cluster.connection import Connection
from qitos.cluster.files import Freight
from qitos.cluster.gate import Gates
from qitos.cluster.jobs import JobStore
from qitos.cluster.pools import PoolStore
from qitos.cluster.runs import RunStore
from qitos.cluster.ticker import Ticker
from qitos.core import clock
from qitos.core.errors import ClusterError

logging.getLogger("qitos").addHandler(logging.NullHandler())


class Cluster:
    """Safe to share between threads."""

    def __init__(self, address: Address, patience: float = 300, lazily: bool = False) -> None:
        """`patience` is the seconds of an outage to wait through. A lazy one may begin in one."""
        self.address = address
        self._connection = Connection(address, patience, lazily)
        self.jobs = JobStore(self._connection)
        self._freight = Freight(self._connection)
        self.runs = RunStore(self._connection, self._freight, self.jobs)
        self.pools = PoolStore(self._connection, self.jobs)
        self.gates = Gates(self._connection)
        self._clock = clock.Source(f"Redis at {address}", self._time)
        self._compare_clocks()
        self._ticker = Ticker(self._compare_clocks, 2)

    def _time(self) -> float:
        seconds, microseconds = self._connection.call("TIME")
        return int(seconds) + int(microseconds) / 1e6

    def _compare_clocks(self) -> None:
        with suppress(ClusterError):  # Whoever needs Redis reports its absence.
            self._clock.compare()

    def trouble(self) -> str | None:
        """Why Redis lets no job start, if it has said so. It does not wait for Redis."""
        return self._connection.trouble()

    def server_info(self) -> dict[str, str]:
        """The fields of Redis's INFO. A `ClusterError` if the server does not allow it."""
        lines = self._connection.call("INFO").decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def close(self) -> None:
        self._ticker.stop()
        self._clock.close()
        self._freight.close()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
