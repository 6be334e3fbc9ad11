"""An exception as the journal holds it, so that a replay reaches the same handler."""

import sys
from contextlib import suppress
from typing import Any

from qitos.core.errors import QitosError


def described(error: Exception) -> dict[str, Any] | None:
    """None if it holds more than plain arguments, since its handler may need the rest."""
    if isinstance(error, QitosError):
        return error.to_json()
    kind, args = type(error), list(error.args)
    if vars(error) or not all(isinstance(one, str | int | None) for one in args):
        return None
    data = QitosError(str(error), raised=[kind.__module__, kind.__name__, args]).to_json()
    again = raised_again(data)
    return data if type(again) is kind and str(again) == str(error) else None


def raised_again(data: dict[str, Any]) -> Exception:
    module, name, args = data["details"].get("raised") or ("", "", ())
    kind = getattr(sys.modules.get(module), name, None)
    if isinstance(kind, type) and issubclass(kind, Exception):
        with suppress(Exception):
            return kind(*args)
    return QitosError.from_json(data)
