"""The time that goes into journals and records."""

import time


def now() -> float:
    return time.time()
