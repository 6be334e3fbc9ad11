"""An endpoint's API key and headers. They stay in the process that was given them."""

import html
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from qitos.core.errors import UsageError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def _sendable(value: object, what: str) -> str:
    # Keys read from a file often end in a newline.
    if isinstance(value, str) and (text := value.strip()).isascii() and text.isprintable():
        return text
    raise UsageError(f"{what} must be one line of ASCII text. Check how it was copied.")


@dataclass(frozen=True, repr=False)
class Credentials:
    api_key: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.headers, Mapping) or not all(
            isinstance(name, str) and _HEADER_NAME.fullmatch(name) for name in self.headers
        ):
            raise UsageError("extra_headers must map header names, such as X-Team, to values.")
        key = None if self.api_key is None else _sendable(self.api_key, "The API key")
        headers = {
            name: _sendable(value, f"The header {name}") for name, value in self.headers.items()
        }
        object.__setattr__(self, "api_key", key or None)
        object.__setattr__(self, "headers", headers)

    def __repr__(self) -> str:
        return "Credentials(<hidden>)"

    def as_headers(self) -> dict[str, str]:
        """Lower-case names, so that an `Authorization` among the headers replaces the key."""
        bearer = {"authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        return bearer | {name.lower(): value for name, value in self.headers.items()}

    def redact(self, text: str) -> str:
        """Hide every secret that a server echoed in `text`, escaped or not."""
        values = [value for value in (self.api_key, *self.headers.values()) if value]
        secrets = {*values, *(value.split()[-1] for value in values)}  # also without a scheme
        forms = {
            form
            for secret in secrets
            for form in (secret, json.dumps(secret)[1:-1], html.escape(secret), quote(secret, ""))
        }
        patterns = [
            # A value such as "1" or "prod" is hidden only as a word, to leave the text readable.
            re.escape(form) if len(form) >= 8 else rf"(?<!\w){re.escape(form)}(?!\w)"
            for form in sorted(forms, key=len, reverse=True)
        ]
        return re.sub("|".join(patterns), "[hidden]", text) if patterns else text
