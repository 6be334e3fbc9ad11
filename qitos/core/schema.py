"""A tool's JSON schema, for a model that reads and writes calls as text."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from qitos.core.decision import Action
from qitos.core.errors import ToolError

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
_SAMPLES = {"integer": 1, "number": 1.5, "boolean": True, "null": None}
_SAMPLE_TEXTS = {"date": "2025-01-31", "date-time": "2025-01-31T09:00:00", "time": "09:00:00"}
_MAX_DEPTH = 8

_Trail = tuple[str, ...]
"""The `$ref`s followed so far, with "" for a level without one. Used to stop endless recursion."""


def identifiers(names: Iterable[str], flags: int = re.ASCII) -> dict[str, str]:
    """Each name, under a spelling that both ReAct text and native tool calls accept."""
    spelled: dict[str, str] = {}
    for name in sorted(names := list(names), key=lambda name: not name.isidentifier()):
        word = stem = re.sub(r"\W|^(?=\d|$)", "_", name, flags=flags)[:60]
        while word in spelled:  # The APIs take 64 characters.
            word = f"{word}_" if len(word) < 64 else f"{stem[:55]}_{len(spelled)}"
        spelled[word] = name
    return dict(sorted(spelled.items(), key=lambda pair: names.index(pair[1])))


def _object(value: Any) -> dict[str, Any]:
    """A schema may also be `true`, which allows anything, like `{}`."""
    return value if isinstance(value, dict) else {}


def _literal(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return repr(value)
    return json.dumps(value, ensure_ascii=False)


def _values(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else schema.get("enum") or []


class Parameters:
    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = schema
        self._properties = {
            name: _object(one) for name, one in _object(schema.get("properties")).items()
        }
        self._required = schema.get("required") or []
        self._names = identifiers(self._properties, re.UNICODE)

    def __str__(self) -> str:
        """Such as `a: int, unit: "m" | "ft" = "m"`."""
        shown = []
        for word, name in self._names.items():
            one = self._properties[name]
            default = _literal(one["default"]) if "default" in one else "..."
            optional = "" if name in self._required else f" = {default}"
            shown.append(f"{word}: {self._type(one)}{optional}")
        return ", ".join(shown)

    @property
    def example(self) -> str:
        """The required arguments, with values of the right form."""
        return ", ".join(
            f"{word}={_literal(self._sample(self._properties[name]))}"
            for word, name in self._names.items()
            if name in self._required
        )

    def notes(self) -> list[str]:
        """The descriptions of the parameters and of their fields, such as `order.item: A name`."""
        found = (self._notes(word, self._properties[name]) for word, name in self._names.items())
        return list(dict.fromkeys(note for notes in found for note in notes))

    def bind(self, action: Action) -> dict[str, Any]:
        """The arguments under the schema's names. Their values are not validated here."""
        given = {self._names.get(word, word): value for word, value in action.args.items()}
        unnamed = [name for name in self._properties if name not in given]
        if len(action.positional) > len(unnamed):
            raise ToolError("Too many arguments")
        given = dict(zip(unnamed, action.positional, strict=False)) | given
        # Many servers ignore a misspelt argument, and so do something else than was meant.
        closed = self.schema.get("additionalProperties", not self._properties) is False
        if closed and (unknown := given.keys() - self._properties.keys()):
            raise ToolError(f"There is no argument {min(unknown)!r}")
        if missing := [name for name in self._required if name not in given]:
            raise ToolError(f"The argument {missing[0]!r} is missing")
        return {name: self._typed(name, value) for name, value in given.items()}

    def _typed(self, name: str, value: Any) -> Any:
        """Models write 7 for "7", "7" for 7, and a list or an object as JSON text."""
        kinds = {one.get("type") for one, _ in self._choices(self._properties.get(name))}
        if kinds - {"null"} == {"string"} and isinstance(value, int | float):
            return json.dumps(value)
        if isinstance(value, str) and not kinds & {"string", None}:
            for read in (json.loads, ast.literal_eval):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    return read(value)
        return value

    def _choices(self, schema: Any, trail: _Trail = ()) -> Iterator[tuple[dict[str, Any], _Trail]]:
        """The alternatives that `schema` allows, with references resolved and unions expanded."""
        schema = _object(schema)
        reference, kind = str(schema.get("$ref", "")), schema.get("type")
        union = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if isinstance(kind, list):
            union = [schema | {"type": one} for one in kind]
        if trail.count("") > _MAX_DEPTH or (reference and reference in trail):
            yield {}, trail
        elif reference:
            target = self.schema
            for part in reference.split("/")[1:]:
                target = _object(target.get(part))
            yield from self._choices(target, (*trail, reference))
        elif union and "properties" not in schema:
            for one in union:
                yield from self._choices(one, trail)
        else:
            yield schema, (*trail, "")

    def _type(self, schema: Any, trail: _Trail = ()) -> str:
        choices = self._choices(schema, trail)
        return " | ".join(dict.fromkeys(self._plain_type(*choice) for choice in choices))

    def _plain_type(self, schema: dict[str, Any], trail: _Trail) -> str:
        kind, required = schema.get("type"), schema.get("required") or []
        if values := _values(schema):
            return " | ".join(map(_literal, values))
        if items := schema.get("prefixItems"):
            return f"[{', '.join(self._type(one, trail) for one in items)}]"
        if kind == "array":
            return f"list[{self._type(schema.get('items'), trail)}]"
        if fields := [
            f'"{name}"{"" if name in required else "?"}: {self._type(one, trail)}'
            for name, one in _object(schema.get("properties")).items()
        ]:
            return f"{{{', '.join(fields)}}}"
        if kind == "object":
            held = _object(schema.get("additionalProperties"))
            return f"dict[str, {self._type(held, trail)}]" if held else "dict"
        limits = [str(schema[key]) for key in ("format", "pattern") if key in schema]
        limits += [f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema]
        return _TYPES.get(str(kind), "Any") + (f" ({', '.join(limits)})" if limits else "")

    def _notes(self, path: str, schema: Any, trail: _Trail = ()) -> Iterator[str]:
        if text := _object(schema).get("description"):
            yield f"{path}: {' '.join(str(text).split())}"
        for one, below in self._choices(schema, trail):
            if "items" in one:
                yield from self._notes(path, one["items"], below)
            for name, field in _object(one.get("properties")).items():
                yield from self._notes(f"{path}.{name}", field, below)

    def _sample(self, schema: Any, trail: _Trail = ()) -> Any:
        one, trail = next(self._choices(schema, trail))
        for values in (_object(schema).get("examples"), _values(one)):
            if values and isinstance(values, list):
                return values[0]
        kind = str(one.get("type"))
        if kind == "array":
            return [
                self._sample(item, trail) for item in one.get("prefixItems") or [one.get("items")]
            ]
        if kind == "object":
            fields = _object(one.get("properties"))
            return {
                name: self._sample(fields.get(name), trail) for name in one.get("required") or []
            }
        if kind in _SAMPLES:
            return one.get("minimum", one.get("maximum", _SAMPLES[kind]))
        return _SAMPLE_TEXTS.get(str(one.get("format")), "...")
