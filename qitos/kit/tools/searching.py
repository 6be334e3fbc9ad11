"""Finds a phrase, or a model's regular expression, in bounded time."""

import math
import re
import time
from collections.abc import Callable, Iterator

from qitos.core.errors import ToolError
from qitos.kit.tools.paging import phrase

Finder = Callable[[str], Iterator[tuple[int, int]]]
"""Gives the start and end of each match in a text."""

MAX_LINE_SECONDS = 1.0
MAX_SEARCH_SECONDS = 30.0
_MAX_REPEATS = 100_000
_TOO_SLOW = "This regex takes too long. Avoid nested repeats such as (a+)+, or narrow the path."


def phrase_finder(text: str) -> Finder:
    wanted = phrase(text)
    return lambda text: (found.span() for found in wanted.finditer(text))


def regex_finder(pattern: str) -> Finder:
    """Matches line by line, as grep does. It uses `regex`, since `re` cannot be interrupted."""
    import regex  # type: ignore[import-untyped]

    if not pattern:
        raise ToolError("Give the text to look for.")
    # Compiling writes out each counted repeat, and no time limit covers that.
    counts = re.findall(r"\{\s*0*(\d{1,10})", pattern)
    if math.prod(int(count) or 1 for count in counts) > _MAX_REPEATS:
        raise ToolError("This regex has too large counts in its {n} repeats. Use + or * instead.")
    try:
        search = regex.compile(pattern).search
    except (regex.error, RecursionError, ValueError) as error:
        raise ToolError(
            f"Bad regex: {error}. Fix it, or pass regex=False for plain text."
        ) from None
    spent = 0.0

    def find(text: str) -> Iterator[tuple[int, int]]:
        nonlocal spent
        deadline, offset = time.monotonic() + MAX_SEARCH_SECONDS - spent, 0
        for line in text.removesuffix("\n").split("\n"):
            try:
                # Giving up the GIL for each line would make a busy worker crawl.
                found = search(line, timeout=MAX_LINE_SECONDS, concurrent=False)
            except (TimeoutError, MemoryError):
                raise ToolError(_TOO_SLOW) from None
            if time.monotonic() > deadline:
                raise ToolError(_TOO_SLOW)
            if found:
                yield offset + found.start(), offset + found.end()
            offset += len(line) + 1
        spent = MAX_SEARCH_SECONDS - (deadline - time.monotonic())

    return find
