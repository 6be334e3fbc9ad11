"""Web search, through the provider that the host's settings name."""

import html
import json
import os
import re
from typing import Any

from yarl import URL

from qitos.core.cancel import CancelToken
from qitos.core.errors import ToolError
from qitos.core.host import WebSettings
from qitos.kit.web.fetch import WebRequest, WebResponse, fetch, parse_url

MAX_RESULTS = 8
_MAX_SNIPPET_CHARACTERS = 300
_SERVERS = {"brave": "https://api.search.brave.com", "tavily": "https://api.tavily.com"}
_PATHS = {"searxng": "search", "brave": "res/v1/web/search", "tavily": "search"}


def search(query: str, settings: WebSettings, cancel: CancelToken) -> str:
    provider = settings.search
    if provider is None:
        raise ToolError(
            "Web search is not set up. The user can set `web.search` to searxng, brave or tavily. "
            "open_page works without it."
        )
    if not query.strip():
        raise ToolError("Give the words to search for.")
    key = _key(settings)
    request = _request(provider, _endpoint(provider, settings.search_url), query, key)
    # The operator chose `search_url`, so it may well be a private host.
    allow = [request.url.raw_host or ""] if settings.search_url else settings.allow
    try:
        results = _results(provider, fetch(request, allow, settings.timeout, cancel), key)
    except ToolError as error:
        raise ToolError(_without(key, str(error))) from None
    return "\n".join(results) or "No results. Try other words."


def _key(settings: WebSettings) -> str:
    variable = settings.search_key_env
    key = os.environ.get(variable, "").strip() if variable else ""
    if not key and (variable or settings.search != "searxng"):
        # The setting is not quoted, in case it holds the key itself by mistake.
        raise ToolError(
            f"Search with {settings.search} needs a key. The user must put it in an environment "
            "variable on the worker, and give that variable's name as `web.search_key_env`."
        )
    return key


def _endpoint(provider: str, search_url: str | None) -> URL:
    url = parse_url(search_url or _SERVERS.get(provider, ""))
    if not url.raw_host:
        raise ToolError(f"Search with {provider} needs an http(s) URL in `web.search_url`.")
    return (url / _PATHS[provider]).with_query(url.query) if url.path.endswith("/") else url


def _request(provider: str, url: URL, query: str, key: str) -> WebRequest:
    headers, body = {"Accept": "application/json"}, None
    if provider == "brave":
        headers["X-Subscription-Token"] = key
        url = url.update_query(q=query, count=MAX_RESULTS)
    elif provider == "tavily":
        body = {"query": query, "max_results": MAX_RESULTS}
    else:
        url = url.update_query(q=query, format="json")
    if key and provider != "brave":
        headers["Authorization"] = f"Bearer {key}"
    # A redirect would carry the key to another host.
    return WebRequest(url, headers, body, follow_redirects=False)


def _results(provider: str, response: WebResponse, key: str) -> list[str]:
    if response.status != 200:
        raise ToolError(
            f"{provider} answered {response.status}. {_remedy(provider, response.status)}"
        )

    def plain(value: Any) -> str:
        text = html.unescape(re.sub(r"</?(?:strong|b|em)>", "", str(value or "")))
        return _without(key, " ".join(text.split()))[:_MAX_SNIPPET_CHARACTERS]

    try:
        reply = json.loads(response.body)
        # Brave leaves `web` out when nothing is found.
        found = reply.get("web", {}).get("results", []) if provider == "brave" else reply["results"]
        # SearXNG answers 200 even then, and does not say whether any other engine was asked.
        if not found and (failed := reply.get("unresponsive_engines")):
            causes = plain(", ".join(f"{engine} ({cause})" for engine, cause, *_ in failed))
            raise ToolError(
                f"Search is down: these engines did not answer: {causes}. There may well be "
                "results. Try again later, or open a page by its address."
            )
        return [
            f"{rank}. [{plain(result.get('title'))}]({_without(key, result['url'])})\n"
            f"   {plain(result.get('content') or result.get('description'))}"
            for rank, result in enumerate(found[:MAX_RESULTS], 1)
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ToolError(
            f"The reply is not in {provider}'s format. Check `web.search_url`."
        ) from None


def _remedy(provider: str, status: int) -> str:
    if status == 403 and provider == "searxng":
        return "Its settings.yml must list json under search.formats."
    if status in (401, 403):
        return "Check the key in the variable that `web.search_key_env` names."
    if status == 429 or status >= 500:
        return "Try again later."
    return "Check the query, the account and `web.search_url`."


def _without(key: str, text: str) -> str:
    return text.replace(key, "[key]") if key else text
