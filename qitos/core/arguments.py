"""A Python function's parameters, as a JSON schema and as validated values."""

import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, NoReturn, get_args, get_origin, get_type_hints

import typing_extensions
from pydantic import ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit

from qitos.core.errors import UsageError

_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True, arbitrary_types_allowed=True)


def underlying(function: Callable[..., Any]) -> Any:
    """The function inside any `functools.partial` wrappers."""
    return underlying(function.func) if isinstance(function, partial) else function


class _OnlyJson(GenerateJsonSchema):
    """Leaves out a parameter that no model could write, such as a database connection."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> NoReturn:
        raise PydanticOmit


class Arguments:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._parameters = _open_parameters(function)
        # Aliases let a parameter have a name that pydantic reserves, such as `schema`.
        fields: dict[str, Any] = {}
        for one in self._parameters:
            try:
                fields[f"arg_{one.name}"] = _field(one, _hint(one, function))
            except NameError as error:
                raise UsageError(
                    f"Cannot read the type of {one.name!r} in the tool {name}: {error}. Define or "
                    "import it at the top of the module, outside `if TYPE_CHECKING`."
                ) from None
        self._model = create_model(name, __config__=_CONFIG, **fields)
        self.schema = self._model.model_json_schema(schema_generator=_OnlyJson)
        for field in self._model.model_fields.values():
            if field.is_required() and field.alias not in self.schema["properties"]:
                raise UsageError(
                    f"A model cannot write {field.alias!r} of the tool {name}, as its type has no "
                    "JSON form. Give it a default, or bind it with functools.partial."
                )

    def validated(self, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the named arguments. Raises pydantic's `ValidationError`."""
        valid = self._model.model_validate(given)
        positional, named = [], {}
        for one in self._parameters:
            value = getattr(valid, f"arg_{one.name}")
            if one.name not in given and _has_plain_default(one):
                value = one.default  # Not pydantic's copy: it may be a cache or a client.
            if one.kind == one.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[one.name] = value
        return positional, named


def _open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that the model may set. Those bound by a partial may be secrets."""
    bound: dict[str, Any] = {}
    if isinstance(function, partial):
        bound = function.keywords
        # Rebuild it: after `update_wrapper`, a partial reports the unbound function's signature.
        function = partial(function.func, *function.args, **bound)
    return [
        one
        for one in inspect.signature(function).parameters.values()
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD) and one.name not in bound
    ]


def _hint(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """Resolve only this annotation, since the others may name types that are not imported."""
    if parameter.annotation is parameter.empty:
        return Any
    source = inspect.unwrap(underlying(function))
    module = sys.modules.get(getattr(source, "__module__", ""))
    names = getattr(source, "__globals__", None) or getattr(module, "__dict__", {})
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    hint = get_type_hints(holder, names, include_extras=True)["hint"]
    if sys.version_info < (3, 12):
        _admit_typed_dicts(hint, set())
    return hint


def _has_plain_default(parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty and not isinstance(parameter.default, FieldInfo)


def _field(parameter: inspect.Parameter, hint: Any) -> Any:
    extras = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    settings = [Field(description=text) for text in extras if isinstance(text, str)]
    if isinstance(parameter.default, FieldInfo):
        settings.append(parameter.default)
    annotated = Annotated[hint, *settings, Field(alias=parameter.name)]
    return (annotated, parameter.default) if _has_plain_default(parameter) else annotated


def _admit_typed_dicts(hint: Any, seen: set[Any]) -> None:
    """On Python 3.11 pydantic refuses `typing.TypedDict`: give it a `typing_extensions` copy."""
    inner = get_args(hint)
    if (typing.is_typeddict(hint) or is_dataclass(hint)) and hint not in seen:
        seen.add(hint)
        try:
            fields = get_type_hints(hint, include_extras=True)
        except NameError:
            return  # Pydantic will resolve the name, or report it.
        inner = tuple(fields.values())
        if typing.is_typeddict(hint):
            make: Any = typing_extensions.TypedDict
            twin = make(hint.__name__, {key: _marked(hint, key, fields[key]) for key in fields})
            twin.__doc__ = hint.__doc__
            hint.__get_pydantic_core_schema__ = lambda _, handler: handler.generate_schema(twin)
    for one in inner:
        _admit_typed_dicts(one, seen)


def _marked(typed_dict: Any, key: str, hint: Any) -> Any:
    if key in typed_dict.__required_keys__ or get_origin(hint) is typing.Required:
        return hint
    return typing.NotRequired[hint]
