"""Turns a JSON Schema into one that a provider can enforce while the model writes."""

from typing import Any

from qitos.models.apis.codec import Draft
from qitos.models.body import Json, as_object

_KEPT = {"type", "enum", "const", "description", "title", "required", "$ref"}
_NOTES = {"default", "examples", "$schema"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}
_LIMITS = _BOUNDS | {"minLength", "maxLength"}


class _NotStrict(Exception):
    pass


def strict_form(schema: Any, draft: Draft, bounds: bool = True) -> Json | None:
    """None if that would refuse a value that the reader takes, so no field may be optional.

    Objects are closed, since nobody reads a field that they do not name. `bounds` is whether the
    API enforces those of numbers and lists. A limit that it does not is said in the description,
    and the reader checks it.
    """
    if "strict" in draft.refused or as_object(schema).get("type") != "object":
        return None
    try:
        return _strict(schema, _KEPT | _BOUNDS if bounds else _KEPT)
    except _NotStrict:
        return None


def _strict(schema: Any, kept: set[str]) -> Json:
    if not as_object(schema).keys() & {"type", "anyOf", "$ref"}:
        raise _NotStrict
    strict: Json = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            strict[key] = {name: _strict(one, kept) for name, one in as_object(value).items()}
        elif key == "anyOf":
            strict[key] = [_strict(one, kept) for one in value]
        elif key == "items":
            strict[key] = _strict(value, kept)
        elif key in kept:
            strict[key] = value
        elif key not in _NOTES | _LIMITS and (key, value) != ("additionalProperties", False):
            raise _NotStrict
    if limits := [f"{key}: {schema[key]}" for key in schema if key in _LIMITS - kept]:
        strict["description"] = f"{strict.get('description', '')} ({', '.join(limits)})".lstrip()
    kind = schema.get("type")
    kinds = kind if isinstance(kind, list) else [kind]
    if ("$ref" in strict and len(strict) > 1) or ("array" in kinds and "items" not in strict):
        raise _NotStrict
    if "object" in kinds:
        fields = strict.setdefault("properties", {})
        free_form = not fields and "additionalProperties" not in schema
        if free_form or set(fields) != set(strict.get("required") or ()):
            raise _NotStrict
        strict |= {"required": list(fields), "additionalProperties": False}
    return strict


def with_strict(definition: Json, key: str, draft: Draft) -> Json:
    """OpenAI's definition of a function or a format, made strict if its schema at `key` can be."""
    strict = None if "strict" in definition else strict_form(definition.get(key), draft)
    return definition | {key: strict, "strict": True} if strict else definition
