"""A Redis that is found through Sentinel: its URL, and which server is the primary now."""

import re
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import redis
from redis import exceptions
from redis.connection import parse_url
from redis.sentinel import MasterNotFoundError, Sentinel

_HOST = r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?"
_URL = re.compile(
    rf"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>{_HOST}(,{_HOST})*)"
    r"/(?P<service>[^/?#@]+)(?P<db>/\d*)?(?P<query>\?.*)?"
)
_POLL_SECONDS = 0.25


class SentinelUrl(NamedTuple):
    hosts: list[tuple[str, int]]
    service: str
    options: dict[str, Any]
    """For connections to the primary."""
    login: dict[str, str]
    """The sentinels' own user name and password."""

    @staticmethod
    def parse(url: str) -> "SentinelUrl":
        """A `ValueError` if it is none."""
        if not (found := _URL.fullmatch(url)):
            raise ValueError
        plain = "{scheme}://{login}primary{db}{query}".format_map(found.groupdict(""))
        options: dict[str, Any] = parse_url(plain)  # type: ignore[no-untyped-call]
        del options["host"]
        options["ssl"] = bool(options.pop("connection_class", None))
        login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        hosts = [
            (h.strip("[]"), int(port or 26379)) for h, port in re.findall(_HOST, found["hosts"])
        ]
        if any(port > 65535 for _, port in hosts):
            raise ValueError
        return SentinelUrl(hosts, unquote(found["service"]), options, login)


class Sentinels(Sentinel):
    """They are asked all the time, since a replaced primary goes on taking writes for a while."""

    def __init__(self, url: SentinelUrl) -> None:
        tls = {name: value for name, value in url.options.items() if name.startswith("ssl")}
        own = {"protocol": 2, "socket_timeout": 1, "socket_connect_timeout": 1}
        super().__init__(url.hosts, sentinel_kwargs=own | tls | url.login)
        self.primary: tuple[str, int] | None = None
        self._url = url
        self._asking = threading.Lock()  # redis-py reorders its list of sentinels as it asks.
        watch = (weakref.ref(self), url.service)
        threading.Thread(target=_watch, args=watch, name="qitos-sentinel", daemon=True).start()

    def client(self, **defaults: Any) -> redis.Redis:
        client: redis.Redis = self.master_for(self._url.service, **defaults | self._url.options)
        return client

    def complaints(self) -> Iterator[str]:
        """About each sentinel that could not see a failover through."""
        with self._asking:
            sentinels = list(self.sentinels)
        for sentinel in sentinels:
            name = "the sentinel {host}:{port}".format_map(sentinel.get_connection_kwargs())
            try:
                sentinel.sentinel_ckquorum(self._url.service)
            except exceptions.ResponseError as error:
                yield f"{name} says: {error}"
            except exceptions.RedisError as error:
                yield f"{name} cannot be asked: {error}"

    def discover_master(self, service_name: str) -> Any:
        try:
            with self._asking:
                self.primary = super().discover_master(service_name)
                return self.primary
        except MasterNotFoundError as error:
            # Its text shows the settings of each connection, so only the cause is passed on.
            if "AuthenticationError" in str(error):
                raise SentinelRefused() from None
            if failure := re.search(r" - [^<>]*?Error[^<>]*?: ([^<>]+?)(, <|$)", str(error)):
                raise MasterNotFoundError(f"no sentinel names its primary ({failure[1]})") from None
            raise MasterNotFoundError(
                f"its sentinels know no working primary called {service_name!r}"
            ) from None


class SentinelRefused(exceptions.AuthenticationError):
    pass


def _watch(watched: "weakref.ref[Sentinels]", service: str) -> None:
    """Until the last connection that uses them is gone."""
    while sentinels := watched():
        with suppress(exceptions.RedisError, OSError):
            sentinels.discover_master(service)
        del sentinels
        time.sleep(_POLL_SECONDS)


_shared: weakref.WeakValueDictionary[str, Sentinels] = weakref.WeakValueDictionary()
_sharing = threading.Lock()


def sentinels_at(url: str) -> Sentinels:
    """One for all connections of this process, so that they move together."""
    with _sharing:
        if (found := _shared.get(url)) is None:
            found = _shared[url] = Sentinels(SentinelUrl.parse(url))
        return found
