"""Reading a YAML file of settings, and checking its keys."""

import difflib
import json
import os
import re
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from qitos.core import formats
from qitos.core.errors import UsageError
from qitos.core.tool import explain

M = TypeVar("M", bound=BaseModel)
_NUMBERS = (int, float, int | None, float | None)
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def spelled(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def section(value: Any, where: str) -> dict[str, Any]:
    """A mapping of our own keys, in which letter case and - for _ make no difference."""
    if not isinstance(value, Mapping | None):
        raise UsageError(f"{where} must hold `key: value` lines.")
    keys = [spelled(key) for key in value or {}]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise UsageError(f"{where} gives {repeated[0]!r} twice. Keep one.")
    return {spelled(key): item for key, item in (value or {}).items()}


def refuse_unknown(keys: Iterable[str], known: Iterable[str], where: str) -> None:
    known = sorted(known)
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(known)}."
            raise UsageError(f"Unknown key {key!r} in {where}. {remedy}")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} is given twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: str, flag: str) -> dict[str, Any]:
    """The file that `--<flag>` names."""
    try:
        loaded = yaml.load(Path(os.path.expanduser(path)).read_bytes(), _Loader)
    except OSError as error:
        raise UsageError(
            f"Cannot read the {flag} {path}: {error.strerror}. Check --{flag}."
        ) from None
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(
            f"{path}{line} is not valid YAML: {error.problem}. Use plain spaces, not tabs or "
            "no-break spaces, and put quotes around a value with punctuation, such as ${VAR}."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error).splitlines()[0]
        raise UsageError(f"{path} is not valid YAML: {problem}. Save it as UTF-8.") from None
    return section(loaded, path)


def read_schema(path: str | os.PathLike[str]) -> dict[str, Any]:
    """JSON, or YAML by its suffix."""
    file = Path(path).expanduser()
    try:
        content = file.read_bytes()
        is_yaml = file.suffix.lower() in (".yaml", ".yml")
        schema = yaml.load(content, _Loader) if is_yaml else json.loads(content)
    except OSError as error:
        raise UsageError(f"Cannot read the schema {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"The schema {path} is not UTF-8. Save it as that.") from None
    except json.JSONDecodeError as error:
        raise UsageError(
            f"The schema {path} cannot be parsed at line {error.lineno}: {error.msg}. JSON has no "
            "comments, ``` fences, single quotes or commas before a closing bracket."
        ) from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        problem = " ".join(str(error).split())
        raise UsageError(f"The schema {path} cannot be parsed: {problem}.") from None
    if not isinstance(schema, dict):
        raise UsageError(f'The schema {path} must be an object, such as {{"type": "array"}}.')
    return schema


def validated(schema: type[M], values: Mapping[str, Any], where: str) -> M:
    """The model, and any within it, or a message that names the key at fault."""
    refuse_unknown(values, schema.model_fields, where)
    fields = dict(values)
    for key, value in values.items():
        kind = schema.model_fields[key].annotation
        if isinstance(value, bool) and kind in _NUMBERS:  # pydantic would read `yes` as 1.
            raise UsageError(f"In {where}, {key} must be a number.")
        if isinstance(value, Mapping) and isinstance(kind, type) and issubclass(kind, BaseModel):
            fields[key] = validated(kind, value, key)
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise UsageError(f"In {where}, {explain(error)}.") from None


def dotted(given: Mapping[str, Any], groups: Container[str] | None = None) -> dict[str, Any]:
    """`a: {b: 1}` as `a.b: 1`, for all keys or those in `groups`."""
    flat: dict[str, Any] = {}
    for key, value in given.items():
        if isinstance(value, Mapping) and (groups is None or key in groups):
            flat |= {f"{key}.{name}": one for name, one in section(value, key).items()}
        else:
            flat[key] = value
    return flat


def read_config(path: str, only: Iterable[str] | None = None) -> dict[str, Any]:
    """With `only`, variables that the other keys use need not be set."""
    settings = read_yaml(path, "config")
    version = settings.pop("version", 1)
    settings = formats.CONFIG.upgrade(settings, version, path)
    try:
        return {
            key: _substituted(value, path)
            for key, value in settings.items()
            if value is not None and (only is None or key in only)
        }
    except RecursionError:
        raise UsageError(f"In {path}, an anchor holds an alias of itself. Remove it.") from None


def _substituted(value: Any, path: str) -> Any:
    def variable(found: re.Match[str]) -> str:
        text = os.environ.get(found[1]) or found[2]
        if text is None:
            raise UsageError(f"{path} uses ${{{found[1]}}}, which is not set. Export {found[1]}.")
        return text

    if isinstance(value, dict):
        return {key: _substituted(item, path) for key, item in value.items()}
    if isinstance(value, list):
        return [_substituted(item, path) for item in value]
    return _VARIABLE.sub(variable, value) if isinstance(value, str) else value
