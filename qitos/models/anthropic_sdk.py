"""Sends through the `anthropic` SDK. Slow to import, so it loads when its API is first used."""

from collections.abc import Mapping
from typing import Any, cast

import anthropic
import httpx2

_HEADERS: dict[str, str | anthropic.Omit] = {
    "authorization": anthropic.omit,
    "user-agent": f"qitos Anthropic/Python {anthropic.__version__}",
}


class Anthropic(anthropic.AsyncAnthropic):
    errors = anthropic.APIError

    def __init__(self, http: httpx2.AsyncClient) -> None:
        """It keeps nothing from the environment, which it would send to any URL."""
        super().__init__(
            api_key="unused",
            base_url="http://localhost",
            max_retries=0,
            timeout=None,
            open_telemetry=False,
            http_client=http,
        )
        self._custom_headers = {}

    @property
    def default_headers(self) -> dict[str, str | anthropic.Omit]:
        return {}

    async def open(
        self, url: str, headers: Mapping[str, str], body: httpx2.AsyncByteStream | None
    ) -> httpx2.Response:
        options: anthropic.RequestOptions = {"headers": {**_HEADERS, **headers}}
        # With `stream` it leaves the body unread, and with this `cast_to` it hands it over raw.
        raw: dict[str, Any] = {"cast_to": httpx2.Response, "options": options, "stream": True}
        try:
            sending = self.get(url, **raw) if body is None else self.post(url, content=body, **raw)
            return cast(httpx2.Response, await sending)
        except anthropic.APIStatusError as error:
            return error.response
