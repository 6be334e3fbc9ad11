"""A base URL with the credentials that go with it."""

from collections.abc import Mapping

from qitos.core.cancel import CancelToken
from qitos.models.credentials import Credentials
from qitos.models.faults import EndpointResponse, Fault

_seen: set[str] = set()


class Endpoint:
    def __init__(self, base_url: str, credentials: Credentials) -> None:
        self._base_url = base_url
        self._credentials = credentials

    @property
    def seen(self) -> bool:
        """Whether this base URL has ever answered this process."""
        return self._base_url in _seen

    def send(
        self,
        path: str,
        seconds: float,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        cancel: CancelToken | None = None,
    ) -> EndpointResponse | Fault:
        from qitos.models import transport

        all_headers = {**self._credentials.as_headers(), **(headers or {})}
        url = f"{self._base_url}/{path}"
        outcome = transport.send(url, all_headers, body, seconds, cancel or CancelToken())
        if isinstance(outcome, EndpointResponse):
            _seen.add(self._base_url)
        return outcome
