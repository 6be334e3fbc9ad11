"""Checks a request's JSON against the `TypedDict`s of a maker's SDK, unknown fields included."""

import types
import typing
from functools import cache

from typing_extensions import get_type_hints, is_typeddict


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def fault_in(value, kind, path="body"):
    """What is wrong with `value`, or None."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return fault_in(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        faults = []
        for one in arguments:
            if not (fault := fault_in(value, one, path)):
                return None
            faults.append(fault)
        return max(faults, key=lambda fault: (": is not one of" not in fault, fault.count(".")))
    if origin is typing.Literal:
        return None if value in arguments else f"{path}: is not one of {arguments}"
    if is_typeddict(kind):
        return _fault_in_object(value, _fields(kind), path)
    if origin is dict:
        return None if isinstance(value, dict) else f"{path}: is not an object"
    if origin:
        if not isinstance(value, list):
            return f"{path}: is not a list"
        faults = (fault_in(one, arguments[0], f"{path}.{at}") for at, one in enumerate(value))
        return next(filter(None, faults), None)
    fits = isinstance(value, int | float if kind is float else kind)
    return None if fits else f"{path}: is not {kind.__name__}"


def _fault_in_object(value, fields, path):
    if not isinstance(value, dict):
        return f"{path}: is not an object"
    for name in sorted(value, key=lambda name: name not in ("type", "role")):
        if name not in fields:
            return f"{path}.{name}: Extra inputs are not permitted"
        if fault := fault_in(value[name], fields[name], f"{path}.{name}"):
            return fault
    required = (name for name, kind in fields.items() if typing.get_origin(kind) is typing.Required)
    return next((f"{path}.{name}: Field required" for name in required if name not in value), None)
