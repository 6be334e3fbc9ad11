"""Compares expressions with Math-Verify. A program of its own, so that it can be stopped."""

import json
import logging
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify  # type: ignore[import-untyped]

# Its own list of units would take the c from 2c.
_USUAL = LatexExtractionConfig()
_CONFIG = replace(_USUAL, normalization_config=replace(_USUAL.normalization_config, units=False))


@lru_cache(maxsize=4096)
def _parsed(latex: str) -> Any:
    return parse(f"\\boxed{{{latex}}}", [_CONFIG], parsing_timeout=None)


def _same(answer: Any, target: Any) -> bool:
    if not verify(target, answer, timeout_seconds=None):
        return False
    # To the library, all very small numbers are alike.
    with suppress(AttributeError, TypeError):  # Either is no number.
        given, wanted = answer[0].evalf(), target[0].evalf()
        if abs(given) < 1e-4 and abs(wanted) < 1e-4:
            return bool(abs(given - wanted) <= (abs(wanted) * 1e-6 if wanted else 1e-100))
    return True


def main() -> None:
    logging.disable()
    print("ready", flush=True)
    for line in sys.stdin:
        answer, target, seconds = json.loads(line)
        signal.alarm(seconds)  # It ends this process even within one long operation, or orphaned.
        same = _same(_parsed(answer), _parsed(target))
        signal.alarm(0)
        print(int(same), flush=True)


if __name__ == "__main__":
    main()
