"""Prompts, kept in a YAML file of Jinja templates beside the code that uses them.

A profile's versions are in `prompts.<profile>.yaml` next to it. Users know a prompt by its folder
and name, such as `magentic_one.plan`.
"""

import difflib
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import yaml

from qitos.core.errors import UsageError
from qitos.engine.active import active_options

_SYNTAX: dict[str, Any] = {
    "undefined": jinja2.StrictUndefined,
    "trim_blocks": True,
    "lstrip_blocks": True,
}
_ENVIRONMENT = jinja2.Environment(**_SYNTAX)
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


@cache
def _sources(path: Path, profile: str) -> dict[str, str]:
    sources: dict[str, str] = yaml.load(path.read_bytes(), _LOADER)
    own = path.with_suffix(f".{profile}.yaml")
    return sources | (yaml.load(own.read_bytes(), _LOADER) if own.exists() else {})


@cache
def _built_in(path: Path, profile: str, name: str) -> jinja2.Template:
    template = _ENVIRONMENT.from_string(_sources(path, profile)[name])
    template.globals = dict(template.globals)  # Each rendering copies them, slowly from a ChainMap.
    return template


@lru_cache(maxsize=256)
def _override(source: str) -> jinja2.Template:
    """A user's template reaches workers through the queue, so render it in Jinja's sandbox."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    return ImmutableSandboxedEnvironment(**_SYNTAX).from_string(source)


class Prompts:
    """`Prompts(__file__).render("plan", task=task)` renders `plan` from `prompts.yaml`."""

    def __init__(self, beside: str, name: str = "prompts.yaml") -> None:
        self._path = Path(beside).with_name(name)
        self._folder = self._path.parent.name

    def render(self, template: str, /, **values: Any) -> str:
        options, name = active_options(), f"{self._folder}.{template}"
        if name not in options.prompts:
            return _built_in(self._path, options.profile, template).render(values).strip()
        try:
            return _override(options.prompts[name]).render(values).strip()
        except Exception as error:  # An expression in a template can raise anything.
            raise UsageError(f"Your prompt {name} failed: {error}. Correct it.") from None


def built_in_prompts(profile: str = "default") -> dict[str, str]:
    packages = filter(None, map(find_spec, ("qitos", "qitos_orchestrator")))
    roots = [Path(root) for one in packages for root in one.submodule_search_locations or ()]
    return {
        f"{path.parent.name}.{name}": source
        for root in roots
        for path in sorted(root.rglob("prompts.yaml"))
        for name, source in _sources(path, profile).items()
    }


def _variables(source: str) -> set[str]:
    from jinja2.meta import find_undeclared_variables

    return find_undeclared_variables(_ENVIRONMENT.parse(source))


def check_overrides(overrides: Mapping[str, str]) -> None:
    """Refuse now what would otherwise fail in the middle of a paid run."""
    if not overrides:
        return
    known, small = built_in_prompts(), built_in_prompts("small")
    for name, source in overrides.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else "`qitos prompts` lists them."
            raise UsageError(f"There is no prompt {name!r}. {remedy}")
        offered = _variables(known[name]) | _variables(small[name])
        try:
            unknown = _variables(source) - offered
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(
                f"Line {error.lineno} of your prompt {name} is not valid Jinja: {error.message}"
            ) from None
        if unknown:
            raise UsageError(
                f"Your prompt {name} uses {min(unknown)}, which it is not given. "
                f"It has: {', '.join(sorted(offered)) or 'no variables'}."
            )
