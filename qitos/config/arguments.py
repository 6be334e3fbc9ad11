"""Settings as flags and Python keywords give them."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import yaml

from qitos.cluster.own_models import portable_spec
from qitos.config.file import spelled
from qitos.core.errors import UsageError
from qitos.core.model import as_model
from qitos.core.particulars import CHECKS

Arguments = Mapping[str, Any]
"""By the name of the setting. `config` names the file, and `set` holds what `--set` takes."""

SHORT_NAMES = {
    "python": "sandbox.python",
    "sandbox_slots": "sandbox.slots",
    "allow_setup": "sandbox.allow_setup",
    "allow_image": "sandbox.allow_images",
    "allow_host": "web.allow",
}
ADDING = ("allow_image", "allow_host")
"""These add to the file's list. Every other argument replaces the file's value."""
INTERNAL = frozenset({"set", "parameters", "model_object"})
"""Arguments that are no keywords. `parameters` go to the user's agent, whatever their names."""


def plain(arguments: Arguments) -> dict[str, Any]:
    """Python's paths, classes and functions as the text that a flag would give."""
    if callable(model := arguments.get("model")):
        # Apart, so that a later layer can name another model at this endpoint.
        spec = portable_spec(as_model(model))
        if spec.code and spec.code.partition(":")[0] not in sys.modules:
            _target(model)  # Refuses it: it is the script's own.
        url = arguments.get("base_url") or spec.full_url
        arguments = {**arguments, "model": spec.model, "base_url": url, "model_object": model}
    return {
        name: value if name in INTERNAL or name in CHECKS else _plain(value)
        for name, value in arguments.items()
        if value is not None
    }


def over(defaults: Arguments, given: Arguments) -> dict[str, Any]:
    """Tags and context merge key by key. Anything else that is given replaces its default."""
    both = {"tags", "context"} & defaults.keys() & given.keys()
    merged = {name: CHECKS[name](defaults[name]) | CHECKS[name](given[name]) for name in both}
    return {**defaults, **given, **merged}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return _target(value) if callable(value) else value


def _target(code: Any) -> str:
    """Workers import the code, which for a script would mean running it again."""
    module = getattr(code, "__module__", "__main__")
    members = vars(sys.modules[module]) if module in sys.modules.keys() - {"__main__"} else {}
    if name := next((name for name, one in members.items() if one is code), None):
        return f"{module}:{name}"
    raise UsageError(
        f"Workers cannot import {getattr(code, '__name__', type(code).__name__)}. Define it at "
        "the top level of a module other than the script that you run."
    )


def assignments(arguments: Arguments) -> dict[str, Any]:
    """What `--set` gives, or `settings=` in Python, whose values are taken as they are."""
    given = arguments.get("set", ())
    pairs = given.items() if isinstance(given, Mapping) else map(parsed_assignment, given)
    return {spelled(key): value for key, value in pairs}


def for_the_host(arguments: Arguments) -> dict[str, Any]:
    """Those that set the sandbox, the web or the file cache up."""
    return {
        name: value
        for name, value in arguments.items()
        if SHORT_NAMES.get(name, name).partition(".")[0] in ("sandbox", "web", "file_cache")
    }


def parsed_assignment(text: str) -> tuple[str, Any]:
    """The value is YAML, so `5`, `true` and `[a, b]` keep their types."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"--set takes key=value, such as max_stalls=5, not {text!r}.")
    try:
        parsed = yaml.safe_load(value)
    except (yaml.YAMLError, ValueError):
        parsed = value
    is_data = isinstance(parsed, bool | int | float) or value.strip().startswith(("[", "{", "null"))
    return key, parsed if is_data else value
