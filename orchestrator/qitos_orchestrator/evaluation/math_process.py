"""Compares expressions with Math-Verify. A program of its own, so that it can be stopped."""

import json
import logging
import signal
import sys
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify  # type: ignore[import-untyped]


@lru_cache(maxsize=4096)
def _parsed(latex: str) -> Any:
    return parse(f"\\boxed{{{latex}}}", [LatexExtractionConfig()], parsing_timeout=None)


def main() -> None:
    logging.disable()
    print("ready", flush=True)
    for line in sys.stdin:
        answer, target, seconds = json.loads(line)
        signal.alarm(seconds)  # It ends this process even within one long operation, or orphaned.
        same = verify(_parsed(target), _parsed(answer), timeout_seconds=None)
        signal.alarm(0)
        print(int(same), flush=True)


if __name__ == "__main__":
    main()
