"""Which proxy the environment names for an address."""

from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from qitos.core.errors import UsageError

_THIS_HOST = ("localhost", "127.0.0.1", "::1")


@lru_cache
def route(address: str) -> tuple[URL, URL | None]:
    """The parsed address, and the proxy that the environment names for it."""
    url, proxies = URL(address), getproxies()
    source = url.scheme if url.scheme in proxies else "all"
    # A proxy cannot reach the servers on this host.
    if source not in proxies or url.host in _THIS_HOST or proxy_bypass(url.raw_authority):
        return url, None
    scheme, _, rest = proxies[source].rpartition("://")
    if scheme.lower() not in ("", "http", "https"):
        raise UsageError(
            f"{source.upper()}_PROXY names a {scheme} proxy, and qitos can use only an http or "
            f"https one. Set {url.scheme.upper()}_PROXY to one, or add {url.host} to NO_PROXY."
        )
    try:
        return url, URL(f"{scheme or 'http'}://{rest}")
    except ValueError:
        raise UsageError(f"{source.upper()}_PROXY is not a valid URL.") from None
