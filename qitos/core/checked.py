"""Validation of a method's parameters by their annotations."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Annotated, ParamSpec

from pydantic import ConfigDict, Field, ValidationError, validate_call

from qitos.core.errors import UsageError
from qitos.core.tool import explain

P = ParamSpec("P")

Count = Annotated[int, Field(ge=0)]
PositiveCount = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]


def checked(constructor: Callable[P, None]) -> Callable[P, None]:
    """Make a bad argument of `__init__` a `UsageError` that names it."""

    @cache  # Built at the first use, since a process loads every method and runs few.
    def validating() -> Callable[P, None]:
        return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(constructor)

    @wraps(constructor)
    def construct(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            validating()(*args, **kwargs)
        except ValidationError as error:
            raise UsageError(f"{type(args[0]).__name__}: {explain(error)}.") from None

    return construct
