"""A model behind any server that speaks Chat Completions, Responses or Anthropic's Messages."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Self

from pydantic import ValidationError

from qitos.core.errors import UsageError
from qitos.core.model import OPENAI_URL, CallControl, Model, ModelRequest, ModelSpec, Reply
from qitos.core.tool import explain
from qitos.models.body import as_object, as_objects
from qitos.models.call import Call
from qitos.models.credentials import Credentials
from qitos.models.endpoint import Endpoint
from qitos.models.faults import Fault, classify
from qitos.models.prices import has_price
from qitos.models.providers import key_in, require_key, url_for


def warm_up() -> None:
    """Load the HTTP client now, so that the first call does not wait for it."""
    import_module("qitos.models.transport").shared()


class OpenAICompatibleModel(Model):
    """A model at an endpoint, in any of the three APIs. `settings` are those of `ModelSpec`."""

    spec: ModelSpec
    credentials: Credentials
    sees = takes_tools = True

    def __init__(
        self,
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        extra_headers: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> None:
        """None means the default, or QITOS_MODEL, OPENAI_BASE_URL and the provider's key."""
        model = model or os.environ.get("QITOS_MODEL")
        if not model:
            raise UsageError("No model is named. Pass --model (model=), or set QITOS_MODEL.")
        credentials = Credentials(api_key, extra_headers or {})
        given = base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        url = url_for(str(model), settings.get("api"), str(given), os.environ)
        fields = {
            "model": model,
            "base_url": url,
            "header_names": tuple(credentials.headers),
            **{name: value for name, value in settings.items() if value is not None},
        }
        try:
            spec = ModelSpec.model_validate(fields)
        except ValidationError as error:
            raise UsageError(f"Bad model settings: {explain(error)}.") from None
        if api_key is None:
            credentials = Credentials(key_in(os.environ, spec, url == given), credentials.headers)
        require_key(spec, credentials.as_headers())
        self._pair(spec, credentials)

    @classmethod
    def from_spec(cls, spec: ModelSpec, credentials: Credentials) -> Self:
        """A model that takes no setting and no secret from the environment."""
        model = cls.__new__(cls)
        model._pair(spec, credentials)
        return model

    def _pair(self, spec: ModelSpec, credentials: Credentials) -> None:
        headers = credentials.as_headers()
        # For other makers a host that only hands runs over needs no key.
        if spec.base_url == OPENAI_URL:
            require_key(spec, headers)
        if missing := [name for name in spec.header_names if name.lower() not in headers]:
            raise UsageError(
                f"{spec.base_url} needs a value for {', '.join(missing)}. "
                "Set it in the model's extra_headers, on every host that calls the model."
            )
        self.spec, self.credentials = spec, credentials

    @property
    def has_price(self) -> bool:
        return has_price(self.spec)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.spec.model!r}, base_url={self.spec.base_url!r})"

    def complete(self, request: ModelRequest, control: CallControl) -> Reply:
        return Call(self.spec, self.credentials, request, control).run()

    def list_models(self) -> list[str]:
        """The names that the endpoint serves, from one short request without retries."""
        outcome = Endpoint(self.spec, self.credentials).get_models()
        if not isinstance(outcome, Fault):
            # Together sends a bare list, and Ollama a null when it has no models.
            body = {"data": outcome.body} if isinstance(outcome.body, list) else outcome.body
            if outcome.status < 300 and "data" in as_object(body):
                return [str(entry["id"]) for entry in as_objects(body["data"]) if "id" in entry]
            outcome = classify(outcome)
        raise outcome.error(self.spec, self.credentials)
