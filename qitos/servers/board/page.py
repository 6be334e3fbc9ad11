"""The one page. Its style and scripts are inlined and named by hash, so nothing else can run."""

import base64
import hashlib
import json
from functools import cache
from importlib.resources import files
from typing import Any

# In the order of loading. They are classic scripts and share one scope.
_SCRIPTS = (
    *("dom", "formats", "widgets", "source", "visit", "forms", "markdown", "diff"),
    *("journal", "timeline", "trace", "details", "now", "review", "files", "panel"),
    *("pictures", "choosing", "tree", "overview", "acting", "run", "runs"),
    *("plot", "evaluations", "evaluation", "samples", "cluster", "main"),
)
_STYLES = ("base", "text", "run", "evaluation")
_LARGEST_EXACT = 2**53


def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


@cache
def _script() -> str:
    return '"use strict";\n' + "\n".join(_static(f"{name}.js") for name in _SCRIPTS)


@cache
def _style() -> str:
    return "\n".join(_static(f"{name}.css") for name in _STYLES)


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def policy(connect: str = "'self'") -> str:
    """With Trusted Types the browser itself refuses to parse a string as markup."""
    return (
        f"default-src 'none'; script-src {_hashed(_script())}; style-src {_hashed(_style())}; "
        f"connect-src {connect}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )


def _exact(digits: str) -> int | str:
    return number if abs(number := int(digits)) <= _LARGEST_EXACT else digits


def for_browser(value: Any) -> str:
    """JSON, with text for what JavaScript would refuse (NaN) or round (a long integer)."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=str, parse_int=_exact))


def page(inlined: dict[str, Any] | None = None) -> str:
    """With `inlined`, the page shows that run and asks no server for anything."""
    data = for_browser(inlined).replace("<", "\\u003c")
    return _static("page.html").format(
        policy=policy("'none'" if inlined else "'self'"),
        style=_style(),
        data=data,
        script=_script(),
    )
