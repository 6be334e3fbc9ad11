"""Checks data against a user's JSON Schema, which may fetch nothing and hang nothing."""

import json
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import Any
from uuid import UUID

import regex  # type: ignore[import-untyped]
from jsonschema import (
    Draft202012Validator,
    FormatChecker,
    SchemaError,
    ValidationError,
    exceptions,
    validators,
)
from pydantic import AnyUrl, TypeAdapter
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from qitos.core.errors import MalformedReply, UsageError
from qitos.core.terminal import one_line

_MOST_PROBLEMS = 5
_PATTERN_SECONDS = 1


def _pattern(validator: Any, pattern: str, text: Any, schema: Any) -> Iterator[ValidationError]:
    """Unlike `re`, `regex` knows `\\p{L}`, and has a time limit."""
    try:
        if isinstance(text, str) and not regex.search(pattern, text, timeout=_PATTERN_SECONDS):
            yield ValidationError(f"{text!r} does not match {pattern!r}")
    except TimeoutError:
        yield ValidationError(f"the pattern {pattern!r} takes too long")


def _multiple_of(validator: Any, step: Any, number: Any, schema: Any) -> Iterator[ValidationError]:
    """By their digits, since as floats 19.99 is no multiple of 0.01."""
    if validator.is_type(number, "number") and Fraction(str(number)) % Fraction(str(step)):
        yield ValidationError(f"{number!r} is not a multiple of {step!r}")


def _is_a(kind: TypeAdapter[Any], value: Any) -> bool:
    if isinstance(value, str):
        kind.validate_json(json.dumps(value), strict=True)
    return True


# As pydantic reads them. The library's own checks depend on which other packages a host has.
_FORMATS = FormatChecker(["email", "ipv4", "ipv6"])
for _name, _kind in {
    "date": date,
    "time": time,
    "date-time": datetime,
    "duration": timedelta,
    "uuid": UUID,
    "uri": AnyUrl,
}.items():
    _FORMATS.checks(_name, ValueError)(partial(_is_a, TypeAdapter(_kind)))


def _described(error: Any) -> str:
    deepest = exceptions.best_match([error]) if error.context else error
    deepest = deepest.context[0] if deepest.context else deepest  # It says what would do.
    place = ".".join(map(str, deepest.absolute_path))
    # A message begins with the value, which may be long, and ends with what is wrong.
    said = deepest.message.replace(repr(deepest.instance), one_line(repr(deepest.instance), 80))
    return f"{place}: {said}" if place else said


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        resolver.lookup(resource.contents["$ref"])
    for inner in resource.subresources():
        _follow_references(inner, resolver.in_subresource(inner))


def validator_for(schema: dict[str, Any]) -> Callable[[Any], None]:
    """A function that raises `MalformedReply`. A schema that is of no use is refused."""
    dialect = str(schema.get("$schema"))
    base = validators.validator_for({"$schema": dialect}, Draft202012Validator)
    if not schema.keys() & (base.VALIDATORS.keys() - {"format"}):
        raise UsageError(
            "The schema asks for nothing, so it may be an example or a wrapper. Give the JSON "
            'Schema itself, such as {"type": "object", "properties": {...}}.'
        )
    patterns, nowhere = FormatChecker(()), Registry[Any]()
    patterns.checks("regex", regex.error)(
        lambda text: not isinstance(text, str) or bool(regex.compile(text))
    )
    try:
        base.check_schema(schema, format_checker=patterns)  # type: ignore[call-arg]
        root = specification_with(dialect, DRAFT202012).create_resource(schema)
        _follow_references(root, nowhere.resolver_with_root(root))
        own = validators.extend(base, {"pattern": _pattern, "multipleOf": _multiple_of})  # type: ignore[no-untyped-call]
        # With `$schema`, a reference to the root would bring the stock validator back.
        plain = {key: one for key, one in schema.items() if key != "$schema"}
        validator = own(plain, registry=nowhere, format_checker=_FORMATS)
        validator.is_valid(None)
    except SchemaError as error:
        raise UsageError(f"The schema is not a valid JSON Schema: {_described(error)}.") from None
    except Unresolvable as error:
        raise UsageError(
            f"The schema refers to {error.ref!r}, which is not in it. Put that under $defs."
        ) from None
    except RecursionError:
        raise UsageError("The schema refers to itself without end, or is too deep.") from None

    def validate(data: Any) -> None:
        try:
            json.dumps(data, allow_nan=False)
            found = list(islice(validator.iter_errors(data), _MOST_PROBLEMS))
        except (ValueError, RecursionError) as error:
            raise MalformedReply(f"It cannot be checked: {error}.") from None
        if found:
            raise MalformedReply(f"{'; '.join(map(_described, found))}.")

    return validate
