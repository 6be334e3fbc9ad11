"""Where a cluster is: a Redis URL, with `?prefix=` to share a server with other clusters."""

import os
import re
import secrets
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit
from weakref import WeakValueDictionary

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from qitos.cluster.sentinel import Sentinels, SentinelUrl, sentinels_at
from qitos.core.errors import ClusterError, UsageError

SOCKET_TIMEOUT = 5.0
"""Every blocking read must ask for less than this."""

_FAKE = "fakeredis"
_fake_servers: WeakValueDictionary[str, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    prefix: str = "qitos"
    borrowed: redis.Redis | None = field(default=None, repr=False, compare=False)
    """A client whose settings stand in for the URL."""

    @staticmethod
    def parse(url: str, prefix: str | None = None) -> "Address":
        base, _, query = url.strip().partition("?")
        options = dict(parse_qsl(query))
        named = options.pop("prefix", None)
        prefix = prefix or named or os.environ.get("QITOS_PREFIX") or "qitos"
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", prefix):
            raise UsageError("A cluster's prefix may hold only letters, digits, - and _.")
        address = Address(f"{base}?{urlencode(options)}" if options else base, prefix)
        try:
            if address._by_sentinel:
                SentinelUrl.parse(address.url)
            elif not address.in_process:
                redis.ConnectionPool.from_url(address.url)
        except ValueError:
            # Not echoed, since a mistyped URL may still hold a password.
            raise UsageError(
                "That is not a Redis URL. Write redis://[:password@]host:6379/0, rediss://... "
                "for TLS, unix:///path, or redis+sentinel://[:password@]host:26379,.../service, "
                "with special characters in a password percent-encoded."
            ) from None
        return address

    @staticmethod
    def of(cluster: Any, prefix: str | None = None) -> "Address":
        """The address of a URL, or of an object that has one, such as a `FakeCluster`."""
        url = getattr(cluster, "url", cluster)
        if not isinstance(url, str):
            raise UsageError("A cluster is a Redis URL or a FakeCluster.")
        return Address.parse(url, prefix)

    @staticmethod
    def of_fake_server(server: Any) -> "Address":
        """Valid in this process, for as long as the caller keeps `server`."""
        name = secrets.token_hex(4)
        _fake_servers[name] = server
        return Address(f"{_FAKE}://{name}")

    @property
    def in_process(self) -> bool:
        return self.url.startswith(f"{_FAKE}:")

    @property
    def _by_sentinel(self) -> bool:
        return self.url.partition("://")[0].endswith("+sentinel")

    def sentinels(self) -> Sentinels | None:
        return sentinels_at(self.url) if self._by_sentinel else None

    @property
    def full_url(self) -> str:
        return f"{self.url}{'&' if '?' in self.url else '?'}prefix={self.prefix}"

    @property
    def has_password(self) -> bool:
        if self._by_sentinel and SentinelUrl.parse(self.url).login["password"]:
            return True
        return bool(self.client().get_connection_kwargs().get("password"))

    def __str__(self) -> str:
        """Safe to show and to store: no user name, password or options."""
        # Not by `urlsplit`, which refuses a list of IPv6 addresses.
        place = re.sub(r"(?<=://)[^/?#]*@|[?#].*", "", self.url, flags=re.S)
        return place if self.prefix == "qitos" else f"{place}?prefix={self.prefix}"

    def client(self) -> redis.Redis:
        if self.borrowed is not None:
            return self.borrowed
        if self.in_process:
            import fakeredis

            server = _fake_servers.get(urlsplit(self.url).netloc)
            if server is None:
                raise ClusterError("This in-process cluster has been closed.")
            return fakeredis.FakeRedis(server=server, protocol=2)
        # Retrying is left to `BlockingConnection`, and protocol 2 fixes the shape of the replies.
        options: dict[str, Any] = {
            "protocol": 2,
            "socket_timeout": SOCKET_TIMEOUT,
            "socket_connect_timeout": 2,
            "retry": Retry(NoBackoff(), 0),
        }
        if sentinels := self.sentinels():
            return sentinels.client(**options)
        return redis.Redis.from_url(self.url, **options)
