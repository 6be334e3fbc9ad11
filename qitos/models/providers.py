"""What follows from a model's name or URL: its endpoint, its API and the variable with its key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from qitos.core.errors import UsageError
from qitos.core.model import ANTHROPIC_HOST, OPENAI_URL, Api, ModelSpec


@dataclass(frozen=True)
class Provider:
    name: str
    key_variable: str
    own_url: str = ""
    url_variable: str = "OPENAI_BASE_URL"
    api: Api = "chat"

    def url(self, environment: Mapping[str, str]) -> str:
        """As a user would type it, so with the ending that names its API."""
        if self is ANTHROPIC and (given := environment.get(self.url_variable, "").strip()):
            return f"{given.rstrip('/').removesuffix('/messages')}/messages"
        return self.own_url


OPENAI = Provider("OpenAI", "OPENAI_API_KEY", OPENAI_URL, api="responses")
ANTHROPIC = Provider(
    "Anthropic",
    "ANTHROPIC_API_KEY",
    f"https://{ANTHROPIC_HOST}/v1/messages",
    "ANTHROPIC_BASE_URL",
    "anthropic",
)
GEMINI = Provider(
    "Gemini", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta/openai"
)
AZURE = Provider("Azure", "AZURE_OPENAI_API_KEY")

_BY_HOST = {urlsplit(one.own_url).hostname: one for one in (OPENAI, ANTHROPIC, GEMINI)}
_BY_PREFIX = {"claude-": ANTHROPIC, "gemini-": GEMINI}
_AZURE_URL = re.compile(
    r"https://[^/]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)(/|$)"
    r"|.*(\?api-version=|/openai/deployments/)"
)


def maker_of(model: str) -> Provider | None:
    """Who serves a model of this name, if that is not OpenAI."""
    return next((one for prefix, one in _BY_PREFIX.items() if model.startswith(prefix)), None)


def url_for(model: str, api: object, url: str, environment: Mapping[str, str]) -> str:
    """`url`, unless that is only the default and the model is another maker's."""
    maker = ANTHROPIC if api == "anthropic" else maker_of(model)
    if not maker or url.rstrip("/") != OPENAI_URL:
        return url
    if api not in (None, maker.api):
        raise UsageError(
            f"With no base_url, {model} is called at {maker.name}, but api is {api}. "
            f"Set api: {maker.api}, or give its base_url."
        )
    return maker.url(environment)


@lru_cache
def _host_of(base_url: str) -> Provider | None:
    return _BY_HOST.get(urlsplit(base_url).hostname)


@lru_cache
def is_azure(base_url: str) -> bool:
    return bool(_AZURE_URL.match(base_url))


def usual_api(spec: ModelSpec) -> Api:
    if spec.api:
        return spec.api
    host = _host_of(spec.base_url)
    if host is ANTHROPIC:
        return "anthropic"
    # Fields of the user's own are those of the chat API, unless `api` says otherwise.
    return "responses" if host is OPENAI and not spec.extra_body else "chat"


def provider_of(spec: ModelSpec) -> Provider:
    """Whose kind of key the endpoint takes. Any other server's key is in OPENAI_API_KEY."""
    if is_azure(spec.base_url):
        return AZURE
    return _host_of(spec.base_url) or (ANTHROPIC if spec.api == "anthropic" else OPENAI)


def key_in(environment: Mapping[str, str], spec: ModelSpec, named_by_user: bool) -> str | None:
    """At a URL that the user named, OPENAI_API_KEY may stand in for the provider's variable."""
    provider, general = provider_of(spec), environment.get(OPENAI.key_variable, "")
    stands_in = named_by_user and (provider is not ANTHROPIC or general.startswith("sk-ant-"))
    return environment.get(provider.key_variable) or (general if stands_in else None) or None


def require_key(spec: ModelSpec, headers: Mapping[str, str]) -> None:
    """The makers' own URLs take no request without one."""
    provider = _host_of(spec.base_url)
    if provider and not headers.keys() & {"authorization", "x-api-key"}:
        raise UsageError(
            f"{provider.name} needs a key. Set {provider.key_variable}, "
            "or name another endpoint with --base-url."
        )
