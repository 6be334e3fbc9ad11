"""`--sweep`: the values that a setting takes, an arm for each."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from qitos.config.arguments import parsed_assignment
from qitos.config.file import spelled
from qitos.core.errors import UsageError

MOST_ARMS = 100
_VALUE = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|[^,])+")


def sweeps(given: Any, assigned: Collection[str]) -> dict[str, list[Any]]:
    """`given` is `KEY=A,B`, several of those, or lists by key. `assigned` are the `--set` keys."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        texts = given if isinstance(given, list | tuple) else [given] if given else []
        pairs = [str(text).partition("=")[::2] for text in texts]
    found: dict[str, list[Any]] = {}
    for name, values in pairs:
        if isinstance(values, str):
            typed = filter(None, map(str.strip, _VALUE.findall(values)))
            values = [parsed_assignment(f"value={one}")[1] for one in typed]
        if not (key := spelled(name)) or not isinstance(values, list | tuple | range) or not values:
            raise UsageError(f"--sweep takes KEY=A,B,C, such as vote.n=1,3,5. Check {name!r}.")
        if key in found or key in assigned:
            raise UsageError(f"{key} is swept and also set, or swept twice. Give it once.")
        if len(values) * math.prod(map(len, found.values())) > MOST_ARMS:
            raise UsageError(f"--sweep would make over {MOST_ARMS} arms. Give fewer values.")
        if len(set(map(repr, values))) < len(values):
            raise UsageError(f"--sweep {key} has a value twice. Give each once.")
        found[key] = list(values)
    return found
