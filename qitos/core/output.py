"""The shape that a run's answer must have: a JSON Schema, or a pydantic model."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from pydantic import BaseModel, ConfigDict, PrivateAttr, PydanticUserError, ValidationError

from qitos.core import limits
from qitos.core.errors import MalformedReply, UsageError
from qitos.core.json_reply import parse_json_object
from qitos.core.text import plain_answer
from qitos.core.tool import explain

_FENCED = re.compile(r"^[ \t]*```(?:json)?[ \t]*\n(.*?)^[ \t]*```", re.S | re.M | re.I)
_LABEL = re.compile(r"^[*_# \t]*final answer[*_]*:[*_]*", re.I | re.M)
_models: WeakValueDictionary[tuple[str, str], type[BaseModel]] = WeakValueDictionary()
"""Those that this process was given, by name and schema. Not all can be found by their name."""


class Output(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    json_schema: dict[str, Any]
    model: str | None = None
    """As `module:name`. A process that has loaded it also applies its validators."""
    _given: type[BaseModel] | None = PrivateAttr(default=None)

    @staticmethod
    def of(given: Any) -> "Output":
        """An empty schema asks for nothing."""
        if isinstance(given, Output):
            return given
        if isinstance(given, dict):
            return Output(json_schema=_checked(given))
        if not (isinstance(given, type) and issubclass(given, BaseModel)):
            raise UsageError(
                "output takes a pydantic model or a JSON Schema. For a list, use "
                "pydantic.RootModel[list[...]]."
            )
        try:
            # JSON cannot hold a default of infinity.
            plain = json.loads(json.dumps(given.model_json_schema()), parse_constant=lambda _: None)
            schema = _checked(plain)
        except PydanticUserError as error:
            raise UsageError(f"{given.__name__} has no JSON Schema. {error.message}") from None
        output = Output(json_schema=schema, model=f"{given.__module__}:{given.__qualname__}")
        output._given = _models[str(output.model), output.text] = given
        return output

    @property
    def text(self) -> str:
        return json.dumps(self.json_schema, ensure_ascii=False)

    @property
    def is_object(self) -> bool:
        return self.json_schema.get("type") == "object"

    def loaded_model(self) -> type[BaseModel] | None:
        """Nothing is imported, since the name may have come through Redis."""
        if not self.model:
            return None
        if known := self._given or _models.get((self.model, self.text)):
            return known
        module, _, name = self.model.partition(":")
        found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        with suppress(UsageError):
            if isinstance(found, type) and Output.of(found).json_schema == self.json_schema:
                return found
        return None

    def value_of(self, data: Any) -> Any:
        """An instance of the model, if that is loaded here. Raises `MalformedReply`."""
        try:
            model = self.loaded_model()
            return model.model_validate_json(json.dumps(data)) if model else data
        except ValidationError as error:
            raise MalformedReply(f"{explain(error)}.") from None
        except Exception as error:  # A validator of the user's may raise anything.
            raise MalformedReply(f"{self.model} raised {type(error).__name__}: {error}.") from error

    def read(self, answer: Any) -> Any:
        """The JSON data in an answer, which fits. Otherwise `MalformedReply` says why not."""
        problems = []
        for data in self._readings(answer) if isinstance(answer, str) else [answer]:
            try:
                _validator(self.text)(data)
                self._refuse_other_fields(data)
                self.value_of(data)
                return data
            except MalformedReply as problem:
                problems.append(problem)
        raise problems[0] if problems else MalformedReply("It is not JSON.")

    def _refuse_other_fields(self, data: Any) -> None:
        """Where all fields are optional, an answer in a wrapper would fit, and say nothing."""
        schema = self.json_schema
        is_open = schema.get("additionalProperties") or "patternProperties" in schema
        fields = {} if is_open else schema.get("properties")
        if isinstance(data, dict) and data and fields and data.keys().isdisjoint(fields):
            raise MalformedReply(f"It has none of the fields {', '.join(fields)}.")

    def _readings(self, text: str) -> Iterator[Any]:
        text = plain_answer(text)
        stated = _LABEL.split(text)[-1].strip()
        for part in dict.fromkeys([text, stated, *_FENCED.findall(stated)[-1:]]):
            with suppress(ValueError, RecursionError):
                yield json.loads(part, strict=False)
        if self.is_object:
            if self.json_schema.get("required"):  # Or any braces in prose would do.
                with suppress(MalformedReply):
                    yield parse_json_object(stated, sole=True)
        elif stated:
            yield stated


def _checked(schema: dict[str, Any]) -> dict[str, Any]:
    match schema:
        case {"$ref": str(root), "$defs": dict(parts), **rest} if not rest:  # A recursive model.
            if isinstance(own := parts.get(root.removeprefix("#/$defs/")), dict):
                schema = own | {"$defs": parts}
    if "properties" in schema:  # People leave the type out, and then any text would fit.
        schema = {"type": "object"} | schema
    try:
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"The schema is not JSON: {error}.") from None
    if len(text) > limits.MAX_SCHEMA_CHARACTERS:
        raise UsageError(f"A schema has at most {limits.MAX_SCHEMA_CHARACTERS:,} characters.")
    if schema:
        _validator(text)
    return dict(json.loads(text))


@lru_cache(maxsize=64)
def _validator(schema: str) -> Any:
    from qitos.core.validation import validator_for  # Slow to import.

    return validator_for(json.loads(schema))
