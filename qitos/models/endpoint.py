"""A base URL with the credentials that go with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from qitos.core.cancel import CancelToken
from qitos.core.model import API_PATHS, Api, ModelSpec
from qitos.models.apis import CODECS, anthropic
from qitos.models.body import Stream
from qitos.models.credentials import Credentials
from qitos.models.faults import EndpointResponse, Fault
from qitos.models.providers import is_azure, usual_api

_LIST_SECONDS = 5


@dataclass
class Health:
    """What this process has seen of a base URL."""

    seen: bool = False
    """Whether it has ever answered."""
    timing_out: set[int] = field(default_factory=set)
    """The calls that its gateway has timed out since the last success."""


_health: dict[str, Health] = {}


class Endpoint:
    def __init__(self, spec: ModelSpec, credentials: Credentials) -> None:
        self._spec = spec
        self._credentials = credentials
        self.health = _health.get(spec.base_url) or _health.setdefault(spec.base_url, Health())

    def post(
        self,
        api: Api,
        body: bytes,
        headers: Mapping[str, str],
        cancel: CancelToken,
        open_stream: Callable[[], Stream],
    ) -> EndpointResponse | Fault:
        url = self._spec.url_of(API_PATHS[api])
        return self._send(api, url, headers, body, self._spec.timeout, cancel, open_stream)

    def get_models(self) -> EndpointResponse | Fault:
        api, url = usual_api(self._spec), self._spec.url_of("/models")
        if api == "anthropic" and "?" not in url:
            url += "?limit=1000"
        open_stream = partial(CODECS[api].stream, lambda text: None)
        return self._send(api, url, {}, None, _LIST_SECONDS, CancelToken(), open_stream)

    def _send(
        self,
        api: Api,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        seconds: float,
        cancel: CancelToken,
        open_stream: Callable[[], Stream],
    ) -> EndpointResponse | Fault:
        from qitos.models import transport

        headers = {**self._own_headers(api), **headers}
        outcome = transport.send(url, headers, body, seconds, cancel, open_stream)
        if isinstance(outcome, EndpointResponse):
            self.health.seen = True
        return outcome

    def _own_headers(self, api: Api) -> dict[str, str]:
        """The key goes in its maker's header, and as a bearer token for servers that lack that."""
        credentials, key = self._credentials, self._credentials.api_key or ""
        own = {"anthropic-version": anthropic.VERSION} if api == "anthropic" else {}
        if key and api == "anthropic":
            own["x-api-key"] = key
            if key.startswith("sk-ant-api"):  # Anthropic calls its own key an invalid bearer token.
                credentials = replace(credentials, api_key=None)
        # A JWT is a token of Microsoft Entra, which Azure would refuse as a key.
        elif key and is_azure(self._spec.base_url) and not key.startswith("eyJ"):
            own["api-key"] = key
        return own | credentials.as_headers()
