"""The keys of one process, each paired with the only URL that it may be sent to."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from qitos.core.errors import JobRefused
from qitos.core.model import Model, ModelSpec
from qitos.models import Credentials, OpenAICompatibleModel
from qitos.models.providers import provider_of


@dataclass(frozen=True)
class EndpointKey:
    base_url: str
    model: str | None = None
    api_key: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    variable: str | None = None
    """For a key from the environment: it serves only models whose provider has this variable."""


class Keyring:
    def __init__(self, endpoint_keys: Iterable[EndpointKey] = ()) -> None:
        self._endpoint_keys = list(endpoint_keys)
        self._models: dict[str, Model] = {}

    def key_for(self, spec: ModelSpec) -> EndpointKey:
        """Models at one URL may have keys of their own; otherwise the first for the URL serves."""
        variables = (None, provider_of(spec).key_variable)
        at_url = [
            one
            for one in self._endpoint_keys
            if one.base_url == spec.base_url
            and (one.api_key or one.headers)
            and one.variable in variables
        ]
        own = [one for one in at_url if one.model == spec.model]
        return next(iter(own + at_url), EndpointKey(spec.base_url))

    def model(self, spec: ModelSpec) -> Model:
        name = spec.model_dump_json()
        if name not in self._models:
            endpoint_key = self.key_for(spec)
            if missing := sorted(set(spec.header_names) - endpoint_key.headers.keys()):
                raise JobRefused(
                    f"{spec.model} needs the header {missing[0]}, and header values never travel. "
                    f"Give this process a --config with the extra_headers for {spec.base_url}."
                )
            credentials = Credentials(endpoint_key.api_key, endpoint_key.headers)
            self._models[name] = OpenAICompatibleModel.from_spec(spec, credentials)
        return self._models[name]
